"""`samebits verify`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from samebits.cli import inputs, terminal
from samebits.cli.groups import given
from samebits.cli.options import MODEL_OPTION, AsJson, ModelOptions, TextFile
from samebits.errors import InputError

if TYPE_CHECKING:
    from samebits.tools.verify import Report

_DIGITS_SHOWN = 12


def verify(
    loading: ModelOptions,
    prompt: Annotated[str | None, Argument(help="With -m: a prompt to use in place of the built-in one.")] = None,
    file: TextFile = None,
    name: Annotated[str | None, MODEL_OPTION] = None,
    as_json: AsJson = False,
) -> None:
    """Check that every path on this machine gives the same bits.

    With no model, it checks a built-in tiny one and downloads nothing.
    """
    from samebits.api.source import open_source, tiny_source
    from samebits.tools.verify import verify_model

    if name is None and (prompt is not None or file is not None):
        raise InputError("the argument of verify is a prompt, and a prompt needs a model: name it with -m")
    text = None if prompt is None and file is None else inputs.read_text(prompt, file)
    source = tiny_source() if name is None else open_source(name, loading.revision)
    report = verify_model(source, given(loading), text, lambda path: terminal.progress(f"Checking: {path}"))
    if as_json:
        terminal.write_json(report.to_dict())
    else:
        _show(report)
    if failures := report.failures:
        first = failures[0]
        terminal.error(f"{len(failures)} of {len(report.rows)} paths failed; first, {first.name}: {first.problem}")
        raise Exit(1)
    terminal.note(f"All {sum(not row.not_run for row in report.rows)} paths give the same bits.")


def _show(report: "Report") -> None:
    terminal.write(f"{report.model}, fingerprint {report.fingerprint}\n")
    table = [["path", "device", "tokens", "greedy", "sampled", "result"]]
    for row in report.rows:
        digests = [row.digests.get(mode, "-")[:_DIGITS_SHOWN] for mode in ("greedy", "sampled")]
        verdict = f"FAILED: {row.problem}" if row.problem else "baseline" if row.is_baseline else "same"
        verdict = f"not run: {row.not_run}" if row.not_run else verdict
        table.append([row.name, row.device or "-", f"{row.prompt_tokens}+{row.new_tokens}", *digests, verdict])
    terminal.write_table(table, right_aligned=(2,))
