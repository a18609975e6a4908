"""The less common com.microsoft operators against ONNX Runtime, and FlexAttention against NumPy."""

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import (
    Fed,
    assert_agrees,
    assert_close,
    graph,
    i64,
    integers,
    node,
    normal,
    one_node,
    peer_session,
    run,
)


def check(op, operands, outputs="y", *, tolerance=1e-5, sizes=(False, True), **attributes):
    for open_sizes in sizes:
        proto, feeds = one_node(f"com.microsoft.{op}", operands, outputs, open_sizes=open_sizes, **attributes)
        assert_agrees(proto, feeds, tolerance=tolerance)


def ours(op, operands, outputs="y", **attributes):
    return run(*one_node(f"com.microsoft.{op}", operands, outputs, **attributes))


def theirs(op, operands, outputs="y", **attributes):
    proto, feeds = one_node(f"com.microsoft.{op}", operands, outputs, **attributes)
    return peer_session(proto).run(None, feeds)


either_way = pytest.mark.parametrize("fed", [np.asarray, Fed])


@either_way
def test_forerunners_of_standard_operators(fed):
    x = normal(3, 4, 5)
    check("ExpandDims", [x, fed(np.int32(-2))])
    check("GatherND", [x, fed(np.int32([[2, 1], [0, -1]]))])
    check("Pad", [x, fed(i64(0, 1, 2, 1, 0, -1)[None]), np.float32([3])])
    check("Pad", [x, fed(i64(0, 1, 2, 1, 0, 1))], mode="reflect")
    check("Range", [np.int32([2]), fed(np.int32(9))])
    check("Range", [np.float32(2), fed(np.float32(-1)), np.float32([-0.5])])
    check("Trilu", [x, fed(np.int64(1))], upper=0)
    check("Unique", [np.float32([2, 1, 1, 3, 4, 3])], "y places counts")
    a, b = (integers(np.int16, *shape, low=-9000, high=9000) for shape in ((2, 3, 7), (7, 5)))
    check("MatMulInteger16", [a, fed(b)])


@either_way
def test_transposed_convolution_with_pads_as_an_input(fed):
    operands = [normal(1, 4, 5, 6), normal(4, 3, 3, 3), fed(i64(1, 0, 2, 1)), normal(6)]
    check("ConvTransposeWithDynamicPads", operands, strides=[2, 3], group=2, output_padding=[1, 0])


@pytest.mark.parametrize(
    "attributes", [{"size": 3}, {"size": 2, "step": 3, "dim": 0}, {"size": 6, "dim": -2}]
)
def test_unfolding(attributes):
    check("UnfoldTensor", [normal(7, 6, 5)], **attributes)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(5, 4), (1, 3)])
def test_crop_and_resize(mode, size):
    boxes = np.float32([[0, 0, 1, 1], [0.9, 0.12, 0.2, 0.7], [-0.3, 0.4, 0.6, 1.4], [np.nan, 0, 1, 1]])
    operands = [normal(2, 3, 9, 8), Fed(boxes), Fed(np.int32([1, 0, 1, 0])), Fed(np.int32(size))]
    check("CropAndResize", operands, mode=mode, extrapolation_value=2.5)
    with pytest.raises(marquet.InvalidInput, match="image 2, but there are 2"):
        ours("CropAndResize", [*operands[:2], Fed(np.int32([1, 2, 1, 0])), operands[3]])


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 4, 4), (19, 19)])
def test_inverse(shape):
    """The large elements lie off the diagonal, so rows must change places."""
    x = normal(*shape) + 9 * np.roll(np.eye(shape[-1], dtype=np.float32), 1, 0)
    check("Inverse", [x])
    check("Inverse", [x.astype(np.float64)], tolerance=1e-13)


@pytest.mark.parametrize("different", [300, 20000])
def test_unique_with_few_and_many_values(different):
    check("Unique", [integers(np.int32, 20000, low=0, high=different).astype(np.float32)], "y places counts")


def test_time_warping():
    for costs in (normal(7, 30), normal(1, 9, 4), normal(1, 1), normal(12, 15).round()):
        check("DynamicTimeWarping", [costs])


