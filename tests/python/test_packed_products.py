"""The cpu backend's products keep their weights packed and small, and serve every size from one packing."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import assert_close, info, integers, load, model, node, normal, peer_session

# Odd, so that the last panel is partly filled, and large enough for the weights to be released.
DEPTH, COLUMNS = 544, 531


def kernels(loaded, feeds):
    return {step["kernel"].rpartition("_")[0] for step in loaded.profile(feeds)}


def open_inputs(feeds):
    return [info(name, array, open_sizes=True) for name, array in feeds.items()]


def float_product(dtype):
    weights = (normal(DEPTH, COLUMNS) / 16).astype(dtype)
    weights[0, :3] = -0.0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).smallest_normal
    nodes = [node("Cast", "w", "wide", to=TensorProto.FLOAT), node("MatMul", "x wide", "p")]
    return nodes, {"w": weights}


def dynamic_product(dtype):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("MatMulInteger", "q w zero w_zero", "sums"),
        node("Cast", "sums", "reals", to=TensorProto.FLOAT),
        node("Mul", "scale w_scale", "scales"),
        node("Mul", "reals scales", "p"),
    ]
    # ONNX Runtime saturates pairs of larger signed weights on AVX2.
    bounds = {"low": -64, "high": 64} if dtype == np.int8 else {}
    weights = {"w": integers(dtype, DEPTH, COLUMNS, **bounds), "w_zero": integers(dtype, COLUMNS)}
    return nodes, {**weights, "w_scale": np.abs(normal(COLUMNS)) / 1000}


def block_product(bits, zero_points):
    blocks = DEPTH // 32
    constants = {"w": integers(np.uint8, COLUMNS, blocks, 4 * bits), "scales": normal(COLUMNS * blocks) / 100}
    if zero_points:
        constants["zeros"] = integers(np.uint8, COLUMNS * -(-blocks * bits // 8))
    inputs = "x " + " ".join(constants)
    return [
        node("com.microsoft.MatMulNBits", inputs, "p", K=DEPTH, N=COLUMNS, bits=bits, block_size=32)
    ], constants


PRODUCTS = {
    "float32": (lambda: float_product(np.float32), "matmul_f32"),
    "float16": (lambda: float_product(np.float16), "matmul_f16_weights"),
    "int8": (lambda: dynamic_product(np.int8), "matmul_i8"),
    "uint8": (lambda: dynamic_product(np.uint8), "matmul_i8"),
    "4 bits": (lambda: block_product(4, False), "matmul_weight_only"),
    "4 bits with zero points": (lambda: block_product(4, True), "matmul_weight_only"),
    "8 bits with zero points": (lambda: block_product(8, True), "matmul_weight_only"),
}


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("isa", [None, "scalar"])
def test_a_product_serves_every_number_of_rows(kind, isa):
    make, kernel = PRODUCTS[kind]
    nodes, constants = make()
    nodes += [
        node("Add", "p bias", "biased"),
        node("Add", "biased residual", "sum"),
        node("Relu", "sum", "y"),
    ]
    runs = [
        {"x": normal(batch, rows, DEPTH), "residual": normal(batch, rows, COLUMNS)}
        for batch, rows in [(1, 7), (1, 1), (1, 2), (1, 3), (2, 23), (2, 24), (3, 1), (1, 600), (2, 2)]
    ]
    inputs = open_inputs(runs[0])
    inputs[0].type.tensor_type.shape.dim[2].dim_value = DEPTH
    proto = model(nodes, inputs, "y", {**constants, "bias": normal(COLUMNS)})
    options = {"backend_options": {"cpu": {"isa": isa}}} if isa else {}
    loaded, peer = load(proto, **options), peer_session(proto)
    for feeds in runs:
        result = loaded.run(feeds)["y"]
        assert_close(result, peer.run(None, feeds)[0], 1e-5)
        np.testing.assert_array_equal(result, load(proto, **options).run(feeds)["y"])
        assert kernel in kernels(loaded, feeds)


def test_a_product_of_two_inputs_crosses_its_guards():
    nodes = [node("Transpose", "a", "t", perm=[0, 1, 3, 2]), node("MatMul", "t b", "y")]
    sizes = [(5, 9, 7), (2, 9, 7), (3, 4, 300), (1, 33, 20), (40, 2, 2), (2, 5, 300), (5, 1, 7), (5, 9, 1)]
    runs = [{"a": normal(2, 3, k, m), "b": normal(2, heads, k, n)} for m, k, n in sizes for heads in (3, 1)]
    proto = model(nodes, open_inputs(runs[0]), "y")
    loaded = load(proto)
    for feeds in runs:
        result = loaded.run(feeds)["y"]
        assert_close(result, feeds["a"].swapaxes(2, 3) @ feeds["b"], 1e-5)
        np.testing.assert_array_equal(result, load(proto).run(feeds)["y"])


@pytest.mark.parametrize("kind", PRODUCTS)
def test_a_packed_matrix_gives_back_its_weights(kind):
    nodes, constants = PRODUCTS[kind][0]()
    feeds = {"x": normal(3, DEPTH)}
    proto = model(nodes, feeds, "p", constants)
    loaded = load(proto)
    loaded.run(feeds)
    assert loaded._model.fingerprint() == load(proto)._model.fingerprint()


CONVOLUTIONS = {
    "3x3": ("Conv", (70, 64, 3, 3), {"pads": [1, 1, 1, 1]}, [(2, 2), (20, 21), (1, 1), (3, 90)]),
    "dilated": ("Conv", (70, 64, 3, 3), {"pads": [4] * 4, "dilations": [4, 4]}, [(5, 5), (30, 60)]),
    "wide": ("Conv", (70, 64, 1, 9), {"pads": [0, 4, 0, 4]}, [(1, 300), (2, 2), (5, 1)]),
    "grouped": ("Conv", (140, 32, 3, 3), {"group": 2, "strides": [2, 2]}, [(9, 9), (3, 3)]),
    "narrow": ("Conv", (2, 64, 5, 5), {}, [(9, 9), (5, 5)]),
    "depthwise": ("Conv", (64, 1, 3, 3), {"group": 64}, [(9, 9)]),
    "transposed": ("ConvTranspose", (64, 70, 3, 3), {"strides": [2, 2]}, [(5, 6), (1, 1)]),
    "transposed to few": ("ConvTranspose", (64, 3, 4, 4), {"strides": [2, 2]}, [(5, 6), (1, 1)]),
}


# Each size of image may choose another method, whose filters are then made from an earlier packing.
@pytest.mark.parametrize("kind", CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("order", [1, -1])
def test_float_filters_serve_every_method(kind, dtype, order):
    op, shape, attributes, sizes = CONVOLUTIONS[kind]
    nodes = [node("Cast", "w", "wide", to=TensorProto.FLOAT), node(op, "x wide", "y", **attributes)]
    runs = [{"x": normal(1, 64, *size)} for size in sizes[::order]]
    proto = model(nodes, open_inputs(runs[0]), "y", {"w": (normal(*shape) / 16).astype(dtype)})
    loaded, peer = load(proto), peer_session(proto)
    for feeds in runs:
        assert_close(loaded.run(feeds)["y"], peer.run(None, feeds)[0], 1e-4)


@pytest.mark.parametrize(
    ("shape", "group", "reach"),
    [
        ((130, 128, 3, 3), 1, 127),
        ((130, 128, 3, 3), 1, 60),
        ((260, 63, 3, 3), 2, 127),
        ((9000, 1, 3, 5), 9000, 127),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_integer_filters_serve_every_method(shape, group, reach, order):
    constants = {"w": integers(np.int8, *shape, low=-reach, high=reach), "w_zero": np.int8(3)}
    nodes = [node("ConvInteger", "x w _ w_zero", "y", group=group, pads=[1, 2, 1, 2])]
    runs = [{"x": integers(np.uint8, 1, shape[1] * group, *size)} for size in [(1, 1), (12, 10)][::order]]
    proto = model(nodes, open_inputs(runs[0]), "y", constants)
    loaded, reference = load(proto), load(proto, backends=["reference"])
    for feeds in runs:
        np.testing.assert_array_equal(loaded.run(feeds)["y"], reference.run(feeds)["y"])
    assert loaded._model.fingerprint() == reference._model.fingerprint()
