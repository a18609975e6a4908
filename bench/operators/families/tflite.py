"""TFLite's operators beside LiteRT: those that ONNX lacks, and the common quantised ones."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from bench.cases import Tensors
from bench.operators.trial import (
    F32,
    I8,
    I32,
    I64,
    U8,
    Operand,
    Trial,
    describe,
    given,
    integers,
    normal,
    uniform,
    weights,
)
from bench.tflite_writer import Graph, Op, Scaling, Tensor, graph_of, options, variable, write

I16 = np.int16
SAME, VALID = range(2)
RELU, TANH = 1, 4
ONE_STEP = 1 / 100
"""Of an 8-bit result. LiteRT's default kernels round in other ways than its reference ones."""


@dataclass(frozen=True)
class Quantized:
    operand: Operand
    scaling: Scaling


Input = Operand | Quantized | Tensor | None


def quantized(*shape: int, dtype: Any = I8, most: float = 8) -> Quantized:
    """Real numbers of up to about `most`."""
    limits = np.iinfo(dtype)
    zero = {U8: 128, I8: -3}.get(dtype, 0)
    return Quantized(
        integers(limits.min + 1, limits.max + 1, *shape, dtype=dtype), (most / (limits.max - zero), zero)
    )


def filters(*shape: int, axis: int | None = None) -> Quantized:
    scales = 0.001 if axis is None else np.linspace(0.0005, 0.001, shape[axis])
    return Quantized(integers(-127, 128, *shape, dtype=I8).constant, (scales, 0, axis or 0))


def bias(count: int, x: Quantized, of: Quantized) -> Quantized:
    scales = np.float32(x.scaling[0]) * np.float32(of.scaling[0])
    return Quantized(integers(-999, 999, count, dtype=I32).constant, (scales, 0))


def ints(*values: Any) -> Operand:
    return given(values, I32)


def result(like: Quantized) -> Tensor:
    return Tensor(like.operand.dtype, (), like.scaling)


def tflite(
    name: str,
    *inputs: Input,
    to: Tensor | list[Tensor] | None = None,
    settings: Any = None,
    note: str = "",
    around: Callable[[Op], Sequence[Graph]] = lambda op: [graph_of(op)],
) -> Trial:
    """One operator, whose outputs are `to` or else like its first input. `around` adds others to it."""
    operands = [item.operand if isinstance(item, Quantized) else item for item in inputs]

    def build() -> tuple[bytes, Tensors]:
        random = np.random.default_rng(0)
        tensors: list[Tensor | None] = []
        for place, (item, operand) in enumerate(zip(inputs, operands, strict=True)):
            if not isinstance(operand, Operand):
                tensors.append(operand)
                continue
            array = operand.make(random)
            tensor = Tensor(array.dtype, array.shape, item.scaling if isinstance(item, Quantized) else None)
            tensors.append(
                replace(tensor, data=array)
                if operand.is_constant
                else replace(tensor, feed=array, name=f"x{place}")
            )
        first = next(tensor for tensor in tensors if tensor is not None)
        outputs = to if isinstance(to, list) else [to or Tensor(first.dtype, (), first.scaling)]
        graphs = around(Op(name, tensors, [replace(output) for output in outputs], settings))
        return write(*graphs), {str(t.name): t.feed for t in graphs[0].inputs if t.feed is not None}

    # Each quantised form counts as an operator of its own, since it may become other nodes.
    kinds = [np.dtype(item.operand.dtype).name for item in inputs if isinstance(item, Quantized)]
    shown = [operand for operand in operands if isinstance(operand, Operand)][:4]
    trial = Trial(f"{describe('/'.join([name, *kinds[:1]]), shown, {})} {note}".strip(), build)
    return trial.within(ONE_STEP) if kinds else trial


def arithmetic(n: int) -> Iterator[Trial]:
    shape = (n * 256, 1024)
    yield tflite("ATAN2", normal(*shape), normal(*shape))
    yield tflite("RSQRT", uniform(0.1, 9, *shape))
    for name in ("FLOOR_DIV", "FLOOR_MOD"):
        yield tflite(name, normal(*shape, scale=9), uniform(1, 3, *shape))
        yield tflite(name, integers(-999, 999, *shape, dtype=I32), ints(7))
    yield tflite("SQUARED_DIFFERENCE", normal(*shape), normal(n * 256, 1))
    yield tflite("RIGHT_SHIFT", integers(-999, 999, *shape, dtype=I32), integers(0, 8, *shape, dtype=I32))
    waves = Operand(np.complex64, shape, lambda random: random.standard_normal((*shape, 2)).view(complex))
    for name in ("COMPLEX_ABS", "REAL", "IMAG"):
        yield tflite(name, waves, to=Tensor())
    yield tflite("BITCAST", integers(0, 1 << 30, *shape, dtype=I32), to=Tensor(U8))
    bounds = options("Bucketize", boundaries=np.linspace(-2, 2, 32).tolist())
    yield tflite("BUCKETIZE", normal(n * 64, 1024), to=Tensor(I32), settings=bounds)
    yield tflite(
        "FAKE_QUANT", normal(*shape), settings=options("FakeQuant", min=-2, max=2, numBits=8)
    ).within(ONE_STEP)
    yield tflite("L2_NORMALIZATION", normal(n * 1024, 256), settings=options("L2Norm"))


