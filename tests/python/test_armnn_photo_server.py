"""A library with the calls of Immich's ann.cpp runs a .armnn file on GpuAcc, and agrees with Arm NN."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import marquet
import numpy as np
import photo_server
import pytest
from armnn_trials import BUILD
from command_line import CommandLine, npy
from numpy.lib.stride_tricks import sliding_window_view
from small_models import model_bytes

from bench import tflite_writer as tflite

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="it needs a build tree")

OURS = BUILD / "lib/libarmnn_photo_server.so"
REAL = BUILD / "lib/libarmnn_photo_server_real.so"
FILTERS = np.random.default_rng(0).standard_normal((16, 3, 3, 3), np.float32)
IMAGES = np.random.default_rng(1).standard_normal((12, 1, 12, 10, 3), np.float32)


def apart(function, *arguments, **named):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **named).result()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Arm NN writes it, if it is installed."""
    path = tmp_path_factory.mktemp("photos") / "model.armnn"
    apart(photo_server.write_model, REAL if REAL.exists() else OURS, path, FILTERS)
    return path


def assert_right(results, share):
    assert len(results) == len(IMAGES)
    for image, outputs in zip(IMAGES, results, strict=True):
        windows = sliding_window_view(image.astype(np.float64), (3, 3), (1, 2))
        features = np.maximum(np.einsum("nhwcij,oijc->nhwo", windows, FILTERS), 0)
        features /= np.linalg.norm(features, axis=-1, keepdims=True)
        for actual, expected in zip(outputs, np.split(features, [4], axis=1), strict=True):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def test_armnn_gives_the_expected_values(model):
    if not REAL.exists():
        pytest.skip("Arm NN was not installed at build time: libarmnn-dev")
    assert_right(apart(photo_server.serve, REAL, model, IMAGES, "CpuRef"), 1e-5)


@pytest.mark.parametrize(("allows_float16", "share"), [(False, 1e-5), (True, 2e-3)])
def test_gpuacc_with_a_cached_network(model, tmp_path, allows_float16, share):
    if not any(backend.name == "opencl" and backend.available for backend in marquet.backends()):
        pytest.skip("the opencl plugin is not available")
    cached, profile = tmp_path / "model.anncache", tmp_path / "profile.json"

    def serve(threads):
        results = apart(
            photo_server.serve, OURS, model, IMAGES, "GpuAcc", allows_float16, cached, threads, profile
        )
        assert_right(results, share)
        # An entry that is compiled again is a new file.
        return {path.name: path.stat().st_ino for path in tmp_path.glob("model.anncache.marquet/*")}

    entries = serve(threads=1)
    assert entries
    assert cached.stat().st_size > 0
    assert serve(threads=3) == entries
    events = json.loads(profile.read_text())["ArmNN"]["inference_measurements_#1"]["Execute_#2"]
    assert any(event.startswith("opencl Conv ") for event in events)
    assert not any(event.startswith(("cpu ", "reference ")) for event in events)


def test_execute_network_runs_the_file(model, tmp_path):
    execute = CommandLine(BUILD / "bin/ExecuteNetwork", tmp_path)
    files = [(f"top{i}.npy", f"bottom{i}.npy") for i in range(len(IMAGES))]
    inputs = [execute.write(f"image{i}.npy", npy(image)) for i, image in enumerate(IMAGES)]
    written = [name for pair in files for name in reversed(pair)]
    execute("-m", model, "-c", "CpuAcc", "-o", "bottom,top", "-I", len(IMAGES), "-d", *inputs, "-w", *written)
    assert_right([[np.load(tmp_path / name) for name in pair] for pair in files], 1e-5)


def test_onnx_and_tflite_files_tell_their_tensors(tmp_path):
    x = np.float32([[1, -2, 3]])
    (tmp_path / "model.onnx").write_bytes(model_bytes("g (float[1,3] x) => (float[1,3] y) { y = Neg(x) }"))
    negation = tflite.Op(
        "NEG", [tflite.fed(x, np.float32, name="x")], [tflite.Tensor(np.float32, (1, 3), name="y")]
    )
    (tmp_path / "model.tflite").write_bytes(tflite.write(tflite.graph_of(negation)))
    for name in ["model.onnx", "model.tflite"]:
        ((y,),) = apart(photo_server.serve, OURS, tmp_path / name, [x], "CpuAcc")
        np.testing.assert_array_equal(y, -x)
