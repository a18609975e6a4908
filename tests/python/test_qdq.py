"""ONNX's quantised forms become operators on quantised operands, and agree with ONNX Runtime."""

import marquet
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

SHAPE = (2, 8, 9, 10)
# ONNX Runtime's integer operators saturate on AVX2 unless the weights have 7 bits.
WEIGHTS = {"per_channel": True, "reduce_range": True}


class Net:
    """Writes a graph from the float32 input "x"."""

    def __init__(self, shape=SHAPE):
        self.shape = shape
        self.random = np.random.default_rng(0)
        self.nodes = []
        self.constants = []

    def constant(self, value, dtype=None):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weights(self, *shape):
        return self.constant(self.random.normal(0, 0.2, shape), np.float32)

    def op(self, op, *inputs, outputs=1, **attributes):
        name = f"n{len(self.nodes)}"
        names = [f"{name}_{i}" for i in range(outputs)]
        inputs = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return names[0] if outputs == 1 else names

    def quantize(self, x, scale=0.03, zero_point=120, dtype=np.uint8):
        return self.op("QuantizeLinear", x, np.float32(scale), dtype(zero_point))

    def dequantize(self, x, scale=0.03, zero_point=120, dtype=np.uint8):
        return self.op("DequantizeLinear", x, np.float32(scale), dtype(zero_point))

    def snap(self, x, *grid):
        return self.dequantize(self.quantize(x, *grid), *grid)

    def quantized_weights(self, *shape, axis=0):
        scales = self.random.uniform(0.001, 0.002, shape[axis]).astype(np.float32)
        stored = self.random.integers(-127, 128, shape, np.int8)
        return self.op("DequantizeLinear", stored, scales, np.zeros(shape[axis], np.int8), axis=axis)

    def model(self, *outputs):
        given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shape)
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", [given], results, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


def sample(shape, seed=1):
    return {"x": np.random.default_rng(seed).normal(0, 1, shape).astype(np.float32)}


