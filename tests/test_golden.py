"""The digests that every machine must reproduce. Needs only pytest and the package.

`python tests/test_golden.py` rewrites golden.json. After a release, that takes a new numerics or quantiser version.
"""

import json

import pytest
from goldens import (
    CODED_CASES,
    FAMILY_CASES,
    FILE,
    SMOLLM_CASES,
    TINY_CASES,
    load_case,
    measure,
    measure_chat,
    recorded,
)

from samebits.backends.choice import cpu_devices

CASES = TINY_CASES + FAMILY_CASES + CODED_CASES + SMOLLM_CASES
CHAT = "smollm chat"  # the one case that depends on a real tokenizer and template


def digests(case):
    with load_case(SMOLLM_CASES[0] if case == CHAT else case) as model:
        assert model.device == cpu_devices()[0], "the self-check fell back"
        return measure_chat(model) if case == CHAT else measure(case, model)


@pytest.mark.parametrize("case", [*CASES, CHAT])
def test_golden_digests(case):
    assert digests(case) == recorded()[case]


if __name__ == "__main__":
    FILE.write_text(json.dumps({case: digests(case) for case in [*CASES, CHAT]}, indent=1) + "\n", encoding="utf-8")
