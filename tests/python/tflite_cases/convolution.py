import struct
from itertools import product

import numpy as np
from flatbuffers import flexbuffers

from bench.tflite_writer import Op, Tensor, constant, fed, graph_of, ints, like, options

from .case import (
    F32,
    I8,
    I16,
    I32,
    NONE,
    QUANTIZED,
    RELU,
    RELU1,
    RELU6,
    SAME,
    U8,
    VALID,
    Case,
    bias_for,
    case,
    fixed,
    given,
    nibbles,
    result,
    rng,
    symmetric,
)

# Padding, strides, dilations, kernel and activation.
WINDOWS = [
    (SAME, (1, 1), (1, 1), (3, 3), NONE),
    (SAME, (2, 2), (1, 1), (3, 3), RELU6),
    (VALID, (2, 1), (1, 1), (2, 5), RELU),
    (SAME, (1, 1), (2, 3), (3, 2), RELU1),
    (VALID, (1, 1), (1, 1), (1, 1), RELU),
    (SAME, (3, 2), (1, 1), (1, 1), NONE),
]
# The input's type and the weights' form.
SCHEMES = [
    (F32, "float"),
    (U8, "uint8"),
    (I8, "tensor"),
    (I8, "channel"),
    (I8, "int4"),
    (I16, "channel"),
    (F32, "tensor"),
    (F32, "channel"),
]


def weights_of(form, shape, axis):
    if form in ("float", "uint8"):
        return fixed(shape, F32 if form == "float" else U8, -1, 0.8)
    if form == "int4":
        return nibbles(shape, (rng.uniform(0.05, 0.15, shape[axis]), 0, axis))
    return symmetric(shape, axis if form == "channel" else None)


def window(kind, padding, strides, **more):
    return options(kind, padding=padding, strideH=strides[0], strideW=strides[1], **more)


def convolution_cases():
    for (dtype, form), (padding, strides, dilations, kernel, activation) in product(SCHEMES, WINDOWS):
        more = {
            "dilationHFactor": dilations[0],
            "dilationWFactor": dilations[1],
            "fusedActivationFunction": activation,
        }
        x, y = given((2, 9, 10, 6), dtype), result(dtype, -20, 25)
        weights = weights_of(form, (10, *kernel, 6), 0)
        yield case(
            "CONV_2D", [x, weights, bias_for(x, weights, 10)], y, window("Conv2D", padding, strides, **more)
        )
        if (dtype, form) == (F32, "tensor"):
            continue  # LiteRT's depthwise kernel for floats needs a scale for each channel.
        multiplier = strides[0]
        weights = weights_of(form, (1, *kernel, 6 * multiplier), 3)
        settings = window("DepthwiseConv2D", padding, strides, depthMultiplier=multiplier, **more)
        yield case("DEPTHWISE_CONV_2D", [x, weights, bias_for(x, weights, 6 * multiplier)], y, settings)
    for dtype, form in [(F32, "float"), (I8, "channel"), (I16, "channel")]:
        x, weights = given((1, 4, 4, 4), dtype), weights_of(form, (4, 3, 3, 2), 0)
        yield case(
            "CONV_2D", [x, weights, bias_for(x, weights, 4)], result(dtype), window("Conv2D", SAME, (1, 1))
        )
    yield case(
        "CONV_2D",
        [given((1, 5, 5, 3)), given((4, 3, 3, 3)), given((4,))],
        result(),
        window("Conv2D", SAME, (1, 1)),
    )


