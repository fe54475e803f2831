"""From a device's name to a backend that has proved itself."""

from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Backend, Plan
from samebits.backends.reference import ReferenceBackend
from samebits.backends.self_check import proven_isa
from samebits.native.isa import available_isas


def cpu_devices() -> list[str]:
    """One for each instruction set that this machine runs, fastest first."""
    return [f"cpu:{isa.name}" for isa in available_isas()]


def devices() -> list[str]:
    return ["auto", "cpu", *cpu_devices(), "reference"]


def open_backend(plan: Plan, device: str, workers: Workers, max_rows: int, pages: int, compile: bool) -> Backend:
    first = cpu_devices().index(device) if device.startswith("cpu:") else 0
    isa = None if device == "reference" else proven_isa(plan, available_isas()[first:])
    return CpuBackend(plan, isa, workers, max_rows, pages, compile) if isa else ReferenceBackend(plan)
