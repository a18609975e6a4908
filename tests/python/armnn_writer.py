"""Writes .armnn files table by table, for what no release's serialiser writes."""

import flatbuffers
import numpy as np

# The members of the schema's union of layers, from 1.
KINDS = """
Activation Addition BatchToSpaceNd BatchNormalization Constant Convolution2d DepthwiseConvolution2d
FullyConnected Input Multiplication Output Permute Pooling2d Reshape Softmax SpaceToBatchNd Division Minimum
Equal Maximum Normalization Pad Rsqrt Floor Greater ResizeBilinear Subtraction StridedSlice Gather Mean
Merger L2Normalization Splitter DetectionPostProcess Lstm QuantizedLstm Quantize Dequantize Merge Switch
Concat SpaceToDepth Prelu TransposeConvolution2d Resize Stack Abs ArgMinMax Slice DepthToSpace
InstanceNormalization LogSoftmax Comparison StandIn ElementwiseUnary Transpose QLstm Fill Rank LogicalBinary
Reduce Cast Shape UnidirectionalSequenceLstm ChannelShuffle Convolution3d Pooling3d GatherNd BatchMatMul
ElementwiseBinary ReverseV2 Tile ScatterNd
""".split()  # noqa: SIM905
RETIRED = ["Abs", "Equal", "Greater", "Merger", "ResizeBilinear", "Rsqrt"]
FLOAT32, BOOLEAN = 1, 4
u8, u32 = np.uint8, np.uint32


def pack(root):
    """A tuple is a table, and a list is a vector of tables. An object that occurs twice is stored once."""
    builder, stored = flatbuffers.Builder(), {}

    def store(value):
        if id(value) not in stored:
            stored[id(value)] = build(value)
        return stored[id(value)]

    def build(value):
        if isinstance(value, str | bytes):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        offsets = [None if item is None or isinstance(item, np.generic) else store(item) for item in value]
        if isinstance(value, list):
            builder.StartVector(4, len(value), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        builder.StartObject(len(value))
        for slot, (item, offset) in enumerate(zip(value, offsets, strict=True)):
            if offset is not None:
                builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
            elif item is not None:
                getattr(builder, f"Prepend{item.dtype.name.title()}Slot")(slot, item.item(), None)
        return builder.EndObject()

    builder.Finish(store(root))
    return bytes(builder.Output())


def uints(*values):
    return np.array(values, u32)


def info(*shape, kind=FLOAT32):
    return (uints(*shape), u8(kind))


class Network:
    """Each call adds a layer, and returns its first output slot as (layer, slot)."""

    def __init__(self):
        self.layers, self.ids = [], {"Input": [], "Output": []}

    def add(self, kind, sources=(), results=(), *tables, name=""):
        index = len(self.layers)
        inputs = [(u32(i), np.uint64(layer | slot << 32)) for i, (layer, slot) in enumerate(sources)]
        outputs = [(u32(i), result) for i, result in enumerate(results)]
        # Arm NN tells inputs and outputs by a second number.
        base = (u32(index), name, u32({"Input": 1, "Output": 3}.get(kind, 0)), inputs, outputs)
        if kind in self.ids:
            base = (base, np.int32(len(self.ids[kind])))
            self.ids[kind].append(len(self.ids[kind]))
        self.layers.append((u8(KINDS.index(kind) + 1 if kind in KINDS else kind), (base, *tables)))
        return index, 0

    def input(self, *shape, name=None):
        return self.add(
            "Input", (), [info(*shape)], name=f"in{len(self.ids['Input'])}" if name is None else name
        )

    def finish(self, *results, names=None):
        for i, result in enumerate(results):
            self.add("Output", [result], name=names[i] if names else f"out{i}")
        return pack((self.layers, *(np.array(ids, np.int32) for ids in self.ids.values()), (u32(1),)))


def kinds_in(content):
    def number(at, dtype):
        return int(np.frombuffer(content, dtype, 1, at)[0])

    def first_field(offset):
        table = offset + number(offset, u32)
        return table + number(table - number(table, np.int32) + 4, np.uint16)

    layers = first_field(0) + number(first_field(0), u32)
    return {KINDS[number(first_field(layers + 4 + 4 * i), u8) - 1] for i in range(number(layers, u32))}
