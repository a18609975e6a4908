"""What ONNX defined or corrected after the installed package, against the specification's formulas."""

import marquet
import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Fed, assert_close, f32, i64, integers, normal, one_node, run


@pytest.fixture(params=[("reference", False), ("cpu", False), ("cpu", True)], ids=str)
def compute(request):
    """Runs one node, on each backend and with open sizes."""
    backend, open_sizes = request.param

    def compute(op, operands, outputs="y", opset=29, **attributes):
        proto, feeds = one_node(op, operands, outputs, opset, open_sizes, **attributes)
        proto.ir_version = 14
        results = run(proto, feeds, backends=[backend])
        return results if " " in outputs else results[0]

    return compute


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def swish(x, alpha=1):
    return x / (1 + np.exp(-alpha * x))


def test_functions_keep_tiny_results(compute):
    x = f32(1e-8, -1e-20, 0.5, -1, -2, np.inf)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compute("Expm1", [x]), np.expm1(x), rtol=1e-6)
        np.testing.assert_allclose(compute("Log1p", [x]), np.log1p(x), rtol=1e-6)
        x = f32([-np.inf, -np.inf, 1000, 1000], [1, np.inf, 2, np.nan])
        np.testing.assert_allclose(
            compute("LogCumSumExp", [x], axis=-1), np.logaddexp.accumulate(x, 1), rtol=1e-6
        )
    np.testing.assert_allclose(compute("LogSoftmax", [np.float64([0, -50])]), [-np.exp(-50), -50], rtol=1e-12)


def test_zeros_are_quantised_with_a_scale_of_one():
    proto, feeds = one_node("DynamicQuantizeLinear", [f32(0, 0)], "y scale zero")
    assert run(proto, feeds, backends=["reference"])[1] == 1


def test_gated_units(compute):
    a, b = normal(3, 5), normal(3, 5)
    assert_close(compute("SwiGLU", [a, Fed(b)], alpha=0.5), swish(a, 0.5) * b)
    gelu = a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3)))
    assert_close(compute("GeGLU", [a, Fed(b)], approximate="tanh"), gelu * b)


def test_shifts_and_remainders_of_signed_numbers(compute):
    x, by = np.int8([-8, 8, 64, -8]), np.int8([-1, -1, 1, 8])
    same(compute("BitShift", [x, by], direction="LEFT"), np.int8([0, 0, -128, 0]))
    same(compute("BitShift", [x, by], direction="RIGHT"), np.int8([-1, 0, 32, -1]))
    x, y = f32(0, -0.0, 4, -1, 1), f32(-2, 2, -2, np.inf, np.inf)
    same(compute("Mod", [x, y]).view(np.int32), f32(-0.0, 0, -0.0, np.inf, 1).view(np.int32))


