from itertools import product

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from bench.tflite_writer import Tensor, constant, fed, ints, like, options

from .case import BOOL, F32, I8, I16, I32, I64, QUANTIZED, U8, case, given, result, rng

TYPES = [F32, I32, I64, *QUANTIZED]
SHAPE = (2, 4, 6, 8)


def moved(name, x, *more, settings=None, **rest):
    return case(name, [x, *more], like(x), settings, **rest)


def reshape_cases():
    for dtype in [*TYPES, BOOL]:
        x = given(SHAPE, dtype)
        yield moved("RESHAPE", x, ints([8, -1, 2]))
        yield moved("EXPAND_DIMS", x, ints(-2))
        yield moved("TRANSPOSE", x, ints([3, 0, -2, 1]))
        yield moved(
            "SQUEEZE", given((1, 3, 1, 2, 1), dtype), settings=options("Squeeze", squeezeDims=[0, -1])
        )
        yield moved("TILE", given((2, 3), dtype), ints([2, 3]))
        yield moved("BROADCAST_TO", given((3, 1), dtype), ints([2, 3, 4]))
        yield moved("REVERSE_V2", x, ints([2]))
    x = given(SHAPE)
    yield moved("RESHAPE", x, settings=options("Reshape", newShape=[-1, 16]))
    yield moved("RESHAPE", x, fed([4, -1], I32))
    yield moved("RESHAPE", given((1, 1)), ints([]))
    yield moved("RESHAPE", given((1,)), settings=options("Reshape", newShape=[0]))
    yield moved("SQUEEZE", given((1, 3, 1)), settings=options("Squeeze"))
    yield moved("REVERSE_V2", x, ints([1, 2]))
    yield case("RESHAPE", [given(SHAPE, I8), ints([-1])], result(I8))


def run_time_axis_cases():
    for dtype in [F32, I8]:
        x = given(SHAPE, dtype)
        yield moved("TRANSPOSE", x, fed([3, 0, -2, 1], I32))
        for axis in [0, 2, -1]:
            parts = [like(x), like(x)]
            yield case("SPLIT", [fed(axis, I32), x], parts, options("Split", numSplits=2))
            yield case("SPLIT_V", [x, ints([-1, 1]), fed(axis, I32)], parts, options("SplitV", numSplits=2))
            yield moved("EXPAND_DIMS", x, fed(axis, I32))
            yield case("ARG_MAX", [x, fed([axis], I32)], result(I64), options("ArgMax", outputType=4))
            yield case("ARG_MIN", [x, fed(axis, I32)], result(I32), options("ArgMin", outputType=2))
    x = given(SHAPE)
    yield moved("REVERSE_V2", x, fed([1], I32))
    yield moved("CUMSUM", x, fed(-2, I32), settings=options("Cumsum"))
    yield moved("SUM", x, fed([1, -1, 1], I32), settings=options("Reducer"))
    yield case("ARG_MAX", [given([9]), fed(0, I32)], result(I64), options("ArgMax", outputType=4))


def join_cases():
    for dtype, axis in product(TYPES, [0, 2, -1]):
        x = given(SHAPE, dtype)
        yield moved("CONCATENATION", x, given(SHAPE, dtype), x, settings=options("Concatenation", axis=axis))
        yield moved("PACK", x, given(SHAPE, dtype), settings=options("Pack", valuesCount=2, axis=axis))
        yield case("SPLIT", [ints(axis), x], [like(x), like(x)], options("Split", numSplits=2))
        parts = [like(x) for _ in range(3)]
        yield case("SPLIT_V", [x, ints([1, -1, 0]), ints(axis)], parts, options("SplitV", numSplits=3))
        if dtype != I64:
            parts = [like(x) for _ in range(SHAPE[axis])]
            yield case("UNPACK", [x], parts, options("Unpack", num=len(parts), axis=axis))
    yield case(
        "CONCATENATION",
        [given(SHAPE, U8), given(SHAPE, U8, -1, 2)],
        result(U8),
        options("Concatenation", axis=3),
    )
    yield moved("PACK", given((), I32), ints(7), settings=options("Pack", valuesCount=2))


def slice_cases():
    strided = [
        ([0, 1, 0, 2], [2, 3, 6, 7], [1, 1, 2, 3], {}),
        ([1, -1, 5, 0], [0, 0, -7, 99], [1, -1, -2, 1], {"endMask": 3}),
        ([1, 2, 3, 4], [2, 3, 4, 5], [1, -1, 1, 1], {"beginMask": 6, "endMask": 10}),
        ([1, -1], [2, 0], [1, 1], {"shrinkAxisMask": 3}),
        ([0, 2], [0, 3], [1, 1], {"ellipsisMask": 1, "shrinkAxisMask": 2}),
        (
            [1, 0, 0, 0, 1],
            [2, 0, 0, 0, 5],
            [1, 1, 1, 1, 2],
            {"newAxisMask": 10, "ellipsisMask": 4, "shrinkAxisMask": 1},
        ),
        ([0, 1, 2, 3], [1, 2, 2, 2], [1, 1, 1, 1], {"offset": True}),
        ([0, 3, 0, 0], [2, 1, 6, 8], [1, 1, 1, 1], {}),
    ]
    for dtype, (begin, end, step, masks) in product([F32, I8, I32], strided):
        make = ints if dtype != I32 else lambda values: fed(values, I32)
        yield moved(
            "STRIDED_SLICE",
            given(SHAPE, dtype),
            make(begin),
            make(end),
            make(step),
            settings=options("StridedSlice", **masks),
        )
    for dtype in [*TYPES, BOOL]:
        yield moved("SLICE", given(SHAPE, dtype), ints([0, 1, 2, 3]), ints([-1, 2, -1, 4]))
    yield moved("SLICE", given(SHAPE), fed([1, 0, 2, 3], I64), fed([1, -1, 3, -1], I64))


