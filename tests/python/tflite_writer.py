"""Writes small TFLite files, and runs them on LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

# LiteRT has no kernel, or an older one, for version 1 of these.
VERSIONS = {"FULLY_CONNECTED": 2, "BROADCAST_TO": 2}


@dataclass(eq=False)
class Tensor:
    dtype: object = np.float32  # NumPy's, or the name of a TFLite type.
    shape: tuple = ()
    scaling: tuple | None = None  # Scales, zero points and perhaps an axis.
    data: np.ndarray | None = None  # A constant's.
    feed: np.ndarray | None = None  # An input's.
    name: str | None = None
    fields: dict = field(default_factory=dict)  # Any others of the schema's.
    blocks: tuple | None = None  # A tensor of scales, and the block size.


@dataclass
class Op:
    name: str
    inputs: list
    outputs: list
    options: object = None  # From options(), or a custom operator's bytes.
    intermediates: tuple = ()


@dataclass
class Graph:
    inputs: list
    ops: list
    outputs: list


def options(kind, **fields):
    table = getattr(schema, kind + "OptionsT")()
    for key, value in fields.items():
        assert hasattr(table, key), key
        setattr(table, key, value)
    return table


def fed(array, dtype=None, scaling=None, **more):
    array = np.asarray(array, dtype)
    return Tensor(array.dtype, array.shape, scaling, feed=array, **more)


def constant(array, dtype=None, scaling=None, **more):
    array = np.asarray(array, dtype)
    return Tensor(array.dtype, array.shape, scaling, data=array, **more)


def ints(values):
    return constant(values, np.int32)


def variable(shape, dtype=np.float32, scaling=None):
    return Tensor(dtype, shape, scaling, fields={"isVariable": True})


def like(tensor, shape=()):
    return Tensor(tensor.dtype, shape, tensor.scaling)


def graph_of(*ops):
    """The graph whose inputs are the tensors that are fed, and whose outputs are the last operator's."""
    inputs = dict.fromkeys(t for op in ops for t in op.inputs if t is not None and t.feed is not None)
    return Graph(list(inputs), list(ops), ops[-1].outputs)


def feeds_of(graph):
    return [tensor.feed for tensor in graph.inputs]


def _tensor_table(tensor, name, model, index):
    type_name = tensor.dtype if isinstance(tensor.dtype, str) else np.dtype(tensor.dtype).name.upper()
    table = schema.TensorT(shape=list(tensor.shape), type=getattr(schema.TensorType, type_name))
    table.name = name if tensor.name is None else tensor.name
    if tensor.data is not None:
        table.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    if tensor.scaling is not None:
        scales, zeros, axis = (*tensor.scaling, 0)[:3]
        scales = np.atleast_1d(np.float32(scales))
        zeros = np.broadcast_to(zeros, scales.shape).tolist()
        table.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zeros, quantizedDimension=axis
        )
    if tensor.blocks is not None:
        blocks = schema.BlockwiseQuantizationT(index(tensor.blocks[0]), -1, tensor.blocks[1])
        table.quantization = schema.QuantizationParametersT(detailsType=2, details=blocks)
    for key, value in tensor.fields.items():
        setattr(table, key, value)
    return table


def _operator_table(op, model, index):
    code = getattr(schema.BuiltinOperator, op.name, schema.BuiltinOperator.CUSTOM)
    custom = op.name if code == schema.BuiltinOperator.CUSTOM else None
    table = schema.OperatorT(len(model.operatorCodes), [*map(index, op.inputs)], [*map(index, op.outputs)])
    table.intermediates = [*map(index, op.intermediates)]
    model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, VERSIONS.get(op.name, 1), code))
    kind = type(op.options).__name__.removesuffix("T")
    if isinstance(op.options, bytes | bytearray):
        table.customOptions = list(op.options)
    elif hasattr(schema.BuiltinOptions, kind):
        table.builtinOptionsType, table.builtinOptions = getattr(schema.BuiltinOptions, kind), op.options
    elif op.options is not None:
        table.builtinOptions2Type, table.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), op.options
    return table


def model_of(*graphs):
    """The schema's objects, for a test to alter."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
    for number, graph in enumerate(graphs):
        tensors = []

        def index(tensor, tensors=tensors):
            if tensor is not None and tensor not in tensors:
                tensors.append(tensor)
            return -1 if tensor is None else tensors.index(tensor)

        table = schema.SubGraphT([], [*map(index, graph.inputs)], [*map(index, graph.outputs)])
        table.operators = [_operator_table(op, model, index) for op in graph.ops]
        for place, tensor in enumerate(tensors):
            table.tensors.append(_tensor_table(tensor, f"g{number}t{place}", model, index))
        model.subgraphs.append(table)
    return model


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def write(*graphs):
    return pack(model_of(*graphs))


class LiteRT:
    """Takes and gives lists of arrays, in the file's order."""

    KERNELS = {
        "reference": OpResolverType.BUILTIN_REF,
        "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": OpResolverType.BUILTIN,
    }

    def __init__(self, content, kernels="reference"):
        self.interpreter = Interpreter(
            model_content=content, experimental_op_resolver_type=self.KERNELS[kernels], num_threads=1
        )
        self.interpreter.allocate_tensors()

    def run(self, arrays):
        inputs = list(zip(self.interpreter.get_input_details(), arrays, strict=True))
        for details, array in inputs:
            if tuple(details["shape"]) != array.shape:
                self.interpreter.resize_tensor_input(details["index"], array.shape)
                self.interpreter.allocate_tensors()
        for details, array in inputs:
            self.interpreter.set_tensor(details["index"], array)
        self.interpreter.invoke()
        return [self._output(details) for details in self.interpreter.get_output_details()]

    def _output(self, details):
        if 0 in details["shape"]:
            return np.zeros(details["shape"], details["dtype"])
        return self.interpreter.get_tensor(details["index"])


def run(model, arrays, context=None):
    """Runs a Marquet model as LiteRT.run does."""
    inputs = {info.name: array for info, array in zip(model.inputs, arrays, strict=True)}
    return list((context or model).run(inputs).values())
