"""Functions of one, two or three values, casts, and generators."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, helper

from bench.operators.trial import (
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    U8,
    Trial,
    given,
    integers,
    mask,
    normal,
    numbers,
    op,
    uniform,
    weights,
)

ACTIVATIONS = "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Sigmoid Softplus Softsign Tanh"
OF_ANY_REAL = "Asinh Atan Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Round Sin Sinh Tan ThresholdedRelu"
COMMON = "Ceil Cos Exp Floor IsInf IsNaN Round Sigmoid Sin Tanh"
NUMBERS = (F32, F16, F64, I32, I64)


def unary(shape: tuple[int, ...]) -> Iterator[Trial]:
    dtype: type
    for name in f"{ACTIVATIONS} {OF_ANY_REAL}".split():
        yield op(name, uniform(-1.5, 1.5, *shape) if name == "Tan" else normal(*shape), opset=21)
    yield op("Gelu", normal(*shape), approximate="tanh")
    yield op("Swish", normal(*shape), opset=24)
    for name in ("Expm1", "Log1p"):
        yield op(name, uniform(-0.9, 3, *shape), opset=29)
    for name in ("Acos", "Asin", "Atanh"):
        yield op(name, uniform(-0.99, 0.99, *shape))
    yield op("Acosh", uniform(1, 100, *shape))
    for dtype in (F32, F16, F64):
        for name in ("Log", "Reciprocal", "Sqrt"):
            yield op(name, uniform(0.1, 100, *shape, dtype=dtype))
    for dtype in (F16, F64):
        for name in COMMON.split():
            yield op(name, normal(*shape, dtype=dtype))
    for dtype in NUMBERS:
        for name in ("Abs", "Neg", "Relu", "Sign"):
            yield op(name, numbers(dtype, *shape))
        yield op("Clip", numbers(dtype, *shape), given(0, dtype), given(6, dtype))
    yield op("Not", mask(*shape))
    yield op("BitwiseNot", numbers(I32, *shape))
    yield op("Affine", normal(*shape), alpha=2.0, beta=1.0, opset=8)
    yield op("ParametricSoftplus", normal(*shape), alpha=2.0, beta=1.0, opset=8)
    yield op("ScaledTanh", normal(*shape), alpha=2.0, beta=1.0, opset=8)
    yield op("ImageScaler", normal(*shape), scale=2.0, bias=[0.5] * shape[1], opset=8)


def binary(shape: tuple[int, ...]) -> Iterator[Trial]:
    dtype: type
    by_channel, by_column = (shape[1], 1, 1), shape[-1:]
    for dtype in NUMBERS:
        x = numbers(dtype, *shape)
        for name in ("Add", "Mul", "Div", "Max", "Less", "Equal"):
            for other in (shape, by_channel, ()) if name in ("Add", "Div") else (shape,):
                yield op(name, x, numbers(dtype, *other))
        yield op("Sub", x, numbers(dtype, *by_column))
        yield op("Min", x, numbers(dtype))
        for name in ("Greater", "GreaterOrEqual", "LessOrEqual"):
            yield op(name, x, numbers(dtype))
        yield op("Pow", x, given(2, dtype))
        yield op("Mod", x, given(7, dtype), fmod=int(np.dtype(dtype).kind == "f"))
        yield op("Where", mask(*shape), x, x)
    yield op("Add", normal(shape[0] * 65536, 3), normal(3))
    yield op("Mul", normal(shape[0] * 512, 1), normal(1, 512))
    yield op("Pow", uniform(0.1, 4, *shape), normal(*shape))
    yield op("Mod", integers(-999, 999, *shape), integers(1, 99, *shape))
    yield op("Where", mask(*shape[-2:]), normal(*shape), 0.0)
    yield op("PRelu", normal(*shape), weights(*by_channel))
    for name in ("Sum", "Mean"):
        yield op(name, *[normal(*shape)] * 3)
    for name in ("And", "Or", "Xor", "Equal"):
        yield op(name, mask(*shape), mask(*shape))
    yield op("And", mask(*shape), mask(*by_column))
    for dtype in (U8, I32, I64):
        for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
            yield op(name, numbers(dtype, *shape), numbers(dtype, *shape))
    for name in ("Add", "Max", "Greater"):
        yield op(name, numbers(U8, *shape), numbers(U8, *shape))
    for dtype in (np.uint32, np.uint64):
        yield op("BitShift", numbers(dtype, *shape), numbers(dtype, *shape), direction="LEFT")
    for name in ("SwiGLU", "GeGLU"):
        yield op(name, normal(*shape), normal(*shape), opset=29)


def casts(shape: tuple[int, ...]) -> Iterator[Trial]:
    for source, targets in (
        (F32, (F16, F64, I32, I64, U8, bool)),
        (F16, (F32,)),
        (F64, (F32, I64)),
        (I64, (F32, F64, I32, bool)),
        (I32, (F32, I64)),
        (U8, (F32, I32)),
        (bool, (F32, I64)),
    ):
        for target in targets:
            to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
            yield op("Cast", uniform(0, 100, *shape, dtype=source), to=to)
    yield op("CastLike", numbers(I32, *shape), normal(1))
    yield op("BitCast", normal(*shape), to=TensorProto.INT32, opset=26)
    for dtype in (U8, I8):
        per_channel = uniform(0.02, 0.04, shape[1]).constant, given([3] * shape[1], dtype)
        for scaling in ((0.03, given(3, dtype)), per_channel):
            yield op("QuantizeLinear", normal(*shape), *scaling).within(0.01)
            yield op("DequantizeLinear", numbers(dtype, *shape), *scaling)
    yield op("DynamicQuantizeLinear", normal(*shape), outputs=3).within(0.01)


def generators(shape: tuple[int, ...]) -> Iterator[Trial]:
    for name in ("RandomNormal", "RandomUniform"):
        yield op(name, shape=shape, opset=21).random()
        yield op(f"{name}Like", normal(*shape), seed=1.0, opset=21).random()
    yield op("Bernoulli", uniform(0, 1, *shape), opset=21).random()
    yield op("Multinomial", normal(shape[0] * 8, 32000), sample_size=4, opset=21).random()
    yield op("Dropout", normal(*shape), 0.1, True).random()


def trials(n: int) -> Iterator[Trial]:
    for family in (unary, binary, casts, generators):
        yield from family((n, 64, 64, 64))
