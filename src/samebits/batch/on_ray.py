"""Batch rows on Ray Data."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from samebits.api import loading
from samebits.api.model import Model
from samebits.batch.worker import BatchWorker, Json
from samebits.cluster import Copies
from samebits.errors import CheckpointError, InputError, SamebitsError

# Ray Data takes no stream, so a longer input is run in parts, and each part starts its workers anew.
_PART_ROWS, _PART_CHARACTERS = 1 << 18, 1 << 28
_BLOCKS_IN_A_BATCH = 4  # a worker runs one more than this at once, so a long reply does not leave its batch empty


class RayWorker:
    """For `Dataset.map_batches`. From the columns `line`, a number, and `row`, JSON text, it adds `result`, JSON text.

    `load` holds the options of `samebits.load`, and `options` are those of BatchWorker.
    """

    def __init__(self, model: str, fingerprint: str, load: Mapping[str, Any] | None = None, **options: Any) -> None:
        self._worker: BatchWorker | SamebitsError
        try:
            if not fingerprint:
                raise InputError("a RayWorker needs the fingerprint that every worker must have")
            loaded = loading.load(model, **{**(load or {}), "expect_fingerprint": fingerprint})
            self._worker = self._checked(BatchWorker(loaded, **options))
        except SamebitsError as error:  # Ray would report only that an actor died
            self._worker = error

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(self._worker, SamebitsError):
            raise self._worker
        if "line" not in batch or "row" not in batch or np.asarray(batch["line"]).dtype.kind not in "iu":
            raise InputError("a RayWorker needs the columns line, a whole number, and row, the row's JSON text")
        rows = zip(map(int, batch["line"]), self._rows(batch["row"]), strict=True)
        return {**batch, "result": np.array([json.dumps(result) for result in self._worker.map(rows)], object)}

    def _checked(self, worker: BatchWorker) -> BatchWorker:
        return worker

    def _rows(self, column: Iterable[Any]) -> Iterable[Any]:
        return column


class _JobWorker(RayWorker):
    def __init__(self, job: Json, *arguments: Any, **options: Any) -> None:
        self._job = job
        super().__init__(*arguments, **options)

    def _checked(self, worker: BatchWorker) -> BatchWorker:
        if worker.job != self._job:
            raise CheckpointError("a worker has another revision of the model or another version of samebits")
        return worker

    def _rows(self, column: Iterable[Any]) -> Iterable[Any]:
        return map(json.loads, column)


class RayJob:
    """Gives the rows that one BatchWorker would."""

    def __init__(self, copies: Copies, **options: Any) -> None:
        def look(model: Model) -> tuple[Json, float, str, int]:
            worker, limits = BatchWorker(model, **options), model.runtime.engine.scheduler.limits
            return worker.job, worker.default_temperature, model.fingerprint, limits.max_batch

        self._copies, self._options = copies, options
        self.job, self.default_temperature, self._fingerprint, self._max_batch = copies.inspect(look)

    def map(self, rows: Iterable[tuple[int, str]]) -> Iterator[Json]:
        part, characters = [], 0
        for line, text in rows:
            part.append((line, json.dumps(text)))  # quoted, since a line that is not UTF-8 must reach its worker too
            characters += len(text)
            if len(part) >= _PART_ROWS or characters >= _PART_CHARACTERS:
                yield from self._run(part)
                part, characters = [], 0
        yield from self._run(part) if part else ()

    def _run(self, part: list[tuple[int, str]]) -> Iterator[Json]:
        import pyarrow
        import ray.data

        context, copies, at_once = ray.data.DataContext.get_current(), self._copies, _BLOCKS_IN_A_BATCH + 1
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        context.raise_original_map_exception = True
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        workers = min(copies.count, len(part))
        size = max(1, min(self._max_batch // _BLOCKS_IN_A_BATCH, len(part) // (workers * at_once)))
        table = pyarrow.table(dict(zip(("line", "row"), zip(*part, strict=True), strict=True)))
        blocks = [table.take(list(range(first, min(first + size, len(part))))) for first in range(0, len(part), size)]
        results = ray.data.from_blocks(blocks).map_batches(
            _JobWorker,
            fn_constructor_args=(self.job, copies.name, self._fingerprint, copies.options),
            fn_constructor_kwargs=self._options,
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(
                size=workers,
                max_tasks_in_flight_per_actor=at_once,
                max_concurrent_calls_per_actor=at_once,
                enable_true_multi_threading=True,
            ),
            **copies.resources,
        )
        for block in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(json.loads, block["result"])
