"""Strings, maps and tables as Python takes and gives them."""

import copy
import decimal
import pickle

import marquet
import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from onnx_models import load, peer_session
from table_models import GREETING, NUMBERED, PASSENGERS, VECTORIZED, ZIPPED, echoes

WORDS = ["", "café", "猫"]
COLUMNS = {"age": [22.5, np.nan], "home_port": ["Cork", ""], "children": [0, 3]}


def plain(outputs):
    """With NaN as None, so that results compare equal."""
    return {
        name.removeprefix("out_"): [None if item != item else item for item in array.ravel().tolist()]
        for name, array in outputs.items()
    }


def through(kind, column):
    return plain(load(echoes(x=f"{kind}[N, 1]")).run({"x": column}))["x"]


@pytest.mark.parametrize(
    "given",
    [
        WORDS,
        [word.encode() for word in WORDS],
        np.array(WORDS, object),
        np.array(WORDS),
        np.array(WORDS).astype(">U4"),
        np.array([word.encode() for word in WORDS]),
        np.array(WORDS, np.dtypes.StringDType()),
        np.array(WORDS[::-1], object)[::-1],
        pd.Series(WORDS),
    ],
)
def test_strings_come_in_any_form_and_go_out_as_objects(given):
    result = load(GREETING).run({"x": given})["y"]
    assert result.dtype == object
    assert [type(text) for text in result] == [str] * 3
    assert_array_equal(result, peer_session(GREETING).run(None, {"x": np.array(WORDS, object)})[0])


