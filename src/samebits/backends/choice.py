"""From a device's name to a backend that has proved itself."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from samebits import system
from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.cpu.buffers import Buffers
from samebits.backends.cpu.weights import weight_bytes
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Backend, Plan
from samebits.backends.reference import ReferenceBackend
from samebits.backends.self_check import proven_isa
from samebits.errors import DeviceError, SamebitsError, needs_extra
from samebits.native.isa import available_isas

_USUAL_TEXT = 8192  # tokens that a GPU must have room for, to be chosen unasked
_LEAST_WORKING_BYTES, _FIXED_BYTES = 200 << 20, 100 << 20  # beside activations: logits and loading


@dataclass(frozen=True)
class Home:
    """Where a model is to live."""

    name: str
    available_memory: Callable[[], int]
    weight_bytes: Callable[..., int] = weight_bytes
    working_bytes: int = _LEAST_WORKING_BYTES
    gpu: Any = None
    spread: float = 1.0  # the model's state over the part of it that is here


CPU = Home("cpu", system.available_memory)


def cpu_devices() -> list[str]:
    """One for each instruction set that this machine runs, fastest first."""
    return [f"cpu:{isa.name}" for isa in available_isas()]


def devices() -> list[str]:
    return ["auto", "cpu", *cpu_devices(), "cuda", "reference"]


def _has_gpu_extra() -> bool:
    return all(map(find_spec, ("torch", "triton")))


def may_have_gpu() -> bool:
    """Imports nothing, since PyTorch takes seconds."""
    return system.has_gpu_driver() and _has_gpu_extra()


def choose_home(plan: Plan, device: str, compile: bool, cache_memory: int | None, max_rows: int = 0) -> Home:
    if device == "cuda":
        if not _has_gpu_extra():
            raise DeviceError(needs_extra('device "cuda"', "gpu"))
        if home := _proven_gpu(plan, compile, max_rows, None):
            return home
        raise DeviceError('device "cuda" was asked for, but PyTorch finds no GPU')
    if device == "auto" and may_have_gpu():
        state = cache_memory or plan.layout.bytes_for(
            plan.layout.pages_for_text(min(plan.program.context, _USUAL_TEXT))
        )
        try:
            if home := _proven_gpu(plan, compile, max_rows, state):
                return home
        except SamebitsError as error:
            warnings.warn(f"{error}; using the CPU", stacklevel=3)
    working_bytes = max(_LEAST_WORKING_BYTES, _FIXED_BYTES + max_rows * Buffers(plan, 1).row_bytes)
    return Home(device, system.available_memory, working_bytes=working_bytes)


def home_of(backend: Backend) -> Home:
    return _gpu_home(gpu, backend.plan, 0) if (gpu := getattr(backend, "device", None)) else CPU


def _gpu_home(gpu: Any, plan: Plan, max_rows: int) -> Home:
    from samebits.backends.gpu import buffers, weights

    return Home("cuda", gpu.available_memory, weights.weight_bytes, buffers.working_bytes(plan, max_rows), gpu)


def _proven_gpu(plan: Plan, compile: bool, max_rows: int, state_bytes: int | None) -> Home | None:
    """Given `state_bytes`, only if there is room for them beside the model."""
    try:
        from samebits.backends.gpu import device, self_check

        if not (gpu := device.current_device()):
            return None
        home = _gpu_home(gpu, plan, max_rows)
        if (
            state_bytes is not None
            and home.weight_bytes(plan) + home.working_bytes + state_bytes > gpu.available_memory()
        ):
            return None
        self_check.prove(plan, gpu, compile)
        return home
    except SamebitsError:
        raise
    except Exception as error:  # drivers and compilers fail in many ways
        cause = next(reversed(str(error).strip().splitlines()), type(error).__name__)
        raise DeviceError(f"the GPU cannot run samebits' kernels: {cause}") from error


def open_backend(plan: Plan, home: Home, workers: Workers, max_rows: int, pages: int, compile: bool) -> Backend:
    if home.gpu:
        from samebits.backends.gpu.backend import GpuBackend

        return GpuBackend(plan, home.gpu, max_rows, pages, compile)
    first = cpu_devices().index(home.name) if home.name.startswith("cpu:") else 0
    isa = None if home.name == "reference" else proven_isa(plan, available_isas()[first:])
    return CpuBackend(plan, isa, workers, max_rows, pages, compile) if isa else ReferenceBackend(plan)