def quantized_arithmetic(n: int) -> Iterator[Trial]:
    shape = (1, n * 56, 56, 64)
    x, wide = quantized(*shape), quantized(*shape, dtype=I16)
    for name in ("ADD", "SUB", "MUL"):
        yield tflite(name, x, quantized(*shape, most=2), settings=options(name.title()))
        yield tflite(name, x, quantized(64, most=2), settings=options(name.title()))
    yield tflite("ADD", wide, wide, to=result(quantized(dtype=I16, most=13)), settings=options("Add"))
    yield tflite("MAXIMUM", x, x)
    yield tflite("HARD_SWISH", x)
    yield tflite("LEAKY_RELU", x, settings=options("LeakyRelu", alpha=0.1))
    yield tflite("LOGISTIC", x, to=Tensor(I8, (), (1 / 256, -128)))
    yield tflite("TANH", x, to=Tensor(I8, (), (1 / 128, 0)))
    for name in ("LOGISTIC", "TANH"):
        yield tflite(name, wide, to=Tensor(I16, (), (1 / 32768, 0)))
    yield tflite("EXP", quantized(*shape, dtype=I16, most=2), to=result(wide))
    softmax = options("Softmax", beta=1)
    yield tflite("SOFTMAX", quantized(n * 2048, 16), to=Tensor(I8, (), (1 / 256, -128)), settings=softmax)
    yield tflite(
        "SOFTMAX", quantized(n * 256, 256, dtype=I16), to=Tensor(I16, (), (1 / 32768, 0)), settings=softmax
    )
    yield tflite("QUANTIZE", normal(*shape), to=result(x)).within(2 * ONE_STEP)
    yield tflite("QUANTIZE", x, to=result(quantized(most=5)))
    yield tflite("QUANTIZE", quantized(*shape, dtype=U8), to=result(x))
    yield tflite("DEQUANTIZE", x, to=Tensor())
    yield tflite("CAST", x, to=Tensor())
    yield tflite("MEAN", x, ints(1, 2), settings=options("Reducer")).within(0.25)
    yield tflite(
        "ARG_MAX",
        quantized(1, n * 128, 128, 21),
        ints(3),
        to=Tensor(I64),
        settings=options("ArgMax", outputType=4),
    )
    numbers = flexbuffers.Dumps({"tolerance": 1e9, "log_if_failed": True})
    yield tflite("NumericVerify", x, normal(*shape), to=Tensor(), settings=numbers)


