"""MatMulNBits with int8 activations, fused layers, and tables that are tied to a product's weights."""

import pickle
import platform

import marquet
import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto
from onnx_models import (
    assert_close,
    i64,
    info,
    integers,
    load,
    model,
    node,
    normal,
    peer_session,
)
from test_weight_memory import memory_in_files


def kernels(loaded, feeds):
    return [step["kernel"].rpartition("_")[0] for step in loaded.profile(feeds)]


def n_bits(name, x, depth, columns, bits=4, block_size=32, zero_points=False, scales=np.float32, level=4):
    """A node that makes `name`, and its constants. The scales are numbers of the given type."""
    blocks = -(-depth // block_size)
    constants = {
        f"{name}_codes": integers(np.uint8, columns, blocks, block_size * bits // 8),
        f"{name}_scales": (normal(columns, blocks) / 2**bits / 8).astype(scales).astype(np.float32),
    }
    if zero_points:
        constants[f"{name}_zeros"] = integers(np.uint8, columns, -(-blocks * bits // 8))
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size, "accuracy_level": level}
    return node("com.microsoft.MatMulNBits", " ".join([x, *constants]), name, **sizes), constants


def with_open_rows(nodes, depth, outputs, constants):
    x = info("x", normal(2, 2, depth), open_sizes=True)
    x.type.tensor_type.shape.dim[2].dim_value = depth
    return model(nodes, [x], outputs, constants)


@pytest.fixture(scope="module")
def byte_products():
    product, constants = n_bits("y", "x", 32, 16)
    loaded = load(with_open_rows([product], 32, "y", constants))
    if kernels(loaded, {"x": normal(1, 1, 32)}) != ["matmul_blocks_i8"]:
        pytest.skip("this processor has no products of bytes")


def clear_of_ties(*shape):
    """Each 16 have the magnitude 127, and the rest lie well between steps, which all engines round alike."""
    x = integers(np.int8, *shape, low=-126, high=126) + np.clip(normal(*shape) / 4, -0.4, 0.4)
    x[..., ::16] = 127
    return (x * np.abs(normal(*shape[:-1], 1))).astype(np.float32)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime may round otherwise on Arm")
@pytest.mark.usefixtures("byte_products")
@pytest.mark.parametrize("block_size", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_accuracy_level_4_rounds_the_input_as_onnx_runtime_does(bits, zero_points, block_size):
    depth = 3 * block_size
    product, constants = n_bits("y", "x", depth, 40, bits, block_size, zero_points)
    proto = with_open_rows([product], depth, "y", constants)
    loaded, exact, peer = load(proto), load(proto, backends=["reference"]), peer_session(proto)
    for rows in (1, 2, 3, 13):
        x = clear_of_ties(1, rows, 3, block_size).reshape(1, rows, depth)
        result = loaded.run({"x": x})["y"]
        assert_close(result, peer.run(None, {"x": x})[0], 2e-5)
        assert np.abs(result - exact.run({"x": x})["y"]).max() > 2e-4 * np.abs(result).max()


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_other_levels_keep_float32(level):
    product, constants = n_bits("y", "x", 96, 40, level=level)
    proto, feeds = with_open_rows([product], 96, "y", constants), {"x": normal(1, 5, 96)}
    assert_close(load(proto).run(feeds)["y"], load(proto, backends=["reference"]).run(feeds)["y"])


@pytest.mark.parametrize("rows", [2, 7])
@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e-42, 0])
def test_an_odd_row_gives_an_odd_row(rows, odd):
    product, constants = n_bits("y", "x", 96, 40)
    loaded, x = load(with_open_rows([product], 96, "y", constants)), normal(1, rows, 96)
    before = loaded.run({"x": x})["y"]
    x[0, 1] = 0
    x[0, 1, 40] = odd
    after = loaded.run({"x": x})["y"]
    assert_array_equal(np.delete(after, 1, axis=1), np.delete(before, 1, axis=1))
    assert (np.abs(after[0, 1]) < 1e-35).all() if np.isfinite(odd) else not np.isfinite(after[0, 1]).any()


def decoder_block(level):
    """An RMS norm and a gated MLP, as onnxruntime-genai's builder writes them."""
    parts = [
        n_bits("gate", "normed", 96, 320, level=level),
        n_bits("up", "normed", 96, 320, level=level),
        n_bits("down", "hidden", 320, 96, level=level),
    ]
    nodes = [
        node("SimplifiedLayerNormalization", "x scale", "normed", epsilon=1e-5),
        parts[0][0],
        parts[1][0],
        node("Sigmoid", "gate", "sigmoid"),
        node("Mul", "gate sigmoid", "silu"),
        node("Mul", "silu up", "hidden"),
        parts[2][0],
        node("Add", "down x", "y"),
    ]
    return with_open_rows(nodes, 96, "y", {"scale": normal(96), **parts[0][1], **parts[1][1], **parts[2][1]})


@pytest.mark.usefixtures("byte_products")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_normalised_gated_mlp_is_two_steps_at_every_size(threads):
    proto = decoder_block(level=4)
    loaded = load(proto, threads=threads)
    # With these as outputs, neither the norm nor the gate is fused.
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("normed", "gate", "up"))
    apart = load(proto, threads=threads)
    for batch, rows in [(1, 7), (1, 1), (1, 2), (1, 200), (3, 1), (2, 25), (1, 49)]:
        feeds = {"x": normal(batch, rows, 96)}
        assert kernels(loaded, feeds) == ["gated_matmul_blocks_i8", "matmul_blocks_i8"]
        assert "gated_matmul_blocks_i8" not in kernels(apart, feeds)
        # A last bit may send a hidden number to the next step of int8.
        assert_close(loaded.run(feeds)["y"], apart.run(feeds)["y"], 2e-3)


def test_a_normalised_gated_mlp_in_float32_agrees_with_onnx_runtime():
    proto = decoder_block(level=0)
    loaded, peer = load(proto), peer_session(proto)
    for rows in (1, 2, 30):
        feeds = {"x": normal(1, rows, 96)}
        assert "gated_matmul_weight_only" in kernels(loaded, feeds)
        assert_close(loaded.run(feeds)["y"], peer.run(None, feeds)[0])


def tied_blocks(words, width, bits=4, **options):
    head, constants = n_bits("logits", "rows", width, words, bits, level=0, **options)
    inputs = " ".join(["table", "ids", *list(constants)[1:]])
    nodes = [
        node("Reshape", "logits_codes flat", "table"),
        node("com.microsoft.GatherBlockQuantized", inputs, "rows", bits=bits, block_size=32),
        head,
    ]
    return nodes, {**constants, "flat": i64(words, width * bits // 8)}


def tied_floats(words, width, dtype):
    nodes = [node("Gather", "table ids", "rows"), node("Transpose", "table", "head")]
    return [*nodes, node("MatMul", "rows head", "logits")], {"table": normal(words, width, dtype=dtype)}


def tied_columns(words, width, dtype):
    nodes = [node("Transpose", "head", "table"), node("Gather", "table ids", "rows")]
    return [*nodes, node("MatMul", "rows head", "logits")], {"head": normal(width, words, dtype=dtype)}


def tied_widened(words, width):
    nodes = [node("Cast", "halves", "table", to=TensorProto.FLOAT), node("Gather", "table ids", "rows")]
    nodes.append(node("Gemm", "rows table", "logits", transB=1))
    return nodes, {"halves": normal(words, width, dtype=np.float16)}


TIED = {
    "4 bits": tied_blocks,
    "4 bits with zero points": lambda *sizes: tied_blocks(*sizes, zero_points=True),
    "float16 scales": lambda *sizes: tied_blocks(*sizes, scales=np.float16),
    "bfloat16 scales": lambda *sizes: tied_blocks(*sizes, scales=ml_dtypes.bfloat16),
    "8 bits": lambda *sizes: tied_blocks(*sizes, bits=8, zero_points=True),
    "float32": lambda *sizes: tied_floats(*sizes, np.float32),
    "float16": lambda *sizes: tied_floats(*sizes, np.float16),
    "float32 columns": lambda *sizes: tied_columns(*sizes, np.float32),
    "float16 columns": lambda *sizes: tied_columns(*sizes, np.float16),
    "widened float16": tied_widened,
}


def tied_model(kind, words, width, ids):
    nodes, constants = TIED[kind](words, width)
    return model(nodes, {"ids": ids}, "rows logits", constants)


@pytest.mark.parametrize("kind", TIED)
@pytest.mark.parametrize("isa", [None, "scalar"])
def test_a_tied_table_is_read_from_the_head(kind, isa):
    feeds = {"ids": i64(0, 530, -1, 17, 512, 63, 64)}
    proto = tied_model(kind, 531, 320, feeds["ids"])
    loaded = load(proto, backend_options={"cpu": {"isa": isa} if isa else {}})
    rows, logits = peer_session(proto).run(None, feeds)
    assert "gather_tied" in kernels(loaded, feeds)
    # A pickle has the fingerprint of the weights, which are restored for it.
    for result in (loaded.run(feeds), pickle.loads(pickle.dumps(loaded)).run(feeds)):
        assert_array_equal(result["rows"], rows)
        assert_close(result["logits"], logits, 2e-3 if logits.dtype == np.float16 else 1e-5)
    with pytest.raises(marquet.InvalidInput, match="index 531 is outside"):
        loaded.run({"ids": np.full(7, 531)})


@pytest.mark.parametrize(("kind", "words"), [("4 bits", 64000), ("float32", 10000), ("float16", 20000)])
def test_a_tied_table_is_resident_once(tmp_path, kind, words):
    small, large = tmp_path / "small.onnx", tmp_path / "large.onnx"
    onnx.save(tied_model(kind, 512, 64, i64(0)), small)
    onnx.save(tied_model(kind, words, 1024, i64(0)), large)
    resident, _ = memory_in_files(small, large)
    assert resident < 1.2


def test_a_table_with_other_scales_is_not_tied():
    nodes, constants = tied_blocks(531, 320)
    nodes[1].input[2] = "own"
    feeds = {"ids": i64(3, 530)}
    proto = model(nodes, feeds, "rows logits", {**constants, "own": normal(531, 10)})
    assert_close(list(load(proto).run(feeds).values()), peer_session(proto).run(None, feeds))
