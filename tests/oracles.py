"""transformers in float64, as the judge of what is right."""

import numpy as np
import torch
from support import load_plain, some_ids
from transformers import AutoModelForCausalLM

IDS = some_ids(140, below=300)
TEXT = (
    "The sky looks blue because air scatters short wavelengths of sunlight more than long ones. At sunset the light "
    "crosses far more air, so the blue is lost on the way and what remains is red. Lord Rayleigh worked this out in "
    "1871, and found that scattering grows as the fourth power of frequency.\n\ndef mean(xs):\n    return sum(xs) / "
    "len(xs)\n\nWhy, then, is the sky not violet? Sunlight holds less violet, and our eyes are less sensitive to it."
)


def oracle(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64, experts_implementation="eager").eval()


@torch.no_grad()
def logits_of(model, ids=IDS):
    return model(torch.tensor([ids])).logits[0].numpy()


def assert_logits(model, expected, ids=IDS, **options):
    with load_plain(model, kv_dtype="float32", **options) as ours:
        np.testing.assert_allclose(ours.logits(ids), expected, rtol=0, atol=1e-3)
