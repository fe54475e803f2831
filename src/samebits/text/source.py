"""Reads everything that defines a tokenizer from a checkpoint folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from blake3 import blake3

from samebits.errors import CheckpointError

TEMPLATE_FOLDER = "additional_chat_templates"  # has those with a name, such as the one for tools
# transformers' GPT-2 and Llama classes supply these names when the config leaves them out.
_CONVENTIONAL_TOKENS = {
    "bos_token": ("<s>", "<|endoftext|>"),
    "eos_token": ("</s>", "<|endoftext|>"),
    "unk_token": ("<unk>", "<|endoftext|>"),
}
_CONVENTIONAL_CLASSES = ("", "GPT2Tokenizer", "LlamaTokenizer", "CodeLlamaTokenizer")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class TokenizerSource:
    definition: str  # the text of tokenizer.json
    named_tokens: dict[str, str] = field(default_factory=dict)  # such as "eos_token": "</s>"
    guessed_tokens: dict[str, tuple[str, ...]] = field(default_factory=dict)  # candidates for names left out
    extra_control_tokens: list[str] = field(default_factory=list)
    added_tokens: list[dict[str, Any]] = field(default_factory=list)  # AddedToken arguments, in order of id
    dummy_space: str | None = None  # a Metaspace prepend_scheme that overrides a SentencePiece definition's
    chat_templates: dict[str, str] = field(default_factory=dict)

    def fingerprint(self) -> str:
        # Hashes the text, because parsing it takes 100 ms and the library's own dump changes between versions.
        settings = asdict(self)
        definition = settings.pop("definition").strip()
        return blake3(f"{json.dumps(settings, sort_keys=True)}\n{definition}".encode()).hexdigest()


def read_source(folder: Path) -> TokenizerSource:
    definition = _read_text(folder / "tokenizer.json")
    config = _read_optional_object(folder / "tokenizer_config.json")
    token_map = _read_optional_object(folder / "special_tokens_map.json")
    # As in transformers, the older map wins only over a config of the older layout.
    config = token_map | config if "added_tokens_decoder" in config else config | token_map
    try:
        class_name = (config.get("tokenizer_class") or "").removesuffix("Fast")
        return TokenizerSource(
            definition=definition,
            named_tokens=_named_tokens(config),
            guessed_tokens={
                name: candidates
                for name, candidates in _CONVENTIONAL_TOKENS.items()
                if name not in config and class_name in _CONVENTIONAL_CLASSES
            },
            extra_control_tokens=_extra_control_tokens(config),
            added_tokens=_added_tokens(config),
            dummy_space=_dummy_space(class_name, config),
            chat_templates=_template_files(folder) or _config_templates(config),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(
            f"tokenizer_config.json or special_tokens_map.json in {folder} has a malformed entry: {error!r}"
        ) from None


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")  # also turns CRLF into LF
    except FileNotFoundError:
        raise CheckpointError(f"{path} is missing") from None
    except (OSError, UnicodeDecodeError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from None


def _read_optional_object(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        content = json.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object")
    return content


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {value!r}")
    return value


def _token_text(entry: Any) -> str:
    return _string(entry["content"] if isinstance(entry, dict) else entry)


def _named_tokens(config: dict[str, Any]) -> dict[str, str]:
    extra = config.get("extra_special_tokens")
    entries = {name: entry for name, entry in config.items() if name.endswith("_token")}
    entries |= extra if isinstance(extra, dict) else {}
    # A flag such as add_bos_token has the same suffix.
    return {name: _token_text(entry) for name, entry in entries.items() if entry and not isinstance(entry, bool)}


def _extra_control_tokens(config: dict[str, Any]) -> list[str]:
    lists = (config.get("additional_special_tokens"), config.get("extra_special_tokens"))
    return [_token_text(entry) for entries in lists if isinstance(entries, list) for entry in entries]


def _added_tokens(config: dict[str, Any]) -> list[dict[str, Any]]:
    by_id = config.get("added_tokens_decoder") or {}
    entries = [by_id[token_id] for token_id in sorted(by_id, key=int)]
    return [
        {"content": _token_text(entry)} | {flag: bool(entry[flag]) for flag in _TOKEN_FLAGS if flag in entry}
        for entry in entries
    ]


def _dummy_space(class_name: str, config: dict[str, Any]) -> str | None:
    """For Llama's classes transformers takes this from the config, whatever tokenizer.json says."""
    if class_name not in ("LlamaTokenizer", "CodeLlamaTokenizer"):
        return None
    if config.get("add_prefix_space") is False:
        return "never"
    return "always" if class_name == "LlamaTokenizer" and config.get("legacy") else "first"


def _template_files(folder: Path) -> dict[str, str]:
    paths = {path.stem: path for path in (folder / TEMPLATE_FOLDER).glob("*.jinja")}
    paths.setdefault("default", folder / "chat_template.jinja")
    return {name: _read_text(path) for name, path in paths.items() if path.exists()}


def _config_templates(config: dict[str, Any]) -> dict[str, str]:
    templates = config.get("chat_template") or {}
    if isinstance(templates, str):
        return {"default": templates}
    if isinstance(templates, list):
        templates = {entry["name"]: entry["template"] for entry in templates}
    return {_string(name): _string(template) for name, template in templates.items()}
