import ctypes
import mmap
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from samebits import system
from samebits.errors import MemoryLimitError

MB = 1 << 20
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n0::/",
    "proc/self/mountinfo": (
        "37 36 0:33 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "40 36 0:36 /docker/abc /sys/fs/cgroup/memory rw shared:4 - cgroup cgroup rw,memory"
    ),
}
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/job",
    "proc/self/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n46 1 0:42 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A Linux machine with 8 cores of 2 threads and 1,000 MB free. Call it to add files under /proc and /sys."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    write({f"sys/devices/system/cpu/cpu{i}/topology/thread_siblings_list": f"{i % 8},{i % 8 + 8}" for i in range(16)})
    monkeypatch.setattr(system, "_ROOT", tmp_path)
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000 * MB))
    return write


@pytest.mark.parametrize(("allowed", "cores"), [(range(16), 8), ([0, 8], 1), ([0, 1, 2, 8], 3)])
def test_cores_are_physical_and_follow_affinity(machine, monkeypatch, allowed, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    assert system.usable_cores() == cores


@pytest.mark.parametrize(("quota", "cores"), [(-1, 8), (250000, 2), (50000, 1), (6400000, 8)])
def test_cores_follow_a_version_1_quota(machine, quota, cores):
    group = "sys/fs/cgroup/cpu,cpuacct"
    machine({**VERSION_1, f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100000})
    assert system.usable_cores() == cores


def test_cores_follow_the_quota_of_a_parent_group(machine):
    machine({**VERSION_2, "sys/fs/cgroup/pod/job/cpu.max": "max 100000", "sys/fs/cgroup/pod/cpu.max": "300000 100000"})
    assert system.usable_cores() == 3


def test_page_cache_counts_as_free_under_a_version_1_limit(machine):
    machine(VERSION_1)
    files = {
        "limit_in_bytes": 500 * MB,
        "usage_in_bytes": 450 * MB,
        "stat": f"active_file 1\ntotal_active_file {100 * MB}\ntotal_inactive_file {200 * MB}",
    }
    machine({f"sys/fs/cgroup/memory/memory.{name}": text for name, text in files.items()})
    assert system.available_memory() == 350 * MB


@pytest.mark.parametrize(("limit", "available"), [("max", 1000), (500 * MB, 350), (100 * MB, 0), (5000 * MB, 1000)])
def test_page_cache_counts_as_free_under_a_version_2_limit(machine, limit, available):
    machine(VERSION_2)
    files = {"max": limit, "current": 450 * MB, "stat": f"active_file {100 * MB}\ninactive_file {200 * MB}"}
    machine({f"sys/fs/cgroup/pod/job/memory.{name}": text for name, text in files.items()})
    assert system.available_memory() == available * MB


def test_cpu_name(machine):
    machine({"proc/cpuinfo": "model\t\t: 17\nmodel name\t: AMD EPYC 9654"})
    assert system.cpu_name() == "AMD EPYC 9654"


def test_cache_folder_can_be_overridden(monkeypatch, tmp_path):
    monkeypatch.delenv("SAMEBITS_CACHE", raising=False)
    assert "samebits" in system.cache_folder().parts
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path))
    assert system.cache_folder() == tmp_path


@pytest.mark.parametrize("size", [0, 1, 5000, 2 * MB, 3 * MB + 1])
def test_allocations_are_zeroed_aligned_and_writable(size):
    array = system.allocate(size)
    assert array.shape == (size,) and array.dtype == "uint8" and array.flags.writeable and not array.any()
    assert array.ctypes.data % (2 * MB if size >= 2 * MB and sys.platform == "linux" else mmap.PAGESIZE) == 0


def test_an_impossible_allocation_is_a_memory_limit_error():
    with pytest.raises(MemoryLimitError, match="MB"):
        system.allocate(1 << 60)


def run_in_new_process(code):
    command = [sys.executable, "-c", f"import os; from samebits.system import *\n{code}"]
    return [int(word) for word in subprocess.check_output(command).split()]


def test_memory_is_taken_when_touched_and_the_peak_remembers_it():
    start, reserved, freed = run_in_new_process(
        "print(peak_memory()); a = allocate(256 << 20); print(peak_memory())\n"
        "a[: 64 << 20] = 1; del a; print(peak_memory())"
    )
    assert reserved - start < 16 * MB
    assert 48 * MB < freed - start < 96 * MB


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_writes_to_its_own_copy():
    code = "a = allocate(10); a[0] = 7\nif not os.fork(): a[0] = 9; os._exit(0)\nos.wait(); print(a[0])"
    assert run_in_new_process(code) == [7]


def test_the_yield_address_can_be_called():
    assert ctypes.CFUNCTYPE(ctypes.c_int)(system.yield_address())() in (0, 1)
