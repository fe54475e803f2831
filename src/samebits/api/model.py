"""A loaded model. Every method may be called from several threads at once."""

import datetime
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from samebits import system
from samebits.api import checks, generating, prompts, scoring, weights
from samebits.api.cursor import Cursor
from samebits.api.lora import adapted
from samebits.api.runtime import Runtime
from samebits.api.updates import checked_updates
from samebits.backends.interface import PassResult
from samebits.checkpoints.adapters import open_adapter
from samebits.engine.jobs import ReadJob
from samebits.errors import InputError, MemoryLimitError, SamebitsError, describe_size
from samebits.native.float_mode import standard_floats


class Model:
    def __init__(self, name: str, revision: str | None, runtime: Runtime) -> None:
        self.name, self.revision, self.device = name, revision, runtime.backend.name
        self.context_length, self.vocabulary_size = runtime.program.context, runtime.program.vocabulary
        self.end_token_ids = runtime.end_ids
        self._runtime: Runtime | None = runtime
        weakref.finalize(self, runtime.engine.stop)

    @property
    def runtime(self) -> Runtime:
        """The working parts, for samebits' own commands. Not a stable interface."""
        if self._runtime is None:
            raise SamebitsError("the model is closed")
        return self._runtime

    @property
    @standard_floats()
    def fingerprint(self) -> str:
        return self.runtime.fingerprint()

    def encode(self, text: str, bos: bool | Literal["auto"] = "auto") -> list[int]:
        return self.runtime.tokenizer.encode(text, bos)

    def decode(self, ids: Sequence[int]) -> str:
        return self.runtime.tokenizer.decode(self.runtime.ids("ids", ids))

    @standard_floats()
    def generate(self, prompt: Any, *, suffix: str | None = None, **options: Any) -> Any:
        """Continues a text or a list of ids, giving an Output. A list of prompts gives a list, as does n > 1.

        With a `suffix`, a code model writes what lies between the two.
        """
        runtime, (items, many) = self.runtime, checks.one_or_many(prompt)
        ids = prompts.for_texts(runtime, items, many, suffix, options)
        return generating.generate(self, runtime, ids, many, False, options)

    @standard_floats()
    def chat(
        self,
        messages: Any,
        tools: Sequence[Mapping[str, Any]] | None = None,
        date: datetime.date | str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Any:
        """Replies to a list of messages, or to one question. A list of conversations gives a list."""
        runtime, (conversations, many) = self.runtime, checks.one_or_many(messages)
        ids = [prompts.for_chat(runtime, each, tools, date, template_kwargs) for each in conversations]
        return generating.generate(self, runtime, ids, many, True, options)

    @standard_floats()
    def score(self, text: Any, context: Any = None, bos: bool | Literal["auto"] = "auto", top_logprobs: int = 0) -> Any:
        """The log-prob of each token of a text or a list of ids, as a Score. A list of them gives a list."""
        return scoring.score(self.runtime, text, context, bos, top_logprobs)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """float32 [len(ids), vocabulary]"""
        return self._read_all(ids, (self.vocabulary_size,), hidden=False)

    def hidden_states(self, ids: Sequence[int]) -> np.ndarray:
        """float32 [layers + 1, len(ids), width]: the embeddings, then each layer's output, the last one normalised."""
        program = self.runtime.program
        return self._read_all(ids, (len(program.taps), program.hidden_width), hidden=True)

    def cursor(self) -> Cursor:
        return Cursor(lambda: self.runtime)

    @standard_floats()
    def update_weights(self, named_arrays: Any) -> None:
        """Replaces weights in place, by their checkpoint names. Earlier requests finish on the old weights."""
        runtime = self.runtime
        tensors = checked_updates(
            named_arrays, runtime.program, {name: t.dtype for name, t in runtime.checkpoint.items()}
        )

        def change() -> None:
            runtime.digests = runtime.digests | weights.write_weights(runtime.backend, tensors, runtime.threads)
            runtime.updated |= tensors.keys()

        runtime.engine.change_model(change)

    @standard_floats()
    def set_lora(self, lora: Any) -> None:
        """Swaps the adapter, or removes it if given None. Earlier requests finish with the old one."""
        runtime = self.runtime
        adapter = {} if lora is None else open_adapter(lora, runtime.program)
        merged = adapted(runtime.checkpoint, adapter, runtime.backend)

        def change() -> None:
            originals = {name: runtime.checkpoint[name] for name in runtime.adapted | merged.keys()}
            if lost := originals.keys() & runtime.updated:
                raise InputError(f"swapping the adapter would undo update_weights for {min(lost)}")
            for tensor in originals.values():  # fails if the checkpoint has changed on disk
                tensor.read(tensor.shape[0] - 1, tensor.shape[0])
            try:
                runtime.digests = runtime.digests | weights.write_weights(
                    runtime.backend, originals | merged, runtime.threads
                )
            except Exception:
                self.close()  # half of the weights are new
                raise
            runtime.adapted = frozenset(merged)
            runtime.recipe = replace(runtime.recipe, lora=None if lora is None else os.fspath(lora))

        runtime.engine.change_model(change)

    def close(self) -> None:
        """Ends unfinished requests with an error, and gives back the threads and the memory."""
        runtime, self._runtime = self._runtime, None
        if runtime:
            runtime.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<samebits.Model {self.name} on {self.device}>"

    def _read_all(self, ids: Sequence[int], row_shape: tuple[int, ...], hidden: bool) -> np.ndarray:
        runtime = self.runtime
        tokens = runtime.ids("ids", ids)
        runtime.require_fit("ids", tokens)
        size, available = 4 * len(tokens) * int(np.prod(row_shape)), system.available_memory()
        if size > available:
            raise MemoryLimitError(
                f"the result would take {describe_size(size)}, but {describe_size(available)} is available"
            )
        found = np.empty((*row_shape[:-1], len(tokens), row_shape[-1]), np.float32)

        def read(result: PassResult, row: int, position: int) -> None:
            found[..., position, :] = (
                result.hidden[:, row] if hidden and result.hidden is not None else result.logits[row]
            )

        runtime.engine.run_one(ReadJob(tokens, 0, read, wants_hidden=hidden))
        return found
