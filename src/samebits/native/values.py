"""Values of the kernel language. Using a Python operator on one emits an instruction.

Python numbers take the type of the other operand, and a scalar beside a vector is broadcast. No instruction carries
a fast-math flag, so LLVM may neither reorder nor fuse float operations.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from samebits.native.isa import Isa

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()
VOID = ir.VoidType()


@dataclass(frozen=True)
class Emitter:
    builder: ir.IRBuilder
    isa: Isa


EMITTER: ContextVar[Emitter] = ContextVar("emitter")


def builder() -> ir.IRBuilder:
    return EMITTER.get().builder


def current_isa() -> Isa:
    return EMITTER.get().isa


def vector(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _arithmetic(integer: str, floating: str = "", swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def operator(self: "Value", other: Any) -> "Value":
        if self.element is POINTER:
            return Value(builder().gep(self.ir, [as_value(other).ir], source_etype=I8))
        a, b = alike(other, self) if swapped else alike(self, other)
        return Value(getattr(builder(), floating if self.is_float else integer)(a.ir, b.ir))

    return operator


def _comparison(symbol: str) -> Callable[["Value", Any], "Value"]:
    def operator(self: "Value", other: Any) -> "Value":
        a, b = alike(self, other)
        return Value((builder().fcmp_ordered if self.is_float else builder().icmp_signed)(symbol, a.ir, b.ir))

    return operator


class Value:
    """A scalar, a vector or a pointer. Pointers step in bytes, and integers compare as signed."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value
        is_vector = isinstance(value.type, ir.VectorType)
        self.lanes: int = value.type.count if is_vector else 1
        element = value.type.element if is_vector else value.type
        self.element = POINTER if element.is_pointer else element
        self.is_float = element in (F16, F32, F64)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", swapped=True)
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", swapped=True)
    __floordiv__ = _arithmetic("udiv")
    __rfloordiv__ = _arithmetic("udiv", swapped=True)
    __mod__ = _arithmetic("urem")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> "Value":
        return Value((builder().fneg if self.is_float else builder().neg)(self.ir))

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs: use when() or where()")

    def signed_shift(self, count: int) -> "Value":
        return Value(builder().ashr(*(x.ir for x in alike(self, count))))

    def convert(self, instruction: str, element: ir.Type) -> "Value":
        """Applies an LLVM cast, such as "sext", to each lane."""
        return Value(getattr(builder(), instruction)(self.ir, vector(element, self.lanes)))

    def as_pointer(self) -> "Value":
        return Value(builder().inttoptr(self.ir, POINTER))

    def view(self, element: ir.Type) -> "Value":
        """The same bits as lanes of another type."""
        lanes = self.lanes * size_of(self.element) // size_of(element)
        return Value(builder().bitcast(self.ir, vector(element, lanes)))

    def broadcast(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        first = builder().insert_element(ir.Constant(vector(self.ir.type, lanes), None), self.ir, I32(0))
        return Value(first).pick([0] * lanes)

    def pick(self, indices: Any, other: "Value | None" = None) -> "Value":
        """These lanes of `self` followed by `other`."""
        indices = list(indices)
        if len(indices) == 1:
            return Value(builder().extract_element(self.ir, I32(indices[0])))
        mask = ir.Constant(vector(I32, len(indices)), indices)
        return Value(builder().shuffle_vector(self.ir, (self if other is None else other).ir, mask))

    def load(self, element: ir.Type, lanes: int = 1) -> "Value":
        return Value(builder().load(self.ir, align=1, typ=vector(element, lanes)))

    def store(self, value: Any) -> None:
        builder().store(as_value(value).ir, self.ir, align=1)


def size_of(element: ir.Type) -> int:
    return element.width // 8 if isinstance(element, ir.IntType) else {F16: 2, F32: 4, F64: 8}[element]


def constant(number: Any, element: ir.Type, lanes: int = 1) -> Value:
    """A number in every lane, or a list with a number for each."""
    return Value(ir.Constant(vector(element, lanes), number))


def as_value(x: Any) -> Value:
    return x if isinstance(x, Value) else constant(x, F32 if isinstance(x, float) else I64)


def alike(*operands: Any) -> list[Value]:
    """The operands at one type."""
    values = [x for x in operands if isinstance(x, Value)] or [as_value(operands[0])]
    element, lanes = values[0].element, max(value.lanes for value in values)
    number = float if values[0].is_float else int
    return [x.broadcast(lanes) if isinstance(x, Value) else constant(number(x), element, lanes) for x in operands]


def intrinsic(name: str, result: ir.Type, *arguments: Value) -> Value:
    """Calls an LLVM intrinsic. `{}` in the name stands for the first argument's type."""
    module = builder().module
    if "{}" in name:
        first = arguments[0]
        name = name.format((f"v{first.lanes}" if first.lanes > 1 else "") + first.element.intrinsic_name)
    signature = ir.FunctionType(result, [argument.ir.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return Value(builder().call(function, [argument.ir for argument in arguments]))
