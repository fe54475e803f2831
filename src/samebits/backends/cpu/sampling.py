"""The two steps of sampling that NumPy cannot do both exactly and fast."""

import math

from samebits.native.control import Module, Variable, strips, when
from samebits.native.lanes import NATIVE, fold_lanes, maximum, where
from samebits.native.values import F32, I1, I64, POINTER, Value, intrinsic
from samebits.numerics import functions

_LARGEST_NOISE = 34.0  # -log(2^-49), rounded up


def define_sampling(module: Module) -> None:
    @module.function(POINTER, POINTER, I64)
    def exp(source: Value, target: Value, count: Value) -> None:
        for i, lanes in strips(count):
            (target + 4 * i).store(functions.exp(NATIVE, (source + 4 * i).load(F32, lanes)))

    @module.function(POINTER, POINTER, I64, I64)
    def gumbel_argmax(scores: Value, ids: Value, count: Value, key: Value) -> Value:
        best, best_index = Variable(-math.inf), Variable(0)
        for i, lanes in strips(count):
            score = (scores + 4 * i).load(F32, lanes)
            with when(_any(score + _LARGEST_NOISE >= best.value)):
                total = score + functions.gumbel(NATIVE, functions.random_bits(key, (ids + 8 * i).load(I64, lanes)))
                with when(_any(total > best.value)):
                    best.value = fold_lanes(total, maximum)
                    for lane in reversed(range(lanes)):
                        found = (total.pick([lane]) if lanes > 1 else total).equals(best.value)
                        best_index.value = where(found, i + lane, best_index.value)
        return best_index.value


def _any(condition: Value) -> Value:
    return intrinsic("llvm.vector.reduce.or.{}", I1, condition) if condition.lanes > 1 else condition
