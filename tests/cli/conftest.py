import json
from typing import NamedTuple

import pytest
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


@pytest.fixture(scope="package")
def checkpoint(tmp_path_factory):
    return str(save_tiny_llama(tmp_path_factory.mktemp("cli")))


@pytest.fixture(scope="package")
def api(checkpoint):
    with samebits.load(checkpoint, threads=1) as model:
        yield model


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def on_tiny(cli, checkpoint, api):
    """Depends on `api` so that the kernels are compiled, and stderr holds only what the command says."""
    return lambda command, *arguments: cli(command, "-m", checkpoint, "--threads", 1, *arguments)
