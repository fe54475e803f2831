import csv
import io
import math

import pytest

from samebits.cli import score_lines


def test_tokens_then_total_and_perplexity(on_tiny, api):
    scored = api.score("[b]i", context="Oh", bos=True, top_logprobs=1)
    _, *rows, total = on_tiny("score", "[b]i", "--context", "Oh", "--bos", "--top-logprobs", 1).out.splitlines()
    for row, piece, token, logprob, [top] in zip(
        rows, "[b]i", scored.token_ids, scored.logprobs, scored.top_logprobs, strict=True
    ):
        assert row.split()[:4] == [repr(piece), str(token), f"{logprob:.4f}", f"{math.exp(logprob):.4g}"]
        assert row.endswith(f"{top.logprob:.4f}")
    assert f"{scored.total:.4f}, perplexity {scored.perplexity:.4f}" in total


def test_a_lone_token_has_no_total(on_tiny):
    ran = on_tiny("score", "a")
    assert ran.status == 0 and "total" not in ran.out and "--bos" in ran.err


@pytest.mark.parametrize("data", [b"a\n\xc3\xa9", b"a\n\xc3\xa9\n", b"\xef\xbb\xbfa\r\n\xc3\xa9\r\n"])
def test_files_as_editors_save_them(on_tiny, api, tmp_path, data):
    (tmp_path / "text").write_bytes(data)
    assert on_tiny("score", "--file", tmp_path / "text", "--json").json[0]["digest"] == api.score("a\né").digest


def test_lines_keep_their_numbers_across_groups(on_tiny, api, tmp_path, monkeypatch):
    monkeypatch.setattr(score_lines, "LINES_AT_ONCE", 2)
    (tmp_path / "lines").write_bytes(b'\xef\xbb\xbfThe cat \t\r\n\r\n  \r\n"No\tway\r\nEnd')
    _, *rows = csv.reader(io.StringIO(on_tiny("score", "--lines", tmp_path / "lines").out), csv.excel_tab)
    assert rows == [
        [str(number), str(index), word.text, "" if index == 1 else repr(word.logprob), str(word.tokens)]
        for number, line in {1: "The cat", 4: '"No\tway', 5: "End"}.items()
        for index, word in enumerate(api.score(line).words(), 1)
    ]


def test_a_line_too_long_is_named_after_those_before_it_are_printed(on_tiny, tmp_path):
    (tmp_path / "lines").write_text("Fine\n\n" + "x" * 600)
    ran = on_tiny("score", "--lines", tmp_path / "lines", "--json")
    assert [(each["line"], each["words"][0]["text"]) for each in ran.json] == [(1, "Fine")]
    assert ran.status == 1 and ran.err.startswith("error: line 3: the text has 600 tokens")
