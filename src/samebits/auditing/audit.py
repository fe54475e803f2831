"""`samebits.audit`."""

import contextlib
import dataclasses
import logging
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

from samebits.api import checks
from samebits.api.model import Model
from samebits.auditing import causes, probes
from samebits.auditing.functions import Functions
from samebits.auditing.judging import Judge
from samebits.auditing.report import FAULT, Check, NotRun, Report
from samebits.auditing.subject import Comparison, Ids, Subject, as_array, assumed_noise
from samebits.auditing.texts import TEXTS
from samebits.errors import InputError

logger = logging.getLogger("samebits")
FEWEST_TOKENS, MOST_TOKENS, MOST_PROMPTS = 6, 2048, 64
_RANDOM_LENGTHS = (40, 27, 17)


def audit(
    model: Any,
    second: Callable[[Ids], Any] | None = None,
    *,
    prompts: Any = None,
    tokenizer: Any = None,
    precise: Callable[[Ids], Any] | None = None,
    compile: Any = True,
) -> Report:
    """Audits a live transformers model, or one or two functions from a list of ids to [len(ids), vocabulary] logits.

    `prompts` are lists of ids, or texts if there is a `tokenizer`. `precise` is the functions' model in higher
    precision. `compile` is a backend of torch.compile, True for its default, or False.
    """
    given = [*model] if isinstance(model, tuple | list) else [model]
    given += [] if second is None else [second]
    torch = sys.modules.get("torch")
    with contextlib.ExitStack() as stack:
        subject: Subject
        if torch and isinstance(model, torch.nn.Module) and second is None and precise is None:
            from samebits.auditing.live_model import LiveModel
            from samebits.auditing.untouched import untouched

            stack.enter_context(untouched(model.modules()))
            subject = LiveModel(model, compile)
        else:
            subject = Functions(_functions(given, torch), precise)
            tokenizer = tokenizer or next((each for each in given if isinstance(each, Model)), None)
        return _examine(subject, _prompts(prompts, tokenizer, subject))


def _functions(given: Sequence[Any], torch: Any) -> list[Callable[[Ids], Any]]:
    functions = [each.logits if isinstance(each, Model) else each for each in given]
    if not 1 <= len(functions) <= 2 or not all(map(callable, functions)):
        kinds = " and ".join(type(each).__name__ for each in given) or "nothing"
        raise InputError(f"audit takes a loaded transformers model, or one or two functions of ids, not {kinds}")
    if torch and any(isinstance(each, torch.nn.Module) for each in functions):
        raise InputError("a model is audited alone: to compare it, pass lambda ids: model(torch.tensor([ids]))")
    return functions


def _prompts(given: Any, tokenizer: Any, subject: Subject) -> list[Ids]:
    most = min(subject.context or MOST_TOKENS, MOST_TOKENS)
    if given is None and tokenizer is None:
        draw = random.Random(0)
        given = [[draw.randrange(subject.vocabulary) for _ in range(min(count, most))] for count in _RANDOM_LENGTHS]
    elif given is None:
        given = [tokenizer.encode(text)[:most] for text in TEXTS]
    items = checks.one_or_many(given.tolist() if hasattr(given, "tolist") else given)[0]
    if not 1 <= len(items) <= MOST_PROMPTS:
        raise InputError(f"an audit takes from 1 to {MOST_PROMPTS} prompts, not {len(items):,}")
    prompts = []
    for index, item in enumerate(items):
        if isinstance(item, str) and tokenizer is None:
            raise InputError("prompts that are text need a tokenizer")
        ids = tokenizer.encode(item) if isinstance(item, str) else item.tolist() if hasattr(item, "tolist") else item
        if not isinstance(ids, list | tuple):
            raise InputError(f"prompt {index} must be a text or a list of ids, not {type(item).__name__}")
        if not FEWEST_TOKENS <= len(ids) <= most:
            raise InputError(f"prompt {index} has {len(ids):,} tokens, and needs from {FEWEST_TOKENS} to {most:,}")
        prompts.append([checks.integer(f"an id of prompt {index}", each, 0, subject.vocabulary - 1) for each in ids])
    return prompts


def _examine(subject: Subject, prompts: list[Ids]) -> Report:
    found: list[Check | None] = []
    for ending, function in subject.functions.items():
        try:
            found.append(probes.kept_output(f"kept output{ending}", subject, function, prompts[0]))
        except (RuntimeError, TypeError, LookupError) as error:
            raise InputError(f"{subject.name} fails on a plain call: {_brief(error)}") from error
        found.append(probes.late_rows(f"alignment{ending}", subject, function, prompts[0]))
    logger.info("Measuring the rounding noise")
    try:
        noise = subject.noise(prompts)
        found.append(probes.imprecision(subject, prompts[0]))
    except (RuntimeError, TypeError) as error:  # kernels of the model's own may take only one type
        if isinstance(subject, Functions):
            raise
        logger.warning("the model does not run in higher precision: %s", _brief(error))
        noise = assumed_noise([as_array(subject.functions[""](ids)) for ids in prompts])
    judge = Judge(subject, prompts, noise)
    compared = [_attempt(judge, comparison) for comparison in subject.comparisons()]
    return Report(subject.name, _with_root_cause([*compared, *filter(None, found)]), noise.size, noise.calibration)


def _attempt(judge: Judge, comparison: Comparison) -> Check:
    logger.info("Checking: %s", comparison.name)
    try:
        return judge.check(comparison)
    except NotRun as reason:
        return Check(comparison.name, not_run=str(reason))
    except Exception as error:  # the plain path has run by now
        if comparison.is_compiled and type(error).__module__.startswith("torch._"):  # such as for want of a compiler
            return Check(comparison.name, not_run=_brief(error))
        return Check(comparison.name, FAULT, cause=f"it raises {_brief(error)}")


def _with_root_cause(found: list[Check]) -> list[Check]:
    """What breaks the plain path breaks each comparison with it, whatever that one is meant to test."""
    causes_found = [check.cause for check in found]
    roots = (causes.DROPOUT, causes.STALE, causes.SHIFTED, causes.NO_CAUSAL_MASK)
    root = next((cause for cause in roots if cause in causes_found), None)
    guesses = (
        None,
        causes.NOT_CARRIED,
        causes.MIXED,
        causes.NO_PADDING_MASK,
        causes.COMPILER,
        causes.IMPRECISE,
        *roots,
    )
    return [
        dataclasses.replace(check, cause=root) if root and check.verdict == FAULT and check.cause in guesses else check
        for check in found
    ]


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
