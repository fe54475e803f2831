"""Connects to Ray or starts it, and finds room for copies of a model. Ray is imported only once it is configured."""

import contextlib
import logging
import os
import secrets
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, TypeVar
from unittest import mock

from samebits import system
from samebits.api import checks
from samebits.api.loading import load
from samebits.api.model import Model
from samebits.errors import InputError, SamebitsError, needs_extra

LOCAL = "local"  # Ray's own word for a new one
Result = TypeVar("Result")


@dataclass(frozen=True)
class Copies:
    """Of one model, each in a Ray actor."""

    name: str
    options: dict[str, Any]  # of `load`
    count: int
    resources: dict[str, Any]  # for each

    def load(self) -> Model:
        return load(self.name, **self.options)

    def expecting(self, fingerprint: str) -> "Copies":
        return replace(self, options=self.options | {"expect_fingerprint": fingerprint})

    def inspect(self, look: Callable[[Model], Result]) -> Result:
        """Loads one copy ahead of the others, so this machine needs no room for it and a mistake is reported once."""
        import ray

        def task() -> Result:
            with self.load() as model:
                return look(model)

        return ray.get(ray.remote(**self.resources, max_calls=1)(task).remote())


@contextlib.contextmanager
def copies_on_ray(address: str, count: int | None, name: str, options: dict[str, Any]) -> Iterator[Copies]:
    if not find_spec("ray"):
        raise SamebitsError(needs_extra("--ray", "ray"))
    if "://" in address:
        raise InputError("Ray Data and Serve need the cluster's own HOST:PORT, or auto, and not a Ray Client's address")
    if max(options.get("tensor_parallel", 1), options.get("pipeline_parallel", 1)) > 1:
        raise InputError("each Ray worker holds a whole model, so --ray cannot go with tensor or pipeline parallelism")
    threads = checks.integer("threads", options.get("threads", 1), 1, 1024)
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1")
    with local_ray(max(system.usable_cores(), (count or 1) * threads)) if address == LOCAL else _joined(address):
        import ray

        try:
            yield place([node["Resources"] for node in ray.nodes() if node["Alive"]], count, name, options)
        except ray.exceptions.RayError as error:
            raise _plain(error) from None


@contextlib.contextmanager
def local_ray(cores: int) -> Iterator[None]:
    """On loopback, for this process only: it asks for a token, and its files are in a private folder."""
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on every system, this means loopback and no search for an address
        RAY_USAGE_STATS_ENABLED="0",
        RAY_worker_niceness="0",  # as the command would have without Ray
        RAY_enable_metrics_collection="false",  # only a dashboard would read these two
        RAY_task_events_report_interval_ms="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise SamebitsError("Ray was imported before it could be kept to loopback")
    # Even with the dashboard and usage reports off, its process asks the clouds' metadata addresses where it is.
    no_dashboard = mock.patch.object(node.Node, "start_api_server")
    # The paths of Ray's sockets must be short, which those in macOS's TMPDIR are not.
    short = "/tmp" if os.name == "posix" and len(tempfile.gettempdir()) > 20 else None
    with tempfile.TemporaryDirectory(prefix="ray", dir=short, ignore_cleanup_errors=True) as folder, no_dashboard:
        inner = os.path.join(folder, "r")  # Ray opens its own folder to everyone
        no_tpus = {"TPU": 0}  # describing one would ask a metadata address too
        with _joined(LOCAL, num_cpus=cores, resources=no_tpus, include_dashboard=False, _temp_dir=inner):
            yield


@contextlib.contextmanager
def _joined(address: str, **options: Any) -> Iterator[None]:
    import ray

    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # or each job begins with an error that is none
    try:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (OSError, ValueError, ray.exceptions.RayError) as error:
            raise SamebitsError(f"cannot use Ray at {address}: {error}") from None
        yield
    finally:
        ray.shutdown()


def place(nodes: list[dict[str, float]], count: int | None, name: str, options: dict[str, Any]) -> Copies:
    """With no `count`, there is one for each GPU, or else for each `threads` cores, or else for each machine."""
    gpus, device = sum(int(node.get("GPU", 0)) for node in nodes), options.get("device", "auto")
    on_gpus = device == "cuda" or (device == "auto" and gpus >= (count or 1))
    nodes = [node for node in nodes if node.get("GPU" if on_gpus else "CPU")]
    cores, threads = [int(node.get("CPU", 0)) for node in nodes] or [1], options.get("threads")
    count = count or max(1, gpus if on_gpus else sum(each // threads for each in cores) if threads else len(nodes))

    def fitting(threads: int) -> int:
        return sum(min(int(n.get("CPU", 0)) // threads, int(n["GPU"]) if on_gpus else count) for n in nodes)

    threads = threads or next((each for each in range(max(cores), 1, -1) if fitting(each) >= count), 1)
    if fitting(threads) < count:
        each = f"{threads} CPU" + " and a GPU" * on_gpus
        warnings.warn(
            f"Ray has room for {fitting(threads)} of {count} workers with {each}: waiting for more", stacklevel=1
        )
    chosen = {"threads": threads, "device": "cpu" if device == "auto" and not on_gpus else device}
    return Copies(name, options | chosen, count, {"num_cpus": threads, "num_gpus": int(on_gpus)})


def _plain(error: BaseException) -> SamebitsError:
    """A worker's own error, without Ray's wrapping."""
    cause: Any = error
    while inner := getattr(cause, "cause", None) or cause.__cause__:
        if isinstance(cause := inner, SamebitsError) and not hasattr(cause, "cause"):
            return cause
    return SamebitsError(f"Ray failed: {str(error).strip().splitlines()[-1]}")
