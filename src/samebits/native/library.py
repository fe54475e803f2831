"""Compiles modules of kernels once per machine, keeps the object code in the user's cache, and loads it."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from samebits import system
from samebits.native.control import Module
from samebits.native.isa import Isa

logger = logging.getLogger("samebits")
_lock = threading.RLock()
_loaded: dict[tuple[Any, ...], "Library"] = {}  # never unloaded: tables of function pointers refer to the code
_KERNEL_SOURCES = ("native/*.py", "numerics/*.py", "program/*.py", "backends/*.py", "backends/cpu/*.py", "tensors.py")
_CHECKSUM_BYTES = 32


class Library:
    def __init__(self, isa: Isa, code: bytes) -> None:
        empty = llvm.parse_assembly("")
        empty.triple = llvm.get_process_triple()
        self._engine = llvm.create_mcjit_compiler(empty, target_machine(isa))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address: Callable[[str], int] = functools.cache(self._address)

    def _address(self, name: str) -> int:
        address = self._engine.get_function_address(name)
        if not address:
            raise LookupError(f"no kernel is named {name}")
        return address

    def function(self, name: str, arguments: int) -> Callable[..., int]:
        """A function of addresses and 64-bit integers. Calling it releases the GIL."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)(self.address(name))


def load_library(define: Callable[..., None], isa: Isa, *options: str) -> Library:
    """The functions that `define(module, *options)` adds to a module."""
    with _lock:
        key = (define, isa, options)
        if key not in _loaded:
            name = "-".join([define.__name__.removeprefix("define_"), *options, isa.name, *["bf16"] * isa.pair_dot])
            path = system.cache_folder() / "kernels" / _source_digest() / f"{name}.o"
            code = _read_cached(path)
            if code is None:
                logger.info("Compiling kernels that this machine has not used yet: %s", name)
                machine = target_machine(isa)
                code = machine.emit_object(optimised_module(define, isa, options, machine))
                _write_cached(path, code)
            _loaded[key] = Library(isa, code)
        return _loaded[key]


def target_machine(isa: Isa, triple: str = "") -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple or llvm.get_process_triple())
    features = ",".join(f"+{feature}" for feature in isa.features)
    return target.create_target_machine(cpu=isa.cpu, features=features, opt=2, jit=True)


def optimised_module(
    define: Callable[..., None], isa: Isa, options: tuple[str, ...], machine: llvm.TargetMachine
) -> llvm.ModuleRef:
    module = Module(isa)
    define(module, *options)
    parsed = llvm.parse_assembly(str(module.ir))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    # Kernels are already unrolled and vectorised as intended, so a short list of clean-ups is all they need.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
    return parsed


@functools.cache
def _source_digest() -> str:
    """Changes with any source that a kernel can depend on, so that stale code never runs."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.get_process_triple()}".encode())
    package = Path(__file__).parent.parent
    for pattern in _KERNEL_SOURCES:
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _read_cached(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    code = stored[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == stored[:_CHECKSUM_BYTES] else None


def _write_cached(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # without a writable cache, kernels are compiled on every start
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


system.after_fork(_renew_lock)
