import pytest
from servers import long_tiny, serving

import samebits


def pytest_configure(config):
    # The official client says so of every text completion.
    config.addinivalue_line("filterwarnings", "ignore:deprecated$:DeprecationWarning")


@pytest.fixture(scope="package")
def served():
    """With the default drafting."""
    with serving(samebits.load(long_tiny(), threads=1)) as server:
        yield server


@pytest.fixture(scope="package")
def plain():
    with samebits.load(long_tiny(), threads=1, draft=None, prefix_cache=False) as model:
        yield model
