"""What `samebits bench` measures on a GPU."""

import contextlib
import time
from collections.abc import Iterator

import torch

from samebits.backends.gpu.device import Device

_MOST_BYTES, _TRIES = 8 << 30, 10


def read_bandwidth(device: Device) -> float:
    """Bytes per second: the better of summing a buffer, and copying one half to the other, counting both ways."""
    size, best = min(_MOST_BYTES, device.available_memory() // 2) >> 20 << 20, float("inf")
    with device.turn():
        values = device.zeros(size // 4, torch.float32, "memory to measure").normal_()
    for work in (values.sum, lambda: torch.Tensor.copy_(*values.chunk(2))) * _TRIES:
        start = time.perf_counter()
        with device.turn():
            work()
        best = min(best, time.perf_counter() - start)
    return size / best


@contextlib.contextmanager
def tracing(spans: list[tuple[str, int, int, int]]) -> Iterator[None]:
    """Adds each kernel's name, 0, start and end in nanoseconds. One that started early includes its wait."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            spans.append((event.name, 0, round(event.time_range.start * 1e3), round(event.time_range.end * 1e3)))
