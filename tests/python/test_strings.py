"""Strings and maps in the engine, and the operators on text."""

import gc
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import Fed, i64, info, load, model, node, one_node, peer_session, run
from string_models import LOCALE, MASK, OTHER, PROSE, X, all_models, numbered, texts

STRING = TensorProto.STRING
TOKENIZER = {"mark": 0, "mincharnum": 1, "pad_value": ""}
POOL = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 0,
    "ngram_counts": [0, 1],
    "ngram_indexes": [0, 1],
    "pool_int64s": [1, 1, 1],
}


def assert_same(actual, expected):
    if isinstance(expected, list):
        for item, expected_item in zip(actual, expected, strict=True):
            assert_same(item, expected_item)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("fixed", "opened"),
    [pytest.param(a, b, id=a[0]) for a, b in zip(all_models(), all_models(open_sizes=True), strict=True)],
)
def test_agrees_with_onnx_runtime(fixed, opened):
    _, proto, feeds = fixed
    expected = peer_session(proto).run(None, feeds)
    loaded = load(proto)
    assert_same(list(loaded.run(feeds).values()), expected)
    assert_same(run(opened[1], feeds, backends=["reference"]), expected)
    for declared, result in zip(loaded.outputs, expected, strict=True):
        if not isinstance(result, list) and declared.shape is not None:
            assert all(
                size in (found, None) for size, found in zip(declared.shape, result.shape, strict=True)
            )


