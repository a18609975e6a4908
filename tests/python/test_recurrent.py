"""Every form of RNN, GRU and LSTM on the cpu backend's own step."""

import numpy as np
import pytest
from onnx_models import Fed, assert_agrees, assert_close, integers, load, normal, one_node, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
each_layer = pytest.mark.parametrize("op", GATES)


def operands_of(op, steps, batch, size, directions=1, fed=np.asarray, lengths=False):
    width, states = GATES[op] * size, (directions, batch, size)
    operands = [normal(steps, batch, 5), fed(normal(directions, width, 5) / 3)]
    operands += [fed(normal(directions, width, size) / (1 + size)), fed(normal(directions, 2 * width) / 3)]
    operands += [Fed(integers(np.int32, batch, low=1, high=steps)) if lengths else None, Fed(normal(*states))]
    return operands + ([Fed(normal(*states)), fed(normal(directions, 3 * size) / 3)] if op == "LSTM" else [])


def layer(op, operands, **attributes):
    outputs = "y h c" if op == "LSTM" else "y h"
    size = operands[5].array.shape[2]
    proto, feeds = one_node(op, operands, outputs, open_sizes=True, hidden_size=size, **attributes)
    assert any(step["kernel"].startswith(op.lower()) for step in load(proto).profile(feeds))
    return proto, feeds


@each_layer
@pytest.mark.parametrize(
    "name",
    [
        "Sigmoid",
        "Tanh",
        "Relu",
        "Affine",
        "LeakyRelu",
        "ThresholdedRelu",
        "ScaledTanh",
        "HardSigmoid",
        "Elu",
        "Softsign",
        "Softplus",
    ],
)
def test_activations(op, name):
    count = max(GATES[op] - 1, 1)
    parameters = {"activation_alpha": [0.3] * count, "activation_beta": [0.6] * count}
    proto, feeds = layer(op, operands_of(op, 3, 2, 37), activations=[name] * count, **parameters)
    assert_close(run(proto, feeds), run(proto, feeds, backends=["reference"]))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"clip": 0.8}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "Tanh"] * 2,
                "activation_alpha": [0.2] * 2,
                "activation_beta": [0.5] * 2,
            },
        ),
    ],
)
@pytest.mark.parametrize("fed", [np.asarray, Fed])
@pytest.mark.parametrize(("steps", "batch", "size"), [(70, 1, 1), (3, 1, 45), (9, 11, 6)])
def test_against_the_peer(op, attributes, fed, steps, batch, size):
    operands = operands_of(op, steps, batch, size, 2, fed, lengths=batch > 1)
    assert_agrees(*layer(op, operands, direction="bidirectional", **attributes))


@each_layer
@pytest.mark.parametrize(("steps", "batch", "size"), [(4, 1, 260), (3, 200, 9), (30, 5, 40)])
def test_threads_and_changing_shapes(op, steps, batch, size):
    operands = operands_of(op, steps, batch, size, lengths=True)
    operands[4].array[1:2] = 0
    proto, feeds = layer(op, operands, direction="reverse", clip=0.9)
    reference, shared = load(proto, backends=["reference"]), load(proto, threads=3)
    for given in (feeds, {**feeds, "x0": normal(steps + 2, batch, 5)}):
        assert_close(list(shared.run(given).values()), list(reference.run(given).values()))


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 60)])
@pytest.mark.parametrize(("batch", "columns"), [(1, ()), (7, (224,))])
def test_quantised_weights_stay_so(dtype, zero, batch, columns):
    weights = [integers(dtype, 2, depth, 224, low=zero - 60, high=zero + 60) for depth in (6, 56)]
    parameters = [np.abs(normal(2, *columns)) / 500 + 0.001, np.full((2, *columns), zero, dtype)]
    operands = [normal(9, batch, 6), *weights, normal(2, 448), None, None, None, None, *parameters * 2]
    attributes = {"hidden_size": 56, "direction": "bidirectional"}
    proto, feeds = one_node("com.microsoft.DynamicQuantizeLSTM", operands, "y h c", **attributes)
    # The peer also rounds the input to 8 bits.
    assert_agrees(proto, feeds, tolerance=2e-2)
    assert_close(run(proto, feeds, threads=3), run(proto, feeds, threads=1))
