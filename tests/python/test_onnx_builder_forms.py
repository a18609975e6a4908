"""The operators that onnxruntime-genai's builder writes for only some families, against ONNX Runtime."""

import marquet
import numpy as np
import pytest
from onnx import TensorProto
from onnx.numpy_helper import from_array
from onnx_models import (
    Fed,
    assert_agrees,
    assert_close,
    graph,
    i64,
    info,
    integers,
    load,
    model,
    node,
    normal,
    one_node,
    peer_session,
    run,
)
from onnxruntime import OrtValue

CONVOLUTION = "com.microsoft.CausalConvWithState"
ATTENTION = "com.microsoft.LinearAttention"
ROTATION = "com.microsoft.MRotaryEmbedding"
either_shapes = pytest.mark.parametrize("open_sizes", [False, True])


def kernels(loaded, feeds):
    report = loaded.explain({name: array.shape for name, array in feeds.items()})
    return " ".join(str(row["kernel"]) for row in report["nodes"])


@either_shapes
@pytest.mark.parametrize(
    ("x", "past", "attributes"),
    [
        ((2, 6, 5), (2, 6, 2), {"activation": "silu", "ndim": 1, "state_window": 0}),
        ((1, 6, 1), (1, 6, 4), {"activation": "none", "dilation": 2}),
        ((2, 6, 1), None, {"activation": "swish"}),
        ((2, 5, 6), (2, 2, 6), {"channels_last": 1}),
        ((2, 3, 2, 3), (2, 4, 2, 3), {"channels_last": 1, "dilation": 2}),
        ((2, 3, 3, 2), None, {"channels_last": 1}),
    ],
)
def test_causal_convolution(x, past, attributes, open_sizes):
    operands = [normal(*x), normal(6, 1, 3), *([normal(6), Fed(normal(*past))] if past else [])]
    assert_agrees(*one_node(CONVOLUTION, operands, "y state", open_sizes=open_sizes, **attributes))


def attention_operands(tokens, queries, keys, states, decay_width, beta_width, rows=5, columns=37):
    widths = queries * rows, keys * rows, states * columns
    q, k, v = (Fed(normal(2, tokens, width) / 3) for width in widths)
    decay = Fed(-np.abs(normal(2, tokens, decay_width))) if decay_width else None
    beta = Fed(np.abs(normal(2, tokens, beta_width))) if beta_width else None
    return [q, k, v, Fed(normal(2, states, rows, columns)), decay, beta]


@pytest.mark.parametrize("tokens", [1, 6])
@pytest.mark.parametrize(
    ("rule", "heads", "decay_width", "beta_width", "scale"),
    [
        ("gated_delta", (2, 2, 4), 4, 4, 1.0),
        ("gated_delta", (2, 4, 4), 4 * 5, 1, 0.0),
        ("gated", (6, 2, 2), 2, 0, 0.0),
        ("delta", (4, 1, 2), 0, 2, 0.3),
        ("linear", (2, 3, 6), 0, 0, 0.0),
        # A rule passes over the operands that it has no use for.
        ("linear", (2, 2, 2), 2, 2, 0.0),
    ],
)
def test_linear_attention(rule, heads, decay_width, beta_width, scale, tokens):
    operands = attention_operands(tokens, *heads, decay_width, beta_width)
    attributes = {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": rule, "scale": scale}
    proto, feeds = one_node(ATTENTION, operands, "y state", chunk_size=16, **attributes)
    assert_agrees(proto, feeds)
    assert "linear_attention_f32" in kernels(load(proto), feeds)
    operands[3] = None
    assert_agrees(*one_node(ATTENTION, operands, "y state", **attributes))


def assert_keeps_a_window(op, operands_for, tokens, **attributes):
    """ONNX Runtime has no window on the CPU, so each slot is compared with its state after a shorter run."""
    window = 3
    last = [
        peer_session(proto).run(None, feeds)
        for proto, feeds in (
            one_node(op, operands_for(n), "y state", **attributes) for n in range(1, tokens + 1)
        )
    ]
    states = [np.zeros_like(last[0][1])] * window + [state for _, state in last]
    operands = operands_for(tokens)
    past = operands[3].array
    operands[3] = Fed(np.stack([normal(*past.shape), normal(*past.shape), past]))
    for open_sizes in (False, True):
        proto, feeds = one_node(
            op, operands, "y state", open_sizes=open_sizes, state_window=window, **attributes
        )
        assert_close(run(proto, feeds), [last[-1][0], np.stack(states[-window:])])


@pytest.mark.parametrize("tokens", [1, 3, 5])
def test_a_window_of_states(tokens):
    x, weights, past = normal(2, 4, tokens), normal(4, 1, 3), normal(2, 4, 2)
    assert_keeps_a_window(CONVOLUTION, lambda n: [x[..., :n], weights, None, Fed(past)], tokens)
    assert_keeps_a_window(
        CONVOLUTION,
        lambda n: [x.mT[:, :n].copy(), weights, None, Fed(past.mT.copy())],
        tokens,
        channels_last=1,
    )
    whole = attention_operands(tokens, 2, 2, 4, 4, 4)
    assert_keeps_a_window(
        ATTENTION,
        lambda n: [one if i == 3 else Fed(one.array[:, :n].copy()) for i, one in enumerate(whole)],
        tokens,
        q_num_heads=2,
        kv_num_heads=4,
    )


@either_shapes
def test_gates(open_sizes):
    def check(op, operands, outputs="y", **attributes):
        assert_agrees(
            *one_node(f"com.microsoft.{op}", operands, outputs, open_sizes=open_sizes, **attributes)
        )

    check(
        "LinearAttentionGate", [normal(2, 3, 4) * 9, normal(4), normal(4), Fed(normal(2, 3, 4))], "decay beta"
    )
    check("LinearAttentionGate", [normal(2, 3, 4), normal(4), normal(4)])
    check("GatedRMSNorm", [normal(2, 3, 12) / 100, normal(4), Fed(normal(2, 3, 12))])
    check("GatedRMSNorm", [normal(3, 5), normal(5), Fed(normal(3, 5))], activation="sigmoid", epsilon=0.1)
    check("GatedAdd", [normal(2, 3, 5), Fed(normal(2, 3, 5)), Fed(normal(2, 3, 1))])


@either_shapes
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 5, 32), {"num_heads": 2, "mrope_section": [2, 3, 3]}),
        ((2, 5, 32), {"num_heads": 2, "mrope_section": [4, 3, 1], "mrope_layout": 1, "interleaved": 1}),
        (
            (2, 5, 48),
            {"num_heads": 2, "mrope_section": [1, 2, 5], "mrope_layout": 1, "rotary_embedding_dim": 16},
        ),
        (
            (2, 3, 5, 20),
            {"num_heads": 3, "mrope_section": [0, 8, 0], "rotary_embedding_dim": 16, "scale": 0.5},
        ),
    ],
)
def test_multimodal_rotary_embedding(shape, attributes, open_sizes):
    operands = [
        normal(*shape),
        Fed(integers(np.int64, 3, 2, 5, low=0, high=10)),
        normal(11, 8),
        normal(11, 8),
    ]
    assert_agrees(*one_node(ROTATION, operands, open_sizes=open_sizes, **attributes))


