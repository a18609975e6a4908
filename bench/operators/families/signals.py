"""Recurrent layers, attention and Fourier transforms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.operators.trial import (
    F64,
    I32,
    Trial,
    integers,
    mask,
    normal,
    op,
    uniform,
    weights,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(n: int) -> Iterator[Trial]:
    hard: dict[str, Any] = {"activation_alpha": [0.2], "activation_beta": [0.5]}
    for name, gates in GATES.items():
        x, w, r = normal(n * 100, 1, 64), weights(1, gates * 128, 64), weights(1, gates * 128, 128)
        others = ["Tanh"] * {"RNN": 0, "GRU": 1, "LSTM": 2}[name]
        yield op(name, x, w, r, weights(1, gates * 256), hidden_size=128)
        yield op(name, x, w, r, hidden_size=128, activations=["HardSigmoid", *others], **hard)
        yield op(name, x, w, r, hidden_size=128, clip=1.0)
        yield op(name, x, normal(*w.shape, scale=0.05), normal(*r.shape, scale=0.05), hidden_size=128)
        both = weights(2, gates * 64, 64)
        lengths = integers(n * 10, n * 20 + 1, 16, dtype=I32)
        yield op(
            name, normal(n * 20, 16, 64), both, both, None, lengths, hidden_size=64, direction="bidirectional"
        )
        yield op(
            name,
            normal(n * 1000, 1, 8),
            weights(1, gates * 16, 8),
            weights(1, gates * 16, 16),
            hidden_size=16,
        )
    yield op("LSTM", x, w, r, hidden_size=128, activations=["Sigmoid", "Relu", "Relu"])
    yield op("LSTM", x, w, r, None, None, None, None, weights(1, 384), hidden_size=128)


def attention(n: int) -> Iterator[Trial]:
    heads = normal(n, 8, 128, 64)
    yield op("Attention", heads, heads, heads)
    yield op("Attention", heads, heads, heads, is_causal=1)
    yield op("Attention", heads, heads, heads, mask(128, 128, share=0.9))
    token, past = normal(1, 8, 1, 64), normal(1, 8, n * 512, 64)
    yield op("Attention", token, token, token, None, past, past, outputs=3)
    yield op("Attention", heads, heads, heads, None, heads, heads, outputs=4)
    angles = uniform(-1, 1, 512, 32).constant
    for interleaved in (0, 1):
        positions = integers(0, 512, n, 512)
        yield op("RotaryEmbedding", normal(n, 8, 512, 64), angles, angles, positions, interleaved=interleaved)


def transforms(n: int) -> Iterator[Trial]:
    for length in (512, 400, 401):
        # The peer computes in float32, and at a prime length it is off by a little over 1e-4.
        yield op("DFT", normal(n * 100, length, 1), onesided=1)
        yield op("DFT", normal(n * 100, length, 2), inverse=1).within(1e-3)
    yield op("DFT", normal(n, 256, 256, 2), None, 1)
    yield op("DFT", normal(n * 16, 1024, 2, dtype=F64))
    # The peer is far off at long lengths other than powers of two.
    yield op("DFT", normal(1, 2 ** int(np.log2(n * 65536)), 2)).within(1e-2)
    for length, hop in ((400, 160), (1024, 256), (20, 5)):
        yield op("STFT", normal(1, n * 16000, 1), hop, uniform(0, 1, length).constant)


def trials(n: int) -> Iterator[Trial]:
    for family in (recurrent, attention, transforms):
        yield from family(n)
