"""The product of an adapter's two thin matrices."""

import numpy as np

from samebits.backends.cpu.tiles import add_outer_product, zero_grid
from samebits.native.control import Module, loop
from samebits.native.isa import Isa
from samebits.native.library import load_library
from samebits.native.values import F32, I64, POINTER, Value

_STRIP = 64


def define_low_rank(module: Module) -> None:
    lanes = module.isa.lanes

    @module.function(POINTER, POINTER, POINTER, I64, I64, I64)
    def multiply(tall: Value, wide: Value, target: Value, rows: Value, rank: Value, columns: Value) -> None:
        for first in loop(0, columns, _STRIP):
            starts = [first + at for at in range(0, _STRIP, lanes)]
            for row in loop(0, rows):
                grid = zero_grid(1, len(starts))
                for k in loop(0, rank):
                    vectors = [(wide + 4 * (k * columns + at)).load(F32, lanes) for at in starts]
                    add_outer_product(grid, [(tall + 4 * (row * rank + k)).load(F32)], vectors)
                for at, total in zip(starts, grid[0], strict=True):
                    (target + 4 * (row * columns + at)).store(total.value)


def low_rank(isa: Isa, tall: np.ndarray, wide: np.ndarray) -> np.ndarray:
    columns = wide.shape[1]
    wide = np.pad(wide, [(0, 0), (0, -columns % _STRIP)]) if columns % _STRIP else wide
    tall, wide = np.ascontiguousarray(tall, np.float32), np.ascontiguousarray(wide, np.float32)
    product = np.empty((len(tall), wide.shape[1]), np.float32)
    multiply = load_library(define_low_rank, isa).function("multiply", 6)
    multiply(tall.ctypes.data, wide.ctypes.data, product.ctypes.data, len(tall), *wide.shape)
    return product[:, :columns]
