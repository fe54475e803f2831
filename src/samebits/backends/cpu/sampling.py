"""The two steps of sampling that NumPy cannot do both exactly and fast."""

from samebits.native.control import Module, strips
from samebits.native.lanes import NATIVE
from samebits.native.values import F32, I64, POINTER, Value
from samebits.numerics import functions


def define_sampling(module: Module) -> None:
    @module.function(POINTER, POINTER, I64)
    def exp(source: Value, target: Value, count: Value) -> None:
        for i, lanes in strips(count):
            (target + 4 * i).store(functions.exp(NATIVE, (source + 4 * i).load(F32, lanes)))

    @module.function(POINTER, POINTER, I64, I64)
    def gumbel(ids: Value, target: Value, count: Value, key: Value) -> None:
        for i, lanes in strips(count):
            (target + 4 * i).store(functions.gumbel(NATIVE, functions.random_bits(key, (ids + 8 * i).load(I64, lanes))))
