"""Runs each page's Python and commands in order, as a reader would, in a folder of stand-ins."""

import contextlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer
from docs.pages import PAGES, examples_in
from lm_eval.tasks import TaskManager

from docs import stand_ins
from samebits.backends.cpu import bandwidth
from samebits.cli import main
from samebits.cli.app import app
from samebits.cli.options import with_ray_address

# Patterns of the examples that are not run, and why. Their Python is still compiled, and samebits' options parsed.
NOT_RUN = {
    r"^pip install ": "installs packages",
    r"^(python3 scripts/run\.py )?pytest\b": "runs these tests",
    r"\bpython3? benchmarks/|^PEERS=|pydoc_data": "a benchmark or its input, which needs peers, a GPU or many minutes",
    r"train-jacobi .*--epochs": "half an hour of training",
    r"--ray \S+:\d+": "needs a cluster",
    r"--ray --workers|\bray\.data\b": "Ray is slow to start; tests/scaling/test_ray.py runs the same job",
    r"^torchrun ": "torchrun listens on every address; tests/scaling/test_ranks.py starts ranks on loopback",
}
SHORTENED = {"--mode int4-gptq": "--mode int4-gptq --calibration-tokens 512"}
LOCAL_SERVER = re.compile(r"http://(127\.0\.0\.1|localhost):\d+")  # becomes the address of the test's own
EXAMPLES = {page: list(examples_in(page)) for page in PAGES}
verified = []  # several pages have the same `samebits verify`, which takes seconds


def is_run(example):
    return not any(re.search(pattern, example.text) for pattern in NOT_RUN)


def samebits_arguments(line):
    """None for a line that runs something else."""
    found = re.match(r"(python3 scripts/run\.py |(python3?|torchrun.*) -m )?samebits (?P<rest>.*)", line)
    return shlex.split(found["rest"], comments=True) if found else None


class Reader:
    def __init__(self, page, capsys):
        self.page, self.capsys, self.stack = page, capsys, contextlib.ExitStack()
        self.variables, self.url = None, None

    def follow(self, example):
        text = LOCAL_SERVER.sub(lambda _: self.url or self.serve(["serve", "-m", stand_ins.MODELS[0]]), example.text)
        for long, short in SHORTENED.items():
            text = text.replace(long, short)
        self.capsys.readouterr()
        if example.is_python:
            self.variables = self.variables or stand_ins.variables(self.page)
            exec(compile(text, example.where, "exec"), self.variables)
        elif arguments := samebits_arguments(text):
            if arguments[0] == "serve":
                self.serve(arguments)
            elif arguments not in verified:
                self.samebits(arguments)
        elif text.startswith("lm_eval "):
            with mock.patch.object(sys, "argv", shlex.split(text, comments=True)):
                runpy.run_module("lm_eval", run_name="__main__")
            assert "|acc" in self.capsys.readouterr().out
        else:
            pytest.fail("nothing runs this command: teach the Reader, or list it in NOT_RUN with the reason")

    def samebits(self, arguments):
        file = None
        if arguments[-2:-1] == [">"]:
            *arguments, _, file = arguments
        with open("question.txt") as question, mock.patch.object(sys, "stdin", question):
            status, (out, err) = main(arguments), self.capsys.readouterr()
        assert status == 0 and out + err, out + err
        if file:
            Path(file).write_text(out, encoding="utf-8")
        elif arguments[0] == "verify":
            verified.append(arguments)

    def serve(self, arguments):
        command = [sys.executable, "-m", "samebits", *arguments, "--port", "0"]
        process = self.stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.stack.callback(process.kill)
        said = ""
        while not (found := LOCAL_SERVER.search(said)):
            assert (line := process.stderr.readline()), said
            said += line
        self.url = found[0]
        return self.url


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    stand_ins.write_all(folder := tmp_path_factory.mktemp("stand-ins"))
    return folder


@pytest.fixture
def in_a_copy(files, tmp_path, monkeypatch):
    """Offline, so that a model with no stand-in fails and is not downloaded."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    for module in ("huggingface_hub.constants", "datasets.config"):
        monkeypatch.setattr(f"{module}.HF_HUB_OFFLINE", True)
    for name, value in {"HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": "ollama", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def without_long_waits(monkeypatch):
    """Each of these takes from seconds to minutes, whatever the model."""

    def list_stand_ins(self, include_path=None, original=TaskManager.__init__, **_):
        original(self, include_path=["harness", *(include_path or [])], include_defaults=False)

    monkeypatch.setattr(TaskManager, "__init__", list_stand_ins)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    monkeypatch.setattr(bandwidth, "read_bandwidth", lambda threads: 12.5e9)


@pytest.mark.parametrize("page", [page for page, examples in EXAMPLES.items() if any(map(is_run, examples))])
def test_a_page_runs_as_written(page, in_a_copy, without_long_waits, capsys):
    reader = Reader(page, capsys)
    with reader.stack:
        for example in filter(is_run, EXAMPLES[page]):
            try:
                reader.follow(example)
            except BaseException as error:
                error.add_note(f"in {example.where}: {example.text}")
                raise


def test_what_is_not_run_is_still_well_formed():
    left = [example for examples in EXAMPLES.values() for example in examples if not is_run(example)]
    for example in left:
        if example.is_python:
            compile(example.text, example.where, "exec")
        elif arguments := samebits_arguments(example.text):
            name, *options = with_ray_address(arguments)
            typer.main.get_command(app).commands[name].make_context(name, options)
    unused = [pattern for pattern in NOT_RUN if not any(re.search(pattern, example.text) for example in left)]
    assert unused == []
