import json
import signal
import subprocess
import sys
import time

import pytest
from answers import answer
from support import Passes, load_tiny, memory_for
from tiny_checkpoints import save_tiny_llama, write_json

import samebits
from samebits import openai_api, system, text_files
from samebits.batch import BatchWorker
from samebits.batch.worker import seed_of
from samebits.openai_api.naming import Naming

CHAT = [{"role": "user", "content": "Hé"}]
OPTIONS = ["--max-tokens", 6, "--temperature", 1]
ROWS = [
    {"prompt": "Once", "id": 7, "messages": None},
    {"messages": CHAT, "n": 2, "seed": 0, "metadata": {"topic": ["a\ud800"]}},
    {"text": " b", "context": "a", "top_logprobs": 1},
    {"prompt": ""},
    {"custom_id": "x", "method": "POST", "url": "/v1/chat/completions", "body": {"messages": CHAT}},
    {"prompt": [5, 6], "max_tokens": 2.0, "temperature": 0},
]
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(on_tiny, tmp_path, out):
    def run(data, *flags):
        (tmp_path / "in.jsonl").write_bytes(data)
        return on_tiny("batch", tmp_path / "in.jsonl", "-o", out, *OPTIONS, *flags)

    return run


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def timeless(output):
    return {name: value for name, value in output.to_dict().items() if name != "stats"}


def test_each_kind_of_row_equals_the_api(batch, out, api):
    ran = batch(CLEAN, "--seed", 3)
    assert ran.status == 1 and "1 of 6 rows have an error" in ran.err and "line 4: the prompt is empty" in ran.err
    prompt, chat, score, bad, request, ids = rows = rows_of(out)
    assert [row["line"] for row in rows] == [1, 2, 3, 4, 5, 6]
    options = {"max_tokens": 6, "temperature": 1}
    assert prompt["results"] == [timeless(api.generate("Once", seed=seed_of(3, 1), **options))]
    assert chat["results"] == list(map(timeless, api.chat(CHAT, n=2, seed=0, **options)))
    assert score["results"] == [api.score(" b", "a", top_logprobs=1).to_dict()]
    assert bad["results"] is None and bad["error"] == {"code": "invalid_request", "message": "the prompt is empty"}
    body = {"messages": CHAT, "seed": seed_of(3, 5), **options}
    response = request["response"]
    expected = answer(api, openai_api.CHAT, body, naming=Naming(api.name), repeatable=True)
    assert (response["status_code"], response["body"]) == expected
    assert ids["results"][0]["digest"] == api.generate([5, 6], max_tokens=2).digest
    assert (prompt["id"], chat["metadata"], request["custom_id"]) == (7, ROWS[1]["metadata"], "x")
    assert len({seed_of(seed, line) for seed in range(9) for line in range(9)}) == 81


def test_the_file_depends_on_neither_the_editor_nor_the_engine(batch, out):
    batch(CLEAN)
    expected = out.read_bytes()
    for data, flags in [
        (b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b" \r\n") + b"\r\n \r\n", []),
        (CLEAN.rstrip(), ["--max-batch", 1, "--draft", "none", "--chunk-size", 3]),
    ]:
        out.unlink()
        batch(data, *flags)
        assert out.read_bytes() == expected


def test_bad_rows_are_named_and_the_rest_go_on(batch, out, monkeypatch):
    monkeypatch.setattr(text_files, "LONGEST_JSON", 5000)
    bad = {
        b'{"prompt": "a"': "not valid JSON",
        b'["a"]': "must be a JSON object",
        b'{"prompt": "caf\xe9"}': "not UTF-8",
        b'{"Prompt": "a"}': "but has Prompt",
        b'{"prompt": "a", "text": "b"}': "just one of",
        b'{"prompt": "a", "max_new_tokens": 1}': "use max_tokens",
        b'{"prompt": "a", "self": 1}': "no option self",
        b'{"prompt": "a", "stream": true}': "not streamed",
        b'{"prompt": ["a", "b"]}': "its own line",
        b'{"text": "a", "temperature": 1}': "no option temperature",
        b'{"prompt": "%s"}' % (b"a" * 600): "600 tokens",
        b'{"prompt": "%s"}' % (b"a" * 12000): "more than 5,000 characters",
        b'{"prompt": "a", "metadata": %s}' % (b"[" * 300 + b"]" * 300): "nested",
        b"[" * 4000: "nested",
        b'{"url": "/v1/embeddings", "body": {}}': "the url must be",
        b'{"url": "/v1/completions", "body": {"prompt": "a", "model": "other"}}': "no model 'other'",
    }
    batch(
        b"\n\n".join([*bad, b'{"url": "/v1/completions", "body": {"prompt": "a", "model": "m"}}']),
        "--served-name",
        "m",
    )
    *failed, last = rows_of(out)
    for index, (row, words) in enumerate(zip(failed, bad.values(), strict=True)):
        assert row["line"] == 2 * index + 1 and words in row["error"]["message"]
    assert failed[-1]["response"] is None and last["error"] is None


