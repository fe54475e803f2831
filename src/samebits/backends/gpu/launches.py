"""One call of a kernel, and how it is compiled. Compiling needs no device."""

from typing import Any, NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

_TYPES = {torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32", torch.int8: "*i8"}
_ALIGNMENT = 16


class Variant(NamedTuple):
    """One binary. Triton's own launcher would make another for each pattern of shapes, unseen by the self-check."""

    kernel: Any
    types: tuple[str, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int


class Launch(NamedTuple):
    variant: Variant
    grid: tuple[int, ...]
    arguments: list[Any]  # without the constants


def launch(kernel: Any, grid: tuple[int, ...], warps: int = 4, **named: Any) -> Launch:
    """Constants have upper-case names. A tuple fills the named parameter and those after it."""
    names = kernel.arg_names
    arguments: list[Any] = [None] * sum(not name.isupper() for name in names)
    for name, value in named.items():
        if not name.isupper():
            values, at = value if isinstance(value, tuple) else (value,), names.index(name)
            arguments[at : at + len(values)] = (int(each) if isinstance(each, bool) else each for each in values)
    constants = tuple((name, named[name]) for name in names[len(arguments) : -1])
    return Launch(Variant(kernel, tuple(map(_type, arguments)), constants, warps), (*grid, 1, 1)[:3], arguments)


def _type(argument: Any) -> str:
    if isinstance(argument, torch.Tensor):
        assert argument.data_ptr() % _ALIGNMENT == 0
        return _TYPES[argument.dtype]
    assert isinstance(argument, float) or abs(argument) < 1 << 31
    return "fp32" if isinstance(argument, float) else "i32"


def generation(target: GPUTarget) -> int:
    return target.arch if target.backend == "cuda" else 0


def compile_variant(variant: Variant, target: GPUTarget) -> Any:
    kernel, types, constants, warps = variant
    named = dict(constants, SM=generation(target))
    options = {"num_warps": warps, "num_stages": 1, "enable_fp_fusion": False}
    if target.backend == "cuda":
        options |= {"enable_reflect_ftz": False, "launch_pdl": generation(target) >= 90}
    elif not (named.get("BITS") and named.get("SPLITS") == 1):  # whose only dots are integer ones
        options["matrix_instr_nonkdim"] = 1  # no matrix unit has this size, so dots stay fma chains
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(named)], strict=True))
    aligned = {(index,): [["tt.divisibility", _ALIGNMENT]] for index, kind in enumerate(types) if kind[0] == "*"}
    return triton.compile(ASTSource(kernel, signature, named, aligned), target, options)