def test_any_bytes_survive_a_round_trip():
    model = load(echoes(x="string[2, 1]"))
    once = model.run({"x": [[b"\xff\xfe"], ["a\0"]]})["out_x"]
    twice = model.run({"x": once})["out_x"]
    assert [text.encode(errors="surrogateescape") for text in twice[:, 0]] == [b"\xff\xfe", b"a\0"]
    assert load(echoes(x="string")).run({"x": "one"})["out_x"].item() == "one"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([["a", None]], r'"x" must hold str or bytes, but has None at \[0, 1\]'),
        (np.array([["a", 1.5]], object), "type float at"),
        ([["a", "\ud800"]], "lone surrogate"),
        ([["a", "b"], ["c"]], "type list"),
        (np.zeros((1, 2), np.float32), "takes string, not float32"),
    ],
)
def test_what_is_no_string_is_refused(given, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        load(echoes(x="string[N, 2]")).run({"x": given})


def test_strings_are_neither_numbers_nor_buffers():
    with pytest.raises(marquet.InvalidInput, match="<U1, but the model takes float32"):
        load(echoes(x="float[N]")).run({"x": ["1"]})
    model = load(GREETING)
    with pytest.raises(marquet.InvalidInput, match="can't be written"):
        model.run({"x": ["a"]}, out={"y": np.empty(1, object)})
    with pytest.raises(marquet.Error, match="string"):
        model.allocate("x", (1,))
    with open(__file__) as file, pytest.raises(marquet.InvalidInput, match="string"):
        marquet.from_descriptor(file.fileno(), str, (1,))


def test_submit_copies_strings_and_takes_tables():
    words = np.array(["a", "b"], object)
    future = load(GREETING).submit({"x": words})
    words[:] = None
    assert future.result()["y"].tolist() == ["a!", "b!"]
    model = load(PASSENGERS)
    assert plain(model.context().submit(pd.DataFrame(COLUMNS)).result()) == plain(model.run(COLUMNS))
    assert "no column" in str(model.submit(pd.DataFrame({"age": [1]})).exception())


def test_a_builder_and_the_onnx_backend_take_strings():
    builder = marquet.Builder()
    builder.output(
        "y", builder.op("StringConcat", [builder.input("x", str, (None,)), builder.constant("?\0")])
    )
    model = marquet.load(builder)
    for same in (model, copy.copy(model), pickle.loads(pickle.dumps(model))):
        assert same.run({"x": ["a"]})["y"].tolist() == ["a?\0"]
    node = onnx.helper.make_node("StringConcat", ["a", "b"], ["y"])
    assert marquet.onnx_backend.run_node(node, [np.array(["a"]), np.array([b"b"])])[0].tolist() == ["ab"]
    assert marquet.onnx_backend.prepare(PASSENGERS).run(pd.DataFrame(COLUMNS))[2].tolist() == [0, 3]


@pytest.mark.parametrize("proto", [ZIPPED, NUMBERED])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_zip_map_gives_a_list_of_dicts(proto, rows):
    feeds = {"x": np.arange(rows * 2, dtype=np.float32).reshape(rows, 2) / 3}
    result = load(proto).run(feeds)["y"]
    assert result == peer_session(proto).run(None, feeds)[0]
    assert all(type(value) is float for row in result for value in row.values())


def test_a_map_input_is_a_dict():
    model = load(VECTORIZED)
    feeds = {"x": {"c": 2.5, "a": 1.0}}
    assert_array_equal(model.run(feeds)["y"], peer_session(VECTORIZED).run(None, feeds)[0])
    assert_array_equal(model.run({"x": {}})["y"], [[0, 0, 0]])
    for given, message in [
        ({1: 2}, "has the key 1"),
        ({"a": "b"}, "has the value 'b'"),
        (3, "must be a dict"),
    ]:
        with pytest.raises(marquet.InvalidInput, match=message):
            model.run({"x": given})


def test_tensor_infos_tell_strings_from_maps():
    text, pairs = load(GREETING).inputs[0], load(VECTORIZED).inputs[0]
    assert (text.kind, text.dtype, text.key_dtype) == ("tensor", object, None)
    assert (pairs.kind, pairs.key_dtype, pairs.item_dtype) == ("map", object, np.float32)
    assert load(NUMBERED).outputs[0].key_dtype == np.int64


TABLES = {
    "dict of lists": lambda columns: columns,
    "dict of arrays": lambda columns: {name: np.array(column) for name, column in columns.items()},
    "dict of series": lambda columns: dict(pd.DataFrame(columns).items()),
    "pandas": lambda columns: pd.DataFrame(columns, index=[5, 2]),
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda columns: pd.DataFrame(columns).astype("category"),
    "records": lambda columns: pd.DataFrame(columns).to_records(),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow dictionaries": lambda columns: pa.Table.from_pandas(pd.DataFrame(columns).astype("category")),
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_a_table_feeds_an_input_for_each_column(make):
    model = load(PASSENGERS)
    table = make(
        {"children": [0.0, 3.0], "notes": ["a", "b"], "Home port": ["Cork", ""], "age": [22.5, None]}
    )
    outputs = model.run(table)
    assert plain(outputs) == {"age": [22.5, None], "home_port": ["Cork", ""], "children": [0, 3]}
    assert [array.shape for array in outputs.values()] == [(2, 1), (2, 1), (2,)]
    for name, known in [("children", 1), ("home_port", "Cork")]:
        with pytest.raises(marquet.InvalidInput, match=f'column "{name}" has no value in row 1'):
            model.run(make(COLUMNS | {name: [known, None]}))


@pytest.mark.parametrize(
    ("kind", "column", "expected"),
    [
        ("float", np.array([0.1, np.inf]), [float(np.float32(0.1)), np.inf]),
        ("float", [True, 2, decimal.Decimal("0.5"), pd.NA], [1, 2, 0.5, None]),
        ("float", np.ma.masked_equal([1, -9], -9), [1, None]),
        ("int64", np.array([2**63 - 1], np.uint64), [2**63 - 1]),
        ("int64", np.array([2**53 + 1, 2.0], object), [2**53 + 1, 2]),
        ("bool", [0, 1], [False, True]),
        ("string", np.array([3, -1]), ["3", "-1"]),
        ("string", ["a", 3], ["a", "3"]),
        ("string", [], []),
    ],
)
def test_columns_are_converted_where_they_keep_their_meaning(kind, column, expected):
    assert through(kind, column) == expected


@pytest.mark.parametrize(
    ("kind", "column", "shown"),
    [
        ("float", np.array([1, 1e300]), "1e\\+300"),
        ("float", [1, "2"], "'2'"),
        ("float", np.array(["NaT", "2024-01-02"], "M8[D]"), ".*2024-01-02.*"),
        ("int64", np.array([1, 0.5]), "0.5"),
        ("int64", np.array([1, 2**63], np.uint64), str(2**63)),
        ("int64", [1, 2**70], str(2**70)),
        ("uint64", np.array([1, -1]), "-1"),
        ("int8", np.array([1, 300]), "300"),
        ("bool", [1, 2], "2"),
        ("string", ["a", 1.5], "1.5"),
    ],
)
def test_a_value_that_would_change_is_refused_with_its_row(kind, column, shown):
    with pytest.raises(marquet.InvalidInput, match=f'column "x" has {shown} in row 1, but input "x" takes'):
        through(kind, column)


def test_names_match_as_exporters_spell_them_unless_that_leaves_a_choice():
    model = load(echoes(Temp___C_="float[N, 1]", _2nd="float[N, 1]", a_b="float[N, 1]"))
    table = {"Temp (°C)": [1], "2nd": [2], "a b": [3]}
    assert plain(model.run(table)) == {"Temp___C_": [1], "_2nd": [2], "a_b": [3]}
    assert plain(model.run(table | {"a_b": [4]}))["a_b"] == [4]
    with pytest.raises(marquet.InvalidInput, match='"a_b" could be any of the columns "a b", "a-b"'):
        model.run(table | {"a-b": [4]})
    with pytest.raises(
        marquet.InvalidInput, match='no column for the inputs "_2nd", "a_b": its columns are "Temp'
    ):
        model.run({"Temp (°C)": [1]})
    with pytest.raises(marquet.InvalidInput, match='"2nd" has 2 rows, but "Temp .°C." has 1'):
        model.run(table | {"2nd": [1, 2]})
    with pytest.raises(marquet.InvalidInput, match='column "XY" could be for any of the inputs'):
        load(echoes(xy="float[N, 1]", Xy="float[N, 1]")).run({"XY": [1]})


def test_a_column_may_be_named_as_an_attribute_of_tables_is():
    table = pd.DataFrame({"column_names": [1], "type": [2]}, index=["type"])
    assert plain(load(echoes(type="int64[N]")).run(table)) == {"type": [2]}


def test_one_matrix_takes_all_columns_in_order():
    model = load(echoes(x="float[N, 2]"))
    assert_array_equal(model.run(pd.DataFrame({"b": [1, 2], "a": [0.5, 4]}))["out_x"], [[1, 0.5], [2, 4]])
    with pytest.raises(marquet.InvalidInput, match="takes 2 columns.* has 3"):
        model.run(pd.DataFrame(COLUMNS))
    with pytest.raises(marquet.InvalidInput, match='"a" has shape .* a column of a table can\'t feed it'):
        load(echoes(a="float[N, 2]", b="float[N]")).run(pd.DataFrame({"a": [1], "b": [2]}))


def test_a_dict_of_tensors_stays_strict():
    for proto, feeds in [
        (echoes(x="float[N]"), {"x": np.zeros(2)}),
        (echoes(x="float[N, 1]"), {"x": np.zeros((2, 1))}),
        (echoes(x="float[2]", z="float[2]"), {"x": np.zeros(2), "z": np.zeros(2)}),
    ]:
        with pytest.raises(marquet.InvalidInput, match="float64"):
            load(proto).run(feeds)
