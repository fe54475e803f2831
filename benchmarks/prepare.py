"""Writes the peers' model files with the peers' own tools. Files that exist are kept."""

import argparse
import sys
from functools import partial
from pathlib import Path

import openvino_files
from checkpoints import SIZES, checkpoint_folder, model_id, peer_file, quantize_gguf, run, write


def convert_to_gguf(source_tree: Path, model: str, target: Path) -> None:
    converter = source_tree / "convert_hf_to_gguf.py"
    run(sys.executable, converter, checkpoint_folder(model), "--outtype", "bf16", "--outfile", target)


def convert_to_ctranslate2(model: str, target: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(checkpoint_folder(model))).convert(str(target), quantization="int8")


def prepare(model: str, args: argparse.Namespace) -> None:
    file = partial(peer_file, args.models, model)
    bf16 = write(file("BF16.gguf"), partial(convert_to_gguf, args.llama_cpp_source, model))
    for kind in ["F16", "Q8_0", "Q4_0", "Q4_K_M"]:
        write(file(f"{kind}.gguf"), partial(quantize_gguf, args.llama_cpp_bin, bf16, kind))
    write(file("ctranslate2-int8"), partial(convert_to_ctranslate2, model))
    convert = partial(openvino_files.convert, file("F16.gguf"), checkpoint_folder(model))
    unquantized = write(file("openvino-16-bit"), convert)
    for precision in ["int8", "int4"]:
        write(file(f"openvino-{precision}"), partial(openvino_files.compress, unquantized, precision))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp-source", type=Path, required=True, help="folder with convert_hf_to_gguf.py")
    parser.add_argument("--llama-cpp-bin", type=Path, required=True, help="folder with llama-quantize")
    parser.add_argument("--models", type=Path, required=True, help="folder to write to")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)
    for size in args.sizes:
        prepare(model_id(size), args)


if __name__ == "__main__":
    main()
