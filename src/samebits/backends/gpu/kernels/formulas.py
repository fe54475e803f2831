"""The formulas of `numerics`, traced into Triton functions, so that they are written only once."""

import linecache
import math
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import triton
import triton.language as tl

from samebits.numerics import bfloat16, functions, quantize
from samebits.numerics.order import GROUP


class _Symbol:
    def __init__(self, trace: "_Trace", name: str) -> None:
        self.trace, self.name = trace, name

    def apply(self, template: str, *others: Any) -> "_Symbol":
        return self.trace.assign(template, self, *others)

    __truediv__ = partialmethod(apply, "tl.div_rn({0}, {1})")  # Triton's own division is approximate
    __rtruediv__ = partialmethod(apply, "tl.div_rn({1}, {0})")
    __neg__ = partialmethod(apply, "({0}.to(tl.uint32, bitcast=True) ^ 0x80000000).to(tl.float32, bitcast=True)")


_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "and": "&",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
    "lt": "<",
    "gt": ">",
}
for _name, _sign in _SIGNS.items():
    setattr(_Symbol, f"__{_name}__", partialmethod(_Symbol.apply, f"{{0}} {_sign} {{1}}"))
    setattr(_Symbol, f"__r{_name}__", partialmethod(_Symbol.apply, f"{{1}} {_sign} {{0}}"))


class _Trace:
    """An `Arithmetic` that writes down each operation as a line of Triton."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def assign(self, template: str, *operands: Any) -> _Symbol:
        def spell(operand: Any) -> str:
            if isinstance(operand, _Symbol):
                return operand.name
            if isinstance(operand, int):
                return f"tl.full([], {operand}, {operands[0].name}.dtype)"
            return f"tl.full([], {operand if math.isfinite(operand) else f'float({str(operand)!r})'}, tl.float32)"

        self.lines.append(f"v{len(self.lines)} = {template.format(*map(spell, operands))}")
        return _Symbol(self, f"v{len(self.lines) - 1}")

    fma = partialmethod(assign, "tl.fma({}, {}, {})")
    where = partialmethod(assign, "tl.where({}, {}, {})")
    bits = partialmethod(assign, "{}.to(tl.uint32, bitcast=True)")
    from_bits = partialmethod(assign, "{}.to(tl.float32, bitcast=True)")
    to_float32 = partialmethod(assign, "{}.to(tl.float32)")


def _spelled(result: Any) -> str:
    return result.name if isinstance(result, _Symbol) else f"({', '.join(map(_spelled, result))})"


def _traced(name: str, formula: Callable[..., Any], parameters: str, members: int = 0) -> Any:
    """With `members`, the one parameter is a tuple of that many tensors."""
    trace = _Trace()
    symbols: list[Any] = [_Symbol(trace, parameter) for parameter in parameters.split(", ")]
    if members:
        symbols = [[_Symbol(trace, f"{parameters}[{index}]") for index in range(members)]]
    result = _spelled(formula(trace, *symbols))
    lines = [f"def {name}({parameters}):\n", *(f"    {line}\n" for line in (*trace.lines, f"return {result}"))]
    file, scope = f"<samebits formula {name}>", {"tl": tl, "__name__": __name__}
    linecache.cache[file] = (0, None, lines, file)  # Triton reads a function's source
    exec(compile("".join(lines), file, "exec"), scope)
    return triton.jit(scope[name])


exp = _traced("exp", functions.exp, "x")
log = _traced("log", functions.log, "x")
gated_silu = _traced("gated_silu", functions.gated_silu, "gate, up")
gelu = _traced("gelu", functions.gelu, "x")
step_size = _traced("step_size", functions.step_size, "x, least, most")
advance = _traced("advance", functions.advance, "state, decay, push, b")
gumbel = _traced("gumbel", lambda m, key, ids: functions.gumbel(m, functions.random_bits(key, ids)), "key, ids")
to_operand = _traced("to_operand", bfloat16.to_operand, "x")
activation_scale = _traced("activation_scale", quantize.activation_scale, "largest")
activation_code = _traced("activation_code", partial(quantize.nearest_code, lowest=-127.0, highest=127.0), "x")
QUANTIZERS = {mode: _traced(mode, quantizer, "weights", GROUP) for mode, quantizer in quantize.QUANTIZERS.items()}
