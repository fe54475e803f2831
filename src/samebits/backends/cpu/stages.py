"""Builds a table of stages: kernel addresses with their arguments."""

import ctypes
from typing import Any

from samebits.backends.cpu.records import Stage
from samebits.backends.cpu.row_ops import RowStage
from samebits.native.control import Record
from samebits.native.library import Library


class StageList:
    """With `fuse`, neighbouring row kernels share a stage."""

    def __init__(self, row_ops: Library, fuse: bool) -> None:
        self.row_ops, self._fuse = row_ops, fuse
        self._keep: list[Any] = []  # the stages hold only addresses
        self._stages: list[Stage] = []
        self._steps: list[tuple[str, Stage]] = []
        self.selected = False  # whether only the wanted rows remain
        self.labels: list[str] = []

    def kept(self, record: Any) -> int:
        self._keep.append(record)
        return ctypes.addressof(record)

    def step(self, library: Library, kernel: str, arguments: Record) -> None:
        """A kernel that works on one row."""
        self._steps.append((kernel, Stage(library.address(kernel), None, self.kept(arguments))))
        if not self._fuse:
            self.end_steps()

    def stage(self, library: Library, kernel: str, arguments: Record, label: str = "") -> None:
        self.end_steps()
        self._stages.append(Stage(library.address(kernel), library.address(f"{kernel}_tasks"), self.kept(arguments)))
        self.labels.append(label or kernel)

    def end_steps(self) -> None:
        if self._steps:
            kernels, steps = zip(*self._steps, strict=True)
            self._steps = []
            arguments = RowStage(self.kept((Stage * len(steps))(*steps)), len(steps), self.selected)
            self.stage(self.row_ops, "row_stage", arguments, label="+".join(dict.fromkeys(kernels)))

    def table(self) -> ctypes.Array[Stage]:
        self.end_steps()
        return (Stage * len(self._stages))(*self._stages)
