"""The check and `compare` on sample_npu: as it is, and with one bug at a time."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import CommandLine
from onnx_models import info, integers, model, node
from planted_bugs import BUGS, SAMPLE, source_with_bugs

ROOT = Path(__file__).parents[2]
# Two bugs show only on nodes that no converter writes, which the check leaves out by default.
RARE_FORMS = ["--every-form", "--case", "MaxPool", "--case", "MatMul"]
FLAGS = {
    "a job's end is never signalled": ["--timeout", 1],
    "MaxPool's indices are accepted": RARE_FORMS,
    "scales on any axis of the weights are accepted": RARE_FORMS,
}


@pytest.fixture(scope="module")
def with_bug(program, tmp_path_factory):
    """Gives a function that runs the program on the sample with a bug."""
    folder = tmp_path_factory.mktemp("planted")
    (folder / "planted.cpp").write_text(source_with_bugs())
    includes = [
        ROOT / "include",
        ROOT / "plugins/kit",
        SAMPLE,
        SAMPLE / "simulator",
        Path(__file__).parent / "plugins",
    ]
    flags = [
        "-std=c++20",
        "-O1",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        *(f"-I{path}" for path in includes),
    ]
    subprocess.run(["c++", *flags, "planted.cpp", "-o", "planted.so"], cwd=folder, check=True)
    (folder / "network.onnx").write_bytes(network())

    def run(bug, *arguments, status):
        cli = CommandLine(
            program, folder, {"PLANTED_BUG": bug, "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
        )
        return cli.json(*arguments, "--plugin", "./planted.so", status=status)

    return run


def network():
    """Layers in QDQ form, each with its own scale and zero point."""
    nodes, constants = [], {}

    def dequantized(name, scale, zero_point, **attributes):
        constants.update({f"{name}_scale": np.float32(scale), f"{name}_zero": zero_point})
        nodes.append(
            node("DequantizeLinear", f"{name}_stored {name}_scale {name}_zero", f"{name}_real", **attributes)
        )
        return f"{name}_real"

    def quantized(name, scale):
        nodes.append(node("QuantizeLinear", f"{name} {name}_scale {name}_zero", f"{name}_stored"))
        return dequantized(name, scale, np.int8(len(nodes) % 11 - 5))

    def layer(name, op, inputs, scale, **attributes):
        nodes.append(node(op, " ".join(inputs), name, name=name, **attributes))
        return quantized(name, scale)

    def weights(*shape, axis=0):
        name = f"w{len(nodes)}"
        constants[f"{name}_stored"] = integers(np.int8, *shape, low=-127)
        scales = np.linspace(0.5, 1.5, shape[axis]) / 74 / np.sqrt(np.prod(shape) / shape[axis])
        return dequantized(name, scales, np.zeros(shape[axis], np.int8), axis=axis)

    stem = layer("stem", "Conv", [quantized("x", 0.02), weights(24, 3, 3, 3)], 0.02, pads=[1] * 4)
    y = layer("dilated", "Conv", [stem, weights(24, 24, 3, 3)], 0.025, pads=[2] * 4, dilations=[2, 2])
    y = layer("grouped", "Conv", [y, weights(24, 8, 1, 1)], 0.04, group=3)
    y = layer("residual", "Add", [stem, y], 0.03)
    y = layer("pool", "AveragePool", [y], 0.015, kernel_shape=[3, 3], pads=[1] * 4)
    y = layer("mean", "ReduceMean", [y, "pixels"], 0.01, keepdims=0)
    y = layer("classifier", "MatMul", [y, weights(24, 10, axis=1)], 0.012)
    x = np.zeros((1, 3, 9, 11), np.float32)
    outputs = [info(y, np.zeros((1, 10), np.float32))]
    return model(nodes, {"x": x}, outputs, constants | {"pixels": np.int64([2, 3])}).SerializeToString()


@pytest.mark.parametrize("flags", [[], RARE_FORMS])
def test_the_sample_passes(with_bug, flags):
    report = with_bug("", "backends", "--check", "sample_npu", *flags, status=0)
    assert report["passed"] >= 60


@pytest.mark.parametrize("bug", BUGS)
def test_the_check_catches(with_bug, bug):
    report = with_bug(bug, "backends", "--check", "sample_npu", "--fail-fast", *FLAGS.get(bug, []), status=1)
    assert report["failed"] > 0


@pytest.mark.parametrize(
    "bug, guilty",
    [
        ("", None),
        ("padding is a stored 0", "stem"),
        ("dilation is ignored", "dilated"),
        ("groups are interleaved", "grouped"),
        ("Add takes its inputs' scales to be equal", "residual"),
        ("an average always counts the pads", "pool"),
        ("a mean takes images to be square", "mean"),
        ("a matrix is always taken to be transposed", "classifier"),
    ],
)
def test_compare_names_the_guilty_node(with_bug, bug, guilty):
    report = with_bug(bug, "compare", "network.onnx", "--backends", "sample_npu,cpu", status=int(bool(bug)))
    assert (report["first"] and report["first"]["node"]) == guilty