@pytest.mark.parametrize(
    ("data", "flags", "words"),
    [
        (b"\n \n", [], "has no rows"),
        (json.dumps(ROWS, indent=2).encode(), [], "indented JSON"),
        ("{}".encode("utf-16"), [], "UTF-16"),
        (CLEAN, ["--top-p", 2], "top_p must be"),
    ],
)
def test_a_bad_job_writes_nothing(batch, out, data, flags, words):
    ran = batch(data, *flags)
    assert ran.status == 1 and words in ran.err and not out.exists()


def test_it_resumes_from_any_byte_and_computes_only_the_rest(batch, out):
    batch(CLEAN)
    whole = out.read_bytes()
    second = whole.index(b"\n") + 1
    for size in (0, 1, 40, second - 1, second, second + 200, len(whole) - 1, len(whole)):
        out.write_bytes(whole[:size])
        ran = batch(CLEAN)
        assert out.read_bytes() == whole and "1 of 6 rows have an error" in ran.err
        assert f"written: {6 - whole[:size].count(10)}" in ran.err
    assert "written: 1, kept from before: 6" in batch(CLEAN + b'{"prompt": "More"}').err


def test_it_never_mixes_jobs_or_touches_another_file(batch, out, tmp_path, on_tiny):
    def assert_refused(content, words, data=CLEAN, *flags):
        out.write_bytes(content)
        ran = batch(data, *flags)
        assert ran.status == 1 and words in ran.err and out.read_bytes() == content

    batch(CLEAN)
    whole = out.read_bytes()
    part = whole[:-50]
    assert_refused(part, "another model", CLEAN, "--quantize", "int8")
    assert_refused(part, "other options", CLEAN, "--seed", 1)
    assert_refused(part, "other options", CLEAN, "--top-k", 5)
    assert_refused(part, "line 3 was written with another input", CLEAN.replace(b'" b"', b'" c"'))
    assert_refused(part, "another input", b"\n" + CLEAN)
    assert_refused(part, "more rows than the input", CLEAN[: CLEAN.index(b"\n")])
    assert_refused(whole.replace(b'"results"', b"\0" * 9), "damaged")
    for foreign in (b"notes", b"\n", b'{"batch": 1}\n', CLEAN, whole[: whole.index(b"\n") + 1] + b"notes"):
        assert_refused(foreign, "not the output of this job")
    assert on_tiny("batch", tmp_path / "in.jsonl", "-o", tmp_path / "in.jsonl").status == 1
    assert (tmp_path / "in.jsonl").read_bytes() == CLEAN
    out.write_bytes(part)
    with out.open("rb") as held:
        assert system.lock(held.fileno())
        assert "another job is writing" in batch(CLEAN).err
    save_tiny_llama(tmp_path / "model")
    out.unlink()
    batch(CLEAN, "-m", tmp_path / "model")
    save_tiny_llama(tmp_path / "model", seed=1)
    assert_refused(out.read_bytes()[:-50], "another model", CLEAN, "-m", tmp_path / "model")


def test_after_kill_9_the_file_ends_up_identical(batch, out, tmp_path, checkpoint):
    data = CLEAN * 40
    batch(data)
    expected = out.read_bytes()
    out.unlink()
    command = [sys.executable, "-m", "samebits", "batch", "-", "-o", out, "-m", checkpoint, "--threads", 1, *OPTIONS]
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE) as process:
        for line in data.splitlines(keepends=True)[:-1]:  # without its last row, the job cannot end
            process.stdin.write(line)
            process.stdin.flush()
            time.sleep(0 if out.exists() and out.stat().st_size > 9000 else 0.1)
        process.kill()
    assert process.returncode == -signal.SIGKILL or sys.platform == "win32"
    assert 0 < out.stat().st_size < len(expected)
    assert "kept from before" in batch(data).err and out.read_bytes() == expected


def test_rows_share_passes_and_are_read_only_a_little_ahead():
    read = []

    def endless():
        while True:
            read.append(None)
            yield len(read), {"prompt": "a", "max_tokens": 20, "ignore_eos": True}

    with load_tiny(max_batch=4) as model:
        passes = Passes(model)
        for line, result in zip(range(1, 100), BatchWorker(model).map(endless()), strict=False):
            assert result["line"] == line and len(read) <= line + 32
    assert max(map(len, passes.spans)) == 4


def test_a_lack_of_memory_is_not_the_rows_fault(model):
    with load_tiny(cache_memory=memory_for(model, 4)) as small:
        for row in ({"prompt": "a" * 400}, {"url": "/v1/completions", "body": {"prompt": "a" * 400}}):
            with pytest.raises(samebits.MemoryLimitError, match="line 9"):
                BatchWorker(small)(9, row)


def test_a_job_does_not_resume_with_another_default_temperature(cli, tmp_path):
    """`do_sample: false` leaves the fingerprint as it is."""
    folder, rows, out = save_tiny_llama(tmp_path / "model"), tmp_path / "in", tmp_path / "out"
    line = '{"url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 1}}\n'
    rows.write_text(line)
    assert cli("batch", "-m", folder, rows, "-o", out, "--threads", 1).status == 0
    before = out.read_bytes()
    rows.write_text(line * 2)
    write_json(folder / "generation_config.json", {"do_sample": False})
    ran = cli("batch", "-m", folder, rows, "-o", out, "--threads", 1)
    assert ran.status == 1 and "another default temperature" in ran.err and out.read_bytes() == before
