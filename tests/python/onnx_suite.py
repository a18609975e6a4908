"""What the runs of the onnx package's cases share, whichever version it is."""

import numpy as np

# A random result can match the expected one by chance: a Bernoulli case does once in 160 runs.
TRIES_TO_DIFFER = 10


def assert_matches(actual, expected, rtol, atol):
    """As the suite's own runner compares, which however lets a sequence be too short."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for item, expected_item in zip(actual, expected, strict=True):
            assert_matches(item, expected_item, rtol, atol)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object:
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)
