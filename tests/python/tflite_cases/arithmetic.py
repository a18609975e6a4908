from itertools import product

import numpy as np

from bench.tflite_writer import Op, Tensor, constant, fed, graph_of, ints, like, options

from .case import (
    BOOL,
    F32,
    I8,
    I16,
    I32,
    I64,
    NONE,
    QUANTIZED,
    RELU,
    RELU1,
    RELU6,
    U8,
    Case,
    case,
    fixed,
    given,
    result,
    rng,
)

SHAPE = (2, 3, 5, 7)
BROADCASTS = [(SHAPE, SHAPE), (SHAPE, (7,)), ((2, 1, 5, 1), (3, 1, 7)), (SHAPE, ())]


def unary_cases():
    for name in [
        "FLOOR",
        "CEIL",
        "ROUND",
        "SIN",
        "COS",
        "SQUARE",
        "NEG",
        "SIGN",
        "ELU",
        "EXP",
        "ABS",
        "HARD_SWISH",
    ]:
        yield case(name, [given(SHAPE)], result())
    yield case("ROUND", [fed([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5], F32)], result())
    for name, dtype in [("NEG", I32), ("NEG", I64), ("SIGN", I32), ("ABS", I32)]:
        yield case(name, [given(SHAPE, dtype)], result(dtype))
    for name, dtype in [
        ("ABS", I8),
        ("ABS", I16),
        ("ELU", I8),
        ("EXP", I8),
        ("HARD_SWISH", I8),
        ("HARD_SWISH", U8),
    ]:
        yield case(name, [given(SHAPE, dtype, -3, 2)], result(dtype, -2, 8))
    for name, dtype in product(["LOG", "SQRT", "RSQRT"], [F32, I8]):
        yield case(name, [given(SHAPE, dtype, 0.2, 5)], result(dtype, -2, 3))
    for name, dtype in product(["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"], [F32, I8, U8]):
        yield case(name, [given(SHAPE, dtype, -3, 8)], result(dtype, -1, 7))
    yield case("RELU", [given(SHAPE, I16)], result(I16))
    for dtype in [F32, *QUANTIZED]:
        yield case("LEAKY_RELU", [given(SHAPE, dtype)], result(dtype), options("LeakyRelu", alpha=0.3))
    for dtype, approximate in product([F32, I8, U8], [False, True]):
        yield case(
            "GELU", [given(SHAPE, dtype)], result(dtype, -1, 5), options("Gelu", approximate=approximate)
        )
    yield case("LOGICAL_NOT", [given(SHAPE, BOOL)], result(BOOL))
    pairs = fed(rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4)), np.complex64)
    for name in ["REAL", "IMAG", "COMPLEX_ABS"]:
        yield case(name, [pairs], result())


def squashing_cases():
    unit = {F32: None, I8: (1 / 256, -128), U8: (1 / 256, 0)}
    signed = {F32: None, I8: (1 / 128, 0), U8: (1 / 128, 128)}
    logs = {F32: None, I8: (16 / 256, 127), U8: (16 / 256, 255)}
    for dtype in unit:
        yield case("LOGISTIC", [given(SHAPE, dtype)], Tensor(dtype, (), unit[dtype]))
        yield case("TANH", [given(SHAPE, dtype)], Tensor(dtype, (), signed[dtype]))
        yield case("LOG_SOFTMAX", [given((6, 11), dtype)], Tensor(dtype, (), logs[dtype]))
        yield case(
            "L2_NORMALIZATION", [given(SHAPE, dtype)], Tensor(dtype, (), signed[dtype]), options("L2Norm")
        )
        for beta in [1.0, 0.4]:
            yield case(
                "SOFTMAX",
                [given(SHAPE, dtype)],
                Tensor(dtype, (), unit[dtype]),
                options("Softmax", beta=beta),
            )
    yield case("L2_NORMALIZATION", [fed([[0, 0], [1e-8, 0], [3, 4]], F32)], result(), options("L2Norm"))
    # LiteRT's reference kernel leaves the last channel out of each window, unlike TensorFlow and its default.
    for radius in [0, 2, 9]:
        settings = options("LocalResponseNormalization", radius=radius, bias=1.5, alpha=0.2, beta=0.7)
        yield case("LOCAL_RESPONSE_NORMALIZATION", [given(SHAPE)], result(), settings, kernels="optimized")


