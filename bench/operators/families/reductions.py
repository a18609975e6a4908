"""Reductions, scans and normalisations."""

from collections.abc import Iterator

from bench.operators.trial import (
    F16,
    F32,
    F64,
    I32,
    I64,
    U8,
    Trial,
    integers,
    mask,
    normal,
    numbers,
    op,
    uniform,
    weights,
)

REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def reductions(n: int) -> Iterator[Trial]:
    dtype: type
    shape = (n, 64, 64, 64)
    for name in REDUCTIONS.split():
        for axes in ([3], [1], [2, 3]):
            yield op(f"Reduce{name}", uniform(0.99, 1.01, *shape), axes)
    for name in ("Max", "Mean", "Sum"):
        yield op(f"Reduce{name}", uniform(0, 1, *shape)).within(1e-3)
        yield op(f"Reduce{name}", normal(n * 65536, 4), [1])
        yield op(f"Reduce{name}", normal(n * 65536, 4), [0]).within(1e-3)
        for dtype in (F16, F64, I32, I64):
            for axis in (1, 3):
                yield op(f"Reduce{name}", numbers(dtype, *shape), [axis])
    yield op("ReduceMax", mask(*shape, share=0.01), [3])
    yield op("ReduceMin", numbers(U8, *shape), [1])
    for name in ("ArgMax", "ArgMin"):
        for dtype in (F32, F64, I32, I64, U8):
            for axis in (1, 3):
                yield op(name, numbers(dtype, *shape), axis=axis)
        yield op(name, normal(n, 151936), axis=1, select_last_index=1)


def scans(n: int) -> Iterator[Trial]:
    for dtype in (F32, F64, I32, I64):
        for axis in (1, 3):
            yield op("CumSum", numbers(dtype, n, 64, 64, 64), axis)
    yield op("CumSum", normal(1, n * 24000, 9), 1).within(1e-3)
    yield op("CumSum", normal(n * 256, 1024), integers(1, 2))
    yield op("CumSum", normal(n * 256, 1024), 1, reverse=1, exclusive=1)
    for axis in (0, 1):
        yield op("CumProd", uniform(0.99, 1.01, 256, n * 1024), axis, opset=26)
        yield op("LogCumSumExp", normal(256, n * 1024), axis=axis, opset=29)


def normalisations(n: int) -> Iterator[Trial]:
    image, rows = (n, 64, 64, 64), (n * 384, 768)
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        for axis in (1, 3):
            yield op(name, normal(*image), axis=axis)
        yield op(name, normal(n * 65536, 3))
    for dtype in (F32, F16, F64):
        x, by_channel = normal(*image, dtype=dtype), uniform(0.5, 2, 64, dtype=dtype).constant
        scale = weights(768, dtype=dtype)
        yield op("Softmax", normal(*rows, dtype=dtype))
        yield op("LayerNormalization", normal(*rows, dtype=dtype), scale, scale)
        yield op("RMSNormalization", normal(*rows, dtype=dtype), scale)
        yield op("BatchNormalization", x, *[by_channel] * 4)
        yield op("InstanceNormalization", x, by_channel, by_channel)
        for axis, p in ((1, 2), (3, 2), (3, 1)):
            yield op("LpNormalization", x, axis=axis, p=p)
    yield op("LayerNormalization", normal(*rows), weights(768), weights(768), outputs=3)
    yield op("SimplifiedLayerNormalization", normal(*rows), weights(768), opset=17)
    yield op("GroupNormalization", normal(*image), weights(64), weights(64), num_groups=8)
    yield op("MeanVarianceNormalization", normal(*image))
    yield op("LRN", normal(*image), size=5)
    labels = integers(0, 1000, n * 256)
    yield op("NegativeLogLikelihoodLoss", normal(n * 256, 1000), labels)
    yield op("SoftmaxCrossEntropyLoss", normal(n * 256, 1000), labels)


def trials(n: int) -> Iterator[Trial]:
    for family in (reductions, scans, normalisations):
        yield from family(n)
