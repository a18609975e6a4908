"""Pools, resizes and samplers."""

from collections.abc import Iterator

import numpy as np

from bench.operators.trial import (
    F16,
    F32,
    F64,
    I32,
    I64,
    U8,
    Operand,
    Trial,
    integers,
    normal,
    numbers,
    op,
    uniform,
)


def pools(n: int) -> Iterator[Trial]:
    image = normal(n, 64, 64, 64)
    for name in ("MaxPool", "AveragePool", "LpPool"):
        yield op(name, image, kernel_shape=[2, 2], strides=[2, 2])
        yield op(name, image, kernel_shape=[3, 3], pads=[1] * 4)
        yield op(name, normal(n, 1, 256, 256), kernel_shape=[9, 9], pads=[4] * 4)
        yield op(name, normal(n, 1, 64000), kernel_shape=[101], pads=[50, 50])
        yield op(name, normal(n, 64, 4000), kernel_shape=[4], strides=[4])
        yield op(name, normal(n, 16, 16, 32, 32), kernel_shape=[2] * 3, strides=[2] * 3)
        yield op(f"Global{name}", image, opset=21)
        yield op(f"Global{name}", normal(n, 2048, 7, 7), opset=21)
    for dtype in (F16, F64, U8):
        yield op("MaxPool", numbers(dtype, n, 64, 64, 64), kernel_shape=[3, 3], strides=[2, 2])
    yield op("MaxPool", image, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield op("MaxPool", image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, outputs=2)
    pooled = (n, 64, 32, 32)
    corners = Operand(I64, pooled, lambda _: np.arange(n * 64**3).reshape(n, 64, 64, 64)[..., ::2, ::2])
    yield op("MaxUnpool", normal(*pooled), corners, kernel_shape=[2, 2], strides=[2, 2])


def resizes(n: int) -> Iterator[Trial]:
    for mode in ("nearest", "linear", "cubic"):
        yield op("Resize", normal(n, 64, 32, 32), None, [1.0, 1.0, 2.0, 2.0], mode=mode)
        yield op("Resize", normal(n, 3, 480, 640), None, None, [n, 3, 224, 224], mode=mode)
    for dtype in (U8, F32):
        for antialias in (0, 1):
            photo = uniform(0, 255, n, 480, 640, 3, dtype=dtype)
            resized = op("Resize", photo, None, None, [n, 224, 224, 3], mode="linear", antialias=antialias)
            yield resized.within(0.01) if dtype is U8 else resized
    yield op(
        "Resize", uniform(0, 255, n, 3, 240, 320, dtype=U8), None, [1.0, 1.0, 2.0, 2.0], mode="linear"
    ).within(0.01)
    yield op("Resize", numbers(I32, n, 1, 256, 256), None, [1.0, 1.0, 2.0, 2.0])
    yield op("Resize", normal(n, 16, 16, 16, 16), None, [1.0, 1.0, 2.0, 2.0, 2.0], mode="linear")
    yield op("Resize", normal(n, 9, 200), None, [1.0, 1.0, 150.0])
    yield op("Upsample", normal(n, 64, 32, 32), [1.0, 1.0, 2.0, 2.0], opset=9)


def samplers(n: int) -> Iterator[Trial]:
    for mode in ("linear", "nearest", "cubic"):
        yield op("GridSample", normal(n, 32, 64, 64), uniform(-1, 1, n, 64, 64, 2), mode=mode)
    yield op("GridSample", normal(n, 3, 256, 256), uniform(-1.1, 1.1, n, 256, 256, 2), padding_mode="border")
    yield op("GridSample", normal(n, 16, 32, 32, dtype=F64), uniform(-1, 1, n, 64, 64, 2, dtype=F64))
    for channels in (1, 16):
        yield op("GridSample", normal(n, channels, 16, 32, 32), uniform(-1, 1, n, 16, 32, 32, 3))
    yield op("AffineGrid", normal(n, 2, 3), [n, 3, 256, 256])
    yield op("AffineGrid", normal(n, 3, 4), [n, 3, 32, 32, 32])
    count, features = n * 50, normal(1, 64, 50, 50)
    boxes = Operand(F32, (count, 4), lambda random: random.random((count, 4)) * 20 + [0, 0, 25, 25])
    for mode in ("avg", "max"):
        sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
        yield op("RoiAlign", features, boxes, integers(0, 1, count), mode=mode, opset=21, **sizes)
    regions = Operand(
        F32, (count, 5), lambda random: random.random((count, 5)) * [0, *[20] * 4] + [0, 0, 0, 25, 25]
    )
    yield op("MaxRoiPool", features, regions, pooled_shape=[7, 7], opset=21)


def trials(n: int) -> Iterator[Trial]:
    for family in (pools, resizes, samplers):
        yield from family(n)
