"""Strings, maps and tables with named columns, as the marquet program reads and gives them."""

import json

import numpy as np
import onnx
import pytest
from command_line import npy, saved
from numpy.testing import assert_array_equal
from table_models import GREETING, NUMBERED, PASSENGERS, VECTORIZED, ZIPPED, echoes

TABLE = 'age,notes,Home port,children\n22.5,"a, b",Cork,0\n,,"Le ""Havre""",3\n'
ROWS = {"out_age": [22.5, "nan"], "out_home_port": ["Cork", 'Le "Havre"'], "out_children": [0, 3]}


def values(cli, *arguments):
    return {one["name"]: one["values"] for one in cli.json("run", "model.onnx", *arguments)["outputs"]}


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.encode("utf-16"),
        "Passengers, by age\n\n" + TABLE.replace("\n,,", "\n\n,,,\n,,") + "\n\x1a",
        'sep=;\nCHILDREN;AGE;HOME_PORT;\n0,0;22,5;Cork;\n3;#N/A;Le "Havre";\n',
        '\tage\thome-port\tchildren\tnotes\n0\t2.25e1\tCork\tFALSE\t"two\nlines"\n'
        '1\tNA\t"Le ""Havre"""\t3\t"a" b',
        'age, home_port, children\n22.5, Cork, 0\nnan, "Le ""Havre""", 3\n',
    ],
)
def test_a_table_feeds_an_input_for_each_column(cli, content):
    cli.model(PASSENGERS)
    assert values(cli, "-i", cli.write("table.csv", content)) == ROWS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,", 'line 2, column "children" has nothing, and int64 has no way to mark a missing value'),
        ("1,a,0.5", 'column "children" has "0.5", which doesn\'t fit int64'),
        ("1e60,a,0", 'column "age" has "1e60", which doesn\'t fit float32'),
        ('1,"a\nb",0\nold,a,0', 'line 4, column "age" has "old" where a number should be'),
        ("1,5,a,0", 'line 2 has 4 cells, but the header has 3: a cell with "," in it needs quotes'),
        ("1,a,0\nTotal", "line 3 has 1 cell"),
        ('"1,234",a,0', "may mark decimals or thousands"),
        ('1,"a,0\n2,b,0', "line 2 opens a quote that is never closed"),
        ("1,Malm\xf6,0", "is not UTF-8"),
        ("", "no rows"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(cli, rows, message):
    table = cli.write("table.csv", f"age,home_port,children\n{rows}\n".encode("latin-1"))
    assert message in cli.error("run", cli.model(PASSENGERS), "-i", table)


def test_a_row_that_may_hold_totals_gets_a_note(cli):
    table = cli.write("table.csv", "name,age,home_port,children\nLee,1,a,2\nTotal,1,,2\n")
    assert "line 3 may hold its totals" in cli("run", cli.model(PASSENGERS), "-i", table).stderr


def test_missing_values_are_no_fault_to_compare(cli):
    graph = "g (float[N, 1] age) => (float[N, 1] y) { y = Log(age) }"
    assert cli.json("compare", cli.model(graph), "-i", cli.write("gap.csv", "age\n2\nNA\n"))["agree"]
    negative = cli.write("negative.csv", "age\n2\n-1\n")
    assert "NaN on both sides" in cli("compare", "model.onnx", "-i", negative, status=1).stdout


def test_columns_that_are_lacking_or_ambiguous_are_named(cli):
    cli.model(PASSENGERS)
    table = cli.write("table.csv", "age,port,children\n1,a,9007199254740993\n")
    assert 'no column for "home_port", only "age", "port", "children"' in cli.error(
        "run", "model.onnx", "-i", table
    )
    expected = {"out_age": [1], "out_home_port": ["b"], "out_children": [2**53 + 1]}
    assert values(cli, "-i", table, "--text", "b") == expected
    assert values(cli, "-i", table, "-i", "home_port=" + cli.write("ports.txt", "b")) == expected
    twice = cli.write("twice.csv", "age,home port,home-port,children\n1,a,b,2\n")
    assert 'could be column 2, "home port", or column 3' in cli.error("run", "model.onnx", "-i", twice)
    cli.model(echoes(Temp___C_="float[N, 1]", _2ème="float[N, 1]"))
    table = cli.write("table.csv", "2ÈME,Temp (°C)\n1,2\n")
    assert values(cli, "-i", table) == {"out_Temp___C_": [2], "out__2ème": [1]}


WORDS = ["x", " café, 1", "猫"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\r\n".join(WORDS) + "\r\n\r\n"),
        ("list.json", json.dumps(WORDS)),
        ("table.csv", 'id,X\n1,x\n2," café, 1"\n3,猫\n'),
        ("column.csv", "x\n" + "\n".join(WORDS)),
        ("u.npy", npy(np.array(WORDS))),
        ("swapped.npy", npy(np.array(WORDS, ">U12"))),
        ("s.npz", saved(np.savez, x=np.array([word.encode() for word in WORDS]))),
        ("tensor.pb", onnx.numpy_helper.from_array(np.array(WORDS, object)).SerializeToString()),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_strings_come_from_files(cli, name, content):
    cli.model(GREETING)
    assert cli.result("-i", cli.write(name, content)).tolist() == [word + "!" for word in WORDS]


def test_strings_come_from_the_command_and_from_raw_bytes(cli):
    cli.model(GREETING)
    assert '"a=b!" "\\x1b!"' in cli("run", "model.onnx", "--text", "a=b", "--text", "x=\x1b").stdout
    result = cli.result("-i", cli.write("any.bin", b"\xff\0\n"))
    assert result[0].encode(errors="surrogateescape") == b"\xff\0\n!"
    assert cli.result("-i", cli.write("again.npy", npy(result))).tolist() == [result[0] + "!"]


def test_a_matrix_of_strings_needs_to_be_told_of_a_header(cli):
    cli.model(echoes(x="string[N, 2]"))
    table = cli.write("table.csv", "left;right\na;b\nc;d\n")
    assert "--skip-rows 1" in cli.error("run", "model.onnx", "-i", table)
    assert values(cli, "-i", table, "--skip-rows", 1) == {"out_x": list("abcd")}
    in_columns = npy(np.asfortranarray([["a", "b"], ["c", "d"]]))
    assert values(cli, "-i", cli.write("f.npy", in_columns)) == {"out_x": list("abcd")}


RAW_STRINGS = onnx.TensorProto(dims=[1], data_type=onnx.TensorProto.STRING, raw_data=b"\1" * 16)


@pytest.mark.parametrize(
    ("proto", "name", "content", "message"),
    [
        (GREETING, "x.npy", npy(np.ones(2)), "it holds float64, but the input takes strings"),
        (GREETING, "x.npy", npy(np.array(["a"], object)), "astype(str)"),
        (GREETING, "x.npy", npy(np.array(["a", "b"]))[:-1], "7 bytes of data"),
        (GREETING, "x.pb", RAW_STRINGS.SerializeToString(), "it has 0 strings"),
        (GREETING, "x.json", '["a", 1]', "item 2 is none"),
        (GREETING, "x.json", "[" * 100_000, "nested too deeply"),
        (GREETING, "x.json", '["a"', "it is not JSON"),
        (
            echoes(x="float[N]"),
            "x.npy",
            npy(np.array(["1"])),
            "it holds strings, but the input takes float32",
        ),
        (VECTORIZED, "x.json", '{"a": "b"}', 'the value of "a" is not a number'),
        (VECTORIZED, "x.npy", npy(np.ones(3)), "a JSON object"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_of_the_wrong_kind_is_refused(cli, proto, name, content, message):
    assert message in cli.error("run", cli.model(proto), "-i", cli.write(name, content))


def test_maps_come_from_json_and_are_printed_and_saved(cli):
    cli.model(VECTORIZED)
    assert_array_equal(cli.result("-i", cli.write("x.json", '{"c": 2.5, "a": 1}')), [[1, 0, 2.5]])
    scores = cli.write("x.csv", "0.25,0.75\n1,0\n")
    cli.model(NUMBERED)
    assert values(cli, "-i", scores) == {"y": [{"7": 0.25, "-1": 0.75}, {"7": 1, "-1": 0}]}
    cli.model(ZIPPED)
    assert '{"cat": 0.25, "dog": 0.75}' in cli("run", "model.onnx", "-i", scores).stdout
    assert_array_equal(cli.result("-i", scores), [[0.25, 0.75], [1, 0]])
    assert np.load(cli.folder / "out/y.keys.npy").tolist() == ["cat", "dog"]
    top = cli.json("run", "model.onnx", "-i", scores, "--top", 1)["outputs"][0]["top"]
    assert [row[0]["label"] for row in top] == ["dog", "cat"]


@pytest.mark.parametrize("proto", [PASSENGERS, GREETING, ZIPPED, VECTORIZED], ids=range(4))
def test_every_command_takes_such_models(cli, proto):
    cli.model(proto)
    report = cli.json("inspect", "model.onnx")
    assert report["unsupported"] == []
    assert {"string", "map"} & {port["dtype"] for port in report["inputs"] + report["outputs"]}
    assert cli.json("bench", "model.onnx", "--runs", 2, "--profile")["runs"] == 2
    assert cli.json("compare", "model.onnx")["agree"]
    assert "nodes" in cli.json("explain", "model.onnx")
    assert len(cli.json("run", "model.onnx", "--zeros")["outputs"]) == len(proto.graph.output)
