"""tests/armnn/application, built against Marquet and against Arm NN, gives the same results.

Arm NN is the release that is installed, and also 23.08 by the record of what it printed.
"""

import json

import marquet
import numpy as np
import pytest
from armnn_answers import BUGS, SOFT_RELU_IN_FILES, SOFTMAX_IN_OLD_FILES, corrected
from armnn_trials import (
    disagreements,
    gaps,
    here,
    load_and_run,
    needs_build,
    there,
    there_despite_aborts,
    tolerance,
    trial_of,
    trials,
)
from armnn_writer import KINDS, RETIRED, kinds_in
from test_tflite_models import FLOAT, QUANTIZED, peer

from bench.tflite_writer import LiteRT

BACKENDS = ["CpuAcc", "CpuRef"]
PEERS = ["Arm NN", "record"]
IDLE = ["Merge", "StandIn", "Switch"]

pytestmark = needs_build


def is_old(source):
    return "shape Float32 NCHW" not in trials(source).files


@pytest.mark.parametrize("source", PEERS)
def test_the_trials_hold_every_kind_of_layer(source):
    """No release writes the retired kinds, which test_armnn_files.py has."""
    printout = trials(source)
    found = set().union(*(kinds_in(file.content) for file in printout.files.values()))
    last = "Rank" if is_old(source) else "Tile"
    assert found >= set(KINDS[: KINDS.index(last) + 1]) - set(RETIRED)
    assert printout.errors.keys() == {f"idle: {kind}" for kind in [*IDLE, "QuantizedLstm"]}
    assert len(printout.tensors) > 900


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("source", PEERS)
def test_layers_built_by_hand_agree(source, backend):
    assert disagreements(trials(backend), corrected(trials(source), BUGS)) == {}


@pytest.mark.parametrize("way", ["IDeserializer", "cpu", "reference"])
@pytest.mark.parametrize("source", PEERS)
def test_files_from_armnn_run_here(source, way):
    files = trials(source).files
    actual = here("CpuAcc", "files", files=files) if way == "IDeserializer" else load_and_run(files, way)
    answers = BUGS | SOFT_RELU_IN_FILES | (SOFTMAX_IN_OLD_FILES if is_old(source) else {})
    expected = corrected(trials(source), answers)
    # 20.08's serialiser crashes on some LSTMs, which then have no file.
    assert disagreements(actual, {name: r for name, r in expected.items() if trial_of(name) in files}) == {}
    # CpuRef lacks this layer, and tests/armnn/lstm_test.cpp holds ours to its formula.
    by_hand = {name: r for name, r in trials("CpuRef").tensors.items() if "QuantizedLstm" in name}
    assert len(by_hand) == 2
    assert disagreements(actual, by_hand) == {}


def test_our_files_run_in_armnn():
    """Each that gives the right result there when Arm NN has written it: its deserialiser has gaps."""
    theirs = trials("Arm NN")
    expected = corrected(theirs, BUGS)
    spoilt = set(map(trial_of, disagreements(there_despite_aborts(theirs.files), expected)))
    expected = {name: result for name, result in expected.items() if trial_of(name) not in spoilt}
    assert len(expected) > 0.75 * len(theirs.tensors)
    ours = {name: trials("CpuAcc").files[name] for name in map(trial_of, expected)}
    assert disagreements(there("files", files=ours), expected) == {}


def test_our_files_run_in_armnn_where_its_own_do_not():
    """20.08 can't read the ElementwiseUnary layers and QAsymmS8 constants that it writes."""
    names = ["unary 0 Float32 NCHW", "unary 3 Float32 NCHW", "convolution QAsymmS8 NHWC"]
    ours = {name: trials("CpuAcc").files[name] for name in names}
    assert (
        disagreements(there("files", files=ours), {name: trials("Arm NN").tensors[name] for name in names})
        == {}
    )


def test_our_files_lose_nothing():
    ours = trials("CpuAcc")
    assert ours.errors.keys() == {"newest: broadcast as a file", *(f"idle: {kind}" for kind in IDLE)}
    expected = {name: result for name, result in ours.tensors.items() if name != "newest: broadcast"}
    assert disagreements(load_and_run(ours.files, "cpu"), expected) == {}