def test_bad_attributes_are_named():
    def refusal(error, words, op, operands, outputs="y state", **attributes):
        with pytest.raises(error, match=words):
            load(one_node(op, operands, outputs, **attributes)[0])

    invalid, signal = marquet.InvalidModel, [normal(1, 4, 5), normal(4, 1, 3)]
    refusal(marquet.Unsupported, "ndim is 2", CONVOLUTION, [normal(1, 4, 5, 5), normal(4, 1, 3, 3)], ndim=2)
    refusal(invalid, "state_window is 9", CONVOLUTION, signal, state_window=9)
    refusal(invalid, "has 3 samples, not 2", CONVOLUTION, [*signal, None, normal(1, 4, 3)])
    operands = attention_operands(2, 2, 3, 4, 4, 4)
    refusal(invalid, "one must divide", ATTENTION, operands, q_num_heads=2, kv_num_heads=3)
    refusal(invalid, "keys of width 15", ATTENTION, operands, q_num_heads=2, kv_num_heads=4)
    operands = [normal(1, 2, 8), np.zeros((3, 1, 2), np.int64), normal(5, 4), normal(5, 4)]
    refusal(invalid, "mrope_section must be", ROTATION, operands, "y", num_heads=1, mrope_section=[1, 1, 1])


def hybrid_layer():
    """Qwen3.5's, with two key heads of size 8 and four value heads of size 40."""
    nodes = [
        node("MatMul", "x w", "mixed"),
        node("Transpose", "mixed", "signal", perm=[0, 2, 1]),
        node(CONVOLUTION, "signal taps bias past.conv", "filtered present.conv", activation="silu"),
        node("Transpose", "filtered", "qkv", perm=[0, 2, 1]),
        node("Split", "qkv widths", "q k v", axis=-1),
        node("Reshape", "k by_head", "heads"),
        node("LpNormalization", "heads", "units"),
        node("Reshape", "units joined", "keys"),
        node("MatMul", "x w_gate", "gates"),
        node("com.microsoft.LinearAttentionGate", "gates dt_bias decay_scale gates", "decay beta"),
        node(
            ATTENTION,
            "q keys v past.recurrent decay beta",
            "read present.recurrent",
            q_num_heads=2,
            kv_num_heads=4,
        ),
        node("com.microsoft.GatedRMSNorm", "read scale v", "y"),
    ]
    constants = {"w": normal(12, 192), "taps": normal(192, 1, 4), "bias": normal(192), "scale": normal(40)}
    constants |= {"w_gate": normal(12, 4), "dt_bias": normal(4), "decay_scale": -np.abs(normal(4)) / 9}
    constants |= {"widths": i64(16, 16, 160), "by_head": i64(0, 0, 2, 8), "joined": i64(0, 0, 16)}
    states = {
        "past.conv": np.zeros((1, 192, 3), np.float32),
        "past.recurrent": np.zeros((1, 4, 8, 40), np.float32),
    }
    inputs = [info("x", normal(1, 1, 12)), *(info(name, array) for name, array in states.items())]
    inputs[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    return model(nodes, inputs, "y present.conv present.recurrent", constants), states


def test_a_hybrid_layer_carries_its_states_on_tuned_kernels():
    proto, states = hybrid_layer()
    peer, carried = peer_session(proto), load(proto, carry={"present.*": "past.*"})
    for tokens in (5, 1, 1, 70, 3, 1):
        feeds = {"x": normal(1, tokens, 12) / 3}
        y, states["past.conv"], states["past.recurrent"] = peer.run(None, feeds | states)
        assert_close(carried.run(feeds)["y"], y, tolerance=1e-4)
        assert "reference" not in kernels(carried, feeds)


def test_rotary_tables_that_change_with_the_length():
    """As in Phi-3 with a long context."""
    branches = {
        name: graph(
            [node("Constant", "", table, value=from_array(normal(rows, 4))) for table in "cs"], [], "c s"
        )
        for name, rows in [("then_branch", 20), ("else_branch", 4)]
    }
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Greater", "length limit", "is_long"),
        node("If", "is_long", "cos sin", **branches),
        node("com.microsoft.RotaryEmbedding", "x start cos sin", "y"),
    ]
    constants = {"one": np.int64(1), "limit": np.int64(4), "start": i64(0)}
    proto = model(nodes, [info("x", normal(1, 1, 16), open_sizes=True)], "y", constants)
    assert_agrees(proto, *({"x": normal(1, length, 16)} for length in (3, 4, 5, 9, 2)))


