import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits.errors import InputError
from samebits.text import Tokenizer, Word, group_words

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
fragments = st.sampled_from(["Hel", "lo", "the", " ", "\n", "é", "😀", "日本", "12", "wor", "."])


def test_a_natural_boundary_keeps_the_tokens_of_the_whole(case):
    scored = case.ours.split_scored(" the world", "Hello", "auto")
    assert scored.context_ids == case.oracle("Hello").input_ids
    assert scored.context_ids + scored.token_ids == case.oracle("Hello the world").input_ids


def test_a_token_that_would_merge_with_the_context_is_split(case):
    assert len(case.ours.encode("Hello", bos=False)) == 1
    scored = case.ours.split_scored("lo", "Hel", "auto")
    assert scored.context_ids == case.oracle("Hel").input_ids
    assert scored.token_ids == case.oracle.convert_tokens_to_ids(["lo"])


def test_a_forced_boundary_keeps_added_tokens(sentencepiece):
    scored = sentencepiece.ours.split_scored("lo<think>a</s>", "Hel", "auto")
    assert scored.token_ids == sentencepiece.oracle.convert_tokens_to_ids(["lo", "<think>", "a", "</s>"])


@seeded
@given(st.lists(fragments, max_size=3).map("".join), st.lists(fragments, min_size=1, max_size=6).map("".join))
def test_exactly_the_text_is_scored(case, context, text):
    tokenizer = case.ours
    scored = tokenizer.split_scored(text, context, "auto")
    assert "".join(scored.pieces) == text
    assert [text[start:end] for start, end in scored.offsets] == scored.pieces
    assert len(scored.pieces) == len(scored.token_ids)
    if context:
        assert tokenizer.pieces(scored.token_ids, scored.context_ids) == (scored.pieces, scored.offsets)


def test_bos_is_context_and_an_empty_context_is_none(sentencepiece):
    split = sentencepiece.ours.split_scored
    scored = split("Hello the", "", "auto")
    assert scored == split("Hello the", None, "auto")
    assert (scored.context_ids, scored.pieces) == ([1], ["Hello", " the"])
    assert split("Hello", None, False).context_ids == split("<s>Hello", None, True).context_ids == []


def test_a_character_belongs_to_the_token_that_completes_it():
    scored = Tokenizer.of_bytes().split_scored("a😀", None, "auto")
    assert scored.pieces == ["a", "", "", "", "😀"]
    assert scored.offsets == [(0, 1), (1, 1), (1, 1), (1, 1), (1, 2)]


def test_gpt2_pieces_keep_their_spaces(gpt2):
    assert gpt2.ours.split_scored("Hello  world ", None, "auto").pieces == ["Hello", " ", " world", " "]


@pytest.mark.parametrize(("text", "cause"), [("", "empty"), ("\x04", "no tokens")])
def test_a_text_without_tokens_is_an_error_not_a_zero(smollm, text, cause):
    with pytest.raises(InputError, match=cause):
        smollm.ours.split_scored(text, "Hello", "auto")


def test_words_take_the_whitespace_before_them():
    words = group_words(["The", " ", " ca", "t", " ", "", "é", "\n"], [None, -1, -2, -4, -8, -16, -32, -64])
    assert words == [Word("The", 0, 3, None, 1), Word("cat", 5, 8, -7, 3), Word("é", 9, 10, -120, 4)]


def test_words_that_share_a_token_are_one():
    assert group_words(["a", "b c", "d ", "e"], [-1, -2, -4, -8]) == [
        Word("ab cd", 0, 5, -7, 3),
        Word("e", 6, 7, -8, 1),
    ]


@seeded
@given(st.lists(st.text("a \n", max_size=3), max_size=12))
def test_every_token_counts_in_exactly_one_word(pieces):
    logprobs = [-(2.0**index) for index in range(len(pieces))]
    words = group_words(pieces, logprobs)
    assert sum(word.logprob for word in words) == sum(logprobs)
    assert sum(word.tokens for word in words) == len(pieces)
    assert " ".join(word.text for word in words).split() == "".join(pieces).split()
