from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Name, type, sizes, axis names, scales, zero points, the quantised axis, kind, item type, key type and labels.
InfoRow: TypeAlias = tuple[
    str,
    np.dtype[Any],
    list[int] | None,
    list[str],
    list[float],
    list[int],
    int,
    Literal["tensor", "sequence", "map"],
    np.dtype[Any] | None,
    np.dtype[Any] | None,
    list[str],
]
NodeRow: TypeAlias = tuple[str, str, list[str], list[str]]

class Precision(Enum):
    f32 = 0
    bf16 = 1
    f16 = 2

class Placement(Enum):
    preference = 0
    measured = 1

class ZeroCopy(Enum):
    prefer = 0
    require = 1

class Rounding(Enum):
    onnx = 0
    tflite = 1

class Limits: ...

class Options:
    backends: list[str]
    threads: int
    precision: Precision
    placement: Placement
    pin: list[tuple[str, str]]
    plugins: list[str]
    zero_copy: ZeroCopy
    signature: str
    backend_options: dict[str, dict[str, str]]
    limits: Limits
    map_weights: bool
    carry: list[tuple[str, str]]
    cache: str | None
    shapes: dict[str, list[int]]
    member: str

class Quantization:
    def __init__(
        self, scales: list[float], zero_points: list[int], axis: int, block_size: int, rounding: Rounding, /
    ) -> None: ...

class Subgraph:
    def nodes(self) -> list[NodeRow]: ...
    def inputs(self) -> list[str]: ...
    def outputs(self) -> list[str]: ...
    def select(self, wanted: Callable[[NodeRow], bool], /) -> list[Subgraph]: ...

# The methods that add to the graph are called by name, so that calls can be pickled.
class Builder:
    def info(self, tensor: int, /) -> InfoRow: ...
    def graph(self) -> Subgraph: ...

class Context:
    def reset(self) -> None: ...

class Submission:
    def started(self) -> bool: ...
    def withdraw(self) -> bool: ...
    def wait_for(self, seconds: float, /) -> bool: ...
    def get(self, out: Mapping[str, Any] | None, /) -> dict[str, Any]: ...

class Generation:
    def next(self) -> int | None: ...

class Decoder:
    def feed(self, tokens: list[int], /) -> NDArray[np.float32]: ...
    def start(
        self,
        prompt: list[int],
        max_tokens: int | None,
        temperature: float,
        top_k: int,
        top_p: float,
        seed: int | None,
        stop: list[int],
        /,
    ) -> Generation: ...
    def length(self) -> int: ...
    def max_length(self) -> int | None: ...
    def rewind(self, length: int, /) -> None: ...

class Buffer:
    def __init__(self, other: Buffer, /) -> None: ...
    def _dtype(self) -> np.dtype[Any]: ...
    def _shape(self) -> list[int]: ...
    def _strides(self) -> list[int]: ...
    def _memory(self) -> str: ...
    def _read(self) -> NDArray[Any]: ...
    def _write(self, array: object, /) -> None: ...
    def _view(self, shape: list[int], first: int, strides: list[int], /) -> Buffer: ...

class Model:
    @staticmethod
    def from_path(path: str, options: Options, timeout: float | None, /) -> Model: ...
    @staticmethod
    def from_bytes(content: bytes, options: Options, timeout: float | None, /) -> Model: ...
    @staticmethod
    def from_builder(builder: Builder, options: Options, timeout: float | None, /) -> Model: ...
    def inputs(self) -> list[InfoRow]: ...
    def overridable_inputs(self) -> list[InfoRow]: ...
    def outputs(self) -> list[InfoRow]: ...
    def metadata(self) -> dict[str, str]: ...
    def graph(self) -> Subgraph: ...
    def run(
        self,
        context: Context | None,
        inputs: Mapping[str, Any],
        outputs: Sequence[str] | None,
        out: Mapping[str, Any] | None,
        timeout: float | None,
        may_copy: bool,
        /,
    ) -> dict[str, Any]: ...
    def submit(
        self,
        context: Context | None,
        inputs: Mapping[str, Any],
        outputs: Sequence[str] | None,
        out: Mapping[str, Any] | None,
        timeout: float | None,
        may_copy: bool,
        /,
    ) -> Submission: ...
    def reset(self) -> None: ...
    def allocate(self, name: str, shape: Sequence[int] | None, /) -> Buffer: ...
    def context(self) -> Context: ...
    def decoder(self, max_length: int | None, inputs: Mapping[str, Any], /) -> Decoder: ...
    def clone(self) -> Model: ...
    def fingerprint(self) -> int: ...
    def explain(self, shapes: dict[str, Sequence[int]], descriptors: list[str], /) -> str: ...
    def profile(self, inputs: Mapping[str, Any], /) -> list[tuple[Any, ...]]: ...

def version() -> str: ...
def backends(options: Options, /) -> list[tuple[str, bool, str]]: ...
def from_descriptor(
    descriptor: int, dtype: str, shape: Sequence[int], offset: int, /
) -> NDArray[Any] | Buffer: ...
