"""The operands of the bf16 format."""

import ml_dtypes
import numpy as np

from samebits.native.float_mode import standard_floats
from samebits.numerics.arrays import ARRAYS
from samebits.numerics.bfloat16 import to_operand


@standard_floats()
def test_every_bfloat16_and_what_lies_between_round_as_ml_dtypes_does():
    lower_halves = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    x = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | lower_halves).ravel().view(np.float32)
    expected = x.astype(ml_dtypes.bfloat16).astype(np.float32)
    expected[np.abs(x) < 2.0**-50] = 0
    expected[~np.isfinite(x)] = np.nan
    assert to_operand(ARRAYS, x).tobytes() == expected.tobytes()
