"""The operators of ai.onnx.ml, and CDist."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from bench.cases import Tensors
from bench.operators.forests import MODES, Forest, random_rows
from bench.operators.trial import F32, F64, I64, Operand, Trial, integers, normal, numbers, op

ML = "ai.onnx.ml"
WORDS = [f"word {index}" for index in range(40)]


def floats(count: int, scale: float = 1) -> list[float]:
    return [float(value) for value in np.random.default_rng(count).normal(0, scale, count)]


def words(*shape: int) -> Operand:
    return Operand(object, shape, lambda random: random.choice(WORDS, shape))


def with_gaps(*shape: int, dtype: DTypeLike = F32, share: float = 0.1) -> Operand:
    return Operand(dtype, shape, lambda random: random_rows(random, shape[0], shape[1], share))


def ensemble(
    kind: str,
    rows: int,
    forest: Forest,
    targets: int = 1,
    votes: str = "boosted",
    dtype: DTypeLike = F32,
    **attributes: Any,
) -> Trial:
    x = with_gaps(rows, forest.features, dtype=dtype, share=0.1 * forest.missing)
    node = partial(op, f"{ML}.TreeEnsemble{kind}", x, **attributes)

    def build() -> tuple[bytes, Tensors]:
        if kind == "Regressor":
            return node(n_targets=targets, **forest.old("target", targets, votes)).build()
        if kind == "Classifier":
            labels = list(range(max(targets, 2)))
            return node(outputs=2, classlabels_int64s=labels, **forest.old("class", targets, votes)).build()
        return node(opset=5, **forest.new(targets, dtype)).build()

    return Trial(f"{node().name} {forest} {votes} targets={targets}", build)


def trees(n: int) -> Iterator[Trial]:
    # One row meets whole models, and a batch meets as many trees as the peer runs in a fraction of a second.
    for rows, share in ((n, 1), (n * 100_000, 10)):
        boosted = Forest(300 // share, 6, modes=["LT"], missing=True)
        leafwise = Forest(200 // share, 12, growth=0.45)
        deep = Forest(100 // share, 20, growth=0.62)
        yield ensemble("Regressor", rows, boosted)
        yield ensemble("Regressor", rows, boosted, dtype=F64)
        yield ensemble("Regressor", rows, deep)
        yield ensemble("Regressor", rows, Forest(1, 20, growth=0.7))
        yield ensemble("Regressor", rows, leafwise, 3, "bagged", aggregate_function="MAX")
        yield ensemble("Classifier", rows, leafwise, post_transform="LOGISTIC")
        yield ensemble("Classifier", rows, Forest(500 // share, 3), 10, post_transform="SOFTMAX")
        yield ensemble("Classifier", rows, deep, 3, "bagged")
        yield ensemble("Classifier", rows, Forest(50 // share, 6), 40, "bagged")
        yield ensemble("", rows, Forest(200 // share, 6, modes=MODES, missing=True))
        yield ensemble("", rows, Forest(200 // share, 6, modes=["LEQ", "MEMBER"]), 4)
    yield ensemble("Regressor", n * 100, Forest(100, 20, growth=0.62))
    yield ensemble("Regressor", n * 1000, Forest(100, 4, features=2000))


def linear(n: int) -> Iterator[Trial]:
    for rows in (n, n * 20_000):
        x = normal(rows, 30)
        yield op(f"{ML}.LinearRegressor", x, coefficients=floats(30), intercepts=[1.0])
        for scores, classes, transform in ((1, 2, "NONE"), (2, 2, "LOGISTIC"), (10, 10, "SOFTMAX")):
            yield op(
                f"{ML}.LinearClassifier",
                x,
                outputs=2,
                coefficients=floats(30 * scores),
                intercepts=floats(scores),
                classlabels_ints=list(range(1, classes + 1)),
                post_transform=transform,
            )


def machines(n: int) -> Iterator[Trial]:
    for rows in (n, n * 1000):
        x = normal(rows, 30)
        shared: dict[str, Any] = {"support_vectors": floats(600 * 30), "kernel_params": [1 / 32, 0.5, 3.0]}
        for kernel in ("RBF", "POLY", "LINEAR"):
            yield op(
                f"{ML}.SVMRegressor",
                x,
                kernel_type=kernel,
                n_supports=600,
                coefficients=floats(600),
                rho=[0.5],
                **shared,
            )
        for classes, kernel, calibrated in ((5, "RBF", True), (2, "RBF", False), (10, "SIGMOID", False)):
            pairs = classes * (classes - 1) // 2
            platt: dict[str, Any] = {"prob_a": [-2.0] * pairs, "prob_b": floats(pairs)} if calibrated else {}
            # The coupling stops within 0.005 of its goal, and a rounding can decide in which round.
            yield op(
                f"{ML}.SVMClassifier",
                x,
                outputs=2,
                kernel_type=kernel,
                classlabels_ints=list(range(classes)),
                vectors_per_class=[600 // classes] * classes,
                coefficients=floats(600 * (classes - 1)),
                rho=floats(pairs),
                **shared,
                **platt,
            ).within(5e-3 if calibrated else 1e-4)
    for dtype in (F32, F64):
        for rows, points, features in ((1, 5000, 30), (500, 1000, 30), (20_000, 5, 8), (200, 500, 400)):
            a, b = normal(n * rows, features, dtype=dtype), normal(points, features, dtype=dtype)
            yield op("com.microsoft.CDist", a, b.constant, metric="euclidean")
    yield op("com.microsoft.CDist", normal(n * 300, 64), normal(300, 64), metric="sqeuclidean")


def features(n: int) -> Iterator[Trial]:
    rows = n * 10_000
    for dtype in (F32, F64, I64):
        yield op(f"{ML}.Scaler", numbers(dtype, rows, 30), offset=floats(30), scale=floats(30))
        yield op(f"{ML}.ArrayFeatureExtractor", numbers(dtype, rows, 30), [7, 2, 20, 11])
    yield op(f"{ML}.ArrayFeatureExtractor", integers(0, 9, 1000).constant, integers(0, 1000, rows, 5))
    yield op(f"{ML}.Binarizer", normal(rows, 30), threshold=0.5)
    yield op(
        f"{ML}.Imputer", with_gaps(rows, 30), imputed_value_floats=floats(30), replaced_value_float=np.nan
    )
    yield op(f"{ML}.Imputer", integers(0, 9, rows, 30), imputed_value_int64s=[5], replaced_value_int64=0)
    for norm in ("MAX", "L1", "L2"):
        for width in (3, 30):
            yield op(f"{ML}.Normalizer", normal(rows, width), norm=norm)
    parts = [normal(rows, width) for width in (1, 20, 3)]
    yield op(f"{ML}.FeatureVectorizer", *parts, inputdimensions=[1, 20, 5])


def encoders(n: int) -> Iterator[Trial]:
    rows, codes = n * 10_000, list(range(0, 120, 3))
    for x in (words(rows), integers(0, 120, rows)):
        yield op(f"{ML}.CategoryMapper", x, cats_strings=WORDS, cats_int64s=codes)
    yield op(f"{ML}.LabelEncoder", words(rows), keys_strings=WORDS, values_int64s=codes)
    yield op(f"{ML}.LabelEncoder", integers(0, 120, rows), keys_int64s=codes, values_floats=floats(40))
    yield op(f"{ML}.LabelEncoder", with_gaps(rows, 1), keys_floats=[1.0, 2.0, 7.0], values_int64s=[5, 6, 7])
    yield op(f"{ML}.OneHotEncoder", words(rows, 1), cats_strings=WORDS)
    yield op(f"{ML}.OneHotEncoder", integers(0, 6, rows, 1), cats_int64s=[0, 1, 2, 4])
    yield op(f"{ML}.OneHotEncoder", with_gaps(rows, 1, share=0), cats_int64s=list(range(12)))


def of_map(name: str, key: Callable[[int], Any], count: int, **attributes: Any) -> Trial:
    def build() -> tuple[bytes, Any]:
        key_type = TensorProto.STRING if isinstance(key(0), str) else TensorProto.INT64
        kind = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        graph = helper.make_graph(
            [helper.make_node(name, ["x"], ["y"], domain=ML, **attributes)],
            "trial",
            [helper.make_value_info("x", kind)],
            [helper.make_empty_tensor_value_info("y")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(ML, 1)], ir_version=10)
        return model.SerializeToString(), {"x": {key(2 * i): x for i, x in enumerate(floats(count))}}

    return Trial(f"{ML}.{name} {count} keys of {type(key(0)).__name__}", build)


def maps(n: int) -> Iterator[Trial]:
    yield op(f"{ML}.ZipMap", normal(n, 3), classlabels_int64s=[0, 1, 2])
    yield op(f"{ML}.ZipMap", normal(n * 10_000, 3), classlabels_int64s=[0, 1, 2])
    yield op(f"{ML}.ZipMap", normal(n * 1000, 40), classlabels_strings=WORDS)
    count = n * 500
    yield of_map("DictVectorizer", str, count, string_vocabulary=[str(i) for i in range(4 * count)])
    yield of_map("DictVectorizer", int, count, int64_vocabulary=list(range(4 * count)))
    yield of_map("CastMap", int, count, map_form="SPARSE", max_map=4 * count)


def trials(n: int) -> Iterator[Trial]:
    for family in (trees, linear, machines, features, encoders, maps):
        yield from family(n)
