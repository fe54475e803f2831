"""Lists the commands, and turns a user's mistake into one line and an exit status."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from samebits.cli import terminal, usage
from samebits.cli.audit import audit
from samebits.cli.batch import batch
from samebits.cli.bench import bench
from samebits.cli.chat import chat
from samebits.cli.eval import eval
from samebits.cli.generate import generate
from samebits.cli.groups import with_option_groups
from samebits.cli.options import with_ray_address
from samebits.cli.quantize import quantize
from samebits.cli.replay import replay
from samebits.cli.score import score
from samebits.cli.serve import serve
from samebits.cli.train_jacobi import train_jacobi
from samebits.cli.verify import verify
from samebits.errors import SamebitsError
from samebits.version import VERSION

FAILED, BAD_USAGE = 1, 2

app = typer.Typer(
    help="LLM inference in which the model, the input and the seed decide the output, bit for bit.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (chat, generate, score, serve, batch, replay, quantize, eval, verify, bench, audit, train_jacobi):
    app.command()(with_option_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        terminal.write(f"samebits {VERSION}\n")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    # Passing the arguments on explicitly keeps typer from expanding a question's ? and * as file names on Windows.
    arguments = with_ray_address(sys.argv[1:] if arguments is None else arguments)
    with terminal.session():
        try:
            return typer.main.get_command(app).main(arguments or ["--help"], "samebits", standalone_mode=False) or 0
        except typer.TyperException as error:
            terminal.error(usage.explain(error))
            return BAD_USAGE
        except SamebitsError as error:
            terminal.error(str(error))
        except OSError as error:
            terminal.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return FAILED
