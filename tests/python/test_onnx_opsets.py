"""Each opset's own semantics, against ONNX Runtime or, before its first opset (7), the specification."""

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import (
    Fed,
    assert_agrees,
    assert_close,
    f32,
    i64,
    integers,
    load,
    model,
    node,
    normal,
    one_node,
    run,
)

X = normal(2, 4, 5, 6)
CHANNELS = [normal(4), normal(4), normal(4), np.abs(normal(4)) + 1]
ELEMENTS = [normal(4, 5, 6), normal(4, 5, 6), normal(4, 5, 6), np.abs(normal(4, 5, 6)) + 1]
BOXES = [f32([0, 0, 3, 4], [1.5, 0.5, 4, 3]), i64(1, 0)]
GRID = Fed(normal(2, 3, 3, 2))

# The operator, the opset, the operands and the attributes.
PEER_CASES = [
    (
        "Resize",
        19,
        [X, None, f32(1, 1, 0.7, 1.3)],
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    ),
    *(
        (op, opset, [X], attributes)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, attributes in [
            (7, {}),
            (11, {"axis": 0}),
            (11, {"axis": -2}),
            (12, {"axis": 3}),
            (13, {}),
            (13, {"axis": 1}),
        ]
    ),
    ("Clip", 7, [X], {"min": -0.5, "max": 0.25}),
    ("Clip", 10, [X], {"max": 0.25}),
    ("Clip", 11, [X, None, np.float32(0.5)], {}),
    ("Pad", 7, [X], {"pads": [0, 1, 0, 2, 0, 0, -1, 1], "value": 2.5}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [1000, -1], "axes": [1, 3]}),
    ("Slice", 9, [X], {"starts": [1], "ends": [2]}),
    ("Squeeze", 11, [X[:1, :, :1]], {"axes": [-2]}),
    ("Squeeze", 11, [X[:1, :, :1]], {}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 1]}),
    ("ReduceSum", 11, [X], {"axes": [1, -1], "keepdims": 0}),
    ("ReduceSum", 11, [X], {}),
    ("ReduceMean", 17, [X], {"axes": [2]}),
    ("ReduceMax", 13, [X], {"keepdims": 0}),
    ("ReduceL2", 7, [X], {"axes": [0, 3]}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", 8, [X], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    ("Upsample", 9, [X, f32(1, 1, 1.7, 2.5)], {}),
    ("Resize", 10, [X, f32(1, 1, 0.6, 2.5)], {}),
    ("Resize", 10, [X, Fed(f32(1, 1, 1.7, 0.7))], {}),
    ("Resize", 10, [X, f32(1, 1, 0.6, 1.5)], {"mode": "linear"}),
    ("Resize", 11, [X, f32(), f32(1, 1, 2, 1.5)], {"mode": "linear"}),
    ("Resize", 11, [X, f32(), f32(), i64(2, 4, 3, 9)], {"mode": "cubic"}),
    ("Resize", 11, [X, f32(), f32(1, 1, 2, 0.5)], {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}),
    ("BatchNormalization", 7, [X, *CHANNELS], {"epsilon": 0.1}),
    ("BatchNormalization", 8, [X, *ELEMENTS], {"spatial": 0}),
    ("BatchNormalization", 9, [X[:, :, 0, 0], *CHANNELS], {"momentum": 0.5}),
    ("Dropout", 7, [X], {"ratio": 0.3}),
    ("Dropout", 13, [X, np.float32(0.5), Fed(np.bool_(False))], {}),
    (
        "Gemm",
        7,
        [normal(5, 3), normal(4, 5), normal(3, 1)],
        {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0},
    ),
    ("Gemm", 11, [normal(3, 5), normal(5, 4)], {}),
    ("GlobalLpPool", 7, [X], {"p": 3}),
    ("GlobalMaxPool", 7, [X[0]], {}),
    ("LpPool", 7, [X], {"kernel_shape": [2, 3], "p": 1}),
    ("AveragePool", 7, [X], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    ("MaxPool", 7, [X], {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", 7, [X, normal(4, 2, 3, 3)], {"strides": [2, 2], "output_shape": [10, 12]}),
    ("ConvTranspose", 11, [X, normal(4, 2, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("RoiAlign", 10, [X, *BOXES], {"output_height": 2, "output_width": 3}),
    ("RoiAlign", 16, [X, *BOXES], {"output_height": 2, "output_width": 3}),
    ("GridSample", 16, [X, GRID], {"mode": "bilinear"}),
    ("GridSample", 16, [X, GRID], {"mode": "bicubic", "padding_mode": "reflection"}),
    ("Scatter", 9, [normal(3, 3), i64([1, 0, 2]), normal(1, 3)], {}),
    ("DFT", 17, [normal(2, 4, 6, 1)], {}),
    ("DFT", 20, [normal(2, 4, 6, 1)], {}),
    ("MeanVarianceNormalization", 9, [X], {"axes": [1, 3]}),
    ("MeanVarianceNormalization", 8, [X], {"across_channels": 1, "normalize_variance": 0}),
    ("Mean", 8, [X, normal(6), Fed(normal(5, 1))], {}),
    ("Max", 8, [X], {}),
    ("Shrink", 9, [integers(np.int32, 9, low=-4, high=4)], {"lambd": 1.5, "bias": 1.0}),
    ("PRelu", 7, [X, normal(6)], {}),
    ("CenterCropPad", 18, [X, Fed(i64(7, 3))], {"axes": [1, -1]}),
    ("Affine", 7, [X], {"alpha": 0.5, "beta": 2.0}),
    ("ScaledTanh", 7, [X], {"alpha": 0.5, "beta": 2.0}),
    ("ParametricSoftplus", 7, [X], {"alpha": 0.5, "beta": 2.0}),
    ("ImageScaler", 7, [X], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
    ("Crop", 7, [X], {"border": [1, 2, 3, 0]}),
    ("Crop", 7, [X], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ("Conv", 7, [X, normal(2, 4, 3, 3)], {"auto_pad": ""}),
    ("AveragePool", 7, [X], {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER", "pads": [0, 0, 1, 1]}),
    ("MaxPool", 7, [X], {"kernel_shape": [3, 3], "auto_pad": "VALID", "pads": [0, 0, 0, 0]}),
    ("DynamicSlice", 9, [X, i64(1), i64(3), i64(2)], {}),
]


@pytest.mark.parametrize(("op", "opset", "operands", "attributes"), PEER_CASES)
@pytest.mark.parametrize("open_sizes", [False, True])
def test_agrees_with_onnx_runtime(op, opset, operands, attributes, open_sizes):
    assert_agrees(*one_node(op, operands, opset=opset, open_sizes=open_sizes, **attributes))


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes"),
    [
        ("Split", 7, [X], {"axis": 2, "split": [1, 4]}),
        ("Split", 11, [X], {"axis": -1}),
        ("Split", 18, [X], {"axis": 2, "num_outputs": 2}),
        ("TopK", 9, [X], {"k": 2, "axis": 1}),
        (
            "GRU",
            7,
            [normal(3, 2, 4), normal(1, 15, 4), normal(1, 15, 5)],
            {"hidden_size": 5, "linear_before_reset": 1},
        ),
        (
            "RNN",
            7,
            [normal(3, 2, 4), normal(1, 5, 4), normal(1, 5, 5)],
            {"hidden_size": 5, "activations": ["Relu"]},
        ),
    ],
)
def test_two_outputs_agree_with_onnx_runtime(op, opset, operands, attributes):
    assert_agrees(*one_node(op, operands, "a b", opset=opset, **attributes))


@pytest.mark.parametrize("op", ["GlobalAveragePool", "Softmax"])
def test_an_input_of_open_rank(op):
    proto = model(
        [node(op, "x", "y")], [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)], "y", opset=11
    )
    assert_agrees(proto, {"x": X}, {"x": normal(2, 3, 7)})


def group_normalised(x, groups):
    grouped = x.reshape(len(x), groups, -1)
    return (grouped - grouped.mean(2, keepdims=True)) / np.sqrt(grouped.var(2, keepdims=True) + 1e-5)


PAIR = f32(2, -3)
SPECIFIED_CASES = [
    (
        "Add",
        1,
        [X, X[0, :, :, 0]],
        {"broadcast": 1, "axis": 1, "consumed_inputs": [0, 0]},
        X + X[0, :, :, :1],
    ),
    ("Mul", 6, [X, X[0, 0]], {"broadcast": 1}, X * X[0, 0]),
    ("Sub", 6, [X, PAIR], {"broadcast": 1, "axis": 0}, X - PAIR.reshape(2, 1, 1, 1)),
    ("Greater", 1, [X, PAIR], {"broadcast": 1, "axis": 0}, PAIR.reshape(2, 1, 1, 1) < X),
    ("PRelu", 6, [X, CHANNELS[0]], {}, np.where(X > 0, X, X * CHANNELS[0].reshape(4, 1, 1))),
    ("Cast", 1, [X], {"to": "INT32"}, X.astype(np.int32)),
    ("Concat", 1, [X, X], {}, np.concatenate([X, X], 1)),
    ("Reshape", 1, [X], {"shape": [0, -1]}, X.reshape(2, -1)),
    ("Pad", 1, [PAIR], {"paddings": [1, 2]}, np.pad(PAIR, (1, 2))),
    ("Tile", 1, [X, np.float32(3), np.float32(2)], {}, np.tile(X, (1, 1, 3, 1))),
    ("Upsample", 1, [X], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
    ("GlobalLpPool", 1, [X], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
    ("Dropout", 6, [X], {"is_test": 1}, X),
    (
        "GroupNormalization",
        18,
        [X, PAIR, PAIR],
        {"num_groups": 2},
        ((group_normalised(X, 2) + 1) * PAIR[:, None]).reshape(X.shape),
    ),
]


@pytest.mark.parametrize(("op", "opset", "operands", "attributes", "expected"), SPECIFIED_CASES)
def test_agrees_with_the_specification(op, opset, operands, attributes, expected):
    assert_close(run(*one_node(op, operands, opset=opset, **attributes)), [expected])


@pytest.mark.parametrize(
    ("op", "operand", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", np.zeros(20000, np.float32), {"mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomUniformLike", np.zeros(20000), {"low": 1.0, "high": 13.0}, 7, 12**0.5),
        ("RandomNormal", None, {"shape": [100, 200]}, 0, 1),
        ("RandomUniform", None, {"shape": [100, 200]}, 0.5, 12**-0.5),
        ("Bernoulli", np.full(20000, 0.1, np.float32), {}, 0.1, 0.3),
        ("Multinomial", np.log(f32([0.1, 1e-30, 0.9])), {"sample_size": 20000}, 1.8, 0.6),
    ],
)
def test_random_operators_have_their_distribution(op, operand, attributes, mean, deviation):
    (draws,) = run(*one_node(op, [] if operand is None else [operand], seed=1.0, **attributes))
    assert draws.size == 20000
    assert draws.mean() == pytest.approx(mean, abs=deviation / 30)
    assert draws.std() == pytest.approx(deviation, rel=1 / 25)


@pytest.mark.parametrize(("op", "operands"), [("DFT", []), ("STFT", [np.int64(5), None, np.int64(20)])])
def test_the_real_terms_of_a_spectrum_are_exactly_real(op, operands):
    (spectrum,) = run(*one_node(op, [normal(8, 20, 1), *operands]))
    assert not spectrum[..., [0, 10], 1].any()


def test_a_reason_is_given_once_for_many_nodes():
    nodes = [node("Relu", f"v{index}", f"w{index}", slope=1.0) for index in range(30)]
    with pytest.raises(marquet.Unsupported) as caught:
        load(model(nodes, {f"v{index}": X for index in range(30)}, "w0"))
    assert str(caught.value).count('"slope"') == 1


def test_dropout_in_training_drops_and_rescales():
    ones = np.ones(20000, np.float32)
    kept, mask = run(*one_node("Dropout", [ones, np.float32(0.75), np.bool_(True)], "y mask", seed=1))
    assert mask.mean() == pytest.approx(0.25, abs=0.015)
    assert_close(kept, mask * np.float32(4))


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "message"),
    [
        ("Relu", [X], {"slope": 1.0}, marquet.Unsupported, 'Relu "y": attribute "slope"'),
        ("Conv", [X, normal(1, 4, 1, 1)], {"channels_last": 1}, marquet.Unsupported, '"channels_last"'),
        ("Add", [X, X], {"broadcast": 1}, marquet.Unsupported, '"broadcast"'),
        ("MatMul", [X, normal(6, 6), normal(6)], {}, marquet.Unsupported, "input 2"),
        ("Cast", [X], {"to": TensorProto.COMPLEX128}, marquet.Unsupported, "complex128"),
        ("Cast", [X], {}, marquet.InvalidModel, '"to" is missing'),
        ("Softmax", [X], {"axis": 1.0}, marquet.InvalidModel, '"axis" has the wrong type'),
        ("Gemm", [X], {}, marquet.InvalidModel, 'Gemm "y": input 1 is missing'),
        ("Conv", [X, normal(1, 3, 1, 1)], {}, marquet.InvalidModel, '^Conv "y": .*"x0"'),
        ("Relu", [X], {"opset": 99}, marquet.Unsupported, "opset 99"),
    ],
)
def test_what_is_not_handled_is_refused(op, operands, attributes, error, message):
    with pytest.raises(error, match=message):
        load(one_node(op, operands, **attributes)[0])
