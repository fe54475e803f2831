"""scripts/run.py, in a checkout whose .venv holds programs that only say how they were called."""

import shutil
import subprocess
import sys

import pytest
from docs.pages import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the programs are shell scripts")


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").write_text("first")
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("python", "pip", "samebits"):
        (programs / name).write_text(f'#!/bin/sh\nprintf "%s|" {name} "$@"\ntest ! -e {name}-fails\n')
        (programs / name).chmod(0o755)
    command = [sys.executable, tmp_path / "scripts/run.py"]
    return lambda *arguments: subprocess.run([*command, *arguments], capture_output=True, text=True)


def test_what_a_command_needs_is_installed_once(run, tmp_path):
    first = run("samebits", "chat", "Why *?")
    assert first.stdout == "samebits|chat|Why *?|" and first.stderr.endswith("--editable|.|")
    assert run("samebits", "verify").stderr == run("pip", "list").stderr == ""
    assert run("samebits", "serve").stderr.endswith("--editable|.[server]|")
    assert run("samebits", "serve").stderr == ""
    (tmp_path / "pyproject.toml").write_text("second")
    assert run("samebits", "verify").stderr.endswith("--editable|.|")


def test_a_failed_install_runs_nothing_and_is_tried_again(run, tmp_path):
    (tmp_path / "python-fails").touch()
    for _ in range(2):
        ran = run("samebits", "verify")
        assert (ran.returncode, ran.stdout) == (1, "") and "pip could not install" in ran.stderr
