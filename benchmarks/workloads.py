"""Jobs as users bring them. The long texts are Python's own reference manual, which nothing was tuned on."""

import random
from collections.abc import Callable, Iterator
from itertools import cycle, islice, product
from pathlib import Path
from pydoc_data.topics import topics

from engines import Job

TASKS = [
    "Explain {} to a twelve-year-old, with two examples from everyday life.",
    "Write the opening of a short story in which {} changes the life of a night-shift baker.",
    "I must give a talk on {} next week. What should I cover, and in which order?",
    "Write a polite email that asks a professor for advice on how to learn about {}.",
    "What do people most often get wrong about {}, and why?",
    "Write a Python function that keeps notes on {} in a file, and explain how it works.",
    "Compare how people thought about {} a century ago with how they do now.",
    "Draft a quiz of five questions on {}, each with its answer.",
]
TOPICS = """tides, inflation, bees, chess, volcanoes, vaccines, jazz, railways, glaciers, sleep, bridges, coffee,
satellites, libraries, earthquakes, maps, batteries, gardening, photography, democracy, whales, lighthouses, bread,
cryptography, deserts, opera, bicycles, printing, weather forecasts, coral reefs"""
PROMPTS = [task.format(topic.strip()) for task, topic in product(TASKS, TOPICS.split(","))]
SCHEMA = {
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 40},
        "audience": {"enum": ["children", "students", "experts"]},
        "minutes_to_read": {"enum": [1, 2, 5, 10]},
        "keywords": {"type": "array", "items": {"type": "string", "maxLength": 16}, "minItems": 3, "maxItems": 3},
        "needs_pictures": {"type": "boolean"},
    },
    "required": ["title", "audience", "minutes_to_read", "keywords", "needs_pictures"],
    "additionalProperties": False,
}
SAMPLED = {"temperature": 0.8}
SET_UP = "before "  # starts the name of a job that is run but not reported


class Workloads:
    """Each round gets new text, so no cache helps where a user's would not."""

    def __init__(self, checkpoint: Path, short_texts: int = 0) -> None:
        from transformers import AutoTokenizer  # here, because every worker imports this module

        self.tokenizer, self._short_texts = AutoTokenizer.from_pretrained(checkpoint), short_texts
        manual = " ".join(" ".join(dict.fromkeys(topics.values())).split())
        self._manual = cycle(self.tokenizer.encode(manual, verbose=False))
        self._questions = cycle(random.Random(0).sample(PROMPTS, len(PROMPTS)))

    def alone(self, rounds: int) -> dict[str, list[Job]]:
        """For one sequence at a time."""
        jobs = {"batch of 1": _each(2 * rounds, lambda: self.batch(1)), "JSON": _each(2 * rounds, self._json)}
        return jobs | dict(self._tenth_turns(rounds))

    def together(self, rounds: int) -> dict[str, list[Job]]:
        jobs = {f"batch of {size}": _each(rounds, lambda size=size: self.batch(size)) for size in (4, 16, 64)}
        return jobs | {"n=16": _each(rounds, lambda: Job([self._chat(self._summary(400))], 64, SAMPLED, n=16))}

    def scoring(self, rounds: int) -> dict[str, list[Job]]:
        """Each is long enough to be timed once."""
        short = self.short_texts(self._short_texts)
        return {f"score {len(short):,} short": [Job(short)], "score 8,000 tokens": [Job([self._text(8000)])]}

    def short_texts(self, count: int) -> list[list[int]]:
        return [self._text(length) for length in random.Random(0).choices(range(4, 13), k=count)]

    def batch(self, size: int) -> Job:
        return Job([self._chat(next(self._questions)) for _ in range(size)], 64)

    def _json(self) -> Job:
        return Job([self._chat(f"{next(self._questions)} Describe your answer in JSON.")], 200, json_schema=SCHEMA)

    def _tenth_turns(self, rounds: int) -> Iterator[tuple[str, list[Job]]]:
        """The ninth turn is run first, and the later rounds are further turns."""
        turns = [text for _ in range(10 + rounds) for text in (next(self._questions), self.passage(120))]
        jobs = [Job([self._chat(*turns[: 2 * turn - 1])], 32) for turn in range(9, 10 + rounds)]
        yield f"{SET_UP}the tenth turn", jobs[:1]
        yield "tenth turn", jobs[1:]

    def _summary(self, length: int) -> str:
        return f"Sum this up:\n\n{self.passage(length)}"

    def passage(self, length: int) -> str:
        return self.tokenizer.decode(self._text(length))

    def _text(self, length: int) -> list[int]:
        return list(islice(self._manual, length))

    def _chat(self, *turns: str) -> list[int]:
        messages = [{"role": role, "content": text} for role, text in zip(cycle(["user", "assistant"]), turns)]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def _each(rounds: int, make: Callable[[], Job]) -> list[Job]:
    return [make() for _ in range(rounds)]
