"""Names the benchmark's models and the peers' files for them."""

import subprocess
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


def run(*command: str | Path) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout[-2000:]}")


def quantize_gguf(binaries: Path, source: Path, kind: str, target: Path, pure: bool = False) -> None:
    """Unless `pure`, some matrices get more bits."""
    run(binaries / "llama-quantize", *["--pure"] * pure, source, target, kind)
