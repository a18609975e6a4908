"""The files that the program writes: their names, and that none replaces what it reads."""

import os

import numpy as np
import onnx
import pytest
from command_line import npy, saved
from numpy.testing import assert_array_equal
from PIL import Image
from small_models import ADD_ONE, echo, parse

X = np.float32([[1.5, -2, 3], [4, 0.25, 6]])
SPLIT = "g (float[2, 3] x) => (seq(float[1, 3]) y) { y = SplitToSequence(x) }"


def contents(cli):
    return {path: path.read_bytes() if path.is_file() else None for path in cli.folder.rglob("*")}


def assert_refused(cli, *arguments, cause="which this command reads"):
    before = contents(cli)
    assert cause in cli.error(*arguments)
    assert contents(cli) == before


@pytest.mark.parametrize("folder", ["data", "./data/", "link", "new/../data", "new/../link", "soft", "hard"])
def test_an_input_is_safe_under_any_of_its_names(cli, folder):
    file = cli.folder / cli.write("data/y.npy", npy(X))
    (cli.folder / "link").symlink_to("data")
    for name, make in {"soft": os.symlink, "hard": os.link}.items():
        (cli.folder / name).mkdir()
        make(file, cli.folder / name / "y.npy")
    assert_refused(cli, "run", cli.model(ADD_ONE), "-i", file, "-o", folder)


@pytest.mark.parametrize("name", ["x.npz", "x.csv", "x.png", "labels.txt", "model.onnx"])
def test_each_kind_of_input_is_safe(cli, name):
    cli.model(echo("float", [2, 3]))
    cli.write("x.npz", saved(np.savez, p=X))
    cli.write("x.csv", "1,2,3\n4,5,6\n")
    cli.write("x.png", saved(Image.new("L", (3, 2)).save, "PNG"))
    cli.write("labels.txt", "a\nb\nc\n")
    (cli.folder / "y.npy").symlink_to(name)
    files = "x.npz:p" if name not in ("x.csv", "x.png") else name
    assert_refused(cli, "run", "model.onnx", "-i", files, "--labels", "labels.txt", "-o", ".")


def test_no_run_starts_if_a_later_one_would_replace_an_input(cli):
    files = [cli.write(name, npy(X)) for name in ("a.npy", "b.npy", "b/y.npy")]
    assert_refused(cli, "run", cli.model(ADD_ONE), "-i", *files, "-o", ".")


def test_items_of_sequences_and_inner_tensors_replace_no_input(cli):
    assert_refused(cli, "run", cli.model(SPLIT), "-i", cli.write("y.1.npy", npy(X)), "-o", ".")
    assert_refused(cli, "run", "model.onnx", "-i", cli.write("x.npy", npy(X)), "--tensor", "x", "-o", ".")


def test_earlier_results_are_replaced(cli):
    cli.model(ADD_ONE)
    for values in (X, -X):
        file = cli.write("out/x.npy", npy(values))
        assert_array_equal(cli.result("-i", file, "--tensor", "y", "--tensor", "y"), values + 1)


@pytest.mark.parametrize("flags", [["explain", "--html"], ["explain", "--dot"], ["bench", "--trace"]])
@pytest.mark.parametrize("file", ["model.onnx", "w", "k"])
def test_reports_replace_neither_the_model_nor_its_external_data(cli, flags, file):
    proto = parse("""g (float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = t () => (float[3] a) { a = Constant<value = float[1] {0}>() },
                   else_branch = e () => (float[3] b) { b = Add(x, w) }>
    }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X[0], "w"))
    constant = proto.graph.node[0].attribute[0].g.node[0].attribute[0]
    constant.t.CopyFrom(onnx.numpy_helper.from_array(X[1], "k"))
    (cli.folder / "m").mkdir()
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, cli.folder / "m/model.onnx", save_as_external_data=True, **options)
    assert_refused(cli, flags[0], "m/model.onnx", flags[1], f"m/{file}")


def test_reports_replace_no_input_and_no_other_report(cli):
    file = cli.write("x.npy", npy(X))
    assert_refused(cli, "bench", cli.model(ADD_ONE), "-i", file, "--trace", file)
    assert_refused(cli, "explain", "model.onnx", "--html", "plan", "--dot", "./plan", cause="two results")
    (cli.folder / "alias").symlink_to("plan")
    assert "an earlier result" in cli.error("explain", "model.onnx", "--html", "plan", "--dot", "alias")
    assert "<html" in (cli.folder / "plan").read_text()
    cli("explain", "model.onnx", "--html", os.devnull, "--dot", os.devnull)


@pytest.mark.parametrize(
    "folders",
    [
        {"in/scan.dat": "scan.dat", "in/scan.npy": "scan.npy", "in/scan_2.npy": "scan_2"},
        {"a/x.npy": "a_x.npy", "b/x.npy": "b_x.npy", "b/z.npy": "z"},
        {"a:b.npy": "a_b.npy", "a_b.npy": "a_b"},
        {"in/s.dat": "s.dat", "in/s.npy": "in_s.npy", "in/s.npy.old": "s.npy"},
        {"a:.npy": "a__2", "a?.npy": "a__3", "a__1.npy": "a__1"},
    ],
)
def test_results_never_land_under_the_name_of_another_file(cli, folders):
    for number, name in enumerate(folders):
        cli.write(name, npy(X * number))
    cli("run", cli.model(ADD_ONE), "-i", *folders, "-o", "out")
    assert sorted(os.listdir(cli.folder / "out")) == sorted(folders.values())
    for number, folder in enumerate(folders.values()):
        assert_array_equal(np.load(cli.folder / "out" / folder / "y.npy"), X * number + 1)


def test_a_file_that_fails_leaves_its_name_to_no_other(cli):
    cli.write("in/scan.csv", "junk")
    cli.write("in/scan.npy", npy(X))
    cli("run", cli.model(ADD_ONE), "-i", "in", "-o", "out", status=1)
    assert os.listdir(cli.folder / "out") == ["scan.npy"]


def test_a_sequences_items_make_way_for_an_output_of_their_name(cli):
    proto = parse(SPLIT)
    file = cli.write("x.npy", npy(X))
    cli("run", cli.model(proto), "-i", file, "-o", "plain")
    assert sorted(os.listdir(cli.folder / "plain")) == ["y.0.npy", "y.1.npy"]
    proto.graph.node.append(onnx.helper.make_node("Neg", ["x"], ["y.1"]))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("y.1", onnx.TensorProto.FLOAT, X.shape))
    cli("run", cli.model(proto), "-i", file, "-o", "out")
    assert_array_equal(np.load(cli.folder / "out/y.1.npy"), -X)
    assert_array_equal(np.load(cli.folder / "out/y[1].npy"), X[1:])


def test_output_names_stay_inside_the_folder(cli):
    names = ["../up", "/abs", "a/b", "a_b", "..", "v1.5", "x" * 300]
    proto = parse(ADD_ONE)
    for number, name in enumerate(names):
        proto.graph.node.append(onnx.helper.make_node("Constant", [], [name], value_int=number))
        proto.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, []))
    outputs = cli.json("run", cli.model(proto), "-i", cli.write("x.npy", npy(X)), "-o", "out")["outputs"][1:]
    assert [np.load(cli.folder / output["file"]) for output in outputs] == list(range(len(names)))
    assert {"a_b.npy", "v1.5.npy"} <= {os.path.basename(outputs[i]["file"]) for i in (3, 5)}
    assert len(os.listdir(cli.folder / "out")) == len(names) + 1
    assert sorted(os.listdir(cli.folder)) == ["model.onnx", "out", "x.npy"]
