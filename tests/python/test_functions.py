"""Functions have a small error in each element over their whole range, against float64."""

import functools

import marquet
import numpy as np
import pytest
from exact_functions import (
    CPU_FUNCTIONS,
    DOUBLE_FUNCTIONS,
    FUNCTIONS,
    ROUNDING,
    UNDERFLOW,
    assert_within,
    sigmoid,
)
from onnx_models import f32, generator, info, load, model, node, normal, one_node, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Every binade, then evenly where the functions bend and underflow, and the zeros of the sine and cosine.
MAGNITUDES = np.concatenate(
    [
        np.linspace(0, 0x7F7FFFFF, 4096).astype(np.uint32).view(np.float32),
        np.linspace(0, 2, 4096, dtype=np.float32),
        np.linspace(2, 16, 4096, dtype=np.float32),
        np.linspace(16, 112, 1024, dtype=np.float32),
        np.float32(np.arange(3072) * np.pi / 2),
    ]
)
FINITE = np.concatenate([MAGNITUDES, -MAGNITUDES])
ALL_FUNCTIONS = FUNCTIONS | CPU_FUNCTIONS


@functools.cache
def expectation(name):
    x = np.float64(FINITE)
    return ALL_FUNCTIONS[name].exact(x), ALL_FUNCTIONS[name].bound(x)


def node_of(name, x):
    return node(ALL_FUNCTIONS[name].op, x, "y", **dict(ALL_FUNCTIONS[name].attributes))


@pytest.mark.parametrize("name", ALL_FUNCTIONS)
def test_function(name, load_options):
    loaded = load(
        model([node_of(name, "x")], [info("x", FINITE, open_sizes=True)], "y", opset=29), **load_options
    )
    (row,) = loaded.explain({"x": FINITE.shape})["nodes"]
    assert row["kernel"].startswith("elementwise") == (load_options["backends"] == ["cpu"])
    exact, bound = expectation(name)
    # Short inputs go through the loops for single vectors and for part of one.
    for part in [slice(None), slice(5, None, 2111), slice(9000, None, 9001)]:
        x = FINITE[part]
        assert_within(loaded.run({"x": x})["y"], exact[part], bound[part], x)
    ends = f32(np.nan, np.inf, -np.inf)
    assert_within(loaded.run({"x": ends})["y"], ALL_FUNCTIONS[name].exact(np.float64(ends)), UNDERFLOW, ends)


@pytest.mark.parametrize("name", DOUBLE_FUNCTIONS)
def test_function_of_doubles(name, cpu_options):
    function, roundings = DOUBLE_FUNCTIONS[name]
    sizes = np.concatenate(
        [
            np.linspace(0, 0x7FEF << 48, 4096).astype(np.uint64).view(np.float64),
            np.linspace(0, 7, 8192),
            np.linspace(7, 760, 4096),
            np.arange(0, 700_000, 171) * np.pi / 2,
        ]
    )
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]])
    proto, feeds = one_node(name, [x])
    loaded = load(proto, **cpu_options)
    assert loaded.explain()["nodes"][0]["kernel"].startswith("elementwise_f64")
    found, exact = loaded.run(feeds)["y"], function(np.longdouble(x))
    right = np.abs(found - exact) <= roundings * 2.0**-53 * np.abs(exact) + 1e-308
    right |= (found == np.float64(exact)) | (np.isnan(found) & np.isnan(exact))
    assert right.all(), (x[~right][:4], found[~right][:4], exact[~right][:4])


def test_powers_and_angles_of_two_tensors(load_options):
    ends = f32(0, 1, 2, 3, 0.5, 1e-40, 2**24 + 2, 1e30, np.inf, np.nan)
    values = np.concatenate([FINITE[::131], np.tile(ends[:7], 10), -np.tile(ends[:7], 10), ends, -ends])
    a, b = np.meshgrid(values, values)
    for op, function, roundings in [("Pow", np.power, 1.1), ("Atan2", np.arctan2, 5)]:
        net = marquet.Builder()
        net.output("y", net.op(op, [net.input(name, np.float32, a.shape) for name in "ab"]))
        exact = function(np.float64(a), np.float64(b))
        found = marquet.load(net, **load_options).run({"a": a, "b": b})["y"]
        assert_within(found, exact, ROUNDING * roundings * np.abs(exact) + UNDERFLOW, np.stack([a, b], -1))


IDENTITY = np.eye(16, dtype=np.float32)
CENTRE = np.pad(f32(1).reshape(1, 1), 1)
LAYERS = {
    "product": (node("MatMul", "x w", "h"), (-1, 16), IDENTITY),
    "pointwise": (node("Conv", "x w", "h"), (1, 16, 32, -1), IDENTITY[:, :, None, None]),
    "depthwise": (
        node("Conv", "x w", "h", group=16, pads=[1] * 4),
        (1, 16, 32, -1),
        np.tile(CENTRE, (16, 1, 1, 1)),
    ),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "name", ["Relu", "LeakyRelu", "Sigmoid", "Tanh", "Swish", "HardSigmoid", "HardSwish", "Gelu", "GeluTanh"]
)
def test_activation_of_a_layer_that_passes_its_input_on(name, layer, cpu_options):
    first, shape, weights = LAYERS[layer]
    feeds = {"x": FINITE.reshape(shape)}
    loaded = load(model([first, node_of(name, "h")], feeds, "y", {"w": weights}, opset=24), **cpu_options)
    assert len({part["kernel"] for part in loaded.explain()["nodes"]}) == 1
    assert_within(loaded.run(feeds)["y"].ravel(), *expectation(name), FINITE)


