"""Takes requests through the limits and the queue."""

import abc
import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from samebits.api.model import Model
from samebits.openai_api import ApiError, tokens
from samebits.openai_api.defaults import default_temperature
from samebits.openai_api.naming import Naming
from samebits.server.metrics import Metrics, Work

BODY_SECONDS = 120  # for a body to arrive, since it holds a place in the queue
TOKENIZE, DETOKENIZE = "/tokenize", "/detokenize"
STOPPED = "the server stopped before the reply was complete"
Counter = Callable[[list[Work]], None]


@dataclass(frozen=True)
class Options:
    served_name: str | None
    api_key: str | None
    max_body: int  # bytes
    max_queue: int  # replies, running or waiting


@dataclass(frozen=True)
class Card:
    """What the server says of its model without asking it."""

    naming: Naming
    fingerprint: str
    default_temperature: float
    context_length: int
    named_tokens: dict[str, Any]

    @classmethod
    def of(cls, model: Model, served_name: str | None) -> "Card":
        runtime, naming = model.runtime, Naming.for_clients(model.runtime.recipe, served_name)
        return cls(
            naming, model.fingerprint, default_temperature(runtime), model.context_length, tokens.named_tokens(runtime)
        )


class Posted(NamedTuple):
    url: str
    data: bytes
    client: str  # its address


class Service(abc.ABC):
    """The limits and the metrics, wherever the model is."""

    def __init__(self, card: Card, options: Options) -> None:
        self.card, self.options = card, options
        self.metrics = Metrics(lambda: self._queued)
        self._queued = 0

    async def post(self, url: str, scope: Scope, receive: Receive, send: Send) -> None:
        with self._places(1):
            request = Request(scope, receive)
            posted = Posted(url, await self._body(request), request.client.host if request.client else "")
            response = await self.answer(posted, receive, send, self.metrics.count_work)
        if response:
            await response(scope, receive, send)

    @abc.abstractmethod
    async def answer(self, posted: Posted, receive: Receive, send: Send, count: Counter) -> Response | None:
        """Gives a whole response, or sends a stream. `receive` returns when the client has left."""

    @contextlib.contextmanager
    def _places(self, count: int) -> Iterator[None]:
        if self._queued + count > self.options.max_queue:
            raise ApiError(429, f"the queue of {self.options.max_queue:,} replies is full", code="queue_full")
        self._queued += count
        try:
            yield
        finally:
            self._queued -= count

    async def _body(self, request: Request) -> bytes:
        limit, data = self.options.max_body, bytearray()
        too_large = f"the body is over the limit of {limit:,} bytes"
        if int(request.headers.get("content-length", 0)) > limit:
            raise ApiError(413, too_large)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    data += chunk
                    if len(data) > limit:
                        raise ApiError(413, too_large)
        except TimeoutError:
            raise ApiError(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
        return bytes(data)
