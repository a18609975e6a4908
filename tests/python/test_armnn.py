"""tests/armnn/application, built against Marquet and against Arm NN 20.08, gives the same results."""

import functools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import marquet
import numpy as np
import pytest
from test_tflite_models import FLOAT, QUANTIZED, peer

from bench.tflite_writer import LiteRT

BUILD = Path(marquet.__file__).parents[2]
DTYPES = {
    "Float32": np.float32,
    "Float16": np.float16,
    "QAsymmU8": np.uint8,
    "QAsymmS8": np.int8,
    "QSymm16": np.int16,
    "Boolean": np.uint8,
}
BACKENDS = ["CpuAcc", "CpuRef"]

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="it needs a build tree")


@dataclass
class Result:
    description: tuple  # The type, the shape and the quantisation.
    values: np.ndarray


def launch(program, *arguments, folder=None):
    command = [BUILD / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)


def results_of(finished):
    """The tensors by name, and the other lines."""
    assert finished.returncode == 0, finished.stderr
    tensors, others = {}, []
    for line in finished.stdout.splitlines():
        if not line.startswith("tensor\t"):
            others.append(line)
            continue
        _, name, *description, digits = line.split("\t")
        assert name not in tensors
        tensors[name] = Result(
            tuple(description), np.frombuffer(bytes.fromhex(digits), DTYPES[description[0]])
        )
    return tensors, others


def ours(backend, *arguments, folder=None):
    return results_of(launch("armnn_application", backend, *arguments, folder=folder))


@pytest.fixture
def armnn():
    """Starts the application that is built against Arm NN."""
    if not (BUILD / "bin/armnn_application_real").exists():
        pytest.skip("Arm NN was not installed at build time: libarmnn-dev and libarmnntfliteparser-dev")
    return functools.partial(launch, "armnn_application_real", "CpuRef")


def gaps(a, b):
    return np.abs(a.values.astype(np.float64) - b.values)


def tolerance(result):
    """One step of a quantised tensor, and a few roundings of a float one."""
    if result.description[2]:
        return 1
    share = {"Float32": 1e-5, "Float16": 2e-3, "Boolean": 0}[result.description[0]]
    return share * float(np.abs(result.values).max())


def assert_agree(actual, expected):
    assert {name: r.description for name, r in actual.items()} == {
        name: r.description for name, r in expected.items()
    }
    largest = {name: gaps(actual[name], result).max() for name, result in expected.items()}
    assert {name: gap for name, gap in largest.items() if not gap <= tolerance(expected[name])} == {}


@pytest.mark.parametrize("backend", BACKENDS)
def test_layers_agree_with_armnn(armnn, backend):
    actual, expected = ours(backend, "layers")[0], results_of(armnn("layers"))[0]
    assert len(expected) > 400
    # Arm NN leaves part of the second window unwritten.
    del actual["trap: overlapping windows"], expected["trap: overlapping windows"]
    assert_agree(actual, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_traps(backend):
    tensors = ours(backend, "layers")[0]
    assert {name[6:]: r.values.tolist() for name, r in tensors.items() if name.startswith("trap: ")} == {
        "input as output": [-1, 2],
        "input as output output 1": [0, 2],
        "constant as output": [-1, 2],
        "constant as output output 1": [-2, 4],
        "before and after ReLu": [-3, 6],
        "before and after ReLu output 1": [0, 6],
        "greater than a scalar": [0, 1],
        "resize 0": [0, 1, 2, 3],
        "resize 1": [0, 0.75, 2.25, 3],
        "resize 2": [0, 1.5, 3, 3],
        "nearest by centres": [1, 3],
        "average past the end": [1.5, 3.5, 5],
        "pad and pool": [0, 0, 0, 0],
        "unequal scales": [8, 4],
        "overlapping windows": [3, 5],
    }


def test_cpuacc_agrees_with_cpuref():
    assert_agree(ours("CpuAcc", "layers")[0], ours("CpuRef", "layers")[0])


def run_time(folder):
    """The first run's measurement, by the path that scripts take."""
    run = json.loads((folder / "profile.json").read_text())["ArmNN"]["inference_measurements_#1"]
    measurement = run["Wall clock time_#1"]
    return run["type"], measurement["type"], measurement["unit"], [type(time) for time in measurement["raw"]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_runtime_behaves_as_armnn(armnn, backend, tmp_path):
    expected, expected_facts = results_of(armnn("runtime", folder=tmp_path))
    expected_time = run_time(tmp_path)
    (tmp_path / "profile.json").unlink()
    actual, facts = ours(backend, "runtime", folder=tmp_path)
    assert facts == expected_facts
    assert_agree(actual, expected)
    assert run_time(tmp_path) == expected_time


MODELS = [
    "anomaly_toycar_int8",
    "mobilenet_v1_025_128_uint8",
    "mobilenet_v2_224_int8",
    "resnet8_cifar10_f32",
    "resnet8_cifar10_int8",
]
# Arm NN 20.08 fails on the rest. These have float16 weights, and outputs with no declared shape.
NEWER_MODELS = ["blazeface_short_f16", "traffic_ssd_postprocess_uint8"]


def model_arguments(corpus, name, folder):
    path = corpus / "tflite" / f"{name}.tflite"
    inputs = {**FLOAT, **QUANTIZED}[name](corpus, marquet.load(path))[0]
    for index, array in enumerate(inputs):
        array.tofile(folder / f"{index}.bin")
    return inputs, ["model", path, *(folder / f"{index}.bin" for index in range(len(inputs)))]


@pytest.mark.parametrize("name", MODELS)
def test_model_agrees_with_armnn(corpus, armnn, name, tmp_path):
    inputs, arguments = model_arguments(corpus, name, tmp_path)
    expected = results_of(armnn(*arguments))[0]
    *_, output = expected
    # Roundings add up through a quantised model, so the bar is how far LiteRT's kernels are from Arm NN.
    bar = tolerance(expected[output])
    if name in QUANTIZED:
        litert = [
            peer(corpus, name, kernels).run(inputs)[0].ravel().astype(int) for kernels in LiteRT.KERNELS
        ]
        bar = max(bar, *(np.abs(values - expected[output].values).max() for values in litert))
    for backend in BACKENDS:
        actual = ours(backend, *arguments)[0]
        assert [(key, r.description) for key, r in actual.items()] == [
            (key, r.description) for key, r in expected.items()
        ]
        assert gaps(actual[output], expected[output]).max() <= bar


@pytest.mark.parametrize("name", NEWER_MODELS)
def test_parser_runs_what_armnn_refuses(corpus, name, tmp_path):
    inputs, arguments = model_arguments(corpus, name, tmp_path)
    expected = marquet.load(arguments[1])
    expected = expected.run({info.name: array for info, array in zip(expected.inputs, inputs, strict=True)})
    actual = ours("CpuAcc", *arguments)[0]
    for key, array in expected.items():
        assert json.loads(actual[key].description[1]) == list(array.shape)
        np.testing.assert_array_equal(actual[key].values, array.ravel())
