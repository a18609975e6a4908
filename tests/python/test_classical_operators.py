"""The operators of ai.onnx.ml one at a time, beside ONNX Runtime."""

import itertools

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import Fed, f32, generator, graph, i64, load, node, normal, one_node, peer_session

from bench.operators.forests import MODES, Forest, random_rows

TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
EDGES = f32(-np.inf, -3e38, -1, -1e-45, -0.0, 0, 1e-45, 1, 1.0000001, 3e38, np.inf, np.nan)
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def ml_model(op, *inputs, opset=3, **attributes):
    """An input is an array, whose first size is left open, or a type."""

    def kind(x):
        if not isinstance(x, np.ndarray):
            return x
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]])

    infos = [helper.make_value_info(f"x{index}", kind(x)) for index, x in enumerate(inputs)]
    outputs = "y z" if op.endswith("Classifier") else "y"
    nodes = [node(f"ai.onnx.ml.{op}", " ".join(info.name for info in infos), outputs, **attributes)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph(nodes, infos, outputs), opset_imports=opsets, ir_version=10)


def assert_same(actual, expected, tolerance):
    if isinstance(expected, list):
        assert actual == expected
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def agrees(proto, *runs, tolerance=1e-5):
    """A run is input 0, or a tuple of all the inputs."""
    peer = peer_session(proto)
    models = [load(proto, backends=["reference"]), load(proto, threads=2)]
    for run in runs:
        feeds = {f"x{index}": x for index, x in enumerate(run if isinstance(run, tuple) else [run])}
        for model in models:
            for pair in zip(model.run(feeds).values(), peer.run(None, feeds), strict=True):
                assert_same(*pair, tolerance)
    return models[1]


def check(op, x, tolerance=1e-5, **attributes):
    return agrees(ml_model(op, x, **attributes), x, tolerance=tolerance)


def floats(*shape):
    return normal(*shape).ravel().tolist()


def votes(prefix, ids, leaves, weights):
    lists = {"ids": ids, "nodeids": leaves, "treeids": [0] * len(ids), "weights": weights}
    return {f"{prefix}_{key}": value for key, value in lists.items()}


def batches(features, dtype=np.float32):
    """One row, a few, a whole tile, and several blocks with a short last tile."""
    return [random_rows(generator(), rows, features, 0.1).astype(dtype) for rows in (1, 5, 8, 701)]


def kernels(model, x):
    return " ".join(step["kernel"] for step in model.profile({"x0": x}))


@pytest.mark.parametrize(
    ("trees", "features", "dtype", "kernel"),
    [
        (61, 5, np.float32, "keyed_trees_f32"),
        (3, 40, np.float32, "trees_f32"),
        (21, 5, np.float64, "trees_f64"),
    ],
)
@pytest.mark.parametrize("aggregate", [0, 1, 2, 3])
def test_every_mode_with_missing_values_and_ties(trees, features, dtype, kernel, aggregate):
    forest = Forest(trees, 9, features, growth=0.5, modes=MODES, missing=True)
    runs = batches(features, dtype)
    proto = ml_model("TreeEnsemble", runs[0], opset=5, aggregate_function=aggregate, **forest.new(4, dtype))
    assert kernels(agrees(proto, *runs, tolerance=0), runs[0]).startswith(kernel)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("copies", [1, 9])
