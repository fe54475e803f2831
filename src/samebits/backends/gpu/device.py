"""A GPU: its memory, its compiled kernels, and the one stream on which all of our work runs."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import triton

from samebits import system
from samebits.backends.gpu.launches import Launch, Variant, compile_variant, generation
from samebits.backends.gpu.tuning import tuning_for
from samebits.errors import DeviceError, MemoryLimitError, describe_size


class Device:
    def __init__(self, index: int) -> None:
        properties, driver = torch.cuda.get_device_properties(index), triton.runtime.driver.active
        self.place, self.name = torch.device("cuda", index), properties.name
        self.processors = properties.multi_processor_count
        self.tuning = tuning_for(driver.utils.get_device_properties(index)["max_shared_mem"])
        self._target, self._stream = driver.get_current_target(), torch.cuda.Stream(index)
        self.proven: set[tuple] = set()  # the self-checks that it has passed
        self._rehearsed: list[Launch] | None = None
        self._binaries: dict[Variant, Any] = {}
        self._lock, self._process = threading.RLock(), os.getpid()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Whoever touches the GPU holds this. Their work has ended when they leave."""
        if self._process != os.getpid():
            raise DeviceError('a forked process cannot use its parent\'s GPU: spawn it, or load with device="cpu"')
        with self._lock, torch.cuda.stream(self._stream):
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise self._out_of_memory("its working memory") from error
            self._stream.synchronize()

    def available_memory(self) -> int:
        with self.turn():
            torch.cuda.empty_cache()
            return torch.cuda.mem_get_info()[0]

    @torch.inference_mode(False)  # or a model loaded in that mode could not be written by its own threads
    def zeros(self, count: int, dtype: torch.dtype, purpose: str) -> torch.Tensor:
        try:
            return torch.zeros(count, dtype=dtype, device=self.place)
        except torch.OutOfMemoryError:
            raise self._out_of_memory(f"{describe_size(count * dtype.itemsize)} of {purpose}") from None

    def host_zeros(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        """Memory that the GPU can copy to and from directly."""
        return torch.zeros(count, dtype=dtype, device="cpu", pin_memory=True)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.place)

    def rehearse(self, work: Callable[[], object]) -> None:
        """Does `work` without running kernels, to compile all that it needs at once, on every core."""
        with self.turn():
            self._rehearsed = launches = list[Launch]()
            try:
                work()
            finally:
                self._rehearsed = None
            self._compile(launches)

    def run(self, launches: Sequence[Launch]) -> None:
        if self._rehearsed is None:
            self._launch(launches)
        else:
            self._rehearsed += launches

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Gives what replays them."""
        return self._graph(launches) if self._rehearsed is None else functools.partial(self.run, launches)

    def _compile(self, launches: Iterable[Launch]) -> None:
        missing = list({launch.variant for launch in launches} - self._binaries.keys())

        def build(variant: Variant) -> Any:
            binary = compile_variant(variant, self._target)
            with torch.cuda.device(self.place):
                self._stream.synchronize()  # gives this thread the context that loading needs
                binary[1, 1, 1]  # loads it now, and not while a graph is recorded
            return binary

        if missing:
            with ThreadPoolExecutor(system.usable_cores()) as pool:
                self._binaries.update(zip(missing, pool.map(build, missing), strict=True))

    def _launch(self, launches: Sequence[Launch]) -> None:
        self._compile(launches)
        stream, last = self._stream.cuda_stream, generation(self._target)
        for variant, grid, arguments in launches:
            self._binaries[variant][grid](*arguments, *(value for _, value in variant.constants), last, stream=stream)

    def _graph(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Launches allocate nothing, so a graph has no memory of its own."""
        self._compile(launches)
        graph = torch.cuda.CUDAGraph()
        try:
            graph.capture_begin(capture_error_mode="relaxed")  # lets the caller's other threads allocate meanwhile
            try:
                self._launch(launches)
            finally:
                graph.capture_end()
        except RuntimeError:  # one of them waited for the whole device; any other fault will come again
            return functools.partial(self._launch, launches)
        return graph.replay

    def _out_of_memory(self, what: str) -> MemoryLimitError:
        free, total = map(describe_size, torch.cuda.mem_get_info(self.place))
        return MemoryLimitError(f"the GPU has no room for {what}: {free} of the {self.name}'s {total} is free")


def current_device() -> Device | None:
    return _device(torch.cuda.current_device()) if torch.cuda.is_available() else None


_device = functools.cache(Device)
