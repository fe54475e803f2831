"""SmolLM2-135M gives its golden bits on the paths that test_golden.py does not take."""

import pytest
from goldens import SMOLLM_CASES, SMOLLM_PROMPT, load_case, measure, recorded
from support import assert_same_bits

from samebits.backends.choice import cpu_devices


@pytest.mark.parametrize("case", SMOLLM_CASES)
@pytest.mark.parametrize("device", cpu_devices()[1:])
def test_other_instruction_sets(case, device):
    with load_case(case, device=device) as model:
        assert model.device == device
        assert measure(case, model) == recorded()[case]


def test_every_other_setting_at_once():
    case = SMOLLM_CASES[0]
    with load_case(case, threads=3, compile=False, cache=False, chunk_size=7) as model:
        assert measure(case, model) == recorded()[case]


@pytest.mark.parametrize("case", SMOLLM_CASES[:2])
def test_reference(case):
    with load_case(case) as model, load_case(case, device="reference") as reference:
        assert_same_bits(reference.logits(SMOLLM_PROMPT[:2]), model.logits(SMOLLM_PROMPT[:2]))
