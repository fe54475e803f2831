"""Makes this process a rank of the job that torchrun started."""

import functools
from importlib.util import find_spec
from typing import TYPE_CHECKING

from samebits.errors import SamebitsError, needs_extra

if TYPE_CHECKING:
    from samebits.parallel.leader import Leader


@functools.cache
def joined() -> "Leader":
    """Only rank 0 returns."""
    if not find_spec("torch"):
        raise SamebitsError(needs_extra("parallelism", "torch"))
    from samebits.parallel.group import Group
    from samebits.parallel.leader import Leader, follow

    group = Group()
    if group.rank == 0:
        return Leader(group)
    follow(group)
    raise SystemExit(0)
