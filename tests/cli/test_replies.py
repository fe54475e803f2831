import dataclasses
import inspect
import json
import re
import sys

import pytest
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.cli import inputs, terminal
from samebits.sampling.settings import Settings


def test_every_option_of_the_api_is_on_the_command_line(cli):
    loading = [p.name for p in inspect.signature(samebits.load).parameters.values() if p.kind == p.KEYWORD_ONLY]
    names = {*loading, *(field.name for field in dataclasses.fields(Settings))}
    shown = cli("generate", "--help").out.split()
    assert [name for name in names if "--" + name.replace("_", "-") not in shown] == []


def test_generate_prints_the_text_and_seed_0_is_a_seed(on_tiny, api):
    ran = on_tiny("generate", "Once", "--max-tokens", 12, "--temperature", 1, "--seed", 0)
    assert ran.out == api.generate("Once", max_tokens=12, temperature=1, seed=0).text + "\n"
    assert "tokens/s" in ran.err and "seed 0," in ran.err
    assert "seed" not in on_tiny("generate", "Once", "--max-tokens", 2).err


def test_json_is_the_result_with_the_models_identity(on_tiny, api):
    flags = "--n 2 --max-tokens 5 --temperature 0.7 --seed 3 --top-k 9 --stop ab --stop c --hidden-states -1 --json"
    printed = on_tiny("generate", "Once", "--logit-bias", '{"7": 2}', *flags.split()).json
    settings = {"top_k": 9, "stop": ["ab", "c"], "hidden_states": [-1], "logit_bias": {7: 2}}
    expected = api.generate("Once", n=2, max_tokens=5, temperature=0.7, seed=3, **settings)
    identity = {"model": api.name, "revision": None, "fingerprint": api.fingerprint, "stats": None}
    assert [each | {"stats": None} for each in printed] == [each.to_dict() | identity for each in expected]


def test_several_samples_are_told_apart(on_tiny, api):
    first, second = api.generate("Once", n=2, max_tokens=5, temperature=1, seed=1)
    ran = on_tiny("generate", "Once", "--n", 2, "--max-tokens", 5, "--temperature", 1, "--seed", 1)
    assert ran.out == f"--- sample 0 ---\n{first.text}\n--- sample 1 ---\n{second.text}\n"


def test_chat_passes_the_system_message_date_and_variables(cli, tmp_path):
    template = "{{ strftime_now('%Y') }} {{ mood }}{% for m in messages %} {{ m.role }}={{ m.content }}{% endfor %}"
    (save_tiny_llama(tmp_path) / "chat_template.jinja").write_text(template)
    flags = ["--system", "Be brief", "--date", "1999-02-03", "--template-kwargs", '{"mood": "calm"}']
    [reply] = cli("chat", "Why?", "-m", tmp_path, "--max-tokens", 1, "--json", *flags).json
    with samebits.load(tmp_path) as model:
        assert model.decode(reply["prompt_token_ids"]) == "1999 calm system=Be brief user=Why?"


def test_control_characters_are_neutralised_only_on_a_terminal(on_tiny, api, monkeypatch):
    [escape] = api.encode("\x1b")
    arguments = ("generate", "x", "--max-tokens", 2, "--logit-bias", f'{{"{escape}": 1000}}')
    assert on_tiny(*arguments).out == "\x1b\x1b\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert on_tiny(*arguments).out == "\\u001b\\u001b\n"
    assert "".join(on_tiny("score", "a\x9b\x7f", "--json").json[0]["pieces"]) == "a\x9b\x7f"


@pytest.fixture
def converse(on_tiny, monkeypatch):
    def run(lines, *arguments):
        def typed(prompt):
            if not lines:
                raise EOFError
            return lines.pop(0)

        monkeypatch.setattr(inputs, "is_interactive", lambda: True)
        monkeypatch.setattr("builtins.input", typed)
        return on_tiny("chat", "--max-tokens", 4, *arguments)

    return run


def turns(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def test_a_conversation_keeps_its_history_through_a_full_context(converse, api):
    ran = converse(["One", "", "long " * 200, "Two", "/clear", "Three"], "--json")
    first, second, third = ran.json
    assert second["digest"] == api.chat(turns("One", first["text"], "Two"), max_tokens=4).digest
    assert third["digest"] == api.chat("Three", max_tokens=4).digest
    assert ran.status == 0 and "the context is 512" in ran.err and "conversation so far is kept" in ran.err


def test_ctrl_c_stops_only_the_reply(converse, api, monkeypatch):
    write, written = terminal.write, []

    def interrupted_once(text, colour=None):
        write(text, colour)
        written.append(text)
        if len(written) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(terminal, "write", interrupted_once)
    ran = converse(["One", "Two"])
    cut = "".join(written[:2])
    assert (ran.status, ran.out) == (0, f"{cut}\n{api.chat(turns('One', cut, 'Two'), max_tokens=4).text}\n")


def test_a_bad_option_ends_a_conversation_before_it_starts(converse):
    lines = ["One"]
    assert converse(lines, "--top-p", 7).status == 1 and lines == ["One"]


def test_show_drafts_colours_the_same_text(on_tiny):
    letters = json.dumps(dict.fromkeys(range(70, 90), 50))
    arguments = ("generate", "Once", "--max-tokens", 30, "--logit-bias", letters)
    plain = on_tiny(*arguments, "--draft", "none")
    drafted = on_tiny(*arguments, "--draft", "self", "--draft-tokens", 3, "--show-drafts")
    assert re.sub(r"\x1b\[\d+m", "", drafted.out) == plain.out and "per pass" not in plain.err
    green = drafted.out.count("\x1b[32m")
    assert f"self (green) {green}" in drafted.err and "passes by drafts accepted" in drafted.err
    assert "stats.proposers" in on_tiny(*arguments, "--show-drafts", "--json").err


def test_a_loop_is_reported(on_tiny):
    assert "ends in a loop" in on_tiny("generate", "x", "--max-tokens", 40, "--logit-bias", '{"70": 99}').err
