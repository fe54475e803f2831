"""Times samebits beside llama.cpp on the same GGUF files, interleaved, and prints a Markdown table. Linux only."""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

from arguments import add_peer_arguments, add_timing_arguments, positive
from chats import chat_requests, check_digests
from checkpoints import SIZES, checkpoint_folder, model_id
from contenders import AUTO, SAMPLED, SHARED_TYPES, Lineup
from engines import Request
from measure import CHAT, Result, measure, plain_requests
from report import decode_speed, median_speed, table, wave_note, without_loops

PREFILL = "prefill-512"
HEADER = ["File", "Prefill of 512", "llama.cpp", "Decode", "llama.cpp", "with n-grams", "Without drafts", "Prompts"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser, required=True)
    parser.add_argument("--prompts", type=Path, required=True, help='JSON lines, each with a "prompt"')
    parser.add_argument("--sizes", nargs="+", choices=["135M", *SIZES], default=SIZES)
    parser.add_argument("--types", nargs="+", choices=SHARED_TYPES, default=SHARED_TYPES)
    parser.add_argument("--every", type=positive, default=5, metavar="N", help="use only every Nth prompt")
    parser.add_argument("--max-tokens", type=positive, default=96)
    add_timing_arguments(parser)
    parser.set_defaults(rounds=2)
    return parser.parse_args()


def timed(lineup: Lineup, requests: dict[str, list[Request]], threads: int) -> list[Result]:
    contenders = [each for each in lineup.contenders(["samebits", "llama.cpp"]) if each.label != SAMPLED]
    results = measure(contenders, requests, threads, Path(lineup.file(f"{lineup.precision}.gguf")).stat().st_size)
    print(*wave_note(results), end="")
    return results


def row(lineup: Lineup, args: argparse.Namespace) -> list[str]:
    prefills = timed(lineup, {PREFILL: plain_requests(PREFILL, args.rounds)}, args.threads)
    prefill, *peer_prefills = (median_speed(result, PREFILL) for result in prefills)
    requests = chat_requests(checkpoint_folder(lineup.model), args)
    chats = timed(replace(lineup, drafting=True), {CHAT: requests}, args.threads)
    check_digests(chats)
    if not (kept := without_loops(chats)):
        raise SystemExit("every reply looped")
    speeds = {result.contender.label: decode_speed([result.replies[CHAT][index] for index in kept]) for result in chats}
    decode = speeds.pop(AUTO)
    plain, *peers = speeds.values()
    return [
        f"{prefill:.0f}",
        f"{max(peer_prefills):.0f} ({prefill / max(peer_prefills):.2f}x)",
        f"{decode:.1f}",
        *(f"{peer:.1f} ({decode / peer:.2f}x)" for peer in peers),
        f"{plain:.1f}",
        f"{len(kept)} of {len(requests)}",
    ]


def main() -> None:
    args = parse_arguments()
    print(f"Tokens/s with {args.threads} threads. samebits decodes with its default drafting.\n")
    print(table(HEADER, []), end="", flush=True)
    for size, kind in product(args.sizes, args.types):
        cells = row(Lineup(model_id(size), kind, args.models, args.llama_cpp_bin, False, None), args)
        print(f"| {size} {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
