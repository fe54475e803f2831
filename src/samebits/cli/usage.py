"""Explains bad usage, naming our option where the user gave another library's."""

from typing import Any

_OTHER_COMMAND_LINES = {
    **dict.fromkeys(["checkpoint_path", "model_path", "hf_repo"], "model"),
    "temp": "temperature",
    "system_prompt": "system",
    "chat_template_kwargs": "template_kwargs",
    "t": "threads",
}


def explain(error: Any) -> str:
    """`error` is one of typer's usage errors, whose classes are not public."""
    given, context = getattr(error, "option_name", None), getattr(error, "ctx", None)
    if given and context:
        known = {name for parameter in context.command.params for name in parameter.opts}
        ours = _our_spelling(given)
        if given not in known and ours.split()[0] in known:
            return f"there is no option {given}: use {ours}"
    if context and "unexpected extra argument" in error.format_message():
        return f"{error.format_message()}: name a model with -m, and put a text in quotes"
    hint = f" (see {context.command_path} --help)" if context else ""
    return error.format_message().rstrip(".") + hint


def _our_spelling(option: str) -> str:
    from samebits.api import loading, options

    name = option.lstrip("-").replace("-", "_")
    spellings = loading.OTHER_SPELLINGS | options.OTHER_SPELLINGS | _OTHER_COMMAND_LINES
    if name == "n":  # the number of tokens in llama.cpp, and of samples here
        return "--max-tokens for the length, or --n for the number of samples"
    return "--" + spellings.get(name, name).replace("_", "-")
