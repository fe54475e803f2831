"""Decides, before anything is loaded, whether a model fits and how much room its keys and values get."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from samebits.api import checks
from samebits.api.weights import choose_formats
from samebits.backends.choice import Home
from samebits.backends.interface import Plan
from samebits.backends.layout import FEWEST_PAGES
from samebits.errors import InputError, MemoryLimitError, describe_size
from samebits.numerics.quantize import QUANTIZERS

_IDLE_BYTES = 512 << 20  # of prefixes kept by default


def read_size(name: str, value: Any) -> int:
    """Bytes, or text such as "2GB" or "512 MiB"."""
    if not isinstance(value, str):
        return checks.integer(name, value, 1, 1 << 60)
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", value, re.IGNORECASE)
    if not match:
        raise InputError(f'{name} must be a number of bytes or a size such as "2GB", not {value!r}')
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def spare_memory(plan: Plan, dtypes: Mapping[str, np.dtype], name: str, home: Home) -> int:
    """What is left once the model is loaded."""
    available = home.available_memory()

    def needed(plan: Plan) -> int:
        return home.weight_bytes(plan) + plan.layout.bytes_for(FEWEST_PAGES) + home.working_bytes

    if needed(plan) <= available:
        return available - home.weight_bytes(plan) - home.working_bytes
    sizes = {mode: needed(replace(plan, formats=choose_formats(plan.program, dtypes, mode))) for mode in QUANTIZERS}
    fitting = [
        f'quantize="{mode}" would fit, at {describe_size(size)}' for mode, size in sizes.items() if size <= available
    ]
    advice = fitting[0] if fitting else f"even int4 needs {describe_size(sizes['int4'])}"
    room = f"{describe_size(available)} is available" + (f" on the {home.gpu.name}" if home.gpu else "")
    raise MemoryLimitError(f"{name} needs {describe_size(needed(plan))}, but {room}; {advice}")


def page_budget(plan: Plan, spare: int, cache_memory: int | None, max_batch: int) -> tuple[int, int]:
    """How many pages there are, and how many may stay idle for their prefixes. Pages cost nothing until used."""
    layout = plan.layout
    if cache_memory is None:
        idle, whole_context = layout.pages_in(_IDLE_BYTES), layout.pages_for_text(plan.program.context)
        # Half of what is spare, or most of it if one full context needs that.
        room = max(layout.pages_in(spare // 2), min(whole_context, layout.pages_in(spare * 9 // 10)), FEWEST_PAGES)
        return min(room, max_batch * whole_context + idle), idle
    if cache_memory < (least := layout.bytes_for(FEWEST_PAGES)):
        raise MemoryLimitError(f"cache_memory is {cache_memory:,} bytes; this model needs {least:,}")
    if cache_memory > spare:
        raise MemoryLimitError(
            f"cache_memory is {describe_size(cache_memory)}, but the model leaves {describe_size(spare)}"
        )
    pages = layout.pages_in(cache_memory)
    return pages, pages
