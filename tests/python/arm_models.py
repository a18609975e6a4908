"""Whole models through an aarch64 build's programs under qemu, against ONNX Runtime and LiteRT.

pytest collects this file only by name. scripts/test-emulated runs it, with the build in MARQUET_ARM_BUILD.
"""

import json
import os
from pathlib import Path

import marquet
import numpy as np
import onnx
import pytest
import test_onnx_corpus as onnx_corpus
import test_tflite_models as tflite_corpus
from command_line import CommandLine, saved
from huggingface_hub import hf_hub_download
from mobile_network import mobile_network, quantized_mobile_network
from onnx_models import assert_close, normal, peer_session

# Plain NEON; with dot products and float16; with i8mm too.
A53, A76, I8MM = CORES = ["cortex-a53", "cortex-a76", "max,sve=off"]
FLOAT_TOLERANCE = 1e-4
FLOAT16_TOLERANCE = 1e-2  # Ten times the type's precision.
MINILM = "Xenova/all-MiniLM-L6-v2"

on_every_core = pytest.mark.parametrize("core", CORES)


class EmulatedCore:
    def __init__(self, core, folder):
        self.build = Path(os.environ["MARQUET_ARM_BUILD"]).resolve()
        self.qemu = CommandLine("qemu-aarch64", folder, {"QEMU_CPU": core})

    def call(self, program, *arguments):
        return self.qemu(self.build / "bin" / program, *arguments)

    def stream(self, model, steps, *flags):
        """Each step's outputs, in the model's order. State lasts from one step to the next."""
        for number, feeds in enumerate(steps):
            self.qemu.write(f"inputs/{number:03}.npz", saved(np.savez, **feeds))
        options = ["--input", "inputs", "--output", "outputs", "--keep-state", "--threads", 2, *flags]
        runs = json.loads(self.call("marquet", "run", model, *options, "--json").stdout)["runs"]
        return [[np.load(self.qemu.folder / output["file"]) for output in run["outputs"]] for run in runs]

    def run(self, model, feeds, *flags):
        if isinstance(model, onnx.ModelProto):
            model = self.qemu.model(model)
        return self.stream(model, [feeds], *flags)[0]


@pytest.fixture
def arm(core, tmp_path):
    return EmulatedCore(core, tmp_path)


def peer_outputs(model, feeds):
    return peer_session(model, optimised=True).run(None, feeds)


def assert_closer_than_the_float_model(ours, feeds, quantized, original):
    """A value that rounds the other way changes many in the next layer, so correct engines drift apart."""
    for actual, expected, unrounded in zip(
        ours, peer_outputs(quantized, feeds), peer_outputs(original, feeds), strict=True
    ):
        assert np.linalg.norm(actual - expected) < np.linalg.norm(unrounded - expected)


@on_every_core
def test_mobile_network(arm):
    model, feeds = mobile_network()
    assert_close(arm.run(model, feeds), peer_outputs(model, feeds), FLOAT_TOLERANCE)


@on_every_core
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_quantized_mobile_network(arm, tmp_path, activations):
    original, feeds = mobile_network()
    model = quantized_mobile_network(tmp_path, activations)
    assert_closer_than_the_float_model(arm.run(model, feeds), feeds, model, original)


@pytest.mark.parametrize("core", [A76])
def test_mobile_network_in_float16(arm):
    model, feeds = mobile_network()
    ours, expected = arm.run(model, feeds, "--precision", "f16"), peer_outputs(model, feeds)
    assert_close(ours, expected, FLOAT16_TOLERANCE)
    with pytest.raises(AssertionError):  # Or else it has run in float32.
        assert_close(ours, expected, FLOAT_TOLERANCE)


@pytest.mark.parametrize("core", [A53])
def test_float16_is_float32_on_a_core_without_it(arm):
    model, feeds = mobile_network()
    assert_close(arm.run(model, feeds, "--precision", "f16"), peer_outputs(model, feeds), FLOAT_TOLERANCE)


