"""Mixtures of experts. Each choice of an expert by a row gets a *slot*, sorted by expert. Every expert that has slots
then runs the ordinary product kernels, as if its slots were the rows of a pass. No other expert is read."""

import math

from samebits.backends.cpu.matmul import MatMul
from samebits.backends.cpu.records import KERNEL, TASK_COUNT, Buffer, PassRecord, Stage, live_rows, row_of
from samebits.backends.cpu.rows import map_row
from samebits.native.control import Address, Float, Integer, Module, Record, Variable, call, loop, when
from samebits.native.lanes import NATIVE, fma, maximum, where, zeros
from samebits.native.values import F32, I64, Value
from samebits.numerics import functions

# Where a task builds the records of its expert's product.
_PRODUCT, _PASS, _SOURCE, _TARGET = 0, 128, 256, 320


class Choice(Record):
    """A row's choices come in ascending order of expert."""

    _fields_ = [("expert", Integer), ("slot", Integer), ("weight", Float)]


class Slot(Record):
    _fields_ = [("row", Integer), ("busy", Integer)]


class Busy(Record):
    """An expert that has slots."""

    _fields_ = [("expert", Integer), ("first", Integer), ("count", Integer)]


class Routing(Record):
    _fields_ = [
        ("scores", Address),  # a Buffer, as are the next two
        ("outputs", Address),  # by slot
        ("target", Address),
        ("chosen", Integer),
        ("normalised", Integer),
        ("selected", Integer),
        ("choices", Address),
        ("slots", Address),
        ("busy", Address),
        ("busy_count", Integer),  # written in each pass
    ]


class ExpertProduct(Record):
    _fields_ = [
        ("routing", Address),
        ("first_expert", Address),  # a MatMul
        ("expert_bytes", Integer),
        ("input_bytes", Integer),  # room for one slot
        ("is_by_slot", Integer),  # whether the source has a row for each slot
        ("activation", Address),  # if so, the Stage that computes it
        ("prepare_inputs", Address),  # the weight format's kernels
        ("matmul", Address),
        ("matmul_tasks", Address),
    ]


def _as_a_pass(op: ExpertProduct, busy: Busy, scratch: Value) -> tuple[Value, Value]:
    product = MatMul.at(op.first_expert)
    target = Buffer.put(
        scratch + _TARGET, start=row_of(product.target, busy.first), stride=Buffer.at(product.target).stride
    )
    arguments = MatMul.put(
        scratch + _PRODUCT,
        source=scratch + _SOURCE,
        inputs=product.inputs + busy.first * op.input_bytes,
        weights=product.weights + busy.expert * op.expert_bytes,
        panels=product.panels,
        groups=product.groups,
        target=target,
        selected=0,
    )
    return arguments, PassRecord.put(scratch + _PASS, rows=busy.count)