def transposed_cases():
    geometries = [
        (SAME, (2, 2), (3, 3), (8, 10)),
        (SAME, (2, 2), (4, 4), (7, 9)),
        (VALID, (2, 1), (3, 2), (9, 6)),
        (VALID, (2, 3), (2, 2), (9, 14)),
        (SAME, (3, 1), (2, 3), (12, 5)),
    ]
    for (dtype, form), (padding, strides, kernel, size) in product(SCHEMES[:4] + SCHEMES[5:6], geometries):
        x, weights = given((2, 4, 5, 3), dtype), weights_of(form, (6, *kernel, 3), 0)
        bias = [bias_for(x, weights, 6)] if padding == SAME else []
        settings = window("TransposeConv", padding, strides, fusedActivationFunction=RELU if bias else NONE)
        yield case("TRANSPOSE_CONV", [ints([2, *size, 6]), weights, x, *bias], result(dtype), settings)
    for padding, strides, kernel, size in geometries:
        inputs = [fed([2, *size, 6], I32), fixed((6, *kernel, 3)), given((2, 4, 5, 3))]
        yield case("TRANSPOSE_CONV", inputs, result(), window("TransposeConv", padding, strides))
    for padding, kernel, size in [(SAME, 2, (8, 10)), (SAME, 4, (8, 10)), (VALID, 3, (9, 11))]:
        x, weights, bias = given((1, 4, 5, 3)), fixed((2, kernel, kernel, 3)), fixed([2])
        y = Tensor(F32, (1, *size, 2))
        twin = Op(
            "TRANSPOSE_CONV", [ints(y.shape), weights, x, bias], [y], window("TransposeConv", padding, (2, 2))
        )
        yield case(
            "Convolution2DTransposeBias",
            [x, weights, bias],
            y,
            struct.pack("<3i", padding + 1, 2, 2),
            twin=[graph_of(twin)],
        )


def volume_cases():
    for padding, strides, dilation in [(SAME, (1, 2, 3), 1), (VALID, (2, 1, 1), 1), (SAME, (1, 1, 1), 2)]:
        more = {
            "strideD": strides[0],
            "dilationDFactor": 1,
            "dilationHFactor": dilation,
            "dilationWFactor": 1,
        }
        settings = window("Conv3D", padding, strides[1:], fusedActivationFunction=RELU, **more)
        x = given((2, 4, 5, 6, 3))
        yield case("CONV_3D", [x, fixed((2, 3, 3, 3, 4)), fixed([4])], result(), settings)
        size = np.multiply(x.shape[1:4], strides) if padding == SAME else (8, 7, 8)
        yield case(
            "CONV_3D_TRANSPOSE",
            [ints([2, *size, 4]), fixed((2, 3, 3, 4, 3)), x, fixed([4])],
            result(),
            settings,
        )


def pool_cases():
    for padding, strides, _, kernel, activation in [*WINDOWS, (VALID, (1, 1), None, (9, 10), NONE)]:
        settings = window(
            "Pool2D",
            padding,
            strides,
            filterHeight=kernel[0],
            filterWidth=kernel[1],
            fusedActivationFunction=activation,
        )
        for name, dtype in product(["AVERAGE_POOL_2D", "MAX_POOL_2D"], [F32, *QUANTIZED]):
            x = given((2, 9, 10, 5), dtype)
            yield case(name, [x], like(x), settings)
        yield case("L2_POOL_2D", [given((2, 9, 10, 5))], result(), settings)


def pool_3d_cases():
    """LiteRT's Python package lacks these, so it pools planes and then depth."""
    for (name, flat), padding in product(
        [("AveragePool3D", "AVERAGE_POOL_2D"), ("MaxPool3D", "MAX_POOL_2D")], [SAME, VALID]
    ):
        x, y, steps = given((1, 5, 6, 7, 3)), Tensor(), [Tensor() for _ in range(4)]
        depth, height, width = (3, 3, 7) if padding == SAME else (2, 2, 6)
        twin = graph_of(
            Op("RESHAPE", [x, ints([5, 6, 7, 3])], steps[:1]),
            Op(flat, steps[:1], steps[1:2], window("Pool2D", padding, (2, 1), filterHeight=3, filterWidth=2)),
            Op("RESHAPE", [steps[1], ints([1, 5, -1, 3])], steps[2:3]),
            Op(flat, steps[2:3], steps[3:], window("Pool2D", padding, (2, 1), filterHeight=2, filterWidth=1)),
            Op("RESHAPE", [steps[3], ints([1, depth, height, width, 3])], [y]),
        )
        settings = {
            "data_format": "NDHWC",
            "padding": ["SAME", "VALID"][padding],
            "ksize": [1, 2, 3, 2, 1],
            "strides": [1, 2, 2, 1, 1],
        }
        yield case(name, [x], y, flexbuffers.Dumps(settings), twin=[twin])


