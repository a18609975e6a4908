"""Operators that rearrange, repeat or make up elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from bench.operators.trial import (
    F32,
    I64,
    U8,
    Operand,
    Trial,
    graph,
    integers,
    normal,
    numbers,
    op,
)


def fed(value: Any, dtype: type = I64) -> Operand:
    """An input with this value, which no engine can fold."""
    return Operand(dtype, np.shape(value), lambda _: value)


def rearrangements(n: int) -> Iterator[Trial]:
    shape = (n, 64, 64, 64)
    for dtype in (F32, U8, I64):
        x = numbers(dtype, *shape)
        for perm in ([0, 2, 3, 1], [0, 2, 1, 3], [0, 1, 3, 2]):
            yield op("Transpose", x, perm=perm)
        yield op("Transpose", numbers(dtype, n, 480, 320, 3), perm=[0, 3, 1, 2])
        for axis in (1, 3):
            yield op("Concat", x, x, axis=axis)
            yield op("Split", x, outputs=2, axis=axis, num_outputs=2)
        yield op("Slice", x, [8, 8], [56, 56], [2, 3])
        yield op("Slice", x, [0], [64], [3], [2])
        yield op("Slice", x, [-1], [-65], [3], [-1])
        for mode in ("constant", "reflect", "edge", "wrap"):
            yield op("Pad", x, [0, 0, 2, 2] * 2, mode=mode)
        yield op("Expand", numbers(dtype, n, 64, 1, 1), shape)
        yield op("Expand", numbers(dtype, 64), shape)
        yield op("Tile", numbers(dtype, n, 64, 32, 32), [1, 1, 2, 2])
        yield op("Trilu", numbers(dtype, n, 512, 512))
    x = normal(*shape)
    yield op("Concat", *[normal(n * 32768, 2)] * 4, axis=1)
    yield op("Split", normal(n * 65536, 4), outputs=4, axis=1, num_outputs=4)
    for mode in ("DCR", "CRD"):
        yield op("DepthToSpace", x, blocksize=2, mode=mode)
    yield op("SpaceToDepth", x, blocksize=2)
    yield op("CenterCropPad", x, [48, 80], axes=[2, 3])
    yield op("Crop", x, border=[4] * 4, opset=8)
    yield op("DynamicSlice", x, fed([8]), fed([56]), [1], opset=8)
    yield op("ReverseSequence", normal(128, n * 8, 256), integers(1, 129, n * 8))
    yield op("TensorScatter", normal(n, 8, 512, 64), normal(n, 8, 4, 64), fed([100] * n), opset=24)
    yield op("Identity", x)
    yield op("Flatten", x)
    yield op("Reshape", x, [-1, 64])
    yield op("Squeeze", normal(n, 1, 512, 512), [1])
    yield op("Unsqueeze", x, [0])
    yield op("Shape", x)
    yield op("Size", x)


def made_up(n: int) -> Iterator[Trial]:
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.ones(64, F32)))
    yield graph("Constant", [constant, helper.make_node("Add", ["x", "c"], ["y"])], x=normal(n * 4096, 64))
    yield op("ConstantOfShape", fed([n * 512, 512]))
    yield op("EyeLike", normal(n * 512, 512))
    for dtype in (F32, I64):
        yield op("Range", fed(0, dtype), fed(n * 100_000, dtype), fed(1, dtype))
    for axis in (-1, 0):
        yield op("OneHot", integers(0, 256, n * 1024), 256, [0.0, 1.0], axis=axis)
    for name in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield op(name, fed(n * 2048))
    yield op("MelWeightMatrix", fed(80), fed(n * 1024), fed(16000), fed(0, F32), fed(8000, F32))


def trials(n: int) -> Iterator[Trial]:
    yield from rearrangements(n)
    yield from made_up(n)
