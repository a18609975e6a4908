"""How a decoder picks tokens, on a model whose logits are always the same."""

import marquet
import numpy as np
import pytest

DRAWS = 4000


def sample(logits, count=DRAWS, **options):
    builder = marquet.Builder()
    ids = builder.input("input_ids", "int64", (1, 1))
    state = builder.input("past", "float32", (1,))
    anything = builder.op("Cast", [ids], {"to": 1})
    nothing = builder.op("Mul", [anything, builder.constant(np.float32(0))])
    builder.output("logits", builder.op("Add", [nothing, builder.constant(np.float32(logits))]))
    builder.output("present", builder.op("Neg", [state]))
    return list(marquet.load(builder).decoder().generate([0], max_tokens=count, **options))


def probabilities(logits, temperature, top_k=None, top_p=1):
    order = np.argsort(-logits, kind="stable")[:top_k]
    weights = np.exp((logits[order] - logits.max()) / temperature)
    kept = np.cumsum(weights) - weights < top_p * weights.sum()
    result = np.zeros(len(logits))
    result[order[kept]] = weights[kept] / weights[kept].sum()
    return result


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1},
        {"temperature": 0.3},
        {"temperature": 1e30},
        {"temperature": 2, "top_k": 5},
        {"temperature": 2, "top_k": 1000},
        {"temperature": 1, "top_p": 0.8},
        {"temperature": 3, "top_k": 12, "top_p": 0.6},
        {"temperature": 1e30, "top_p": 1e-9},
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [30, 300])
def test_tokens_follow_their_distribution(size, options):
    # Rounded, so that there are ties.
    logits = np.round(np.random.default_rng(size).standard_normal(size) * 2, 1).astype(np.float32)
    expected = probabilities(logits.astype(np.float64), **options) * DRAWS
    counts = np.bincount(sample(logits, seed=1, **options), minlength=size)
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + 1).all()


@pytest.mark.parametrize("place", [0, 63, 64, 149_999, 150_000])
def test_greedy_picks_the_first_of_the_highest(place):
    logits = np.random.default_rng(0).standard_normal(150_002)
    logits[[place, -1]] = 9
    logits[1] = np.nan
    for options in ({}, {"temperature": 0, "top_k": 5}, {"temperature": 1, "top_k": 1}):
        assert sample(logits, 2, **options) == [place, place]


def test_extreme_logits():
    assert set(sample([np.nan, 0, -np.inf, 0], 100, temperature=1, top_p=0.9, seed=0)) == {1, 3}
    assert set(sample([0, np.inf, 1], 10, temperature=1)) == {1}
    assert set(sample([-3e38, 3e38, 2.9e38], 10, temperature=1e-320)) == {1}
    with pytest.raises(marquet.InvalidModel, match="no token can be picked"):
        sample([np.nan, -np.inf])


def test_a_seed_gives_the_same_tokens_everywhere():
    def split_mix(state):
        while True:
            state = bits = (state + 0x9E3779B97F4A7C15) % 2**64
            for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
                bits = (bits ^ bits >> shift) * factor % 2**64
            yield bits ^ bits >> 31

    # Each of the 10 tokens weighs 2 ** 31.
    draws = split_mix(7)
    assert sample([0] * 10, 50, temperature=1, seed=7) == [next(draws) % (10 << 31) >> 31 for _ in range(50)]
    assert sample([0] * 10, 50, temperature=1) != sample([0] * 10, 50, temperature=1)
