"""Runs a list of stages on any number of threads.

Each thread has a slot holding a range of tasks. It drains its own, then helps with the others'. Whoever finishes a
stage's last task opens the next stage. So threads wait for tasks and never for each other, and one that is late or
descheduled is simply not missed.
"""

from samebits.backends.cpu.records import Stage
from samebits.native.control import Address, Integer, Module, Record, Variable, call, loop, repeat, when
from samebits.native.values import I32, I64, POINTER, VOID, Value, as_value, builder, constant, current_isa, intrinsic

# Words that different threads write are this far apart, so that they share no cache line.
SPACING = 128
_CURRENT, _REMAINING, _BUSY, SLOTS = (SPACING * i for i in (1, 2, 3, 4))
_PAUSES_BEFORE_YIELD = 64  # spinning alone collapses when cores are shared
_YIELDS_BEFORE_SLEEP = 1500  # a few milliseconds, which spans the gap between passes


class Team(Record):
    """Heads the memory that the threads share."""

    _fields_ = [("threads", Integer), ("give_way", Address), ("stages", Address), ("count", Integer), ("work", Address)]


def _acquire(pointer: Value) -> Value:
    return Value(builder().load_atomic(pointer.ir, "acquire", 8, typ=I64))


def _release(pointer: Value, value: Value | int) -> None:
    builder().store_atomic(as_value(value).ir, _typed(pointer), "release", 8)


def _fetch_add(pointer: Value, value: Value | int) -> Value:
    return Value(builder().atomic_rmw("add", _typed(pointer), as_value(value).ir, "acq_rel"))


def _typed(pointer: Value) -> object:
    """llvmlite's atomic writes still need a pointer that has a type."""
    return builder().inttoptr(builder().ptrtoint(pointer.ir, I64), I64.as_pointer())


def _pause() -> None:
    if current_isa().family == "x86":
        intrinsic("llvm.x86.sse2.pause", VOID)
    elif current_isa().family == "arm":
        intrinsic("llvm.aarch64.isb", VOID, constant(15, I32))


def _exhausted(slot: Value) -> Value:
    """A slot's word holds the next task below and the end of its range above."""
    return (slot & 0xFFFFFFFF) >= (slot >> 32)


def define_interpreter(module: Module) -> None:
    @module.function(POINTER, I64, POINTER)
    def open_stage(shared: Value, first: Value, scratch: Value) -> None:
        """Hands out the next stage that is worth sharing, running any before it on the spot."""
        team = Team.at(shared)
        index = Variable(first)
        with repeat() as leave_if:
            with when(index.value >= team.count):
                _release(shared + _BUSY, 0)
            leave_if(index.value >= team.count)
            stage = Stage.at(team.stages, index.value)
            tasks = call(stage.tasks, stage.arguments, team.work)
            with when(tasks > 1):
                (shared + _CURRENT).store(index.value)
                (shared + _REMAINING).store(tasks)
                for thread in loop(0, team.threads):
                    begin, end = (tasks * t // team.threads for t in (thread, thread + 1))
                    _release(shared + SLOTS + thread * SPACING, end << 32 | begin)
            leave_if(tasks > 1)
            with when(tasks > 0):
                call(stage.kernel, stage.arguments, team.work, 0, scratch)
            index.value += 1

    @module.function(POINTER, I64, POINTER)
    def drain(shared: Value, thread: Value, scratch: Value) -> None:
        """Works until there is nothing to claim. A claimed task keeps its stage current until it is counted."""
        threads = Team.at(shared).threads
        with repeat() as finished_if:
            done = Variable(0)
            for offset in loop(0, threads):
                slot = shared + SLOTS + (thread + offset) % threads * SPACING
                with repeat() as leave_if:
                    leave_if(_exhausted(_acquire(slot)))
                    claim = _fetch_add(slot, 1)
                    leave_if(_exhausted(claim))
                    team = Team.at(shared)
                    stage = Stage.at(team.stages, (shared + _CURRENT).load(I64))
                    call(stage.kernel, stage.arguments, team.work, claim & 0xFFFFFFFF, scratch)
                    done.value += 1
            finished_if(done.value.equals(0))
            finished_if(_fetch_add(shared + _REMAINING, -done.value) > done.value)
            open_stage(shared, (shared + _CURRENT).load(I64) + 1, scratch)

    @module.function(POINTER, I64, POINTER)
    def serve(shared: Value, thread: Value, scratch: Value) -> None:
        """Takes part in passes. Thread 0 returns when the pass ends, and the others after a while without one."""
        spins = Variable(0)
        with repeat() as leave_if:
            with when(_exhausted(_acquire(shared + SLOTS + thread * SPACING)).equals(False)):
                drain(shared, thread, scratch)
                spins.value = 0
            may_leave = thread.equals(0) | (spins.value > _PAUSES_BEFORE_YIELD * _YIELDS_BEFORE_SLEEP)
            leave_if(may_leave & _acquire(shared + _BUSY).equals(0))
            spins.value += 1
            _pause()
            with when((spins.value % _PAUSES_BEFORE_YIELD).equals(0)):
                call(Team.at(shared).give_way)

    @module.function(POINTER, POINTER, I64, POINTER, POINTER)
    def run_stages(shared: Value, stages: Value, count: Value, work: Value, scratch: Value) -> None:
        for field, value in ((Team.stages, stages), (Team.count, count), (Team.work, work)):
            (shared + field.offset).store(value)
        _release(shared + _BUSY, 1)
        open_stage(shared, 0, scratch)
        drain(shared, 0, scratch)
        serve(shared, 0, scratch)
