"""Helpers for the core tests. They need only the package, since the golden tests run where nothing else does."""

import dataclasses
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
from tiny_checkpoints import TINY

import samebits
from samebits.api.source import tiny_source
from samebits.models import build_program
from samebits.models.synthetic import synthetic_coded_tensors, synthetic_tensors
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.quantize import LOAD_MODES, QUANTIZERS
from samebits.tensors import FLOAT_TYPES, ArrayTensor

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Tests that take `family` run on all of TINY, and those that take `state_kind` on one for each way of remembering.
STATE_KINDS = ["llama", "mistral", "gemma3_text", "mamba", "bamba"]
FORMATS = [*FLOAT_TYPES, *LOAD_MODES]
CODED_FORMATS = [name for name in GROUPED_FORMATS if name not in QUANTIZERS]  # these only come from files
SAMPLED = {
    "temperature": 0.9,
    "top_k": 50,
    "top_p": 0.95,
    "min_p": 0.01,
    "repetition_penalty": 1.1,
    "presence_penalty": 0.2,
    "frequency_penalty": 0.1,
    "logit_bias": {7: 1.5, 9: -2.0},
    "seed": 7,
}


def load_plain(model, **options):
    """Without drafts, unless the options ask for them."""
    return samebits.load(model, **{"draft": None, **options})


def tiny(family="llama", dtype="bfloat16", edit=None, seed=0, **config):
    """A model in memory, with a tokenizer of bytes. `edit` may change the weights, given as float32 arrays by name."""
    program = build_program({**TINY[family], **config}, ())
    is_coded = dtype in CODED_FORMATS
    tensors = (
        synthetic_coded_tensors(program, dtype, seed) if is_coded else synthetic_tensors(program.shapes, seed, dtype)
    )
    source = dataclasses.replace(tiny_source(), program=program, tensors=tensors)
    if edit:
        arrays = weights_of(source)
        edit(arrays)
        tensors = {name: ArrayTensor(array.astype(FLOAT_TYPES[dtype])) for name, array in arrays.items()}
    return dataclasses.replace(source, tensors=tensors)


def load_tiny(family="llama", weights="bfloat16", config=None, edit=None, **options):
    """`weights` is one of FORMATS or CODED_FORMATS."""
    dtype, quantize = ("float32", weights) if weights in LOAD_MODES else (weights, None)
    return load_plain(tiny(family, dtype, edit, **(config or {})), quantize=quantize, **options)


def weights_of(source):
    return {name: tensor.read(0, tensor.shape[0]).astype(np.float32) for name, tensor in source.tensors.items()}


def some_ids(count, seed=0, below=256):
    generator = random.Random(seed)
    return [int(generator.random() * below) for _ in range(count)]


def bits(values):
    """Something that compares equal only for equal float32 bits, and that pytest can show a difference in."""
    return np.asarray(values, np.float32).view(np.uint32).tolist()


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype == np.float32
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32), strict=True)


def outcome(output):
    """All of a reply that must never vary."""
    return {
        "token_ids": output.token_ids,
        "logprobs": bits(output.logprobs),
        "text": output.text,
        "finish_reason": output.finish_reason,
        "top_logprobs": [[(token, bits(logprob)) for token, logprob in row] for row in output.top_logprobs or []],
        "hidden_states": None if output.hidden_states is None else output.hidden_states.tobytes(),
    }


def finish(stream):
    for _ in stream:
        pass
    return stream.output


def memory_for(model, pages):
    """The `cache_memory` that holds this many pages."""
    return model.runtime.backend.plan.layout.bytes_for(pages)


def assert_idle(model):
    """No request is left, and none holds a page."""
    model.logits([0])  # the engine acts on everything earlier before this
    scheduler = model.runtime.engine.scheduler
    assert not scheduler.has_work and not scheduler._paused
    assert not any(pool.holders for pool in scheduler.store.pools)


class Passes:
    """Records the spans of each pass. `before[n]` is called on the engine's thread ahead of pass n."""

    def __init__(self, model, before=None):
        self.spans, self.before = [], before or {}
        backend = model.runtime.backend
        self._run, backend.run = backend.run, self

    def __call__(self, spans, *arguments, **options):
        if action := self.before.pop(len(self.spans), None):
            action()
        self.spans.append([span._replace(tokens=list(span.tokens)) for span in spans])
        return self._run(spans, *arguments, **options)

    @property
    def rows(self):
        return [sum(len(span.tokens) for span in spans) for spans in self.spans]


def run_python(code, **environment):
    """Runs `code` in a fresh process that can import these helpers, and returns what it printed."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
