from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _core
from ._errors import InvalidInput
from ._options import choose
from ._subgraph import Subgraph
from ._tensors import TensorInfo, dtype_name, tensor_info

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

# A method of _core.Builder, and its arguments.
Call = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Symbol:
    """A tensor of a builder's graph."""

    _builder: Builder = field(repr=False)
    _id: int

    @property
    def info(self) -> TensorInfo:
        """Its name, type, shape and quantisation."""
        return tensor_info(self._builder._native.info(self._id))


@dataclass(frozen=True)
class Quantization:
    """A stored integer q stands for `(q - zero_point) * scale`.

    There is one scale, or one per index along `axis`. With a `block_size`, the scales have the tensor's
    shape, but one serves that many neighbours along `axis`. `rounding` says how results become integers: to
    nearest with ties to even, or by TFLite's fixed-point multipliers.
    """

    scale: ArrayLike
    zero_point: ArrayLike = 0
    axis: int = 0
    block_size: int = 0
    rounding: Literal["onnx", "tflite"] = "onnx"


def _native_quantization(given: Quantization) -> _core.Quantization:
    scales, zero_points = np.ravel(given.scale).tolist(), np.ravel(given.zero_point).tolist()
    if len(zero_points) == 1:
        zero_points *= len(scales)
    rounding = choose("rounding", given.rounding, _core.Rounding)
    return _core.Quantization(scales, zero_points, given.axis, given.block_size, rounding)


_NOT_QUANTIZED = Quantization(())
_NATIVE_NOT_QUANTIZED = _native_quantization(_NOT_QUANTIZED)


def _apply(native: _core.Builder, call: Call) -> Any:
    method, arguments = call
    if isinstance(last := arguments[-1], Quantization):
        converted = _NATIVE_NOT_QUANTIZED if last is _NOT_QUANTIZED else _native_quantization(last)
        arguments = (*arguments[:-1], converted)
    return getattr(native, method)(*arguments)


def replay(calls: Sequence[Call]) -> _core.Builder:
    native = _core.Builder()
    for call in calls:
        _apply(native, call)
    return native


def _sizes(shape: Sequence[int | None]) -> list[int]:
    return [-1 if size is None else size for size in shape]


def _attribute(name: str, value: object) -> object:
    if isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > 1:
        raise InvalidInput(f'attribute "{name}" must be a number, a string or a list of numbers')
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64).tolist()


class Builder:
    """Makes a graph from Marquet's own operators, for `load`.

    Each call checks its operands, and one that raises leaves the graph as it was.

    >>> builder = marquet.Builder()
    >>> x = builder.input("x", np.float32, (None, 4))
    >>> builder.output("y", builder.op("Add", [x, builder.constant(np.float32(1))]))
    >>> model = marquet.load(builder)
    """

    def __init__(self) -> None:
        self._native = _core.Builder()
        self._calls: list[Call] = []  # What a pickle of its model holds.

    def _call(self, method: str, *arguments: object) -> Any:
        result = _apply(self._native, (method, arguments))
        self._calls.append((method, arguments))
        return result

    def _id_of(self, symbol: Symbol) -> int:
        if not isinstance(symbol, Symbol) or symbol._builder is not self:
            raise InvalidInput(f"{symbol!r} is not a symbol of this builder: values come from constant()")
        return symbol._id

    def input(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[int | None],
        quantization: Quantization | None = None,
    ) -> Symbol:
        """Adds an input. A size of None is open until the run."""
        arguments = name, dtype_name(dtype), _sizes(shape), quantization or _NOT_QUANTIZED
        return Symbol(self, self._call("input", *arguments))

    def constant(self, value: ArrayLike, quantization: Quantization | None = None) -> Symbol:
        """Adds a copy of an array."""
        array = np.array(value)
        if array.dtype.kind in "US":  # These drop a string's trailing zeros.
            array = np.array(value, object)
        return Symbol(self, self._call("constant", array, quantization or _NOT_QUANTIZED))

    def op(
        self,
        op: str,
        inputs: Sequence[Symbol | None],
        attributes: Mapping[str, object] | None = None,
        *,
        name: str = "",
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
    ) -> Symbol:
        """Adds a node with one output. None leaves an optional input out.

        `name` is the node's and its output's. `dtype` and `quantization` together make the output quantised.
        """
        return self.op_with_outputs(
            1, op, inputs, attributes, name=name, dtype=dtype, quantization=quantization
        )[0]

    def op_with_outputs(
        self,
        outputs: int,
        op: str,
        inputs: Sequence[Symbol | None],
        attributes: Mapping[str, object] | None = None,
        *,
        name: str = "",
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
    ) -> list[Symbol]:
        """As `op`, for several outputs. Those after the first are named NAME:1, NAME:2 and so on."""
        ids = [-1 if symbol is None else self._id_of(symbol) for symbol in inputs]
        pairs = [(key, _attribute(key, value)) for key, value in (attributes or {}).items()]
        type_name = None if dtype is None else dtype_name(dtype)
        made = self._call("op", outputs, op, ids, pairs, name, type_name, quantization or _NOT_QUANTIZED)
        return [Symbol(self, index) for index in made]

    def split(
        self, input: Symbol, windows: Sequence[tuple[Sequence[int], Sequence[int]]], *, name: str = ""
    ) -> list[Symbol]:
        """Cuts out windows, each an origin and a size per axis. They may overlap or leave gaps."""
        pairs = [(list(origin), list(size)) for origin, size in windows]
        return [Symbol(self, index) for index in self._call("split", self._id_of(input), pairs, name)]

    def output(self, name: str, tensor: Symbol, shape: Sequence[int | None] | None = None) -> None:
        """Makes a tensor an output. Raises if `shape` is given and the tensor's differs."""
        self._call("output", name, self._id_of(tensor), None if shape is None else _sizes(shape))

    def graph(self) -> Subgraph:
        """All nodes so far."""
        return Subgraph(self._native.graph())
