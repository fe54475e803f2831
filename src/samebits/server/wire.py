"""Bodies and server-sent events, as bytes."""

import json
from typing import Any

from starlette.responses import Response
from starlette.types import Message

from samebits.openai_api import ApiError

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
# In ASCII, since some clients take U+2028 for the end of a line, and an error may quote a lone surrogate.
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def json_response(body: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(_to_json(body), status, headers, "application/json")


def parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not valid JSON: {error}") from None


def stream_start() -> Message:
    return {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}


def events(chunks: list[Any], ended: bool) -> Message:
    text = "".join(f"data: {_to_json(chunk)}\n\n" for chunk in chunks) + ("data: [DONE]\n\n" if ended else "")
    return {"type": "http.response.body", "body": text.encode(), "more_body": not ended}
