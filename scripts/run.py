"""Runs one of the project's tools from .venv, first installing what that tool needs. Only Python is required."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

EXTRAS = {"samebits": "", "pytest": "[test]", "ruff": "[lint]", "mypy": "[lint]"}
ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
WINDOWS = sys.platform == "win32"


def program(name: str) -> Path:
    return VENV / "Scripts" / f"{name}.exe" if WINDOWS else VENV / "bin" / name


def install(tool: str) -> None:
    project = (ROOT / "pyproject.toml").read_bytes()
    installed_from = VENV / f"installed-for-{tool}.toml"
    if installed_from.exists() and installed_from.read_bytes() == project:
        return
    print(f"Installing what {tool} needs into {VENV}, once ...", file=sys.stderr, flush=True)
    if not program("pip").exists():
        venv.create(VENV, with_pip=True, symlinks=not WINDOWS)
    pip = [program("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "--editable", f".{EXTRAS[tool]}"], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit("error: pip could not install the project; its messages are above")
    installed_from.write_bytes(project)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"error: samebits needs Python 3.11 or newer, and this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in EXTRAS:
        sys.exit(f"usage: {sys.argv[0]} {'|'.join(EXTRAS)} [arguments]")
    install(sys.argv[1])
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
