"""Which files of a Hugging Face model folder matter. The same rules serve folders on disk and listings of the hub."""

from collections.abc import Collection
from pathlib import Path, PureWindowsPath

from samebits.checkpoints.json_file import read_json_object
from samebits.errors import CheckpointError

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
OPTIONAL_FILES = (
    GENERATION_CONFIG,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"


def choose_weights(model: str, files: Collection[str]) -> str:
    """The single weights file or else the index of shards, the order in which transformers looks."""
    for entry in (SINGLE_FILE, INDEX):
        if entry in files:
            return entry
    raise CheckpointError(f"{model} has neither {SINGLE_FILE} nor {INDEX}{format_note(files)}")


def format_note(files: Collection[str]) -> str:
    """Ends an error message by saying why the weights among `files` were passed over."""
    for endings, note in (
        ((".safetensors",), "to use {} alone, give that file's path as the model"),
        ((".bin", ".pt", ".pth", ".ckpt"), "{} is a pickle, which can run code when loaded: convert it to safetensors"),
        ((".gguf", ".onnx", ".h5", ".msgpack", ".npz"), "the format of {} is not supported"),
    ):
        if found := sorted(file for file in files if file.endswith(endings)):
            return "; " + note.format(found[0])
    return ""


def index_or_file(file: Path) -> str:
    """Naming one shard means the whole model."""
    index = file.with_name(INDEX)
    is_shard = file.name != SINGLE_FILE and index.is_file() and file.name in read_index(index).values()
    return INDEX if is_shard else file.name


def weight_files(folder: Path, entry: str) -> list[str]:
    return sorted(set(read_index(folder / INDEX).values())) if entry == INDEX else [entry]


def read_index(path: Path) -> dict[str, str]:
    """Maps each tensor to its shard."""
    shards = read_json_object(path).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise CheckpointError(f"{path} has no weight_map")
    for shard in shards.values():
        if not isinstance(shard, str) or not shard.endswith(".safetensors") or not stays_inside(shard):
            raise CheckpointError(f"{path} names {shard!r}, which is not a .safetensors file inside its folder")
    return shards


def stays_inside(relative_path: str) -> bool:
    path = PureWindowsPath(relative_path)  # knows both separators, and drives
    return relative_path.isprintable() and bool(path.parts) and not path.anchor and ".." not in path.parts
