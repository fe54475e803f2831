"""`samebits quantize`, and `samebits eval --text` against sums made from all the logits."""

import numpy as np
import pytest
from scipy.special import log_softmax
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.tools import evaluate

TEXT = "The quick brown fox,\nand a café.\n" * 7


@pytest.fixture
def text(tmp_path):
    (file := tmp_path / "text.txt").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    return file


@pytest.mark.parametrize("skip", [1, 51])
def test_what_a_saved_model_lost(cli, on_tiny, api, checkpoint, text, tmp_path, monkeypatch, skip):
    made = on_tiny("quantize", "--mode", "int4", "-o", tmp_path / "int4")
    assert (made.status, made.out) == (0, "") and "100%" in made.err and len(made.err.splitlines()) < 16
    monkeypatch.setattr(evaluate, "_LOGITS_AT_ONCE", 300 * 37)  # so a window takes several pieces
    options = "--text", text, "--window", 100, "--skip", skip
    (found,) = cli("eval", "-m", tmp_path / "int4", "--against", checkpoint, "--json", *options).json

    ids = api.encode(TEXT)
    windows = [ids[first : first + 100] for first in range(0, len(ids), 100)]
    with samebits.load(checkpoint, quantize="int4") as model:
        ours, base = (
            log_softmax(np.concatenate([m.logits(w)[skip - 1 : -1] for w in windows]).astype(float), axis=1)
            for m in (model, api)
        )
    targets, kl = [token for w in windows for token in w[skip:]], (np.exp(base) * (base - ours)).sum(axis=1)
    expected = {
        "tokens": len(targets),
        "perplexity": np.exp(-ours[range(len(targets)), targets].mean()),
        "base_perplexity": np.exp(-base[range(len(targets)), targets].mean()),
        "mean_kl": kl.mean(),
        "p99_kl": np.percentile(kl, 99),
        "top1_agreement": (ours.argmax(axis=1) == base.argmax(axis=1)).mean(),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    shown = on_tiny("eval", "--quantize", "int4", "--against", checkpoint, *options).out
    assert f"{found['perplexity']:.4f}" in shown and f"{found['mean_kl']:.4g}" in shown


def test_a_model_loses_nothing_against_itself(on_tiny, checkpoint, text):
    (found,) = on_tiny("eval", "--text", text, "--against", checkpoint, "--json").json
    assert (found["mean_kl"], found["p99_kl"], found["top1_agreement"]) == (0, 0, 1)
    assert "KL" not in on_tiny("eval", "--text", text).out


def test_mistakes(on_tiny, text, tmp_path):
    other = save_tiny_llama(tmp_path / "other")
    definition = (other / "tokenizer.json").read_text(encoding="utf-8")
    swapped = definition.replace('"a":', "\0").replace('"b":', '"a":').replace("\0", '"b":')
    (other / "tokenizer.json").write_text(swapped, encoding="utf-8")
    (tmp_path / "empty").touch()
    out = "-o", tmp_path / "out"
    for arguments, words in [
        (["eval"], "--text"),
        (["eval", "--text", tmp_path / "empty"], "too short"),
        (["eval", "--text", text, "--window", 513], "512"),
        (["eval", "--text", text, "--against", other], "cannot be compared"),
        (["quantize", "--mode", "int3", *out], "int4-gptq"),
        (["quantize", "--mode", "int4", "--group-size", 48, *out], "256"),
        (["quantize", "--mode", "int4", "--calibration", text, *out], "needs no calibration"),
    ]:
        ran = on_tiny(*arguments)
        assert ran.status and words in ran.err and len(ran.err.splitlines()) == 1, ran
    assert not (tmp_path / "out").exists()
