import json
import pathlib

import pytest
from tiny_checkpoints import TINY, write_json

from samebits.backends.cpu import bandwidth
from samebits.tools import verify
from samebits.tools.paths import Path


def other_prompt(model, prompt, **options):
    return model.generate([*prompt[:2], prompt[2] + 1, *prompt[3:]], **options)


def test_verify_passes_on_the_built_in_model(cli, monkeypatch):
    monkeypatch.setattr(verify, "paths", lambda *_: [Path("plain"), Path("again")])
    ran = cli("verify")
    title, _, plain, again = (line.split() for line in ran.out.splitlines())
    assert ran.status == 0 and "built-in" in title
    assert plain[1:] == [*again[1:-1], "baseline"] and again[-1] == "same"


def test_verify_fails_naming_the_layer_and_token(cli, checkpoint, monkeypatch):
    monkeypatch.setattr(verify, "paths", lambda *_: [Path("plain"), Path("faulty", run=other_prompt)])
    ran = cli("verify", "A prompt", "-m", checkpoint, "--json")
    [report] = ran.json
    difference = report["rows"][1]["difference"]
    assert (ran.status, report["passed"], difference["layer"], difference["token"]) == (1, False, 0, 2)
    assert "faulty: the embedding first differs at token 2" in ran.err


def test_bench_prints_figures_and_writes_a_trace(on_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(bandwidth, "read_bandwidth", lambda threads: 12.5e9)
    flags = ["--prompt-tokens", 70, "--context", 9, "--max-tokens", 4, "--batch", 3, "--runs", 1]
    assert "of this machine's 12.5 GB/s" in on_tiny("bench", *flags).out
    [figures] = on_tiny("bench", *flags, "--json", "--profile", tmp_path / "trace.json").json
    assert figures["prefill_tokens_per_second"] * figures["first_token_seconds"] == pytest.approx(70)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["args"]["rows"] for event in events} == {70, 3 * 9, 3}


def test_bench_reports_drafts(on_tiny, checkpoint, monkeypatch):
    monkeypatch.setattr(bandwidth, "read_bandwidth", lambda threads: 12.5e9)
    flags = ["--prompt-tokens", 9, "--max-tokens", 9, "--runs", 1, "--draft-tokens", 3, "--draft"]
    drafts = on_tiny("bench", *flags, checkpoint, "--json").json[0]["drafts"]
    assert (drafts["tokens_per_pass"], drafts["mean_accepted"], drafts["accepted_histogram"]) == (4, 3, [0, 0, 0, 8])
    assert "passes by drafts accepted: 3: 8" in on_tiny("bench", *flags, checkpoint).out
    assert "with drafts" not in on_tiny("bench", *flags, "none").out


def test_bench_on_a_shape(cli, tmp_path, family, monkeypatch):
    monkeypatch.setattr(bandwidth, "read_bandwidth", lambda threads: 12.5e9)
    write_json(tmp_path / "shape.json", TINY[family])
    flags = ["--prompt-tokens", 9, "--max-tokens", 3, "--runs", 1, "--batch", 2, "--json"]
    [figures] = cli("bench", "--synthetic", tmp_path / "shape.json", *flags).json
    assert figures["decode_bytes_per_second"] > 0 and figures["drafts"] is None


def test_the_readme_shows_the_digests_that_verify_gives(cli):
    readme = (pathlib.Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    _, *shown = readme.split("```text\n")[1].split("\n```")[0].splitlines()
    baseline = next(line for line in cli("verify").out.splitlines() if line.startswith("plain "))
    assert {tuple(line.split()[-4:-1]) for line in shown} == {tuple(baseline.split()[-4:-1])}