def test_word_convolution():
    words = np.int32([[1, 2, 3, 4, 5, 6], [3, 1, 0, 0, 0, 0], [0] * 6, [6, 5, 5, 2, 0, 0]])
    check("WordConvEmbedding", [words, normal(5, 1, 3, 4) / 3, normal(5), normal(7, 4)])


@pytest.mark.parametrize(
    ("packed_type", "row_bytes"),
    [
        (0, 1024),
        (1, 512),
        (2, 144),
        (6, 176),
        (8, 272),
        (13, 176),
        (14, 210),
        (20, 144),
        (23, 136),
        (30, 512),
        (42, 72),
    ],
)
def test_rows_of_a_packed_table(packed_type, row_bytes):
    """Bytes below 64 make no float that is large or not finite."""
    operands = [integers(np.uint8, 5, row_bytes, high=63), Fed(np.int32([[4, 1], [-1, 5]]))]
    attributes = {"K": 256, "packed_type": packed_type, "output_dtype": TensorProto.FLOAT}
    assert_agrees(*one_node("com.microsoft.GatherPacked", operands, constant_first=True, **attributes))


def test_layers_on_branches():
    grouped, flat, block = normal(2, 5, 3, 8), normal(2, 5, 24), Fed(normal(2, 5, 8))
    for scale in (None, normal(24), normal(3, 8), normal(8)):
        check("BranchwiseRMSNorm", [grouped, scale], epsilon=0.1)
        check("BranchwiseRMSNorm", [flat, scale], num_branches=3)
    for streams, branches, shapes in ((grouped, 0, [(3,), (3, 1), (3, 8)]), (flat, 3, [(3,), (3, 1), (24,)])):
        for shape in shapes:
            gates = Fed(normal(2, 5, *shape))
            check("HyperConnectionPreMix", [streams, gates], num_branches=branches, reduction_scale=0.3)
            for mix in (None, Fed(normal(2, 5, 3, 3))) if shape != (24,) else ():
                check("HyperConnectionPostMix", [streams, block, gates, mix], num_branches=branches)
    operands = [grouped, Fed(normal(2, 5, 3, 8)), block, normal(3, 8), normal(3, 8)]
    check("EngramGate", operands)
    check("EngramGate", [*operands, normal(3, 8)], "y normalised", epsilon=0.01)
    check("ScaledSiLU", [flat], alpha=0.4)
    check("ScaledSiLU", [flat, Fed(np.float32(1.7))], alpha=0.4)


@pytest.mark.parametrize("size", [1, 2, 3, 12, 13])
def test_repeated_ngrams_are_banned(size):
    operands = [integers(np.int64, 4, 12, low=0, high=2), Fed(normal(4, 6))]
    expected = theirs("NGramRepeatBlock", operands, ngram_size=size)
    np.testing.assert_array_equal(ours("NGramRepeatBlock", operands, ngram_size=size), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("options", range(5))
def test_ngram_hashes(dtype, options):
    ids, moduli = integers(dtype, 2, 9, low=0, high=4), dtype([101, 103, 107, 109, 113, 127])
    segments = np.int32([[0, 0, 0, 1, 1, 0, 0, 2, 2], [5] * 9])
    extras = [integers(dtype, 2, 3, low=0, high=4), dtype(range(0, 600, 100)), dtype(2), segments][:options]
    if options == 3:
        extras[0] = None
    tables = [integers(dtype, 4), moduli]
    attributes = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 7, "reset_on_eos": 1}
    check("NGramHashMapping", [ids, *tables, *extras], "y state", **attributes)
    extras[3:] = [array.ravel() for array in extras[3:]]
    operands = [ids.ravel(), *tables, Fed(np.int32([0, 2, 18])), *extras]
    check("VarlenNGramHashMapping", operands, "y state", **attributes)


BOUNDS = Fed(np.int32([0, 1, 6]))


def test_causal_convolution_of_a_ragged_batch():
    operands = [normal(6, 4), normal(4, 1, 3), BOUNDS, normal(4), Fed(normal(2, 4, 4))]
    check("VarlenCausalConvWithState", operands, "y state", dilation=2, activation="silu")


