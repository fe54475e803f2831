"""The text of a reply as its tokens arrive, cut at the first stop string."""

from collections.abc import Sequence

from samebits.errors import InputError
from samebits.text.spelling import Detokenizer
from samebits.text.tokenizer import Tokenizer


class ReplyText:
    """What `push` and `finish` return joins to `text`. The cost of a push does not grow with the reply.

    With `continues_prompt`, a leading space is kept and a character that the prompt left incomplete is finished.
    Without it, the text is `tokenizer.decode` of the reply alone. Stop strings never match inside the prompt.
    """

    def __init__(
        self, tokenizer: Tokenizer, prompt_ids: Sequence[int], stop: Sequence[str], continues_prompt: bool
    ) -> None:
        self._stops = (stop,) if isinstance(stop, str) else tuple(stop)
        if not all(isinstance(string, str) and string for string in self._stops):
            raise InputError(f"each stop string must be a non-empty string, but stop is {stop!r}")
        self._detokenizer = Detokenizer(tokenizer.spelling, prompt_ids if continues_prompt else ())
        self._released: list[str] = []
        self._held = ""
        self.stopped = False

    @property
    def text(self) -> str:
        return "".join(self._released)

    def push(self, token_id: int) -> str:
        """Returns the text that no later token can take back."""
        return self._release(self._detokenizer.push(token_id), final=False)

    def finish(self) -> str:
        """Returns what was held back. An incomplete character becomes U+FFFD."""
        return self._release(self._detokenizer.flush(), final=True)

    def _release(self, new_text: str, final: bool) -> str:
        if self.stopped:
            return ""
        text = self._held + new_text
        if self._stops:
            matches = [text.find(stop) for stop in self._stops if stop in text]
            if matches:
                self.stopped = True
                end = min(matches)
            else:
                end = len(text) if final else min(partial_match_start(text, stop) for stop in self._stops)
            text, self._held = text[:end], text[end:]
        if text:
            self._released.append(text)
        return text


def partial_match_start(text: str, stop: str) -> int:
    """Where the longest tail of `text` that begins `stop` starts, or the end of `text`."""
    start = text.find(stop[0], max(0, len(text) - len(stop)))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
