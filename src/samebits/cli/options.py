"""Options that several commands share. Fields are named as in the Python API, which checks their values."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_RAY_ADDRESS = re.compile(r"auto|local|ray://.+|[^-].*:\d+")


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadParameter(f"not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadParameter('must be a JSON object, such as {"key": 1}')
    return value


def with_ray_address(arguments: Sequence[str]) -> list[str]:
    """typer has no option whose value may be left out, so a bare --ray is given Ray's word for a new local one."""
    spelled = list(arguments)
    for index, (argument, following) in enumerate(zip(arguments, [*arguments[1:], ""], strict=False)):
        if argument == "--ray" and arguments[0] in ("batch", "serve") and not _RAY_ADDRESS.fullmatch(following):
            spelled[index] = "--ray=local"
    return spelled


MODEL_OPTION = Option("--model", "-m", metavar="MODEL", help="A hub id, a folder, a file, ID:Q4_K_M or ollama:NAME.")
ModelName = Annotated[str, MODEL_OPTION]
AsJson = Annotated[bool, Option("--json", help="Print each result's fields as one line of JSON.")]
TextFile = Annotated[
    Path | None,
    Option(
        "--file",
        "-f",
        help="Read the text from this UTF-8 file. One final newline is dropped from a file or stdin, "
        "and none from an argument.",
    ),
]
RayAddress = Annotated[
    str | None,
    Option("--ray", metavar="[ADDRESS]", help="Run on Ray: at HOST:PORT or auto, else a new local one."),
]
ShowDrafts = Annotated[bool, Option("--show-drafts", help="Colour each token by who proposed it.")]
TopLogprobs = Annotated[int | None, Option(help="Also give this many of the likeliest tokens at each position.")]


@dataclass(frozen=True)
class ModelOptions:
    """These are part of the model, and so of its fingerprint."""

    revision: Annotated[str | None, Option(help="A branch, tag or commit on the hub.")] = None
    quantize: Annotated[str | None, Option(metavar="bf16|int8|int4", help="Run products at this precision.")] = None
    kv_dtype: Annotated[
        str | None, Option(metavar="float16|float32", help="How keys and values are stored.  [default: float16]")
    ] = None
    lora: Annotated[str | None, Option(metavar="ADAPTER", help="A LoRA adapter: a hub id, a folder or a file.")] = None
    generation_config: Annotated[bool, Option(help="Use the checkpoint's sampling defaults.")] = True
    expect_fingerprint: Annotated[str | None, Option(help="Refuse a model with any other fingerprint.")] = None


@dataclass(frozen=True)
class EngineOptions:
    """None of these changes a bit."""

    device: Annotated[str | None, Option(help="auto, cpu, cuda, reference, or an instruction set: cpu:avx2.")] = None
    threads: Annotated[int | None, Option(help="By default, one for each usable physical core.")] = None
    compile: Annotated[bool, Option(help="Run a pass as one call, not op by op.")] = True
    cache: Annotated[bool, Option(help="Keep keys and values between tokens.")] = True
    prefix_cache: Annotated[bool, Option(help="Reuse keys and values between requests.")] = True
    chunk_size: Annotated[int | None, Option(help="The most prompt tokens in one pass.")] = None
    max_batch: Annotated[int | None, Option(help="The most requests in one pass.")] = None
    cache_memory: Annotated[str | None, Option(metavar="SIZE", help="Room for keys and values, such as 2GB.")] = None
    draft: Annotated[
        str | None,
        Option(
            help="auto, none, lookup, self, jacobi, lookahead, a draft model, or jacobi:TUNED_MODEL.  [default: auto]"
        ),
    ] = None
    draft_tokens: Annotated[int | None, Option(help="A fixed draft length. By default it adapts.")] = None
    tensor_parallel: Annotated[
        int | None, Option(metavar="N", help="Under torchrun: divide each matrix among its N processes.")
    ] = None
    pipeline_parallel: Annotated[
        int | None, Option(metavar="N", help="Under torchrun: divide the layers among its N processes.")
    ] = None

    def before_command(self) -> None:
        """Keeps every rank but 0 here, so that only one reads stdin, writes files or listens."""
        if self.tensor_parallel is not None or self.pipeline_parallel is not None:
            from samebits.api.ranks import join

            join(self.tensor_parallel, self.pipeline_parallel)


@dataclass(frozen=True)
class SamplingOptions:
    """One that is left out takes the checkpoint's value, else the neutral one."""

    max_tokens: Annotated[int | None, Option(help="By default, a reply runs to its end token or the context.")] = None
    temperature: Annotated[float | None, Option(help="0 is greedy.")] = None
    seed: Annotated[int | None, Option(help="By default, one is drawn and reported.")] = None
    top_k: Annotated[int | None, Option(help="Sample among this many of the likeliest tokens.")] = None
    top_p: Annotated[float | None, Option(help="Sample among the likeliest tokens that add up to this.")] = None
    min_p: Annotated[float | None, Option(help="Drop tokens under this share of the top probability.")] = None
    repetition_penalty: Annotated[float | None, Option(help="Scales the logits of tokens seen; 1 is off.")] = None
    presence_penalty: Annotated[float | None, Option(help="Subtracted once from a token already used.")] = None
    frequency_penalty: Annotated[float | None, Option(help="Subtracted for each use of a token.")] = None
    logit_bias: Annotated[
        Any, Option(parser=json_object, metavar="JSON", help='Added to logits by token id, such as {"42": -5}.')
    ] = None
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End the reply before this text. May be repeated.")
    ] = None
    ignore_eos: Annotated[bool | None, Option("--ignore-eos", help="Go on past end tokens.")] = None
    top_logprobs: TopLogprobs = None
    hidden_states: Annotated[
        list[int] | None, Option(metavar="LAYER", help="Also give this layer's hidden states. May be repeated.")
    ] = None
    json_schema: Annotated[
        Any, Option(parser=json_object, metavar="JSON", help="Make the reply JSON that follows this schema.")
    ] = None
    grammar: Annotated[str | None, Option(metavar="LARK", help="Make the reply follow this llguidance grammar.")] = None
    n: Annotated[int | None, Option("--n", help="The number of samples.")] = None
