"""The process around the model: fork, floating-point modes, memory and imports."""

import contextlib
import os

import numpy as np
import pytest
from support import SAMPLED, load_plain, run_python, some_ids
from tiny_checkpoints import save_tiny_llama

from samebits.native import float_mode
from samebits.native.isa import host_family

MODES = {
    "x86": {"upwards": 0x5F80, "towards zero": 0x7F80, "flush to zero": 0x9FC0},
    "arm": {"upwards": 1 << 22, "towards zero": 3 << 22, "flush to zero": 1 << 24},
}.get(host_family(), {})
FORK = """
import os, signal
from samebits import SamebitsError
from support import *
model = load_tiny(threads=3)
options = dict(max_tokens=300, ignore_eos=True, **SAMPLED)
expected = model.generate("a", **options)
stream = model.generate("a", stream=True, **options)
next(stream)
if os.fork() == 0:
    signal.alarm(20)
    {}
    os._exit(0)
assert os.wait()[1] == 0, "the child failed or hung"
assert finish(stream) == expected == model.generate("a", **options)
"""
IN_THE_CHILD = {
    "generates": 'assert model.generate("a", **options) == expected; model.close()',
    "updates its own weights": "model.update_weights(weights_of(tiny(seed=1)))",
    "gets an error from the parent's stream": "import pytest; pytest.raises(SamebitsError, finish, stream)",
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("child", IN_THE_CHILD)
def test_a_forked_child(child):
    run_python(FORK.format(IN_THE_CHILD[child]))


def arithmetic():
    """Comes out differently in each mode."""
    return (np.array([1, 1, 1e-30], np.float32) / np.array([3, 25, 1e10], np.float32)).tobytes()


@contextlib.contextmanager
def callers_mode(mode):
    swap, _ = float_mode._swap_mode()
    previous = swap(mode)
    try:
        yield
    finally:
        swap(previous)


@pytest.mark.parametrize("options", [{"threads": 3}, {"quantize": "int4"}, {"device": "reference"}], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_the_callers_floating_point_mode_changes_nothing_and_is_kept(tmp_path, mode, options):
    save_tiny_llama(tmp_path, rope_scaling={"rope_type": "yarn", "factor": 3.0})
    gains, head = np.linspace(0.5, 1.5, 102), np.full((300, 102), 1e-39) * np.arange(300)[:, None]

    def results():
        with load_plain(tmp_path, **options) as model:
            found = [model.generate("ab", max_tokens=3, **SAMPLED).digest, model.score(some_ids(4)).digest]
            model.update_weights({"model.norm.weight": gains, "lm_head.weight": head})  # makes the logits denormal
            return [*found, model.logits([1, 2]).tobytes(), model.fingerprint]

    expected, standard = results(), arithmetic()
    with callers_mode(MODES[mode]):
        before, found, after = arithmetic(), results(), arithmetic()
    assert standard != before == after
    assert found == expected


def test_scoring_a_long_text_with_a_large_vocabulary_takes_bounded_memory():
    growth = run_python("""
from samebits import system
from support import *
model = load_tiny(config=dict(vocab_size=150_000, hidden_size=12, max_position_embeddings=2048))
before = system.peak_memory()
assert len(model.score(some_ids(2048, below=150_000), top_logprobs=1).logprobs) == 2048
print(system.peak_memory() - before)
""")
    assert int(growth) < 150e6  # all the logits at once would take 1,229 MB


def test_a_fresh_process_agrees_and_never_imports_torch(model):
    printed = run_python("""
import sys
from support import *
model = load_tiny()
model.score("ab"), model.update_weights(weights_of(tiny()))
print(model.chat("a", max_tokens=5, **SAMPLED).digest, *{"torch", "transformers", "numba", "scipy"} & set(sys.modules))
""")
    assert printed == model.chat("a", max_tokens=5, **SAMPLED).digest
