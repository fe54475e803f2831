"""`samebits eval --tasks`."""

import contextlib
import importlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from samebits.cli import terminal
from samebits.cli.options import json_object
from samebits.errors import InputError, SamebitsError

if TYPE_CHECKING:
    from samebits.api.model import Model


@dataclass(frozen=True)
class TaskOptions:
    """Made before the model is loaded, so that no long run ends in an output that cannot be written."""

    tasks: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="lm-eval tasks, patterns or YAML files, separated by commas. May be repeated."),
    ] = None
    include_path: Annotated[
        list[Path] | None, Option(exists=True, file_okay=False, help="A folder of your own tasks. May be repeated.")
    ] = None
    num_fewshot: Annotated[int | None, Option(min=0, help="Solved examples before each question.")] = None
    limit: Annotated[int | None, Option(min=1, help="Run only this many questions of each task.")] = None
    max_length: Annotated[
        int | None, Option(help="Requests over this many tokens lose their start. By default, none may.")
    ] = None
    apply_chat_template: Annotated[bool, Option("--apply-chat-template", help="Put each question as a chat.")] = False
    system_instruction: Annotated[str | None, Option(help="Text that comes before each task's prompt.")] = None
    gen_kwargs: Annotated[
        Any, Option(parser=json_object, metavar="JSON", help="Replaces options of generation tasks.")
    ] = None
    seed: Annotated[int, Option(help="For tasks that sample their replies.")] = 0
    confirm_run_unsafe_code: Annotated[
        bool, Option("--confirm-run-unsafe-code", help="Allow tasks that run code written by the model.")
    ] = False
    output: Annotated[
        Path | None, Option("--output", "-o", help="A new JSON file for the results, with every sample.")
    ] = None

    def __post_init__(self) -> None:
        if self.tasks:
            importlib.import_module("samebits.lm_eval")  # names the extra if that is missing
        if self.output:
            self.output.touch(exist_ok=False)
            self.output.unlink()


def run_tasks(model: "Model", options: TaskOptions, as_json: bool) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # the harness and its tasks print their progress
        results = _evaluate(model, options)
    from lm_eval.utils import handle_non_serializable, make_table

    as_text = json.dumps(results, default=handle_non_serializable)
    if options.output:
        options.output.write_text(as_text + "\n", encoding="utf-8")
    if as_json:
        terminal.write_json({name: value for name, value in json.loads(as_text).items() if name != "samples"})
    else:
        terminal.write("\n".join(make_table(results, part) for part in ("results", "groups") if results.get(part)))


def _evaluate(model: "Model", options: TaskOptions) -> dict[str, Any]:
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    from samebits.lm_eval import SamebitsLM

    try:
        names = [name.strip() for given in options.tasks or [] for name in given.split(",") if name.strip()]
        manager = TaskManager(include_path=options.include_path, include_defaults=False)
        if not set(names) <= set(manager.all_subtasks):  # listing the harness's own tasks takes ten seconds
            manager = TaskManager(include_path=options.include_path)
        return simple_evaluate(
            SamebitsLM(model, max_length=options.max_length, seed=options.seed),
            tasks=list(dict.fromkeys(task for name in names for task in _matching(manager, name))),
            task_manager=manager,
            num_fewshot=options.num_fewshot,
            limit=options.limit,
            apply_chat_template=options.apply_chat_template,
            system_instruction=options.system_instruction,
            gen_kwargs=options.gen_kwargs,
            confirm_run_unsafe_code=options.confirm_run_unsafe_code,
            log_samples=options.output is not None,
            torch_random_seed=None,  # or PyTorch is imported, for nothing
        )
    except SamebitsError:
        raise
    except Exception as error:  # a task is a user's files and code, and can raise anything
        raise InputError(f"lm-eval stopped with {type(error).__name__}: {error}") from error


def _matching(manager: Any, name: str) -> list[str]:
    found = manager.match_tasks([name]) or ([name] if Path(name).is_file() else [])
    if not found:
        raise InputError(f"there is no task {name}: `lm-eval ls tasks` lists them, and --include-path adds your own")
    return found
