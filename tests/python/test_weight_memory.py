"""Weights stay as small as their file, and are held once: what was released can still be had."""

import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import marquet
import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx_models import assert_close, i64, info, integers, load, model, node, normal, peer_session

from bench import tflite_writer as tflite

WIDTH = 1024
LAYERS = 12

MEASURE = """
import sys
import marquet
import numpy as np

def status(key):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(key))

def first_result(path):
    loaded = marquet.load(path, threads=1, backends=[sys.argv[3]])
    for value in (0, 1):  # Each branch of an If.
        loaded.run({one.name: np.full(one.shape, value, one.dtype) for one in loaded.inputs})
    return loaded

first_result(sys.argv[1])  # Brings in the library's own pages.
before = status("VmRSS")
kept = first_result(sys.argv[2])
print(status("VmRSS") - before, status("VmHWM") - before)
"""


def stack(layer, width, layers, x):
    """`layer(i, width)` gives the nodes from t{i} to t{i + 1}, and their constants."""
    nodes, constants = [], {}
    for index in range(layers):
        more_nodes, more_constants = layer(index, width)
        nodes += more_nodes
        constants |= more_constants
    return model(nodes, {"t0": x}, f"t{layers}", constants)


def dense(i, width, dtype=np.float32):
    return [node("MatMul", f"t{i} w{i}", f"t{i + 1}")], {f"w{i}": normal(width, width, dtype=dtype)}


def scaled_dense(i, width, dtype=np.float32):
    nodes = [node("MatMul", f"t{i} w{i}", f"p{i}"), node("Mul", f"p{i} s{i}", f"r{i}")]
    constants = {f"w{i}": normal(width, width, dtype=dtype), f"s{i}": np.array(0.3, dtype)}
    return [*nodes, node("Tanh", f"r{i}", f"t{i + 1}")], constants


def transposed_conv(i, width):
    nodes = [node("Transpose", f"w{i}", f"v{i}", perm=[0, 3, 1, 2]), node("Conv", f"t{i} v{i}", f"t{i + 1}")]
    return nodes, {f"w{i}": normal(width, 1, 1, width)}