def test_cpuacc_agrees_with_cpuref():
    assert disagreements(trials("CpuAcc"), trials("CpuRef").tensors) == {}


@pytest.mark.parametrize("source", ["CpuAcc", *PEERS])
def test_layers_that_no_backend_runs_are_read_and_refused(source):
    files = {kind: trials(source).files[f"idle: {kind}"] for kind in IDLE}
    for errors in (here("CpuAcc", "files", files=files).errors, load_and_run(files, "cpu").errors):
        for kind in IDLE:
            assert f"{kind} layers run on none of Arm NN's own backends" in errors[kind]
            assert '"idler"' in errors[kind]


def test_armnn_reads_our_files_of_layers_that_cpuref_lacks():
    refusals = trials("Arm NN").errors
    assert there("files", files={name: trials("CpuAcc").files[name] for name in refusals}).errors == refusals


def known_answers(backend, prefix):
    tensors = trials(backend).tensors
    return {
        name.removeprefix(prefix): r.values.tolist() for name, r in tensors.items() if name.startswith(prefix)
    }


@pytest.mark.parametrize("backend", BACKENDS)
def test_layers_of_the_last_releases(backend):
    assert known_answers(backend, "newest: ") == {
        "gelu": pytest.approx([-0.158655254, 0, 1.954499736], abs=1e-6),
        "broadcast": [1, 1, 1, 2, 2, 2],
        "product of unequal ranks": [12, 34],
        "cast of Signed64": [5.5, -6.5, 2.5],
        "dequantised weights": [17],
        "scatter 0": [5, 2, 3, 2],
        "scatter 1": [6, 2, 3, 6],
        "scatter 2": [-4, 2, 3, 2],
        "scatter 3": [5, 2, 3, 4],
        "scatter 4": [1, 2, 3, 2],
        "scatter into zeros": [3, 4, 0, 0, 6, 8],
        "scatter quantised": [11, 16, 13],
    }


@pytest.mark.parametrize("backend", BACKENDS)
def test_traps(backend):
    assert known_answers(backend, "trap: ") == {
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


def run_time(folder):
    """The first run's measurement, by the path that scripts take."""
    run = json.loads((folder / "profile.json").read_text())["ArmNN"]["inference_measurements_#1"]
    measurement = run["Wall clock time_#1"]
    return run["type"], measurement["type"], measurement["unit"], [type(time) for time in measurement["raw"]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_runtime_behaves_as_armnn(backend, tmp_path):
    expected = there("runtime", folder=tmp_path)
    expected_time = run_time(tmp_path)
    (tmp_path / "profile.json").unlink()
    actual = here(backend, "runtime", folder=tmp_path)
    assert actual.others == expected.others
    assert actual.tensors.keys() == expected.tensors.keys()
    assert disagreements(actual, expected.tensors) == {}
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
def test_model_agrees_with_armnn(corpus, name, tmp_path):
    inputs, arguments = model_arguments(corpus, name, tmp_path)
    expected = there(*arguments).tensors
    *_, output = expected
    # Roundings add up through a quantised model, so the bar is how far LiteRT's kernels are from Arm NN.
    bar = tolerance(expected[output])
    if name in QUANTIZED:
        litert = [
            peer(corpus, name, kernels).run(inputs)[0].ravel().astype(int) for kernels in LiteRT.KERNELS
        ]
        bar = max(bar, *(np.abs(values - expected[output].values).max() for values in litert))
    for backend in BACKENDS:
        actual = here(backend, *arguments).tensors
        assert [(key, r.description) for key, r in actual.items()] == [
            (key, r.description) for key, r in expected.items()
        ]
        assert gaps(actual[output], expected[output]).max() <= bar


@pytest.mark.parametrize("name", NEWER_MODELS)
def test_parser_runs_what_armnn_refuses(corpus, name, tmp_path):
    inputs, arguments = model_arguments(corpus, name, tmp_path)
    expected = marquet.load(arguments[1])
    expected = expected.run({info.name: array for info, array in zip(expected.inputs, inputs, strict=True)})
    actual = here("CpuAcc", *arguments).tensors
    for key, array in expected.items():
        assert json.loads(actual[key].description[1]) == list(array.shape)
        np.testing.assert_array_equal(actual[key].values, array.ravel())
