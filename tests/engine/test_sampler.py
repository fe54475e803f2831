"""The sampler against the filtered distribution, worked out independently in float64."""

import random
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from support import load_tiny

from samebits.native.float_mode import standard_floats
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS
from samebits.sampling.sampler import Sampler
from samebits.sampling.settings import Settings

LOGITS = np.array([1.2, -0.4, 2.0, 0.3, 0.3, -2.5, 1.7, 0.3, -1.0, 0.9, 0.0, -0.1, 0.3, -3, 0.6, 1.1, -0.7], np.float32)
PROMPT, REPLY = [2, 1, 2], [6, 6, 6, 0, 8]
DRAWS = 12_000
CASES = [
    {},
    {"temperature": 0.4},
    {"temperature": 3.0},
    {"top_k": 4},
    {"top_k": 8},  # cuts through a tie
    {"top_k": 1000},
    {"top_p": 0.5},
    {"top_p": 0.8},  # cuts through a tie
    {"min_p": 0.25},
    {"repetition_penalty": 1.8},
    {"presence_penalty": 0.9},
    {"frequency_penalty": 0.6},
    {"frequency_penalty": -0.3},
    {"logit_bias": {13: 4.0, 2: -np.inf}},
    {"temperature": 0.6, "top_k": 5, "top_p": 0.8},
    {"temperature": 2.0, "top_p": 0.7, "min_p": 0.5},
    {"temperature": 0.7, "logit_bias": {1: 2.5}, "repetition_penalty": 1.5, "frequency_penalty": 0.2, "top_k": 6},
]


@pytest.fixture(scope="module")
def backend():
    with load_tiny() as model:
        yield model.runtime.backend


def distribution(settings):
    scores = LOGITS.astype(np.float64)
    for token in range(len(scores)):
        score = scores[token] + settings.logit_bias.get(token, 0)
        if token in PROMPT + REPLY:
            score = score / settings.repetition_penalty if score > 0 else score * settings.repetition_penalty
        score -= settings.frequency_penalty * REPLY.count(token) + settings.presence_penalty * (token in REPLY)
        scores[token] = score
    weights = np.exp((scores - scores.max()) / settings.temperature)
    order = sorted(range(len(weights)), key=lambda token: (-weights[token], token))[: settings.top_k or None]
    mass_before = (np.cumsum(weights[order]) - weights[order]) / weights[order].sum()
    kept = [t for t, mass in zip(order, mass_before, strict=True) if mass < settings.top_p]
    kept = [token for token in kept if weights[token] >= settings.min_p]
    result = np.zeros(len(weights))
    result[kept] = weights[kept]
    return result / result.sum()


@standard_floats()
def pick(backend, settings, seed=0, sample=0, logits=LOGITS, prompt=PROMPT):
    sampler = Sampler(backend, settings, seed, sample, prompt)
    for token in REPLY:
        sampler.push(token)
    return sampler.pick(logits, int(logits.argmax()))


def assert_follows(picks, probabilities):
    counts, expected = np.bincount(picks, minlength=len(probabilities)), probabilities * len(picks)
    assert not counts[expected == 0].any(), "a filtered token was picked"
    common, rare = expected >= 5, (expected > 0) & (expected < 5)
    cells = [np.append(x[common], [x[rare].sum()] if rare.any() else []) for x in (counts, expected)]
    assert stats.chisquare(*cells).pvalue > 1e-3


@pytest.mark.parametrize("options", CASES, ids=str)
def test_chi_square_over_seeds(backend, options):
    settings = Settings(**{"temperature": 1.0, **options})
    assert_follows([pick(backend, settings, seed) for seed in range(DRAWS)], distribution(settings))


def test_chi_square_over_sample_indices(backend):
    settings = Settings(temperature=1.0)
    assert_follows([pick(backend, settings, sample=sample) for sample in range(DRAWS)], distribution(settings))


def test_the_chi_square_test_notices_a_temperature_that_is_off(backend):
    picks = [pick(backend, Settings(temperature=1.1), seed) for seed in range(DRAWS)]
    with pytest.raises(AssertionError):
        assert_follows(picks, distribution(Settings(temperature=1.0)))