def pad_cases():
    pads = [[0, 0], [1, 2], [3, 0], [0, 1]]
    for dtype in TYPES:
        x = given(SHAPE, dtype)
        yield moved("PAD", x, ints(pads))
        yield moved("PADV2", x, constant(pads, I64), constant(3, dtype, x.scaling))
        for mode in [0, 1]:
            yield moved("MIRROR_PAD", x, ints(pads), settings=options("MirrorPad", mode=mode))
    yield moved("PAD", given((3, 2)), fed([[1, 0], [2, 2]], I32))
    for dtype in [F32, I32]:
        x, filler = given((3, 4), dtype), constant(9, dtype)
        yield moved("DILATE", x, ints([2, 3]), filler, kernels="optimized")
        settings = options(
            "StablehloPad", edgePaddingLow=[1, -1], edgePaddingHigh=[-2, 3], interiorPadding=[2, 1]
        )
        yield moved("STABLEHLO_PAD", x, filler, settings=settings, kernels="optimized")


def block_cases():
    for dtype in [F32, I32, I8, U8]:
        yield moved("SPACE_TO_DEPTH", given(SHAPE, dtype), settings=options("SpaceToDepth", blockSize=2))
        yield moved("DEPTH_TO_SPACE", given(SHAPE, dtype), settings=options("DepthToSpace", blockSize=2))
    for dtype in [F32, I8, U8, I16]:
        yield moved("SPACE_TO_BATCH_ND", given(SHAPE, dtype), ints([2, 3]), ints([[1, 1], [0, 3]]))
        yield moved("BATCH_TO_SPACE_ND", given((12, 3, 2, 5), dtype), ints([2, 3]), ints([[1, 0], [1, 2]]))
    yield moved("SPACE_TO_BATCH_ND", given((2, 7, 3)), ints([4]), fed([[1, 0]], I32))
    yield moved("BATCH_TO_SPACE_ND", given((8, 2, 3)), fed([4], I32), fed([[0, 1]], I32))


def shape_cases():
    for dtype, number in [(I32, 2), (I64, 4)]:
        yield case("SHAPE", [given(SHAPE)], result(dtype), options("Shape", outType=number))
        yield case("BROADCAST_ARGS", [fed([3, 1, 0], dtype), fed([2, 1, 5, 1], dtype)], result(dtype))
    yield case("RANK", [given(SHAPE, I8)], result(I32))
    for dtype in [F32, I32, I64]:
        yield case("ZEROS_LIKE", [given(SHAPE, dtype)], result(dtype))
        yield case("RANGE", [fed(9, dtype), fed(-3, dtype), fed(-2.5, dtype)], result(dtype))
    for dtype in [F32, I32, I8, BOOL]:
        value = given((), dtype)
        yield case("FILL", [fed([2, 3], I32), value], like(value))


def sparse(dense, block=None):
    """Rows of blocks are dense, and the blocks in each are listed."""
    height, width = block or (1, 1)
    blocks = dense.reshape(-1, height, dense.shape[1] // width, width).transpose(0, 2, 1, 3)
    present = blocks.any(axis=(2, 3))
    listed = schema.DimensionMetadataT(
        1,
        0,
        1,
        schema.Int32VectorT([0, *present.sum(1).cumsum()]),
        3,
        schema.Uint8VectorT(present.nonzero()[1].tolist()),
    )
    levels = [
        schema.DimensionMetadataT(0, len(blocks)),
        listed,
        *(schema.DimensionMetadataT(0, size) for size in block or ()),
    ]
    layout = schema.SparsityParametersT(list(range(len(levels))), [0, 1] if block else None, levels)
    return Tensor(dense.dtype, dense.shape, data=blocks[present], fields={"sparsity": layout})


def sparse_cases():
    for dtype, block in product([F32, np.float16, I8], [None, (1, 4), (2, 2)]):
        dense = (rng.integers(1, 99, (6, 8)) * (rng.random((6, 8)) < 0.2)).astype(dtype)
        yield case("DENSIFY", [sparse(dense, block)], Tensor(dtype))
    weights = sparse((rng.normal(size=(6, 8)) * (rng.random((6, 8)) < 0.3)).astype(F32), (1, 4))
    yield case("FULLY_CONNECTED", [given((3, 8)), weights, None], result(), options("FullyConnected"))
