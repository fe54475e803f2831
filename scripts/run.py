"""Runs one of the project's tools from .venv, first installing what that tool needs. Only Python is required."""

import os
import signal
import subprocess
import sys
from pathlib import Path

TOOLS = ("samebits", "python", "pip", "pytest", "ruff", "mypy")
# By tool, or by a command that cannot run without its extra. `pip` here installs the others into .venv.
EXTRAS = {
    "pytest": "test",
    "ruff": "lint",
    "mypy": "lint",
    "samebits serve": "server",
    "samebits train-jacobi": "train",
}
ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
WINDOWS = sys.platform == "win32"


def program(name: str) -> Path:
    return VENV / "Scripts" / f"{name}.exe" if WINDOWS else VENV / "bin" / name


def install(extra: str | None) -> None:
    wanted = f"samebits[{extra}]" if extra else "samebits"
    project = (ROOT / "pyproject.toml").read_bytes()
    installed_from = VENV / f"installed-{wanted}.toml"
    if installed_from.exists() and installed_from.read_bytes() == project:
        return
    print(f"Installing {wanted} into {VENV}, once ...", file=sys.stderr, flush=True)
    # As a command, venv explains its own failures, such as the package that Debian leaves out.
    if not program("pip").exists() and subprocess.call([sys.executable, "-m", "venv", VENV], stdout=sys.stderr):
        sys.exit(f"error: Python could not make {VENV}; its messages are above")
    pip = [program("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    target = f".[{extra}]" if extra else "."
    if subprocess.call([*pip, "--editable", target], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit("error: pip could not install the project; its messages are above")
    installed_from.write_bytes(project)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"error: samebits needs Python 3.11 or newer, and this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in TOOLS:
        sys.exit(f"usage: {sys.argv[0]} {'|'.join(TOOLS)} [arguments]")
    install(EXTRAS.get(" ".join(sys.argv[1:3])) or EXTRAS.get(sys.argv[1]))
    command = [str(program(sys.argv[1])), *sys.argv[2:]]
    if WINDOWS:  # which cannot replace a process, so this one waits and leaves Ctrl-C to the tool
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
