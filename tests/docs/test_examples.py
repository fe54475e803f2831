"""The programs in examples/, on the real model."""

import re
import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from docs.pages import ROOT, links_in
from oracles import IDS, assert_logits, logits_of, oracle
from support import SAMPLED, load_plain, outcome
from tiny_checkpoints import save_tiny_llama, write_json

import samebits
from samebits.models import FAMILIES, register_family

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(capsys, monkeypatch):
    def lines_printed(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with mock.patch.dict(FAMILIES):
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return lines_printed


def test_each_example_is_listed_and_has_a_test():
    names = {path.name for path in EXAMPLES.glob("*.py")}
    assert names <= set(links_in(EXAMPLES / "README.md"))
    assert [name for name in names if f"test_{name.removeprefix('test_')[:-3]}" not in globals()] == []


def test_compare_sentences(run):
    lines = run("compare_sentences.py")
    assert [line.split(maxsplit=1)[1] for line in lines[::4]] == [
        "The keys to the cabinet are on the table.",
        "She poured the coffee into the cup.",
        "The capital of Japan is Tokyo.",
    ]
    assert [line.split("'")[1] for line in lines[2::4]] == ["is", "coffee.", "Paris."]


def test_rl_rollouts(run):
    _, rewards, before, after = np.loadtxt(run("rl_rollouts.py"), skiprows=1).T
    assert before.tolist() == [0, 0, 0] and after[0] > 0.5
    assert rewards[0] < 0.2 and rewards[-1] > 0.6


def test_pinned_digest():
    file = EXAMPLES / "test_pinned_digest.py"
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "no:cacheprovider", file]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0 and "1 passed" in ran.stdout, ran.stdout
    example = runpy.run_path(str(file))
    with load_plain(example["NAME"], kv_dtype="float32") as nearly_the_same, pytest.raises(AssertionError):
        example["test_the_summary_has_not_changed"](nearly_the_same)


def test_hidden_states(run):
    *table, last = run("hidden_states.py")
    _, same, other = np.loadtxt(table, skiprows=1).T
    assert same[0] == other[0] == 1 and (same[1:] > other[1:] + 0.05).all()
    assert last.endswith("True")


def test_custom_drafter(run):
    plain, drafted = (line.split() for line in run("custom_drafter.py"))
    assert float(plain[1]) == 1 and float(drafted[1]) > 2
    assert plain[2:] == drafted[2:] and "Friday," in drafted


def test_beam_search(run):
    greedy, beam = (re.search(r"found (\S+), scored (\S+)", line).groups() for line in run("beam_search.py"))
    assert greedy[0] == greedy[1] and beam[0] == beam[1]
    assert float(beam[0]) > float(greedy[0])


@pytest.mark.parametrize("more", [{}, {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}])
def test_model_family(run, tmp_path, more):
    folder = save_tiny_llama(tmp_path, hidden_size=108, **more)
    config = oracle(folder).config.to_dict() | {"model_type": "granite", "architectures": ["GraniteForCausalLM"]}
    config |= {
        "embedding_multiplier": 3,
        "attention_multiplier": 0.1,
        "residual_multiplier": 0.6,
        "logits_scaling": 2.5,
    }
    write_json(folder / "config.json", config)
    with pytest.raises(samebits.CheckpointError, match="granite"):
        samebits.load(folder)
    assert any(run("model_family.py", folder))

    theirs = oracle(folder)
    with mock.patch.dict(FAMILIES), torch.no_grad():
        runpy.run_path(str(EXAMPLES / "model_family.py"))
        assert_logits(folder, logits_of(theirs))
        with load_plain(folder, kv_dtype="float32") as model:
            expected = torch.cat(theirs(torch.tensor([IDS]), output_hidden_states=True).hidden_states)
            np.testing.assert_allclose(model.hidden_states(IDS), expected, rtol=0, atol=1e-3)
        replies = []
        for options in ({}, {"device": "reference"}, {"chunk_size": 3, "draft": "jacobi", "draft_tokens": 3}):
            with load_plain(folder, **options) as model:
                replies.append(outcome(model.generate(IDS[:5], max_tokens=4, hidden_states=[-1], **SAMPLED)))
    assert replies[1:] == replies[:1] * 2


@pytest.mark.parametrize(("arguments", "message"), [(("llama", print), "built-in"), ((print, "mine"), "takes")])
def test_a_bad_registration_is_refused(arguments, message):
    with pytest.raises(samebits.InputError, match=message):
        register_family(*arguments)
