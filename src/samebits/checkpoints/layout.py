"""Which files of a model folder matter. The same rules serve folders on disk and listings of the hub."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath

from samebits.checkpoints.json_file import read_json_object
from samebits.errors import CheckpointError
from samebits.text import TOKENIZER_FILES
from samebits.text.source import TEMPLATE_FOLDER

GENERATION_CONFIG = "generation_config.json"
# Of each of these groups, the first file that exists is used. The weights start in transformers' order.
CONFIGS = ("config.json", "params.json")
WEIGHTS = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("consolidated.safetensors", "consolidated.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
    *("consolidated.00.pth", "model.pth", "model_int8.pth"),
)
TEXT_GROUPS = (TOKENIZER_FILES, ("tokenizer_config.json",), ("special_tokens_map.json",), ("chat_template.jinja",))
GROUPS = (CONFIGS, (GENERATION_CONFIG,), *TEXT_GROUPS, WEIGHTS)
INDEXES = tuple(file for file in WEIGHTS if file.endswith(".json"))
_LOADABLE = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")


def first_of(group: Iterable[str], files: Collection[str]) -> str | None:
    return next((file for file in group if file in files), None)


def named_templates(files: Iterable[str]) -> list[str]:
    return sorted(file for file in files if re.fullmatch(rf"{TEMPLATE_FOLDER}/[^/\\]+\.jinja", file))


def choose_weights(model: str, files: Collection[str]) -> str:
    if entry := first_of(WEIGHTS, files):
        return entry
    raise CheckpointError(f"{model} has no weights under a usual name, such as {WEIGHTS[0]}{format_note(files)}")


def format_note(files: Collection[str], loadable: bool = True) -> str:
    """Ends an error message by saying why the weights among `files` were passed over."""
    for endings, note in (
        (_LOADABLE if loadable else (), "to use {} alone, give that file's path as the model"),
        ((".gguf",) if loadable else (), "to use a GGUF file such as {}, put its type after the id, as in :Q4_K_M"),
        ((".onnx", ".h5", ".msgpack", ".npz"), "the format of {} is not supported"),
    ):
        if found := sorted(file for file in files if file.endswith(endings)):
            return "; " + note.format(found[0])
    return ""


def index_or_file(file: Path) -> str:
    """Naming one shard means the whole model."""
    indexes = (name for name in INDEXES if file.name not in WEIGHTS and file.with_name(name).is_file())
    return next((name for name in indexes if file.name in read_index(file.with_name(name)).values()), file.name)


def weight_files(folder: Path, entry: str) -> list[str]:
    return sorted(set(read_index(folder / entry).values())) if entry in INDEXES else [entry]


def read_index(path: Path) -> dict[str, str]:
    """Maps each tensor to its shard."""
    shards = read_json_object(path).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise CheckpointError(f"{path} has no weight_map")
    ending = Path(path.name.removesuffix(".index.json")).suffix
    for shard in shards.values():
        if not isinstance(shard, str) or not shard.endswith(ending) or not stays_inside(shard):
            raise CheckpointError(f"{path} names {shard!r}, which is not a {ending} file inside its folder")
    return shards


def stays_inside(relative_path: str) -> bool:
    path = PureWindowsPath(relative_path)  # knows both separators, and drives
    return relative_path.isprintable() and bool(path.parts) and not path.anchor and ".." not in path.parts
