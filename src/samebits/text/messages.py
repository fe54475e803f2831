"""Checks a caller's chat input and copies it into the plain data that a template sees."""

from collections.abc import Mapping
from typing import Any

from samebits.errors import InputError
from samebits.text.encoder import require_text

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_DEEPEST_NESTING = 100


def template_inputs(messages: Any, tools: Any, template_kwargs: Any) -> dict[str, Any]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError("messages must be a string or a non-empty list of {'role': ..., 'content': ...}")
    if tools is not None and not (isinstance(tools, list | tuple) and all(isinstance(t, Mapping) for t in tools)):
        raise InputError("tools must be a list of JSON schemas, each a dict")
    if template_kwargs is None:
        template_kwargs = {}
    if not isinstance(template_kwargs, Mapping) or not all(isinstance(name, str) for name in template_kwargs):
        raise InputError("template_kwargs must be a dict with string keys")
    for name in ("messages", "tools"):
        if name in template_kwargs:
            raise InputError(f"pass {name} as an argument of its own, not in template_kwargs")
    return _plain(template_kwargs, "template_kwargs") | {
        "messages": [_message(message, f"messages[{index}]") for index, message in enumerate(messages)],
        "tools": _plain(tools, "tools"),
    }


def _message(given: Any, where: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"{where} must be a dict with a role and content, not {type(given).__name__}")
    # OpenAI clients send null for what is absent, and templates would print it as "None".
    message = {key: value for key, value in _plain(given, where).items() if value is not None}
    if not isinstance(message.get("role"), str) or not message["role"]:
        raise InputError(f"{where} needs a role, such as 'system', 'user' or 'assistant'")
    if "content" in message:
        message["content"] = _content(message["content"], where)
    elif not message.get("tool_calls"):
        raise InputError(f"{where} has no content")
    for key in _REASONING_KEYS:  # templates disagree on the name, and transformers fills in both
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _content(content: Any, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise InputError(f"the content of {where} must be a string or a list of text parts, not {content!r:.40}")
    for part in content:
        if not (isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)):
            raise InputError(f"{where} has a part that is not {{'type': 'text', 'text': ...}}: {part!r:.60}")
    return "".join(part["text"] for part in content)


def _plain(value: Any, where: str, depth: int = 0) -> Any:
    """Only JSON types: a template is untrusted code, and could call the methods of any other object."""
    if depth > _DEEPEST_NESTING:
        raise InputError(f"{where} is nested more than {_DEEPEST_NESTING} levels deep")
    if isinstance(value, str):
        require_text(value, f"a string in {where}")
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {_plain(key, where): _plain(item, where, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, where, depth + 1) for item in value]
    raise InputError(f"{where} holds a value of type {type(value).__name__} that is not JSON data")