def _define_routing(module: Module) -> None:
    @module.function(*KERNEL)
    def route(arguments: Value, this_pass: Value, row: Value, taken: Value) -> None:
        op = Routing.at(arguments)
        scores, experts = row_of(op.scores, row), Buffer.at(op.scores).width
        peak, total = Variable(-math.inf), Variable(0.0)
        for expert in loop(0, experts):
            score = (scores + 4 * expert).load(F32)
            peak.value, total.value = maximum(score, peak.value), total.value + (score - score)
            (taken + 8 * expert).store(0)
        for _ in loop(0, op.chosen):
            best, best_score = Variable(-1), Variable(0.0)
            for expert in loop(0, experts):
                score = (scores + 4 * expert).load(F32)
                with when((taken + 8 * expert).load(I64).equals(0) & ((best.value < 0) | (score > best_score.value))):
                    best.value, best_score.value = expert, score
            (taken + 8 * best.value).store(1)
        choice = Variable(row * op.chosen)
        for expert in loop(0, experts):
            is_taken = (taken + 8 * expert).load(I64) > 0
            with when(is_taken | op.normalised.equals(0)):
                weight = functions.exp(NATIVE, (scores + 4 * expert).load(F32) - peak.value)
                total.value += weight
                with when(is_taken):
                    Choice.put(op.choices, choice.value, expert=expert, weight=weight)
                    choice.value += 1
        for index in loop(row * op.chosen, choice.value):
            Choice.put(op.choices, index, weight=Choice.at(op.choices, index).weight / total.value)

    @module.function(*TASK_COUNT)
    def sort_slots_tasks(arguments: Value, this_pass: Value) -> int:
        return 1

    @module.function(*KERNEL)
    def sort_slots(arguments: Value, this_pass: Value, task: Value, table: Value) -> None:
        """`table` has a Slot for each expert: first its count as `row`, and then its next free slot."""
        op = Routing.at(arguments)
        experts, choices = Buffer.at(op.scores).width, live_rows(this_pass, op.selected) * op.chosen
        for expert in loop(0, experts):
            Slot.put(table, expert, row=0)
        for index in loop(0, choices):
            expert = Choice.at(op.choices, index).expert
            Slot.put(table, expert, row=Slot.at(table, expert).row + 1)
        busy, first = Variable(0), Variable(0)
        for expert in loop(0, experts):
            count = Slot.at(table, expert).row
            with when(count > 0):
                Busy.put(op.busy, busy.value, expert=expert, first=first.value, count=count)
                Slot.put(table, expert, row=first.value, busy=busy.value)
                busy.value, first.value = busy.value + 1, first.value + count
        Routing.put(arguments, busy_count=busy.value)
        for index in loop(0, choices):
            expert = Choice.at(op.choices, index).expert
            free = Slot.at(table, expert)
            Choice.put(op.choices, index, slot=free.row)
            Slot.put(op.slots, free.row, row=index // op.chosen, busy=free.busy)
            Slot.put(table, expert, row=free.row + 1)

    @module.function(*KERNEL)
    def mix_experts(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = Routing.at(arguments)
        target, width = row_of(op.target, row), Buffer.at(op.target).width
        map_row(target, width, lambda x: zeros(x.lanes), target)
        for index in loop(row * op.chosen, (row + 1) * op.chosen):
            choice = Choice.at(op.choices, index)
            output = row_of(op.outputs, choice.slot)
            map_row(target, width, lambda total, y, weight=choice.weight: fma(weight, y, total), target, output)


def define_experts(module: Module) -> None:
    _define_routing(module)

    @module.function(*TASK_COUNT)
    def expert_inputs_tasks(arguments: Value, this_pass: Value) -> Value:
        routing = Routing.at(ExpertProduct.at(arguments).routing)
        return live_rows(this_pass, routing.selected) * routing.chosen

    @module.function(*KERNEL)
    def expert_inputs(arguments: Value, this_pass: Value, number: Value, scratch: Value) -> None:
        op = ExpertProduct.at(arguments)
        routing, source = Routing.at(op.routing), MatMul.at(op.first_expert).source
        slot = Slot.at(routing.slots, number)
        with when(op.is_by_slot > 0):
            activation = Stage.at(op.activation)
            call(activation.kernel, activation.arguments, this_pass, number, scratch)
        start = row_of(source, where(op.is_by_slot > 0, number, slot.row))
        Buffer.put(scratch + _SOURCE, start=start, stride=0, width=Buffer.at(source).width)
        busy = Busy.at(routing.busy, slot.busy)
        call(op.prepare_inputs, *_as_a_pass(op, busy, scratch), number - busy.first, scratch)

    @module.function(*TASK_COUNT)
    def expert_matmul_tasks(arguments: Value, this_pass: Value) -> Value:
        op = ExpertProduct.at(arguments)
        return Routing.at(op.routing).busy_count * MatMul.at(op.first_expert).panels

    @module.function(*KERNEL)
    def expert_matmul(arguments: Value, this_pass: Value, task: Value, scratch: Value) -> None:
        """Every expert gets as many tasks as it has panels, and shares its product's own tasks among them."""
        op = ExpertProduct.at(arguments)
        panels = MatMul.at(op.first_expert).panels
        product, own_pass = _as_a_pass(op, Busy.at(Routing.at(op.routing).busy, task // panels), scratch)
        count, share = call(op.matmul_tasks, product, own_pass), task % panels
        for index in loop(count * share // panels, count * (share + 1) // panels):
            call(op.matmul, product, own_pass, index, scratch)
