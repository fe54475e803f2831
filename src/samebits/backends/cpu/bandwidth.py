"""Measures the fastest that this machine reads memory, which bounds the speed of decoding."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from samebits import system
from samebits.native.control import Module, Variable, loop
from samebits.native.isa import available_isas
from samebits.native.lanes import CACHE_LINE, fold_lanes, prefetch
from samebits.native.library import load_library
from samebits.native.values import I32, I64, POINTER, Value, constant

STREAMS = (1, 2, 3, 4)
_PREFETCH_DISTANCES = (0, 1024, 4096)  # 0 leaves it to the hardware
_LEAST_BYTES, _BYTES_PER_THREAD = 10**9, 10**8  # far more than the caches hold
_ROUNDS = 3


def kernel_name(streams: int, prefetches: bool) -> str:
    return f"read_{streams}{'_ahead' if prefetches else ''}"


def define_bandwidth(module: Module) -> None:
    for streams, prefetches in itertools.product(STREAMS, (False, True)):
        _define_reader(module, streams, prefetches)


def _define_reader(module: Module, streams: int, prefetches: bool) -> None:
    lanes = module.isa.lanes

    @module.function(POINTER, I64, I64, name=kernel_name(streams, prefetches))
    def read(start: Value, length: Value, distance: Value) -> Value:
        """Reads `streams` runs of `length` bytes side by side. Returning their sum keeps every load in the code."""
        sums = [Variable(constant(0, I32, lanes)) for _ in range(streams)]
        for offset in loop(0, length, CACHE_LINE):
            for stream, total in enumerate(sums):
                line = start + (length * stream + offset)
                if prefetches:
                    prefetch(line + distance)
                for within in range(0, CACHE_LINE, 4 * lanes):
                    total.value += (line + within).load(I32, lanes)
        everything = sum((total.value for total in sums[1:]), sums[0].value)
        return fold_lanes(everything, lambda low, high: low + high).convert("zext", I64)


def read_bandwidth(threads: int) -> float:
    """Bytes per second, by the best of several ways of reading."""
    library = load_library(define_bandwidth, available_isas()[0])
    buffer = system.allocate(min(max(_LEAST_BYTES, threads * _BYTES_PER_THREAD), system.available_memory() // 2))
    share = len(buffer) // threads // CACHE_LINE * CACHE_LINE
    shares = [buffer[thread * share : (thread + 1) * share] for thread in range(threads)]
    starts, best = [each.ctypes.data for each in shares], 0.0
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda each: each.fill(1), shares))  # untouched pages would all be one cached page of zeros
        for _, streams, distance in itertools.product(range(_ROUNDS), STREAMS, _PREFETCH_DISTANCES):
            read = library.function(kernel_name(streams, distance > 0), 3)
            length = share // streams // CACHE_LINE * CACHE_LINE
            began = time.perf_counter()
            list(pool.map(read, starts, [length] * threads, [distance] * threads))
            best = max(best, threads * streams * length / (time.perf_counter() - began))
    return best
