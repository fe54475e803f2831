"""Splits a chat reply into reasoning, content and tool calls as it arrives. How it is cut up changes nothing."""

from samebits.text.reasoning import MARKERS
from samebits.text.reply import partial_match_start
from samebits.text.tool_calls import Convention, ToolCall


class ReplyParts:
    """Whitespace that touches a marker belongs to the marker. Calls are read when the reply is complete."""

    def __init__(self, open_thought: str | None, convention: Convention | None) -> None:
        self._thought_end, self._convention = open_thought, convention
        self._may_think = open_thought is None
        self._after_marker = open_thought is not None
        self._has_content = False
        self._held = ""
        self._call_text: list[str] | None = None  # once calls have begun
        self.calls: list[ToolCall] = []

    def push(self, text: str, final: bool = False) -> tuple[str, str]:
        """The new reasoning and the new content that no later text can take back."""
        self._held += text
        if self._may_think and not self._decide_on_thought(final):
            return "", ""
        reasoning = ""
        if self._thought_end:
            reasoning, ended = self._take_until(self._thought_end, final)
            if not ended:
                return reasoning, ""
            self._held = self._held.lstrip().removeprefix(self._thought_end)
            self._thought_end, self._after_marker = None, True
        return reasoning, self._content(final)

    def _decide_on_thought(self, final: bool) -> bool:
        begun = self._held.lstrip()
        for start, end in MARKERS.items():
            if begun.startswith(start):
                self._held, self._thought_end, self._after_marker = begun.removeprefix(start), end, True
        self._may_think = not (final or self._thought_end) and any(start.startswith(begun) for start in MARKERS)
        return not self._may_think

    def _content(self, final: bool) -> str:
        convention, content = self._convention, ""
        if convention is None:
            return self._take_until(None, final)[0]
        if self._call_text is None:
            begun = convention.may_omit_marker and not self._has_content and self._held.lstrip().startswith("{")
            if not begun:
                content, begun = self._take_until(convention.marker, final)
                self._has_content |= bool(content)
            if not begun:
                return content
            self._call_text = []
        self._call_text.append(self._held)
        self._held = ""
        if final:  # what is not a well-formed call is content, so nothing is lost
            text = "".join(self._call_text)
            self.calls, rest = convention.read(text.lstrip() if self._after_marker else text)
            content += f"\n{rest}" if self.calls and rest and self._has_content else rest
        return content

    def _take_until(self, marker: str | None, final: bool) -> tuple[str, bool]:
        """Takes the held text that is certain to come before `marker`, and says whether the marker is there."""
        text = self._held.lstrip() if self._after_marker else self._held
        found = -1 if marker is None else text.find(marker)
        end = len(text)
        if marker and (found >= 0 or not final):
            end = len(text[: found if found >= 0 else partial_match_start(text, marker)].rstrip())
        self._held, self._after_marker = text[end:], self._after_marker and not end
        return text[:end], found >= 0
