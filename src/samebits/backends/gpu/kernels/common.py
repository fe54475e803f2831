"""What many kernels need: sums in the canonical order, and overlapping one kernel's start with the last one's end."""

from typing import TypeAlias

import triton
import triton.language as tl

from samebits.numerics import order

PAGE = tl.constexpr(order.PAGE)
CHAINS = tl.constexpr(order.CHAINS)
GROUP = tl.constexpr(order.GROUP)
BLOCK = tl.constexpr(order.BLOCK)
Value: TypeAlias = tl.tensor


@triton.jit
def let_next_start(SM: tl.constexpr) -> None:
    if SM >= 90:
        tl.inline_asm_elementwise("griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def await_previous(SM: tl.constexpr) -> None:
    """Before this, a kernel may read only weights and the description of the pass, and may write nothing."""
    if SM >= 90:
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def begin(SM: tl.constexpr) -> None:
    let_next_start(SM)
    await_previous(SM)


@triton.jit
def await_count(count: Value, is_late: Value, SM: tl.constexpr) -> Value:
    """Reads it while waiting, unless it `is_late`, which means that an earlier kernel writes it."""
    found = tl.load(count, is_late == 0, 0)
    await_previous(SM)
    if is_late:
        found = tl.load(count)
    return found


@triton.jit
def read_ahead(address: Value, size: Value, SM: tl.constexpr) -> None:
    """Asks for `size` bytes, a multiple of 16, at each of up to 32 addresses to be brought into the cache."""
    if SM >= 90:
        tl.inline_asm_elementwise(
            """{ .reg .pred p; .reg .u32 t; mov.u32 t, %tid.x; setp.lt.u32 p, t, $3; setp.gt.and.s32 p, $2, 0, p;
            @p cp.async.bulk.prefetch.L2.global [$1], $2; } // $0""",
            "=r,l,r,r",
            [address.to(tl.int64), size.to(tl.int32), tl.full([], address.numel, tl.int32)],
            tl.int32,
            False,
            1,
        )


@triton.jit
def chain(left: Value, right: Value, start: Value) -> Value:
    """start + left @ right, each element one ascending fma chain."""
    return tl.dot(left, right, start, input_precision="ieee")


@triton.jit
def add_in_order(start: Value, terms: Value) -> Value:
    """Adds the rows of `terms` to `start`, which is one row, ascending."""
    if terms.shape[0] == 1:
        return start + terms
    else:
        if terms.shape[0] < 16:  # the shortest dot
            copies = tl.arange(0, 16 // terms.shape[0])[:, None, None]
            terms = tl.reshape(tl.where(copies == 0, terms[None], 0.0), (16, terms.shape[1]))
        return chain(tl.full((1, terms.shape[0]), 1.0, tl.float32), terms, start)


@triton.jit
def halving_sum(terms: Value) -> Value:
    """Of each row of 64. A sum of two has no order, so the tree is built from those."""
    for level in tl.static_range(6):
        terms = tl.sum(tl.reshape(terms, (terms.shape[0], 2, 32 >> level)), 1)
    return terms


@triton.jit
def unstack(x: Value) -> tuple[Value, ...]:
    """The tensors along the last axis. Triton cannot index one, but it can split one in two."""
    if x.shape[-1] == 2:
        return tl.split(x)
    else:
        even, odd = tl.split(tl.reshape(x, x.shape[:-1] + [x.shape[-1] // 2, 2]))
        evens, odds = unstack(even), unstack(odd)
        found = evens[:1] + odds[:1]
        for i in tl.static_range(1, x.shape[-1] // 2):
            found += (evens[i], odds[i])
        return found


@triton.jit
def is_finite(x: Value) -> Value:
    return tl.abs(x) < float("inf")


@triton.jit
def floats_at(address: Value) -> Value:
    return address.to(tl.pointer_type(tl.float32))
