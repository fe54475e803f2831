"""Imports nothing beyond pytest and the package, so that the golden tests run on bare machines."""

import gc
import os

import pytest

pytest.register_assert_rewrite("support")

from support import STATE_KINDS, load_tiny  # noqa: E402
from tiny_checkpoints import TINY  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run tests/gpu on a GPU, and not in Triton's interpreter")


def pytest_configure(config):
    if not config.getoption("gpu"):
        os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
    # A path that fell back would give the right bits without being tested.
    config.addinivalue_line("filterwarnings", "error:.*failed its self-check")


def pytest_collection_finish():
    gc.freeze()  # or each collection walks all of PyTorch, transformers and Ray


@pytest.fixture(scope="session", params=TINY)
def family(request):
    return request.param


@pytest.fixture(scope="session", params=STATE_KINDS)
def state_kind(request):
    return request.param


@pytest.fixture
def model():
    """A tiny model with a cold cache."""
    with load_tiny() as loaded:
        yield loaded


@pytest.fixture
def record_property(record_property):
    """As text, since parallel workers cannot send NumPy's numbers."""
    return lambda name, value: record_property(name, str(value))
