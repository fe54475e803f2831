"""`samebits quantize`, from a model's name to a folder."""

import contextlib
import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from samebits import system
from samebits.api import checks
from samebits.api.source import Source, source_of, standard_config
from samebits.api.weights import quantised_formats
from samebits.backends import reference_ops
from samebits.backends.cpu.workers import Workers
from samebits.checkpoints import layout, open_checkpoint, saved
from samebits.errors import CheckpointError, InputError
from samebits.native.float_mode import standard_floats
from samebits.numerics.order import GROUP
from samebits.numerics.quantize import QUANTIZERS
from samebits.quantizing import folder, texts
from samebits.quantizing.bits import gptq_formats
from samebits.quantizing.calibrated import calibrated_matrices
from samebits.tensors import Groups, Tensor, joined, read_whole

GPTQ = "int4-gptq"
MODES = (*QUANTIZERS, GPTQ)
_WEIGHTS_AT_ONCE = 1 << 19


@standard_floats()
def quantize(
    model: str | os.PathLike[str],
    mode: str,
    output: Path,
    *,
    revision: str | None = None,
    group_size: int = GROUP,
    calibration: str | None = None,
    calibration_tokens: int | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> int:
    """Returns the bytes of the weights written."""
    checks.choice("mode", mode, MODES)
    if group_size not in saved.GROUP_SIZES:
        raise InputError(f"group_size must be one of {saved.GROUP_SIZES}, not {group_size!r}")
    if mode != GPTQ and (calibration is not None or calibration_tokens is not None):
        raise InputError(f"{mode} needs no calibration: only {GPTQ} does")
    tokens = texts.TOKENS if calibration_tokens is None else calibration_tokens
    checks.integer("calibration_tokens", tokens, 64, 1 << 22)
    threads = system.usable_cores() if threads is None else checks.integer("threads", threads, 1, 1024)
    with folder.staged(Path(os.path.expanduser(output)), overwrite) as staging:
        checkpoint = open_checkpoint(model, revision)
        source = source_of(checkpoint)
        program = source.program
        if program.coded:
            raise CheckpointError(f"{source.name} is already quantised: start from its 16-bit weights")
        folder.write_tokenizer(staging, checkpoint)
        if mode == GPTQ:
            formats = gptq_formats(program)
            matrices = _calibrated(source, formats, group_size, calibration, tokens, threads, progress)
        else:
            formats = quantised_formats(program, mode)
            matrices = ((name, _rounded(source.tensors[name], formats[name], group_size, threads)) for name in formats)

        def arrays() -> Iterator[tuple[str, np.ndarray]]:
            done, total = 0, sum(math.prod(program.shapes[name]) for name in formats)
            yield from ((name, read_whole(source.tensors[name])) for name in program.shapes if name not in formats)
            for name, groups in matrices:
                if not np.isfinite(groups.stored_scales).all():
                    raise CheckpointError(f"{name} has values that are not finite")
                yield from ((f"{name}.{part}", x) for part, x in saved.stored_arrays(groups, group_size).items())
                done += math.prod(program.shapes[name])
                progress(f"Quantised {100 * done // total}% of the weights")

        with contextlib.closing(matrices):
            folder.write_tensors(staging, arrays())
        folder.write_json(staging / layout.GENERATION_CONFIG, checkpoint.generation_config)
        described = {
            name: {"format": formats[name], "width": program.shapes[name][1], "group_size": group_size}
            for name in formats
        }
        section = {"quant_method": saved.METHOD, "version": saved.VERSION, "mode": mode, "matrices": described}
        folder.write_json(staging / folder.CONFIG, standard_config(checkpoint) | {saved.CONFIG_KEY: section})
        return sum(file.stat().st_size for file in staging.glob("*.safetensors"))


def _rounded(tensor: Tensor, format_name: str, group_size: int, threads: int) -> Groups:
    step = max(1, _WEIGHTS_AT_ONCE // tensor.shape[1])
    whole = read_whole(tensor)

    @standard_floats()
    def piece(first: int) -> Groups:
        return reference_ops.quantize(whole[first : first + step], format_name, group_size)

    with ThreadPoolExecutor(threads) as pool:
        return joined(list(pool.map(piece, range(0, len(whole), step))))


def _calibrated(
    source: Source,
    formats: Mapping[str, str],
    group_size: int,
    text: str | None,
    tokens: int,
    threads: int,
    progress: Callable[[str], None],
) -> Generator[tuple[str, Groups], None, None]:
    if text is None:
        progress(f"Sampling {tokens:,} tokens to calibrate on")
    ids = texts.sample_texts(source, tokens, threads) if text is None else texts.cut_text(source, text, tokens)
    progress(f"Calibrating on {sum(map(len, ids)):,} tokens")
    with contextlib.closing(Workers(threads)) as workers:
        yield from calibrated_matrices(source.program, source.tensors, formats, group_size, ids, workers)
