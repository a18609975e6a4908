"""One case of the sweep, and short forms to write cases in. Nothing is made until it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from bench.cases import Array, Tensors

F16, F32, F64 = np.float16, np.float32, np.float64
U8, I8, I32, I64 = np.uint8, np.int8, np.int32, np.int64
OPSET = 23
DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3}


@dataclass(frozen=True)
class Trial:
    name: str
    """Starts with the operator's, and tells it from every other case."""
    build: Callable[[], tuple[bytes, Tensors]]
    """An ONNX or TFLite file, and its inputs."""
    limit: float | None = None
    """The error allowed, as a share of the largest result, if not the usual one of the outputs' type."""
    is_random: bool = False

    def within(self, limit: float) -> Self:
        return replace(self, limit=limit)

    def random(self) -> Self:
        return replace(self, is_random=True)


@dataclass(frozen=True)
class Operand:
    dtype: DTypeLike
    shape: tuple[int, ...]
    fill: Callable[[np.random.Generator], Any]
    is_constant: bool = False

    @property
    def constant(self) -> Self:
        return replace(self, is_constant=True)

    def make(self, random: np.random.Generator) -> Array:
        return np.asarray(self.fill(random)).astype(self.dtype).reshape(self.shape)

    def __str__(self) -> str:
        return f"{np.dtype(self.dtype).name}[{'x'.join(map(str, self.shape))}]"


def normal(*shape: int, dtype: DTypeLike = F32, scale: float = 1) -> Operand:
    return Operand(dtype, shape, lambda random: scale * random.standard_normal(shape, F32))


def uniform(low: float, high: float, *shape: int, dtype: DTypeLike = F32) -> Operand:
    return Operand(dtype, shape, lambda random: random.uniform(low, high, shape))


def integers(low: int, high: int, *shape: int, dtype: DTypeLike = I64) -> Operand:
    """From `low` up to but not including `high`."""
    return Operand(dtype, shape, lambda random: random.integers(low, high, shape))


def mask(*shape: int, share: float = 0.5) -> Operand:
    return Operand(bool, shape, lambda random: random.random(shape) < share)


def numbers(dtype: DTypeLike, *shape: int) -> Operand:
    """Typical values of any type. Integers are small and positive, so that any operator takes them."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return mask(*shape)
    return normal(*shape, dtype=dtype) if kind == "f" else integers(1, 12, *shape, dtype=dtype)


def weights(*shape: int, dtype: DTypeLike = F32) -> Operand:
    return normal(*shape, dtype=dtype, scale=0.05).constant


def given(value: Any, dtype: DTypeLike | None = None) -> Operand:
    """A constant. Python's floats become float32."""
    array = np.asarray(value, dtype)
    kind = F32 if dtype is None and array.dtype == F64 else array.dtype
    return Operand(kind, array.shape, lambda _: array, is_constant=True)


def describe(op: str, operands: Sequence[Operand | None], attributes: dict[str, Any]) -> str:
    def short(operand: Operand | None) -> str:
        if operand is None:
            return "-"
        if operand.is_constant and np.prod(operand.shape) <= 8:
            return np.array2string(
                operand.make(np.random.default_rng(0)), precision=3, separator=","
            ).translate(dict.fromkeys(b" \n"))
        return f"{'constant ' * operand.is_constant}{operand}"

    settings = [f"{key}={value}" for key, value in attributes.items() if len(str(value)) <= 48]
    return " ".join([op, *map(short, operands), *settings]).replace(", ", ",")


def onnx_file(
    nodes: Sequence[Any], operands: dict[str, Operand], outputs: Sequence[str], opset: int = OPSET
) -> tuple[bytes, Tensors]:
    """`opset` is that of the last node's domain."""
    random = np.random.default_rng(0)
    arrays = {name: operand.make(random) for name, operand in operands.items()}
    fed = {name: array for name, array in arrays.items() if not operands[name].is_constant}
    graph = helper.make_graph(
        nodes,
        "trial",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in fed],
    )
    versions = {"": OPSET, **DOMAINS, nodes[-1].domain: opset}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), fed


def op(name: str, *inputs: Any, outputs: int = 1, opset: int | None = None, **attributes: Any) -> Trial:
    """One ONNX node, whose name may start with a domain. An input is an Operand, None or a constant."""
    domain, _, kind = name.rpartition(".")
    operands = [item if item is None or isinstance(item, Operand) else given(item) for item in inputs]

    def build() -> tuple[bytes, Tensors]:
        named = {f"x{index}": operand for index, operand in enumerate(operands) if operand}
        sources = [f"x{index}" if operand else "" for index, operand in enumerate(operands)]
        results = [f"y{index}" for index in range(outputs)]
        node = helper.make_node(kind, sources, results, domain=domain, **attributes)
        return onnx_file([node], named, results, opset or DOMAINS.get(domain, OPSET))

    counted = {"outputs": outputs} if outputs > 1 else {}
    return Trial(describe(name, operands, attributes | counted), build)


def graph(name: str, nodes: Sequence[Any], opset: int = OPSET, **operands: Any) -> Trial:
    """Several ONNX nodes, for an operator that needs others around it. The last gives the outputs."""
    named = {key: item if isinstance(item, Operand) else given(item) for key, item in operands.items()}
    return Trial(
        describe(name, list(named.values()), {}), lambda: onnx_file(nodes, named, nodes[-1].output, opset)
    )