def test_thresholds_at_the_edges_of_the_floats(dtype, copies):
    """Each stump has a target of its own. Enough copies of them make the features become keys."""
    stumps = list(itertools.product(MODES[:-1], EDGES.tolist(), (0, 1))) * copies
    trees = np.repeat(np.arange(len(stumps)), 3)
    x = np.repeat(EDGES[:, None], len(stumps) // copies, 1).astype(dtype)
    attributes = {key: value * len(stumps) for key, value in STUMP.items()} | {
        "nodes_treeids": trees.tolist(),
        "nodes_featureids": (trees % x.shape[1] * (copies == 1)).tolist(),
        "nodes_modes": [name for mode, _, _ in stumps for name in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        "nodes_values": [value for _, value, _ in stumps for _ in range(3)],
        "nodes_missing_value_tracks_true": [flag for _, _, flag in stumps for _ in range(3)],
        "target_treeids": np.repeat(np.arange(len(stumps)), 2).tolist(),
        "target_ids": np.repeat(np.arange(len(stumps)), 2).tolist(),
        "target_nodeids": [1, 2] * len(stumps),
        "target_weights": [1.0, 2.0] * len(stumps),
    }
    agrees(ml_model("TreeEnsembleRegressor", x, n_targets=len(stumps), **attributes), x, x[:3], tolerance=0)


@pytest.mark.parametrize(
    ("targets", "kind"), [(1, "boosted"), (3, "bagged"), (23, "bagged"), (70, "boosted")]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_votes_are_summed_in_the_order_of_the_trees(targets, kind, dtype):
    runs = batches(6, dtype)
    trees = Forest(75, 5, 6, growth=0.6).old("target", targets, kind)
    proto = ml_model(
        "TreeEnsembleRegressor", runs[0], n_targets=targets, base_values=floats(targets), **trees
    )
    agrees(proto, *runs, tolerance=0)


def test_threads_share_the_trees_of_one_row():
    x = random_rows(generator(), 2, 30)
    agrees(ml_model("TreeEnsemble", x, opset=5, **Forest(3001, 4).new()), x[:1], x, tolerance=0)


def test_float64_thresholds_are_not_rounded():
    tensors = {"nodes_values": [1 + 1e-12, 0, 0], "target_weights": [1.0, 2.0]}
    attributes = {
        **STUMP,
        **votes("target", [0, 0], [1, 2], None),
        "nodes_values": None,
        **{f"{key}_as_tensor": numpy_helper.from_array(np.array(value)) for key, value in tensors.items()},
    }
    check("TreeEnsembleRegressor", np.array([[1], [1 + 1e-12], [1 + 2e-12]]), n_targets=1, **attributes)


def test_a_chain_of_equalities_whose_members_have_copies_of_one_subtree():
    """As LightGBM's categories are written, with ids out of order. The last member's leaves differ."""
    nodes = []
    for link, member in enumerate([3, 1, 40, 7, 5]):
        at = 100 - 10 * link
        nodes += [(at, "BRANCH_EQ", 0, member, at + 1, at - 10), (at + 1, "BRANCH_LT", 1, 6, at + 2, at + 3)]
        nodes += [(at + 2, "LEAF", 0, 1, 0, 0), (at + 3, "LEAF", 0, 2 + (member == 5), 0, 0)]
    nodes.append((50, "LEAF", 0, 4, 0, 0))
    ids, modes, features, values, if_true, if_false = (list(column) for column in zip(*nodes, strict=True))
    leaves = [(at, float(value)) for at, mode, _, value, _, _ in nodes if mode == "LEAF"]
    x = f32(*itertools.product([*range(9), 1.5, 40, np.nan], [0, 9]))
    proto = ml_model(
        "TreeEnsembleRegressor",
        x,
        n_targets=1,
        nodes_treeids=[0] * len(ids),
        nodes_nodeids=ids,
        nodes_modes=modes,
        nodes_featureids=features,
        nodes_values=[float(value) for value in values],
        nodes_truenodeids=if_true,
        nodes_falsenodeids=if_false,
        nodes_missing_value_tracks_true=[0] * len(ids),
        **votes("target", [0] * len(leaves), *map(list, zip(*leaves, strict=True))),
    )
    np.testing.assert_array_equal(
        load(proto).run({"x0": x})["y"], ReferenceEvaluator(proto).run(None, {"x0": x})[0]
    )


def chain(length, roots=1, **changes):
    """Both children of each node are the next one, so there are 2^length paths."""
    lists = {"nodeids": [*range(1, length), 0], "leafs": [0] * (length - 1) + [1]}
    attributes = {
        **{f"nodes_{side}{key}": value for side in ("true", "false") for key, value in lists.items()},
        "nodes_featureids": [0] * length,
        "nodes_modes": numpy_helper.from_array(np.zeros(length, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.zeros(length, np.float32)),
        "leaf_targetids": [0],
        "leaf_weights": numpy_helper.from_array(f32(2)),
        "tree_roots": [0] * roots,
        "n_targets": 1,
    }
    return ml_model("TreeEnsemble", normal(1, 1), opset=5, **attributes | changes)


def test_very_deep_trees_that_share_their_nodes():
    assert load(chain(50_000, roots=3)).run({"x0": normal(9, 1)})["y"].tolist() == [[6]] * 9
    with pytest.raises(marquet.Cancelled):
        load(chain(50_000, roots=50_000)).run({"x0": normal(9, 1)}, timeout=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [1, 0, 0]}, "tree 0 has a cycle"),
        ({"nodes_falsenodeids": [1, 3, 0]}, "there is no node 3"),
        ({"nodes_falsenodeids": [1, 2, -1]}, "there is no leaf -1"),
        ({"tree_roots": [2**40]}, "there is no node 1099511627776"),
        ({"nodes_featureids": [0, -1, 0]}, "a node reads feature -1"),
        ({"nodes_featureids": [0, 1, 0]}, "the trees read 2 features"),
        ({"leaf_targetids": [1]}, "votes for target 1, but there are 1"),
        ({"nodes_trueleafs": [0]}, '"nodes_trueleafs" has 1 entries, but needs 3'),
        ({"nodes_modes": numpy_helper.from_array(np.uint8([0, 7, 0]))}, "no mode 7"),
        ({"nodes_modes": numpy_helper.from_array(np.uint8([0, 6, 0]))}, "no set for node 1"),
        ({"n_targets": 0}, "can't have 0 targets"),
    ],
)
def test_bad_trees(changes, message):
    with pytest.raises(marquet.InvalidModel, match=f'TreeEnsemble "y": .*{message}'):
        load(chain(3, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "tree 0 has a cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "tree 0 has no node 5"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes 1"),
        ({"target_treeids": [0, 4]}, "there is no tree 4"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'no mode "BRANCH"'),
        ({"base_values": [1.0, 2.0]}, '"base_values" has 2 entries'),
        ({"post_transform": "EXP"}, '"EXP", which is none of'),
    ],
)
def test_bad_trees_of_the_old_form(changes, message):
    attributes = STUMP | votes("target", [0, 0], [1, 2], [1.0, 2.0]) | changes
    with pytest.raises(marquet.InvalidModel, match=message):
        load(ml_model("TreeEnsembleRegressor", normal(1, 1), n_targets=1, **attributes))


