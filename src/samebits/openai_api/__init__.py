"""OpenAI's request and response bodies, with no HTTP. The server and batch files both come here."""

from typing import TYPE_CHECKING, Any

from samebits.errors import SamebitsError, needs_extra
from samebits.openai_api.errors import ApiError, api_error

if TYPE_CHECKING:
    from samebits.api.model import Model
    from samebits.openai_api.exchange import Exchange
    from samebits.openai_api.naming import Naming

__all__ = ["CHAT", "COMPLETIONS", "MISSING_EXTRA", "ApiError", "api_error", "prepare"]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MISSING_EXTRA = needs_extra("OpenAI's API", "server")


def prepare(
    model: "Model", url: str, body: Any, naming: "Naming", *, seed: int | None = None, repeatable: bool = False
) -> "Exchange":
    """Checks a request and makes its jobs, but submits nothing.

    `seed` is for a request that has none.
    With `repeatable`, `created` is 0 and the id is a hash of the choices, so equal requests get equal bytes.
    """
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
        return kind(model.runtime, body, seed, naming, repeatable)
