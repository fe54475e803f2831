"""GPU memory for pages, snapshots and records. Kernels are given addresses, so a pool can grow as it is used."""

from dataclasses import replace

import torch
from triton import cdiv

from samebits.backends.gpu.device import Device
from samebits.backends.interface import Plan
from samebits.backends.layout import StateLayout
from samebits.program import ops

_MOST_GROWTH_BYTES = 256 << 20


class Pool:
    def __init__(self, device: Device, unit_bytes: int, most: int) -> None:
        self._device, self._unit_bytes, self._most = device, unit_bytes, most
        self.units: list[torch.Tensor] = []
        self._addresses: list[int] = []

    def addresses(self, units: list[int]) -> list[int]:
        while max(units, default=-1) >= len(self.units):
            count = max(1, min(len(self.units), _MOST_GROWTH_BYTES // self._unit_bytes, self._most - len(self.units)))
            added = self._device.zeros(count * self._unit_bytes, torch.uint8, "cached state").split(self._unit_bytes)
            self.units += added
            self._addresses += [unit.data_ptr() for unit in added]
        return [self._addresses[unit] for unit in units]

    def address(self, unit: int) -> int:
        """0 for none."""
        return self.addresses([unit])[0] if unit >= 0 else 0


class Pools:
    def __init__(self, plan: Plan, device: Device, pages: int) -> None:
        states = [
            replace(state, head_size=cdiv(state.head_size, 8) * 8) if isinstance(state, ops.KeyValueState) else state
            for state in plan.program.states
        ]
        self.layout = layout = StateLayout(states, plan.kv_dtype)
        counts = plan.layout.pools(pages)
        kinds = enumerate(zip(layout.page_bytes, counts.pages, strict=True))
        self.pages = {kind: Pool(device, size, count) for kind, (size, count) in kinds if size}
        self.snapshots = Pool(device, layout.snapshot_bytes, counts.snapshots)
        self.records = Pool(device, layout.record_bytes, counts.records)
