"""From a row of a batch to its result, which depends only on the row, its line number, the model and the options."""

import hashlib
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from samebits import openai_api
from samebits.api import checks
from samebits.api.generating import LARGEST_SEED
from samebits.api.model import Model
from samebits.api.ordered import map_in_order
from samebits.api.origin import short_hash
from samebits.errors import CheckpointError, InputError, MemoryLimitError, NonFiniteError
from samebits.openai_api.defaults import default_temperature
from samebits.openai_api.naming import Naming
from samebits.text_files import parse_json

Row = Mapping[str, Any] | str  # or its JSON
Json = dict[str, Any]
_COPIED = ("id", "custom_id", "metadata")
_KINDS = ("prompt", "messages", "text", "body")
# Not the library's version, since a later release must resume the file.
_MODEL_FIELDS = ("fingerprint", "model", "revision", "quantize", "kv_dtype", "lora", "generation_config")
_NO_STREAM = "a batch is not streamed: leave stream out"
_SCORING_KEYS = ("text", "context", "bos", "top_logprobs")


class BatchWorker:
    """`options` are those of `generate`, for rows that leave them out. Many threads may call one worker."""

    def __init__(self, model: Model, seed: int = 0, served_name: str | None = None, **options: Any) -> None:
        self.model, self.seed = model, checks.integer("seed", seed, 0, LARGEST_SEED)
        self.served_name, self.options = served_name, options
        self.default_temperature = default_temperature(model.runtime)  # of OpenAI lines
        # A bad option must end the job now, and not fail every row in turn.
        checks.integer("max_tokens", options.get("max_tokens") or 0, 0, 1 << 62)
        no_reply: Json = options | {"max_tokens": 0}
        model.generate([0], **no_reply)

    @property
    def job(self) -> Json:
        """Hashes of all that decides a result, beside the row."""
        options = [self.seed, self.served_name, self.options]
        return {
            "model": short_hash([self.model.runtime.origin()[name] for name in _MODEL_FIELDS]),
            "options": short_hash(options),
        }

    def map(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Json]:
        """Runs numbered rows together, and gives their results in order."""
        return map_in_order(self.model.runtime, lambda item: self(*item), rows, lambda item: len(str(item[1])))

    def __call__(self, line: int, row: Row) -> Json:
        """A fault of the row's own goes into its result. Any other is raised, since another run might not have it."""
        copied: Json = {}
        answer: Json = {"results": None}
        try:
            fields = _fields(row)
            copied = {key: fields.pop(key) for key in _COPIED if key in fields}
            if "body" in fields:
                copied, answer = {"id": f"batch_req_{line}"} | copied, {"response": None}
            answer, failure = self._answer(line, fields), None
        except (InputError, openai_api.ApiError, CheckpointError, NonFiniteError) as error:
            code = "not_finite" if isinstance(error, NonFiniteError) else "invalid_request"
            failure = {"code": code, "message": str(error)}
        except MemoryLimitError as error:
            raise MemoryLimitError(f"line {line}: {error}") from None
        return {"line": line, **copied, **answer, "error": failure}

    def _answer(self, line: int, fields: Json) -> Json:
        kinds = [kind for kind in _KINDS if kind in fields]
        if len(kinds) != 1:
            raise InputError(f"a row needs just one of {', '.join(_KINDS)}, but has {', '.join(fields):.200}")
        fields = {name: int(value) if _is_whole(value) else value for name, value in fields.items()}
        [kind], seed = kinds, seed_of(self.seed, line)
        if kind == "body":
            return {"response": self._respond(fields, seed), "default_temperature": self.default_temperature}
        if checks.one_or_many(fields[kind])[1] or checks.one_or_many(fields.get("context"))[1]:
            raise InputError(f"a row holds one input, and this {kind} is a list of them: give each its own line")
        if kind == "text":
            checks.known_names(fields, (*_SCORING_KEYS, *_COPIED), {})
            return {"results": [self.model.score(**fields).to_dict()]}
        if fields.get("stream"):
            raise InputError(_NO_STREAM)
        if "self" in fields:  # which Python would take for the method's own argument
            raise InputError("there is no option self")
        ask = self.model.generate if kind == "prompt" else self.model.chat
        outputs = ask(**{"seed": seed, **self.options, **fields})
        results = [output.to_dict() for output in (outputs if isinstance(outputs, list) else [outputs])]
        return {"results": [{name: value for name, value in each.items() if name != "stats"} for each in results]}

    def _respond(self, fields: Json, seed: int) -> Json:
        checks.known_names(fields, ("method", "url", "body", *_COPIED), {})
        if str(fields.get("method", "POST")).upper() != "POST":
            raise InputError("method must be POST")
        body = _fields(fields["body"])
        overruled = {"max_tokens"} if "max_completion_tokens" in body else set()
        body = {name: value for name, value in self.options.items() if name not in overruled} | body
        naming = Naming(self.served_name or self.model.name)
        exchange = openai_api.prepare(self.model, fields.get("url", ""), body, naming, seed=seed, repeatable=True)
        if exchange.request.stream:
            raise InputError(_NO_STREAM)
        self.model.runtime.engine.run(exchange.jobs)
        response = exchange.response()
        return {"status_code": 200, "request_id": response["id"], "body": response}


def seed_of(job_seed: int, line: int) -> int:
    """It has 53 bits, to survive JSON readers that hold numbers as float64."""
    return int.from_bytes(hashlib.sha256(struct.pack("<QQ", job_seed, line)).digest()[:8], "little") >> 11


def _is_whole(value: Any) -> bool:
    """pandas writes 5 as 5.0 in a column that has gaps."""
    return isinstance(value, float) and value.is_integer() and 0 <= value < 1 << 53


def _fields(row: Any) -> Json:
    """Without nulls, which a table writes for the columns that a row does not use."""
    row = parse_json(row) if isinstance(row, str) else row
    if not isinstance(row, Mapping):
        raise InputError('it must be a JSON object, such as {"prompt": "Once upon a time"}')
    return {key: value for key, value in row.items() if value is not None}