def agree(model, options, step, shape=SHAPE):
    """Checks the outputs, and returns the kernels of the cpu backend's steps."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = model.SerializeToString()
    expected = onnxruntime.InferenceSession(data, settings).run(None, sample(shape))
    for got, wanted in zip(marquet.load(data, **options).run(sample(shape)).values(), expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=1e-5, atol=step * 1.001)
    kernels = [step["kernel"] for step in marquet.load(data).profile(sample(shape))]
    assert "reference" not in kernels
    return [kernel.rsplit("_", 1)[0] for kernel in kernels]


def computing(kernels):
    return [
        kernel
        for kernel in kernels
        if not kernel.startswith(("copy", "shuffle", "gather", "pad", "resize_nearest"))
    ]


OPERATORS = {
    "conv": (
        lambda n, x: n.op("Conv", x, n.quantized_weights(5, 8, 3, 3), n.weights(5), strides=[2, 1]),
        "conv_i8",
    ),
    "conv and clip": (
        lambda n, x: n.op(
            "Clip", n.op("Conv", x, n.quantized_weights(5, 8, 1, 1)), np.float32(-0.1), np.float32(0.2)
        ),
        "conv_i8",
    ),
    "padded depthwise": (
        lambda n, x: n.op(
            "Conv", n.op("Pad", x, [0, 0, 1, 2, 0, 0, 2, 1]), n.quantized_weights(8, 1, 3, 3), group=8
        ),
        "depthwise_i8",
    ),
    "transposed conv": (
        lambda n, x: n.op("ConvTranspose", x, n.quantized_weights(8, 4, 3, 3, axis=1), strides=[2, 2]),
        "conv_transpose_i8",
    ),
    "gemm": (
        lambda n, x: n.op("Gemm", n.op("Flatten", x), n.quantized_weights(7, 720), n.weights(7), transB=1),
        "matmul_i8",
    ),
    "two activations": (lambda n, x: n.op("MatMul", x, n.op("Transpose", x, perm=[0, 1, 3, 2])), "matmul_i8"),
    "add and relu": (
        lambda n, x: n.op("Relu", n.op("Add", x, n.snap(n.weights(8, 1, 1), 0.01))),
        "arithmetic_i8",
    ),
    "sigmoid": (lambda n, x: n.op("Sigmoid", x), "table_i8"),
    "float chain": (lambda n, x: n.op("Mul", x, n.op("Erf", n.op("Div", x, np.float32(1.4)))), "table_i8"),
    "softmax": (lambda n, x: n.op("Softmax", x), "softmax_quantized"),
    "average": (lambda n, x: n.op("AveragePool", x, kernel_shape=[2, 3]), "average_quantized"),
    "global average": (lambda n, x: n.op("GlobalAveragePool", x), "average_quantized"),
    "resize": (
        lambda n, x: n.op("Resize", x, "", np.float32([1, 1, 2, 1.5]), mode="linear"),
        "resize_quantized",
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_between_quantised_values_is_one_integer_step(name, load_options):
    build, kernel = OPERATORS[name]
    net = Net()
    model = net.model(net.quantize(build(net, net.snap("x")), 0.02, -3, np.int8))
    assert computing(agree(model, load_options, step=1)) == ["requantize", kernel]


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "MatMul", "Conv"])
@pytest.mark.parametrize("scale", [4, 6, 14, 82])
def test_exact_results_are_quantised_exactly_at_ties(op, scale, load_options):
    net = Net()
    x = net.snap(net.op("Mul", "x", np.float32(40)), 1)
    shape = {"MatMul": (10, 10), "Conv": (4, 8, 1, 1)}.get(op, SHAPE)
    other = net.dequantize(net.random.integers(-3, 4, shape, np.int8), 1, 0, np.int8)
    bias = [np.float32([0.5, 0.25, 0, -0.75])] if op == "Conv" else []
    agree(net.model(net.quantize(net.op(op, x, other, *bias), scale)), load_options, step=0)


def test_data_moves_as_integers_between_unequal_scales(load_options):
    net = Net()
    left, right = net.op("Split", net.snap("x"), outputs=2, axis=1, num_outputs=2)
    pooled = net.op("MaxPool", left, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    joined = net.op("Concat", pooled, net.snap(right, 0.07, 9), axis=1)
    mixed = net.op("Transpose", net.op("Reshape", joined, [2, 2, 4, 90]), perm=[0, 2, 1, 3])
    kernels = computing(agree(net.model(net.quantize(mixed, 0.05, 100)), load_options, step=0))
    assert kernels.count("requantize") == 1
    assert set(kernels) == {"requantize", "maximum_quantized", "table_i8"}


def test_a_result_that_is_also_an_output_is_not_rounded(load_options):
    net = Net()
    sums = net.op("Conv", net.snap("x"), net.quantized_weights(5, 8, 1, 1))
    assert "conv_i8" in agree(net.model(sums, net.snap(net.op("Relu", sums), 10.0)), load_options, step=1e-5)


def test_a_result_with_two_quantisations_keeps_both(load_options):
    net = Net()
    sums = net.op("Add", net.snap("x"), net.snap("x", 0.011, 3))
    agree(net.model(net.quantize(sums, 0.5), net.quantize(sums, 0.0073)), load_options, step=0)


def test_integers_may_be_read_with_another_scale_than_they_were_written_with(load_options):
    net = Net()
    stored = net.op("Pad", net.quantize("x"), [0, 0, 1, 1, 0, 0, 1, 1])
    pooled = net.op("MaxPool", stored, kernel_shape=[2, 2])
    agree(net.model(pooled, net.dequantize(pooled, 0.5, 7)), load_options, step=0)


@pytest.mark.parametrize("scale", [-0.5, [0.1] * 4 + [0.2] * 4], ids=["negative", "by channel"])
def test_scales_that_no_quantised_operand_has_are_left_as_they_are(scale, load_options):
    net = Net()
    grid = (np.float32(scale), np.zeros(np.shape(scale), np.int8))
    model = net.model(net.op("Relu", net.op("DequantizeLinear", net.op("QuantizeLinear", "x", *grid), *grid)))
    (got,) = marquet.load(model.SerializeToString(), **load_options).run(sample(SHAPE)).values()
    step = np.float32(scale).reshape(-1, 1, 1)
    np.testing.assert_array_equal(got, np.maximum(np.rint(sample(SHAPE)["x"] / step) * step, 0))


def test_weights_alone_stay_quantised(load_options):
    net = Net()
    blocks = net.random.uniform(0.01, 0.02, (3, 6)).astype(np.float32)
    weights = net.op(
        "DequantizeLinear", net.random.integers(-8, 8, (10, 6), np.int8), blocks, axis=0, block_size=4
    )
    product = net.op("MatMul", net.op("Conv", "x", net.quantized_weights(5, 8, 1, 1)), weights)
    assert computing(agree(net.model(product), load_options, step=1e-5)) == ["conv_f32", "matmul_weight_only"]


def small_network():
    net = Net()
    stem = net.op("Relu", net.op("Conv", "x", net.weights(16, 8, 3, 3), net.weights(16), pads=[1, 1, 1, 1]))
    branch = net.op("Conv", stem, net.weights(16, 1, 3, 3), net.weights(16), pads=[1, 1, 1, 1], group=16)
    pooled = net.op("MaxPool", net.op("Add", stem, branch), kernel_shape=[2, 2])
    features = net.op("Flatten", net.op("GlobalAveragePool", pooled))
    return net.model(net.op("MatMul", features, net.weights(16, 10)))


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [sample(SHAPE, seed) for seed in range(4)]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_statically_quantised_files_have_no_float_detour(form, load_options, tmp_path):
    path = tmp_path / "static.onnx"
    quantization.quantize_static(
        small_network(), path, Samples(), form, activation_type=quantization.QuantType.QUInt8, **WEIGHTS
    )
    model = onnx.load(path)
    scale = next(given for given in model.graph.initializer if given.name == model.graph.node[-1].input[1])
    kernels = computing(agree(model, load_options, step=float(numpy_helper.to_array(scale))))
    assert kernels[:4] == ["requantize", "conv_i8", "depthwise_i8", "maximum_quantized"]
    assert kernels[4:] == ["average_quantized", "matmul_i8", "requantize"]


def test_dynamically_quantised_files_scale_their_sums_in_the_product(load_options, tmp_path):
    net = Net()
    dense = net.op("Relu", net.op("Add", net.op("MatMul", "x", net.weights(10, 20)), net.weights(20)))
    quantization.quantize_dynamic(net.model(dense), tmp_path / "dynamic.onnx", **WEIGHTS)
    kernels = agree(onnx.load(tmp_path / "dynamic.onnx"), load_options, step=1e-5)
    assert (kernels[0], kernels[-1]) == ("dynamic_quantize", "matmul_i8")
