"""The CPU reads GGUF's blocks with a kernel of its own, which must agree with NumPy."""

import pytest
from support import load_tiny

from samebits.backends import self_check
from samebits.backends.choice import cpu_devices
from samebits.backends.cpu import coded
from samebits.native.isa import available_isas
from samebits.numerics.blocks import BLOCKS


@pytest.mark.parametrize("format_name", BLOCKS)
def test_every_instruction_set_reads_blocks_as_numpy_does(format_name):
    assert [isa.name for isa in available_isas() if not coded.reads_blocks_right(isa, format_name)] == []


def test_a_kernel_that_misreads_blocks_is_not_used(monkeypatch, request):
    best, place = available_isas()[0], coded.Arranger.place_blocks
    faulty = coded.load_library(coded.define_arranging, best, "q8_0")
    monkeypatch.setattr(
        coded.Arranger, "place_blocks", lambda self, rows, at: place(self, rows ^ (self._library is faulty), at)
    )
    self_check.faulty_op.cache_clear()
    request.addfinalizer(self_check.faulty_op.cache_clear)
    with pytest.warns(UserWarning, match=f"{best.name} kernel for reading q8_0"), load_tiny(weights="q8_0") as model:
        assert model.device == [*cpu_devices(), "reference"][1]
