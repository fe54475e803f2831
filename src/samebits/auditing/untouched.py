"""Puts modules back as they were found."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch


class _Snapshot:
    """Attributes, what their lists, dicts and sets hold, and the values of tensors other than parameters."""

    def __init__(self, module: Any) -> None:
        attributes = vars(module)
        containers = [attributes, *(value for value in attributes.values() if isinstance(value, dict | list | set))]
        self._containers = [(container, copy.copy(container)) for container in containers]
        held = (value for each in containers for value in (each.values() if isinstance(each, dict) else each))
        tensors = (value for value in held if type(value) is torch.Tensor)
        self._tensors = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in tensors if not tensor.is_meta]

    def restore(self) -> None:
        for container, contents in self._containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for tensor, values in self._tensors:
            if not torch.equal(tensor.cpu(), values):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.detach().resize_as_(values).copy_(values)


@contextlib.contextmanager
def untouched(modules: Iterable[Any] | None = None) -> Iterator[None]:
    """With no modules, it covers those that are called meanwhile. Torch's random state is put back too."""
    snapshots = {module: _Snapshot(module) for module in modules or ()}

    def notice(module: Any, _: Any) -> None:
        if module not in snapshots:
            with torch.utils._python_dispatch._disable_current_modes():
                snapshots[module] = _Snapshot(module)

    def restore() -> None:
        for snapshot in snapshots.values():
            snapshot.restore()

    with contextlib.ExitStack() as stack:
        stack.callback(restore)
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())))
        if modules is None:
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(notice))
        yield