def int16_table_cases():
    unit = (1 / 32768, 0)
    everything = np.arange(-32768, 32768, 7).astype(I16)
    for scale in [2**-12, 1.7e-4, 9e-4]:
        x = fed(everything, scaling=(scale, 0))
        for name in ["LOGISTIC", "TANH"]:
            yield case(name, [x], Tensor(I16, (), unit))
        for name in ["LOG", "RSQRT"]:
            yield case(name, [fed(everything[everything > 0], scaling=x.scaling)], result(I16))
        yield case("EXP", [x], result(I16, 0, 300))
        for approximate in [False, True]:
            yield case("GELU", [x], result(I16), options("Gelu", approximate=approximate))
    for beta, shape in product([1.0, 0.4], [SHAPE, (3, 900)]):
        yield case(
            "SOFTMAX", [given(shape, I16, -9, 9)], Tensor(I16, (), unit), options("Softmax", beta=beta)
        )


def binary_cases():
    for name, dtype, (left, right) in product(["Add", "Sub", "Mul"], [F32, I32, I64, *QUANTIZED], BROADCASTS):
        settings = options(name, fusedActivationFunction=rng.choice([NONE, RELU, RELU1, RELU6]))
        settings.potScaleInt16 = False
        yield case(name.upper(), [given(left, dtype), given(right, dtype, -3, 2)], result(dtype), settings)
    for dtype, (left, right) in product([F32, I32, U8], BROADCASTS):
        settings = options("Div", fusedActivationFunction=rng.choice([NONE, RELU6]))
        yield case("DIV", [given(left, dtype, -9, 9), given(right, dtype, 1, 4)], result(dtype), settings)
    for left, right in BROADCASTS:
        for name, dtype in product(["MAXIMUM", "MINIMUM"], [F32, I32, I64, *QUANTIZED]):
            x = given(left, dtype)
            yield case(name, [x, given(right, dtype)], like(x))
        for dtype in [F32, I32, I8]:
            yield case(
                "SQUARED_DIFFERENCE", [given(left, dtype), given(right, dtype, -1, 2)], result(dtype, 0, 40)
            )
        for name, dtype in product(["FLOOR_DIV", "FLOOR_MOD"], [F32, I32]):
            divisor = fed(rng.choice([-4, -3, 2, 5], right), dtype)
            yield case(name, [given(left, dtype, -20, 20), divisor], result(dtype))
        for dtype in [F32, I32]:
            yield case("POW", [given(left, dtype, 0.6, 4), given(right, dtype, 0, 3)], result(dtype))
        for name in ["LOGICAL_AND", "LOGICAL_OR"]:
            yield case(name, [given(left, BOOL), given(right, BOOL)], result(BOOL))
    for dtype, shape in product([F32, I8, U8], [(7,), (1, 5, 7)]):
        yield case("PRELU", [given(SHAPE, dtype), fixed(shape, dtype)], result(dtype))
    yield case("ATAN2", [given(SHAPE), given(SHAPE)], result())
    for dtype in [F32, I32]:
        yield case("ADD_N", [given(SHAPE, dtype) for _ in range(3)], result(dtype))
        for name in ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"]:
            yield case(
                f"STABLEHLO_{name}",
                [given(SHAPE, dtype), given(SHAPE, dtype)],
                result(dtype),
                kernels="optimized",
            )


def bit_cases():
    for dtype in [I8, U8, I16, I32, np.uint32]:
        limits = np.iinfo(dtype)
        x, y = (fed(rng.integers(limits.min, limits.max, (4, 9)), dtype) for _ in range(2))
        yield case("BITWISE_XOR", [x, y], like(x))
        yield case("RIGHT_SHIFT", [x, fed(rng.integers(0, limits.bits + 3, 9), dtype)], like(x))
    x = given((4, 9), I32, -999, 999)
    yield case("STABLEHLO_SHIFT_LEFT", [x, given((4, 9), I32, 0, 9)], like(x), kernels="optimized")
    for dtype in [I32, BOOL]:
        yield case(
            "STABLEHLO_AND", [given((9,), dtype), given((9,), dtype)], result(dtype), kernels="optimized"
        )
    for source, target in [(F32, I32), (F32, U8), (U8, I32), (I16, I64), (I64, I16)]:
        yield case("BITCAST", [fed(rng.integers(0, 200, (3, 4)), source)], Tensor(target))


def comparison_cases():
    names = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    for name, dtype, (left, right) in product(names, [F32, I32, I64, I8, U8], BROADCASTS[2:]):
        yield case(name, [given(left, dtype), given(right, dtype)], result(BOOL))
    yield case("EQUAL", [given(SHAPE, BOOL), given(SHAPE, BOOL)], result(BOOL))
    for dtype in [F32, I32, I8, I16, BOOL]:
        x = given((3, 4, 3), dtype)
        for shape in [(3, 4, 3), (3,), ()]:
            yield case("SELECT", [given(shape, BOOL), x, given(x.shape, dtype)], like(x))
        yield case("SELECT_V2", [given((3,), BOOL), x, given((4, 1), dtype)], like(x))


