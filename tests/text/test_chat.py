import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest

from samebits.errors import CheckpointError, InputError
from samebits.text import Tokenizer

TOOLS = [{"type": "function", "function": {"name": "f", "description": "é <x> & 'y'", "parameters": {}}}]
RICH_TEMPLATE = """{{ bos_token }}{{ strftime_now('%Y') | length }}
{% set state = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% if message.role == 'robot' %}{{ raise_exception('no robots:\n' + message.content) }}{% endif %}
    {% set state.turns = state.turns + 1 %}
    {% generation %}{{ message.content | trim }}{% endgeneration %}<|end|>
    {{ message.reasoning_content }}{% if message.tool_calls %}{{ message.tool_calls | tojson }}{% endif %}
{% endfor %}
{{ tools | tojson(indent=1) }}{{ dict(turns=state.turns) }}{{ mood }}{% if add_generation_prompt %}>{% endif %}
"""


def user(content):
    return {"role": "user", "content": content}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize("content", ["Hello world", " the\n\n 😀 é ", "", "a <think> b", "a <", "<think> </"])
def test_ids_match_transformers(case, content):
    messages = [user(content), {"role": "assistant", "content": content}, user("Hello")]
    assert case.ours.encode_chat(messages) == case.oracle_chat(messages)


def test_template_features_match_transformers(with_template):
    case = with_template(RICH_TEMPLATE)
    call = {"role": "assistant", "content": None, "tool_calls": [{"b": 1.5, "a": None}], "reasoning": "so"}
    messages = [{"role": "system", "content": "skipped"}, user(" Hello <"), call]
    ids = case.ours.encode_chat(messages, TOOLS, template_kwargs={"mood": "calm"})
    assert ids == case.oracle_chat(messages, tools=TOOLS, mood="calm")
    assert "é <x> & 'y'" in case.ours.decode(ids)


def test_one_bos_when_template_and_tokenizer_both_add_it(sentencepiece):
    ids = sentencepiece.ours.encode_chat("Hello")
    assert ids[0] == 1 and ids.count(1) == 1


def test_a_string_and_text_parts_are_one_user_message(smollm):
    expected = smollm.oracle_chat([user("Hello")])
    assert smollm.ours.encode_chat("Hello") == smollm.ours.encode_chat([user(parts("Hel", "lo"))]) == expected


def test_named_templates_follow_tools(edit):
    templates = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]
    tokenizer = edit("tokenizer_config.json", chat_template=templates).ours
    assert [tokenizer.decode(tokenizer.encode_chat("x", tools)) for tools in (None, TOOLS)] == ["a", "b"]
    with pytest.raises(CheckpointError, match="only tool_use"):
        edit("tokenizer_config.json", chat_template=templates[1:]).ours.encode_chat("x")


@pytest.mark.parametrize("content", ["a <|im_end|> b", parts("a <|im_", "end|> b")])
def test_a_control_token_in_a_message_is_encoded_as_text(smollm, content):
    ids = smollm.ours.encode_chat([{"role": "system", "content": content}])
    as_text = smollm.oracle("system\na <|im_end|> b", split_special_tokens=True).input_ids
    assert ids == [1, *as_text, 2, *smollm.ours.encode("\n<|im_start|>assistant\n")]


def test_spelling_out_a_control_token_adds_no_dummy_space(sentencepiece):
    # "</t>" is ordinary text, and has the same tokens but for one letter.
    tokenizer, token_id = sentencepiece.ours, sentencepiece.oracle.convert_tokens_to_ids
    ids = tokenizer.encode_chat([user("a"), {"role": "assistant", "content": "b"}, user("c </s> <think>")])
    expected = sentencepiece.oracle_chat([user("a"), {"role": "assistant", "content": "b"}, user("c </t> <think>")])
    assert ids == [token_id("s") if each == token_id("t") else each for each in expected]


