import zlib
from dataclasses import dataclass

import numpy as np

from bench.tflite_writer import Graph, Op, Tensor, constant, fed, graph_of

F32, I8, U8, I16, I32, I64, BOOL = map(np.dtype, ["f4", "i1", "u1", "i2", "i4", "i8", "?"])
QUANTIZED = (I8, U8, I16)
NONE, RELU, RELU1, RELU6, TANH = range(5)
SAME, VALID = range(2)

rng = np.random.default_rng(0)


def seed(name):
    rng.bit_generator.state = np.random.default_rng(zlib.crc32(name.encode())).bit_generator.state


@dataclass
class Case:
    graphs: list[Graph]
    runs: int = 1  # More than one for a model with state.
    steps: int = 1  # How far a quantised result may lie from LiteRT's.
    tolerance: float = 1e-5  # Of the largest float result.
    kernels: str = "reference"  # LiteRT's, where those lack the operator or the option.
    resizable: bool = True  # Whether the first input's sizes may be left open.
    twin: list[Graph] | None = None  # What LiteRT runs instead, where it can't run the model itself.


def case(name, inputs, outputs, options=None, intermediates=(), **settings):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return Case([graph_of(Op(name, inputs, outputs, options, intermediates))], **settings)


def scaling(dtype, low, high):
    """A grid that covers the range, or None for a type that is not quantised."""
    if dtype == I16:
        return max(-low, high) / 32767, 0
    if dtype not in QUANTIZED:
        return None
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255
    return scale, np.iinfo(dtype).min + round(-low / scale)


def numbers(shape, dtype, low, high):
    real = rng.uniform(low, high, shape)
    if dtype == BOOL:
        return real > (low + high) / 2
    if grid := scaling(dtype, low, high):
        limits = np.iinfo(dtype)
        return np.clip(np.round(real / grid[0] + grid[1]), limits.min, limits.max).astype(dtype)
    return np.asarray(real if np.dtype(dtype).kind == "f" else np.round(real)).astype(dtype)


def given(shape, dtype=F32, low=-4.0, high=5.0):
    return fed(numbers(shape, dtype, low, high), scaling=scaling(dtype, low, high))


def fixed(shape, dtype=F32, low=-1.0, high=1.0):
    return constant(numbers(shape, dtype, low, high), scaling=scaling(dtype, low, high))


def result(dtype=F32, low=-8.0, high=9.0):
    return Tensor(dtype, (), scaling(dtype, low, high))


def symmetric(shape, axis=None, most=1.0):
    """int8 weights with one scale, or one for each index along the axis."""
    scales = most / 127 * (1 if axis is None else rng.uniform(0.3, 1, shape[axis]))
    return constant(rng.integers(-127, 128, shape), I8, (scales, 0, axis or 0))


def nibbles(shape, scaled):
    """int4 weights."""
    values = rng.integers(-7, 8, shape).reshape(-1) & 15
    values = np.append(values, np.zeros(len(values) % 2, int))
    return Tensor("INT4", shape, scaled, data=(values[::2] | values[1::2] << 4).astype(U8))


def bias_for(x, weights, count):
    if x.scaling is None:
        return fixed([count])
    scales = np.float32(x.scaling[0]) * np.float32(weights.scaling[0])
    return constant(np.round(rng.uniform(-1, 1, count) / scales), I64 if x.dtype == I16 else I32, (scales, 0))
