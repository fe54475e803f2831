import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits.errors import InputError
from samebits.text import ReplyText, Tokenizer

BYTES = Tokenizer.of_bytes()
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def stream(tokenizer, ids, stop=(), prompt_ids=(), continues_prompt=False):
    reply = ReplyText(tokenizer, prompt_ids, stop, continues_prompt)
    pieces = [*(reply.push(token_id) for token_id in ids), reply.finish()]
    assert "".join(pieces) == reply.text
    return pieces, reply


@pytest.mark.parametrize(
    ("stop", "expected", "stopped"),
    [
        (["bcd"], ["a", "", "", ""], True),
        (["e"], ["ab", "c", "d", ""], True),
        (["deX"], ["ab", "c", "", "de"], False),
        (["d", "cde"], ["ab", "", "", ""], True),
        ("ec", ["ab", "c", "d", "e"], False),
    ],
)
def test_stop_strings_across_tokens(smollm, stop, expected, stopped):
    pieces, reply = stream(smollm.ours, smollm.oracle.convert_tokens_to_ids(["ab", "c", "de"]), stop)
    assert (pieces, reply.stopped) == (expected, stopped)


@seeded
@given(st.text("abé", max_size=20), st.lists(st.text("abé", min_size=1, max_size=4), min_size=1, max_size=3))
def test_stops_at_the_token_that_completes_a_stop_string(text, stops):
    reply, spelled = ReplyText(BYTES, list(stops[0].encode()), stops, True), text.encode()
    for count, byte in enumerate(spelled, 1):
        reply.push(byte)
        seen = spelled[:count].decode(errors="ignore")
        matches = [seen.index(stop) for stop in stops if stop in seen]
        assert reply.stopped == bool(matches)
        if matches:
            text = seen[: min(matches)]
            break
    reply.finish()
    assert reply.text == text


def test_an_emoji_in_four_byte_tokens(sentencepiece):
    for tokenizer, ids in ((BYTES, list("😀".encode())), (sentencepiece.ours, [3 + byte for byte in "😀".encode()])):
        assert stream(tokenizer, ids)[0] == ["", "", "", "😀", ""]
        assert stream(tokenizer, ids[:2])[0] == ["", "", "\ufffd"]
        assert stream(tokenizer, ids[2:], prompt_ids=ids[:2], continues_prompt=True)[0] == ["", "😀", ""]


def test_a_leading_space_is_kept_only_when_continuing(sentencepiece):
    tokenizer = sentencepiece.ours
    prompt_ids, ids = tokenizer.encode("Hello"), tokenizer.encode("the world", bos=False)
    assert stream(tokenizer, ids, prompt_ids=prompt_ids, continues_prompt=True)[1].text == " the world"
    assert stream(tokenizer, ids, prompt_ids=prompt_ids)[1].text == "the world"


@seeded
@given(data=st.data())
def test_pieces_join_to_the_whole_text(case, data):
    tokenizer = case.ours
    any_id = st.integers(0, 300) | st.integers(0, tokenizer.size + 20) | st.just(tokenizer.size)
    any_id |= st.sampled_from(tokenizer.encode("😀 é 𓀀 한"))
    ids = data.draw(st.lists(any_id, max_size=20))
    whole = tokenizer.decode(ids)
    assert stream(tokenizer, ids)[1].text == "".join(tokenizer.pieces(ids)[0]) == whole
    if "\ufffd" not in whole or not tokenizer.spelling.has_dummy_space:  # the library voids whole runs of bytes
        assert whole == case.oracle.decode(ids)
    prompt_ids = tokenizer.encode("Hello")
    continuation = stream(tokenizer, ids, prompt_ids=prompt_ids, continues_prompt=True)[1].text
    assert tokenizer.decode(prompt_ids) + continuation == tokenizer.decode(prompt_ids + ids)


@pytest.mark.parametrize("token_id", [ord("a"), 0x80, 0xF0, 1000])
def test_a_push_costs_no_more_late_in_a_long_reply(token_id):
    reply = ReplyText(BYTES, [], ["aab"], True)

    def seconds_for_200_pushes():
        start = time.perf_counter()
        for _ in range(200):
            reply.push(token_id)
        return time.perf_counter() - start

    seconds = [seconds_for_200_pushes() for _ in range(100)]
    assert min(seconds[-30:]) < 5 * min(seconds[:3])


def test_an_empty_stop_string_is_refused():
    with pytest.raises(InputError, match="non-empty"):
        ReplyText(BYTES, [], [""], True)