# ONNX Runtime has no kernel for these, or in Gather copies only the first string of each slice.
@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("Gather", [X, Fed(i64(-1, 0, 0))], {"axis": 1}, X[:, [-1, 0, 0]]),
        ("Pad", [X, i64(0, 1, 0, 0, 0, 2)], {}, np.pad(X, [(0, 0), (1, 0), (0, 2)], constant_values="")),
        (
            "Pad",
            [X[0], i64(0, 1, 1, 0), Fed(texts("-"))],
            {},
            np.pad(X[0], [(0, 1), (1, 0)], constant_values="-"),
        ),
        ("Pad", [X[0], i64(0, 2, 0, 3)], {"mode": "reflect"}, np.pad(X[0], [(0, 0), (2, 3)], "reflect")),
        ("Trilu", [X[0]], {}, np.where(np.triu(np.ones((3, 4), bool)), X[0], "")),
        ("Concat", [X[0, 0], *X[1]] * 300, {"axis": 0}, np.concatenate([X[0, 0], *X[1]] * 300)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_moves_as_numpy_does(op, operands, attributes, expected):
    assert_same(run(*one_node(op, operands, **attributes)), [expected])


def test_shapes_of_strings_are_known_at_load():
    nodes = [
        node("Transpose", "x", "t"),
        node("Concat", "t t", "y", axis=0),
        node("Shape", "k", "s"),
        node("Reshape", "v s", "z"),
    ]
    x = helper.make_tensor_value_info("x", STRING, ["rows", 3])
    loaded = load(model(nodes, [x, info("k", X), info("v", np.zeros(24, np.float32))], "y z"))
    assert [tuple(output.shape) for output in loaded.outputs] == [(6, None), X.shape]


@pytest.mark.parametrize("action", ["LOWER", "UPPER"])
def test_each_letter_changes_case_as_in_onnx_runtime(action):
    codes = itertools.chain(range(1, 0x3000), range(0xA000, 0xAC00), range(0x10400, 0x10D00))
    proto, feeds = one_node(
        "StringNormalizer", [texts(*map(chr, codes))], case_change_action=action, locale=LOCALE
    )
    assert_same(run(proto, feeds), peer_session(proto).run(None, feeds))


@pytest.mark.parametrize(("action", "expected"), [("LOWER", "ıi ıi é"), ("UPPER", "Iİ Iİ É")])
def test_turkish_keeps_the_dot_of_i(action, expected):
    proto, feeds = one_node("StringNormalizer", [texts("Iİ ıi É")], case_change_action=action, locale="tr_TR")
    assert run(proto, feeds)[0].tolist() == [expected]


def encoder(x, keys, values, default, **options):
    builder = marquet.Builder()
    given = builder.input("x", "string" if x.dtype == object else x.dtype, [None])
    table = [builder.constant(array) for array in (keys, values, default)]
    builder.output("y", builder.op("LabelEncoder", [given, *table]))
    return marquet.load(builder, **options).run({"x": x})["y"]


@pytest.mark.parametrize(
    "keys",
    [
        texts(*("k" * length + end for length in range(40) for end in ("", "a", "b"))),
        np.arange(-50, 50, 3),
        i64(-(2**63), 2**63 - 1, 0, 2**40, -7),
        np.uint64([0, 2**64 - 1, 2**63, 5]),
        np.int8([-128, 127, 3]),
        np.float32([0.5, np.nan, 0, -np.inf, 1e-40]),
        np.float64([0.1, np.nan, -0.0, 5e-324]),
        i64(),
    ],
    ids=lambda keys: f"{keys.dtype}-{keys.size}",
)
@pytest.mark.parametrize("dtype", [object, np.float32, np.int16])
def test_label_encoder_finds_the_first_equal_key(keys, dtype):
    strangers = keys + "x" if keys.dtype == object else np.array([1, 2, 100], keys.dtype)
    queries = np.concatenate([keys, strangers, -keys if keys.dtype.kind == "f" else keys])
    keys = np.concatenate([keys, keys[:2]])
    places = [
        next((i for i, key in enumerate(keys) if key == x or (key != key and x != x)), -1) for x in queries
    ]
    values = numbered(keys.size + 1) if dtype is object else np.arange(keys.size + 1, dtype=dtype)
    picks = np.random.default_rng(0).integers(0, queries.size, 20000)
    assert_same(encoder(queries[picks], keys, values[:-1], values[-1:], threads=2), values[places][picks])


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "message"),
    [
        ("Relu", [X], {}, marquet.Unsupported, "holds strings"),
        ("Add", [X, X], {}, marquet.Unsupported, "holds strings"),
        ("NonZero", [X], {}, marquet.Unsupported, "holds strings"),
        ("TopK", [X, i64(1)], {"outputs": "y i"}, marquet.Unsupported, "holds strings"),
        ("BitCast", [X], {"to": TensorProto.INT64}, marquet.Unsupported, "holds strings"),
        ("BitCast", [i64(1, 2)], {"to": STRING}, marquet.InvalidModel, "differ in width"),
        ("Gather", [X, texts("0")], {}, marquet.Unsupported, "holds strings"),
        ("Reshape", [MASK, texts("0")], {}, marquet.Unsupported, "holds strings"),
        ("ScatterND", [X, [[0]], X[:1]], {"reduction": "add"}, marquet.Unsupported, "holds strings"),
        ("EyeLike", [MASK], {"dtype": STRING}, marquet.Unsupported, "string"),
        ("RandomUniformLike", [MASK], {"dtype": STRING}, marquet.Error, "string"),
        (
            "Concat",
            [texts("a"), i64(1 << 38)],
            {"axis": 0},
            marquet.InvalidModel,
            "must hold strings, not int64",
        ),
        ("Where", [MASK, i64(1), texts("a")], {}, marquet.InvalidModel, "must hold strings, not int64"),
        ("StringConcat", [X, i64(1)], {}, marquet.InvalidModel, "must hold strings, not int64"),
        ("StringNormalizer", [X[0]], {}, marquet.InvalidModel, "a vector or one row"),
        ("StringNormalizer", [PROSE], {"case_change_action": "TITLE"}, marquet.InvalidModel, "TITLE"),
        ("StringNormalizer", [PROSE], {"stopwords": [b"\xff"]}, marquet.InvalidModel, "stop words.*UTF-8"),
        ("RegexFullMatch", [X], {"pattern": "(a"}, marquet.InvalidModel, "not a valid regular expression"),
        ("com.microsoft.Tokenizer", [PROSE], TOKENIZER, marquet.InvalidModel, "separators or a tokenexp"),
        ("com.microsoft.MurmurHash3", [MASK], {}, marquet.InvalidModel, "holds bool"),
        ("TfIdfVectorizer", [PROSE], POOL, marquet.InvalidModel, "must hold integers"),
        *[
            ("TfIdfVectorizer", [i64(1)], POOL | change, marquet.InvalidModel, message)
            for change, message in [
                ({"ngram_counts": [0, 2], "pool_int64s": [1, 2, 1]}, "2-grams can't lie"),
                ({"ngram_counts": [0, 9]}, "1-grams can't lie"),
                ({"ngram_counts": [0]}, "ngram_counts has 1"),
                ({"ngram_indexes": [0]}, "more n-grams"),
                ({"ngram_indexes": [3, -1]}, "holds -1"),
                ({"ngram_counts": [0, 3], "ngram_indexes": [0, 1, 2]}, "twice"),
                ({"weights": [1.0]}, "differ in length"),
                ({"min_gram_length": 0}, "from 0 to 2"),
            ]
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_node_is_refused_at_load(op, operands, attributes, error, message, capfd):
    proto, _ = one_node(op, operands, **attributes)
    with pytest.raises(error, match=f'"y": .*{message}'):
        load(proto)
    assert capfd.readouterr() == ("", "")


BROKEN = texts(b"fine", b"caf\xc3")


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Cast", [texts("1", "one")], {"to": TensorProto.FLOAT}, '"one" can\'t be cast to float32'),
        ("Cast", [texts("--1")], {"to": TensorProto.INT32}, "not a number"),
        ("Cast", [texts("")], {"to": TensorProto.INT32}, "not a number"),
        ("Cast", [texts(str(2**63))], {"to": TensorProto.INT64}, "out of range"),
        ("Gather", [X, Fed(i64(2))], {}, "index 2"),
        ("Reshape", [X, Fed(i64(5, 5))], {}, "can't take the shape"),
        ("Concat", [X, Fed(X[:, :1])], {"axis": 0}, "2x1x4"),
        ("Equal", [X, Fed(X[..., :2])], {}, "broadcast"),
        ("StringConcat", [X, Fed(X[..., :2])], {}, "broadcast"),
        ("StringNormalizer", [BROKEN], {}, "string 1 is not valid UTF-8 at byte 3"),
        ("com.microsoft.Tokenizer", [BROKEN], {"tokenexp": ".", **TOKENIZER}, "string 1 is not valid UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_node(op, operands, attributes, message):
    proto, feeds = one_node(op, operands, open_sizes=True, **attributes)
    with pytest.raises(marquet.InvalidInput, match=f'^[^"]*"y": (?!.*"y").*{message}'):
        load(proto).run(feeds)


@pytest.mark.parametrize(
    "fields",
    [
        {"raw_data": bytes(range(16))},
        {"int64_data": [8, 8]},
        {"data_location": TensorProto.EXTERNAL, "external_data": [{"key": "location", "value": "data"}]},
        {},
        {"string_data": [b"a", b"b"]},
    ],
    ids=lambda fields: next(iter(fields), "nothing"),
)
def test_a_files_bytes_are_not_taken_for_strings(fields, tmp_path):
    proto = model([node("Identity", "t", "y")], [], "y")
    proto.graph.initializer.append(TensorProto(name="t", data_type=STRING, dims=[1], **fields))
    (tmp_path / "data").write_bytes(bytes(range(16)))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(marquet.InvalidModel, match=r'tensor "t": .*(string_data|lists \d strings)'):
        marquet.load(tmp_path / "model.onnx")


def test_no_buffer_holds_strings():
    proto, feeds = one_node("Transpose", [X])
    loaded = load(proto)
    with pytest.raises(marquet.InvalidInput, match="no buffer can hold"):
        loaded.allocate("x0")
    with pytest.raises(marquet.InvalidInput):
        loaded.run(feeds, out={"y": np.empty(X.T.shape, object)})
    with os.fdopen(os.memfd_create("strings"), "r+b") as file:
        file.truncate(4096)
        with pytest.raises(marquet.InvalidInput, match="can't hold strings"):
            marquet.from_descriptor(file.fileno(), "string", X.shape)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Tile", [texts("x" * 10_000), i64(1000)], {}),
        ("StringConcat", [texts("x" * 10_000), numbered(1000)], {}),
        ("StringSplit", [texts("x " * 1000, *[""] * 1000)], {}),
    ],
    ids=["Tile", "StringConcat", "StringSplit"],
)
def test_characters_count_towards_the_memory_limit(op, operands, attributes):
    proto, feeds = one_node(op, operands, **attributes)
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        run(proto, feeds, limits={"memory_bytes": 1 << 20})


def test_characters_count_towards_the_limit_on_folding():
    nodes = [node("StringConcat", f"x{i} x", f"x{i + 1}") for i in range(100)]
    proto = model(nodes, [], "x100", {"x": texts("x" * 1000), "x0": texts("")})
    assert run(proto, {})[0].tolist() == ["x" * 100_000]
    with pytest.raises(marquet.LimitExceeded, match="folded_bytes"):
        load(proto, limits={"folded_bytes": 1 << 20})


def test_a_search_for_ngrams_can_time_out():
    proto, feeds = one_node(
        "TfIdfVectorizer", [np.ones((2, 10**6), np.int64)], **POOL | {"max_skip_count": 10**9}
    )
    with pytest.raises(marquet.Cancelled):
        load(proto).run(feeds, timeout=0.02)


def test_rows_of_ngrams_are_shared_among_threads():
    proto, feeds = one_node("TfIdfVectorizer", [np.random.default_rng(0).integers(0, 3, (3000, 20))], **POOL)
    assert_same(run(proto, feeds, threads=2), peer_session(proto).run(None, feeds))


def test_a_submitted_run_has_its_own_strings():
    loaded = load(one_node("StringConcat", [X, OTHER])[0])
    futures = [loaded.submit({"x0": numbered(2, 3, 4, stem=str(i))}) for i in range(20)]
    gc.collect()
    for i, future in enumerate(futures):
        assert_same(future.result()["y"], numbered(2, 3, 4, stem=str(i)) + OTHER)


def test_callers_share_a_pattern():
    proto, feeds = one_node(
        "com.microsoft.Tokenizer", [np.tile(PROSE, 200)], tokenexp=r"\pL{2,}", **TOKENIZER
    )
    loaded, expected = load(proto), peer_session(proto).run(None, feeds)[0]
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(loaded.run, [feeds] * 8):
            assert_same(outputs["y"], expected)


def test_fed_strings_override_an_initialiser():
    loaded = load(model([node("Equal", "x k", "y")], {"x": X, "k": X}, "y", {"k": X}))
    assert loaded.run({"x": X})["y"].all()
    assert not loaded.run({"x": X, "k": OTHER})["y"].any()


def test_strings_stay_on_the_host_beside_a_plugin():
    nodes = [
        node("Cast", "x", "a", to=TensorProto.FLOAT),
        node("Relu", "a", "b"),
        node("Cast", "b", "y", to=STRING),
    ]
    feeds = {"x": texts("-1", "2.5")}
    loaded = load(model(nodes, feeds, "y"), backends=["sample", "cpu"])
    assert loaded.run(feeds)["y"].tolist() == ["0", "2.5"]
    assert "strings" in str(loaded.explain())
    assert len(loaded.profile(feeds)) >= 3


def test_a_map_passes_through_and_is_checked():
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    given = helper.make_value_info("x", helper.make_map_type_proto(STRING, values))
    loaded = load(model([node("Identity", "x", "y")], [given], "y"))
    assert loaded.run({"x": {"é": 1.5, "": -2}})["y"] == {"é": 1.5, "": -2}
    with pytest.raises(marquet.InvalidModel, match="must be a tensor, not map from string to float32"):
        load(model([node("Relu", "x", "y")], [given], "y"))
    nested = helper.make_value_info("x", helper.make_map_type_proto(STRING, given.type))
    with pytest.raises(marquet.Unsupported, match='input "x": the nested container type'):
        load(model([node("Identity", "x", "y")], [nested], "y"))
