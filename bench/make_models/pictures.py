"""Synthetic pictures, so that making the models needs no data set."""

import numpy as np

from bench.cases import Array


def pictures(count: int, height: int = 224, width: int = 224, seed: int = 0) -> Array:
    """Normalised NCHW noise whose amplitude falls as 1/frequency, like a photograph's."""
    random = np.random.default_rng(seed)
    grey = random.standard_normal((count, 1, height, width))
    noise = grey + 0.5 * random.standard_normal((count, 3, height, width))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    images = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 1 / width), (height, width))
    images /= images.std(axis=(1, 2, 3), keepdims=True)
    return np.ascontiguousarray(images.clip(-2.5, 2.5), dtype=np.float32)
