"""Small stand-ins for the models, files and variables that the docs name, so that their examples run as written."""

import json

import numpy as np
from gguf_files import WIDE, TinyGguf
from safetensors.numpy import save_file
from tiny_checkpoints import TINY_LLAMA, save_tiny_llama, write_json
from transformers import AutoTokenizer, LlamaForCausalLM

import samebits

# A folder on disk wins over the hub, so each of these is a tiny model under the same name.
MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
GGUF_FILE, GGUF_REPOSITORY, OLLAMA_MODEL = "model-Q4_K_M.gguf", "someone/some-model-GGUF", "llama3.2/1b"
ADAPTERS = ["path/to/adapter", "path/to/another"]
TASKS = {"arc_easy": "harness", "hellaswag": "harness", "TASK": "harness", "my_task": "my_tasks"}  # with their folders
_CONFIG = {**TINY_LLAMA, "max_position_embeddings": 4096}
_PROMPTS = '{"prompt": "Once upon a time"}\n{"messages": [{"role": "user", "content": "Hi"}]}\n'
TEXT_FILES = {
    "book.txt": "The quick brown fox jumps over the lazy dog.\n" * 8,
    "config.json": json.dumps(_CONFIG),
    "in.jsonl": _PROMPTS,
    "prompts.jsonl": _PROMPTS,
    "question.txt": "Why?",  # on stdin, for a command that has no text
    "sentences.txt": "The cat sat.\nThe cat sit.\n",
}


def write_all(folder):
    for seed, name in enumerate(MODELS):
        save_tiny_llama(folder / name, seed=seed, edit=_end_replies_soon, **_CONFIG)
    for name, text in TEXT_FILES.items():
        (folder / name).write_text(text)
    for name in ADAPTERS:
        _write_adapter(folder / name)
    _write_ggufs(folder)
    _write_tasks(folder)


def variables(page):
    """What a page's Python takes for granted."""
    if page != "docs/audit.md":
        return {"samebits": samebits, "base": MODELS[0], "model": samebits.load(MODELS[0])}
    return {
        "samebits": samebits,
        "model": LlamaForCausalLM.from_pretrained(MODELS[0]),
        "tokenizer": AutoTokenizer.from_pretrained(MODELS[0]),
        "without_cache": samebits.load(MODELS[0], cache=False).logits,
        "with_cache": samebits.load(MODELS[0]).logits,
    }


def _end_replies_soon(arrays):
    arrays["lm_head.weight"][_CONFIG["eos_token_id"]] *= 1.5


def _write_adapter(folder):
    folder.mkdir(parents=True)
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 1, "lora_alpha": 1})
    module = "base_model.model.model.layers.0.mlp.up_proj"
    shapes = {"A": (1, _CONFIG["hidden_size"]), "B": (_CONFIG["intermediate_size"], 1)}
    arrays = {f"{module}.lora_{part}.weight": np.full(shape, 0.1, np.float32) for part, shape in shapes.items()}
    save_file(arrays, folder / "adapter_model.safetensors")


def _write_ggufs(folder):
    """One file, also as the hub's cache and Ollama would keep it."""
    file = TinyGguf(folder / "gguf", kind="Q4_K", **WIDE).write(folder / GGUF_FILE)
    commit, digest, cached = "0" * 40, "0" * 64, folder / "hub" / f"models--{GGUF_REPOSITORY.replace('/', '--')}"
    manifest = {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}]}
    contents = {
        cached / "refs/main": commit.encode(),
        cached / "snapshots" / commit / GGUF_FILE: file.read_bytes(),
        folder / "ollama/manifests/registry.ollama.ai/library" / OLLAMA_MODEL: json.dumps(manifest).encode(),
        folder / f"ollama/blobs/sha256-{digest}": file.read_bytes(),
    }
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _write_tasks(folder):
    rows = [{"question": f"What is {n}?", "choices": [str(n), "none"], "label": 0} for n in range(7)]
    (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "questions.jsonl")}, "cache_dir": str(folder / "data")},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    for name, home in TASKS.items():
        (folder / home).mkdir(exist_ok=True)
        write_json(folder / home / f"{name}.yaml", {"task": name, **task})
