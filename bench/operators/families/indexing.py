"""Operators that go by indices, ranks or conditions."""

from collections.abc import Iterator

import numpy as np

from bench.operators.trial import (
    F32,
    F64,
    I32,
    I64,
    U8,
    Operand,
    Trial,
    integers,
    mask,
    normal,
    numbers,
    op,
    uniform,
)


def distinct(count: int, limit: int, *shape: int) -> Operand:
    return Operand(I64, shape, lambda random: random.permutation(limit)[:count])


def gathers(n: int) -> Iterator[Trial]:
    for dtype in (F32, I64, U8):
        yield op("Gather", numbers(dtype, 8000, 256).constant, integers(0, 8000, n * 1024))
        yield op("Gather", numbers(dtype, n * 1024, 256), integers(0, 256, 128), axis=1)
        yield op("Gather", numbers(dtype, 50000), integers(0, 50000, n * 100_000))
        rows = numbers(dtype, n * 12, 128, 512)
        yield op("GatherElements", rows, integers(0, 512, n * 12, 128, 128), axis=2)
        yield op("GatherElements", rows, integers(0, 128, n * 12, 32, 512), axis=1)
        yield op("GatherND", numbers(dtype, 128, 128, 16), integers(0, 128, n * 20000, 2))
    yield op("GatherND", normal(64, 64, 64), integers(0, 64, n * 50000, 3))
    yield op("GatherND", normal(n * 8, 512, 64), integers(0, 512, n * 8, 300, 1), batch_dims=1)


def scatters(n: int) -> Iterator[Trial]:
    edges = n * 4000
    targets = Operand(I64, (edges, 64), lambda random: random.integers(0, 2000, (edges, 1)).repeat(64, 1))
    for dtype, reduction in ((F32, "add"), (F32, "max"), (F64, "add"), (I64, "add")):
        nodes, messages = numbers(dtype, 2000, 64), numbers(dtype, edges, 64)
        yield op("ScatterElements", nodes, targets, messages, reduction=reduction)
        yield op("ScatterND", nodes, integers(0, 2000, edges, 1), messages, reduction=reduction)
    rows = n * 512
    columns = Operand(I64, (rows, 64), lambda random: random.random((rows, 512)).argsort(1)[:, :64])
    yield op("ScatterElements", normal(rows, 512), columns, normal(rows, 64), axis=1)
    yield op("Scatter", normal(rows, 512), columns, normal(rows, 64), axis=1, opset=10)
    yield op(
        "ScatterND", normal(n * 2048, 128), distinct(n * 512, n * 2048, n * 512, 1), normal(n * 512, 128)
    )
    part = (n, 3, 40, 40, 2)
    grid = Operand(I64, (*part, 5), lambda _: np.moveaxis(np.indices(part), 0, -1)).constant
    yield op("ScatterND", normal(n, 3, 40, 40, 85), grid, normal(*part))


def rankings(n: int) -> Iterator[Trial]:
    for shape, axis, k in (
        ((1, n * 151936), 1, 50),
        ((1, n * 672000), 1, 300),
        ((n, 192, 34, 60), 1, 3),
        ((n * 128, 128), 1, 16),
        ((n * 4096, 64), 1, 2),
        ((n * 256, 1000), 1, 1),
        ((1, n * 20000), 1, n * 20000),
    ):
        yield op("TopK", normal(*shape), [k], axis=axis, outputs=2)
    for dtype in (F64, I32, I64):
        yield op("TopK", uniform(0, 1e9, n * 64, 4000, dtype=dtype), [5], largest=0, outputs=2)
    count = n * 8400
    boxes = Operand(F32, (1, count, 4), lambda random: random.random((count, 4)) * [640, 640, 100, 100] + 20)
    for classes, power, threshold in ((80, 400, 0.25), (1, 4, 0.001)):
        sizes = (1, classes, count)
        scores = Operand(F32, sizes, lambda random, s=sizes, p=power: (random.random(s) ** p).clip(1e-20))  # type: ignore[misc]
        yield op("NonMaxSuppression", boxes, scores, [300], [0.45], [threshold], center_point_box=1)


def selections(n: int) -> Iterator[Trial]:
    for share in (0.01, 0.5):
        yield op("NonZero", mask(n * 32, 8400, share=share))
    yield op("NonZero", integers(0, 2, n * 200_000, dtype=F32))
    for dtype in (F32, I64):
        yield op("Compress", numbers(dtype, n * 200_000), mask(n * 200_000))
        yield op("Unique", integers(0, 5000, n * 50000, dtype=dtype), outputs=4)
    yield op("Compress", normal(n * 4096, 64), mask(n * 4096), axis=0)
    yield op("Compress", normal(n * 512, 512), mask(512), axis=1)
    yield op("Unique", integers(0, 5000, n * 50000), sorted=0)
    yield op("Unique", integers(0, 8, n * 2000, 3), axis=0)


def trials(n: int) -> Iterator[Trial]:
    for family in (gathers, scatters, rankings, selections):
        yield from family(n)