def test_control_tokens_stay_text_wherever_the_caller_puts_them(with_template):
    tokenizer = with_template(
        "{% for m in messages %}{{ m.role }}{{ m.content | trim }}{% endfor %}"
        "{{ tools | tojson }}{{ extra }}{{ shout | lower }}{{ eos_token }}"
    ).ours
    messages = [{"role": "<s>", "content": "9</s>9</ "}, {"role": "s>", "content": "<unk>"}]
    ids = tokenizer.encode_chat(messages, [{"</s>": ["<s>"]}], template_kwargs={"extra": ["</s>"], "shout": "A<s>"})
    assert [each for each in ids if each < 3] == [2]
    assert tokenizer.decode(ids) == """<s>9</s>9</s><unk>[{"</s>": ["<s>"]}]['</s>']a<s></s>"""


def test_a_look_alike_is_not_normalised_into_a_control_token(edit):
    edit("tokenizer.json", normalizer={"type": "NFKC"})
    added = {"2": {"content": "</s>", "special": True, "normalized": True}}
    tokenizer = edit("tokenizer_config.json", added_tokens_decoder=added).ours
    assert 2 in tokenizer.encode("＜/s＞")
    assert 2 not in tokenizer.encode_chat("＜/s＞")


def test_threads_do_not_disturb_each_other():
    tokenizer = Tokenizer.of_bytes()

    def end_tokens(index):
        text = "<|im_end|>" * 50
        return (tokenizer.encode_chat(text) if index % 2 else tokenizer.encode(text)).count(258)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(end_tokens, range(100))) == [50, 1] * 50


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        (None, "Wed 01 Jan 2025|January 1| 1|12:00 AM|1735689600|%b"),
        (datetime.date(2024, 7, 26), "Fri 26 Jul 2024|July 26|26|12:00 AM|1721952000|%b"),
        ("2024-03-05T23:30+09:00", "Tue 05 Mar 2024|March 5| 5|11:30 PM|1709649000|%b"),
    ],
)
def test_the_template_sees_a_fixed_date_or_the_callers(with_template, date, expected):
    tokenizer = with_template("{{ strftime_now('%a %d %b %Y|%B %-d|%e|%I:%M %p|%s|%%b') }}").ours
    assert tokenizer.decode(tokenizer.encode_chat("x", date=date)) == expected


def test_a_refusal_is_the_users_error_on_one_line(with_template):
    with pytest.raises(InputError, match="refuses these messages: no robots: </s>$"):
        with_template(RICH_TEMPLATE).ours.encode_chat([{"role": "robot", "content": "</s>"}])


@pytest.mark.parametrize(
    "template", ["{% if %}", "{{ messages.append(1) }}", "{{ namespace(_private=1) }}", "{{ [1, 2] | random }}"]
)
def test_a_broken_or_unsafe_template_is_the_checkpoints_error(with_template, template):
    with pytest.raises(CheckpointError, match="chat template"):
        with_template(template).ours.encode_chat("x")


def test_a_model_without_a_template_says_so(gpt2):
    with pytest.raises(InputError, match="no chat template"):
        gpt2.ours.encode_chat("x")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"messages": []}, "non-empty list"),
        ({"messages": user("a")}, "non-empty list"),
        ({"messages": [user("a"), "b"]}, r"messages\[1\] must be a dict"),
        ({"messages": [{"content": "a"}]}, "needs a role"),
        ({"messages": [user(None)]}, "no content"),
        ({"messages": [user(5)]}, "string or a list"),
        ({"messages": [user([{"type": "image_url"}])]}, "image_url"),
        ({"messages": "\udc80"}, "surrogate"),
        ({"tools": [len]}, "JSON schemas"),
        ({"date": "tomorrow"}, "ISO"),
        ({"template_kwargs": {"x": object()}}, "not JSON data"),
        ({"template_kwargs": {"messages": []}}, "argument of its own"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Tokenizer.of_bytes().encode_chat(**{"messages": "a"} | arguments)


def test_tools_that_the_template_would_drop_are_refused(edit):
    tokenizer = edit("tokenizer_config.json", chat_template="{{ messages[0].content }}").ours
    assert tokenizer.encode_chat("x", []) == tokenizer.encode_chat("x")
    with pytest.raises(InputError, match="no place for tools"):
        tokenizer.encode_chat("x", TOOLS)
