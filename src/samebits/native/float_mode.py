"""Round to nearest with denormals kept, whatever the caller has set, for NumPy and for kernels alike."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from samebits.native.control import Module
from samebits.native.isa import PORTABLE, host_family
from samebits.native.library import load_library
from samebits.native.values import I32, I64, VOID, Value, builder, intrinsic

_STANDARD = {"x86": 0x1F80, "arm": 0, "portable": 0}


def define_float_mode(module: Module) -> None:
    @module.function(I64)
    def swap_mode(mode: Value) -> Value:
        if host_family() == "x86":
            slot = Value(builder().alloca(I32))
            intrinsic("llvm.x86.sse.stmxcsr", VOID, slot)
            previous = slot.load(I32).convert("zext", I64)
            slot.store(mode.convert("trunc", I32))
            intrinsic("llvm.x86.sse.ldmxcsr", VOID, slot)
        elif host_family() == "arm":
            previous = intrinsic("llvm.aarch64.get.fpcr", I64)
            intrinsic("llvm.aarch64.set.fpcr", VOID, mode)
        else:
            previous = mode
        return previous


@functools.cache
def _swap_mode() -> tuple[Callable[[int], int], int]:
    return load_library(define_float_mode, PORTABLE).function("swap_mode", 1), _STANDARD[host_family()]


@contextmanager
def standard_floats() -> Iterator[None]:
    """Sets this thread's mode and restores it afterwards. Also usable as a decorator."""
    swap, standard = _swap_mode()
    previous = swap(standard)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        swap(previous)
