"""Mistral's own tokenizer files, against mistral-common, which ships some."""

import shutil
from importlib import resources

import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

import samebits
from samebits.text import Tokenizer

FILES = {
    "tokenizer.model": "tokenizer.model.v1",
    "tokenizer.model.v3": "mistral_instruct_tokenizer_240323.model.v3",
    "tekken.json": "tekken_240911.json",
}
TEXTS = ["Hello, world", " two  spaces\n\n\tx = 1234", "naïve 🦩 日本語 ꙮ"]
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module", params=FILES)
def pair(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("mistral") / request.param
    shutil.copy(resources.files("mistral_common") / "data" / FILES[request.param], file)
    return Tokenizer.from_folder(file.parent, is_mistral=True), MistralTokenizer.from_file(file)


@pytest.mark.parametrize("text", TEXTS)
def test_text_goes_there_and_back(pair, text):
    ours, theirs = pair
    ids = ours.encode(text)
    assert ids == theirs.instruct_tokenizer.tokenizer.encode(text, True, False)
    assert ours.decode(ids[1:]) == "".join(ours.pieces(ids[1:])[0]) == text
    assert ours.decode([ours.size + 5]) == ""


@pytest.mark.parametrize(("context", "text"), [("The sky is", " blue 🦩"), ("Hel", "lo"), ("", "A b")])
def test_a_scored_text_is_spelled_by_its_tokens(pair, context, text):
    scored = pair[0].split_scored(text, context)
    assert scored.pieces == pair[0].pieces(scored.token_ids, scored.context_ids[1:])[0]
    assert "".join(scored.pieces) == text


def test_control_tokens_count_in_a_raw_prompt_and_not_in_a_message(pair):
    ours, theirs = pair
    assert ours.encode("<s>a</s>").count(ours.bos_id) == ours.encode("a</s>b").count(ours.eos_id) == 1
    assert ours.decode(ours.encode("a</s>b", bos=False)) == "a</s>b"
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "What is </s>?"}]
    tools = None if theirs.instruct_tokenizer.tokenizer.version == "v1" else [TOOL]
    ids = ours.encode_chat(messages, tools)
    assert ids == theirs.encode_chat_completion(ChatCompletionRequest.from_openai(messages, tools)).tokens
    assert ours.eos_id not in ids


def test_a_refusal_is_one_line(pair):
    with pytest.raises(samebits.InputError, match="mistral-common refuses") as caught:
        pair[0].encode_chat([{"role": "narrator", "content": "x"}])
    assert "\n" not in str(caught.value)
    with pytest.raises(samebits.InputError, match="enable_thinking"):
        pair[0].encode_chat("x", template_kwargs={"enable_thinking": True})


def test_another_familys_sentencepiece_file_does_not_chat_as_mistral(tmp_path):
    shutil.copy(resources.files("mistral_common") / "data" / "tokenizer.model.v1", tmp_path / "tokenizer.model")
    with pytest.raises(samebits.InputError, match="no chat template"):
        Tokenizer.from_folder(tmp_path).encode_chat("x")
    (tmp_path / "tokenizer.model").write_text("IQ== 0\n")
    with pytest.raises(samebits.CheckpointError, match="cannot read .*tokenizer.model"):
        Tokenizer.from_folder(tmp_path)
