"""Other people's clients: lm-eval's, and schemathesis with requests drawn from the published schema."""

import pytest
import schemathesis
from hypothesis import given
from properties import seeded
from schemathesis import GenerationMode
from servers import NAME, load_dialect, serving

QUESTIONS = [
    {"question": f"What is {n} and é{'!' * n}?", "choices": [str(n), "ü 🦩", "none of them"], "answer": n % 3}
    for n in range(18)
]
TASKS = {
    "choice": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "answer"},
    "rolling": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"},
    "writing": {"output_type": "generate_until", "generation_kwargs": {"until": ["\n"], "max_gen_toks": 6}},
}


def test_lm_evals_client_gets_the_same_values_at_batch_sizes_1_and_16(served, plain, tmp_path, monkeypatch):
    import datasets
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.evaluator import evaluate
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    common = {
        "custom_dataset": lambda **_: datasets.DatasetDict(test=datasets.Dataset.from_list(QUESTIONS)),
        **{"test_split": "test", "doc_to_text": "question", "doc_to_target": "question", "num_fewshot": 0},
    }

    def run(batch_size):
        client = LocalCompletionsAPI(f"{served.url}/v1/completions", model=NAME, batch_size=batch_size)
        assert client.tokenizer_backend == "remote"
        tasks = {name: ConfigurableTask(config=common | own | {"task": name}) for name, own in TASKS.items()}
        samples = evaluate(client, tasks, bootstrap_iters=0)["samples"]
        return {name: [sample["filtered_resps"] for sample in samples[name]] for name in TASKS}

    found = run(1)
    assert found == run(16)
    for index, row in enumerate(QUESTIONS):
        scores = plain.score([f" {choice}" for choice in row["choices"]], context=row["question"])
        assert [value for value, _ in found["choice"][index]] == [sum(score.logprobs) for score in scores]
        assert found["rolling"][index] == [sum(plain.score(row["question"], bos=True).logprobs)]
        assert found["writing"][index] == [plain.generate(row["question"], max_tokens=6, stop="\n").text]


@pytest.fixture(scope="module")
def described():
    with serving(load_dialect("hermes")) as served:
        yield served, schemathesis.openapi.from_dict(served.ask("/openapi.json")[1])


@pytest.mark.parametrize("mode", GenerationMode)
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions", "/tokenize", "/detokenize"])
def test_schemathesis_finds_no_500(described, path, mode):
    served, schema = described
    statuses = set()

    @seeded(30)
    @given(schema[path]["POST"].as_strategy(mode))
    def fuzz(case):
        if isinstance(case.body, dict):  # or nearly all would stop at the model's name, and the rest take minutes
            case.body.pop("model", None)
            if "completions" in path and mode == GenerationMode.POSITIVE:
                case.body |= {"max_tokens": 2}
        response = case.call(base_url=served.url, proxies={"http": None})
        assert response.status_code < 500 and '"server_error"' not in response.text
        statuses.add(response.status_code)
        if "completions" in path and mode == GenerationMode.POSITIVE:  # one odd field hides all the others
            plain = {"messages": [{"role": "user", "content": "a"}]} if "chat" in path else {"prompt": "a"}
            for name in case.body.keys() - {"max_tokens", "max_completion_tokens", "stream"}:
                status, _ = served.ask(path, plain | {"max_tokens": 1, name: case.body[name]})
                assert status < 500
                statuses.add(status)

    fuzz()
    assert (200 if mode == GenerationMode.POSITIVE else 400) in statuses
