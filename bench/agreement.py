"""How far one engine's outputs are from another's. A NaN counts as infinitely far."""

from collections.abc import Callable
from fnmatch import fnmatchcase

import numpy as np

from bench.cases import Array, Case, Tensors

FLOAT_LIMIT = 1e-4
FLOAT16_LIMIT = 1e-2
"""Ten times the type's precision: engines round to it at different places."""


class Mismatch(Exception):
    """An output is missing, or has another type or shape."""


def float_limit(case: Case) -> float:
    return FLOAT16_LIMIT if case.name.endswith("_float16") else FLOAT_LIMIT


def largest_error(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected value."""
    return float(np.abs(actual - expected).max() / (np.abs(expected).max() or 1))


def rms_error(actual: Array, expected: Array) -> float:
    """The root-mean-square difference, as a share of the standard deviation, which no zero point shifts."""
    return float(np.sqrt(np.mean(np.square(actual - expected))) / (expected.std() or 1))


def distance(
    actual: Tensors, expected: Tensors, measure: Callable[[Array, Array], float], outputs: str = "*"
) -> float:
    """The worst of `measure` over the expected outputs whose names match the glob.

    int64 outputs hold labels or indices, for which the error is the share that differ.
    """
    errors = [0.0]
    for name, wanted in expected.items():
        if name not in actual:
            raise Mismatch(f'output "{name}" is missing')
        found = actual[name]
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            raise Mismatch(
                f'output "{name}" is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}'
            )
        if not wanted.size or not fnmatchcase(name, outputs):
            continue
        if wanted.dtype == np.int64:
            errors.append(float(np.mean(found != wanted)))
        else:
            errors.append(measure(found.astype(np.float64), wanted.astype(np.float64)))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
