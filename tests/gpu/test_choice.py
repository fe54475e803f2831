"""A GPU is used only once it has proved itself, and every way of failing says why."""

import pytest
import torch
from invariance.test_shapes import shape
from stand_ins import Noting
from support import load_tiny, run_python, some_ids

from samebits import DeviceError, MemoryLimitError, system
from samebits.backends.choice import cpu_devices
from samebits.backends.gpu import device, self_check
from samebits.backends.gpu.backend import GpuBackend
from samebits.backends.gpu.buffers import activation_bytes
from samebits.backends.gpu.self_check import prove
from samebits.backends.gpu.tuning import Tuning
from samebits.backends.interface import PageTable, Recurrence, Span


@pytest.fixture
def gpu(interpreted, monkeypatch):
    monkeypatch.setattr(system, "has_gpu_driver", lambda: True)
    return interpreted


def test_auto_takes_a_gpu_that_has_room(gpu, monkeypatch):
    with load_tiny() as model:
        assert model.device == "cuda"
    monkeypatch.setattr(gpu, "available_memory", lambda: 900_000_000)
    with load_tiny() as model:
        assert model.device == cpu_devices()[0]
    with pytest.raises(MemoryLimitError, match=r"needs 1.1 GB, but 900 MB is available on the stand-in"):
        load_tiny(device="cuda")


def test_a_faulty_kernel_is_named(gpu, monkeypatch):
    run = gpu._launch

    def miscompiled(launches):
        run([each for each in launches if each.variant.kernel.__name__ in ("quantize", "embed", "map_rows")])

    monkeypatch.setattr(gpu, "_launch", miscompiled)
    monkeypatch.setattr(self_check, "prove", prove)
    with pytest.raises(DeviceError, match="the stand-in kernel for rms_norm with bfloat16 weights failed"):
        load_tiny(device="cuda")
    with pytest.warns(UserWarning, match="kernel for rms_norm .*; using the CPU"), load_tiny() as model:
        assert model.device == cpu_devices()[0]


def test_a_broken_driver_is_one_line(gpu, monkeypatch):
    def fail():
        raise RuntimeError("Traceback:\nFailed to find C compiler.\n")

    monkeypatch.setattr(device, "current_device", fail)
    with pytest.raises(DeviceError, match=r"^the GPU cannot run samebits' kernels: Failed to find C compiler.$"):
        load_tiny(device="cuda")


def test_no_gpu(request):
    if request.config.getoption("gpu"):
        pytest.skip("there is one")
    with pytest.raises(DeviceError, match="finds no GPU"):
        load_tiny(device="cuda")


def test_without_a_driver_pytorch_is_not_imported():
    code = "import sys, support, samebits.system as s; s.has_gpu_driver = lambda: False; support.load_tiny()"
    assert run_python(f"{code}; print('torch' in sys.modules)") == "False"


def test_running_out_of_memory_names_the_sizes(gpu, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    with load_tiny(config=shape(8, 8, 1, 128), device="cuda") as model:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (100_000, 24e9))
        monkeypatch.setattr(torch, "zeros", full)
        with pytest.raises(
            MemoryLimitError, match="0.262 MB of cached state: 0.1 MB of the stand-in's 24.0 GB is free"
        ):
            model.logits([1])


@pytest.mark.parametrize("case", ["llama bfloat16", "qwen3_moe int4", "gpt2 float32", "bamba int8", "mamba float16"])
def test_a_model_uses_only_binaries_that_the_self_check_ran(case):
    with load_tiny(*case.split(), device="cpu") as model:
        plan = model.runtime.backend.plan
    checked, used = Noting(Tuning()), Noting(Tuning())
    for check in self_check.checks_for(plan, checked, compile=True).values():
        check()
    backend, tables = GpuBackend(plan, used, 512, 8), [PageTable(range(7))] * len(plan.layout.windows)
    for spans, rows in [(1, 1), (1, 5), (1, 20), (1, 400), (3, 1), (200, 1)]:
        backend.run([Span(some_ids(rows), 0, tables, 1, Recurrence())] * spans)
    assert used.variants <= checked.variants


def test_a_large_chunk_size_is_given_room(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "available_memory", lambda: 1_500_000_000)
    for chunk_size, expected in [(512, "cuda"), (16384, cpu_devices()[0])]:
        with load_tiny(config={"intermediate_size": 4096, "num_hidden_layers": 1}, chunk_size=chunk_size) as model:
            assert model.device == expected


@pytest.mark.parametrize("name", ["llama", "qwen3_moe", "bamba"])
def test_activations_stay_within_their_estimate(name):
    with load_tiny(name, device="cpu") as model:
        plan = model.runtime.backend.plan
    backend, tables = GpuBackend(plan, Noting(Tuning()), 2112, 8), [PageTable(range(7))] * len(plan.layout.windows)
    for spans in (1, 2, 4, 8, 16, 32, 33):
        backend.run([Span(some_ids(64), 0, tables, 1, Recurrence())] * spans)
    kept = backend._context.buffers._kept
    used = sum(memory.nbytes for (key, _), memory in kept.items() if key != "blocks")
    assert used <= activation_bytes(plan, 2112) <= 3 * used


def test_the_self_check_always_runs_but_is_rehearsed_once(monkeypatch, tmp_path):
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path))
    runs = []
    monkeypatch.setattr(self_check, "checks_for", lambda *_: {("a case",): lambda: runs.append(1)})
    monkeypatch.setattr(Noting, "rehearse", lambda _, work: work())
    for expected in (2, 3):  # each device is another process's
        prove(None, Noting(Tuning()), True)
        assert len(runs) == expected
