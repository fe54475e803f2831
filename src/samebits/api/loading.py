"""`samebits.load`."""

import contextlib
import inspect
import os
from typing import Any

from samebits import system
from samebits.api import checks, drafters, memory, options, tuned_draft
from samebits.api.lora import adapted
from samebits.api.model import Model
from samebits.api.origin import Recipe
from samebits.api.ranks import join
from samebits.api.runtime import Runtime
from samebits.api.source import Source, open_source
from samebits.api.weights import choose_formats, write_weights
from samebits.backends.choice import choose_home, devices, open_backend
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import KV_DTYPES, Plan
from samebits.checkpoints.adapters import open_adapter
from samebits.drafting.speculation import DEEPEST
from samebits.engine.engine import Engine
from samebits.engine.scheduler import Limits, Scheduler
from samebits.errors import CheckpointError
from samebits.native.float_mode import standard_floats
from samebits.numerics.quantize import LOAD_MODES
from samebits.parallel.backend import Ranks
from samebits.sampling.settings import Settings

OTHER_SPELLINGS = {
    **dict.fromkeys(["load_in_8bit", "load_in_4bit", "quantization", "dtype", "torch_dtype"], "quantize"),
    **dict.fromkeys(["n_threads", "num_threads"], "threads"),
    **dict.fromkeys(["adapter", "adapter_path", "lora_path", "peft_model_id"], "lora"),
    "device_map": "device",
    "use_cache": "cache",
    "tensor_parallel_size": "tensor_parallel",
    **dict.fromkeys(["pipeline_parallel_size", "num_pipeline_ranks"], "pipeline_parallel"),
    **dict.fromkeys(["assistant_model", "draft_model", "speculative_model"], "draft"),
    **dict.fromkeys(["num_assistant_tokens", "num_speculative_tokens", "speculate_k"], "draft_tokens"),
}


@standard_floats()
def load(
    model: str | os.PathLike[str] | Source,
    *,
    revision: str | None = None,
    quantize: str | None = None,
    kv_dtype: str = "float16",
    lora: str | os.PathLike[str] | None = None,
    generation_config: bool = True,
    expect_fingerprint: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    compile: bool = True,
    cache: bool = True,
    prefix_cache: bool = True,
    chunk_size: int | None = None,
    max_batch: int | None = None,
    cache_memory: int | str | None = None,
    draft: Any = "auto",
    draft_tokens: int | None = None,
    tensor_parallel: int | None = None,
    pipeline_parallel: int | None = None,
    **unknown: Any,
) -> Model:
    """Loads a hub id, a folder or a file. No option from `device` on can change a bit of any result."""
    checks.known_names(unknown, list(inspect.signature(load).parameters)[1:-1], OTHER_SPELLINGS)
    checks.choice("quantize", quantize, [None, *LOAD_MODES])
    checks.choice("kv_dtype", kv_dtype, KV_DTYPES)
    checks.choice("device", device, devices())
    switches = {
        "generation_config": generation_config,
        "compile": compile,
        "cache": cache,
        "prefix_cache": prefix_cache,
    }
    for name, value in switches.items():
        checks.flag(name, value)
    asked_threads = None if threads is None else checks.integer("threads", threads, 1, 1024)
    threads = asked_threads or system.usable_cores()
    chunk_size = 512 if chunk_size is None else checks.integer("chunk_size", chunk_size, 1, 1 << 14)
    max_batch = 64 if max_batch is None else checks.integer("max_batch", max_batch, 1, 1 << 12)
    cache_bytes = None if cache_memory is None else memory.read_size("cache_memory", cache_memory)
    draft_tokens = None if draft_tokens is None else checks.integer("draft_tokens", draft_tokens, 1, DEEPEST)
    draft_is_named = drafters.names_a_model(draft)
    by_jacobi = tuned_draft.is_tuned(draft)
    leader = join(tensor_parallel, pipeline_parallel)

    source = model if isinstance(model, Source) else open_source(model, revision)
    defaults = options.checkpoint_defaults(source.generation_config) if generation_config else Settings()
    tensors = {name: source.tensors[name] for name in source.program.shapes}
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
    if quantize in ("bf16", "int4") and (coded := ", ".join(sorted(set(source.program.coded.values())))):
        raise CheckpointError(f'{source.name} is already {coded}: quantize="{quantize}" needs the unquantised model')
    adapter = {} if lora is None else open_adapter(lora, source.program)
    plan = Plan(source.program, choose_formats(source.program, dtypes, quantize), kv_dtype)
    ranks = Ranks(leader, plan, (pipeline_parallel or 1) > 1, asked_threads) if leader else None
    rows = Limits(chunk_size, max_batch, 0, 0).max_rows
    home = ranks.choose_home(plan, device, compile) if ranks else choose_home(plan, device, compile, cache_bytes, rows)
    spare = memory.spare_memory(plan, dtypes, source.name, home)
    with contextlib.ExitStack() as stack:
        if draft_is_named and draft == model:
            draft = drafters.ITSELF
        elif draft_is_named:
            second, tuning = tuned_draft.open_draft(draft, source)
            drafters.require_same_vocabulary(second.name, second.tokenizer, source)
            shared: dict[str, Any] = {"kv_dtype": kv_dtype, "device": device, "threads": threads, "compile": compile}
            shared["lora"] = tuning
            draft = stack.enter_context(load(second, quantize="int8", generation_config=False, draft=None, **shared))
            spare = memory.spare_memory(plan, dtypes, source.name, home)
        elif isinstance(draft, Model):
            drafters.require_same_vocabulary(draft.name, draft.runtime.tokenizer, source)
        drafting = drafters.DraftPlan(draft, draft_tokens, prefix_cache, by_jacobi)
        drafting.reserve(plan, spare - int((cache_bytes or 0) / home.spread), max_batch, home)
        pages = memory.page_budget(plan, int((spare - drafting.bytes) * home.spread), cache_bytes, max_batch)
        limits, workers = Limits(chunk_size, max_batch, *pages, cache, prefix_cache), Workers(threads)
        sizes = rows, limits.pages, compile
        backend = ranks.open_backend(plan, *sizes) if ranks else open_backend(plan, home, workers, *sizes)
        speculate = drafting.open(backend, workers)
    digests = write_weights(backend, tensors | adapted(tensors, adapter, backend), threads)
    engine = Engine(lambda: Scheduler(backend, limits, speculate), workers.close)
    runtime = Runtime(
        backend, engine, source.tokenizer, defaults, source.end_ids, threads, tensors, digests, frozenset(adapter)
    )
    adapter_name = None if lora is None else os.fspath(lora)
    runtime.recipe = Recipe(source.name, source.revision, quantize, kv_dtype, adapter_name, bool(generation_config))
    if expect_fingerprint is not None and (found := runtime.fingerprint()) != expect_fingerprint:
        raise CheckpointError(f"{source.name} has fingerprint {found}, not the expected {expect_fingerprint}")
    return Model(source.name, source.revision, runtime)
