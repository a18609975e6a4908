from itertools import product

import numpy as np

from bench.tflite_writer import Graph, Op, Tensor, constant, fed, graph_of, ints, options

from .case import BOOL, F32, I8, I32, I64, U8, Case, case, fixed, given, result, rng
from .subgraphs import below, counter, counting, loop

WORDS = np.array(["", "a", "to", "naïve", "猫", "a longer run of words"], object)


def words(*shape, make=fed):
    return make(rng.choice(WORDS, shape), object)


def text():
    return Tensor(object)


def string_cases():
    x = words(3, 4)
    yield case("RESHAPE", [x, ints([2, -1])], text())
    yield case("EXPAND_DIMS", [x, ints(1)], text())
    yield case("SQUEEZE", [words(1, 3)], text(), options("Squeeze"))
    yield case("GATHER", [words(7, make=constant), fed([[6, 0], [2, 2]], I32)], text(), options("Gather"))
    yield case("GATHER_ND", [x, fed([[2, 1], [0, 3]], I32)], text())
    yield case("SLICE", [x, ints([1, 1]), ints([2, -1])], text())
    yield case(
        "STRIDED_SLICE", [x, ints([0, 3]), ints([3, 0]), ints([2, -1])], text(), options("StridedSlice")
    )
    yield case("TILE", [x, ints([2, 2])], text())
    yield case("FILL", [fed([2, 3], I32), constant("ab", object)], text())
    yield case("SHAPE", [x], result(I32), options("Shape", outType=2))
    for name in ["EQUAL", "NOT_EQUAL"]:
        yield case(name, [x, words(4)], result(BOOL))


def table(keys, number=7):
    kinds = {"keyDtype": 5, "valueDtype": 4} if keys.dtype == object else {"keyDtype": 4, "valueDtype": 5}
    return Op("HASHTABLE", [], [Tensor("RESOURCE", (1,))], options("Hashtable", tableId=number, **kinds))


def hash_table_cases():
    names, numbers = constant(["to", "猫", "", "to"], object), constant([3, -9, 2**40, 3], I64)
    once = Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    for keys, values, asked, otherwise in [
        (names, constant([1, 2, 3, 4], I64), words(2, 9), constant([-1], I64)),
        (numbers, constant(["w", "x", "yy", "z"], object), fed([2**40, 0, 3], I64), constant("?", object)),
    ]:
        here, there = table(keys), table(keys)
        fill = Op("HASHTABLE_IMPORT", [*there.outputs, keys, values], [])
        find = Op("HASHTABLE_FIND", [*here.outputs, asked, otherwise], [Tensor(values.dtype)])
        size = Op("HASHTABLE_SIZE", here.outputs, [Tensor(I64)])
        outputs = [*find.outputs, *size.outputs]
        yield Case([Graph([asked], [once, here, find, size], outputs), Graph([], [there, fill], [])], runs=2)
        yield Case([Graph([asked], [there, fill, here, find, size], outputs)], runs=2)
    # The initialiser works the values out, and a loop's body uses the table.
    here, there, ranks = table(names), table(names), Tensor(I64)
    fill = [
        Op("CAST", [ints([5, 6, 7, 8])], [ranks]),
        Op("HASHTABLE_IMPORT", [*there.outputs, names, ranks], []),
    ]
    asked, total, found, more = Tensor(object, (6,)), Tensor(I64, (6,)), Tensor(I64), Tensor(I64, (6,))
    steps = [
        here,
        Op("HASHTABLE_FIND", [*here.outputs, asked, constant([0], I64)], [found]),
        Op("ADD", [total, found], [more]),
    ]
    again = loop([fed(0, I32), fed(np.zeros(6), I64), fed(WORDS)], [counter(), Tensor(I64), text()], 2)
    main = graph_of(once, again)
    main.outputs = main.outputs[1:2]
    bodies = [below(3, total, asked), counting([total, asked], steps, [more, asked])]
    yield Case([main, Graph([], [there, *fill], []), *bodies])


def lookup_cases():
    for rows in [fixed((4, 3)), given((4,), I32), words(4, make=constant)]:
        inputs = [fed([7, -3, 5, 7, 99], I32), ints([-3, 0, 7, 50]), rows]
        yield case("HASHTABLE_LOOKUP", inputs, [Tensor(rows.dtype), Tensor(U8)])
    for combiner, (places, shape) in product(
        range(3),
        [
            ([[0, 0], [0, 1], [2, 0], [2, 3]], [4, 4]),
            ([[0, 0, 0], [0, 1, 0], [0, 1, 1], [1, 1, 0]], [2, 2, 2]),
        ],
    ):
        inputs = [
            fed([1, 3, 0, 1], I32),
            fed(places, I32),
            fed(shape, I32),
            given([4], F32, 0.5, 2),
            fixed((5, 3, 2)),
        ]
        yield case(
            "EMBEDDING_LOOKUP_SPARSE", inputs, result(), options("EmbeddingLookupSparse", combiner=combiner)
        )


def feature_cases():
    for size, skip, shorter in [(1, 0, False), (2, 0, True), (3, 2, False), (3, 1, True), (9, 0, True)]:
        settings = options("SkipGram", ngramSize=size, maxSkipSize=skip, includeAllNgrams=shorter)
        yield case("SKIP_GRAM", [fed(["the quick\tbrown  fox\njumps über "], object)], text(), settings)
    for kind, (shape, dtype) in product(
        [1, 2], [([9], I32), ([9, 3], I8), ([9, 3], F32), ([9, 2], I64), ([9, 7], I32)]
    ):
        inputs = [fixed((3, 6)), given(shape, dtype, -99, 99), *[given([9])] * (kind - 1)]
        yield case("LSH_PROJECTION", inputs, result(I32), options("LSHProjection", type=kind))
