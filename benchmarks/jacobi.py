"""Jacobi decoding before and after tuning, on unseen prompts of sql_task.py.

python benchmarks/jacobi.py TUNED_ADAPTER
"""

import argparse
import contextlib

import sql_task

import samebits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tuned")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--prompts", type=int, default=8, help=f"at most {sql_task.UNSEEN}")
parser.add_argument("--block", type=int, default=8)
parser.add_argument("--threads", type=int)
parser.add_argument("--only", nargs="+", type=int, help="the rows to run, from 0")
arguments = parser.parse_args()

fixed = {"draft": "jacobi", "draft_tokens": arguments.block}
contenders = [
    ("plain", {"draft": None}),
    (f"untuned, Jacobi block {arguments.block}", fixed),
    (f"tuned, Jacobi block {arguments.block}", {"lora": arguments.tuned, **fixed}),
    ("untuned, adaptive Jacobi", {"draft": "jacobi"}),
    ("tuned, adaptive Jacobi", {"lora": arguments.tuned, "draft": "jacobi"}),
    ("tuned copy as drafter", {"draft": f"jacobi:{arguments.tuned}"}),
    ('draft="auto"', {}),
]
contenders = [contenders[row] for row in arguments.only or range(len(contenders))]
cases = sql_task.cases()[: min(arguments.prompts, sql_task.UNSEEN)]
replies = {name: [] for name, _ in contenders}
with contextlib.ExitStack() as stack:
    models = {
        name: stack.enter_context(samebits.load(arguments.model, threads=arguments.threads, **options))
        for name, options in contenders
    }
    for model in models.values():  # on another subject, so that lookup learns nothing of the task
        model.chat("Describe, step by step, how bread is made.", max_tokens=160, temperature=0)
    for case in cases:  # in turns, so that a slow spell hits all alike
        for name, model in models.items():
            replies[name].append(model.chat(case.question, max_tokens=96, temperature=0))

print(f"| Decoding | Tokens/s | Tokens a pass | Loops left out | Right | Same bits as {contenders[0][0]} |")
print("|---|--:|--:|--:|--:|--:|")
for name, outputs in replies.items():
    kept = [output.stats for output in outputs if not output.stats.looped and output.stats.generated_tokens > 1]
    tokens = sum(stats.generated_tokens - 1 for stats in kept)
    passes = sum((stats.generated_tokens - 1) / stats.tokens_per_pass for stats in kept)
    right = sum(sql_task.is_right(case, output.text) for case, output in zip(cases, outputs, strict=True))
    same = sum(ours.digest == theirs.digest for ours, theirs in zip(outputs, replies[contenders[0][0]], strict=True))
    speed, loops = tokens / sum(stats.decode_seconds for stats in kept), len(outputs) - len(kept)
    print(f"| {name} | {speed:.1f} | {tokens / passes:.2f} | {loops} | {right} of {len(cases)} | {same} |")