def conversion_cases():
    plain = [F32, np.float16, np.float64, I32, I64, U8, I16, BOOL]
    for source, target in product(plain, plain):
        yield case(
            "CAST",
            [fed(np.abs(rng.normal(0, 30, 20)).round(1) * (rng.random(20) > 0.2), source)],
            Tensor(target),
        )
    yield case("CAST", [given(SHAPE, I8)], result())
    yield case("CAST", [given(SHAPE)], Tensor(np.complex64))
    for dtype in QUANTIZED:
        yield case("DEQUANTIZE", [given(SHAPE, dtype)], result())
        yield case("QUANTIZE", [given(SHAPE)], result(dtype, -3, 4))
    for source, target in [(I8, I8), (I8, U8), (U8, I8), (I16, I8), (I8, I16), (I16, I16)]:
        yield case("QUANTIZE", [given(SHAPE, source)], result(target, -3, 4))
    yield case("QUANTIZE", [given(SHAPE, I16)], Tensor(I32, (), (1e-4, 0)))
    per_axis = ([0.1, 0.02, 0.3], [0, 5, -9], 1)
    yield case("QUANTIZE", [given(SHAPE)], Tensor(I8, SHAPE, per_axis))
    yield case("DEQUANTIZE", [fed(rng.integers(-128, 128, SHAPE), I8, per_axis)], result())
    yield case("DEQUANTIZE", [given(SHAPE, np.float16)], result())
    for bits in [4, 8]:
        yield case(
            "FAKE_QUANT", [given(SHAPE)], result(), options("FakeQuant", min=-1.3, max=3.1, numBits=bits)
        )
    for dtype in [F32, I32, I64]:
        yield case(
            "BUCKETIZE",
            [given(SHAPE, dtype)],
            result(I32),
            options("Bucketize", boundaries=[-2.0, 0.0, 0.5, 3.0]),
        )


def reduction_cases():
    for axes, keep in [
        ([1, 2], True),
        ([1, 2], False),
        ([-1], False),
        ([0, 2, -2], True),
        (1, False),
        ([0, 1, 2, 3], False),
    ]:
        settings = options("Reducer", keepDims=keep)
        for dtype in [F32, I32, *QUANTIZED]:
            x = given(SHAPE, dtype)
            yield case("MEAN", [x, ints(axes)], result(dtype, -3, 4), settings)
            yield case("SUM", [x, ints(axes)], result(dtype, -40, 200), settings)
            for name in ["REDUCE_MAX", "REDUCE_MIN"]:
                yield case(name, [x, ints(axes)], like(x), settings)
        yield case("REDUCE_PROD", [given(SHAPE, F32, 0.7, 1.3), ints(axes)], result(), settings)
        yield case("REDUCE_ANY", [fed(rng.random(SHAPE) < 0.1), ints(axes)], result(BOOL), settings)
        yield case("REDUCE_ALL", [fed(rng.random(SHAPE) < 0.9), ints(axes)], result(BOOL), settings)
    yield case("SUM", [given(SHAPE), ints([])], result(), options("Reducer"))
    yield case("SUM", [given(SHAPE), fed([2, 0], I32)], result(), options("Reducer"))
    for name, dtype, index, axis in product(["ArgMax", "ArgMin"], [F32, I8, U8, I32], [I32, I64], [1, -1]):
        settings = options(name, outputType=2 if index == I32 else 4)
        yield case(f"ARG_{name[3:].upper()}", [given(SHAPE, dtype), ints([axis])], result(index), settings)
    for dtype, exclusive, reverse in product([F32, I32], [False, True], [False, True]):
        yield case(
            "CUMSUM",
            [given(SHAPE, dtype), ints(-2)],
            result(dtype),
            options("Cumsum", exclusive=exclusive, reverse=reverse),
        )
    for lengths in [[4, 8], [8, 4], [1, 16]]:
        yield case("RFFT2D", [given((2, 4, 8)), ints(lengths)], Tensor(np.complex64))


def certain_draw_cases():
    logits = fed([[-1e4, 0, -1e4], [-1e4, -1e4, 3]], F32)
    yield Case([graph_of(Op("MULTINOMIAL", [logits, constant(5, I32)], [result(I64)], options("Random")))])
