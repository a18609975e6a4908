"""The com.microsoft operators, against ONNX Runtime."""

import marquet
import ml_dtypes
import numpy as np
import pytest
from onnx_models import (
    Fed,
    assert_agrees,
    assert_close,
    f32,
    integers,
    load,
    normal,
    one_node,
    peer_session,
    run,
)

BATCH, LENGTH, HEADS, HEAD_SIZE = 2, 5, 4, 16
HIDDEN = HEADS * HEAD_SIZE


def check(op, operands, outputs="y", *, tolerance=1e-5, steps=0, **attributes):
    """With fixed sizes and with open ones, which take different paths through the expansions."""
    for open_sizes in (False, True):
        proto, feeds = one_node(f"com.microsoft.{op}", operands, outputs, open_sizes=open_sizes, **attributes)
        assert_agrees(proto, feeds, tolerance=tolerance, steps=steps)


def i32(values):
    return np.array(values, np.int32)


def scaling(dtype, scale, offset=0):
    return [np.float32(scale), dtype((128 if dtype == np.uint8 else 0) + offset)]


def scales(*shape):
    return np.abs(normal(*shape)) * 0.005 + 0.002


def weights(*shape):
    """Of 7 bits, since the peer's products saturate on processors without VNNI."""
    return integers(np.int8, *shape, low=-63, high=63)


both_signs = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


@both_signs
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_quantised_binary(op, dtype):
    a, b = integers(dtype, 2, 3, 17), integers(dtype, 3, 1)
    check(
        op,
        [a, *scaling(dtype, 0.02, 3), Fed(b), *scaling(dtype, 0.03, -7), *scaling(dtype, 0.07, 5)],
        steps=1,
    )


