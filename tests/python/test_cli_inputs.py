"""The files that `marquet run` reads, other than pictures."""

import io
import struct
import zipfile
from unittest import mock

import marquet
import ml_dtypes
import numpy as np
import onnx
import pytest
from command_line import npy, saved
from numpy.testing import assert_allclose, assert_array_equal
from small_models import ADD_ONE, echo

from bench import tflite_writer as tflite

X = np.float32([[1.5, -2, 3], [4, 0.25, 6]])
SUBTRACT = "g (float[3] a, float[3] b) => (float[3] y) { y = Sub(a, b) }"


def zipped(name="x.npy", method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("notes.txt", "not an array")
        archive.writestr(name, npy(X))
    return buffer.getvalue()


def with_zip64(limit):
    """Lowers one of the limits past which an archive takes zip64's form."""
    with mock.patch.object(zipfile, limit, 0):
        return zipped()


def with_directory_field(offset, value):
    """Overwrites four bytes of the array's record in the directory."""
    content = bytearray(zipped())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + offset, value)
    return bytes(content)


FILES = {
    "plain.npy": npy(X),
    "fortran.npy": npy(np.asfortranarray(X)),
    "big_endian_double.npy": npy(X.astype(">f8")),
    "half.npy": npy(X.astype(np.float16)),
    "flat.npy": npy(X.ravel()),
    "version_2.npy": saved(np.lib.format.write_array, X, (2, 0)),
    "misnamed.dat": npy(X),
    "named.npz": saved(np.savez, other=X + 1, x=X),
    "compressed.npz": saved(np.savez_compressed, X),
    "zip64_directory.npz": with_zip64("ZIP_FILECOUNT_LIMIT"),
    "raw_data.pb": onnx.numpy_helper.from_array(X).SerializeToString(),
    "float_data.pb": onnx.helper.make_tensor("x", onnx.TensorProto.FLOAT, X.shape, X).SerializeToString(),
    "bfloat16.pb": onnx.helper.make_tensor("t", onnx.TensorProto.BFLOAT16, X.shape, X).SerializeToString(),
    "bytes.bin": X.tobytes(),
    "savetxt.txt": saved(np.savetxt, X, header="made by NumPy"),
    "wrapped.txt": "1.5 -2 3 4\n.25 +6",
    "column.txt": "1.5\n-2\n3\n4\n0.25\n6\n\n",
    "excel.csv": '\ufeffSamples 2024,,\r\n,,\r\na,b,c\r\n"1.5",-2,3\r\n4,2.5E-01,6\r\n,,\r\n',
    "pandas_index.csv": ",0,1,2\n7,1.5,-2.0,3.0\n2,4.0,0.25,6.0\n",
    "r.csv": '"","a","b","c"\n"first",1.5,-2,3\n"second",4,0.25,6\n',
    "margin.csv": ",a,b,c\n,1.5,-2,3\n,4,0.25,6\n",
    "german.CSV": "sep=;\n1,5;\u22122;3\n4;0,25;6\n",
    "semicolons.csv": "1.500;-2.000;3.000\n4.000;0.250;6.000\n",
    "unicode.txt": "1.5\t-2\t3\r\n4\t0.25\t6\r\n".encode("utf-16"),
    "lists.json": "[[1.5, -2, 3],\n [4, 0.25, 6]]\n",
}


@pytest.mark.parametrize("name", FILES)
def test_each_form_of_a_file_gives_the_same_tensor(cli, name):
    cli.model(echo("float", [1, 2, 3]))
    assert_array_equal(cli.result("-i", cli.write(name, FILES[name])), X[None], strict=True)


def test_zip64_sizes_are_read_or_blamed_on_an_old_minizip(cli):
    cli.model(echo("float", [2, 3]))
    file = cli.write("x.npz", with_zip64("ZIP64_LIMIT"))
    try:
        result = cli.result("-i", file)
    except AssertionError as failure:
        assert "minizip is too old" in str(failure)
    else:
        assert_array_equal(result, X)


