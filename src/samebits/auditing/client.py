"""Asks an OpenAI-compatible server for completions. It follows no redirect and uses no proxy."""

import contextlib
import http.client
import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from samebits.errors import InputError, SamebitsError

_TIMEOUT = 300  # seconds
_MOST_BYTES = 1 << 24
_TOP_LOGPROBS = 5


class Refused(SamebitsError):
    """The server answered with an error, or with something that is no completion."""


class Step(NamedTuple):
    token: bytes
    logprobs: dict[bytes, float]  # of the token and its likeliest rivals; NaN where the server gave no number


@dataclass
class Reply:
    text: str = ""
    steps: list[Step] = field(default_factory=list)
    prompt_tokens: int | None = None


class Client:
    def __init__(self, url: str, name: str | None, api_key: str | None) -> None:
        try:
            parts = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            host, port = parts.hostname, parts.port
        except (KeyError, ValueError):
            host = None
        if not host or parts.username is not None or parts.query or not (url.isascii() and url.split() == [url]):
            raise InputError("the URL must look like http://HOST:PORT/v1, with no user name or query")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InputError("the API key must be one line of ASCII")
        self.url, self._connect = url, lambda: kind(host, port, timeout=_TIMEOUT)
        self._base = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat") or "/v1"
        self._headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {api_key}"} if api_key else {}
        )
        self.name = name or self._only_model()

    def complete(self, prompt: str, max_tokens: int, **options: Any) -> Reply:
        request = {"model": self.name, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
        text = self._send("/completions", request | {"logprobs": _TOP_LOGPROBS} | options)
        events = (line.removeprefix(b"data:").strip() for line in text.splitlines() if line.startswith(b"data:"))
        reply = Reply()
        try:
            chunks = [json.loads(each) for each in (events if options.get("stream") else [text]) if each != b"[DONE]"]
            choices = [choice for chunk in chunks for choice in chunk["choices"]]
            reply.text = "".join(choice["text"] for choice in choices)
            reply.steps = [step for choice in choices for step in _steps(choice.get("logprobs") or {})]
            reply.prompt_tokens = (chunks[-1].get("usage") or {}).get("prompt_tokens")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Refused(f"{self.url} did not answer with a completion: {_excerpt(text)}") from None
        return reply

    def _only_model(self) -> str:
        text = self._send("/models")
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            (model,) = json.loads(text)["data"]
            return str(model["id"])
        raise InputError(f"{self.url} does not list exactly one model: name it with --served-name")

    def _send(self, path: str, body: Any = None) -> bytes:
        try:
            with contextlib.closing(self._connect()) as connection:
                connection.request(
                    "POST" if body else "GET", self._base + path, body and json.dumps(body), self._headers
                )
                response = connection.getresponse()
                text = response.read(_MOST_BYTES + 1)
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            raise SamebitsError(f"no answer from {self.url}: {getattr(error, 'strerror', None) or error}") from None
        if len(text) > _MOST_BYTES:
            raise Refused(f"{self.url} sent more than {_MOST_BYTES:,} bytes")
        if response.status != 200:
            raise Refused(f"{self.url} answered {self._base + path} with status {response.status}: {_excerpt(text)}")
        return text


def _steps(logprobs: dict[str, Any]) -> list[Step]:
    if "content" in logprobs:  # as in a chat, which is how llama-server answers
        listed = ([entry, *(entry.get("top_logprobs") or ())] for entry in logprobs["content"] or ())
        rows = [
            [(bytes(each.get("bytes") or _bytes(each["token"])), each["logprob"]) for each in row] for row in listed
        ]
    else:
        tokens = logprobs.get("tokens") or []
        columns = zip(
            tokens,
            logprobs.get("token_logprobs") or [],
            logprobs.get("top_logprobs") or [{}] * len(tokens),
            strict=True,
        )
        rows = [
            [(_bytes(text), each) for text, each in [(token, own), *(top or {}).items()]] for token, own, top in columns
        ]
    # Two tokens may be spelled alike. The chosen one counts, and then the likelier.
    return [
        Step(row[0][0], {token: math.nan if each is None else float(each) for token, each in reversed(row)})
        for row in rows
    ]


def _bytes(token: str) -> bytes:
    if token.startswith("bytes:\\x"):
        return token.removeprefix("bytes:").encode().decode("unicode_escape").encode("latin-1")
    return token.encode(errors="replace")


def _excerpt(text: bytes) -> str:
    return " ".join(text[:200].decode(errors="replace").split())