@pytest.mark.parametrize(
    ("op", "x", "exact"),
    [
        ("Exp", [0], [1]),
        ("Log", [1], [0]),
        ("Log", 2.0 ** np.arange(-149, 128), np.arange(-149, 128) * np.log(2)),
        ("Log", 10.0 ** np.arange(11), np.arange(11) * np.log(10)),
        ("Cos", np.arange(5) * np.pi, [1, -1, 1, -1, 1]),
        ("Sin", [0, np.pi / 2, -np.pi / 2], [0, 1, -1]),
        ("Sigmoid", [-200, 0, 20], [0, 0.5, 1]),
        ("Tanh", [-10, 0, 10], [-1, 0, 1]),
        ("Erf", [-4, 0, 4], [-1, 0, 1]),
        ("Gelu", [-20, 0, 6, 1000], [0, 0, 6, 1000]),
        ("Softplus", [-200, 20], [0, 20]),
    ],
)
def test_landmarks_are_correctly_rounded(op, x, exact, load_options):
    (found,) = run(*one_node(op, [np.float32(x)]), **load_options)
    np.testing.assert_array_equal(found, np.float32(exact))


@pytest.mark.parametrize("exponent", [-8, -3, -1, -0.5, 0.3, 0.5, 2, 3, 8, 9])
def test_power(exponent, load_options):
    x = FINITE[FINITE != 0]
    (found,) = run(*one_node("Pow", [x, np.float32(exponent)]), **load_options)
    exact = np.float64(x) ** float(np.float32(exponent))
    assert_within(found, exact, ROUNDING * (abs(exponent) + 2) * np.abs(exact) + UNDERFLOW, x)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [2, 7, 45, 300])
def test_softmax_from_ties_to_certainty(op, axis, length, load_options):
    x = normal(101, length) * np.float32(np.geomspace(1e-7, 40, 101))[:, None]
    # A clear winner, whose logarithm is minus the sum of all the others; two winners; and masked scores.
    x[::3, -1] += np.linspace(0, 90, 34, dtype=np.float32)
    x[1::6, 0] = x[1::6].max(axis=1)
    x[2::6, 1::2] = -np.inf
    gaps = np.float64(x) - x.max(axis=1, keepdims=True)
    others = np.exp(np.sort(gaps)[:, :-1])
    logarithms = gaps - np.log1p(others.sum(axis=1, keepdims=True))
    exact = np.exp(logarithms) if op == "Softmax" else logarithms
    # The rounding of a gap, and of its product with log2(e), is a relative error in its power.
    decay = -gaps if op == "Softmax" else np.where(gaps == 0, -np.sort(gaps)[:, -2:-1], 0)
    bound = ROUNDING * (24 + 3 * np.minimum(decay, 200)) * np.abs(exact) + UNDERFLOW
    (found,) = run(*one_node(op, [x if axis else x.T.copy()], axis=axis), **load_options)
    assert_within(found if axis else found.T, exact, bound, gaps)


def run_cell(op, gates, states, options):
    """One step whose gates are its input: the weights are an identity, and the recurrence is zero."""
    count, batch, size = gates.shape
    weights = np.eye(count * size, dtype=np.float32)[None]
    x = gates.transpose(1, 0, 2).reshape(1, batch, -1)
    operands = [
        x,
        weights,
        np.zeros_like(weights[:, :, :size]),
        None,
        None,
        *(state[None] for state in states),
    ]
    outputs = " ".join(["y", "hidden", "cell"][: len(states) + 1])
    return [part[0] for part in run(*one_node(op, operands, outputs, hidden_size=size), **options)[1:]]


def wide_gates(count):
    shape = (count, 300, 13)
    return np.float32(generator().choice([-1, 1], shape) * 10 ** generator().uniform(-8, 2, shape))


def gated(gate, value, error=0):
    """sigmoid(gate) * value, and its bound if the value is off by `error`."""
    exact = sigmoid(gate) * value
    own = FUNCTIONS["Sigmoid"].bound(gate) * np.abs(value)
    return exact, own + sigmoid(gate) * error + 2 * ROUNDING * np.abs(exact) + UNDERFLOW


def test_lstm_cell(load_options):
    gates = wide_gates(5)
    gates[4, ::2] = 0
    hidden, cell = run_cell("LSTM", gates[:4], [np.zeros_like(gates[4]), gates[4]], load_options)
    admit, emit, keep, candidate, old = np.float64(gates)
    fresh, fresh_bound = gated(admit, np.tanh(candidate), FUNCTIONS["Tanh"].bound(candidate))
    kept, kept_bound = gated(keep, old)
    assert_within(cell, fresh + kept, fresh_bound + kept_bound)
    error = fresh_bound + kept_bound + FUNCTIONS["Tanh"].bound(fresh + kept)
    assert_within(hidden, *gated(emit, np.tanh(fresh + kept), error))


def test_gru_cell(load_options):
    gates = wide_gates(4)
    gates[3, ::2] = 0
    (hidden,) = run_cell("GRU", gates[:3], [gates[3]], load_options)
    update, _, candidate, old = np.float64(gates)
    kept, kept_bound = gated(update, old)
    fresh, fresh_bound = gated(-update, np.tanh(candidate), FUNCTIONS["Tanh"].bound(candidate))
    # The specification takes the gate from 1.
    cancelled = FUNCTIONS["Sigmoid"].bound(update) * np.abs(np.tanh(candidate))
    assert_within(hidden, kept + fresh, kept_bound + fresh_bound + cancelled)
