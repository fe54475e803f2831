"""Takes requests through the queue and the engine. All of it runs on the event loop, but for `Wakeups.set`."""

import abc
import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from samebits import openai_api
from samebits.api.model import Model
from samebits.errors import SamebitsError
from samebits.openai_api import ApiError, api_error, tokens
from samebits.openai_api.exchange import Exchange
from samebits.server.metrics import Metrics, Work, work_of

BODY_SECONDS = 120  # for a body to arrive, since it holds a place in the queue
TOKENIZE, DETOKENIZE = "/tokenize", "/detokenize"
STOPPED = "the server stopped before the reply was complete"
Counter = Callable[[list[Work]], None]
_WITHOUT_A_PASS = {TOKENIZE: tokens.tokenize, DETOKENIZE: tokens.detokenize}
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
# In ASCII, since some clients take U+2028 for the end of a line, and an error may quote a lone surrogate.
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def json_response(body: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(_to_json(body), status, headers, "application/json")


@dataclass(frozen=True)
class Options:
    name: str  # what requests call the model
    api_key: str | None
    max_body: int  # bytes
    max_queue: int  # replies, running or waiting


@dataclass(frozen=True)
class Card:
    """What the server says of its model without asking it."""

    fingerprint: str
    context_length: int
    named_tokens: dict[str, Any]

    @classmethod
    def of(cls, model: Model) -> "Card":
        return cls(model.fingerprint, model.context_length, tokens.named_tokens(model.runtime))


class Wakeups:
    """Lets the engine's thread set events, with one system call for all that a pass sets."""

    def __init__(self) -> None:
        self._events: deque[asyncio.Event] = deque()
        self._scheduled = False

    def set(self, loop: asyncio.AbstractEventLoop, event: asyncio.Event) -> None:
        self._events.append(event)
        if not self._scheduled:
            self._scheduled = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._scheduled = False
        while self._events:
            self._events.popleft().set()


class Service(abc.ABC):
    """The limits and the metrics, wherever the model is."""

    def __init__(self, card: Card, options: Options) -> None:
        self.card, self.options = card, options
        self.metrics = Metrics(lambda: self._queued)
        self._queued = 0

    async def post(self, url: str, scope: Scope, receive: Receive, send: Send) -> None:
        with self._places(1):
            data = await self._body(Request(scope, receive))
            response = await self.answer(url, data, receive, send, self.metrics.count_work)
        if response:
            await response(scope, receive, send)

    @abc.abstractmethod
    async def answer(self, url: str, data: bytes, receive: Receive, send: Send, count: Counter) -> Response | None:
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


class LocalService(Service):
    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(Card.of(model), options)
        self._model, self._wakeups = model, Wakeups()
        model.logits([0])  # starts the engine, which prepares its drafter while no request waits

    async def answer(self, url: str, data: bytes, receive: Receive, send: Send, count: Counter) -> Response | None:
        """Parses on another thread, so that a long prompt holds up no stream."""
        model, name = self._model, self.options.name
        if compute := _WITHOUT_A_PASS.get(url):
            return await asyncio.to_thread(lambda: json_response(compute(model.runtime, name, _parse(data))))
        exchange = await asyncio.to_thread(lambda: openai_api.prepare(model, url, _parse(data), name=name))
        if (choices := len(exchange.choices)) > self.options.max_queue:
            raise ApiError(400, f"{choices:,} choices can never fit the queue of {self.options.max_queue:,}", "n")
        with self._places(choices - 1), self._running(exchange, receive, count) as progress:
            if exchange.request.stream:
                await _stream(exchange, progress, send)
                return None
            for job in exchange.jobs:
                while not job.done.is_set():
                    await progress()
            return await asyncio.to_thread(lambda: json_response(exchange.response()))

    @contextlib.contextmanager
    def _running(self, exchange: Exchange, receive: Receive, count: Counter) -> Iterator[Callable[[], Awaitable[None]]]:
        """Gives a function that waits for the jobs to progress, and raises if the client has left."""
        engine, jobs, event = self._model.runtime.engine, exchange.jobs, asyncio.Event()
        event.set()  # a stream opens at once
        departure = asyncio.ensure_future(receive())  # after the body, the only message is a disconnection
        departure.add_done_callback(lambda _: event.set())

        async def progress() -> None:
            try:
                await event.wait()
            except asyncio.CancelledError:  # by uvicorn, when the time to drain is up
                raise ApiError(503, STOPPED) from None
            event.clear()
            if departure.done():
                raise ClientDisconnect

        for job in jobs:
            job.on_progress = partial(self._wakeups.set, asyncio.get_running_loop(), event)
        try:
            engine.submit(jobs)
            yield progress
        finally:
            departure.cancel()
            if unfinished := [job for job in jobs if not job.done.is_set()]:
                engine.cancel(unfinished)
            count(work_of(exchange))


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not valid JSON: {error}") from None


async def _stream(exchange: Exchange, progress: Callable[[], Awaitable[None]], send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    ended = False
    while not ended:
        try:
            await progress()
            chunks, ended = exchange.chunks(), exchange.has_streamed_all
        except SamebitsError as error:
            chunks, ended = [api_error(error).body], True
        if chunks or ended:
            await send(events(chunks, ended))


def events(chunks: list[Any], ended: bool) -> Message:
    text = "".join(f"data: {_to_json(chunk)}\n\n" for chunk in chunks) + ("data: [DONE]\n\n" if ended else "")
    return {"type": "http.response.body", "body": text.encode(), "more_body": not ended}
