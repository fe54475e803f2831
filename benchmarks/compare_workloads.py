"""Times batches, several samples, a long chat, JSON output and scoring beside each peer that offers them."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from arguments import add_peer_arguments, add_timing_arguments, positive
from checkpoints import SIZES, checkpoint_folder, model_id, weight_bytes
from contenders import AUTO, BF16, ENGINES, PRECISIONS, Lineup
from engines import Job, Outcome
from measure import Result, measure
from report import table
from worker import Contender
from workloads import SET_UP, Workloads

GROUPS = ["alone", "together", "scoring"]
COLUMNS = [ENGINES[0], BF16, *ENGINES[1:]]
_SLOTS = ["--parallel", "64", "--ctx-size", str(64 * 512)]


def contenders(lineup: Lineup, group: str, engines: list[str]) -> Iterator[Contender]:
    """samebits has its defaults. A peer has each of its settings, and for one sequence each way of drafting."""
    drafting = replace(lineup, drafting=True).contenders(engines)
    yield from (each for each in drafting if each.label in (AUTO, BF16))
    peers = [*lineup.contenders(engines), *(drafting if group == "alone" else [])]
    for index, peer in enumerate(peers):
        settings = peer.settings
        if peer.engine == "samebits" or any(settings == earlier.settings for earlier in peers[:index]):
            continue
        if peer.engine == "openvino":
            yield replace(peer, settings=settings | {"batching": True})
        elif peer.engine == "ctranslate2" or group == "alone":
            yield peer
        elif group == "together":
            yield replace(peer, settings=settings | {"options": [*settings["options"], *_SLOTS]})


def speed(outcomes: list[Outcome | None]) -> float:
    done = [outcome for outcome in outcomes if outcome]
    return sum(each.tokens for each in done) / sum(each.seconds for each in done) if done else 0.0


def rows(results: list[Result]) -> Iterator[list[str]]:
    for case in (case for case in results[0].replies if not case.startswith(SET_UP)):
        best = dict.fromkeys(COLUMNS, 0.0)
        for result in results:
            column = BF16 if result.contender.label == BF16 else result.contender.engine
            best[column] = max(best[column], speed(result.replies[case]))
        ours, peer = best["samebits"], max(best[engine] for engine in ENGINES[1:])
        cells = (f"{value:.0f}" if value else "" for value in best.values())
        yield [case, *cells, f"{ours / peer:.2f}x" if ours and peer else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    for name, choices in {"sizes": SIZES, "precisions": PRECISIONS, "engines": ENGINES, "groups": GROUPS}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--short-texts", type=positive, default=10_000)
    add_timing_arguments(parser)
    parser.set_defaults(sizes=SIZES[:1], rounds=2)
    args = parser.parse_args()
    for size, precision in product(args.sizes, args.precisions):
        lineup = Lineup(model_id(size), precision, args.models, args.llama_cpp_bin, False, None)
        checkpoint = checkpoint_folder(lineup.model)
        workloads, found = Workloads(checkpoint, args.short_texts), []
        for group in args.groups:
            warm_up = Job(workloads.batch(1).prompts, 16)
            jobs, entrants = getattr(workloads, group)(args.rounds), list(contenders(lineup, group, args.engines))
            found += rows(measure(entrants, jobs, args.threads, weight_bytes(checkpoint), warm_up))
        print(table([f"{size}, {precision}: tokens/s", *COLUMNS, "over the fastest"], found), flush=True)


if __name__ == "__main__":
    main()
