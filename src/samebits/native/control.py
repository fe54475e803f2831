"""Variables, branches, loops, records and functions of the kernel language."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from samebits.native.isa import Isa
from samebits.native.values import EMITTER, F32, I64, POINTER, Emitter, Value, as_value, builder, current_isa

Address = ctypes.c_void_p
Integer = ctypes.c_int64
Float = ctypes.c_float
_TYPES = {Address: POINTER, Integer: I64, Float: F32}


class Variable:
    def __init__(self, initial: Any) -> None:
        initial = as_value(initial)
        self._type = initial.ir.type
        with builder().goto_entry_block():
            self._slot = builder().alloca(self._type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot, typ=self._type))

    @value.setter
    def value(self, value: Any) -> None:
        builder().store(as_value(value).ir, self._slot)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.ir):
        yield


@contextmanager
def repeat() -> Iterator[Callable[[Value], None]]:
    """An endless loop. It yields `leave_if(condition)`."""
    b = builder()
    top, after = b.append_basic_block(), b.append_basic_block()

    def leave_if(condition: Value) -> None:
        onward = b.append_basic_block()
        b.cbranch(condition.ir, after, onward)
        b.position_at_end(onward)

    b.branch(top)
    b.position_at_end(top)
    yield leave_if
    b.branch(top)
    b.position_at_end(after)


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
    """`for i in loop(...)` runs when the kernel does; `for i in range(...)` is unrolled."""
    counter = Variable(start)
    with repeat() as leave_if:
        index = counter.value
        leave_if(index >= stop)
        yield index
        counter.value = index + step


def strips(count: Value) -> Iterator[tuple[Value, int]]:
    """Covers [0, count) as (index, lanes): whole vectors, then single elements."""
    lanes = current_isa().lanes
    whole = count // lanes * lanes
    for index in loop(0, whole, lanes):
        yield index, lanes
    for index in loop(whole, count):
        yield index, 1


def cases(selector: Value, options: Any) -> Iterator[int]:
    """Emits the loop's body once for each integer option, to run when `selector` equals it."""
    b = builder()
    after = b.append_basic_block()
    switch = b.switch(selector.ir, after)
    for option in options:
        block = b.append_basic_block()
        switch.add_case(I64(option), block)
        b.position_at_end(block)
        yield option
        b.branch(after)
    b.position_at_end(after)


class Record(ctypes.Structure):
    """Arguments that Python fills in and a kernel reads. Subclasses list `_fields_`."""

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    @classmethod
    def at(cls, pointer: Value, index: Any = 0) -> Any:
        """Inside a kernel: the fields of record number `index`, each loaded now."""
        pointer = pointer + index * ctypes.sizeof(cls)
        fields = {name: (pointer + getattr(cls, name).offset).load(_TYPES[kind]) for name, kind, *_ in cls._fields_}
        return type(cls.__name__, (), fields)

    @classmethod
    def put(cls, pointer: Value, index: Any = 0, **fields: Any) -> Value:
        """Inside a kernel: stores these fields of record number `index`, and gives its address."""
        pointer = pointer + index * ctypes.sizeof(cls)
        for name, value in fields.items():
            (pointer + getattr(cls, name).offset).store(value)
        return pointer


class Module:
    """Functions that are compiled together. Each returns a 64-bit integer, 0 unless it says otherwise."""

    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.ir = ir.Module()

    def function(self, *types: ir.Type, name: str = "") -> Callable[[Callable[..., Any]], Callable[..., Value]]:
        """Decorates a Python function that emits the body; the result emits a call."""

        def define(body: Callable[..., Any]) -> Callable[..., Value]:
            function = ir.Function(self.ir, ir.FunctionType(I64, types), name or body.__name__)
            function.attributes.add("noinline")
            function.attributes.add("nounwind")
            entry, start = function.append_basic_block(), function.append_basic_block()
            ir.IRBuilder(entry).branch(start)
            token = EMITTER.set(Emitter(ir.IRBuilder(start), self.isa))
            try:
                result = body(*map(Value, function.args))
                builder().ret(as_value(0 if result is None else result).ir)
            finally:
                EMITTER.reset(token)
            return lambda *arguments: Value(builder().call(function, [as_value(x).ir for x in arguments]))

        return define


def call(address: Value, *arguments: Any) -> Value:
    """Calls a function through a pointer."""
    values = [as_value(x).ir for x in arguments]
    signature = ir.FunctionType(I64, [value.type for value in values])
    # llvmlite learns a callee's signature only from a typed pointer.
    callee = builder().inttoptr(builder().ptrtoint(address.ir, I64), signature.as_pointer())
    return Value(builder().call(callee, values))