BAD_FILES = {
    "empty.npy": (b"", "empty"),
    "cut.npy": (npy(X)[:-1], "23 bytes"),
    "cut_header.npy": (npy(X)[:30], "cut off"),
    "huge.npy": (npy(X).replace(b"(2, 3), }          ", b"(2, 99999999999), }"), "24 bytes"),
    "objects.npy": (npy(X.astype(object)), "|O"),
    "turned.npy": (npy(X.T), "shape 3x2"),
    "overflow.npy": (npy(X.astype(np.float64) * 1e300), "doesn't fit float32"),
    "several.npz": (saved(np.savez, p=X, q=X), "several.npz:p"),
    "cut.npz": (FILES["named.npz"][:-30], "cut off"),
    "damaged.npz": (FILES["named.npz"].replace(X.tobytes(), bytes(24)), "checksum"),
    "no_arrays.npz": (zipped("sheet.xml"), "no NumPy arrays"),
    "bzip2.npz": (zipped(method=zipfile.ZIP_BZIP2), "other than deflate"),
    "bad_record.npz": (with_directory_field(0, 0), "directory is damaged"),
    "encrypted.npz": (with_directory_field(8, 1), "encrypted"),
    "huge.npz": (with_directory_field(24, 1 << 30), "too small to hold it"),
    "far.npz": (with_directory_field(42, 1 << 31), "its header differs"),
    "cut.pb": (FILES["raw_data.pb"][:-3], "cut off"),
    "short.bin": (X.tobytes()[:-4], "5 float32 values"),
    "unknown.dat": (X.tobytes(), "--format"),
    "pointer.npy": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "typo.csv": ("1,2,x\n4,5,6\n", 'line 1, column 3 has "x"'),
    "gap.csv": ("1,2,3\n4,,6\n", "line 2, column 2 has nothing"),
    "first_gap.csv": (",2,3\n0,5,6\n", "line 1, column 1 has nothing"),
    "failed_cell.csv": ("1,2,3\n#N/A,5,6\n", '"#N/A"'),
    "ragged.csv": ("1,2,3,4\n5,6\n", "line 2 has 2 numbers"),
    "turned.csv": ("1,2\n3,4\n5,6\n", "rows and columns may be swapped"),
    "thousands_points.csv": ("1.234;2;3\n4;5;12.000\n", 'point in "1.234" on line 1'),
    "missing_row.csv": ("a,b,c\nNA,NA,NA\n1,2,3\n4,5,6\n", 'line 2, column 1 has "NA"'),
    "thousands.csv": ("1,234;2;3\n4;5;6\n", "decimals or thousands"),
    "pandas.csv": ("0,1,2\n4,5,6\n", "--skip-rows 1"),
    "words.txt": ("hello\n", "no numbers"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_or_ambiguous_file_is_named_with_the_cause(cli, name):
    content, cause = BAD_FILES[name]
    message = cli.error("run", cli.model(echo("float", [2, 3])), "-i", cli.write(name, content))
    assert name in message
    assert cause in message


@pytest.mark.parametrize("cell", ["n/a", "NULL", "#DIV/0!", '""', "\uff11.5"])
def test_a_columns_first_value_is_not_passed_over_as_a_heading(cli, cell):
    file = cli.write("column.csv", f"value\n{cell}\n2\n3\n")
    message = cli.error("run", cli.model(echo("float", [1, "N"])), "-i", file)
    assert "line 2, column 1 has" in message
    assert "--skip-rows" not in message


@pytest.mark.parametrize(
    ("shape", "text", "cause"),
    [
        (["N", 4], "1,2,3\n" * 8, "rows have 3 numbers"),
        (["N", 4], "1,2,3\n" * 5, "takes 4 in a row"),
        (["N", 4], "1,2,3,4,5,6\n" * 2, "rows have 6 numbers"),
        ([6, 4], "1,2,3\n" * 8, "takes 4 in a row"),
        (["N", "T", 4], "1,2,3\n" * 8, "takes 4 in a row"),
        ([2, "T", 4], "1,2,3,4,5,6,7,8\n" * 3, "rows have 8 numbers"),
        (["N", 2], "height\n1\n2\n3\n4\n", "rows have 1 number,"),
        (["N", 2], "a,b,c,d\n1,2,3,4\n", "rows have 4 numbers"),
        (["N", 1], "1,2\n3,4\n", "takes 1 in a row"),
        ([1, "N"], "1,2\n3,4\n", "rows have 2 numbers"),
        (["N", 2], "1 2\n3\n5 6\n7\n", "line 2 has 1 number, but line 1 has 2"),
    ],
)
def test_rows_of_the_wrong_length_are_refused_with_no_shape_to_force(cli, shape, text, cause):
    message = cli.error("run", cli.model(echo("float", shape)), "-i", cli.write("table.csv", text))
    assert cause in message
    assert "--shape" not in message


@pytest.mark.parametrize(
    ("shape", "text", "result"),
    [
        (["N", 2, 2], "1,2,3,4\n5,6,7,8\n", (2, 2, 2)),
        (["N", 2, 2], "1,2\n3,4\n5,6\n7,8\n", (2, 2, 2)),
        (["N", 4, 1], "a,b,c,d\n1,2,3,4\n5,6,7,8\n", (2, 4, 1)),
        (["N", 4], "1,2,3,4,5,6,7,8\n", (2, 4)),
        ([1, "N"], "level\n1\n2\n3\n", (1, 3)),
        ([1, "N"], "1 2 3\n4 5\n", (1, 5)),
        ([1, 4], "1,2\n3,4\n", (1, 4)),
    ],
)
def test_whole_rows_and_plain_lists_take_the_inputs_shape(cli, shape, text, result):
    cli.model(echo("float", shape))
    got = cli.result("-i", cli.write("table.csv", text))
    assert_array_equal(got, np.arange(1, np.prod(result) + 1, dtype=np.float32).reshape(result), strict=True)


def test_options_settle_what_is_ambiguous(cli):
    cli.model(echo("float", ["rows", "columns"]))
    table = cli.write("table.csv", "0,1,2\n4,5,6\n")
    assert cli.result("-i", table, "--skip-rows", 1).tolist() == [[4, 5, 6]]
    assert cli.result("-i", table, "--skip-rows", 0).tolist() == [[0, 1, 2], [4, 5, 6]]
    raw = cli.write("tensor", X.tobytes())
    assert "--shape" in cli.error("run", "model.onnx", "-i", raw, "--format", "raw")
    assert_array_equal(cli.result("-i", raw, "--format", "raw", "--shape", "2x3"), X)
    assert_array_equal(cli.result("-i", cli.write("two.npz", saved(np.savez, p=-X, q=X)) + ":q"), X)


def test_integers_stay_exact_or_are_refused(cli):
    cli.model(echo("int64", [2]))
    assert cli.result("-i", cli.write("ids.txt", f"{2**53 + 1} -1")).tolist() == [2**53 + 1, -1]
    assert cli.result("-i", cli.write("whole.npy", npy(np.float32([3, 4])))).tolist() == [3, 4]
    assert "0.5" in cli.error("run", "model.onnx", "-i", cli.write("half.txt", "1 0.5"))
    cli.model(echo("uint8", [2]))
    assert "256" in cli.error("run", "model.onnx", "-i", cli.write("big.txt", "1 256"))


def test_packed_and_narrow_types_are_written_as_numpy_has_them(cli):
    values = np.array([-8, 7, -1], ml_dtypes.int4)
    cli.model(echo("int4", [3]))
    file = cli.write("x.pb", onnx.numpy_helper.from_array(values).SerializeToString())
    assert_array_equal(cli.result("-i", file), np.int8([-8, 7, -1]), strict=True)
    cli.model(echo("bfloat16", []))
    assert_array_equal(cli.result("-i", cli.write("x.txt", "1.5")), np.array(1.5, np.float32), strict=True)


def test_inputs_without_a_file_get_zeros_on_request(cli):
    cli.model("g (float[3] a, float[N] b) => (float[3] y) { y = Sub(a, b) }")
    file = cli.write("a.npy", npy(X[0]))
    assert "--zeros" in cli.error("run", "model.onnx", "-i", file)
    assert_array_equal(cli.result("-i", file, "--zeros"), X[0])
    x = tflite.fed([0, 0], np.int8, (0.5, -10), name="x")
    y = tflite.Tensor(np.int8, (2,), (0.25, 3), name="y")
    model = cli.write("model.tflite", tflite.write(tflite.graph_of(tflite.Op("QUANTIZE", [x], [y]))))
    assert cli.json("run", model, "--zeros")["outputs"][0]["values"] == [3, 3]


def test_files_find_their_inputs_by_name_or_else_in_order(cli):
    cli.model(SUBTRACT)
    for name, values in {"a.npy": X[0], "b.npy": X[1], "k=1.npy": X[0], "second.npy": X[1]}.items():
        cli.write(name, npy(values))
    cli.write("both.npz", saved(np.savez, b=X[1], a=X[0]))
    for number, values in enumerate(X):
        cli.write(f"set/input_{number}.pb", onnx.numpy_helper.from_array(values).SerializeToString())
    cli.write("set/output_0.pb", b"")
    for files in (
        ["b.npy", "a.npy"],
        ["b=second.npy", "a=k=1.npy"],
        ["k=1.npy", "second.npy"],
        ["both.npz"],
        ["set"],
    ):
        assert_array_equal(cli.result("-i", *files), X[0] - X[1])
    assert 'no input "c"' in cli.error("run", "model.onnx", "-i", "c=a.npy")
    assert '"b"' in cli.error("run", "model.onnx", "-i", "a.npy")


def test_quantises_and_dequantises_on_request(cli, corpus):
    path = corpus / "tflite/anomaly_toycar_int8.tflite"
    model = marquet.load(path)
    (x,), (y,) = model.inputs, model.outputs
    stored = np.random.default_rng(0).integers(-128, 128, (1, 640), np.int8)
    expected = model.run({x.name: stored})[y.name].ravel()
    reals = cli.write("reals.npy", npy((stored.astype(float) - x.zero_point) * x.scale))
    assert "--quantize" in cli.error("run", path, "-i", reals)
    assert (
        cli.json("run", path, "-i", cli.write("stored.npy", npy(stored)))["outputs"][0]["values"]
        == expected.tolist()
    )
    (output,) = cli.json("run", path, "-i", reals, "--quantize", "--dequantize")["outputs"]
    assert_allclose(output["values"], (expected.astype(float) - y.zero_point) * y.scale, rtol=1e-6)


@pytest.mark.parametrize(
    "labels",
    [
        "ant\nbee, wild\ncafé",
        "\ufeffant \r\nbee, wild\r\ncafé\r\n\r\n",
        "ant\n\nbee, wild\n\ncafé\n".encode("utf-16"),
        "0 ant\n1 bee, wild\n2 café\n",
        "1: ant\n2: bee, wild\n3: café\n",
        "background\nant\nbee, wild\ncafé\n",
    ],
)
def test_labels_name_the_top_classes_of_each_row(cli, labels):
    arguments = "-i", cli.write("x.npy", npy(X)), "--labels", cli.write("labels.txt", labels), "--top", 2
    (output,) = cli.json("run", cli.model(ADD_ONE), *arguments)["outputs"]
    assert [[(one["index"], one["label"], one["score"]) for one in row] for row in output["top"]] == [
        [(2, "café", 4), (0, "ant", 2.5)],
        [(2, "café", 7), (0, "ant", 5)],
    ]


def test_labels_that_do_not_fit_are_refused(cli):
    arguments = "run", cli.model(ADD_ONE), "-i", cli.write("x.npy", npy(X)), "--labels"
    assert "has 4 lines" in cli.error(*arguments, cli.write("labels.txt", "a\nb\nc\nd\n"))
    assert "line 3 is not UTF-8" in cli.error(
        *arguments, cli.write("labels.txt", "a\nb\ncafé".encode("cp1252"))
    )


@pytest.mark.parametrize("model", ["mobilenet_v1_025_128_uint8", "mobilenet_v2_224_int8"])
def test_names_what_a_photo_shows(cli, corpus, model):
    inputs = corpus / "inputs"
    result = cli(
        "run",
        corpus / f"tflite/{model}.tflite",
        "-i",
        inputs / "coffee.png",
        "--labels",
        inputs / "imagenet_labels.txt",
        "--top",
        2,
    )
    assert "espresso" in result.stdout


def test_a_folder_is_run_to_its_end_past_a_bad_file(cli):
    for name, content in {"10.npy": npy(X), "2.npy": npy(-X), "3.npy": b"junk", ".DS_Store": b"junk"}.items():
        cli.write(f"in/{name}", content)
    runs = cli.json("run", cli.model(ADD_ONE), "-i", "in", "-o", "out", status=1)["runs"]
    assert [(run["input"], "error" in run) for run in runs] == [
        ("in/2.npy", False),
        ("in/3.npy", True),
        ("in/10.npy", False),
    ]
    assert_array_equal(np.load(cli.folder / "out/10/y.npy"), X + 1)
    assert_array_equal(np.load(cli.folder / "out/2/y.npy"), 1 - X)


def test_folders_of_several_inputs_pair_by_name(cli):
    for name, values in {"p/1.npy": X[0], "p/2.npy": X[1], "q/1.npy": X[1], "q/2.npy": X[1]}.items():
        cli.write(name, npy(values))
    runs = cli.json("run", cli.model(SUBTRACT), "-i", "a=p", "b=q")["runs"]
    assert [run["outputs"][0]["values"] for run in runs] == [(X[0] - X[1]).tolist(), [0, 0, 0]]
    cli.write("q/3.npy", npy(X[0]))
    assert "q/3.npy has no partner" in cli.error("run", "model.onnx", "-i", "a=p", "b=q")


def test_each_file_starts_from_a_fresh_state_unless_it_is_kept(cli, corpus):
    digit = corpus / "inputs/digit7.png"
    arguments = "run", corpus / "tflite/mnist_lstm_f32.tflite", "-i", digit, digit, "--scale", "1/255"
    first, second = (run["outputs"][0]["values"] for run in cli.json(*arguments)["runs"])
    assert np.argmax(first) == 7
    assert first == second != cli.json(*arguments, "--keep-state")["runs"][1]["outputs"][0]["values"]