@both_signs
@pytest.mark.parametrize(
    ("op", "scale", "attributes"),
    [
        ("QLinearSigmoid", 0.01, {}),
        ("QLinearLeakyRelu", 0.04, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", 0.02, {}),
        ("QLinearGlobalAveragePool", 0.02, {"channels_last": 1}),
        ("QLinearAveragePool", 0.03, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("QLinearAveragePool", 0.03, {"kernel_shape": [2, 2], "channels_last": 1, "count_include_pad": 1}),
    ],
)
def test_quantised_unary(op, scale, attributes, dtype):
    x = integers(dtype, 2, 4, 5, 6)
    check(op, [x, *scaling(dtype, 0.05, 4), *scaling(dtype, scale, -3)], steps=1, **attributes)


@pytest.mark.parametrize("version", [11, 13])
def test_quantised_softmax(version):
    operands = [integers(np.uint8, 2, 3, 4), *scaling(np.uint8, 0.02), *scaling(np.uint8, 1 / 256, -128)]
    proto, feeds = one_node("com.microsoft.QLinearSoftmax", operands, axis=1)
    proto.graph.node[0].attribute.add(name="opset", i=version, type="INT")
    assert_agrees(proto, feeds, steps=1)


@both_signs
def test_quantised_concat_and_where(dtype):
    a = [Fed(integers(dtype, 2, 3)), *scaling(dtype, 0.02, 3)]
    b = [Fed(integers(dtype, 2, 3)), *scaling(dtype, 0.05, -9)]
    check("QLinearWhere", [normal(2, 3) > 0, *a, *b, *scaling(dtype, 0.05)], steps=1)
    proto, feeds = one_node(
        "com.microsoft.QLinearConcat", [*scaling(dtype, 0.05), *a, *b], axis=1, constant_first=True
    )
    assert_agrees(proto, feeds, steps=1)


@both_signs
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("quantised_output", [False, True])
def test_qgemm(dtype, transposed, quantised_output):
    b = weights(*((7, 20) if transposed else (20, 7)))
    operands = [integers(dtype, 3, 20), *scaling(dtype, 0.02, 3), b, scales(7), np.zeros(7, np.int8)]
    operands += [
        integers(np.int32, 7, low=-9000, high=9000),
        *(scaling(dtype, 0.05) if quantised_output else []),
    ]
    check("QGemm", operands, steps=1, transB=transposed, alpha=0.5 if transposed else 1.0)


@pytest.mark.parametrize("bias", [(), (1,), (7,), (1, 1), (1, 7), (3, 1), (3, 7)])
@pytest.mark.parametrize("columns", [(), (7,)])
def test_qgemm_with_each_form_of_bias(bias, columns):
    b = [weights(20, 7), scales(*columns), np.zeros(columns, np.int8)]
    c = integers(np.int32, *bias, low=-9000, high=9000)
    check(
        "QGemm",
        [integers(np.uint8, 3, 20), *scaling(np.uint8, 0.02, 3), *b, c, *scaling(np.uint8, 0.05)],
        steps=1,
    )
    check("QGemm", [integers(np.uint8, 20, 3), *scaling(np.uint8, 0.02, 3), *b, Fed(c)], transA=1, alpha=0.5)


def test_quantised_channels_last():
    x = integers(np.uint8, 1, 6, 7, 3)
    filters = [weights(4, 3, 3, 3), scales(4), np.zeros(4, np.int8)]
    bias = integers(np.int32, 4, low=-9000, high=9000)
    operands = [x, *scaling(np.uint8, 0.02), *filters, *scaling(np.uint8, 0.05), bias]
    check("QLinearConv", operands, steps=1, channels_last=1, pads=[1, 1, 1, 1])
    check("NhwcMaxPool", [x], kernel_shape=[2, 3], strides=[2, 2])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_quantize_and_dequantize(dtype):
    check("QuantizeLinear", [normal(3, 4), np.float32(0.013), dtype(90)])
    check("DequantizeLinear", [integers(dtype, 3, 4), scales(4), integers(dtype, 4)], axis=1)


@both_signs
@pytest.mark.parametrize("columns", [(), (6,)])
def test_integer_products_with_float_results(dtype, columns):
    b, scale, zero_point = (
        integers(dtype, 20, 6, low=0, high=63),
        scales(*columns),
        integers(dtype, *columns, low=9, high=40),
    )
    check("DynamicQuantizeMatMul", [normal(2, 3, 20), b, scale, zero_point, normal(6)])
    check(
        "MatMulIntegerToFloat",
        [integers(np.uint8, 3, 20), b, f32(0.1), scale, np.uint8([9]), zero_point, normal(6)],
    )


@pytest.mark.parametrize("columns", [(), (32,)])
def test_dynamic_lstm(columns):
    w, r = weights(2, 6, 32), weights(2, 8, 32)
    zero_points = np.zeros((2, *columns), np.int8)
    operands = [normal(4, 2, 6), w, r, normal(2, 64), None, None, None, None]
    operands += [scales(2, *columns), zero_points, scales(2, *columns), zero_points]
    # The peer also rounds the activations to 8 bits.
    check("DynamicQuantizeLSTM", operands, "y h c", tolerance=2e-2, hidden_size=8, direction="bidirectional")


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 80])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(bits, depth, has_zero_points):
    blocks = -(-depth // 32)
    signed_scales = normal(6, blocks)
    signed_scales[1, 0] = 0
    zero_points = integers(np.uint8, 6, -(-blocks * bits // 8)) if has_zero_points else None
    operands = [
        normal(2, 3, depth),
        integers(np.uint8, 6, blocks, 4 * bits),
        signed_scales,
        zero_points,
        None,
        normal(6),
    ]
    check("MatMulNBits", operands, K=depth, N=6, bits=bits, block_size=32)


def test_matmul_n_bits_with_real_zero_points_or_a_block_index():
    operands = [normal(3, 64), integers(np.uint8, 6, 4, 8), normal(6, 4)]
    sizes = {"K": 64, "N": 6, "bits": 4, "block_size": 16}
    check("MatMulNBits", [*operands, normal(6, 4) + 8], **sizes)
    check("MatMulNBits", [*operands, None, i32(np.arange(64) % 4)], **sizes)
    # With packed zero points, the peer disagrees with itself on an index that changes nothing.
    packed = [*operands, integers(np.uint8, 6, 2)]
    plain, feeds = one_node("com.microsoft.MatMulNBits", packed, **sizes)
    indexed, _ = one_node("com.microsoft.MatMulNBits", [*packed, i32(np.arange(64) // 16)], **sizes)
    assert_close(run(indexed, feeds), peer_session(plain).run(None, feeds))
    halves = [operands[0].astype(np.float16), operands[1], operands[2].astype(np.float16)]
    check("MatMulNBits", halves, tolerance=2e-3, **sizes)


def test_matmul_n_bits_checks_its_sizes():
    operands = [normal(3, 64), integers(np.uint8, 6, 2, 16), normal(6, 2)]
    for sizes, message in [
        ({"K": 96, "N": 6}, "packed in 288 bytes"),
        ({"K": 64, "N": -6}, "N, K and block_size"),
    ]:
        with pytest.raises(marquet.InvalidModel, match=message):
            load(one_node("com.microsoft.MatMulNBits", operands, block_size=32, **sizes)[0])


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(dtype, has_zero_points):
    per_byte = 2 if dtype == np.uint8 else 1
    table, zero_points = (integers(np.uint8, 9, size // per_byte).astype(dtype) for size in (64, 4))
    operands = [
        table,
        Fed(np.array([[8, 0], [-2, 3]])),
        normal(9, 4),
        zero_points if has_zero_points else None,
    ]
    proto, feeds = one_node(
        "com.microsoft.GatherBlockQuantized", operands, block_size=16, constant_first=True
    )
    assert_agrees(proto, feeds)


@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
)
def test_fused_conv(activation):
    operands = [normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4)]
    check("FusedConv", operands, strides=[2, 1], **activation)
    check("FusedConv", [*operands, Fed(normal(1, 4, 4, 4))], **activation)


def test_fused_gemm():
    operands = [normal(3, 5), normal(4, 5), normal(4)]
    check("FusedGemm", operands, transB=1, beta=0.5, activation="Relu")
    check(
        "FusedGemm", operands, transB=1, activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.3
    )


@pytest.mark.parametrize(
    "flags", ["", "transA", "transB", "transA transB", "transBatchA", "transBatchB transB"]
)
def test_fused_matmul(flags):
    check(
        "FusedMatMul",
        [normal(3, 3, 3, 3), Fed(normal(3, 3, 3, 3))],
        alpha=0.3,
        **dict.fromkeys(flags.split(), 1),
    )


@pytest.mark.parametrize(
    ("op", "biases"), [("Gelu", 0), ("BiasGelu", 1), ("FastGelu", 0), ("FastGelu", 1), ("QuickGelu", 0)]
)
def test_gelu(op, biases):
    check(op, [normal(2, 3, 8) * 2, *[normal(8)] * biases])


def test_skip_normalisations():
    x, skip = normal(2, 3, 8), Fed(normal(2, 3, 8))
    check("SkipLayerNormalization", [x, skip, normal(8)])
    check(
        "SkipLayerNormalization",
        [x, Fed(normal(3, 8)), normal(8), normal(8), normal(8)],
        "y _ _ sum",
        epsilon=0.1,
    )
    check("SkipSimplifiedLayerNormalization", [x, skip, normal(8), normal(8)], "y _ _ sum", epsilon=0.1)
    assert_agrees(
        *one_node("SimplifiedLayerNormalization", [x, normal(8)], axis=-1, epsilon=0.1, stash_type=1)
    )


def padding_mask(length=LENGTH):
    return i32(np.arange(length) < np.array([[length], [length - 2]]))


def test_embed_layer_normalization():
    tokens, segments, positions = (integers(np.int32, BATCH, LENGTH, low=0, high=high) for high in (9, 1, 6))
    words, places, kinds, scale, bias = normal(10, 8), normal(7, 8), normal(2, 8), normal(8), normal(8)
    operands = [tokens, Fed(segments), words, places, kinds, scale, bias, Fed(padding_mask())]
    check("EmbedLayerNormalization", operands, "y lengths")
    check("EmbedLayerNormalization", [*operands, Fed(positions)], "y lengths sum", epsilon=0.1)
    check("EmbedLayerNormalization", [tokens, None, words, places, None, scale, bias], "y lengths")
    tables = [integers(np.uint8, *array.shape) for array in operands[2:7]]
    parameters = [*scales(5), *integers(np.uint8, 5)]
    check("QEmbedLayerNormalization", [*operands[:2], *tables, operands[7], *parameters], "y lengths")


MASKS = {
    "none": lambda total: None,
    "ends": lambda total: Fed(i32([total, total - 2])),
    "ends_and_starts": lambda total: Fed(i32([total, total - 1, 2, 1])),
    "per_key": lambda total: Fed(padding_mask(total)),
    "per_query": lambda total: Fed(
        integers(np.int32, BATCH, LENGTH, total, low=0, high=1) | i32(np.arange(total) == 0)
    ),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask):
    operands = [
        normal(BATCH, LENGTH, 12),
        normal(12, 3 * HIDDEN) / 4,
        normal(3 * HIDDEN),
        MASKS[mask](LENGTH),
    ]
    check("Attention", operands, num_heads=HEADS)
    bias = Fed(normal(1, HEADS, LENGTH, LENGTH))
    sizes = [HIDDEN + 8, HIDDEN + 8, HIDDEN - 16]
    check(
        "Attention",
        [*operands, None, bias],
        num_heads=HEADS,
        qkv_hidden_sizes=sizes,
        scale=0.1,
        mask_filter_value=-3.0,
    )


@pytest.mark.parametrize("mask", ["none", "ends", "per_key"])
@pytest.mark.parametrize("past", [0, 3])
def test_attention_with_a_past(mask, past):
    operands = [
        normal(BATCH, LENGTH, 12),
        normal(12, 3 * HIDDEN) / 4,
        normal(3 * HIDDEN),
        MASKS[mask](past + LENGTH),
    ]
    cache = Fed(normal(2, BATCH, HEADS, past, HEAD_SIZE))
    check("Attention", [*operands, cache], "y present", num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize("columns", [(), (3 * HIDDEN,)])
def test_quantised_attention(columns):
    operands = [integers(np.uint8, BATCH, LENGTH, 12), weights(12, 3 * HIDDEN)]
    operands += [normal(3 * HIDDEN), np.float32(0.02), scales(*columns), Fed(padding_mask()), np.uint8(120)]
    check("QAttention", [*operands, np.zeros(columns, np.int8)], num_heads=HEADS)


@pytest.mark.parametrize("mask", ["none", "ends", "per_key", "per_query"])
def test_multi_head_attention(mask):
    query, bias = normal(BATCH, LENGTH, HIDDEN), normal(3 * HIDDEN)
    across = [Fed(normal(BATCH, 7, HIDDEN)) for _ in "kv"]
    check(
        "MultiHeadAttention",
        [query, *across, bias, MASKS[mask](7), Fed(normal(BATCH, 1, LENGTH, 7))],
        num_heads=HEADS,
    )
    cached = [Fed(normal(BATCH, HEADS, 7, HEAD_SIZE)) for _ in "kv"]
    check("MultiHeadAttention", [query, *cached, bias, MASKS[mask](7)], num_heads=HEADS, scale=0.2)
    fresh = [Fed(normal(BATCH, LENGTH, HIDDEN)) for _ in "kv"]
    operands = [query, *fresh, None, MASKS[mask](7 + LENGTH), None, *cached]
    check("MultiHeadAttention", operands, "y keys values", num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize(("queries", "keys", "past"), [(1, 5, 0), (3, 5, 0), (5, 3, 0), (1, 1, 4), (2, 4, 3)])
@pytest.mark.parametrize("masked", [False, True])
def test_unidirectional_attention_with_unequal_lengths(queries, keys, past, masked):
    operands = [normal(BATCH, queries, HIDDEN), *(Fed(normal(BATCH, keys, HIDDEN)) for _ in "kv"), None]
    total = past + keys
    operands += [Fed(padding_mask(total)), Fed(normal(1, HEADS, queries, total))] if masked else [None, None]
    operands += [Fed(normal(BATCH, HEADS, past, HEAD_SIZE)) for _ in "kv"] if past else []
    check("MultiHeadAttention", operands, "y keys values", num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize("shape", [(BATCH, LENGTH, HIDDEN), (BATCH, HEADS, LENGTH, HEAD_SIZE)])
@pytest.mark.parametrize("fed", [np.asarray, Fed])
@pytest.mark.parametrize("rotated", [6, 8])
def test_rotary_embedding_with_a_cache_as_wide_as_a_head(shape, fed, rotated):
    operands = [normal(*shape), Fed(np.array([7])), *(fed(normal(12, HEAD_SIZE // 2)) for _ in "cs")]
    check("RotaryEmbedding", operands, num_heads=HEADS, rotary_embedding_dim=rotated)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([3]), np.array([[0, 1, 2, 3, 4], [9, 1, 1, 5, 2]])])
def test_rotary_embedding(interleaved, positions):
    whole, part = ([Fed(positions), normal(12, size), normal(12, size)] for size in (HEAD_SIZE // 2, 4))
    x = normal(BATCH, LENGTH, HIDDEN)
    check("RotaryEmbedding", [x, *whole], interleaved=interleaved)
    check("RotaryEmbedding", [normal(BATCH, HEADS, LENGTH, HEAD_SIZE), *whole], interleaved=interleaved)
    check("RotaryEmbedding", [x, *part], interleaved=interleaved, num_heads=HEADS, rotary_embedding_dim=8)


def test_options_that_are_not_handled_are_refused():
    operands = [normal(BATCH, LENGTH, 12), normal(12, 3 * HIDDEN), normal(3 * HIDDEN)]
    with pytest.raises(marquet.Unsupported, match='"do_rotary"'):
        load(one_node("com.microsoft.Attention", operands, num_heads=HEADS, do_rotary=1)[0])
    with pytest.raises(marquet.Unsupported, match="input 6"):
        load(one_node("com.microsoft.Attention", [*operands, None, None, None, i32([1])], num_heads=HEADS)[0])
