"""Names the benchmark's models and the peers' files for them."""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

SIZES = ["135M", "360M", "1.7B"]


def model_id(size: str) -> str:
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def checkpoint_folder(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["*.json", "model*.safetensors", "merges.txt"]))


def weight_bytes(checkpoint: Path) -> int:
    return sum(file.stat().st_size for file in checkpoint.glob("*.safetensors"))


def peer_file(models: Path, model: str, kind: str) -> Path:
    """Where prepare.py puts `model` as `kind`, such as "Q8_0.gguf" or "ctranslate2-int8"."""
    return models / f"{model.rpartition('/')[2]}-{kind}"


def write(target: Path, writer: Callable[[Path], None]) -> Path:
    """Renames into place, so that an interrupted run leaves nothing that looks finished."""
    if not target.exists():
        print(f"writing {target}", file=sys.stderr)
        with TemporaryDirectory(dir=target.parent) as scratch:
            unfinished = Path(scratch) / target.name
            writer(unfinished)
            unfinished.rename(target)
    return target
