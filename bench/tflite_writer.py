"""Writes small TFLite files, and runs them on LiteRT."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np
from ai_edge_litert import schema_py_generated as schema  # type: ignore[import-untyped]
from ai_edge_litert.interpreter import Interpreter, OpResolverType  # type: ignore[import-untyped]
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Scaling = tuple[Any, ...]  # Scales, zero points and perhaps an axis.
Index = Callable[["Tensor | None"], int]

# LiteRT has no kernel, or an older one, for version 1 of these.
VERSIONS = {"FULLY_CONNECTED": 2, "BROADCAST_TO": 2}


@dataclass(eq=False)
class Tensor:
    dtype: Any = np.float32  # NumPy's, or the name of a TFLite type.
    shape: Sequence[int] = ()
    scaling: Scaling | None = None
    data: Array | None = None  # A constant's.
    feed: Array | None = None  # An input's.
    name: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # Any others of the schema's.
    blocks: "tuple[Tensor, int] | None" = None  # A tensor of scales, and the block size.


@dataclass
class Op:
    name: str
    inputs: Sequence[Tensor | None]
    outputs: list[Tensor]
    options: Any = None  # From options(), or a custom operator's bytes.
    intermediates: Sequence[Tensor] = ()


@dataclass
class Graph:
    inputs: list[Tensor]
    ops: list[Op]
    outputs: list[Tensor]


def options(kind: str, **fields: Any) -> Any:
    table = getattr(schema, kind + "OptionsT")()
    for key, value in fields.items():
        assert hasattr(table, key), key
        setattr(table, key, value)
    return table


def fed(values: ArrayLike, dtype: Any = None, scaling: Scaling | None = None, **more: Any) -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array.dtype, array.shape, scaling, feed=array, **more)


def constant(values: ArrayLike, dtype: Any = None, scaling: Scaling | None = None, **more: Any) -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array.dtype, array.shape, scaling, data=array, **more)


def ints(values: ArrayLike) -> Tensor:
    return constant(values, np.int32)


def variable(shape: Sequence[int], dtype: Any = np.float32, scaling: Scaling | None = None) -> Tensor:
    return Tensor(dtype, shape, scaling, fields={"isVariable": True})


def like(tensor: Tensor, shape: Sequence[int] = ()) -> Tensor:
    return Tensor(tensor.dtype, shape, tensor.scaling)


def graph_of(*ops: Op) -> Graph:
    """The graph whose inputs are the tensors that are fed, and whose outputs are the last operator's."""
    inputs = dict.fromkeys(t for op in ops for t in op.inputs if t is not None and t.feed is not None)
    return Graph(list(inputs), list(ops), ops[-1].outputs)


def feeds_of(graph: Graph) -> list[Any]:
    return [tensor.feed for tensor in graph.inputs]


def _bytes_of(array: Array) -> bytes:
    """Strings, which are objects, come after their number and their offsets."""
    if array.dtype != object:
        return array.tobytes()
    texts = [text.encode() for text in array.flat]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.array([len(texts), *offsets], np.int32).tobytes() + b"".join(texts)


def _tensor_table(tensor: Tensor, name: str, model: Any, index: Index) -> Any:
    type_name = tensor.dtype if isinstance(tensor.dtype, str) else np.dtype(tensor.dtype).name.upper()
    table = schema.TensorT(
        shape=list(tensor.shape), type=getattr(schema.TensorType, type_name.replace("OBJECT", "STRING"))
    )
    table.name = name if tensor.name is None else tensor.name
    if tensor.data is not None:
        table.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=np.frombuffer(_bytes_of(tensor.data), np.uint8)))
    if tensor.scaling is not None:
        scales, zeros, axis = (*tensor.scaling, 0)[:3]
        scales = np.atleast_1d(np.asarray(scales, np.float32))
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


def _operator_table(op: Op, model: Any, index: Index) -> Any:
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


def model_of(*graphs: Graph) -> Any:
    """The schema's objects, for a test to alter."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
    for number, graph in enumerate(graphs):
        tensors: list[Tensor] = []

        def index(tensor: Tensor | None, tensors: list[Tensor] = tensors) -> int:
            if tensor is not None and tensor not in tensors:
                tensors.append(tensor)
            return -1 if tensor is None else tensors.index(tensor)

        table = schema.SubGraphT([], [*map(index, graph.inputs)], [*map(index, graph.outputs)])
        table.operators = [_operator_table(op, model, index) for op in graph.ops]
        for place, tensor in enumerate(tensors):
            table.tensors.append(_tensor_table(tensor, f"g{number}t{place}", model, index))
        model.subgraphs.append(table)
    return model


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def write(*graphs: Graph) -> bytes:
    return pack(model_of(*graphs))


class LiteRT:
    """Takes and gives lists of arrays, in the file's order."""

    KERNELS = {
        "reference": OpResolverType.BUILTIN_REF,
        "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": OpResolverType.BUILTIN,
    }

    def __init__(self, content: bytes, kernels: str = "reference") -> None:
        self.interpreter = Interpreter(
            model_content=content, experimental_op_resolver_type=self.KERNELS[kernels], num_threads=1
        )
        self.interpreter.allocate_tensors()

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        inputs = list(zip(self.interpreter.get_input_details(), arrays, strict=True))
        for details, array in inputs:
            if tuple(details["shape"]) != array.shape:
                self.interpreter.resize_tensor_input(details["index"], array.shape)
                self.interpreter.allocate_tensors()
        for details, array in inputs:
            self.interpreter.set_tensor(details["index"], array)
        self.interpreter.invoke()
        return [self._output(details) for details in self.interpreter.get_output_details()]

    def _output(self, details: dict[str, Any]) -> Array:
        is_text = details["dtype"] == np.bytes_
        if 0 in details["shape"]:
            return np.zeros(details["shape"], object if is_text else details["dtype"])
        array: Array = self.interpreter.get_tensor(details["index"])
        return (
            np.array([text.decode() for text in array.flat], object).reshape(array.shape)
            if is_text
            else array
        )


def run(model: Any, arrays: Sequence[Array], context: Any = None) -> list[Array]:
    """Runs a Marquet model as LiteRT.run does."""
    inputs = {info.name: array for info, array in zip(model.inputs, arrays, strict=True)}
    return list((context or model).run(inputs).values())
