"""The cases whose digests are pinned in golden.json."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from support import CODED_FORMATS, FORMATS, SAMPLED, SMOLLM, load_plain, some_ids, tiny
from tiny_checkpoints import TINY

from samebits.api.source import tiny_source
from samebits.backends.interface import KV_DTYPES
from samebits.models.synthetic import synthetic_tensors
from samebits.numerics.quantize import LOAD_MODES

FILE = Path(__file__).with_name("golden.json")
TINY_CASES = [f"tiny {weights} {kv_dtype}" for weights in FORMATS for kv_dtype in KV_DTYPES]
FAMILY_CASES = [f"{family} {weights} float16" for family in list(TINY)[1:] for weights in ("bfloat16", "int4")]
CODED_CASES = [f"llama {weights} float16" for weights in CODED_FORMATS]
SMOLLM_CASES = [f"smollm {weights} float16" for weights in ("bfloat16", *LOAD_MODES)]
SMOLLM_PROMPT = [504, 6376, 314, 4461, 975, 260, 2388, 429, 260, 2388]
TINY_PROMPT = some_ids(60)  # its replies cross into a second page


def recorded():
    return json.loads(FILE.read_text(encoding="utf-8"))


def load_case(case, **options):
    name, weights, kv_dtype = case.split()
    source = tiny(name, weights if weights in CODED_FORMATS else "bfloat16") if name in TINY else SMOLLM
    if name == "tiny":
        source = tiny_source()
        tensors = synthetic_tensors(source.program.shapes, dtype="bfloat16" if weights in LOAD_MODES else weights)
        source = replace(source, tensors=tensors)
    return load_plain(source, quantize=weights if weights in LOAD_MODES else None, kv_dtype=kv_dtype, **options)


def measure(case, model):
    prompt = SMOLLM_PROMPT if case in SMOLLM_CASES else TINY_PROMPT
    greedy = model.generate(prompt, max_tokens=8, temperature=0, ignore_eos=True)
    sampled = model.generate(prompt, max_tokens=8, ignore_eos=True, **SAMPLED)
    return {
        "fingerprint": model.fingerprint,
        "logits": hashlib.sha256(model.logits(prompt).astype("<f4").tobytes()).hexdigest(),
        "greedy": summary(greedy),
        "sampled": summary(sampled),
    }


def measure_chat(model):
    reply = model.chat("Why is the sky blue?", max_tokens=6, temperature=0)
    return {"text": reply.text, "reply": summary(reply)}


def summary(output):
    return {"tokens": " ".join(map(str, output.token_ids)), "digest": output.digest}
