import logging
import warnings

import pytest

from samebits.cli import inputs, terminal


def assert_one_line(ran, saying):
    assert ran.status != 0 and ran.out == ""
    assert ran.err.count("\n") == 1 and saying in ran.err


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ("generate x --max-new-tokens 3", "use --max-tokens"),
        ("generate x --max_tokens=3", "use --max-tokens"),
        ("generate x --do-sample", "use --temperature"),
        ("chat x --load-in-8bit", "use --quantize"),
        ("score x --max-new-tokens 3", "No such option"),
        ("generate x --seed many", "--seed"),
        ("generate x --seed", "requires an argument"),
        ("generate x --top-p 2", "top_p must be"),
        ("generate x --quantize int3", "'int8', 'int4'"),
        ("generate x --logit-bias [1]", "JSON object"),
        ("chat x --template-kwargs {", "not valid JSON"),
        ("generate x --top-logprobs 2", "--json"),
        ("generate x --file y", "not both"),
        ("generate --file [red]absent", "[red]absent: No such file"),
        ("score x --lines y", "--lines"),
        ("bench --prompt-tokens 512", "the context is 512"),
        ("bench --runs 0", "--runs"),
        ("chat Why is it blue", "put a text in quotes"),
        ("bench some/model", "name a model with -m"),
        ("talk", "No such command"),
    ],
)
def test_bad_usage(on_tiny, arguments, saying):
    assert_one_line(on_tiny(*arguments.split()), saying)


def test_verify_does_not_take_a_model_for_a_prompt_and_vouch_for_another(cli):
    assert_one_line(cli("verify", "some/model"), "name it with -m")


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        ("é".encode("latin-1"), "not UTF-8"),
        ("hi".encode("utf-16"), "not UTF-8"),
        ("hi".encode("utf-16-le"), "UTF-16"),
        (b"\n", "empty"),
        (b"x" * 101, "more than 100 characters"),
    ],
)
def test_bad_files(on_tiny, tmp_path, monkeypatch, data, saying):
    monkeypatch.setattr(inputs, "MOST_CHARACTERS", 100)
    (tmp_path / "text").write_bytes(data)
    assert_one_line(on_tiny("generate", "--file", tmp_path / "text"), saying)


def test_ctrl_c_is_quiet(on_tiny, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(inputs, "read_text", interrupt)
    assert on_tiny("generate", "x") == (130, "", "")


@pytest.mark.filterwarnings("default")
def test_progress_and_warnings_take_a_line_each(capsys):
    with terminal.session():
        for name in ("first", "second"):
            logging.getLogger("samebits").info("Compiling %s", name)
        warnings.warn("two\nlines\x1b", stacklevel=1)
    assert capsys.readouterr() == ("", "Compiling first ...\nwarning: two lines\\u001b\n")
