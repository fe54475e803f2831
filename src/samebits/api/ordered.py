"""Keeps a model's batch full from a stream of inputs, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from samebits.api.runtime import Runtime

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 256
_AHEAD_PER_THREAD = 8  # so that one long reply does not leave the batch empty behind it
_MOST_BYTES_AHEAD = 64 << 20


def map_in_order(
    runtime: Runtime, work: Callable[[Item], Result], items: Iterable[Item], size: Callable[[Item], int]
) -> Iterator[Result]:
    """`work` waits for the model, so its calls share passes. `size` is about how many bytes an item holds."""
    threads = min(runtime.engine.scheduler.limits.max_batch, _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, "samebits-row")
    pending: deque[tuple[Future[Result], int]] = deque()
    held = 0
    try:
        for item in items:
            pending.append((pool.submit(work, item), size(item)))
            held += pending[-1][1]
            while pending and (
                pending[0][0].done() or len(pending) >= threads * _AHEAD_PER_THREAD or held > _MOST_BYTES_AHEAD
            ):
                oldest, freed = pending.popleft()
                held -= freed
                yield oldest.result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
