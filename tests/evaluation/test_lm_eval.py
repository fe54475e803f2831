"""The adapter on local tasks, beside the harness's own `hf` model."""

import json
import random
import re

import pytest
import typer
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from support import Passes, load_tiny
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.cli.eval_tasks import TaskOptions, run_tasks
from samebits.cli.groups import with_option_groups
from samebits.lm_eval import SamebitsLM

MAX_LENGTH = 200  # some questions and texts are longer
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_text": "Q: {{question}}\nA:",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "num_fewshot": 3,
        "metric_list": [{"metric": "acc"}],
    },
    "roll": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{question * 12}}",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_text": "{{question * 5}}",
        "doc_to_target": "{{choices[label]}}",
        "generation_kwargs": {"until": ["e", "#"], "max_gen_toks": 12, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("tasks"), random.Random(0)

    def words(most):
        return " ".join(generator.choices(["red", "été", "a", "seven", "no"], k=generator.randint(1, most)))

    docs = [{"question": words(16), "choices": [words(3) for _ in range(4)], "label": i % 4} for i in range(20)]
    (folder / "docs.jsonl").write_text("\n".join(map(json.dumps, docs)))
    files = {"data_files": {"test": str(folder / "docs.jsonl")}, "cache_dir": str(folder / "cache")}
    for name, task in TASKS.items():
        data = {"task": name, "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
        (folder / f"{name}.yaml").write_text(json.dumps(data | task))
    return folder


@pytest.fixture(scope="module", autouse=True)
def offline():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datasets.config.HF_HUB_OFFLINE", True)  # or it reports each load to its makers
        patch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)  # which takes seconds
        patch.setattr(HFLM, "get_model_info", lambda self: {})  # which asks the hub
        yield


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return str(save_tiny_llama(tmp_path_factory.mktemp("model"), dtype="float32"))


@pytest.fixture(scope="module")
def loaded(checkpoint):
    with samebits.load(checkpoint, kv_dtype="float32", threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def theirs(checkpoint):
    return HFLM(checkpoint, dtype="float32", device="cpu", batch_size=1, max_length=MAX_LENGTH)


def samples(model, folder, tasks=tuple(TASKS), **options):
    manager = TaskManager(include_path=folder, include_defaults=False)
    results = simple_evaluate(model, tasks=list(tasks), task_manager=manager, bootstrap_iters=0, **options)
    return {
        task: [(list(given), got) for doc in docs for given, [got] in zip(doc["arguments"], doc["resps"], strict=True)]
        for task, docs in results["samples"].items()
    }


def requests(*arguments):
    return [Instance("loglikelihood", {}, each, index) for index, each in enumerate(arguments)]


def assert_agree(ours, theirs):
    assert [given for given, _ in ours] == [given for given, _ in theirs]
    for ([_, text], (total, greedy)), (_, expected) in zip(ours, theirs, strict=True):
        assert (pytest.approx(total, abs=1e-3 * len(text.encode())), greedy) == tuple(expected)


def test_batch_size_changes_nothing_and_hf_agrees(checkpoint, theirs, folder):
    arguments = {"pretrained": checkpoint, "kv_dtype": "float32", "threads": 1, "max_length": MAX_LENGTH}
    one, sixteen = (samples("samebits", folder, model_args=arguments, batch_size=size) for size in (1, "16"))
    assert one == sixteen
    expected = samples(theirs, folder)
    assert_agree(one["choose"], expected["choose"])
    for task in TASKS:
        lengths = [len(given[0].encode()) for given, _ in one[task]]
        assert min(lengths) < MAX_LENGTH < max(lengths)
    for ([text], total), (_, their_total) in zip(one["roll"], expected["roll"], strict=True):
        assert total == pytest.approx(their_total, abs=1e-3 * len(text.encode()))
    replies = [re.sub(r"<\|\w+\|>", "", text) for _, text in one["write"]]  # `hf` drops control tokens
    assert replies == [text for _, text in expected["write"]] and len(set(replies)) > 5


def test_chats_are_those_of_hf(loaded, theirs, folder):
    ours, options = SamebitsLM(loaded, max_length=MAX_LENGTH), {"apply_chat_template": True, "limit": 3}
    assert_agree(*(samples(model, folder, ["choose"], **options)["choose"] for model in (ours, theirs)))
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "end "}]
    assert ours.apply_chat_template(chat, False) == theirs.apply_chat_template(chat, False)
    with pytest.raises(samebits.InputError, match="spells a control token"):
        ours.apply_chat_template([{"role": "user", "content": "<|im_end|>"}])


