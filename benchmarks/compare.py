"""Times samebits beside llama.cpp, OpenVINO GenAI and CTranslate2, interleaved, and prints Markdown tables.

Without --prompts: prefill and decode with no drafts. With it: chat replies, with each engine's drafting. Linux only.
"""

import argparse
import json
from dataclasses import asdict
from itertools import product
from pathlib import Path

from arguments import add_peer_arguments, add_timing_arguments, positive
from chats import chat_requests, check_digests
from checkpoints import SIZES, checkpoint_folder, model_id, weight_bytes
from contenders import ENGINES, PRECISIONS, Lineup
from measure import CASES, CHAT, USUAL_CASES, measure, plain_requests
from report import chat_report, plain_report


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    for name, choices in {"sizes": SIZES, "precisions": PRECISIONS, "engines": ENGINES, "cases": list(CASES)}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.set_defaults(sizes=SIZES[1:], cases=USUAL_CASES)
    add_timing_arguments(parser)
    parser.add_argument("--json", type=Path, help="also write every single timing to this file")
    chat = parser.add_argument_group("drafting")
    chat.add_argument("--prompts", type=Path, help='JSON lines, each with a "prompt"')
    chat.add_argument("--every", type=positive, default=1, metavar="N", help="use only every Nth prompt")
    chat.add_argument("--max-tokens", type=positive, default=128)
    chat.add_argument("--draft-model", help="hub id of a drafter, given to every engine that can use one")
    args = parser.parse_args()
    if args.draft_model and not args.prompts:
        parser.error("--draft-model needs --prompts")
    if args.prompts and not args.prompts.is_file():
        parser.error(f"{args.prompts} is not a file")
    if args.max_tokens < 2:
        parser.error("--max-tokens must be at least 2: decoding is timed from the first token")
    return args


def main() -> None:
    args = parse_arguments()
    records = []
    for size, precision in product(args.sizes, args.precisions):
        lineup = Lineup(
            model_id(size), precision, args.models, args.llama_cpp_bin, bool(args.prompts), args.draft_model
        )
        if not (contenders := lineup.contenders(args.engines)):
            continue
        checkpoint = checkpoint_folder(lineup.model)
        if args.prompts:
            requests = {CHAT: chat_requests(checkpoint, args)}
        else:
            requests = {case: plain_requests(case, args.rounds) for case in args.cases}
        print(f"### {size}, {precision}, {args.threads} threads\n", flush=True)
        results = measure(contenders, requests, args.threads, weight_bytes(checkpoint))
        records += [{"size": size, "precision": precision, "threads": args.threads, **asdict(r)} for r in results]
        if args.json:
            args.json.write_text(json.dumps(records, indent=1))
        print(*(chat_report if args.prompts else plain_report)(results), sep="\n", flush=True)
        if args.prompts:
            check_digests(results)


if __name__ == "__main__":
    main()
