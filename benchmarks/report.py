"""Turns results into Markdown."""

from collections.abc import Iterator
from statistics import mean, median

from contenders import AUTO, BF16, GIVEN_DRAFTER, PLAIN, SAMPLED
from engines import Reply
from measure import CASES, CHAT, Result


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def decode_speed(replies: list[Reply]) -> float:
    return sum(reply.generated_tokens - 1 for reply in replies) / sum(reply.decode_seconds for reply in replies)


def median_speed(result: Result, case: str) -> float:
    prompt_tokens, new_tokens = CASES[case]
    return median(
        prompt_tokens / reply.first_token_seconds if new_tokens == 1 else decode_speed([reply])
        for reply in result.replies[case]
    )


def gigabytes(result: Result) -> str:
    return f"{result.peak_memory_bytes / 1e9:.2f}"


def wave_note(results: list[Result]) -> Iterator[str]:
    if later := [str(result.contender) for result in results if result.wave > 1]:
        yield f"Run after the others, for lack of memory: {'; '.join(later)}.\n"


def plain_report(results: list[Result]) -> Iterator[str]:
    cases = list(results[0].replies)
    rows = [
        [str(r.contender), *(f"{median_speed(r, case):.1f}" for case in cases), f"{r.load_seconds:.2f}", gigabytes(r)]
        for r in results
    ]
    peers = [result for result in results if result.contender.engine != "samebits"]
    for ours in (result for result in results if peers and result not in peers):
        ratios = (median_speed(ours, case) / max(median_speed(peer, case) for peer in peers) for case in cases)
        rows.append([f"**{ours.contender} / fastest peer**", *(f"{ratio:.2f}x" for ratio in ratios), "", ""])
    yield table(["median tokens/s", *cases, "load, s", "peak GB"], rows)
    yield from wave_note(results)


def without_loops(results: list[Result]) -> list[int]:
    """The prompts that count. Drafters predict a loop perfectly, which would inflate the speed-up."""
    by_prompt = zip(*(result.replies[CHAT] for result in results), strict=True)
    return [index for index, replies in enumerate(by_prompt) if not any(reply.looped for reply in replies)]


def chat_report(results: list[Result]) -> Iterator[str]:
    ours = {r.contender.label: r.replies[CHAT] for r in results if r.contender.engine == "samebits"}
    count, kept = len(results[0].replies[CHAT]), without_loops(results)
    yield f"{len(kept)} of {count} prompts; left out because a samebits reply looped: {count - len(kept)}.\n"
    if not kept:
        return

    def speed(replies: list[Reply]) -> float:
        return decode_speed([replies[index] for index in kept])

    rows = []
    for result in results:
        replies = [result.replies[CHAT][index] for index in kept]
        passes = [reply.tokens_per_pass for reply in replies if reply.tokens_per_pass]
        rows.append(
            [
                str(result.contender),
                f"{decode_speed(replies):.1f}",
                f"{mean(passes):.2f}" if passes else "",
                f"{median(reply.first_token_seconds for reply in replies):.3f}",
                gigabytes(result),
            ]
        )
    yield table(["", "decode tokens/s", "tokens per pass", "median first token, s", "peak GB"], rows)
    yield from wave_note(results)
    if not ours:
        return

    peers = [result for result in results if result.contender.engine != "samebits"]
    alone = [result for result in peers if GIVEN_DRAFTER not in result.contender.label]
    ratios = []
    for label, rivals in [(AUTO, alone), (BF16, alone), (GIVEN_DRAFTER, peers)]:
        if label in ours and rivals:
            best = max(rivals, key=lambda result: speed(result.replies[CHAT]))
            ratios.append((f"{label} / {best.contender}", speed(ours[label]) / speed(best.replies[CHAT])))
    ratios.append((f"{AUTO} / {PLAIN}", speed(ours[AUTO]) / speed(ours[PLAIN])))
    ratios.append((f"{SAMPLED} / greedy", speed(ours[SAMPLED]) / speed(ours[AUTO])))
    gains = {
        index: decode_speed([ours[AUTO][index]]) / decode_speed([ours[PLAIN][index]])
        for index in kept
        if ours[PLAIN][index].generated_tokens > 1
    }
    worst = min(gains, key=gains.__getitem__)
    ratios.append((f"{AUTO} / {PLAIN} on the worst prompt (number {worst + 1})", gains[worst]))
    yield table(["samebits", "ratio"], [[name, f"{ratio:.2f}x"] for name, ratio in ratios])