@pytest.mark.parametrize("weights", [[0.2, 0.7], [-0.2, 0.3]])
@pytest.mark.parametrize("ids", [[0, 0], [1, 1], [0, 1, 0, 1]])
def test_binary_tree_classifiers(ids, weights):
    leaves = sorted([1, 2] * (len(ids) // 2))
    attributes = STUMP | votes("class", ids, leaves, weights + weights[::-1] if len(ids) > 2 else weights)
    # With two base values, the peer ignores trees that vote for class 1 alone.
    bases = [None, [0.01]] + [[0.01, 0.03]] * (0 in ids)
    for base, transform in itertools.product(bases, TRANSFORMS[:3]):
        more = {"base_values": base, "post_transform": transform, "classlabels_strings": ["no", "yes"]}
        check("TreeEnsembleClassifier", f32([0], [0.5], [1]), **attributes, **more)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
def test_tree_classifiers_of_several_classes(transform):
    attributes = {"classlabels_int64s": [7, 3, 9], "post_transform": transform}
    for dtype in (np.float32, np.float64, np.int64):
        x = random_rows(generator(), 20, 4).astype(dtype)
        check("TreeEnsembleClassifier", x, 1e-3, **attributes, **Forest(5, 3, 4).old("class", 3, "bagged"))
    # A class without a vote has the score 0, but is never chosen.
    check(
        "TreeEnsembleClassifier",
        f32([0], [1]),
        **attributes,
        **STUMP,
        **votes("class", [1, 2], [1, 2], [-0.2, 0.7]),
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    for x, count in itertools.product((normal(9, 4), normal(4)), (1, 2, 3)):
        attributes = {
            "coefficients": floats(count, 4),
            "intercepts": floats(count),
            "post_transform": transform,
        }
        check("LinearRegressor", x, targets=count, **attributes)
        check("LinearClassifier", x, classlabels_ints=[5, 2, 8][: max(count, 2)], **attributes)
    check("LinearClassifier", i64([1, 2, 3, 4]), classlabels_strings=["a", "b", "c"], **attributes)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    x = normal(11, 5)
    for counts, transform in (([4, 3], "NONE"), ([4, 3], "LOGISTIC"), ([2, 0, 3, 2], "SOFTMAX")):
        pairs = len(counts) * (len(counts) - 1) // 2
        shared = {
            "kernel_type": kernel,
            "kernel_params": [0.25, 0.5, float(len(counts) + 1)],
            "support_vectors": floats(7, 5),
            "post_transform": transform,
        }
        for platt in ({}, {"prob_a": floats(pairs), "prob_b": floats(pairs)}):
            classes = {"vectors_per_class": counts, "classlabels_strings": list("abcd")[: len(counts)]}
            weights = {"coefficients": floats(len(counts) - 1, 7), "rho": floats(pairs)}
            check("SVMClassifier", x, 1e-4, **shared, **classes, **weights, **platt)
        one_class = int(transform == "LOGISTIC")
        check(
            "SVMRegressor",
            x,
            1e-4,
            n_supports=7,
            coefficients=floats(7),
            rho=[0.1],
            one_class=one_class,
            **shared,
        )


def test_machines_without_support_vectors():
    shared = {"kernel_params": [0.0, 0.0, 0.0], "rho": [0.1]}
    check("SVMRegressor", normal(9, 3), coefficients=floats(3), **shared)
    for weights in (normal(2, 3), abs(normal(2, 3)), normal(3, 3)):
        labels = [4, 6, 5][: len(weights)]
        check(
            "SVMClassifier",
            normal(40, 3),
            coefficients=weights.ravel().tolist(),
            classlabels_ints=labels,
            **shared,
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_of_close_points_far_from_the_origin(load_options, dtype):
    a, b = 1000 + normal(39, 7, dtype=dtype), 1000 + normal(45, 7, dtype=dtype)
    squares = ((a[:, None].astype(np.float64) - b) ** 2).sum(-1)
    for points, metric, expected in ((b, "euclidean", np.sqrt(squares)), (Fed(b), "sqeuclidean", squares)):
        proto, feeds = one_node("com.microsoft.CDist", [a, points], metric=metric)
        assert_same(load(proto, **load_options).run(feeds)["y"], expected.astype(dtype), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_scalers_and_selections(dtype):
    for shape in ((4,), (5, 4), (2, 4, 3)):
        x = (3 * normal(*shape)).astype(dtype)
        check("Scaler", x, 0, offset=floats(4), scale=floats(4))
        check("Scaler", x, 0, offset=[1.5], scale=[0.3])
        places = i64([2, 0], [1, 2])
        agrees(ml_model("ArrayFeatureExtractor", x, places), (x, places))
        agrees(ml_model("FeatureVectorizer", x, x, inputdimensions=[3, 14]), (x, x))
    for norm in ("MAX", "L1", "L2"):
        check("Normalizer", np.array([[1, -4, 2], [0, 0, 0], [-1, -2, -8], [0, -1, -2]], dtype), norm=norm)


def test_missing_values():
    x = f32([np.nan, 1, -2], [0, np.nan, 1])
    for mark, values in itertools.product((np.nan, 1.0), ([5.0], [5.0, 6.0, 7.0], [5.0, 6.0])):
        check("Imputer", x, replaced_value_float=mark, imputed_value_floats=values)
    check(
        "Imputer",
        i64([2**60, 2**60 + 1]),
        replaced_value_int64=2**60 + 1,
        imputed_value_int64s=[4, 2**61 + 1],
    )
    check("Normalizer", x, norm="MAX")
    check("Binarizer", f32(0.5, 0.6, -1), threshold=0.5)


def test_encoders():
    words, codes = np.array([["b", "z"], ["", "a"]], object), i64(7, 1, 0, 2)
    for x in (words, codes):
        check(
            "CategoryMapper", x, cats_strings=["a", "b", "a", ""], cats_int64s=[1, 7, 2, 1], default_int64=9
        )
        check("LabelEncoder", x, opset=1, classes_strings=["a", "b"], default_string="?")
    lists = {"strings": ["a", "b", "c"], "int64s": [1, 2, 7], "floats": [0.0, 2.0, 0.5]}
    inputs = {"strings": words, "int64s": codes, "floats": f32(-0.0, 0.5, 3, np.nan)}
    for keys, values, opset in itertools.product(lists, lists, (2, 4)):
        attributes = {f"keys_{keys}": lists[keys], f"values_{values}": lists[values]}
        check("LabelEncoder", inputs[keys], opset=opset, **attributes)
    check("OneHotEncoder", words, cats_strings=["a", "b", "a"])
    for x in (codes, f32(np.nan, 1.5, -0.5, 9), np.array([7.0])):
        check("OneHotEncoder", x, cats_int64s=[0, 7, 1])


def test_an_unknown_category_is_named():
    for x, attributes, name in (
        (np.array(["a", "z"], object), {"cats_strings": ["a"]}, '"z"'),
        (i64(3, 12), {"cats_int64s": [3]}, "12"),
    ):
        model = agrees(ml_model("OneHotEncoder", x, zeros=0, **attributes), x[:1])
        with pytest.raises(marquet.InvalidInput, match=f'"y": the category {name} is unknown'):
            model.run({"x0": x})


def map_type(keys, values):
    return helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))


def test_maps():
    for x in (normal(3, 2), normal(2)):
        check("ZipMap", x, classlabels_strings=["b", "a"])
        check("ZipMap", x, classlabels_int64s=[9, -1])
    by_name = map_type(TensorProto.STRING, TensorProto.FLOAT)
    agrees(
        ml_model("DictVectorizer", by_name, string_vocabulary=["b", "a", "c", "a"]),
        {"a": 1.5, "z": 2.0, "b": 3.0},
    )
    numbers = map_type(TensorProto.INT64, TensorProto.FLOAT)
    agrees(ml_model("DictVectorizer", numbers, int64_vocabulary=[5, 2]), {2: 1.5})
    texts = map_type(TensorProto.INT64, TensorProto.STRING)
    for to, form in itertools.product(("TO_FLOAT", "TO_INT64", "TO_STRING"), ("DENSE", "SPARSE")):
        agrees(ml_model("CastMap", numbers, cast_to=to, map_form=form, max_map=4), {3: 2.75, 0: -1.0, 8: 4.0})
    # The peer's Python package can't be given such a map.
    from_texts = load(ml_model("CastMap", texts, map_form="SPARSE", max_map=4))
    assert from_texts.run({"x0": {3: "2.5", 0: "-1", 8: "4"}})["y"].tolist() == [[-1, 0, 0, 2.5]]
    with pytest.raises(marquet.InvalidInput, match="negative key -2"):
        load(ml_model("CastMap", numbers, map_form="SPARSE")).run({"x0": {-2: 1.0}})


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": [1.0, 2.0]}, "is for 2 features, but the input has 3"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "targets": 0}, "don't make 0 rows"),
        ("LinearClassifier", {"coefficients": [1.0] * 3}, 'needs either attribute "classlabels_strings"'),
        ("SVMRegressor", {"n_supports": 2**40, "support_vectors": [1.0] * 3}, "don't make"),
        (
            "SVMClassifier",
            {"classlabels_ints": [0, 1], "vectors_per_class": [2, -1], "rho": [0.0]},
            "-1 support",
        ),
        ("Scaler", {"scale": [1.0, 2.0]}, '"scale" has 2 entries, but needs 3'),
        ("Imputer", {"imputed_value_int64s": [1]}, 'needs attribute "imputed_value_floats"'),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, "shape"),
        ("DictVectorizer", {"int64_vocabulary": [1]}, "must be a map"),
    ],
)
def test_attributes_that_do_not_fit(op, attributes, message):
    with pytest.raises(marquet.InvalidModel, match=f'{op} "y": .*{message}'):
        load(ml_model(op, normal(2, 3), **attributes))
