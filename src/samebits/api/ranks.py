"""Checks the two options that divide a model among processes. PyTorch is imported only if they ask for several."""

import os
from typing import TYPE_CHECKING, Any

from samebits.api import checks
from samebits.errors import InputError
from samebits.parallel.joining import joined

if TYPE_CHECKING:
    from samebits.parallel.leader import Leader

_MOST_RANKS = 1024


def join(tensor_parallel: Any, pipeline_parallel: Any) -> "Leader | None":
    """None for one process. Only rank 0 returns: the others work for it, and exit when it does."""
    given = {"tensor_parallel": tensor_parallel, "pipeline_parallel": pipeline_parallel}
    sizes = {name: checks.integer(name, size, 1, _MOST_RANKS) for name, size in given.items() if size is not None}
    if not sizes:
        return None
    if len(sizes) > 1 and min(sizes.values()) > 1:
        raise InputError("give tensor_parallel or pipeline_parallel, not both")
    name, size = max(sizes.items(), key=lambda item: item[1])
    started = os.environ.get("WORLD_SIZE", "1") if "RANK" in os.environ else "1"
    if started != str(size):
        raise InputError(
            f"{name} is {size}, but the number of processes is {started}: start them with "
            f"`torchrun --nproc-per-node {size} -m samebits ...`"
        )
    return joined() if size > 1 else None
