"""Devices for a machine without a GPU. One interprets kernels, and the other only notes which would run."""

import contextlib
import functools
import threading

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from samebits.backends import reference_ops
from samebits.backends.gpu.device import Device
from samebits.backends.gpu.tuning import Tile, Tuning
from samebits.numerics.arrays import ARRAYS

# The interpreter's time goes by the operation, so these make few programs and short loops.
QUICK = Tuning(
    float_tiles=((4, Tile(4, 1024, 2, 4, 1, 8)), (0, Tile(32, 1024, 1, 4, 1, 8))),
    coded_tiles=((4, Tile(4, 1024, 2, 4, 1)), (0, Tile(32, 1024, 1, 4, 1))),
    few_queries=16,
    many_queries=32,
    chunk=2048,
    quantized_at_once=8192,
    channels=128,
    norm_unroll=2,
    fold_unroll=2,
)


class Noting(Device):
    name, place, processors = "stand-in", torch.device("cpu"), 1

    def __init__(self, tuning):
        self.tuning, self.variants, self.proven = tuning, set(), set()
        self._rehearsed, self._lock = None, threading.RLock()

    def turn(self):
        return self._lock

    def available_memory(self):
        return 4 << 30

    def host_zeros(self, count, dtype):
        return torch.zeros(count, dtype=dtype)

    def rehearse(self, work):
        pass

    def _launch(self, launches):
        self.variants |= {launch.variant for launch in launches}

    def _graph(self, launches):
        return functools.partial(self._launch, launches)


class Interpreting(Noting):
    def _launch(self, launches):
        with _exact_interpreter():
            for variant, grid, arguments in launches:
                variant.kernel[grid](*map(_as_compiled, arguments), **dict(variant.constants), SM=0)


def _as_compiled(argument):
    """The interpreter would keep a Python float as a float64."""
    if isinstance(argument, float):
        return tl.tensor(interpreter.TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
    return argument


@contextlib.contextmanager
def _exact_interpreter():
    _patch_interpreter()
    with _one_at_a_time, np.errstate(all="ignore"):
        yield


_one_at_a_time = threading.Lock()


@functools.cache
def _patch_interpreter():
    builder, patch_language = interpreter.InterpreterBuilder, interpreter._patch_lang
    stock_dot, stock_binary_op = builder.create_dot, builder.binary_op

    def binary_op(self, *operands):
        """It gives a comparison its operands' type, which breaks a mask made from a scalar one."""
        result = stock_binary_op(self, *operands)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def dot(self, left, right, start, *options):
        if left.data.dtype != np.float32:
            return stock_dot(self, left, right, start, *options)
        return interpreter.TensorHandle(reference_ops.chain(left.data, right.data, start.data), tl.float32)

    def fma(_, *operands):
        return interpreter.TensorHandle(ARRAYS.fma(*(operand.data for operand in operands)), tl.float32)

    builder.create_dot, builder.create_fma, builder.binary_op = dot, fma, binary_op
    tl.constexpr.__rmod__ = lambda self, other: other % self.value  # its loops count with Python's integers
    object.__setattr__(interpreter.interpreter_builder.options, "sanitize_overflow", False)

    # It patches Triton's language anew for every call of a function, which takes most of its time.
    patched = set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            patch_language(function)
            tl.tensor.__index__ = lambda self: self.handle.data.item()  # 3.6's fails under NumPy 2.4
        return interpreter._LangPatchScope()

    interpreter._patch_lang = patch_once
