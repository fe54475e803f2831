"""Listens, serves, and drains."""

import contextlib
import signal
import socket
from collections.abc import Callable, Iterator

import uvicorn

from samebits.errors import InputError
from samebits.server.app import make_app
from samebits.server.service import Service

_KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep a connection, so none is closed as they reuse it


def bind(host: str, port: int) -> socket.socket:
    """Comes before loading, so that a port in use is reported at once."""
    try:
        # asyncio turns off Nagle's delay only on sockets that name their protocol, as getaddrinfo's do.
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.socket(family, kind, protocol, socket.create_server(address, family=family).detach())
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host!r}, port {port}: {error}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(service: Service, drain_seconds: int, log: Callable[[str], None]) -> uvicorn.Server:
    config = uvicorn.Config(
        make_app(service, log),
        lifespan="off",
        ws="none",
        forwarded_allow_ips="127.0.0.1,::1",  # an address chooses a cache, so no other host may claim one
        access_log=False,
        log_level="warning",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    return uvicorn.Server(config)


@contextlib.contextmanager
def draining_on_sigterm(server: uvicorn.Server) -> Iterator[None]:
    """uvicorn raises the signal again once it has drained, which would turn a clean exit into a kill."""
    previous = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
