"""The launches of a pass while they are being written, and what their ops must know of each other."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from triton import cdiv, next_power_of_2

from samebits.backends.gpu.buffers import Buffer, Buffers
from samebits.backends.gpu.device import Device
from samebits.backends.gpu.formats import UNIT, format_named
from samebits.backends.gpu.kernels import inputs
from samebits.backends.gpu.launches import Launch, launch
from samebits.backends.gpu.passes import Shape
from samebits.backends.gpu.tuning import Tile, Tuning
from samebits.backends.gpu.weights import Weights
from samebits.backends.interface import Gatherer, Plan
from samebits.backends.layout import StateLayout
from samebits.numerics.bfloat16 import BF16
from samebits.program import Rotation, ops

PROGRAMS_PER_PROCESSOR = 4


class Context(NamedTuple):
    """What all of a backend's passes share."""

    plan: Plan
    device: Device
    tuning: Tuning
    weights: Weights
    buffers: Buffers
    layout: StateLayout
    turns: Mapping[Rotation, torch.Tensor]
    head_room: int  # the constant sizes of attention and of scans
    scan_room: int
    fuse: bool


class Rows(NamedTuple):
    most: int
    count: torch.Tensor
    is_late: bool = False  # a kernel writes the count


class Inputs(NamedTuple):
    """Fills three parameters of a kernel."""

    memory: torch.Tensor
    form: int
    tile: int


class Pause(NamedTuple):
    after: int  # this many launches
    selected: bool
    exchange: Callable[[Gatherer, int], None]  # is given the number of live rows


class LaunchList:
    def __init__(self, context: Context, shape: Shape, record: torch.Tensor, offsets: Mapping[str, int]) -> None:
        self.context, self.shape, self.record = context, shape, record
        self.program, self.weights, self.tuning = context.plan.program, context.weights, context.tuning
        self.parts = {name: record[offset:] for name, offset in offsets.items()}
        self.rows, self.selected = Rows(shape.rows, self.parts["rows"]), False
        self.no_inputs = Inputs(context.buffers.scratch("nothing", 1), inputs.NO_FORM.value, 1)
        self.prepared: tuple[str, tuple[int, ...]] | None = None  # the buffer that the inputs hold, and their form
        self.launches: list[Launch] = []
        self.pauses: list[Pause] = []
        self.taps: torch.Tensor | None = None
        self.ahead = [op for op in reversed(self.program.ops) if shape.hidden or not isinstance(op, ops.Tap)]

    def next(self, distance: int = 1) -> ops.Op | None:
        return self.ahead[-distance] if distance <= len(self.ahead) else None

    def buffer(self, name: str) -> Buffer:
        return self.context.buffers.named(name, self.selected)

    def add(self, kernel: Any, grid: tuple[int, ...], over: Rows | None = None, /, **named: Any) -> None:
        """The grid's first axis is the rows."""
        over = over or self.rows
        self.launches.append(launch(kernel, (over.most, *grid), count=over.count, **named))

    def pause(self, exchange: Callable[[Gatherer, int], None]) -> None:
        self.pauses.append(Pause(len(self.launches), self.selected, exchange))

    def add_chunks(self, kernel: Any, width: int, over: Rows | None = None, /, **named: Any) -> None:
        self.add(kernel, (cdiv(width, self.tuning.chunk),), over, width=width, CHUNK=self.tuning.chunk, **named)

    def tile(self, matrix: str, most_rows: int) -> Tile:
        return self.tuning.tile(bool(format_named(self.context.plan.formats[matrix]).BITS), most_rows)

    def inputs(self, matrix: str, tile: Tile, most_rows: int) -> Inputs:
        name = self.context.plan.formats[matrix]
        form = inputs.CODES if format_named(name).BITS else inputs.OPERANDS if name == BF16 else inputs.FLOATS
        size = cdiv(most_rows, tile.rows) * tile.rows * cdiv(self.program.shapes[matrix][1], UNIT) * UNIT
        return Inputs(self.context.buffers.scratch("inputs", next_power_of_2(size)), form.value, tile.rows)

    def inputs_after(self, target: str) -> Inputs:
        """If a product of `target` comes next, the kernel that writes it also writes the product's inputs."""
        following = next((op for op in reversed(self.ahead) if not isinstance(op, ops.Tap)), None)
        if not (self.context.fuse and isinstance(following, ops.Linear) and following.source == target):
            return self.no_inputs
        found = self.inputs(following.matrices[0], self.tile(following.matrices[0], self.rows.most), self.rows.most)
        self.prepared = target, found[1:]
        return found