def gru(i, width):
    sizes = {"hidden_size": width // 2, "direction": "bidirectional"}
    nodes = [node("GRU", f"t{i} w{i} r{i}", f"_ h{i}", **sizes), node("Reshape", f"h{i} s{i}", f"t{i + 1}")]
    constants = {f"w{i}": normal(2, 3 * width // 2, width), f"r{i}": normal(2, 3 * width // 2, width // 2)}
    return nodes, constants | {f"s{i}": i64(1, 1, width)}


def n_bits(i, width):
    sizes = {"K": width, "N": width, "bits": 4, "block_size": 32}
    constants = {f"w{i}": integers(np.uint8, width, width // 32, 16), f"s{i}": normal(width, width // 32)}
    return [node("com.microsoft.MatMulNBits", f"t{i} w{i} s{i}", f"t{i + 1}", **sizes)], constants


def dequantized_blocks(i, width):
    nodes = [
        node("DequantizeLinear", f"w{i} s{i}", f"v{i}", axis=0, block_size=32),
        node("MatMul", f"t{i} v{i}", f"t{i + 1}"),
    ]
    codes = integers(np.int8, width, width, low=-8, high=7).astype(ml_dtypes.int4)
    return nodes, {f"w{i}": codes, f"s{i}": normal(width // 32, width)}


def gathered_blocks(i, width):
    nodes = [
        node("com.microsoft.GatherBlockQuantized", f"w{i} t{i} s{i}", f"r{i}", block_size=32),
        node("ArgMax", f"r{i}", f"t{i + 1}", axis=1, keepdims=0),
    ]
    return nodes, {f"w{i}": integers(np.uint8, width, width // 2), f"s{i}": normal(width, width // 32)}


def row(width, dtype=np.float32):
    return np.zeros((1, width), dtype)


# The layer, its input for a width, and how many layers make about 48 MB.
KINDS = {
    "float32": (dense, row, LAYERS),
    "a folded scale": (scaled_dense, row, LAYERS),
    "a folded transpose": (transposed_conv, lambda width: row(width)[..., None, None], LAYERS),
    "GRU": (gru, lambda width: row(width)[None], LAYERS // 2),
    "float16": (lambda i, width: scaled_dense(i, width, np.float16), lambda w: row(w, "f2"), 2 * LAYERS),
    "MatMulNBits": (n_bits, row, 6 * LAYERS),
    "DequantizeLinear in blocks": (dequantized_blocks, row, 6 * LAYERS),
    "GatherBlockQuantized": (gathered_blocks, lambda _: i64(0), 6 * LAYERS),
}


def memory_in_files(small, large, backend="cpu"):
    """What the large model keeps resident, and its peak, in multiples of its file's size."""
    report = subprocess.run(
        [sys.executable, "-c", MEASURE, small, large, backend], check=True, capture_output=True
    )
    return [int(word) / large.stat().st_size for word in report.stdout.split()]


def assert_held_once(small, large):
    resident, peak = memory_in_files(small, large)
    assert resident < 1.2
    assert peak < 1.35


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_resident_once_at_its_files_size(tmp_path, kind):
    layer, input_of, layers = KINDS[kind]
    small, large = tmp_path / "small.onnx", tmp_path / "large.onnx"
    onnx.save(stack(layer, 64, 2, input_of(64)), small)
    onnx.save(stack(layer, WIDTH, layers, input_of(WIDTH)), large)
    assert_held_once(small, large)


def tflite_stack(dtype, width, layers):
    """Weights of float16 or int4 that pass through DEQUANTIZE, and the real numbers that they stand for."""
    x = tflite.fed(normal(1, width))
    ops, reals = [], []
    for _ in range(layers):
        if dtype == "INT4":
            codes = integers(np.int8, width, width, low=-8, high=7)
            scales = np.abs(normal(width)) / width + np.float32(1e-3)
            packed = codes[:, ::2] & 15 | codes[:, 1::2] << 4
            stored = tflite.Tensor(dtype, codes.shape, (scales, 0, 0), data=packed)
            reals.append(codes * scales[:, None])
        else:
            stored = tflite.constant(normal(width, width) / np.sqrt(width), dtype)
            reals.append(stored.data.astype(np.float32))
        weights, y = tflite.Tensor(shape=(width, width)), tflite.Tensor(shape=(1, width))
        ops.append(tflite.Op("DEQUANTIZE", [stored], [weights]))
        ops.append(tflite.Op("FULLY_CONNECTED", [x, weights, None], [y], tflite.options("FullyConnected")))
        x = y
    return tflite.graph_of(*ops), reals


@pytest.mark.parametrize(("dtype", "layers"), [(np.float16, 2 * LAYERS), ("INT4", 8 * LAYERS)])
def test_dequantized_tflite_weights_keep_their_size(tmp_path, dtype, layers):
    small, large = tmp_path / "small.tflite", tmp_path / "large.tflite"
    graph, (first, second) = tflite_stack(dtype, 64, 2)
    small.write_bytes(tflite.write(graph))
    (x,) = tflite.feeds_of(graph)
    loaded = marquet.load(small, limits={"folded_bytes": 1000})
    assert_close(loaded.run({loaded.inputs[0].name: x})[loaded.outputs[0].name], x @ first.T @ second.T)
    large.write_bytes(tflite.write(tflite_stack(dtype, WIDTH, layers)[0]))
    assert_held_once(small, large)


def test_16_bit_weights_are_not_counted_as_folded():
    proto = stack(lambda i, width: dense(i, width, np.float16), 256, 2, row(256, np.float16))
    feeds = {"t0": normal(1, 256, dtype=np.float16)}
    actual = load(proto, limits={"folded_bytes": 1000}).run(feeds)["t2"]
    assert_close(actual, peer_session(proto).run(None, feeds)[0], 2e-3)


def test_many_casts_of_one_16_bit_constant_are_limited():
    nodes = [node("Cast", "w", f"w{i}", to=onnx.TensorProto.FLOAT) for i in range(100)]
    nodes.append(node("Sum", " ".join(["x", *(f"w{i}" for i in range(100))]), "y"))
    proto = model(nodes, {"x": normal(1)}, "y", {"w": normal(20_000, dtype=np.float16)})
    with pytest.raises(marquet.LimitExceeded, match="16-bit constants"):
        load(proto, limits={"memory_bytes": 1 << 20})


def network(dtype=np.float32):
    """Convolutions whose packing depends on the image's size, with some weights that are subnormal or -0."""
    constants = {
        "w": normal(64, 64, 3, 3) / 20,
        "factor": normal(64, 1, 1),
        "line": normal(64, 64, 1, 7) / 20,
        "stored": normal(64, 1, 9, 9) / 9,
        "matrix": normal(64, 300),
        "offset": normal(300),
    }
    for name in ("w", "line", "stored", "matrix"):
        constants[name].flat[:4] = [1e-40, -0.0, -1e-45, 3e-7]
    constants = {name: array.astype(dtype) for name, array in constants.items()}
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("Mul", "a factor", "b"),
        node("Conv", "b line", "c", pads=[0, 3, 0, 3]),
        node("Conv", "c stored", "d", pads=[4] * 4, group=64),
        node("GlobalAveragePool", "d", "pooled"),
        node("Flatten", "pooled", "flat"),
        node("Constant", "", "held", value=onnx.numpy_helper.from_array(constants.pop("matrix"))),
        node("MatMul", "flat held", "product"),
        node("Add", "product offset", "y"),
    ]
    inputs = [
        onnx.helper.make_tensor_value_info(
            "x", onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [1, 64, None, None]
        ),
        info("offset", constants["offset"]),
    ]
    weights = constants | {"held": onnx.numpy_helper.to_array(nodes[6].attribute[0].t)}
    return model(nodes, inputs, "y", constants), weights


@pytest.fixture(params=[np.float32, np.float16])
def used(request, tmp_path, cpu_options):
    """A model that has run and lost its file, a way to load it afresh, its weights, and inputs by size."""
    proto, weights = network(request.param)
    onnx.save(proto, tmp_path / "model.onnx")
    loaded = marquet.load(tmp_path / "model.onnx", **cpu_options)
    feeds = {size: {"x": normal(1, 64, size, size, dtype=request.param)} for size in (1, 2, 9, 24)}
    loaded.run(feeds[24])
    (tmp_path / "model.onnx").write_bytes(b"")
    return loaded, lambda: load(proto, **cpu_options), weights, feeds


def test_other_sizes_after_the_release_give_a_fresh_models_bits(used):
    loaded, fresh, _, feeds = used
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(loaded.run, feeds.values()))
    for result, one in zip(results, feeds.values(), strict=True):
        assert_array_equal(result["y"], fresh().run(one)["y"])


def test_released_weights_and_inner_tensors_can_be_asked_for(used):
    loaded, fresh, weights, feeds = used
    given = loaded.run(feeds[9], outputs=[*weights, "a"])
    for name, array in weights.items():
        assert given[name].tobytes() == array.tobytes(), name
    assert_array_equal(given["a"], fresh().run(feeds[9], outputs=["a"])["a"])


def test_an_initialiser_is_overridden_after_the_release(used):
    loaded, fresh, weights, feeds = used
    fed = feeds[9] | {"offset": weights["offset"] + 1}
    assert_array_equal(loaded.run(fed)["y"], fresh().run(fed)["y"])


def test_a_forked_child_restores_weights(used):
    loaded, fresh, _, feeds = used
    expected = fresh().run(feeds[2])["y"]
    if (child := os.fork()) == 0:
        os._exit(not np.array_equal(loaded.run(feeds[2])["y"], expected))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("external", [False, True])
def test_a_used_models_pickle_matches_the_file(tmp_path, kind, external, cpu_options):
    layer, input_of, _ = KINDS[kind]
    feeds = {"t0": input_of(512) + 1}
    onnx.save(stack(layer, 512, 2, feeds["t0"]), tmp_path / "model.onnx", save_as_external_data=external)
    # A mapped file is never released, so its fingerprint is that of the bytes on the disk.
    mapped = marquet.load(tmp_path / "model.onnx", map_weights=True, **cpu_options)
    loaded = marquet.load(tmp_path / "model.onnx", **cpu_options)
    expected = loaded.run(feeds)["t2"]
    assert loaded._fingerprint() == mapped._fingerprint()
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).run(feeds)["t2"], expected)


def test_a_builders_weights_serve_a_second_model_after_the_first_has_gone():
    builder = marquet.Builder()
    weights, x = normal(200, 200), normal(3, 200)
    builder.output(
        "y", builder.op("MatMul", [builder.input("x", np.float32, x.shape), builder.constant(weights)])
    )
    assert_close(marquet.load(builder).run({"x": x})["y"], x @ weights)
    gc.collect()
    assert_close(marquet.load(builder, backends=["reference"]).run({"x": x})["y"], x @ weights)


def test_every_weight_of_the_corpus_is_restored_bit_for_bit(corpus, cpu_options):
    """Loading packs the models of fixed shapes, and a fingerprint restores all that was released."""
    paths = sorted([*corpus.glob("onnx/*.onnx"), *corpus.glob("tflite/*.tflite")])
    compared = 0
    for path in paths:
        try:
            mapped = marquet.load(path, map_weights=True, **cpu_options)
        except marquet.Unsupported:
            continue
        assert marquet.load(path, **cpu_options)._fingerprint() == mapped._fingerprint(), path.name
        compared += 1
    assert compared > len(paths) / 2
