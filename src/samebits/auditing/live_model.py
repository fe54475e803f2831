"""Audits a transformers model, through its own forward method."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import transformers

from samebits.auditing import causes
from samebits.auditing.precision import Widened, widened
from samebits.auditing.report import NotRun
from samebits.auditing.subject import Comparison, Ids, Noise, Outputs, Path, Subject, as_array, logits_of, rounding_of
from samebits.auditing.untouched import untouched
from samebits.errors import InputError

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_STEPS = 8  # tokens that are fed one at a time
_PADDING = 7


class LiveModel(Subject):
    def __init__(self, model: Any, compile: Any) -> None:
        core = next((each for each in model.modules() if isinstance(each, transformers.PreTrainedModel)), None)
        if core is None or core.get_output_embeddings() is None or core.config.is_encoder_decoder:
            raise InputError(f"{type(model).__name__} is no causal model of transformers: pass functions of ids")
        self._model, self._device, self._parameters = (
            model,
            core.device,
            inspect.signature(type(core).forward).parameters,
        )
        self._backend = "inductor" if compile is True else compile
        self._wide = torch.float32 if core.dtype.itemsize < 4 else torch.float64
        self.name = f"{core.name_or_path or type(core).__name__} in transformers, {_type_name(core.dtype)}"
        self.vocabulary = core.get_input_embeddings().num_embeddings
        self.context = getattr(core.config, "max_position_embeddings", None)
        self.functions = {"": lambda ids: self._call(model, [ids], use_cache=False)}
        self._modules = {name or type(model).__name__: module for name, module in model.named_modules()}
        stacks = [(name, each) for name, each in self._modules.items() if isinstance(each, torch.nn.ModuleList)]
        name, stack = max(stacks, key=lambda each: sum(1 for _ in each[1].modules()), default=("", ()))
        self.layers = [f"{name}.{index}" for index in range(len(stack))]
        self._passes: list[Outputs] | None = None  # while recording
        self._seen: list[tuple[str, Any, Any]] = []  # in this pass: a module, a copy of its output, and that

    def comparisons(self) -> list[Comparison]:
        def batch(*steps: int, left: int = 0, right: int = 0) -> Path:
            return functools.partial(self._in_batch, steps=steps, left=left, right=right)

        whole, is_training = self._whole, any(module.training for module in self._modules.values())
        return [
            *self.basic_comparisons(whole, randomness=causes.DROPOUT if is_training else causes.STALE),
            Comparison("cache", whole, self._in_steps, causes.NOT_CARRIED),
            Comparison("chunks", whole, self._in_chunks, causes.NOT_CARRIED),
            Comparison("batch", whole, batch(1, 2), causes.MIXED),
            Comparison("isolation", batch(1, 2), batch(3, 4), causes.MIXED),
            Comparison("left padding", whole, batch(1, left=_PADDING), causes.NO_PADDING_MASK),
            Comparison("right padding", whole, batch(1, right=_PADDING), causes.NO_PADDING_MASK),
            Comparison("compile", whole, self._compiled, causes.COMPILER, is_compiled=True),
        ]

    def noise(self, prompts: Sequence[Ids]) -> Noise:
        sizes = []
        for ids in prompts:
            logits = self._whole(ids)
            with self.widened() as mode:
                sizes.append(rounding_of(logits, self._whole(ids)))
        return Noise(max(sizes), _type_name(self._wide), mode.routes)

    @contextlib.contextmanager
    def widened(self) -> Iterator[Widened]:
        with untouched(self._modules.values()), widened(self._wide) as mode:  # no wide value may stay behind
            yield mode

    @contextlib.contextmanager
    def recording(self) -> Iterator[Outputs]:
        outputs: Outputs = {}
        passes: list[Outputs] = []
        outer, self._passes = self._passes, passes
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_passes", outer)
            for name, module in self._modules.items() if outer is None else ():
                stack.enter_context(module.register_forward_hook(functools.partial(self._note, name)))
            yield outputs
        for name in passes[0] if passes else ():
            if len({each[name].shape[1] if name in each else None for each in passes}) == 1:
                outputs[name] = np.concatenate([each[name] for each in passes])

    def owner(self, call: Callable[[], Any]) -> str | None:
        self._seen.clear()
        with self.recording():
            memory = logits_of(call()).untyped_storage().data_ptr()
        return next((name for name, _, output in self._seen if output.untyped_storage().data_ptr() == memory), None)

    def _note(self, name: str, module: Any, inputs: Any, output: Any) -> None:
        if isinstance(output, dict):
            output = output.get("logits", output.get("last_hidden_state"))
        output = output[0] if isinstance(output, tuple) and output else output
        if isinstance(output, torch.Tensor) and output.is_floating_point() and output.ndim == 3:
            self._seen.append((name, output.clone(), output))

    def _call(self, model: Any, rows: list[Ids], **inputs: Any) -> Any:
        with torch.no_grad():
            return model(input_ids=torch.tensor(rows, device=self._device), **inputs)

    def _read(self, model: Any, rows: list[Ids], own: slice = slice(None), **inputs: Any) -> tuple[np.ndarray, Any]:
        """The logits of the last row's `own` positions, and the whole result."""
        self._seen.clear()
        result = self._call(model, rows, **inputs)
        if self._passes is not None:
            outputs, calls = {}, Counter[str]()
            for name, output, _ in self._seen:
                calls[name] += 1
                if output.shape[:2] == (len(rows), len(rows[0])):
                    outputs[name if calls[name] == 1 else f"{name} (call {calls[name]})"] = as_array(output[-1, own])
            self._passes.append(outputs)
        return as_array(logits_of(result)[-1, own]), result

    def _whole(self, ids: Ids) -> np.ndarray:
        return self._read(self._model, [ids], use_cache=False)[0]

    def _in_steps(self, ids: Ids) -> np.ndarray:
        return self._with_cache(ids, range(max(len(ids) - _STEPS, 2), len(ids)))

    def _in_chunks(self, ids: Ids) -> np.ndarray:
        return self._with_cache(ids, [len(ids) // 3, len(ids) // 3 + 2])

    def _with_cache(self, ids: Ids, cuts: Sequence[int]) -> np.ndarray:
        pieces, inputs = [], dict[str, Any]()
        for start, stop in pairwise([0, *cuts, len(ids)]):
            positions = torch.arange(start, stop, device=self._device)
            as_generate_does = {"cache_position": positions, "position_ids": positions[None]}
            inputs |= {name: value for name, value in as_generate_does.items() if name in self._parameters}
            logits, result = self._read(self._model, [ids[start:stop]], use_cache=True, **inputs)
            pieces.append(logits)
            found = (name for name in _CACHE_NAMES if isinstance(result, dict) and result.get(name) is not None)
            if not (name := next(found, None)):
                raise NotRun("the model returns no cache")
            inputs[next((each for each in _CACHE_NAMES if each in self._parameters), name)] = result[name]
        return np.concatenate(pieces)

    def _in_batch(self, ids: Ids, steps: Sequence[int], left: int, right: int) -> np.ndarray:
        if self.context:
            left, right = (min(each, self.context - len(ids)) for each in (left, right))
        padded = [0] * left + ids + [0] * right
        rows = [*(self.others(padded, step) for step in steps), padded]
        mask = torch.ones(len(rows), len(padded), dtype=torch.long, device=self._device)
        mask[-1, :left] = mask[-1, left + len(ids) :] = 0
        inputs = {"attention_mask": mask}
        if "position_ids" in self._parameters:  # as generate makes them
            inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
        return self._read(self._model, rows, slice(left, left + len(ids)), use_cache=False, **inputs)[0]

    def _compiled(self, ids: Ids) -> np.ndarray:
        if not self._backend:
            raise NotRun("it was turned off")
        # Past its limit torch silently runs eagerly, and by default it would not notice the hooks that record.
        with torch._dynamo.config.patch(recompile_limit=256, skip_nnmodule_hook_guards=False):
            compiled = torch.compile(lambda **inputs: self._model(**inputs), backend=self._backend, dynamic=False)
            return self._read(compiled, [ids], use_cache=False)[0]


def _type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
