"""What every request goes through: who may ask, how a failure is answered, and the line in the log."""

import hmac
import re
import time
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from samebits.errors import SamebitsError
from samebits.openai_api import ApiError, api_error
from samebits.server.service import Service
from samebits.server.wire import json_response

CLIENT_LEFT = 499  # as nginx logs it
_LOCAL_PAGE = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_POLLED = ("/health", "/metrics")


def error_response(error: ApiError, headers: object = None) -> Response:
    return json_response(error.body, error.status, headers or _HEADERS.get(error.status))


class Gate:
    def __init__(self, app: ASGIApp, service: Service, log: Callable[[str], None]) -> None:
        self._app, self._service, self._log = app, service, log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._admit(scope)
            await self._app(scope, receive, noting_status)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except SamebitsError as error:
            await error_response(api_error(error))(scope, receive, noting_status)
        finally:
            # The route's own path, since nothing that a client writes may reach the log or a label.
            route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
            self._service.metrics.count_request(route, status or 500, seconds)
            if route not in _POLLED:
                self._log(f"{route} {status or 500} in {seconds:.3f} s")

    def _admit(self, scope: Scope) -> None:
        key, headers = self._service.options.api_key, Headers(scope=scope)
        if key is None:
            # Any page that the user visits can post to loopback, and the browser then names it here.
            if "origin" in headers and not _LOCAL_PAGE.fullmatch(headers["origin"]):
                raise ApiError(403, "a request from another site's page needs a server with an API key")
        elif scope["path"] != "/health":
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), key.encode()):
                raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")