def sparse_attention(packed, last_column=2):
    """Four heads take turns at two layouts of three blocks."""
    projections = {"q": 128} if packed else {"q": 64, "k": 32, "v": 32}
    names = f"{'q _ _' if packed else 'q k v'} past_k past_v starts columns total lengths cos sin"
    heads = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16}
    attention = node(
        "com.microsoft.SparseAttention", names, "y present_k present_v", do_rotary=packed, **heads
    )
    constants = {
        "starts": np.int32([[0, 1, 2, 4], [0, 1, 3, 5]]),
        "columns": np.int32([[0, 1, 0, 2, -1], [0, 0, 1, 1, last_column]]),
        "cos": normal(48, 8),
        "sin": normal(48, 8),
    }
    inputs = [info(name, normal(1, 1, 1), open_sizes=True) for name in projections]
    inputs += [info(name, normal(2, 2, 48, 16)) for name in ("past_k", "past_v")]
    inputs += [info("total", np.int32(0)), info("lengths", np.int32([0, 0]))]
    return model([attention], inputs, "y present_k present_v", constants), projections


@pytest.mark.parametrize("packed", [0, 1])
def test_sparse_attention(packed):
    proto, projections = sparse_attention(packed)
    peer, loaded = peer_session(proto), load(proto, carry={"present_*": "past_*"})
    # ONNX Runtime insists on updating its caches in place.
    binding, caches = peer.io_binding(), np.zeros((2, 2, 2, 48, 16), np.float32)
    for name, cache in zip("kv", map(OrtValue.ortvalue_from_numpy, caches), strict=True):
        binding.bind_ortvalue_input(f"past_{name}", cache)
        binding.bind_ortvalue_output(f"present_{name}", cache)
    for tokens, total in [(31, 31), (1, 32), (1, 33), (1, 34)]:
        feeds = {name: normal(2, tokens, width) for name, width in projections.items()}
        feeds |= {"total": np.array(total, np.int32), "lengths": np.int32([total, total])}
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("y")
        peer.run_with_iobinding(binding)
        assert_close(loaded.run(feeds)["y"], binding.copy_outputs_to_cpu()[-1])
    with pytest.raises(marquet.InvalidModel, match="layout 1 names block 3 of 3"):
        load(sparse_attention(packed, last_column=3)[0])


@pytest.mark.parametrize("form", ["cross", "masked", "past"])
def test_the_scores_of_multi_head_attention(form):
    """As in ONNX Runtime's own export of Whisper, with --output_cross_qk."""
    keys = [Fed(normal(2, 2, 5, 4) if form == "cross" else normal(2, 5, 8)) for _ in range(2)]
    more = {
        "cross": [],
        "masked": [normal(24), Fed(np.int32([[1] * 5, [1, 1, 1, 0, 0]])), Fed(normal(1, 2, 3, 5))],
        "past": [None] * 3 + [Fed(normal(2, 2, 6, 4)) for _ in range(2)],
    }[form]
    outputs = "y keys values scores" if form == "past" else "y _ _ scores"
    attributes = {"num_heads": 2, "mask_filter_value": -30.0} | ({"scale": 0.3} if form == "past" else {})
    operands = [normal(2, 3, 8), *keys, *more]
    proto, feeds = one_node("com.microsoft.MultiHeadAttention", operands, outputs, **attributes)
    # ONNX Runtime doesn't infer it.
    proto.graph.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT
    assert_agrees(proto, feeds)
