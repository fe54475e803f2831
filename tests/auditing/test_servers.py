"""Our own server, whose answers a client may alter on their way, as a faulty server would."""

import itertools
import json
import random

import pytest
from servers import serving
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.auditing import causes
from samebits.auditing.client import Client
from samebits.auditing.server import audit_server
from samebits.cli import main

TEXTS = ["One text", "Another"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(save_tiny_llama(tmp_path_factory.mktemp("served")))


@pytest.fixture(scope="module")
def url(folder):
    with serving(samebits.load(folder, threads=1, draft=None)) as served:
        yield served.url


@pytest.fixture(autouse=True)
def same_prompts(monkeypatch):
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(0))


def faults(url):
    return {check.name: check.cause for check in audit_server(url, texts=TEXTS).faults}


def alter(monkeypatch, change):
    real = Client.complete
    monkeypatch.setattr(Client, "complete", lambda *given, **options: change(real(*given, **options), options))


def test_our_server_is_identical_and_runs_its_model(url, folder, capsys):
    assert main(["audit", "--url", url, "--against", folder, "--json", "--strict"]) == 0
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["verdict"] for check in checks] == ["identical"] * 7


def test_another_model_is_told_apart(url, tmp_path):
    report = audit_server(url, against=str(save_tiny_llama(tmp_path, seed=1)), texts=TEXTS)
    assert [(check.name, check.cause) for check in report.faults] == [("against", causes.OTHER_MODEL)]


def test_an_ignored_seed(url, monkeypatch):
    real, seeds = Client.complete, itertools.count()
    monkeypatch.setattr(Client, "complete", lambda *given, **options: real(*given, **options | {"seed": next(seeds)}))
    assert faults(url) == {"seed": causes.SEED_IGNORED}


def test_a_stream_that_loses_text(url, monkeypatch):
    def lose(reply, options):
        reply.text = reply.text[bool(options.get("stream")) :]
        return reply

    alter(monkeypatch, lose)
    assert faults(url) == {"streamed": causes.OTHER_TEXT}


@pytest.mark.parametrize(("change", "verdict"), [(0.01, "rounding"), (3, "fault"), (float("nan"), "fault")])
def test_echoed_logprobs_that_differ(url, monkeypatch, change, verdict):
    def move(reply, options):
        for step in reply.steps if options.get("echo") else ():
            step.logprobs[step.token] -= change
        return reply

    alter(monkeypatch, move)
    report = audit_server(url, texts=TEXTS)
    assert report.verdict == report["echo"].verdict == verdict


def test_mistakes_are_one_line(url, capsys):
    for arguments, message in [(["--url", "ftp:"], "must look like"), (["--url", url, "--served-name", "x"], "404")]:
        assert main(["audit", *arguments]) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
