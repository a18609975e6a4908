"""The functions of one value in float64, and how far a float32 kernel may be from each."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The largest relative error of one rounding to float32: between a half and one ulp.
ROUNDING = 2.0**-24
# Kernels may give 0 where a result, or a factor of it, is too small to be a normal float32.
UNDERFLOW = 1e-36

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softplus(x):
    return np.logaddexp(0, x)


def elu(x, below=1.0, above=1.0):
    return np.where(x > 0, above * x, below * np.expm1(np.minimum(x, 0)))


def ramp(x, slope):
    return np.clip(slope * x + 0.5, 0, 1)


def gelu_tanh_argument(x):
    return math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)


class Function(NamedTuple):
    op: str
    exact: Callable
    roundings: float  # The relative error that is allowed.
    # Where the function is e^-t, each rounding of t is a relative error of t roundings. This gives t.
    decay: Callable | None = None
    # The size of a term that the specification's own formula cancels.
    cancelled: Callable | None = None
    attributes: tuple = ()

    def bound(self, x):
        """The error that is allowed at each x."""
        roundings = self.roundings + (2 * np.maximum(self.decay(x), 0) if self.decay else 0)
        cancelled = self.cancelled(x) if self.cancelled else 0
        return ROUNDING * (roundings * np.abs(self.exact(x)) + cancelled) + UNDERFLOW


SELU_SCALE, SELU_ALPHA = 1.05070102214813232421875, 1.67326319217681884765625

FUNCTIONS = {
    "Abs": Function("Abs", np.abs, 0),
    "Neg": Function("Neg", np.negative, 0),
    "Relu": Function("Relu", lambda x: np.maximum(x, 0), 0),
    "LeakyRelu": Function("LeakyRelu", lambda x: np.where(x < 0, 0.01 * x, x), 2),
    "Sqrt": Function("Sqrt", np.sqrt, 1),
    "Reciprocal": Function("Reciprocal", np.reciprocal, 1),
    "Exp": Function("Exp", np.exp, 4),
    "Log": Function("Log", np.log, 2),
    "Sin": Function("Sin", np.sin, 4),
    "Cos": Function("Cos", np.cos, 4),
    "Erf": Function("Erf", erf, 12),
    "Tanh": Function("Tanh", np.tanh, 18),
    "Sigmoid": Function("Sigmoid", sigmoid, 6, np.negative),
    "Softplus": Function("Softplus", softplus, 8, np.negative),
    "Softsign": Function("Softsign", lambda x: x / (1 + np.abs(x)), 2),
    "Elu": Function("Elu", elu, 16),
    "Selu": Function("Selu", lambda x: elu(x, SELU_SCALE * SELU_ALPHA, SELU_SCALE), 18),
    "Mish": Function("Mish", lambda x: x * np.tanh(softplus(x)), 8),
    "Swish": Function("Swish", lambda x: x * sigmoid(x), 6, np.negative),
    "SteepSwish": Function(
        "Swish", lambda x: x * sigmoid(1.75 * x), 8, lambda x: -2.5 * x, attributes=(("alpha", 1.75),)
    ),
    "Gelu": Function("Gelu", lambda x: x / 2 * erfc(-x / math.sqrt(2)), 10, lambda x: -x * np.abs(x)),
    "GeluTanh": Function(
        "Gelu",
        lambda x: x * sigmoid(gelu_tanh_argument(x)),
        6,
        lambda x: -2.5 * gelu_tanh_argument(x),
        attributes=(("approximate", "tanh"),),
    ),
    "HardSigmoid": Function("HardSigmoid", lambda x: ramp(x, 0.2), 1, cancelled=lambda x: np.abs(x) < 2.51),
    "HardSwish": Function(
        "HardSwish", lambda x: x * ramp(x, 1 / 6), 2, cancelled=lambda x: np.abs(x) * (np.abs(x) < 3.01)
    ),
}

# The opencl plugin leaves these to cpu.
CPU_FUNCTIONS = {
    "Tan": Function("Tan", np.tan, 8),
    "Asin": Function("Asin", np.arcsin, 6),
    "Acos": Function("Acos", np.arccos, 6),
    "Atan": Function("Atan", np.arctan, 4),
    "Sinh": Function("Sinh", np.sinh, 6),
    "Cosh": Function("Cosh", np.cosh, 6),
    "Asinh": Function("Asinh", np.arcsinh, 6),
    "Acosh": Function("Acosh", np.arccosh, 6),
    "Atanh": Function("Atanh", np.arctanh, 6),
    "Expm1": Function("Expm1", np.expm1, 16),
    "Log1p": Function("Log1p", np.log1p, 4),
    "Celu": Function("Celu", lambda x: elu(x / 1.5, 1.5, 1.5), 18, attributes=(("alpha", 1.5),)),
}

# For float64: the function in long doubles, and the relative error that is allowed in units of 2^-53.
DOUBLE_FUNCTIONS = {
    "Sqrt": (np.sqrt, 1),
    "Exp": (np.exp, 3),
    "Log": (np.log, 3),
    "Sin": (np.sin, 5),
    "Cos": (np.cos, 5),
    "Tanh": (np.tanh, 6),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 6),
    "Erf": (lambda x: erf(np.float64(x)), 6),
}


def assert_within(found, exact, bound, x=None):
    """Each float32 element is within its bound, or is the NaN or infinity that the exact one rounds to."""
    assert (found.dtype, found.shape) == (np.float32, exact.shape)
    with np.errstate(all="ignore"):
        right = np.isfinite(exact) & (np.abs(found - exact) <= bound)
        right |= (found == np.float32(exact)) | (np.isnan(found) & np.isnan(exact))
    wrong = ~right
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are wrong: {found[wrong][:4]} should be {exact[wrong][:4]}"
        f" within {np.broadcast_to(bound, exact.shape)[wrong][:4]}"
        + ("" if x is None else f" at {x[wrong][:4]}")
    )
