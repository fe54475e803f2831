"""Replicas on Ray Serve. This process keeps the port, the key, the limits and the metrics, and Serve picks a replica.

A seeded request has one answer, so one whose replica dies before answering is simply asked again.
"""

import asyncio
import contextlib
import ipaddress
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray import serve
from ray.exceptions import ActorDiedError, ActorUnavailableError
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Send

from samebits.api.model import Model
from samebits.cluster import Copies
from samebits.errors import CheckpointError, SamebitsError
from samebits.openai_api import ApiError, api_error
from samebits.server.gate import error_response
from samebits.server.local import LocalService
from samebits.server.metrics import Work
from samebits.server.service import STOPPED, Card, Counter, Options, Posted, Service
from samebits.server.wire import events

_ATTEMPTS = 4


class Replica:
    def __init__(self, load: Callable[[], Model], card: Card, options: Options) -> None:
        self._service = LocalService(load(), options)
        if self._service.card.default_temperature != card.default_temperature:
            raise CheckpointError("its generation_config.json gives another default temperature")

    async def __call__(self, posted: Posted) -> AsyncIterator[list[Message | Response | list[Work]]]:
        """A stream's messages or a whole response, and the work that it took. What is ready travels together."""
        outbox: asyncio.Queue[Any] = asyncio.Queue()
        left: asyncio.Future[Message] = asyncio.Future()

        async def work() -> None:
            try:
                outbox.put_nowait(
                    await self._service.answer(posted, lambda: asyncio.shield(left), outbox.put, outbox.put_nowait)
                )
            except SamebitsError as error:
                outbox.put_nowait(error_response(api_error(error)))
            except ClientDisconnect:
                pass
            finally:
                outbox.put_nowait(None)

        task = asyncio.create_task(work())
        try:
            while not (task.done() and outbox.empty()):
                ready = [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]
                yield [item for item in ready if item is not None]
            await task
        finally:
            left.set_result({"type": "http.disconnect"})


class _Relay:
    """One request's answer, from a replica to the client."""

    def __init__(self, send: Send, count: Counter) -> None:
        self._send, self._count = send, count
        self.streaming = self.has_ended = False
        self.response: Response | None = None

    async def run(self, ask: Callable[[], Any]) -> None:
        for _ in range(_ATTEMPTS):
            answer = ask()
            try:
                async for items in answer:
                    for item in items:
                        await self._take(item)
                return
            except (ActorDiedError, ActorUnavailableError):
                if self.has_ended:
                    return
                if self.streaming:
                    break
            except asyncio.CancelledError:
                answer.cancel()
                raise
        raise ApiError(503, "the replica was lost before the reply was complete: ask again")

    async def _take(self, item: Message | Response | list[Work]) -> None:
        if isinstance(item, list):
            self._count(item)
        elif isinstance(item, Response):
            self.response, self.has_ended = item, True
        else:
            self.streaming, self.has_ended = True, not item.get("more_body", True)
            await self._send(item)


class ReplicaService(Service):
    def __init__(self, card: Card, options: Options, handle: Any) -> None:
        super().__init__(card, options)
        self._handle = handle.options(stream=True)

    async def answer(self, posted: Posted, receive: Receive, send: Send, count: Counter) -> Response | None:
        relay = _Relay(send, count)
        relaying = asyncio.create_task(relay.run(lambda: self._handle.remote(posted)))
        departure = asyncio.ensure_future(receive())
        try:
            try:
                await asyncio.wait([relaying, departure], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:  # by uvicorn, when the time to drain is up
                raise ApiError(503, STOPPED) from None
            if not (relaying.done() or relay.has_ended):  # the end of a stream looks like a departure
                raise ClientDisconnect
            await relaying
        except ApiError as error:
            if not relay.streaming:
                raise
            await send(events([error.body], ended=True))
        finally:
            relaying.cancel()
            departure.cancel()
        return relay.response


def _load(copies: Copies) -> Model:
    """Serve gives each replica a port on every address, and has no setting for it. It follows the node's instead."""
    if ipaddress.ip_address(address := ray.util.get_node_ip_address()).is_loopback:
        from ray.serve._private import replica

        listen, host = replica.add_port_to_grpc_server, f"[{address}]" if ":" in address else address
        replica.add_port_to_grpc_server = lambda server, _: listen(server, f"{host}:0")
    return copies.load()


@contextlib.contextmanager
def serving_replicas(copies: Copies, options: Options) -> Iterator[ReplicaService]:
    card = copies.inspect(partial(Card.of, served_name=options.served_name))
    name = f"samebits-{secrets.token_hex(4)}"
    keyless = replace(options, api_key=None)  # others may be able to read a cluster's deployments
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)  # Serve resets its level
    serve.start(proxy_location="Disabled", logging_config=quiet)
    deployment = serve.deployment(
        Replica,
        name="replica",
        num_replicas=copies.count,
        ray_actor_options=copies.resources,
        max_ongoing_requests=options.max_queue,
        logging_config=quiet,
    )
    try:
        try:
            application = deployment.bind(partial(_load, copies.expecting(card.fingerprint)), card, keyless)
            handle = serve.run(application, name=name, route_prefix=None)
        except RuntimeError as error:
            raise SamebitsError(f"a replica did not start: {str(error).strip().splitlines()[-1]}") from None
        yield ReplicaService(card, options, handle)
    finally:
        serve.delete(name, _blocking=False)