def matrix_cases():
    for (dtype, form), (shape, keep) in product(
        [*SCHEMES, (F32, "int4")], [((3, 20), False), ((2, 3, 20), True), ((2, 4, 10), False), ((20,), False)]
    ):
        x, weights = given(shape, dtype), weights_of(form, (9, 20), 0)
        settings = options(
            "FullyConnected",
            keepNumDims=keep,
            fusedActivationFunction=RELU if keep else NONE,
            asymmetricQuantizeInputs=len(shape) == 3,
        )
        bias = None if len(shape) == 1 else bias_for(x, weights, 9)
        yield case("FULLY_CONNECTED", [x, weights, bias], result(dtype, -20, 25), settings)
    yield case("FULLY_CONNECTED", [given((3, 8)), given((5, 8))], result(), options("FullyConnected"))
    for left, right in product([False, True], repeat=2):
        a, b = (2, 1, *[4, 6][:: -1 if left else 1]), (3, *[6, 5][:: -1 if right else 1])
        settings = options("BatchMatMul", adjX=left, adjY=right, asymmetricQuantizeInputs=left)
        for dtype in [F32, I8, I16]:
            yield case(
                "BATCH_MATMUL", [given(a, dtype), given(b, dtype, -1, 2)], result(dtype, -20, 25), settings
            )
        yield case("BATCH_MATMUL", [given(a), symmetric(b)], result(), settings)


def resize_cases():
    for dtype, size, (corners, half) in product(
        [F32, *QUANTIZED], [(12, 14), (4, 3), (9, 10), (1, 21)], [(0, 0), (1, 0), (0, 1)]
    ):
        x = given((2, 6, 7, 3), dtype)
        yield case(
            "RESIZE_NEAREST_NEIGHBOR",
            [x, ints(size)],
            like(x),
            options("ResizeNearestNeighbor", alignCorners=corners, halfPixelCenters=half),
        )
        settings = options("ResizeBilinear", alignCorners=corners, halfPixelCenters=half)
        yield case("RESIZE_BILINEAR", [x, ints(size)], like(x), settings)
    # At these sizes, float32 puts a position on the other side of a pixel's edge.
    for width, size, corners, half in [(2, 41, 0, 1), (8, 47, 1, 0), (14, 23, 0, 1), (14, 46, 0, 0)]:
        settings = options("ResizeNearestNeighbor", alignCorners=corners, halfPixelCenters=half)
        yield case("RESIZE_NEAREST_NEIGHBOR", [given((1, 1, width, 2)), ints([1, size])], result(), settings)
    yield case(
        "RESIZE_BILINEAR", [given((1, 3, 4, 2)), fed([5, 9], I32)], result(), options("ResizeBilinear")
    )


def stored_weight_cases():
    x, weights = given((1, 6, 6, 4)), Tensor(F32, (8, 3, 3, 4))
    for stored in [fixed(weights.shape, np.float16), symmetric(weights.shape, 0)]:
        convolve = Op("CONV_2D", [x, weights, fixed([8])], [result()], window("Conv2D", SAME, (1, 1)))
        yield Case([graph_of(Op("DEQUANTIZE", [stored], [weights]), convolve)])
    # Weights in blocks, against the same weights as floats.
    packed = nibbles((6, 64), None)
    scales = rng.uniform(0.05, 0.2, (6, 2)).astype(np.float16)
    packed.blocks = (constant(scales), 32)
    values = np.stack([packed.data.view(I8) << 4 >> 4, packed.data.view(I8) >> 4], -1).reshape(6, 64)
    dense = constant(values * scales.astype(F32).repeat(32, 1), F32)
    rows = fed([4, 0, 4], I32)
    twin = graph_of(Op("EMBEDDING_LOOKUP", [rows, dense], [result()]))
    yield case("EMBEDDING_LOOKUP", [rows, packed], result(), twin=[twin])
    # Inputs on the int8 grid of every block lose nothing to quantisation at run time.
    x = fed(np.where(np.arange(64) % 32 == 0, 127, rng.integers(-127, 128, (3, 64))), F32)
    twin = graph_of(Op("FULLY_CONNECTED", [x, dense], [result()], options("FullyConnected")))
    yield case("FULLY_CONNECTED", [x, packed], result(), options("FullyConnected"), twin=[twin])
