"""Runs, on the user's GPU, every binary that a model can use."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import triton

from samebits import system
from samebits.backends import probe
from samebits.backends.gpu.backend import GpuBackend, Rooms
from samebits.backends.gpu.device import Device
from samebits.backends.interface import Plan
from samebits.backends.self_check import cases_for, first_fault
from samebits.errors import DeviceError
from samebits.version import VERSION


def checks_for(plan: Plan, device: Device, compile: bool) -> dict[tuple, Callable[[], str | None]]:
    """The probes are small, so one of each is also made to use what large passes do."""
    usual, rooms = device.tuning, Rooms().fitting(plan.program)
    large = replace(usual, float_tiles=usual.float_tiles[-1:], coded_tiles=usual.coded_tiles[-1:], most_tasks_apart=0)
    opener = partial(
        GpuBackend, device=device, max_rows=probe.MAX_ROWS, pages=probe.PAGES, compile=compile, rooms=rooms
    )
    return {
        (case, tuning, rooms, compile): partial(first_fault, partial(opener, tuning=tuning), *case)
        for case in cases_for(plan, probe.FUSED)
        for tuning in ([usual, large] if case[0] == "common" else [usual])
    }


def prove(plan: Plan, device: Device, compile: bool) -> None:
    """A rehearsal compiles on every core. It is of no use once Triton has the binaries, and it proves nothing."""
    checks = {key: check for key, check in checks_for(plan, device, compile).items() if key not in device.proven}
    if unseen := [check for key, check in checks.items() if not os.path.exists(_marker(device, key))]:
        device.rehearse(lambda: [check() for check in unseen])
    for key, check in checks.items():
        if fault := check():
            raise DeviceError(f"the {device.name} kernel for {fault} failed its self-check")
        device.proven.add(key)
        with contextlib.suppress(OSError):
            (marker := _marker(device, key)).parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _marker(device: Device, key: tuple) -> Path:
    name = hashlib.sha256(repr((VERSION, triton.__version__, device.name, key)).encode()).hexdigest()[:16]
    return system.cache_folder() / "rehearsed" / name
