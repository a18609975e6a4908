"""A step of cpu that has served other shapes gives the bits of a fresh model, and agrees with reference."""

import marquet
import numpy as np
import pytest
from onnx_models import assert_close, generator, i64, info, model, node, normal

# Pairs of sizes on both sides of the kernels' limits for short rows, packed keys and threads.
SIZES = [(5, 7), (2, 3), (300, 2), (3, 300), (1, 9), (70, 130), (9, 1), (400, 4), (2, 2), (5, 7)]


def truths(*shape):
    return generator().random(shape) < 0.8


# Each has its nodes, its inputs for a pair of sizes, and its constants.
CASES = {
    "elementwise": (
        [node("Mul", "x row", "a"), node("Where", "keep a column", "b"), node("Erf", "b", "y")],
        lambda m, n: {
            "x": normal(3, m, n),
            "row": normal(n),
            "column": normal(m, 1),
            "keep": truths(3, 1, n),
        },
        {},
    ),
    "add and normalise": (
        [node("Add", "a b", "s"), node("LayerNormalization", "s w", "n"), node("Mul", "n s", "y")],
        lambda m, n: {"a": normal(m, n, 12), "b": normal(m, n, 12)},
        {"w": np.linspace(1, 2, 12, dtype=np.float32)},
    ),
    "computed scale": (
        [node("RMSNormalization", "x w", "y")],
        lambda m, n: {"x": normal(m, n), "w": normal(n)},
        {},
    ),
    "one scale": (
        [node("RMSNormalization", "x w", "y")],
        lambda m, n: {"x": normal(m, n)},
        {"w": np.float32([3])},
    ),
    "softmax": ([node("Softmax", "x", "y")], lambda m, n: {"x": normal(m, n)}, {}),
    "mean": (
        [node("ReduceMean", "x axes", "y", keepdims=0)],
        lambda m, n: {"x": normal(3, m, n)},
        {"axes": i64(0, 2)},
    ),
    "argmax": ([node("ArgMax", "x", "y", axis=1)], lambda m, n: {"x": normal(m, n)}, {}),
    "gather": (
        [node("Gather", "x at", "y", axis=1)],
        lambda m, n: {"x": normal(2, m, 3), "at": generator().integers(-m, m, (n, 2))},
        {},
    ),
    "last row": (
        [node("Gather", "x at", "y", axis=1)],
        lambda m, n: {"x": normal(2, m, n)},
        {"at": np.int64(-1)},
    ),
    "expand": (
        [node("Shape", "like", "s"), node("Expand", "x s", "y")],
        lambda m, n: {"x": normal(m, 1), "like": normal(2, m, n)},
        {},
    ),
    "tile": (
        [node("Shape", "like", "s"), node("Tile", "x s", "y")],
        lambda m, n: {"x": normal(3, m), "like": normal(n % 4 + 1, m % 3 + 1)},
        {},
    ),
    "rotary": (
        [node("RotaryEmbedding", "x cos sin at", "y", num_heads=2)],
        lambda m, n: {
            "x": normal(2, m, 16),
            "cos": normal(n, 4),
            "sin": normal(n, 4),
            "at": generator().integers(0, n, (2, m)),
        },
        {},
    ),
    "dynamic quantisation": (
        [node("DynamicQuantizeLinear", "x", "y s z")],
        lambda m, n: {"x": normal(m, n, 9)},
        {},
    ),
    "quantised sum": (
        [
            node("DequantizeLinear", "a step", "x"),
            node("DequantizeLinear", "b step", "r"),
            node("Add", "x r", "s"),
            node("QuantizeLinear", "s step", "y"),
        ],
        lambda m, n: {"a": np.uint8(abs(normal(m, n)) * 20), "b": np.uint8(abs(normal(n)) * 20)},
        {"step": np.float32(0.25)},
    ),
    "exported attention": (
        [
            node("MatMul", "q k", "a"),
            node("Add", "a mask", "b"),
            node("Softmax", "b", "p"),
            node("MatMul", "p v", "y"),
        ],
        lambda m, n: {
            "q": normal(2, m, 5),
            "k": normal(2, 5, n),
            "v": normal(2, n, m % 7 + 2),
            "mask": normal(n),
        },
        {},
    ),
    "attention with a past": (
        [node("Attention", "q k v _ old_k old_v", "y", is_causal=1, q_num_heads=4, kv_num_heads=2)],
        lambda m, n: (
            {name: normal(2, m, width) for name, width in [("q", 16), ("k", 8), ("v", 8)]}
            | {name: normal(2, 2, n, 4) for name in ["old_k", "old_v"]}
        ),
        {},
    ),
    "heads of changing sizes": (
        [node("Attention", "q k v mask", "y")],
        lambda m, n: (
            {name: normal(2, m % 3 + 1, m, n % 5 + 2) for name in "qkv"} | {"mask": truths(m, max(m - 1, 1))}
        ),
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_sequence_of_shapes(case):
    nodes, feeds_for, constants = CASES[case]
    inputs = [info(name, array, open_sizes=True) for name, array in feeds_for(2, 2).items()]
    source = model(nodes, inputs, "y", constants, opset=23).SerializeToString()
    loaded, reference = marquet.load(source, threads=2), marquet.load(source, backends=["reference"])
    for sizes in SIZES:
        feeds = feeds_for(*sizes)
        result = loaded.run(feeds)["y"]
        np.testing.assert_array_equal(
            result, marquet.load(source, threads=2).run(feeds)["y"], err_msg=str(sizes)
        )
        assert_close(result, reference.run(feeds)["y"], steps=int(result.dtype == np.uint8))
    report = loaded.explain({name: array.shape for name, array in feeds.items()})
    assert "reference" not in [row["kernel"] for row in report["nodes"]]
