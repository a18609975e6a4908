"""TFLite files with what lies around their graphs: signatures, metadata and zip archives."""

import io
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_cases.case import F32

from bench.tflite_writer import Graph, Op, Tensor, constant, model_of, options, pack


def zipped(files, method=zipfile.ZIP_STORED, after=b""):
    buffer = io.BytesIO(after)
    with zipfile.ZipFile(buffer, "a", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def with_signatures(*others, **graphs):
    """The signatures use their tensors' names. Equal constants share a buffer, as the converter's do."""
    model = model_of(*graphs.values(), *others)
    model.signatureDefs, buffers = [], {}
    for number, (key, subgraph) in enumerate(zip(graphs, model.subgraphs, strict=False)):
        inputs, outputs = (
            [schema.TensorMapT(subgraph.tensors[index].name, index) for index in indices]
            for indices in (subgraph.inputs, subgraph.outputs)
        )
        model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, number))
        for tensor in (tensor for tensor in subgraph.tensors if tensor.buffer):
            tensor.buffer = buffers.setdefault(model.buffers[tensor.buffer].data.tobytes(), tensor.buffer)
    return pack(model)


def metadata_of(outputs):
    """For each output, the names and kinds of its associated files."""
    builder = flatbuffers.Builder()

    def holding(slot, tables):
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        return builder.EndObject()

    def associated(name, kind):
        text = builder.CreateString(name)
        builder.StartObject(3)
        builder.PrependUOffsetTRelativeSlot(0, text, 0)
        builder.PrependInt8Slot(2, kind, 0)
        return builder.EndObject()

    tensors = [holding(6, [associated(*file) for file in files]) for files in outputs]
    builder.Finish(holding(3, [holding(3, tensors)]), file_identifier=b"M001")
    return bytes(builder.Output())


def labelled(outputs, files):
    x = Tensor(np.float32, (1, 3), name="x")
    ops = [Op("NEG", [x], [Tensor(np.float32, (1, 3))]) for _ in outputs]
    model = model_of(Graph([x], ops, [op.outputs[0] for op in ops]))
    model.buffers.append(schema.BufferT(data=list(metadata_of(outputs))))
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers) - 1)]
    return zipped(files, after=pack(model))


def handle(ops):
    ops.append(Op("VAR_HANDLE", [], [Tensor("RESOURCE")], options("VarHandle", sharedName="total")))
    return ops[-1].outputs[0]


def account(initialized=True, peek_shape=(2,)):
    """Signatures that add to a variable, read it, overwrite it and ignore it."""
    add, peek, store, start = [], [], [], []
    if initialized:
        add.append(Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=4)))
    x, old, new = (Tensor(F32, (2,), name=name) for name in ["x", "old", "y"])
    total = handle(add)
    add += [
        Op("READ_VARIABLE", [total], [old]),
        Op("ADD", [old, x], [new]),
        Op("ASSIGN_VARIABLE", [total, new], []),
    ]
    seen = Tensor(F32, peek_shape, name="y")
    peek.append(Op("READ_VARIABLE", [handle(peek)], [seen]))
    store.append(Op("ASSIGN_VARIABLE", [handle(store), x], []))
    start.append(Op("ASSIGN_VARIABLE", [handle(start), constant([10, 20], F32)], []))
    negate = Op("NEG", [x], [new])
    return with_signatures(
        Graph([], start, []),
        add=Graph([x], add, [new]),
        peek=Graph([], peek, [seen]),
        store=Graph([x], [*store, negate], [new]),
        negate=Graph([x], [negate], [new]),
    )
