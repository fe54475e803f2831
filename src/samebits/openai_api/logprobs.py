"""How a response writes a token's log-prob and its rivals'. Replay checks responses by the same functions."""

from collections.abc import Sequence
from typing import Any

from samebits.text.spelling import Spelling

Rivals = Sequence[tuple[int, float]]


def chat_entry(spelling: Spelling, token: int, logprob: float, rivals: Rivals) -> dict[str, Any]:
    def described(token: int, logprob: float) -> dict[str, Any]:
        return {"token": token_text(spelling[token]), "logprob": logprob, "bytes": list(spelling[token])}

    return described(token, logprob) | {"top_logprobs": [described(*rival) for rival in rivals]}


def likeliest(spelling: Spelling, token: int, logprob: float | None, rivals: Rivals | None) -> dict[str, float] | None:
    """Of a text completion, with the token itself. Of two that are spelled alike, the likelier stays."""
    if logprob is None:
        return None
    named: dict[str, float] = {}
    for each, value in (*(rivals or ()), (token, logprob)):
        named.setdefault(token_text(spelling[each]), value)
    return named


def token_text(spelled: bytes) -> str:
    """A token that is not whole characters is written as OpenAI writes it, so different tokens stay apart."""
    try:
        return spelled.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled)
