import hashlib

import numpy as np
import pytest

from samebits.models.synthetic import synthetic_tensors


def values(name, shape, seed=0, dtype="float32"):
    return synthetic_tensors({name: shape}, seed, dtype)[name].read(0, shape[0])


def test_values_never_change():
    data = b"".join(values("w", (50, 70), 3, dtype).tobytes() for dtype in ("bfloat16", "float16", "float32"))
    assert hashlib.sha256(data + values("gain", (70,)).tobytes()).hexdigest()[:16] == "d4ae2fb3a65d22a8"


def test_rows_do_not_depend_on_how_they_are_read():
    tensor = synthetic_tensors({"w": (300, 301)})["w"]
    pieces = [tensor.read(start, start + 7) for start in range(0, 300, 7)]
    assert np.concatenate(pieces).tobytes() == tensor.read(0, 300).tobytes()


@pytest.mark.parametrize(
    ("name", "shape", "mean", "deviation"),
    [("a.weight", (100, 400), 0, 0.075), ("norm.weight", (40000,), 1, 0.1), ("a.bias", (40000,), 0, 0.1)],
)
def test_scale(name, shape, mean, deviation):
    array = values(name, shape)
    assert array.mean() == pytest.approx(mean, abs=0.003)
    assert array.std() == pytest.approx(deviation, rel=0.02)


def test_names_and_seeds_give_unrelated_values():
    arrays = [values(name, (100, 100), seed).ravel() for name in "ab" for seed in (0, 1)]
    assert abs(np.corrcoef(arrays) - np.eye(4)).max() < 0.05
