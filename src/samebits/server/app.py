"""The routes."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from samebits.openai_api import CHAT, COMPLETIONS, ApiError, schema
from samebits.server.gate import Gate, error_response
from samebits.server.service import DETOKENIZE, TOKENIZE, Service
from samebits.server.wire import json_response
from samebits.version import VERSION


class _Answer(Response):
    """Does its work while it is being sent, so that one block holds the jobs for as long as the client is there."""

    def __init__(self, service: Service, url: str) -> None:
        super().__init__()
        self._post = partial(service.post, url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._post(scope, receive, send)


def make_app(service: Service, log: Callable[[str], None]) -> FastAPI:
    # The pages of documentation would load scripts from other hosts.
    app = FastAPI(title="samebits", version=VERSION, docs_url=None, redoc_url=None)
    app.add_middleware(Gate, service=service, log=log)
    model = service.card
    card = {
        "id": model.naming.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "samebits",
        "max_model_len": model.context_length,
        "system_fingerprint": model.fingerprint,
        "default_temperature": model.default_temperature,
    }
    definitions: dict[str, Any] = {}

    def post(path: str, body: type[BaseModel]) -> Any:
        """FastAPI only publishes the schema. `openai_api` checks the body, as it does for batch files."""
        described = body.model_json_schema(ref_template="#/components/schemas/{model}")
        definitions.update(described.pop("$defs", {}))
        content = {"application/json": {"schema": described}}
        return app.post(path, openapi_extra={"requestBody": {"required": True, "content": content}})

    @post(CHAT, schema.ChatRequest)
    async def chat_completions() -> Response:
        return _Answer(service, CHAT)

    @post(COMPLETIONS, schema.CompletionRequest)
    async def completions() -> Response:
        return _Answer(service, COMPLETIONS)

    @post(TOKENIZE, schema.TokenizeRequest)
    async def tokenize() -> Response:
        return _Answer(service, TOKENIZE)

    @post(DETOKENIZE, schema.DetokenizeRequest)
    async def detokenize() -> Response:
        return _Answer(service, DETOKENIZE)

    @app.get("/tokenizer_info")
    async def tokenizer_info() -> Response:
        return json_response(model.named_tokens)

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [card]})

    @app.get("/v1/models/{asked:path}")
    async def one_model(asked: str) -> Response:
        model.naming.require(asked)
        return json_response(card)

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.scope['path']:.200}: {error.detail}"
        return error_response(ApiError(error.status_code, message), error.headers)

    @app.exception_handler(Exception)
    async def fault(request: Request, error: Exception) -> Response:
        return error_response(ApiError(500, "the server failed; its log has the cause"))

    app.openapi().setdefault("components", {}).setdefault("schemas", {}).update(definitions)
    return app
