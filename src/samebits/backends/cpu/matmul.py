"""Products of activations and packed weights, in any format."""

import functools
import math
from collections.abc import Callable

from samebits.backends.cpu.floats import HALF, PANEL
from samebits.backends.cpu.formats import FORMATS, Format
from samebits.backends.cpu.records import KERNEL, TASK_COUNT, Buffer, live_rows, row_of
from samebits.backends.cpu.tiles import ReadAhead
from samebits.native.control import Address, Integer, Module, Record, Variable, cases, loop, repeat, when
from samebits.native.lanes import CACHE_LINE, ceil_div, fold_lanes, lanes_below, maximum, minimum, where
from samebits.native.values import F32, I64, POINTER, Value, current_isa
from samebits.numerics.order import GROUP, GROUPS_PER_BLOCK

_SLAB_GROUPS = 4 * GROUPS_PER_BLOCK  # the inputs that a tile covers at a time when several tiles share weights
_CACHED_INPUT_BYTES = 400_000  # activations that stay in a core's second-level cache while weights stream past
_PANELS_SHARING_A_SLAB = 4
_REFINED_MARGIN, _REFINED_PANELS = 4.5, 20


class MatMul(Record):
    _fields_ = [
        ("source", Address),  # a Buffer
        ("inputs", Address),  # the source as tiles read it: [block, row, group]
        ("weights", Address),
        ("panels", Integer),
        ("groups", Integer),
        ("target", Address),  # a Buffer
        ("selected", Integer),
    ]


