"""Mixtures of experts and bitsandbytes' weights, against ONNX Runtime or, where it has no kernel, NumPy."""

import marquet
import numpy as np
import pytest
from onnx_models import Fed, assert_agrees, assert_close, integers, load, normal, one_node, peer_session, run

HIDDEN, INNER, EXPERTS = 64, 32, 5
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = {**SWIGLU, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def kernels(proto, feeds):
    return " ".join(step["kernel"] for step in load(proto).profile(feeds))


def routed(tokens):
    return {"x0": normal(1, tokens, HIDDEN), "x1": normal(tokens, EXPERTS)}


def mixture(op, layers, **attributes):
    x, logits = routed(3).values()
    return one_node(f"com.microsoft.{op}", [x, Fed(logits), *layers], open_sizes=True, **attributes)[0]


def float_layers(width):
    return [
        *(normal(EXPERTS, width, HIDDEN) / 8, normal(EXPERTS, width)),
        *(normal(EXPERTS, HIDDEN, INNER) / 6, normal(EXPERTS, HIDDEN)),
    ]


@pytest.mark.parametrize(
    "attributes",
    [
        {"k": 1},
        {"k": 2, "activation_type": "gelu", "normalize_routing_weights": 1},
        {"k": 5, "activation_type": "silu"},
        {"k": 3, "activation_type": "identity"},
        {"k": 2, **GPT_OSS},
    ],
)
def test_float_experts(attributes):
    proto = mixture("MoE", float_layers(INNER * (1 + ("swiglu_fusion" in attributes))), **attributes)
    assert_agrees(proto, routed(1), routed(7), routed(200))
    assert "grouped_matmul_f32" in kernels(proto, routed(7))


def test_float16_experts():
    operands = [item.astype(np.float16) for item in (*routed(4).values(), *float_layers(2 * INNER))]
    proto, feeds = one_node(
        "com.microsoft.MoE", [operands[0], Fed(operands[1]), *operands[2:]], k=2, **SWIGLU
    )
    assert_agrees(proto, feeds, tolerance=4e-3)
    assert "grouped_matmul_f16_weights" in kernels(proto, feeds)


def quantised_layers(bits, block_size, has_zero_points):
    layers, zero_points = [], []
    for columns, depth in ((2 * INNER, HIDDEN), (HIDDEN, INNER)):
        blocks = (columns, depth // block_size) if block_size else (columns,)
        codes = integers(np.uint8, EXPERTS, columns, depth * bits // 8)
        layers += [codes, normal(EXPERTS, *blocks) / 2 ** (bits + 1), normal(EXPERTS, columns)]
        zero_points.append(integers(np.uint8, EXPERTS, *blocks[:-1], -(-blocks[-1] * bits // 8)))
    return [*layers, None, None, None, *(zero_points if has_zero_points else [None, None])]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("block_size", "has_zero_points"), [(0, False), (0, True), (16, True), (32, False)])
def test_quantised_experts(bits, block_size, has_zero_points):
    sizes = {"expert_weight_bits": bits, **({"block_size": block_size} if block_size else {})}
    proto = mixture("QMoE", quantised_layers(bits, block_size, has_zero_points), k=2, **sizes, **GPT_OSS)
    in_integers = bits == 8 and block_size
    assert_agrees(proto, routed(1), routed(9), tolerance=2e-2 if in_integers else 1e-5)
    assert in_integers or "grouped_matmul_weight_only" in kernels(proto, routed(1))


@pytest.mark.parametrize("normalises", [0, 1])
def test_weights_apart_from_the_scores(normalises):
    layers = [*quantised_layers(4, 32, False), None, Fed(np.abs(normal(6, EXPERTS)))]
    x, logits = routed(6).values()
    attributes = {"k": 2, "block_size": 32, "normalize_routing_weights": normalises, **SWIGLU}
    assert_agrees(*one_node("com.microsoft.QMoE", [x, Fed(logits), *layers], **attributes))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_experts_that_begin_inside_a_panel(threads, accuracy_level):
    hidden, inner, tokens = 300, 26, 170
    x, logits = normal(tokens, hidden), normal(tokens, 3)
    layers = []
    for columns, depth in ((inner, hidden), (hidden, inner)):
        scales = normal(3, columns, -(-depth // 32)) / 40
        layers += [integers(np.uint8, 3, columns, depth // 2), scales, normal(3, columns)]
    proto, feeds = one_node(
        "com.microsoft.QMoE", [x, Fed(logits), *layers], k=3, block_size=32, accuracy_level=accuracy_level
    )
    expected = run(proto, feeds, backends=["reference"])
    assert_close(run(proto, feeds, threads=threads), expected, 2e-2 if accuracy_level else 1e-5)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("fed", [np.asarray, Fed])
def test_grouped_product_by_threads(transposed, fed):
    x, weights, bias = normal(90, 70), normal(9, 70, 333), normal(9, 333)
    groups = integers(np.int64, 90, 3, low=0, high=1)
    groups[:3, 0] = [4, 8, 8]
    operands = [x, fed(weights.swapaxes(1, 2).copy() if transposed else weights), Fed(groups), fed(bias)]
    proto, feeds = one_node("GroupedMatMul", operands, opset=29, transB=transposed)
    expected = (x[:, None, None] @ weights[groups])[:, :, 0] + bias[groups]
    for threads in (1, 3):
        assert_close(run(proto, feeds, threads=threads), [expected])
    with pytest.raises(marquet.InvalidInput, match="group 9 is not one of the 9"):
        run(proto, {**feeds, "x2": groups + 1})


def test_other_layouts_of_a_gate_agree_with_the_interleaved_one():
    first, bias, *second = float_layers(2 * INNER)
    feeds = routed(6)
    expected = peer_session(mixture("MoE", [first, bias, *second], k=2, **SWIGLU)).run(None, feeds)
    gate, linear = ([first[:, i::2], bias[:, i::2]] for i in (0, 1))
    joined = [np.concatenate(pair, 1) for pair in zip(gate, linear, strict=True)]
    for layers, attributes in [
        ([*joined, *second], {"activation_type": "swiglu", "swiglu_fusion": 2}),
        ([*gate, *second, *linear], {"activation_type": "swiglu"}),
        ([*gate, *second, *linear], {"activation_type": "silu"}),
    ]:
        assert_close(run(mixture("MoE", layers, k=2, **attributes), feeds), expected)


def through_experts(feeds, layers, experts, weights, activation):
    first, first_bias, second, second_bias = (layer[experts] for layer in layers)
    inner = activation(np.einsum("th,tknh->tkn", feeds["x0"][0], first) + first_bias)
    results = np.einsum("tkn,tkhn->tkh", inner, second) + second_bias
    return [np.einsum("tk,tkh->th", weights, results)[None].astype(np.float32)]


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("attributes", "activation"),
    [
        ({"activation_type": "relu2"}, lambda x: np.maximum(x, 0) ** 2),
        ({"activation_type": "geglu", "swiglu_fusion": 1}, lambda x: gelu(x[..., ::2]) * x[..., 1::2]),
        (
            {**SWIGLU, "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            lambda x: np.minimum(x / (1 + np.exp(-x)), 0.5)[..., ::2] * x[..., 1::2].clip(-0.5, 0.5),
        ),
    ],
)
def test_activations_that_the_peer_has_only_on_gpus(attributes, activation):
    layers, feeds = float_layers(INNER * (1 + ("swiglu_fusion" in attributes))), routed(4)
    expected = through_experts(feeds, layers, feeds["x1"].argmax(1)[:, None], np.ones((4, 1)), activation)
    assert_close(run(mixture("MoE", layers, normalize_routing_weights=1, **attributes), feeds), expected)


def test_the_sparse_mixer_shares_a_weight_only_among_close_scores():
    layers, feeds = float_layers(INNER), routed(2)
    feeds["x1"] = np.float32([[1, 3, 2, -1, 0], [4, 1, 3.95, 3.9, 0]])
    share = 1 / (1 + np.exp(-0.05))
    expected = through_experts(feeds, layers, [[1, 2], [0, 2]], [[1, 1], [share, share]], lambda x: x)
    proto = mixture("MoE", layers, k=2, use_sparse_mixer=1, activation_type="identity")
    assert_close(run(proto, feeds), expected)


def test_what_experts_refuse():
    layers = quantised_layers(4, 32, False)
    with pytest.raises(marquet.Unsupported, match='quant_type "fp4"'):
        load(mixture("QMoE", layers, quant_type="fp4", **SWIGLU))
    with pytest.raises(marquet.InvalidModel, match="scales for"):
        load(mixture("QMoE", layers, block_size=16, **SWIGLU))
    with pytest.raises(marquet.InvalidModel, match="5 experts, but the router scores 4"):
        load(one_node("com.microsoft.MoE", [normal(3, HIDDEN), normal(3, 4), *float_layers(INNER)])[0])


@pytest.mark.parametrize(
    "groups", [{}, {"n_group": 4, "topk_group": 2}, {"n_group": 6, "group_topk": 9, "topk_group": 3}]
)
def test_group_router(groups):
    operands = [normal(2, 5, 24), normal(24) / 4]
    attributes = {"top_k": 3, "router_sentinel": -9.0, **groups}
    assert_agrees(*one_node("com.microsoft.MoEGroupRouter", operands, open_sizes=True, **attributes))


def test_router_with_all_its_scores():
    operands = [normal(5, 256), normal(8), normal(8, 256) / 16]
    proto, feeds = one_node("com.microsoft.MoEGroupRouter", operands, "_ scores weights", top_k=2)
    shares = 1 / (1 + np.exp(-operands[0] @ operands[2].T))
    assert_close(run(proto, feeds), [shares + operands[1], shares])


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("columns", "depth"), [(40, 64), (37, 45)])
def test_bitsandbytes_weights(quant_type, columns, depth):
    count = columns * depth
    operands = [normal(2, 1, depth), integers(np.uint8, -(-count // 2)), normal(-(-count // 16))]
    sizes = {"N": columns, "K": depth, "block_size": 16, "quant_type": quant_type}
    proto, feeds = one_node("com.microsoft.MatMulBnb4", operands, open_sizes=True, **sizes)
    assert_agrees(proto, feeds, {"x0": normal(3, 7, depth)})
    assert "matmul_codebook" in kernels(proto, feeds)
    # The peer's kernel transposes whatever transB says.
    weights = peer_session(proto).run(None, {"x0": np.eye(depth, dtype=np.float32)[None]})[0][0].T
    x = normal(3, columns)
    assert_close(
        run(*one_node("com.microsoft.MatMulBnb4", [x, *operands[1:]], transB=0, **sizes)), [x @ weights]
    )
    with pytest.raises(marquet.InvalidModel, match="shape"):
        load(one_node("com.microsoft.MatMulBnb4", operands, **{**sizes, "N": columns + 1})[0])
