"""Which buffers and weights an op uses, for whatever rewrites a Program."""

from collections.abc import Iterable, Sequence

from samebits.program import ops

_READ = ("source", "gate", "up", "scores", "queries", "keys", "values", "steps", "b", "c")
_WEIGHTS = ("table", "gain", "matrices", "matrix", "bias", "gates_and_ups", "downs", "kernel", "log_rates", "skip")
_IN_PLACE = ops.Scale | ops.Refine | ops.AddBias | ops.Add | ops.Rope


def _named(op: ops.Op, fields: Iterable[str]) -> list[str]:
    values = (getattr(op, field, None) or () for field in fields)
    return [name for value in values for name in ((value,) if isinstance(value, str) else value)]


def writes(op: ops.Op) -> list[str]:
    return _named(op, ("target", "targets"))


def reads(op: ops.Op) -> list[str]:
    return _named(op, _READ) + (writes(op) if isinstance(op, _IN_PLACE) else [])


def weights(op: ops.Op) -> list[str]:
    return _named(op, _WEIGHTS)


def needed_by(following: Sequence[ops.Op]) -> list[str]:
    """The buffers that these ops read before they write them."""
    needed: dict[str, None] = {}
    written: set[str] = set()
    for op in following:
        needed.update(dict.fromkeys(name for name in reads(op) if name not in written))
        written.update(writes(op))
    return list(needed)