@pytest.mark.parametrize("core", [A53])
def test_execute_network_with_a_plugin(arm):
    model = arm.qemu.model("g (float[2] a, float[2] b) => (float[2] sum) { sum = Add(a, b) }")
    files = f"{arm.qemu.write('a.txt', '1 2')},{arm.qemu.write('b.txt', '10 20.5')}"
    finished = arm.call("ExecuteNetwork", "-m", model, "-c", "sample", "-d", files)
    assert "sum: 11.000000 22.500000 \n" in finished.stdout


@pytest.fixture
def sentence(downloads):
    ids = np.array([[101, 1037, 4937, 2003, 3435, 6680, 1012, 102]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize("core", [A76])
def test_minilm(arm, sentence):
    model = hf_hub_download(MINILM, "onnx/model.onnx")
    assert_close(arm.run(model, sentence), peer_outputs(model, sentence), FLOAT_TOLERANCE)


@on_every_core
def test_quantized_minilm(arm, sentence):
    model, original = (hf_hub_download(MINILM, f"onnx/{name}.onnx") for name in ("model_quantized", "model"))
    assert_closer_than_the_float_model(arm.run(model, sentence), sentence, model, original)


def portrait(corpus):
    return {"input": onnx_corpus.picture(corpus, "grace_hopper.bmp", 160, 128)[:, ::-1].copy()}


def speech(corpus):
    sound = onnx_corpus.tone(200, 576, 16000)[None] / 3 + normal(1, 576) / 20
    return {"input": sound, "state": normal(2, 1, 128) / 4, "sr": np.array(16000)}


@on_every_core
@pytest.mark.parametrize(("name", "inputs"), [("yunet_n_dynamic", portrait), ("silero_vad", speech)])
def test_float_onnx_model(corpus, arm, name, inputs):
    model, feeds = corpus / "onnx" / f"{name}.onnx", inputs(corpus)
    expected = peer_outputs(model, feeds)
    assert_close(arm.run(model, feeds), expected, FLOAT_TOLERANCE, floor=onnx_corpus.PEER_SIGMOID_ERROR)


@on_every_core
def test_shufflenet_v2_int8_ranks_as_onnx_runtime_does(corpus, arm):
    model, feeds = corpus / "onnx/shufflenet_v2_int8.onnx", onnx_corpus.imagenet_portrait(corpus)
    (ours,), (theirs,) = arm.run(model, feeds), peer_outputs(model, feeds)
    assert set(np.argsort(ours[0])[-3:]) == set(np.argsort(theirs[0])[-3:])


class TfliteCase:
    def __init__(self, corpus, name):
        self.path = corpus / "tflite" / f"{name}.tflite"
        self.model = marquet.load(self.path)  # Only for what it says of inputs and outputs.
        self.steps = (tflite_corpus.FLOAT | tflite_corpus.QUANTIZED)[name](corpus, self.model)
        self.feeds = [
            dict(zip((port.name for port in self.model.inputs), step, strict=True)) for step in self.steps
        ]

    def outputs_on(self, arm):
        return tflite_corpus.by_output(arm.stream(self.path, self.feeds))


@on_every_core
@pytest.mark.parametrize(
    "name", ["resnet8_cifar10_f32", "blazeface_short_f16", "selfie_segmentation_f16", "mnist_lstm_f32"]
)
def test_float_tflite_model(corpus, arm, name):
    case = TfliteCase(corpus, name)
    tflite_corpus.assert_agrees_with_litert(corpus, name, case.steps, case.outputs_on(arm))


@on_every_core
@pytest.mark.parametrize("name", [name for name in tflite_corpus.QUANTIZED if "traffic" not in name])
def test_quantized_tflite_model(corpus, arm, name):
    """The traffic detector alone would take as long as the others."""
    case = TfliteCase(corpus, name)
    tflite_corpus.assert_as_close_as_litert(corpus, name, case.model, case.steps, case.outputs_on(arm))


@pytest.mark.parametrize("core", [A76])
@pytest.mark.parametrize("name", ["resnet8_cifar10_f32", "blazeface_short_f16"])
def test_tflite_model_in_float16(corpus, arm, name):
    case = TfliteCase(corpus, name)
    expected = tflite_corpus.peer(corpus, name, "optimized").run(case.steps[0])
    assert_close(arm.run(case.path, case.feeds[0], "--precision", "f16"), expected, FLOAT16_TOLERANCE)
