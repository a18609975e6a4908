"""The ExecuteNetwork program, as scripts call it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import marquet
import numpy as np
import onnx
import pytest
from command_line import CommandLine, npy
from small_models import ADD_ONE, model_bytes
from table_models import GREETING, VECTORIZED, ZIPPED

from bench import tflite_writer as tflite

PAIR = """g (float[2] a, float[2] b) => (float[2] sum, float[2] gap) {
    [adder] sum = Add(a, b)
    gap = Sub(a, b)
}"""
RUN = ["-m", "model.onnx", "-c", "CpuAcc"]


@pytest.fixture
def execute(program, tmp_path):
    path = program.with_name("ExecuteNetwork")
    if not path.exists() and not (program.parents[1] / "CMakeCache.txt").exists():
        pytest.skip("a wheel has no ExecuteNetwork")
    line = CommandLine(path, tmp_path)
    line.model(PAIR)
    line.write("a.txt", "1 2")
    line.write("b.txt", "10 20.5")
    return line


def printed(finished):
    lines = [line.split(": ") for line in finished.stdout.splitlines() if re.match(r"[a-z]\w*: ", line)]
    return [(name, [float(word) for word in words.split()]) for name, words in lines]


def errors(finished):
    return [
        float(error) for error in re.findall(r"Byte level root mean square error: (\S+)", finished.stdout)
    ]


@pytest.mark.parametrize(
    ("proto", "message"), [(GREETING, '"x" is string'), (VECTORIZED, '"x" is map'), (ZIPPED, '"y" is map')]
)
def test_strings_and_maps_are_refused(execute, proto, message):
    execute.model(proto)
    assert message + ", for which there is no DataType" in execute.error(*RUN, "-d", "a.txt")


def test_names_order_the_files_and_the_outputs(execute):
    finished = execute(*RUN, "-d", "a.txt,b.txt")
    assert "sum: 11.000000 22.500000 \n" in finished.stdout
    assert printed(finished) == [("sum", [11, 22.5]), ("gap", [-9, -18.5])]
    assert finished.stderr == ""
    assert printed(execute(*RUN, "--input-name=b,a", "-d", "a.txt,b.txt", "--output-name", "gap")) == [
        ("gap", [9, 18.5])
    ]


def test_iterations_take_the_sets_in_turn(execute):
    finished = execute(*RUN, "-d", "a.txt,b.txt,a.txt,a.txt", "-o", "sum", "-I", 3, "-w", "1.txt,2.txt,3.txt")
    assert [values for _, values in printed(finished)] == [[11, 22.5], [2, 4], [11, 22.5]]
    assert (execute.folder / "2.txt").read_text() == "sum: 2 4 \n"
    assert re.findall(r"Info: (\w+) time: \d+\.\d\d ms", finished.stdout) == [
        "Initialization",
        "Optimization",
        *["Inference"] * 3,
    ]


def test_without_files_the_inputs_are_zeros(execute):
    finished = execute(*RUN, "-o", "sum")
    assert printed(finished) == [("sum", [0, 0])]
    assert "the inputs are zeros" in finished.stdout
    assert printed(execute(*RUN, "-N")) == []


@pytest.mark.parametrize(
    "text",
    ["1,2", "1;2", '"1","2"', "1,0;\n2,0", "1,\n 2", "1\r\n\r\n2\r\n", "\ufeff1\t+2e0", "a : 1.0 2.0 \n"],
)
def test_number_files(execute, text):
    execute.write("a.txt", text)
    assert printed(execute(*RUN, "-d", "a.txt,b.txt"))[0] == ("sum", [11, 22.5])


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3,4\n5,6",
        "1 2,3\n4\n5\n6",
        "Exported at 12:30\n\nleft,middle,right\n1,2,3\n4,5,6\n",
        ",p,q,r\n0,1,2,3\n1,4,5,6\n",
        "1|2|3\n4|5|6",
        "[[1, 2, 3], [4, 5, 6]]",
        npy(np.asfortranarray(np.arange(1, 7).reshape(2, 3))),
    ],
)
def test_lists_tables_and_arrays(execute, text):
    execute.model(ADD_ONE)
    execute.write("x", text)
    execute(*RUN, "-s", "2,3", "-d", "x", "-w", "y.npy")
    expected = np.float32([[2, 3, 4], [5, 6, 7]])
    np.testing.assert_array_equal(np.load(execute.folder / "y.npy"), expected, strict=True)


def test_a_first_line_that_counts_from_zero(execute):
    execute.model(ADD_ONE)
    execute.write("x.txt", "0,1,2\n3,4,5\n")
    assert printed(execute(*RUN, "-s", "2,3", "-d", "x.txt")) == [("y", [1, 2, 3, 4, 5, 6])]
    assert "give --skip-rows 1" in execute.error(*RUN, "-s", "1,3", "-d", "x.txt")
    assert printed(execute(*RUN, "-s", "1,3", "-d", "x.txt", "--skip-rows", 1)) == [("y", [4, 5, 6])]


def test_open_shapes_are_given(execute):
    execute.model(ADD_ONE)
    execute.write("x.txt", "1 2 3 4 5 6")
    assert printed(execute(*RUN, "-s", "2,3", "-d", "x.txt")) == [("y", [2, 3, 4, 5, 6, 7])]
    assert '"x" has open sizes' in execute.error(*RUN)
    assert '"x" is ?x3, not 3x2' in execute.error(*RUN, "-s", "3,2")


def test_quantise_and_dequantise(execute):
    x = tflite.fed([0, 0, 0], np.int8, (0.5, -10), name="x")
    y = tflite.Tensor(np.int8, (3,), (0.25, 3), name="y")
    execute.write("model.tflite", tflite.write(tflite.graph_of(tflite.Op("QUANTIZE", [x], [y]))))
    run = ["-m", "model.tflite", "-c", "CpuAcc", "-d", "x.txt"]
    execute.write("x.txt", "-10 -8 0")
    assert printed(execute(*run)) == [("y", [3, 7, 23])]
    assert printed(execute(*run, "-l")) == [("y", [0, 1, 5])]
    execute.write("x.txt", "1.25 -2 1000")
    assert printed(execute(*run, "-q", "-l", "-s", "3")) == [("y", [1.5, -2, 31])]
    assert "-q quantises them" in execute.error(*run)
    assert "only subgraph 0" in execute.error(*run, "-x", 1)
    assert "differs from the model's shape" in execute.error(*run, "-s", "1,3")


def test_comparisons(execute):
    run = [*RUN, "-o", "sum", "-d", "a.txt,b.txt"]
    execute.write("a.txt", "0.123456789 2")
    execute(*run, "-w", "sum.txt")
    assert errors(execute(*run, "-C", "sum.txt", "-B", "CpuRef")) == [0, 0]
    execute.write("a.txt", "1 2")
    execute.write("other.txt", "sum: 11 23")
    apart = np.float32([11, 22.5]).view(np.uint8).astype(int) - np.float32([11, 23]).view(np.uint8)
    assert errors(execute(*run, "-C", "other.txt")) == [pytest.approx(np.sqrt(np.mean(apart**2)), 1e-5)]


def profiled_backends(finished):
    profile = json.loads(finished.stdout[finished.stdout.index("{") :])
    steps = profile["ArmNN"]["inference_measurements_#1"]["Execute_#2"]
    return {step.split()[1]: step.split()[0] for step in steps if re.match(r"\w+ (Add|Sub) ", step)}


def test_backends_and_profile(execute, program):
    assert profiled_backends(execute(*RUN, "-e")) == {"Add": "cpu", "Sub": "cpu"}
    run = ["-m", "model.onnx", "-e", "-c", "sample", "-c", "CpuRef"]
    (execute.folder / "plugins").mkdir()
    shutil.copy(program.parents[1] / "lib/marquet/plugins/sample.so", execute.folder / "plugins")
    execute.write("plugins/broken.so", "marquet_plugin_entry, but not a library")
    finished = execute(*run, "-b", "plugins")
    assert profiled_backends(finished) == {"Add": "sample", "Sub": "reference"}
    assert re.search("Warning: .*broken.so", finished.stdout)
    assert "nowhere can't be read" in execute(*run, "-b", "nowhere").stdout


def test_network_details(execute):
    def profile(*flags):
        text = execute(*RUN, "-e", *flags).stdout
        return json.loads(text[text.index("{") :])["ArmNN"]

    assert list(profile("--output-network-details")) == ["layer_details", "inference_measurements_#1"]
    assert profile("--output-network-details-only").keys() == {"layer_details"}
    assert "adder" in json.dumps(profile("--output-network-details-only"))


def test_armnn_backend_binaries_are_passed_over(execute):
    binary = next(Path("/usr/lib").glob("*/armnn*/Arm_CpuRef_backend.so"), None)
    if binary is None:
        pytest.skip("libarmnn-cpuref-backend22 is not installed")
    finished = execute("-m", "model.onnx", "-c", "Other,CpuRef", "-b", binary.parent, "-d", "a.txt,b.txt")
    assert re.search("Warning: .*Arm_CpuRef_backend.so", finished.stdout)
    assert printed(finished)[0] == ("sum", [11, 22.5])


def test_gpuacc_is_the_opencl_plugin(execute):
    if not any(backend.name == "opencl" and backend.available for backend in marquet.backends()):
        pytest.skip("the opencl plugin is not available")
    cached = ["--save-cached-network", "--cached-network-filepath", "cached.bin"]
    finished = execute("-m", "model.onnx", "-c", "GpuAcc", "-d", "a.txt,b.txt", "-e", *cached)
    assert "cached.bin.marquet" in (execute.folder / "cached.bin").read_text()
    assert list(execute.folder.glob("cached.bin.marquet/*.marquet-cache"))
    assert printed(finished) == [("sum", [11, 22.5]), ("gap", [-9, -18.5])]
    assert profiled_backends(finished) == {"Add": "opencl", "Sub": "opencl"}


def test_gpuacc_without_a_device(execute, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(execute.folder))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    finished = execute("-m", "model.onnx", "-c", "GpuAcc,CpuAcc", "-e")
    assert "GpuAcc is not available" in finished.stdout
    assert profiled_backends(finished) == {"Add": "cpu", "Sub": "cpu"}
    assert "none of the preferred backends" in execute.error("-m", "model.onnx", "-c", "GpuAcc")


def test_tuning_flags_keep_the_result(execute):
    for flags in [["--number-of-threads", 2], ["--enable-fast-math"], ["--fp16-turbo-mode"], ["-r", "1e9"]]:
        assert printed(execute(*RUN, "-d", "a.txt,b.txt", *flags))[0] == ("sum", [11, 22.5])
    assert "threads must be" in execute.error(*RUN, "--number-of-threads", 5000)
    assert "longer than --threshold-time" in execute.error(*RUN, "-r", "1e-9")


def test_dot_file_and_intermediate_layers(execute):
    finished = execute(*RUN, "-v", "-p", "-d", "a.txt,b.txt")
    layers = [json.loads(line) for line in finished.stdout.splitlines() if line.startswith("{")]
    assert [(layer["layerName"], layer["shape"], layer["data"]) for layer in layers] == [
        ("sum", [2], [11, 22.5]),
        ("gap", [2], [-9, -18.5]),
    ]
    drawn = subprocess.run(
        ["dot", "-Tplain", execute.folder / "model.dot"], capture_output=True, text=True, check=True
    )
    assert '"Add adder"' in drawn.stdout
    assert len(re.findall("^edge ", drawn.stdout, re.MULTILINE)) == 6


def test_no_flag_is_dropped_in_silence(execute):
    usage = execute("--help").stdout
    assert re.search(r"backends: \[ CpuAcc, CpuRef", usage)
    idle = re.findall(r"--(\S+) +no effect", usage)
    refused = re.findall(r"--(\S+) +not offered", usage)
    assert "tuning-path" in idle
    assert "compare-with-tflite" in refused
    idle += ["quantize-input", "dequantize-output"]
    warnings = execute(*RUN, *(f"--{flag}=1" for flag in idle)).stderr
    assert re.findall(r"Warning: --(\S+) has no effect: \w", warnings) == idle
    for flag in refused:
        assert f"--{flag} is not offered" in execute.error(*RUN, f"--{flag}=1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--colour"], "--colour"),
        (["-I", "many"], '--iterations: "many" is not a number'),
        (["-I", "2", "stray"], '"stray" belongs to no flag'),
        (["-T", "delegate"], "examples/run_with_delegate.py"),
        (["-T", "tflite"], "examples/run_with_delegate.py"),
        (["--compare-with-tflite"], "examples/run_with_delegate.py"),
        (["--save-cached-network"], "needs --cached-network-filepath"),
        (["-m", "missing.armnn"], "missing.armnn"),
        (["-m", "missing.tflite"], "missing.tflite"),
        (["-i", "a,a"], "every input once"),
        (["-o", "total"], 'no output "total"; it has "sum" "gap"'),
        (["-d", "a.txt"], "a file for each of the 2 inputs"),
        (["-d", "a.txt,missing.txt"], "missing.txt can't be read"),
        (["-d", "a.txt,three.txt"], 'three.txt has 3 numbers, but "b" has 2'),
        (["-d", "a.txt,words.txt"], 'words.txt: line 1, column 2 has "two" where a number should be'),
        (["-w", "one.txt"], "a file for each of the 2 outputs"),
        (["-w", "no/1.txt,no/2.txt"], "no/1.txt can't be written"),
    ],
)
def test_mistakes_are_named(execute, flags, message):
    execute.write("three.txt", "1 2 3")
    execute.write("words.txt", "1 two")
    assert message in execute.error(*RUN, *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-w", "sum.txt,./b.txt"], "would replace b.txt"),
        (["-w", "sum.txt,model.onnx"], "would replace model.onnx"),
        (["-C", "known.txt,known.txt", "-w", "sum.txt,known.txt"], "would replace known.txt"),
        (["-w", "sum.txt,sum.txt"], "two results"),
        (["-v", "-w", "sum.txt,model.dot"], "two results"),
    ],
)
def test_results_replace_no_input_and_no_other_result(execute, flags, message):
    execute.write("known.txt", "11 22.5")
    before = {path: path.read_bytes() for path in execute.folder.iterdir()}
    assert message in execute.error(*RUN, "-d", "a.txt,b.txt", *flags)
    assert {path: path.read_bytes() for path in execute.folder.iterdir()} == before


def test_external_data(execute):
    model = onnx.load_from_string(model_bytes("g (float[2] a) => (float[2] y) { y = Mul(a, w) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3, -4]), "w"))
    (execute.folder / "inner").mkdir()
    onnx.save(
        model, execute.folder / "inner/model.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    run = ["-m", "inner/model.onnx", "-c", "CpuAcc", "-d", "a.txt"]
    assert printed(execute(*run)) == [("y", [3, -8])]
    assert "would replace" in execute.error(*run, "-w", "inner/w")


def test_intermediate_layers_go_to_files(execute):
    execute.model('g (float[2,1] a) => (float[2,1] y) { "x/y" = Neg(a) y = Abs("x/y") }')
    execute.environment = {"TMPDIR": str(execute.folder)}
    assert "layerGuid" not in execute(*RUN, "-F", "-d", "a.txt").stdout
    folder = execute.folder / "ArmNNIntermediateLayerOutputs"
    assert sorted(path.name for path in folder.iterdir()) == [
        "DebugLayerAfterx_y_0.numpy",
        "DebugLayerAftery_0.numpy",
    ]
    layer = json.loads((folder / "DebugLayerAfterx_y_0.numpy").read_text())
    assert (layer["min"], layer["max"], layer["data"]) == (-2, -1, [[-1], [-2]])


def test_corpus_model(corpus, execute):
    path = corpus / "onnx/mnist_opset8.onnx"
    model = marquet.load(path)
    image = np.random.default_rng(0).random((1, 1, 28, 28), np.float32)
    np.savetxt(execute.folder / "image.txt", image[0, 0])
    execute("-m", path, "-c", "CpuAcc", "-d", "image.txt", "-w", "scores.txt")
    (expected,) = model.run({model.inputs[0].name: image}).values()
    scores = np.float32((execute.folder / "scores.txt").read_text().split(":")[1].split())
    np.testing.assert_array_equal(scores, expected.ravel())
