"""`samebits.replay`."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from samebits.api.model import Model
from samebits.api.ordered import map_in_order
from samebits.api.runtime import Runtime
from samebits.errors import InputError, NonFiniteError
from samebits.native.float_mode import standard_floats
from samebits.replaying import models
from samebits.replaying.claims import Claim, Claims
from samebits.replaying.tokens import first_mismatch
from samebits.replaying.verdict import Mismatch, Verdict

logger = logging.getLogger("samebits")


def replay(result: Any, model: Any = None, **load_options: Any) -> Verdict:
    """Checks a result, a server's response, their JSON data, a list of them, or a file of them.

    `model` is a loaded model or a name. By default, each result's own is loaded as the result says.
    """
    if isinstance(model, Model) and load_options:
        raise InputError(f"{min(load_options)} cannot be applied to a model that is already loaded")
    if isinstance(result, str | os.PathLike) and os.path.isfile(result):
        collections.deque(Claims(result), maxlen=0)  # a bad last line must not undo an hour's work
    claims, count, mismatches = Claims(result), 0, []
    for mismatch in _outcomes(claims, model, load_options):
        count += 1
        mismatches += [mismatch] if mismatch else []
        logger.info("Replaying result %d", count)
    if not count:
        raise InputError("there is no result to replay" + (", only error rows" if claims.error_rows else ""))
    return Verdict(count, mismatches, claims.error_rows)


def _outcomes(claims: Claims, model: Any, load_options: dict[str, Any]) -> Iterator[Mismatch | None]:
    for recipe, group in groupby(claims, lambda claim: models.recipe_of(claim.record)):
        is_loaded = isinstance(model, Model)
        with contextlib.nullcontext(model) if is_loaded else models.load_for(recipe, model, load_options) as loaded:
            runtime = loaded.runtime
            yield from map_in_order(runtime, partial(_check, runtime), group, lambda claim: len(str(claim)))


@standard_floats()
def _check(runtime: Runtime, claim: Claim) -> Mismatch | None:
    if message := models.difference(claim.record, runtime.origin()):
        return Mismatch("model", message, where=claim.where)
    try:
        mismatch = first_mismatch(runtime, claim)
    except (InputError, NonFiniteError) as error:
        mismatch = Mismatch("result", f"the model cannot have given this result: {error}")
    return mismatch and dataclasses.replace(mismatch, where=claim.where)