def quantized_layers(n: int) -> Iterator[Trial]:
    x = quantized(1, n * 56, 56, 64)
    y = result(quantized(most=32))
    for size in (1, 3):
        w = filters(64, size, size, 64, axis=0)
        settings = options("Conv2D", strideH=1, strideW=1)
        yield tflite("CONV_2D", x, w, bias(64, x, w), to=y, settings=settings).within(0.03)
    w = filters(1, 3, 3, 64, axis=3)
    settings = options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
    yield tflite("DEPTHWISE_CONV_2D", x, w, bias(64, x, w), settings=settings).within(0.03)
    rows, w = quantized(n * 64, 512), filters(512, 512)
    yield tflite("FULLY_CONNECTED", rows, w, bias(512, rows, w), to=y, settings=options("FullyConnected"))
    window = options("Pool2D", padding=VALID, strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    yield tflite("MAX_POOL_2D", x, settings=window)
    yield tflite("AVERAGE_POOL_2D", x, settings=window)
    small = quantized(1, n * 28, 28, 64)
    yield tflite(
        "RESIZE_BILINEAR", small, ints(n * 56, 56), settings=options("ResizeBilinear", halfPixelCenters=True)
    )
    yield tflite(
        "RESIZE_NEAREST_NEIGHBOR", small, ints(n * 56, 56), settings=options("ResizeNearestNeighbor")
    )
    yield tflite("CONCATENATION", x, x, settings=options("Concatenation", axis=3))
    yield tflite("PAD", x, ints([0, 0], [1, 1], [1, 1], [0, 0]))


def movement(n: int) -> Iterator[Trial]:
    x = normal(1, n * 64, 64, 64)
    yield tflite("SPACE_TO_BATCH_ND", x, ints(2, 2), ints([2, 2], [2, 2]))
    yield tflite("BATCH_TO_SPACE_ND", normal(4, n * 32, 32, 64), ints(2, 2), ints([1, 1], [1, 1]))
    for image in (x, normal(1, n * 256, 256, 3)):
        yield tflite("MIRROR_PAD", image, ints([0, 0], [4, 4], [4, 4], [0, 0]), settings=options("MirrorPad"))
    yield tflite("TRANSPOSE", x, replace(ints(0, 3, 1, 2), is_constant=False))
    axis = replace(ints(3), is_constant=False)
    yield tflite("ARG_MAX", x, axis, to=Tensor(I64), settings=options("ArgMax", outputType=4))
    yield tflite("SPLIT", axis, x, to=[Tensor(), Tensor()], settings=options("Split", numSplits=2))
    start = replace(ints(0, 17, 0, 0), is_constant=False)
    yield tflite("DYNAMIC_UPDATE_SLICE", normal(1, n * 1024, 4, 64), normal(1, 8, 4, 64), start)
    yield tflite("REVERSE_V2", x, ints(2))
    yield tflite("MATRIX_DIAG", normal(n * 64, 64))
    yield tflite("MATRIX_SET_DIAG", normal(n * 64, 64, 64), normal(n * 64, 64))


def indexing(n: int) -> Iterator[Trial]:
    count = n * 4096
    rows, ids = normal(count, 64), integers(0, 512, count, dtype=I32)
    yield tflite("SEGMENT_SUM", rows, Operand(I32, (count,), lambda _: np.arange(count) // 8))
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        yield tflite(f"UNSORTED_SEGMENT_{kind}", rows, ids, ints(512))
    yield tflite("SCATTER_ND", integers(0, 512, count, 1, dtype=I32), rows, ints(512, 64), to=Tensor())
    yield tflite("TOPK_V2", normal(n * 64, 4096), ints(10), to=[Tensor(), Tensor(I32)])
    yield tflite(
        "ONE_HOT",
        ids,
        given(64, I32),
        given(1.0),
        given(0.0),
        to=Tensor(),
        settings=options("OneHot", axis=-1),
    )
    yield tflite("EMBEDDING_LOOKUP", ids, weights(512, 64), to=Tensor())
    places = Operand(I32, (count, 2), lambda _: np.stack(np.divmod(np.arange(count), 8), 1))
    mean = options("EmbeddingLookupSparse", combiner=1)
    sparse = (ids, places, ints(count // 8, 8), uniform(0.5, 1, count), weights(512, 64))
    yield tflite("EMBEDDING_LOOKUP_SPARSE", *sparse, to=Tensor(), settings=mean)
    keys = given(np.arange(0, 512, 2), I32)
    yield tflite("HASHTABLE_LOOKUP", ids, keys, weights(256, 64), to=[Tensor(), Tensor(U8)])


def with_table(find: Op) -> list[Graph]:
    """The operator's last two inputs fill its table, in an initialiser."""

    def table() -> Op:
        settings = options("Hashtable", tableId=1, keyDtype=5, valueDtype=4)
        return Op("HASHTABLE", [], [Tensor("RESOURCE", (1,))], settings)

    here, there = table(), table()
    fill = Op("HASHTABLE_IMPORT", [*there.outputs, *find.inputs[2:]], [])
    once = Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    find.inputs = [*here.outputs, *find.inputs[:2]]
    return [graph_of(once, here, find), Graph([], [there, fill], [])]


def text(n: int) -> Iterator[Trial]:
    def words(numbers: Any) -> list[str]:
        return [f"word{number}" for number in numbers]

    asked = Operand(object, (n * 4096,), lambda random: words(random.integers(0, 12_000, n * 4096)))
    table = given(words(range(10_000)), object), given(np.arange(10_000))
    yield tflite("HASHTABLE_FIND", asked, given([-1]), *table, to=Tensor(I64), around=with_table)
    sentence = Operand(object, (1,), lambda _: [" ".join(words(range(n * 200)))])
    grams = options("SkipGram", ngramSize=3, maxSkipSize=2, includeAllNgrams=True)
    yield tflite("SKIP_GRAM", sentence, settings=grams)
    features = integers(0, 1 << 30, n * 256, dtype=I32)
    yield tflite(
        "LSH_PROJECTION", weights(16, 16), features, to=Tensor(I32), settings=options("LSHProjection", type=1)
    )


def signals(n: int) -> Iterator[Trial]:
    yield tflite("RFFT2D", normal(n * 96, 1, 512), ints(1, 512), to=Tensor(np.complex64))
    yield tflite("RFFT2D", normal(n * 4, 128, 128), ints(128, 128), to=Tensor(np.complex64))
    frames = flexbuffers.Dumps({"window_size": 480, "stride": 160, "magnitude_squared": True})
    yield tflite("AudioSpectrogram", normal(n * 16_000, 1), settings=frames)
    bands = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    bands |= {"filterbank_channel_count": 40, "dct_coefficient_count": 13}
    for rate in (ints(16_000), replace(ints(16_000), is_constant=False)):
        yield tflite("Mfcc", uniform(0, 9, 1, n * 98, 257), rate, settings=flexbuffers.Dumps(bands))
    for size in (128, 2048):
        x = normal(1, n * 64, 2048)
        settings = flexbuffers.Dumps({"hadamard_size": size})
        yield tflite(
            "aeq.hadamard_rotation", x, to=Tensor(F32, x.shape), settings=settings, note=f"size={size}"
        )


def recurrent(n: int) -> Iterator[Trial]:
    def with_gates(op: Op) -> list[Graph]:
        op.intermediates = [Tensor(I16, (0,), (2**-12, 0)) for _ in range(4)] + [
            Tensor(I8, (0,), (1 / 128, 0))
        ]
        return [graph_of(op)]

    name, cells = "UNIDIRECTIONAL_SEQUENCE_LSTM", 128
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    sizes, x = [64] * 4 + [cells] * 4, normal(1, n * 100, 64)
    middle: list[Input] = [
        None,
        None,
        None,
        *[weights(cells)] * 4,
        None,
        None,
        variable((1, cells)),
        variable((1, cells)),
    ]
    floats = [weights(cells, size) for size in sizes]
    stored = [filters(cells, size) for size in sizes]
    yield tflite(name, x, *floats, *middle, settings=settings)
    norms = [uniform(0.5, 1, cells).constant] * 4
    yield tflite(name, x, *floats, *middle, *norms, settings=settings, note="normalised")
    yield tflite(name, x, *stored, *middle, settings=settings)
    steps, hidden = quantized(1, n * 100, 64, most=2), variable((1, cells), I8, (1 / 128, 0))
    middle = [None, None, None, *[bias(cells, steps, stored[0])] * 4, None, None]
    states = [hidden, variable((1, cells), I16, (2**-11, 0)), None, None, None, None]
    y = Tensor(I8, (), hidden.scaling)
    yield tflite(name, steps, *stored, *middle, *states, to=y, settings=settings, around=with_gates).within(
        0.05
    )
    memory = variable((n * 4, 256 * 16))
    svdf = options("SVDF", rank=2, fusedActivationFunction=RELU)
    yield tflite(
        "SVDF", normal(n * 4, 256), weights(256, 256), weights(256, 16), weights(128), memory, settings=svdf
    )


def vision(n: int) -> Iterator[Trial]:
    volume = options("Conv3D", strideD=1, strideH=1, strideW=1)
    yield tflite(
        "CONV_3D", normal(1, n * 8, 28, 28, 16), weights(3, 3, 3, 16, 32), weights(32), settings=volume
    )

    def with_unpooling(pool: Op) -> list[Graph]:
        whole = Tensor(F32, (1, n * 128, 128, 32))
        return [graph_of(pool, Op("MaxUnpooling2D", pool.outputs, [whole], pool.options))]

    window, half = struct.pack("10i", 2, 2, 2, 2, 2, *[0] * 5), Tensor(F32, (1, n * 64, 64, 32))
    image = normal(1, n * 128, 128, 32)
    yield tflite(
        "MaxPoolingWithArgmax2D",
        image,
        to=[half, half],
        settings=window,
        note="and MaxUnpooling2D",
        around=with_unpooling,
    )
    count = n * 1917
    boxes = Operand(
        F32, (count, 4), lambda random: np.tile(random.random((count, 2)), 2) + np.array([0, 0, 0.2, 0.2])
    )
    limits = uniform(0, 1, count), given(100, I32), given(0.5), given(0.1)
    yield tflite("NON_MAX_SUPPRESSION_V4", boxes, *limits, to=[Tensor(I32), Tensor(I32)])
    yield tflite(
        "NON_MAX_SUPPRESSION_V5", boxes, *limits, given(0.25), to=[Tensor(I32), Tensor(), Tensor(I32)]
    )
    detector = {
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "detections_per_class": 10,
        "num_classes": 90,
    }
    scales = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    thresholds = {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.6}
    scores = Operand(F32, (1, count, 91), lambda random: random.random((count, 91)) ** 50)
    for regular in (False, True):
        yield tflite(
            "TFLite_Detection_PostProcess",
            normal(1, count, 4),
            scores,
            uniform(0.1, 0.9, count, 4).constant,
            to=[Tensor()] * 4,
            settings=flexbuffers.Dumps(detector | scales | thresholds | {"use_regular_nms": regular}),
            note="class by class" * regular,
        )


def trials(n: int) -> Iterator[Trial]:
    for family in (
        arithmetic,
        quantized_arithmetic,
        quantized_layers,
        movement,
        indexing,
        text,
        signals,
        recurrent,
        vision,
    ):
        yield from family(n)