def test_different_prompts_under_one_seed_are_independent(backend):
    even, settings = np.zeros(2, np.float32), Settings(temperature=1.0)
    picks = [pick(backend, settings, logits=even, prompt=[index // 40, index % 40, 1]) for index in range(1000)]
    assert_follows(picks, np.array([0.5, 0.5]))


def test_successive_picks_are_independent(backend):
    sampler, picks = Sampler(backend, Settings(temperature=1.0), 0, 0, PROMPT), []
    for _ in range(DRAWS):
        picks.append(sampler.pick(np.zeros(3, np.float32), 0))
        sampler.push(picks[-1])
    assert_follows([3 * a + b for a, b in zip(picks[::2], picks[1::2], strict=True)], np.full(9, 1 / 9))


@pytest.mark.parametrize(
    "options", [{"temperature": 0.0, "logit_bias": {0: 0.0}}, {"top_k": 1}, {"top_p": 1e-9}], ids=str
)
def test_ties_go_to_the_lowest_id(backend, options):
    settings, logits = Settings(**{"temperature": 1.0, **options}), np.array([0, 3, 1, 3, 3], np.float32)
    assert {pick(backend, settings, seed, logits=logits) for seed in range(30)} == {1}


@pytest.mark.parametrize("temperature", [1e-6, 1e-38, 1e-44, 1e-300])
def test_a_vanishing_temperature_is_greedy(backend, temperature):
    assert pick(backend, Settings(temperature=temperature, top_p=0.9)) == LOGITS.argmax()


def test_looking_ahead_equals_pushing(backend):
    settings = Settings(temperature=1.0, repetition_penalty=1.5, presence_penalty=0.5, frequency_penalty=0.5)
    for seed in range(100):
        ahead = Sampler(backend, settings, seed, 0, PROMPT).contenders(LOGITS, int(LOGITS.argmax()), REPLY)
        assert ahead[0][0] == pick(backend, settings, seed)


def pick_by_sorting(backend, logits, settings, key):
    """docs/numerics.md, word for word."""
    scores = (logits - logits.max()) / np.float32(settings.temperature)
    ids = sorted(sorted(range(len(scores)), key=lambda token: -scores[token])[: settings.top_k or None])
    weights = dict(zip(ids, backend.exp(scores[ids]).tolist(), strict=True))
    masses = {token: int(weight * 2**40) for token, weight in weights.items()}
    kept, before, needed = [], 0, Fraction(settings.top_p) * sum(masses.values())
    for token in sorted(ids, key=lambda token: -masses[token]):
        if (before < needed or settings.top_p == 1) and weights[token] >= np.float32(settings.min_p):
            kept.append(token)
        before += masses[token]
    kept = np.array(sorted(kept))
    return kept[(scores[kept] + backend.gumbel(kept, key)).argmax()]


def test_picks_equal_those_of_sorting_every_token(backend):
    generator = random.Random(0)
    for case in range(600):
        size, spread = generator.choice([3, 50, 2000]), generator.choice([0.01, 1, 5, 40])
        logits = np.random.default_rng(case).normal(0, spread, size).astype(np.float32)
        logits = logits.round() if case % 2 else logits  # many ties
        logits[1 :: generator.choice([2, 10_000])] = -np.inf
        settings = Settings(
            temperature=generator.choice([0.1, 1.0, 3.0, 1e30]),
            top_k=generator.choice([0, 0, 1, 5, 60]),
            top_p=generator.choice([1.0, 1e-9, 0.1, 0.5, 0.95]),
            min_p=generator.choice([0.0, 0.0, 1e-30, 0.1, 1.0]),
        )
        sampler, best = Sampler(backend, settings, case, 0, PROMPT), int(logits.argmax())
        with standard_floats():
            assert sampler.pick(logits, best) == pick_by_sorting(backend, logits, settings, sampler._noise_key(()))


@standard_floats()
def test_noise_is_too_small_for_a_token_that_is_37_behind():
    least, most = functions.gumbel(ARRAYS, np.array([2**64 - 1, 0], np.uint64))
    assert most - least < 36.9
