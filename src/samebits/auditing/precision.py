"""Runs any torch code in a wider type, op by op, so a live model needs no copy and keeps its edits and hooks."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_NARROW = (torch.bfloat16, torch.float16, torch.float32)


class Widened(TorchDispatchMode):
    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self._dtype = dtype
        self.is_partial = False  # some values were still rounded to a narrow type
        self.routes = False  # a top-k was taken, as experts are chosen, so rounding can cause jumps

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.routes |= op.overloadpacket is torch.ops.aten.topk
        if op.is_view:
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            written = kwargs.get("out", args[0] if args else None)
            if isinstance(written, torch.Tensor) and written.dtype in _NARROW and written.dtype != self._dtype:
                self.is_partial = True  # a buffer that was there before, which a wide copy cannot stand in for
                wide, wide_kwargs = _cast((args, kwargs), written.dtype, (self._dtype,))
                return op(*wide, **wide_kwargs)
        wide, wide_kwargs = _cast((args, kwargs), self._dtype, _NARROW)
        try:
            return op(*wide, **wide_kwargs)
        except (RuntimeError, TypeError):  # some kernels, and some devices, have no float64
            if self._dtype != torch.float64 or op._schema.is_mutable:
                raise
            self.is_partial = True
            narrow, narrow_kwargs = _cast((args, kwargs), torch.float32, (torch.float64,))
            return op(*narrow, **narrow_kwargs)


class _WideConvolutions(TorchFunctionMode):
    """They compare their arguments' types before any op is dispatched."""

    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv1d:
            args, kwargs = _cast((args, kwargs), self._dtype, _NARROW)
        return function(*args, **kwargs or {})


@contextlib.contextmanager
def widened(dtype: Any) -> Iterator[Widened]:
    with _WideConvolutions(dtype), Widened(dtype) as mode:
        yield mode


def _cast(values: Any, dtype: Any, sources: tuple[Any, ...]) -> Any:
    def one(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(dtype) if value.dtype in sources else value
        return dtype if isinstance(value, torch.dtype) and value in sources else value

    return tree_map(one, values)
