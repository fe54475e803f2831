"""Kernels outside a pass: two steps of sampling, and the product of an adapter's matrices."""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels import formulas
from samebits.backends.gpu.kernels.common import Value, begin, chain

LOW_RANK_STEP = tl.constexpr(16)


@triton.jit
def exp(source: Value, target: Value, count: Value, CHUNK: tl.constexpr, SM: tl.constexpr) -> None:
    begin(SM)
    at = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    tl.store(target + at, formulas.exp(tl.load(source + at, at < count, 0.0)), at < count)


@triton.jit
def gumbel(ids: Value, target: Value, count: Value, CHUNK: tl.constexpr, SM: tl.constexpr) -> None:
    """The key follows the ids."""
    begin(SM)
    at = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    key, counters = tl.load(ids + count), tl.load(ids + at, at < count, 0)
    noise = formulas.gumbel(key.to(tl.uint64, bitcast=True), counters.to(tl.uint64, bitcast=True))
    tl.store(target + at, noise, at < count)


@triton.jit
def low_rank(
    tall: Value,
    wide: Value,
    target: Value,
    rows: Value,
    rank: Value,
    columns: Value,
    TILE: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    """The rank is a multiple of LOW_RANK_STEP."""
    begin(SM)
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    column, total = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :], tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, rank, LOW_RANK_STEP):
        k = first + tl.arange(0, LOW_RANK_STEP)
        left = tl.load(tall + row * rank + k[None, :], row < rows, 0.0)
        total = chain(left, tl.load(wide + k[:, None] * columns + column, column < columns, 0.0), total)
    tl.store(target + row * columns + column, total, (row < rows) & (column < columns))
