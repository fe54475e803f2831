"""Answers with a model in this process. All of it runs on the event loop, but for `Wakeups.set`."""

import asyncio
import contextlib
import hashlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Send

from samebits import openai_api
from samebits.api.model import Model
from samebits.errors import SamebitsError
from samebits.openai_api import ApiError, api_error, tokens
from samebits.openai_api.exchange import Exchange
from samebits.server.metrics import work_of
from samebits.server.service import DETOKENIZE, STOPPED, TOKENIZE, Card, Counter, Options, Posted, Service
from samebits.server.wire import events, json_response, parse, stream_start

_WITHOUT_A_PASS = {TOKENIZE: tokens.tokenize, DETOKENIZE: tokens.detokenize}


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


class LocalService(Service):
    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(Card.of(model, options.served_name), options)
        self._model, self._wakeups = model, Wakeups()
        model.logits([0])  # starts the engine, which prepares its drafter while no request waits

    async def answer(self, posted: Posted, receive: Receive, send: Send, count: Counter) -> Response | None:
        """Parses on another thread, so that a long prompt holds up no stream."""
        runtime, naming = self._model.runtime, self.card.naming
        if compute := _WITHOUT_A_PASS.get(posted.url):
            return await asyncio.to_thread(lambda: json_response(compute(runtime, naming, parse(posted.data))))
        exchange = await asyncio.to_thread(self._prepare, posted)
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

    def _prepare(self, posted: Posted) -> Exchange:
        exchange = openai_api.prepare(self._model, posted.url, parse(posted.data), self.card.naming)
        # Were caches shared, a client could read another's prompt token by token, from timings or from the metrics.
        asker = posted.client, exchange.request.user, exchange.request.safety_identifier
        scope = hashlib.sha256(ascii(asker).encode()).digest()
        for job in exchange.jobs:
            job.cache_scope = scope
        return exchange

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


async def _stream(exchange: Exchange, progress: Callable[[], Awaitable[None]], send: Send) -> None:
    await send(stream_start())
    ended = False
    while not ended:
        try:
            await progress()
            chunks, ended = exchange.chunks(), exchange.has_streamed_all
        except SamebitsError as error:
            chunks, ended = [api_error(error).body], True
        if chunks or ended:
            await send(events(chunks, ended))