def _define_tile(module: Module, layout: Format, rows: int) -> Callable[..., Value]:
    lanes, row_bytes = module.isa.lanes, GROUPS_PER_BLOCK * layout.input_group_bytes(module.isa)

    @module.function(POINTER, POINTER, I64, POINTER, I64, I64, I64, POINTER, I64, name=f"tile_{rows}")
    def tile(
        panel: Value,
        inputs: Value,
        block_stride: Value,
        outputs: Value,
        output_stride: Value,
        first: Value,
        stop: Value,
        ahead_start: Value,
        ahead_step: Value,
    ) -> None:
        """Adds groups `first` to `stop` of one panel to the outputs of `rows` rows."""
        sweep = layout.tile_vectors(rows) // 2 * lanes  # columns of each half that one sweep over a block covers
        lead = 0 if sweep == HALF else layout.bytes_of(GROUPS_PER_BLOCK)  # the first sweep outruns the prefetches
        ahead = ReadAhead(ahead_start + lead, ceil_div(ahead_step, HALF // sweep))
        for group in loop(first, stop, GROUPS_PER_BLOCK):
            block = inputs + group // GROUPS_PER_BLOCK * block_stride
            block_rows, count = (
                [block + row * row_bytes for row in range(rows)],
                minimum(stop - group, GROUPS_PER_BLOCK),
            )
            for start in loop(0, HALF, sweep):
                columns = [start + offset for offset in range(0, sweep, lanes)]
                grid = layout.multiply(panel + layout.bytes_of(group), block_rows, count, columns, ahead)
                places = [4 * (column + half) for column in columns for half in (0, HALF)]
                sums = [
                    (outputs + row * output_stride + place, total.value)
                    for row, totals in enumerate(grid)
                    for place, total in zip(places, totals, strict=True)
                ]
                with when(group.equals(0)):
                    for output, total in sums:
                        output.store(total + 0.0)
                with when(group > 0):
                    for output, total in sums:
                        output.store(output.load(F32, lanes) + total)

    return tile


class _Tasks:
    """A task is a chunk of rows times a few panels."""

    def __init__(self, op: MatMul, this_pass: Value, layout: Format, most_rows: int) -> None:
        self.rows = live_rows(this_pass, op.selected)
        group_bytes = layout.input_group_bytes(current_isa())
        most_tiles = _CACHED_INPUT_BYTES // (_SLAB_GROUPS * group_bytes * most_rows)
        self.chunks = ceil_div(self.rows, most_tiles * most_rows)
        too_wide = minimum(self.rows, most_tiles * most_rows) * op.groups * group_bytes
        self.panels = where(too_wide > _CACHED_INPUT_BYTES, _PANELS_SHARING_A_SLAB, 1)
        self.per_chunk = ceil_div(op.panels, self.panels)


def _define_refine(module: Module, layout: Format, one_row: Callable[..., Value]) -> None:
    lanes, row_bytes = module.isa.lanes, GROUPS_PER_BLOCK * layout.input_group_bytes(module.isa)

    @module.function(*KERNEL)
    def refine(arguments: Value, this_pass: Value, row: Value, peaks: Value) -> None:
        """Recomputes the few panels whose outputs come closest to the row's largest."""
        op = MatMul.at(arguments)
        outputs, width, peak = row_of(op.target, row), Buffer.at(op.target).width, Variable(-math.inf)
        for index in loop(0, op.panels):
            starts = [index * PANEL + offset for offset in range(0, PANEL, lanes)]
            vectors = [where(lanes_below(at, width), (outputs + 4 * at).load(F32, lanes), -math.inf) for at in starts]
            largest = fold_lanes(functools.reduce(maximum, vectors), maximum)
            (peaks + 4 * index).store(largest)
            peak.value = maximum(largest, peak.value)
        margin = Variable(_REFINED_MARGIN)
        with repeat() as leave_if:
            count = Variable(0)
            for index in loop(0, op.panels):
                count.value += where((peaks + 4 * index).load(F32) > peak.value - margin.value, 1, 0)
            leave_if(count.value <= _REFINED_PANELS)
            margin.value = margin.value * 0.8 - 0.01
        for index in loop(0, op.panels):
            with when((peaks + 4 * index).load(F32) > peak.value - margin.value):
                panel = op.weights + index * layout.bytes_of(op.groups)
                inputs = op.inputs + row * row_bytes, live_rows(this_pass, op.selected) * row_bytes
                one_row(panel, *inputs, outputs + 4 * PANEL * index, 0, 0, op.groups, panel + 1024, CACHE_LINE)


def define_matmul(module: Module, format_name: str) -> None:
    layout, lanes = FORMATS[format_name], module.isa.lanes
    most_rows, row_bytes = layout.most_rows(module.isa), GROUPS_PER_BLOCK * layout.input_group_bytes(module.isa)
    tiles = {rows: _define_tile(module, layout, rows) for rows in range(1, most_rows + 1)}
    read_ahead = 4096 if lanes == 16 else 1536  # bytes; the best on an Ice Lake Xeon and on a Zen 3 EPYC
    _define_refine(module, layout, tiles[1])

    @module.function(*KERNEL)
    def prepare_inputs(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = MatMul.at(arguments)
        source, width, rows = row_of(op.source, row), Buffer.at(op.source).width, live_rows(this_pass, op.selected)
        for group in loop(0, op.groups):
            starts = [group * GROUP + offset for offset in range(0, GROUP, lanes)]
            vectors = [where(lanes_below(at, width), (source + 4 * at).load(F32, lanes), 0.0) for at in starts]
            block = op.inputs + (group // GROUPS_PER_BLOCK * rows + row) * row_bytes
            layout.store_inputs(vectors, block + group % GROUPS_PER_BLOCK * layout.input_group_bytes(module.isa))

    @module.function(*TASK_COUNT)
    def matmul_tasks(arguments: Value, this_pass: Value) -> Value:
        tasks = _Tasks(MatMul.at(arguments), this_pass, layout, most_rows)
        return tasks.chunks * tasks.per_chunk

    @module.function(*KERNEL)
    def matmul(arguments: Value, this_pass: Value, task: Value, scratch: Value) -> None:
        op = MatMul.at(arguments)
        tasks, target = _Tasks(op, this_pass, layout, most_rows), Buffer.at(op.target)
        chunk, all_tiles = task // tasks.per_chunk, ceil_div(tasks.rows, most_rows)
        first_tile, stop_tile = (all_tiles * c // tasks.chunks for c in (chunk, chunk + 1))
        first_panel = task % tasks.per_chunk * tasks.panels
        stop_panel = minimum(first_panel + tasks.panels, op.panels)
        alone, panel_bytes = all_tiles.equals(1), layout.bytes_of(op.groups)
        slab, step = where(alone, op.groups, _SLAB_GROUPS), ceil_div(CACHE_LINE, stop_tile - first_tile)
        for first in loop(0, op.groups, slab):
            stop = minimum(first + slab, op.groups)
            for index in loop(first_panel, stop_panel):
                panel, here = op.weights + index * panel_bytes, index * panel_bytes + layout.bytes_of(first)
                next_slab = where(
                    stop < op.groups, first_panel * panel_bytes + layout.bytes_of(stop), stop_panel * panel_bytes
                )
                following = where(index + 1 < stop_panel, here + panel_bytes, next_slab)
                ahead = Variable(op.weights + where(alone, here + read_ahead, following))
                for tile in loop(first_tile, stop_tile):
                    row, stop_row = (tasks.rows * t // all_tiles for t in (tile, tile + 1))
                    inputs, outputs = (
                        op.inputs + row * row_bytes,
                        target.start + row * target.stride + 4 * PANEL * index,
                    )
                    places = (panel, inputs, tasks.rows * row_bytes, outputs, target.stride)
                    for rows in cases(stop_row - row, tiles):
                        tiles[rows](*places, first, stop, ahead.value, step)
                    ahead.value += layout.bytes_of(stop - first) // CACHE_LINE * step
