from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("triton") else ["*"]  # which is made only for Linux


@pytest.fixture
def interpreted(request, monkeypatch):
    """A device that `load` finds in place of a GPU. It skips the self-check, which would take minutes."""
    if request.config.getoption("gpu"):
        pytest.skip("needs Triton's interpreter: leave out --gpu")
    from stand_ins import QUICK, Interpreting

    from samebits.backends.gpu import device, self_check

    stand_in = Interpreting(QUICK)
    monkeypatch.setattr(device, "current_device", lambda: stand_in)
    monkeypatch.setattr(self_check, "prove", lambda *_: None)
    return stand_in


@pytest.fixture
def real_gpu(request):
    if not request.config.getoption("gpu"):
        pytest.skip("needs a GPU: pass --gpu")
