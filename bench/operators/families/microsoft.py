"""ONNX Runtime's own operators, and ONNX's for language models, which came from them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from bench.cases import Tensors
from bench.generation_models import Sizes, generation_attributes
from bench.operators.trial import (
    F32,
    I8,
    I32,
    U8,
    Operand,
    Trial,
    describe,
    given,
    graph,
    integers,
    mask,
    normal,
    op,
    uniform,
    weights,
)

NEWEST_OPSET = 29
# Where both engines round activations to 8 bits, each in its own way, or results by one step.
ROUNDED = 3e-2


def ms(name: str, *inputs: Any, **attributes: Any) -> Trial:
    return op(f"com.microsoft.{name}", *inputs, **attributes)


def octets(*shape: int) -> Operand:
    return integers(0, 256, *shape, dtype=U8)


def int8_weights(*shape: int) -> Operand:
    """Of 7 bits, since the peer's products saturate on processors without VNNI."""
    return integers(-63, 64, *shape, dtype=I8).constant


def scales(*shape: int) -> Operand:
    return uniform(0.002, 0.01, *shape).constant


def scaling(scale: float) -> tuple[Operand, Operand]:
    return given(scale), given(128, U8)


def experts(n: int) -> Iterator[Trial]:
    hidden, inner, count = 512, 256, 16
    gated = {"k": 4, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    shapes = (2 * inner, hidden), (hidden, inner)
    for tokens in (n, n * 128):
        routed = normal(tokens, hidden), normal(tokens, count)
        yield ms("MoE", *routed, weights(count, *shapes[0]), None, weights(count, *shapes[1]), **gated)
        for bits, block, level in ((4, 32, 0), (4, 32, 4), (8, 32, 0), (4, 0, 0), (8, 0, 0)):
            layers: list[Operand] = []
            for columns, depth in shapes:
                layers += [
                    octets(count, columns, depth * bits // 8).constant,
                    scales(count, columns, depth // block) if block else scales(count, columns),
                    weights(count, columns),
                ]
            sizes = {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
            trial = ms("QMoE", *routed, *layers, accuracy_level=level, **sizes, **gated)
            yield trial.within(ROUNDED) if level or (bits == 8 and block) else trial
        choices = integers(0, count, tokens, 4)
        yield op("GroupedMatMul", routed[0], weights(count, hidden, inner), choices, opset=NEWEST_OPSET)
    yield ms("MoEGroupRouter", normal(n * 128, 256), weights(256), top_k=8, n_group=8, topk_group=4)


def packed_weights(n: int) -> Iterator[Trial]:
    size = 1024
    for tokens in (n, n * 64):
        x, sizes = normal(1, tokens, size), {"K": size, "N": size}
        codes = octets(size, size // 32, 16).constant
        yield ms("MatMulNBits", x, codes, scales(size, size // 32), block_size=32, **sizes)
        yield ms(
            "MatMulNBits", x, codes, scales(size, size // 32), block_size=32, accuracy_level=4, **sizes
        ).within(ROUNDED)
        codes = octets(size * size // 2).constant
        yield ms("MatMulBnb4", x, codes, scales(size * size // 64), block_size=64, quant_type=1, **sizes)
    ids = integers(0, 4096, 1, n * 256)
    yield ms("GatherBlockQuantized", octets(4096, 256).constant, ids, scales(4096, 16), block_size=32)
    # Bytes below 64 make no scale that is large or not finite.
    table = integers(0, 64, 4096, 16 * 18, dtype=U8).constant
    yield ms("GatherPacked", table, ids, K=512, packed_type=2, output_dtype=1)
    blocks = integers(0, 64, n * 256 * 16 * 18, dtype=U8)
    yield op("DequantizePacked", blocks, format="gguf:q4_0", shape=[n * 256, 512], opset=NEWEST_OPSET)
    yield op("Pack", integers(0, 16, n * 256, 512, dtype=U8), bits=4, opset=NEWEST_OPSET)
    yield op("Unpack", octets(n * 256, 256), 512, bits=4, opset=NEWEST_OPSET)


def fused(n: int) -> Iterator[Trial]:
    x, row = normal(n, 128, 768), weights(768)
    yield ms("Gelu", x)
    yield ms("QuickGelu", x)
    yield ms("ScaledSiLU", x, alpha=0.5)
    for name in ("BiasGelu", "FastGelu"):
        yield ms(name, x, row)
    yield ms("SkipLayerNormalization", x, x, row, row, row)
    yield ms("SkipSimplifiedLayerNormalization", x, x, row)
    yield ms("GatedAdd", x, x, normal(n, 128, 1))
    yield ms("GatedRMSNorm", x, weights(128), x)
    ids = integers(0, 2000, n, 128, dtype=I32)
    yield ms(
        "EmbedLayerNormalization", ids, None, weights(2000, 768), weights(128, 768), None, row, row, outputs=2
    )
    tables = [octets(*shape).constant for shape in ((2000, 768), (128, 768), (2, 768), (768,), (768,))]
    parameters = [given(0.01)] * 5 + [given(128, U8)] * 5
    segments = integers(0, 2, n, 128, dtype=I32)
    yield ms("QEmbedLayerNormalization", ids, segments, *tables, segments, *parameters, outputs=2)
    filters = weights(64, 64, 3, 3)
    yield ms("FusedConv", normal(n, 64, 28, 28), filters, weights(64), pads=[1] * 4, activation="Relu")
    yield ms("FusedGemm", normal(n * 128, 512), weights(512, 512), weights(512), activation="Relu")
    heads = normal(n, 8, 128, 64)
    for name in ("FusedMatMul", "TransposeMatMul"):
        yield ms(name, heads, heads, transB=1, alpha=0.125)
    branches, gates = normal(n, 128, 4, 512), normal(n, 128, 4)
    block, scale = normal(n, 128, 512), weights(4, 512)
    yield ms("BranchwiseRMSNorm", branches, scale)
    yield ms("HyperConnectionPreMix", branches, gates)
    yield ms("HyperConnectionPostMix", branches, block, gates, normal(n, 128, 4, 4))
    yield ms("EngramGate", branches, branches, block, scale, scale).within(1e-3)


def quantized_softmax(x: Operand) -> Trial:
    """Its attribute `opset` has the name of one of `op`'s own parameters."""
    node = helper.make_node("QLinearSoftmax", [*"xabcd"], ["y"], domain="com.microsoft", opset=13)
    return graph("com.microsoft.QLinearSoftmax", [node], 1, x=x, a=0.05, b=U8(128), c=1 / 256, d=U8(0))


def quantized(n: int) -> Iterator[Trial]:
    image = octets(n, 32, 56, 56), *scaling(0.05)
    yield ms("QuantizeLinear", normal(n, 32, 56, 56), *scaling(0.05))
    yield ms("DequantizeLinear", *image)
    rows, matrix, zero = octets(n * 128, 512), int8_weights(512, 512), given(0, I8)
    filters = int8_weights(32, 32, 3, 3), given(0.01), zero
    pixels = octets(n, 56, 56, 32)
    for trial in (
        ms("QLinearAdd", *image, *image, *scaling(0.08)),
        ms("QLinearMul", *image, *image, *scaling(0.2)),
        ms("QLinearLeakyRelu", *image, *scaling(0.04)),
        ms("QLinearSigmoid", *image, *scaling(0.01)),
        ms("QLinearWhere", mask(n, 32, 56, 56), *image, *image, *scaling(0.08)),
        ms("QLinearConcat", *scaling(0.08), *image, *image, axis=1),
        ms("QLinearAveragePool", *image, *scaling(0.04), kernel_shape=[3, 3], strides=[2, 2]),
        ms("QLinearGlobalAveragePool", octets(n, 1024, 7, 7), *scaling(0.05), *scaling(0.02)),
        quantized_softmax(rows),
        ms("QLinearConv", pixels, *scaling(0.05), *filters, *scaling(0.5), channels_last=1, pads=[1] * 4),
        ms("QGemm", rows, *scaling(0.05), matrix, given(0.01), zero, None, *scaling(0.5)),
    ):
        yield trial.within(ROUNDED)
    yield ms("NhwcMaxPool", pixels, kernel_shape=[3, 3], strides=[2, 2])
    yield ms("DynamicQuantizeMatMul", normal(n * 128, 512), matrix, scales(512))
    yield ms("MatMulIntegerToFloat", rows, matrix, given(0.05), scales(512), given(128, U8))
    shorts = integers(-1000, 1000, n * 128, 256, dtype=np.int16)
    yield ms("MatMulInteger16", shorts, integers(-1000, 1000, 256, 256, dtype=np.int16).constant)
    gates = int8_weights(1, 64, 512), int8_weights(1, 128, 512)
    parameters = [given([0.001]), given([0], I8)] * 2
    yield ms(
        "DynamicQuantizeLSTM", normal(n * 100, 1, 64), *gates, *[None] * 5, *parameters, hidden_size=128
    ).within(ROUNDED)


def capping() -> Any:
    scores, capped = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "st")
    return helper.make_graph([helper.make_node("Tanh", ["s"], ["t"])], "capping", [scores], [capped])


def attention(n: int) -> Iterator[Trial]:
    x, bias = normal(n, 128, 512), weights(1536)
    yield ms("Attention", x, weights(512, 1536), bias, num_heads=8)
    products = octets(n, 128, 512), int8_weights(512, 1536), bias, given(0.02), given(0.001)
    yield ms("QAttention", *products, None, given(128, U8), given(0, I8), num_heads=8)
    yield ms("MultiHeadAttention", x, x, x, num_heads=8)
    token, cache = normal(1, 1, 512), normal(1, 8, n * 512, 64)
    yield ms("DecoderMaskedMultiHeadAttention", token, cache, cache, num_heads=8)
    by_head = normal(n, 8, 128, 64)
    yield op("ai.onnx.preview.FlexAttention", by_head, by_head, by_head, score_mod=capping(), opset=1)
    shared, heads = normal(n, 128, 128), {"num_heads": 8, "kv_num_heads": 2}
    empty = normal(n, 2, 0, 64)
    lengths = given([127] * n, I32), given(128, I32)
    yield ms("GroupQueryAttention", x, shared, shared, empty, empty, *lengths, outputs=3, **heads)
    angles = uniform(-1, 1, 512, 32).constant
    yield ms("RotaryEmbedding", x, integers(0, 512, n, 128), angles, angles)
    positions = integers(0, 512, 3, n, 128)
    yield ms("MRotaryEmbedding", x, positions, angles, angles, num_heads=8, mrope_section=[8, 12, 12])
    # Each block of queries sees its own block and the one before.
    layout = given([[0, 1, 3, 5, 7]], I32), given([[0, 0, 1, 1, 2, 2, 3]], I32)
    room, counts = normal(n, 2, 128, 64), (given(128, I32), given([128] * n, I32))
    yield ms(
        "SparseAttention",
        x,
        shared,
        shared,
        room,
        room,
        *layout,
        *counts,
        sparse_block_size=32,
        outputs=3,
        **heads,
    )


def recurrences(n: int) -> Iterator[Trial]:
    taps = weights(1024, 1, 4), weights(1024)
    for tokens in (n, n * 128):
        samples, history = normal(1, 1024, tokens), normal(1, 1024, 3)
        yield op("CausalConvWithState", samples, *taps, history, outputs=2, activation="silu", opset=27)
        yield ms("CausalConvWithState", samples, *taps, history, outputs=2, activation="silu")
        x, state = normal(1, tokens, 8 * 64, scale=0.1), normal(1, 8, 64, 64)
        gates = uniform(-1, 0, 1, tokens, 8), uniform(0, 1, 1, tokens, 8)
        heads: dict[str, Any] = {"q_num_heads": 8, "kv_num_heads": 8, "outputs": 2}
        yield op("LinearAttention", x, x, x, state, *gates, opset=27, **heads)
        yield ms("LinearAttention", x, x, x, state, *gates, **heads)
        x = normal(1, tokens, 8, 64)
        yield ms("GatedDeltaNet", x, x, x, None, *gates, state, outputs=2, qk_l2_norm=1)
    rates = normal(n, 512, 32)
    yield ms("LinearAttentionGate", rates, weights(32), weights(32), rates, outputs=2)
    bounds = Operand(I32, (3,), lambda _: [0, n * 100, n * 128])
    tokens_last = normal(n * 128, 1024), taps[0], bounds, taps[1], normal(2, 1024, 3)
    yield ms("VarlenCausalConvWithState", *tokens_last, outputs=2, activation="silu")
    tables = integers(1, 2**40, 3).constant, integers(10**5, 10**6, 16).constant
    sizes = {"max_ngram_size": 3, "n_head_per_ngram": 8, "pad_id": 0}
    yield ms("NGramHashMapping", integers(0, 50000, n, 2048), *tables, **sizes)
    bounds = Operand(I32, (3,), lambda _: [0, n * 1500, n * 2048])
    yield ms("VarlenNGramHashMapping", integers(0, 50000, n * 2048), *tables, bounds, **sizes)
    yield ms("NGramRepeatBlock", integers(0, 50000, n * 4, 128), normal(n * 4, 50000), ngram_size=3)


def invertible(count: int, size: int) -> Operand:
    shape = count, size, size
    return Operand(F32, shape, lambda random: random.random(shape) + size * np.eye(size))


def tensors(n: int) -> Iterator[Trial]:
    image = normal(n, 32, 56, 56)
    yield ms("ExpandDims", image, given(1, I32))
    yield ms("GatherND", normal(64, 64, 128), integers(0, 64, n * 1000, 2))
    yield ms("Pad", image, [0, 0, 1, 1, 0, 0, 1, 1])
    yield ms("Range", integers(0, 1, dtype=I32), given(n * 100000, I32))
    yield ms("Trilu", normal(n, 512, 512))
    yield ms("Unique", integers(0, 1000, n * 20000, dtype=F32), outputs=3)
    yield ms("UnfoldTensor", normal(n * 8, 32, 1500), size=7)
    yield ms("GridSample", image, uniform(-1, 1, n, 56, 56, 2))
    pads = integers(1, 2, 4)
    yield ms("ConvTransposeWithDynamicPads", image, weights(32, 32, 4, 4), pads, strides=[2, 2])
    boxes = uniform(0, 1, n * 50, 4), integers(0, n, n * 50, dtype=I32)
    yield ms("CropAndResize", image, *boxes, given([14, 14], I32))
    for count, size in ((n * 1000, 4), (n, 128)):
        yield ms("Inverse", invertible(count, size))
    yield ms("DynamicTimeWarping", normal(100, n * 1500))
    words = integers(1, 100, n * 100, 20, dtype=I32)
    yield ms("WordConvEmbedding", words, weights(100, 1, 5, 16), weights(100), weights(100, 16))


def generation(n: int) -> Iterator[Trial]:
    sizes = Sizes(vocabulary=8000, heads=4, head_size=64)
    ids, length = integers(3, 8000, n, 8, dtype=I32), given([40], I32)
    search = length, length, given([4], I32), given([1], I32), given([1.0]), given([1.0])
    for name, kind, inputs in (
        ("GreedySearch", "gpt", (ids, length, length)),
        ("Sampling", "gpt", (ids, length, length)),
        ("BeamSearch", "gpt", (ids, *search)),
        ("WhisperBeamSearch", "whisper", (normal(n, 100, sizes.width), *search)),
    ):

        def build(name: str = name, kind: str = kind, inputs: Any = inputs) -> tuple[bytes, Tensors]:
            nucleus = {"top_p": 0.1} if name == "Sampling" else {}
            return ms(name, *inputs, **nucleus, **generation_attributes(kind, sizes)).build()

        yield Trial(describe(f"com.microsoft.{name}", inputs, {}), build)


def trials(n: int) -> Iterator[Trial]:
    for family in (experts, packed_weights, fused, quantized, attention, recurrences, tensors, generation):
        yield from family(n)