def test_new_attributes(compute):
    x = normal(2, 3, 4, 6)
    blocks = x.reshape(2, 3, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(2, 12, 2, 3)
    same(compute("SpaceToDepth", [x], blocksize=2, mode="CRD"), blocks)
    expected = (x - x.mean()) / (x.std() + 0.5)
    proto, feeds = one_node("MeanVarianceNormalization", [x], opset=29, epsilon=0.5)
    proto.graph.node[0].attribute.add(name="axes", type="INTS")
    assert_close(run(proto, feeds), [expected])
    assert_close(compute("HammingWindow", [np.int32(9)], periodic=0), np.float32(np.hamming(9)))
    assert_close(
        compute("HammingWindow", [np.int32(9)], periodic=0, alpha=0.5, beta=0.5), np.float32(np.hanning(9))
    )
    bounds = [np.float16(number) for number in (2040, 2060, 1)]
    same(compute("Range", bounds, stash_type=1), np.float16(np.arange(2040, 2060)))


def test_gemm_takes_any_rank(compute):
    a, b, c = normal(2, 4, 3), normal(5, 4), normal(5)
    assert_close(compute("Gemm", [a, b, c], transA=1, transB=1, alpha=2.0), 2 * a.swapaxes(1, 2) @ b.T + c)
    assert_close(compute("Gemm", [a[0, :, 0], b, c], transA=1, transB=1), b @ a[0, :, 0] + c)


def test_scatter_takes_means(compute):
    operands = [f32(1, 2, 3, 4), i64(0, 1, 0, 1, -2, 1), f32(1, 2, 3, 4, 5, 6)]
    assert_close(compute("ScatterElements", operands, reduction="mean"), f32(5 / 3, 3.5, 4, 4))
    most = 2**63 - 1
    operands = [i64([most, -1], [3, 4]), np.int32([[0], [0]]), i64([most, -2], [most - 1, -2])]
    same(compute("ScatterND", operands, reduction="mean"), i64([most - 1, -2], [3, 4]))


@pytest.mark.parametrize(("taps", "dilation", "length"), [(4, 1, 9), (3, 2, 1), (1, 1, 3), (3, 1, 0)])
@pytest.mark.parametrize("has_past", [False, True])
def test_causal_convolution(compute, taps, dilation, length, has_past):
    x, weights, bias = normal(2, 5, length), normal(5, 1, taps), normal(5)
    past = normal(2, 5, (taps - 1) * dilation) * has_past
    samples = np.concatenate([past, x], 2)
    sums = sum(weights[..., tap] * samples[..., tap * dilation :][..., :length] for tap in range(taps))
    operands = [x, weights, bias, Fed(past) if has_past else None]
    actual = compute("CausalConvWithState", operands, "y state", dilation=dilation, activation="silu")
    assert_close(actual, [swish(sums + bias[:, None]), samples[..., length:]])


@pytest.mark.parametrize(
    ("rule", "heads", "decay_width", "beta_width"),
    [
        ("linear", (4, 2, 0), 0, 0),
        ("gated", (2, 2, 0), 2 * 3, 0),
        ("delta", (4, 2, 0), 0, 1),
        ("gated_delta", (2, 2, 6), 6, 6),
        ("gated_delta", (2, 2, 4), 4 * 3, 4),
    ],
)
def test_linear_attention(compute, rule, heads, decay_width, beta_width):
    states, outputs = heads[2] or heads[1], max(heads)
    q, k, v = normal(2, 5, heads[0], 3), normal(2, 5, heads[1], 3) / 2, normal(2, 5, states, 11)
    past, decay, beta = normal(2, states, 3, 11), -np.abs(normal(2, 5, decay_width)), normal(2, 5, beta_width)
    trajectory = [past]
    for t in range(5):
        state, key, update = trajectory[-1], k[:, t].repeat(states // heads[1], 1), v[:, t]
        if decay_width:
            state = state * np.exp(decay[:, t]).reshape(2, states, -1, 1)
        if beta_width:
            update = beta[:, t, :, None] * (update - np.einsum("bhkv,bhk->bhv", state, key))
        trajectory.append(state + key[..., None] * update[..., None, :])
    trajectory = np.stack(trajectory[1:], 1)
    y = np.einsum(
        "bthk,bthkv->bthv", q.repeat(outputs // heads[0], 2), trajectory.repeat(outputs // states, 2)
    )
    operands = [Fed(x.reshape(2, 5, -1)) for x in (q, k, v)]
    operands += [Fed(x) if x.size else None for x in (past, decay, beta)]
    attributes = dict(zip(("q_num_heads", "kv_num_heads", "v_num_heads"), heads, strict=True))
    actual = compute("LinearAttention", operands, "y state states", update_rule=rule, **attributes)
    assert_close(actual, [y.reshape(2, 5, -1) / 3**0.5, trajectory[:, -1], trajectory])


@pytest.mark.parametrize(
    "attributes",
    [
        {"is_causal": 1},
        {"is_causal": 1, "left_window_size": 1},
        {"left_window_size": 2, "right_window_size": 1},
    ],
)
@pytest.mark.parametrize("cache", ["none", "past", "outside"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_attention_windows(compute, attributes, cache, has_bias):
    q, k, v, bias = normal(2, 2, 4, 8), normal(2, 2, 7, 8), normal(2, 2, 7, 8), normal(4, 7) * has_bias
    counts = i64(6, 2) if cache == "outside" else i64(7, 7)
    ends = counts.reshape(2, 1, 1, 1)
    ahead = np.arange(7) - np.arange(4)[:, None] - (0 if cache == "none" else ends - 4)
    seen = (np.arange(7) < ends) & (ahead >= -attributes.get("left_window_size", 99))
    seen &= ahead <= attributes.get("right_window_size", 0)
    weights = seen * np.exp(1.5 * np.tanh(q @ k.swapaxes(2, 3) / 8**0.5 / 1.5) + bias)
    expected = weights / np.maximum(weights.sum(3, keepdims=True), 1e-30) @ v
    mask = bias if has_bias else None
    operands = [q, k, v, mask, None, None, Fed(counts) if cache == "outside" else None]
    if cache == "past":
        operands = [q, k[:, :, 3:], v[:, :, 3:], mask, Fed(k[:, :, :3]), Fed(v[:, :, :3])]
    assert_close(compute("Attention", operands, opset=25, softcap=1.5, **attributes), expected)


@pytest.mark.parametrize("opset", [23, 25])
def test_a_cap_leaves_a_large_mask_whole(compute, opset):
    q, k, v = normal(1, 1, 1, 4), normal(1, 1, 2, 4), normal(1, 1, 2, 4)
    assert_close(compute("Attention", [q, k, v, f32([0, -1e9])], opset=opset, softcap=1.0), v[:, :, :1])


@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_product(compute, transposed):
    x, weights, bias, groups = (
        normal(5, 7),
        normal(4, 7, 3),
        normal(4, 3),
        integers(np.int32, 5, 2, low=0, high=3),
    )
    actual = compute(
        "GroupedMatMul",
        [x, weights.swapaxes(1, 2) if transposed else weights, Fed(groups), bias],
        transB=transposed,
    )
    assert_close(actual, np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups])


@pytest.mark.parametrize(("radix", "group"), [(8, 1), (256, 1), (3, 5), (3, 39), (5, 3)])
@pytest.mark.parametrize("word", [np.uint8, np.uint32])
def test_packing(compute, radix, group, word):
    codes = integers(np.uint8, 2, 43, 3, high=radix - 1)
    width, word_bits = (radix**group - 1).bit_length(), np.iinfo(word).bits

    def packed(row):
        number = sum(int(code) * radix ** (i % group) << i // group * width for i, code in enumerate(row))
        return word([(number >> bit) % 2**word_bits for bit in range(0, -(-43 // group) * width, word_bits)])

    words = np.apply_along_axis(packed, 1, codes)
    coding = {"bits": width} if group == 1 else {"radix": radix, "group_size": group}
    output_type = TensorProto.UINT8 if word == np.uint8 else TensorProto.UINT32
    same(compute("Pack", [codes], axis=1, output_type=output_type, **coding), words)
    same(compute("Unpack", [words, Fed(np.int64(43))], axis=-2, **coding), codes)


def test_gguf_blocks(compute):
    scales, codes = np.float16([[0.5], [-3]]), integers(np.uint8, 2, 32, high=15)
    blocks = np.hstack([scales.view(np.uint8), codes[:, :16] | codes[:, 16:] << 4])
    actual = compute("DequantizePacked", [blocks.ravel()], format="gguf:q4_0", shape=[2, 32])
    same(actual, scales * (np.float32(codes) - 8))

    steps, offsets, codes = *integers(np.uint8, 2, 8, high=63), integers(np.uint8, 4, 2, 32, high=15)
    block = [
        np.float16([0.25, 2]).view(np.uint8),
        *(six[:4] | six[4:] >> 4 << 6 for six in (steps, offsets)),
        steps[4:] & 15 | offsets[4:] << 4,
        (codes[:, 0] | codes[:, 1] << 4).ravel(),
    ]
    actual = compute("DequantizePacked", [np.hstack(block)], format="gguf:q4_k", shape=[256], output_dtype=11)
    same(actual, (0.25 * steps[:, None] * codes.reshape(8, 32) - 2.0 * offsets[:, None]).ravel())


ONES = np.ones((1, 2, 4), np.float32)
BYTES = np.full(18, 255, np.uint8)
HEADS = {"q_num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Cast", [ONES], {"to": 27}, "6-bit float type"),
        (
            "DequantizePacked",
            [BYTES],
            {"format": "gguf:iq2_xs", "shape": [256]},
            '"gguf:iq2_xs" is not supported',
        ),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [64]}, "should have shape 36"),
        ("Pack", [BYTES], {"bits": 7}, "255 is not below 128"),
        ("Pack", [BYTES], {"radix": 2, "group_size": 2**62}, "don't fit in 63 bits"),
        ("Unpack", [BYTES, np.int64(90)], {"radix": 3, "group_size": 5}, "not below 243"),
        ("Unpack", [BYTES, Fed(np.int64(37))], {"bits": 4}, "37 codes take 19 words"),
        ("GroupedMatMul", [ONES[0], ONES, Fed(i64([0], [-1]))], {"transB": 1}, "group -1 is not one of"),
        ("SwiGLU", [ONES, ONES[0]], {}, "the gate is"),
        ("LinearAttention", [ONES] * 3, HEADS, "take a decay"),
        (
            "LinearAttention",
            [*[ONES] * 3, None, None, ONES],
            {"update_rule": "delta", **HEADS},
            "size 2 or 1",
        ),
        ("CausalConvWithState", [ONES, normal(2, 1, 3), None, ONES], {}, "past state has 4 samples, not 2"),
        ("CausalConvWithState", [ONES, normal(2, 1, 3)], {"activation": "relu"}, "no activation"),
        ("Attention", [ONES] * 3, {"left_window_size": -2, **HEADS}, "window sizes"),
    ],
)
def test_refusals(op, operands, attributes, message):
    with pytest.raises(marquet.Error, match=message):
        run(*one_node(op, operands, opset=29, **attributes))


def test_an_opaque_input_is_refused():
    proto, feeds = one_node("Identity", [ONES], opset=29)
    proto.graph.input[0].type.opaque_type.name = "handle"
    with pytest.raises(marquet.Unsupported, match="the opaque type"):
        run(proto, feeds)
