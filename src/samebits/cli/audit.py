"""`samebits audit`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from samebits.cli import terminal
from samebits.cli.options import AsJson
from samebits.errors import InputError, SamebitsError, needs_extra

if TYPE_CHECKING:
    from samebits.auditing.report import Report

FAULT_FOUND = 3  # so that CI can tell it from an audit that could not run
_DTYPES = ("auto", "float32", "bfloat16", "float16")


def audit(
    name: Annotated[
        str | None, Option("--model", "-m", metavar="MODEL", help="A model for transformers to run.")
    ] = None,
    dtype: Annotated[str | None, Option(metavar="|".join(_DTYPES), help="With -m. auto is the checkpoint's.")] = None,
    device: Annotated[str | None, Option(help="With -m: a device of torch, such as cuda.  [default: cpu]")] = None,
    compile: Annotated[bool, Option(help="With -m: also try torch.compile, which may take minutes.")] = True,
    url: Annotated[str | None, Option(help="An OpenAI-compatible server. SAMEBITS_API_KEY holds its key.")] = None,
    served_name: Annotated[str | None, Option(help="With --url: the model to ask for, if it has several.")] = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="With --url: score the replies with this here.")
    ] = None,
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the hub.")] = None,
    prompts: Annotated[
        list[str] | None, Option("--prompt", metavar="TEXT", help="In place of the built-in ones. May be repeated.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw divergence to a .png, .svg or .pdf file.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on rounding too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find whether another stack's outputs differ by rounding or by a fault. A fault gives status 3."""
    if (name is None) == (url is None):
        raise InputError("give either -m MODEL or --url URL")
    others = (
        {"--dtype": dtype, "--device": device} if name is None else {"--against": against, "--served-name": served_name}
    )
    if stray := [option for option, value in others.items() if value is not None]:
        raise InputError(f"{stray[0]} applies only with {'-m' if name is None else '--url'}")
    if plot:
        from samebits.auditing.plot import require_drawable

        require_drawable(plot)
    if name is not None:
        report = _audit_model(name, revision, dtype or "auto", device or "cpu", prompts=prompts, compile=compile)
    else:
        from samebits.auditing.server import TEXTS, audit_server

        key = os.environ.get("SAMEBITS_API_KEY", "").strip()
        report = audit_server(str(url), served_name, key, against, prompts or TEXTS, revision)
    if as_json:
        terminal.write_json(report.to_dict())
    else:
        terminal.write(f"{report}\n")
    if plot:
        report.plot(plot)
    if report.faults or (strict and report.verdict != "identical"):
        raise Exit(FAULT_FOUND)


def _audit_model(name: str, revision: str | None, dtype: str, device: str, **options: Any) -> "Report":
    from samebits.api import checks
    from samebits.auditing.audit import audit as examine

    checks.choice("dtype", dtype, _DTYPES)
    try:
        from samebits.transformers_models import load_tokenizer, load_with_transformers
    except ImportError:
        raise SamebitsError(needs_extra("audit -m", "audit")) from None
    model = load_with_transformers(name, dtype, device, revision)
    return examine(model, tokenizer=load_tokenizer(name, revision), **options)
