"""Holds a model's weights on the GPU."""

import math
from collections.abc import Container, Iterator

import numpy as np
import torch
from triton import cdiv

from samebits.backends.gpu.device import Device
from samebits.backends.gpu.formats import PANEL, format_named, pack_codes, pack_floats
from samebits.backends.gpu.kernels import formulas, matrices
from samebits.backends.gpu.launches import Launch, launch
from samebits.backends.interface import Plan
from samebits.numerics.bfloat16 import BF16, SMALLEST_OPERAND
from samebits.numerics.order import GROUP
from samebits.tensors import CodedTensor, Tensor, read_whole

_PIECE_VALUES = 1 << 23


def _words(plan: Plan, name: str) -> int:
    shape = plan.program.shapes[name]
    return format_named(plan.formats[name]).words(shape) if name in plan.formats else cdiv(math.prod(shape), 32) * 32


def weight_bytes(plan: Plan, without: Container[str] = ()) -> int:
    return 4 * sum(_words(plan, name) for name in plan.program.shapes if name not in without)


class Weights:
    """Weights that `parent` has under the same name are the parent's."""

    def __init__(self, plan: Plan, device: Device, parent: "Weights | None" = None) -> None:
        self._plan, self._device = plan, device
        self._all: dict[str, torch.Tensor] = dict(parent._all) if parent else {}
        memory = device.zeros(weight_bytes(plan, without=self._all) // 4, torch.int32, "weights")
        # The matrices of a product follow each other, and so are one matrix.
        for name in (*(name for names in plan.program.products for name in names), *plan.program.shapes):
            if name not in self._all:
                words, memory = memory.tensor_split([_words(plan, name)])
                self._all[name] = words if name in plan.formats else words.view(torch.float32)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._all[name]

    def write(self, name: str, tensor: Tensor) -> None:
        device = self._device
        if name not in self._plan.formats:
            values = read_whole(tensor).astype(np.float32).ravel()
            with device.turn():
                self[name][: len(values)].copy_(device.upload(values))
            return
        for first, stop in self._pieces(name):
            if isinstance(tensor, CodedTensor):
                groups = tensor.read_groups(first, stop)
                arrays = groups.codes, groups.scales, groups.offsets, groups.multipliers
                with device.turn():
                    parts = [None if array is None else device.upload(array) for array in arrays]
                    self._place(name, first, pack_codes(format_named(groups.format), *parts))
            else:
                rows = tensor.read(first, stop)
                with device.turn():
                    self._write_floats(
                        name, first, device.upload(rows.view(np.uint8)).view(getattr(torch, rows.dtype.name))
                    )

    def copy(self, name: str, original: str) -> Iterator[None]:
        device, width = self._device, self._plan.program.shapes[name][1]
        for first, stop in self._pieces(name):
            with device.turn():
                ids, count = (
                    torch.arange(first, stop, device=device.place),
                    device.upload(np.array([stop - first], np.int64)),
                )
                rows = torch.empty((stop - first, width), dtype=torch.float32, device=device.place)
                device.run([self.look_up(original, count, ids, stop - first, (rows, width))])
                self._write_floats(name, first, rows)
            yield

    def look_up(
        self, name: str, count: torch.Tensor, ids: torch.Tensor, rows: int, target: tuple[torch.Tensor, int]
    ) -> Launch:
        width, chunk = self._plan.program.shapes[name][1], self._device.tuning.chunk
        constants = format_named(self._plan.formats[name])._asdict() | {"CHUNK": chunk}
        grid = rows, cdiv(width, chunk)
        return launch(
            matrices.embed, grid, count=count, ids=ids, weights=self[name], target=target, width=width, **constants
        )

    def _pieces(self, name: str) -> Iterator[tuple[int, int]]:
        outputs, inputs = self._plan.program.shapes[name]
        step = cdiv(_PIECE_VALUES, PANEL * inputs) * PANEL
        return ((first, min(first + step, outputs)) for first in range(0, outputs, step))

    def _write_floats(self, name: str, first: int, rows: torch.Tensor) -> None:
        mode = self._plan.formats[name]
        layout = format_named(mode)
        if mode == BF16:  # `to_operand`, whose rounding is PyTorch's own
            rows = torch.where(rows.isfinite(), rows, math.nan).masked_fill(rows.float().abs() < SMALLEST_OPERAND, 0)
        self._place(
            name, first, pack_codes(layout, *self._quantize(mode, rows)) if layout.BITS else pack_floats(layout, rows)
        )

    def _quantize(self, mode: str, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        groups = torch.nn.functional.pad(rows, (0, -rows.shape[1] % GROUP)).view(-1, GROUP)
        members, count, chunk = groups.float().contiguous(), len(groups), self._device.tuning.quantized_at_once
        codes, scales = torch.empty_like(members, dtype=torch.int8), members.new_empty(count)
        arguments = {"weights": members, "codes": codes, "scales": scales, "groups": count}
        grid = (cdiv(count, chunk),)
        self._device.run(
            [launch(matrices.quantize, grid, **arguments, QUANTIZER=formulas.QUANTIZERS[mode], CHUNK=chunk)]
        )
        return codes.view(len(rows), -1), scales.view(len(rows), -1)

    def _place(self, name: str, first: int, words: torch.Tensor) -> None:
        start = format_named(self._plan.formats[name]).words((first, self._plan.program.shapes[name][1]))
        self[name][start : start + len(words)].copy_(words)
