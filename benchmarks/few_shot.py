"""Times few-shot multiple-choice scoring beside lm-eval's `hf` model, on the same requests and number of threads."""

import argparse
import random
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.models.huggingface import HFLM
from report import table

from samebits import system
from samebits.lm_eval import SamebitsLM

SHOTS = 5
NAMES = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gita", "Hugo"]
THINGS = ["apples", "stamps", "marbles", "books", "coins", "shells", "pencils", "tickets"]
# Whether every question has the same examples, whether its answer is a letter, and how many questions there are.
WORKLOADS = {
    "same examples, letters (as MMLU)": (True, True, 12),
    "drawn examples, phrases (as ARC)": (False, False, 4),
    "drawn examples, letters (nothing more to share)": (False, True, 3),
}
ORACLE = "hf float32, batch 1"


def question(generator: random.Random, letters: bool) -> tuple[str, list[str], str]:
    """Its text, the choices and the right one."""
    name, things = generator.choice(NAMES), generator.choice(THINGS)
    had, gave = generator.randint(20, 99), generator.randint(4, 15)
    phrases = [f"{had - gave + error} {things} are left" for error in range(4)]
    choices = generator.sample(phrases, 4)
    text = f"Question: {name} has {had} {things} and gives {gave} of them to a friend. How many are left?\n"
    if not letters:
        return text + "Answer:", [f" {choice}" for choice in choices], f" {phrases[0]}"
    text += "".join(f"{letter}. {choice}\n" for letter, choice in zip("ABCD", choices, strict=True))
    return text + "Answer:", [f" {letter}" for letter in "ABCD"], f" {'ABCD'[choices.index(phrases[0])]}"


def requests(seed: str, same_examples: bool, letters: bool, count: int) -> Iterator[Instance]:
    generator, examples = random.Random(seed), ""
    for _ in range(count):
        if not (same_examples and examples):
            solved = [question(generator, letters) for _ in range(SHOTS)]
            examples = "".join(f"{text}{answer}\n\n" for text, _, answer in solved)
        text, choices, _ = question(generator, letters)
        yield from (Instance("loglikelihood", {}, (examples + text, choice), 0) for choice in choices)


def contenders(name: str, threads: int) -> dict[str, Callable[[], TemplateLM]]:
    torch.set_num_threads(threads)
    ours = partial(SamebitsLM, name, threads=threads)
    variants = {"kv_dtype float32": {"kv_dtype": "float32"}, "bf16": {"quantize": "bf16"}}
    own = {"samebits": ours} | {f"samebits, {name}": partial(ours, **options) for name, options in variants.items()}
    return own | {
        f"hf {dtype}, batch {batch}": partial(HFLM, name, device="cpu", dtype=dtype, batch_size=batch)
        for dtype in ("float32", "bfloat16")
        for batch in (1, 4)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--threads", type=int, default=system.usable_cores())
    parser.add_argument("--questions", type=int, help="in each workload")
    arguments = parser.parse_args()
    work = {
        title: list(requests(title, same, letters, arguments.questions or count))
        for title, (same, letters, count) in WORKLOADS.items()
    }
    speeds: dict[str, list[float]] = {}
    per_token: dict[str, list[float]] = {}
    for name, make in contenders(arguments.model, arguments.threads).items():
        model, speeds[name], per_token[name] = make(), [], []
        model.loglikelihood([Instance("loglikelihood", {}, ("Warm up. " * 20, " Done"), 0)], disable_tqdm=True)
        for asked in work.values():
            started = time.perf_counter()
            scores = model.loglikelihood(asked, disable_tqdm=True)
            speeds[name].append(len(asked) / 4 / (time.perf_counter() - started))
            lengths = [len(model.tok_encode(request.args[1], add_special_tokens=False)) for request in asked]
            per_token[name] += [total / length for (total, _), length in zip(scores, lengths, strict=True)]
        del model

    def difference(name: str) -> str:
        return f"{max(abs(a - b) for a, b in zip(per_token[name], per_token[ORACLE], strict=True)):.1e}"

    best = map(max, zip(*(speed for name, speed in speeds.items() if name.startswith("hf")), strict=True))
    rows = [[name, *(f"{speed:.2f}" for speed in speeds[name]), difference(name)] for name in speeds]
    ratios = [f"{ours / theirs:.2f}x" for ours, theirs in zip(speeds["samebits"], best, strict=True)]
    print(f"{arguments.model}, {SHOTS} examples and 4 choices, {arguments.threads} threads, in questions per second\n")
    header = ["model", *work, "largest difference a token from hf float32"]
    print(table(header, [*rows, ["samebits / fastest hf", *ratios, ""]]))


if __name__ == "__main__":
    main()