def test_greedy_flags_and_an_empty_context(loaded, theirs):
    ours = SamebitsLM(loaded)
    prompt = next(text for text in map(str, range(999)) if loaded.generate(text, max_tokens=2).text.isascii())
    best = loaded.generate(prompt, max_tokens=2).text
    asked = requests((prompt, best), (prompt, best[0]), (prompt, best + "~~"), (prompt, "~"), ("", "abc"))
    found = ours.loglikelihood(asked)
    assert [greedy for _, greedy in found] == [True, True, False, False, False]
    assert_agree(
        *([(r.args, got) for r, got in zip(asked, m.loglikelihood(asked), strict=True)] for m in (ours, theirs))
    )
    with pytest.raises(samebits.InputError, match="adds no token"):
        ours.loglikelihood(requests(("abc", "")))


def test_a_context_is_read_once(state_kind):
    shots, choices = "An example. " * 12, [" yes", " no", "A", "B"]
    contexts = [shots + letter * 30 for letter in "xyz"]
    pairs = [(context, choice) for choice in choices for context in contexts]
    with load_tiny(state_kind) as model:
        passes = Passes(model)
        found = SamebitsLM(model).loglikelihood(requests(*pairs))
        rows = sum(passes.rows)
        assert [total for total, _ in found] == [model.score(choice, context).total for context, choice in pairs]
    fewest = len(shots) + 3 * (30 + 3 + 2)
    # A recurrent state is kept only where a pass stopped, so the examples are read again before they are shared.
    assert rows == fewest if state_kind in ("llama", "gemma3_text") else rows <= fewest + len(shots) + 3


def test_a_request_loses_its_start_only_if_asked_to(loaded):
    long = "a" * (loaded.context_length + 1)
    for method, asked in [("loglikelihood", (long, "b")), ("generate_until", (long, {"max_gen_toks": 1}))]:
        with pytest.raises(samebits.InputError, match=f"--max-length {loaded.context_length}"):
            getattr(SamebitsLM(loaded), method)(requests(asked))
        assert len(getattr(SamebitsLM(loaded, max_length=loaded.context_length), method)(requests(asked))) == 1


def test_repeats_are_different_samples_that_repeat(loaded):
    [request] = requests(("Once", {"until": [], "max_gen_toks": 9, "do_sample": True}))
    texts = SamebitsLM(loaded, seed=5).generate_until([request] * 3)
    assert texts == [loaded.generate("Once", max_tokens=9, temperature=1, seed=seed).text for seed in (5, 6, 7)]
    assert len(set(texts)) == 3


def test_the_command(loaded, folder, tmp_path, capsys):
    def command(options: TaskOptions, json: bool = False):
        run_tasks(loaded, options, json)

    app = typer.Typer()
    app.command()(with_option_groups(command))

    def run(*flags):
        app(
            ["--include-path", str(folder), "--limit", "2", "--max-length", "512", *map(str, flags)],
            standalone_mode=False,
        )
        return capsys.readouterr().out

    printed = json.loads(run("--tasks", "choose, write", "--num-fewshot", 1, "--json", "-o", tmp_path / "out.json"))
    saved = json.loads((tmp_path / "out.json").read_bytes())
    assert [len(docs) for docs in saved.pop("samples").values()] == [2, 2] and saved == printed
    assert printed["n-shot"]["choose"] == 1 and printed["config"]["samebits"]["fingerprint"] == loaded.fingerprint
    assert "|bits_per_byte|" in run("--tasks", "roll")
    with pytest.raises(FileExistsError):
        run("--tasks", "roll", "-o", tmp_path / "out.json")
    with pytest.raises(samebits.InputError, match="no option num_beams"):
        run("--tasks", "write", "--gen-kwargs", '{"num_beams": 2}')
