"""The sample NPU backend on networks, descriptors and the cache. test_planted_bugs.py checks it."""

import os

import marquet
import numpy as np
import pytest
from marquet import Quantization
from mobile_network import picture, quantized_mobile_network
from onnx_models import integers

SHAPE = (2, 5, 6, 16)
BACKENDS = ["sample_npu", "cpu"]


def backends_by_op(model):
    placed = {}
    for node in model.explain()["nodes"]:
        placed.setdefault(node["op"], set()).add(node["backend"])
    return placed


def convolution():
    """One layer, whose channels need no padding."""
    builder = marquet.Builder()
    x = builder.input("x", np.int8, SHAPE, Quantization(0.02, 3))
    weights = builder.constant(integers(np.int8, 16, 16, 3, 3), Quantization(np.linspace(0.001, 0.003, 16)))
    attributes = {"channels_last": 1, "pads": [1, 1, 1, 1]}
    builder.output(
        "y", builder.op("Conv", [x, weights], attributes, dtype=np.int8, quantization=Quantization(0.1, -4))
    )
    return builder


def expected(builder, x):
    return marquet.load(builder, backends=["reference"]).run({"x": x})["y"]


def test_mobilenet_from_tflite(corpus, cli):
    path = corpus / "tflite/mobilenet_v2_224_int8.tflite"
    model = marquet.load(path, backends=BACKENDS)
    left = [node["op"] for node in model.explain()["nodes"] if node["backend"] != "sample_npu"]
    assert left == ["Requantize", "Reshape", "Softmax", "Requantize"]
    cli("compare", path, "--backends", "sample_npu,cpu", "--against", "cpu")


def test_channels_first_qdq_from_onnx(tmp_path):
    source = quantized_mobile_network(tmp_path, "QInt8").SerializeToString()
    model = marquet.load(source, backends=["sample_npu", "reference"])
    placed = backends_by_op(model)
    assert all(placed[op] == {"sample_npu"} for op in ["Conv", "Add", "MaxPool", "ReduceMean", "MatMul"])
    reference = marquet.load(source, backends=["reference"])
    for name, wanted in reference.run(picture(7)).items():
        np.testing.assert_allclose(model.run(picture(7))[name], wanted, atol=0.02 * np.ptp(wanted))


def test_frames_pass_through_descriptors_without_a_copy():
    builder = convolution()
    model = marquet.load(builder, backends=["sample_npu"], zero_copy="require")
    with open(os.memfd_create("frames"), "r+b") as file:
        file.truncate(8192)
        x, y = (marquet.from_descriptor(file.fileno(), np.int8, SHAPE, offset) for offset in (64, 4096 + 128))
        for _ in range(3):
            x[...] = integers(np.int8, *SHAPE)
            model.run({"x": x}, out={"y": y})
            np.testing.assert_allclose(y, expected(builder, np.array(x)), atol=1)


def test_a_buffer_chains_models_and_may_change_writers():
    first, second = convolution(), convolution()
    on_npu, on_cpu = (marquet.load(first, backends=[name]) for name in BACKENDS)
    reader = marquet.load(second, backends=["sample_npu"], zero_copy="require")
    between, result = on_npu.allocate("y"), reader.allocate("y")
    for writer in [on_npu, on_cpu, on_npu, on_cpu]:
        x = integers(np.int8, *SHAPE)
        writer.run({"x": x}, out={"y": between})
        reader.run({"x": between}, out={"y": result})
        np.testing.assert_allclose(np.asarray(between), expected(first, x), atol=1)
        np.testing.assert_allclose(np.asarray(result), expected(second, np.asarray(between)), atol=1)


def test_a_program_is_compiled_once_for_each_set_of_weights(tmp_path):
    x = integers(np.int8, *SHAPE)

    def entries_after(builder):
        model = marquet.load(builder, backends=["sample_npu"], cache=tmp_path)
        np.testing.assert_allclose(model.run({"x": x})["y"], expected(builder, x), atol=1)
        return {path.stat().st_ino for path in tmp_path.glob("*.marquet-cache")}

    builder = convolution()
    first = entries_after(builder)
    assert len(first) == 1
    assert entries_after(builder) == first
    assert entries_after(convolution()) > first


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_its_answer():
    builder, x = convolution(), integers(np.int8, *SHAPE)
    model = marquet.load(builder, backends=BACKENDS)
    wanted = model.run({"x": x})["y"].astype(int)
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(np.abs(model.run({"x": x}, timeout=60)["y"] - wanted).max() > 1)
            del model
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
