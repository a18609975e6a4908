from itertools import product

import numpy as np
from flatbuffers import flexbuffers

from bench.tflite_writer import Graph, Op, Tensor, constant, fed, ints, like, options

from .case import BOOL, F32, I8, I16, I32, I64, U8, case, fixed, given, nibbles, result, rng, symmetric


def places(shape, count, dtype=I32):
    return fed(rng.integers(0, count, shape), dtype)


def gather_cases():
    for dtype in [F32, I32, I8, I16, BOOL]:
        x = given((3, 4, 5), dtype)
        for axis, batch, shape in [(0, 0, (2, 2)), (-1, 0, ()), (1, 1, (3, 2)), (2, -1, (3, 6))]:
            yield case(
                "GATHER",
                [x, places(shape, 3, I64 if axis else I32)],
                like(x),
                options("Gather", axis=axis, batchDims=batch),
            )
        yield case("GATHER_ND", [x, places((2, 4, 2), 3)], like(x))
        for start in [[1, 1, 2], [-4, 9, 1]]:
            yield case("DYNAMIC_UPDATE_SLICE", [x, given((2, 2, 3), dtype), fed(start, I32)], like(x))
    for table in [fixed((7, 6)), symmetric((7, 6)), symmetric((7, 6), 0), nibbles((7, 6), (0.3, 0))]:
        yield case("EMBEDDING_LOOKUP", [places([5], 7), table], result())
    table = symmetric((7, 6))
    yield case("EMBEDDING_LOOKUP", [places([5], 7), table], like(table))


def scatter_cases():
    for dtype in [F32, I32]:
        yield case("SCATTER_ND", [places((9, 2), 3), given((9, 4), dtype), ints([3, 3, 4])], result(dtype))
        filler, settings = constant(7, dtype), options("SparseToDense")
        yield case(
            "SPARSE_TO_DENSE",
            [fed([[0, 1], [2, 2]], I32), ints([3, 4]), given([2], dtype), filler],
            result(dtype),
            settings,
        )
        yield case(
            "SPARSE_TO_DENSE",
            [fed([1, 4], I64), ints([6]), given((), dtype), filler],
            result(dtype),
            settings,
        )
        yield case("SEGMENT_SUM", [given((5, 3), dtype), fed([0, 0, 1, 2, 2], I32)], result(dtype))
        for kind in ["SUM", "PROD", "MAX", "MIN"]:
            inputs = [given((6, 3), dtype), fed([2, 0, -1, 2, 3, 0], I32), ints(5)]
            yield case(f"UNSORTED_SEGMENT_{kind}", inputs, result(dtype))
        for axis in [-1, 0, 1]:
            inputs = [fed([[0, 3, -1], [4, 2, 1]], I32), ints(4), constant(5, dtype), constant(-2, dtype)]
            yield case("ONE_HOT", inputs, result(dtype), options("OneHot", axis=axis))
        yield case("MATRIX_DIAG", [given((2, 4), dtype)], result(dtype))
        for shape in [(2, 3, 3), (2, 5, 3), (2, 3, 5)]:
            yield case("MATRIX_SET_DIAG", [given(shape, dtype), given((2, 3), dtype)], result(dtype))


def search_cases():
    for x in [given((3, 4, 2), BOOL), given((9,), I32, -1, 1), fed(np.zeros((2, 3), bool))]:
        yield case("WHERE", [x], result(I64))
    for dtype, (index, number) in product([F32, I32, I8], [(I32, 2), (I64, 4)]):
        yield case(
            "UNIQUE",
            [places([20], 7, dtype)],
            [Tensor(dtype), result(index)],
            options("Unique", idxOutType=number),
        )
    for dtype, count in product([F32, I32, I8, U8], [ints(4), fed(1, I32)]):
        x = given((3, 30), dtype)
        yield case("TOPK_V2", [x, count], [like(x), result(I32)])
    for time, batch in [(1, 0), (0, 2), (2, 1)]:
        yield case(
            "REVERSE_SEQUENCE",
            [given((4, 4, 4)), fed([3, 1, 4, 0], I32)],
            result(),
            options("ReverseSequence", seqDim=time, batchDim=batch),
        )


