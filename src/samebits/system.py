"""Everything that differs between Linux, macOS and Windows."""

import contextlib
import ctypes
import mmap
import os
import platform
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import platformdirs
import psutil

from samebits.errors import MemoryLimitError

HUGE_PAGE = 2 << 20
_ROOT = Path("/")  # where /proc and /sys are


def usable_cores() -> int:
    """Physical cores that this process may keep busy. On Apple silicon, only the performance cores."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "linux":
        topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        siblings = {_read(_ROOT / topology.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
        cores = min([len(siblings), *_cpu_quotas()])
    elif sys.platform == "darwin":
        cores = int.from_bytes(_sysctl("hw.perflevel0.physicalcpu"), sys.byteorder) or cores
    elif sys.platform == "win32":
        cores = min(cores, len(psutil.Process().cpu_affinity()) or cores)
    return max(cores, 1)


def available_memory() -> int:
    """Bytes that this process can still take. Page cache counts as free, since the kernel gives it up."""
    return max(min([psutil.virtual_memory().available, *_memory_headrooms()]), 0)


def has_gpu_driver() -> bool:
    """NVIDIA's, AMD's, or Windows' as Linux sees it. Triton runs only on Linux."""
    return any((_ROOT / "dev" / name).exists() for name in ("nvidiactl", "kfd", "dxg"))


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        # Linux's ru_maxrss starts from the peak of the parent process, so VmHWM is preferred.
        if high_water_mark := _field(_ROOT / "proc/self/status", "VmHWM"):
            return int(high_water_mark.split()[0]) * 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def cache_folder() -> Path:
    """Where compiled kernels are kept. The folder may not exist yet."""
    if override := os.environ.get("SAMEBITS_CACHE"):
        return Path(override).expanduser()
    return platformdirs.user_cache_path("samebits", appauthor=False)


def lock(descriptor: int) -> bool:
    """Claims an open file until it is closed or the process dies. False if another has claimed it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 1 << 40, os.SEEK_SET)  # past the data, since nobody can read a locked byte
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some network file systems have no locks
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def allocate(nbytes: int) -> np.ndarray:
    """Zeroed, page-aligned bytes that take memory only once touched and are copied on write after a fork."""
    huge = sys.platform == "linux" and nbytes >= HUGE_PAGE
    size = nbytes + HUGE_PAGE if huge else max(nbytes, 1)
    try:
        if sys.platform == "win32":
            mapping = mmap.mmap(-1, size)
        else:
            mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError, MemoryError) as error:
        raise MemoryLimitError(f"cannot reserve {nbytes / 1e6:,.0f} MB of memory: {error}") from error
    array = np.frombuffer(mapping, np.uint8)
    start = -array.ctypes.data % HUGE_PAGE if huge else 0
    if sys.platform == "linux" and huge:
        with contextlib.suppress(OSError):  # a kernel without transparent huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE, start, nbytes)
    return array[start : start + nbytes]


def yield_address() -> int:
    """The address of a C function without arguments that offers this core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def after_fork(action: Callable[[], None]) -> None:
    """Runs `action` in every child that this process forks."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def arm_has_dot_product() -> bool:
    """Asks the system, since LLVM does not report this feature on all of them."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(43))  # PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
    elif sys.platform == "darwin":
        return any(_sysctl("hw.optional.arm.FEAT_DotProd"))
    else:
        return bool(ctypes.CDLL(None).getauxval(16) & 1 << 20)  # AT_HWCAP and HWCAP_ASIMDDP


def cpu_name() -> str:
    name = ""
    if sys.platform == "linux":
        name = _field(_ROOT / "proc/cpuinfo", "model name")
    elif sys.platform == "darwin":
        name = _sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode()
    elif sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            name = winreg.QueryValueEx(key, "ProcessorNameString")[0].strip()
    return name or platform.machine()


def _cpu_quotas() -> Iterator[int]:
    """Rounded down: a thread that the quota stops in the middle of a task holds up all the others."""
    for group in _control_groups("cpu"):
        version_1 = [_read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")]
        quota, period = _read(group / "cpu.max").split() or version_1
        if quota.isdigit() and period.isdigit():  # no limit reads "max" or "-1"
            yield int(quota) // int(period)


def _memory_headrooms() -> Iterator[int]:
    for group in _control_groups("memory"):
        for limit_file, usage_file, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.high", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            limit, usage = _read(group / limit_file), _read(group / usage_file)
            if limit.isdigit() and usage.isdigit():
                lists = (f"{prefix}active_file", f"{prefix}inactive_file")
                page_cache = sum(int(_field(group / "memory.stat", name, separator=" ") or 0) for name in lists)
                yield int(limit) - max(int(usage) - page_cache, 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in version 1 and 2. Any of them may set a limit."""
    memberships: dict[str, PurePosixPath] = {}
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        memberships.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for line in _read(_ROOT / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            mounted_group, mount_point = mount.split()[3:5]
            own = memberships.get("" if kind == "cgroup2" else controller)
            inside = own.relative_to(mounted_group) if own and own.is_relative_to(mounted_group) else PurePosixPath()
            for group in (inside, *inside.parents):
                yield _ROOT / mount_point.lstrip("/") / group


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _field(path: Path, name: str, separator: str = ":") -> str:
    for line in _read(path).splitlines():
        key, _, value = line.partition(separator)
        if key.strip() == name:
            return value.strip()
    return ""


def _sysctl(name: str) -> bytes:
    value = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(value))
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]
