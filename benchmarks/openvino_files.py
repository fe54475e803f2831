"""Writes OpenVINO's own model folders. They load much sooner than GGUF files, and NNCF's layouts suit its kernels."""

import json
import shutil
import sys
from pathlib import Path

sys.modules.update(openvino_telemetry=None)  # otherwise it sends usage statistics
import nncf  # noqa: E402
import openvino  # noqa: E402
import openvino_genai  # noqa: E402


def convert(gguf: Path, checkpoint: Path, target: Path) -> None:
    target.mkdir()
    link = target / gguf.name  # the pipeline saves next to the file that it opens
    link.symlink_to(gguf.resolve())
    openvino_genai.LLMPipeline(link, "CPU", enable_save_ov_model=True)
    link.unlink()
    for name in ["config.json", "generation_config.json"]:
        shutil.copyfile(checkpoint / name, target / name)


def compress(source: Path, precision: str, target: Path) -> None:
    """Uses the schemes that optimum-intel exports: int8 per channel, int4 in groups of 128 where the width allows."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("openvino_model.*"))
    model = openvino.Core().read_model(source / "openvino_model.xml")
    if precision == "int8":
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    else:
        width = json.loads((source / "config.json").read_text())["hidden_size"]
        group_size = 64 if width % 128 else 128
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=group_size)
    openvino.save_model(model, target / "openvino_model.xml")
