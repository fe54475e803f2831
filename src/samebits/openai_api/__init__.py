"""OpenAI's request and response bodies, with no HTTP. The server and batch files both come here."""

from typing import TYPE_CHECKING, Any

from samebits.errors import SamebitsError
from samebits.openai_api.errors import ApiError, api_error

if TYPE_CHECKING:
    from samebits import Model
    from samebits.openai_api.exchange import Exchange

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MISSING_EXTRA = "OpenAI's API needs an extra: pip install 'samebits[server]'"


def prepare(
    model: "Model", url: str, body: Any, *, seed: int | None = None, name: str | None = None, repeatable: bool = False
) -> "Exchange":
    """Checks a request and makes its jobs, but submits nothing. The options are those of `answer`."""
    try:
        from samebits.openai_api.chat import ChatExchange
        from samebits.openai_api.completions import CompletionExchange
    except ModuleNotFoundError:
        raise SamebitsError(MISSING_EXTRA) from None
    from samebits.native.float_mode import standard_floats

    if url not in (CHAT, COMPLETIONS):
        raise ApiError(404, f"the url must be {CHAT} or {COMPLETIONS}", "url")
    with standard_floats():
        kind = ChatExchange if url == CHAT else CompletionExchange
        return kind(model.runtime, body, seed, name or model.name, repeatable)


def answer(
    model: "Model", url: str, body: Any, *, seed: int | None = None, name: str | None = None, repeatable: bool = False
) -> tuple[int, dict[str, Any]]:
    """The HTTP status and the response body, or OpenAI's error body. It blocks, and many threads may call it.

    `seed` is for a request that has none, and `name` is what requests must call the model, by default its own name.
    With `repeatable`, `created` is 0 and the id is a hash of the choices, so equal requests get equal bytes.
    """
    try:
        exchange = prepare(model, url, body, seed=seed, name=name, repeatable=repeatable)
        if exchange.request.stream:
            raise ApiError(400, "stream is not available here", "stream")
        model.runtime.engine.run(exchange.jobs)
        return 200, exchange.response()
    except SamebitsError as error:
        failure = api_error(error)
        return failure.status, failure.body