def detection_cases():
    corners = rng.uniform(0, 1, (40, 2))
    boxes = fed(np.hstack([corners, corners + rng.uniform(-0.2, 0.5, (40, 2))]), F32)
    for most, least in [(8, 0.1), (30, 0.6)]:
        inputs = [boxes, given([40], F32, 0, 1), ints(most), constant(0.3, F32), constant(least, F32)]
        yield case("NON_MAX_SUPPRESSION_V4", inputs, [result(I32), result(I32)])
        for sigma in [0, 0.1]:
            yield case(
                "NON_MAX_SUPPRESSION_V5",
                [*inputs, constant(sigma, F32)],
                [result(I32), result(), result(I32)],
            )
    # With many anchors, higher thresholds are tried first; 40 detections need more than the first.
    for dtype, (anchors, most), (regular, labels, background) in product(
        [F32, U8],
        [(50, 6), (1500, 6), (1500, 40)],
        [(False, 1, 1), (False, 1, 0), (True, 1, 1), (False, 2, 1)],
    ):
        if dtype == U8 and labels > 1:
            continue  # LiteRT leaves the order of a box's equal scores to its sort.
        settings = {
            "max_detections": most,
            "max_classes_per_detection": labels,
            "detections_per_class": most // 2,
            "use_regular_nms": regular,
        }
        settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.2, "num_classes": 4}
        settings |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
        inputs = [
            given((1, anchors, 4), dtype),
            given((1, anchors, 4 + background), dtype, 0, 1),
            fixed((anchors, 4), dtype, 0.2, 0.9),
        ]
        yield case(
            "TFLite_Detection_PostProcess", inputs, [result() for _ in range(4)], flexbuffers.Dumps(settings)
        )


def combining(name, dtype=F32):
    a, b, c = (Tensor(dtype) for _ in range(3))
    return Graph([a, b], [Op(name, [a, b], [c])], [c]) if name else Graph([a, b], [], [b])


def stablehlo_cases():
    def wide(values):
        return constant(values, I64)

    for function, start in [(1, 0.5), (2, 1), (3, 3), (4, -1)]:
        inputs = [given((6, 7)), constant(start, F32), wide([2, 3]), wide([2, 1]), wide([1, 2])]
        yield case(
            "REDUCE_WINDOW",
            inputs,
            result(),
            options("ReduceWindow", reduceFunction=function),
            kernels="optimized",
        )
    for name, start in [("STABLEHLO_ADD", 0), ("STABLEHLO_MAXIMUM", -9)]:
        settings = options(
            "StablehloReduceWindow",
            windowDimensions=[2, 3],
            windowStrides=[2, 1],
            baseDilations=[2, 1],
            windowDilations=[1, 2],
            padding=[1, 0, 2, -1],
            bodySubgraphIndex=1,
        )
        made = case(
            "STABLEHLO_REDUCE_WINDOW",
            [given((6, 7)), constant(start, F32)],
            result(),
            settings,
            kernels="optimized",
        )
        made.graphs.append(combining(name))
        yield made
    for offsets, collapsed, starts, entry, sizes, shape in [
        ([2, 3], [0], [1, 0], 2, [1, 2, 2], (2, 3, 2)),
        ([1, 2], [1], [1], 1, [3, 1, 2], (4, 1)),
    ]:
        settings = options(
            "StablehloGather",
            offsetDims=offsets,
            collapsedSliceDims=collapsed,
            startIndexMap=starts,
            indexVectorDim=entry,
            sliceSizes=sizes,
        )
        yield case(
            "STABLEHLO_GATHER",
            [given((3, 4, 2)), places(shape, 3, I64)],
            Tensor(F32, [1] * (len(shape) + 1)),
            settings,
            kernels="optimized",
            resizable=False,
        )
    for name in ["STABLEHLO_ADD", "STABLEHLO_MAXIMUM", None]:
        settings = options(
            "StablehloScatter",
            updateWindowDims=[1, 2],
            insertedWindowDims=[0],
            scatterDimsToOperandDims=[1, 0],
            indexVectorDim=1,
            updateComputationSubgraphIndex=1,
        )
        inputs = [given((3, 4, 2)), fed([[0, 2], [1, 0], [2, 1], [0, 9]], I64), given((4, 2, 2))]
        made = case("STABLEHLO_SCATTER", inputs, result(), settings, kernels="optimized", resizable=False)
        made.graphs.append(combining(name))
        yield made