@pytest.mark.parametrize("layout", ["batch", "even", "ragged", "fused"])
@pytest.mark.parametrize(
    ("decay", "attributes"),
    [
        ((4,), {}),
        ((4,), {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1, "scale": 0.7}),
        ((4, 5), {"gate_activation": "kda", "gate_lower_bound": -2.0, "qk_l2_norm": 1}),
        (None, {"update_rule": "delta"}),
    ],
)
def test_gated_delta_net(layout, decay, attributes):
    tokens = (2, 3) if layout == "batch" else (6,)
    projections = [normal(*tokens, *head) / 3 for head in ((2, 5), (2, 5), (4, 7))]
    if "qk_l2_norm" in attributes:
        projections[1][..., 0, :] *= 1e-6
    if layout == "fused":
        projections = [np.hstack([x.reshape(6, -1) for x in projections])]
    operands = [*map(Fed, projections), None, None][:3] + [BOUNDS if layout == "ragged" else None]
    operands += [decay and Fed(-np.abs(normal(*tokens, *decay))), Fed(np.abs(normal(*tokens, 4)))]
    operands += [
        Fed(normal(2, 4, 7, 5)),
        *([normal(4), normal(*decay)] if "gate_activation" in attributes else []),
    ]
    check("GatedDeltaNet", operands, "y state", sizes=[False], **attributes)


def test_attention_on_projections_that_are_packed_by_head():
    """The peer has these forms only on GPUs."""
    query, key, value = parts = [normal(2, 5, 4, 8) for _ in "qkv"]
    flat = [Fed(x.reshape(2, 5, 32)) for x in parts]
    expected = theirs("MultiHeadAttention", flat, num_heads=4)
    assert_close(ours("MultiHeadAttention", [np.stack([query, key, value], 3)], num_heads=4), expected)
    assert_close(ours("MultiHeadAttention", [flat[0], Fed(np.stack([key, value], 3))], num_heads=4), expected)


@pytest.mark.parametrize("beams", [1, 3])
def test_decoder_attention_in_a_shared_buffer(beams):
    batch, past, room = 2 * beams, 4, 7
    token = [Fed(normal(batch, 1, 32)) for _ in "qkv"]
    caches = [Fed(normal(batch, 4, room, 8)) for _ in "kv"]
    sources, length = Fed(integers(np.int32, 2, beams, room, low=0, high=beams - 1)), Fed(np.int32([past]))
    mask = np.ones((batch, past + 1), np.int32)
    mask[0, 1] = 0
    operands = [*token, Fed(mask), None, *caches, length, Fed(np.int32([beams])), sources, normal(96)]
    op = "DecoderMaskedMultiHeadAttention"
    for name, given, attributes in [
        (op, operands, {"past_present_share_buffer": 1}),
        ("MultiHeadAttention", [*token, None, None, None, *caches, length, sources], {}),
    ]:
        actual, expected = (
            f(name, given, "y keys values", num_heads=4, **attributes) for f in (ours, theirs)
        )
        assert_close(actual[0], expected[0])
        # The peer's buffers hold anything after the last entry.
        assert_close(*([cache[:, :, : past + 1] for cache in both[1:]] for both in (actual, expected)))
    proto, feeds = one_node(
        f"com.microsoft.{op}", [token[0], *caches], "y _ _ scores", num_heads=4, output_qk=1
    )
    proto.graph.output[1].type.tensor_type.elem_type = TensorProto.FLOAT
    assert_agrees(proto, feeds)


@pytest.mark.parametrize("modifiers", [[], ["score_mod"], ["score_mod", "prob_mod"]])
@pytest.mark.parametrize("key_heads", [2, 6])
def test_flex_attention(modifiers, key_heads):
    query, key, value = normal(2, 6, 3, 4), normal(2, key_heads, 5, 4), normal(2, key_heads, 5, 7)
    factors = normal(6, 3, 5)
    body = graph([node("Mul", "s factors", "t")], {"s": normal(2, 6, 3, 5)}, "t", {"factors": factors})
    operands = [query, Fed(key), Fed(value)]
    proto, feeds = one_node("ai.onnx.preview.FlexAttention", operands, **dict.fromkeys(modifiers, body))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    key, value = (x.repeat(6 // key_heads, 1) for x in (key, value))
    shares = np.exp(query @ key.mT / 2 * (factors if modifiers else 1))
    shares *= (factors if "prob_mod" in modifiers else 1) / shares.sum(-1, keepdims=True)
    assert_close(run(proto, feeds), [shares @ value])
