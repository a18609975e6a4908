from __future__ import annotations

from array import array as typed_array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _core
from ._buffer import Buffer
from ._errors import InvalidInput

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# Of the NumPy types that can hold strings: object, U, S and StringDType.
TEXT_KINDS = "OUST"


@dataclass(frozen=True)
class TensorInfo:
    """What is known of a tensor before a run.

    `shape` has a size, a name or None per axis, and is None when even the rank is open. A quantised
    tensor's integer q stands for `(q - zero_point) * scale`; both are tuples when they vary along
    `quantized_axis`, and None when the tensor is not quantised.

    The `dtype` of strings is `object`. So is that of a sequence or a map, which `kind` tells apart. Where the
    model says so, `item_dtype` is the type of a sequence's tensors or a map's values, `key_dtype` is that of
    a map's keys, and `labels` names the classes that an output scores or numbers.
    """

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    quantized_axis: int | None = None
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    item_dtype: np.dtype[Any] | None = None
    key_dtype: np.dtype[Any] | None = None
    labels: tuple[str, ...] = field(default=(), repr=False)


def tensor_info(row: _core.InfoRow) -> TensorInfo:
    name, dtype, sizes, axis_names, scales, zero_points, axis, kind, item_dtype, key_dtype, labels = row
    names = dict(enumerate(axis_names))
    shape = None
    if sizes is not None:
        shape = tuple(size if size >= 0 else names.get(index) or None for index, size in enumerate(sizes))
    make = partial(TensorInfo, kind=kind, item_dtype=item_dtype, key_dtype=key_dtype, labels=tuple(labels))
    if len(scales) > 1:
        return make(name, shape, dtype, tuple(scales), tuple(zero_points), axis)
    if scales:
        return make(name, shape, dtype, scales[0], zero_points[0])
    return make(name, shape, dtype)


def dtype_name(dtype: DTypeLike) -> str:
    """Takes a string as it is, since NumPy knows "bfloat16" only once ml_dtypes has been imported."""
    if isinstance(dtype, str):
        return "string" if dtype in ("str", "object") else dtype
    return "string" if np.dtype(dtype).kind in TEXT_KINDS else np.dtype(dtype).name


def array_of(name: str, value: object, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """Makes an array of what is not one. Python's numbers have no width, so they take `dtype` if they fit."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidInput(f'tensor "{name}" is not an array: {error}') from None
    is_plain = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
    if dtype is None or not is_plain or array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype)
    if "float" not in dtype.name and not np.array_equal(
        converted.astype(np.float64), array.astype(np.float64)
    ):
        raise InvalidInput(f'tensor "{name}" has values that don\'t fit its type, {dtype}')
    return converted


def map_parts(
    name: str, value: object, key_dtype: np.dtype[Any] | None, item_dtype: np.dtype[Any] | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The keys and the values of a dict, or of a list of dicts that have the same keys."""
    rows: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(row, Mapping) for row in rows):
        raise InvalidInput(f'input "{name}" is a map, and so must be a dict, not {type(value).__name__}')
    keys = list(rows[0]) if rows else []
    if any(row.keys() != rows[0].keys() for row in rows[1:]):
        raise InvalidInput(f'input "{name}" is a list of dicts whose keys differ: give one dict to each run')
    key_array = _map_part(name, "key", keys, key_dtype, np.int64)
    values = [row[key] for row in rows for key in keys] if rows is value else list(rows[0].values())
    items = _map_part(name, "value", values, item_dtype, np.float32)
    return key_array, items.reshape(len(rows), len(keys)) if rows is value else items


def _map_part(
    name: str, role: str, items: list[Any], dtype: np.dtype[Any] | None, usual: DTypeLike
) -> NDArray[Any]:
    if dtype is None:
        dtype = np.dtype(object if items and isinstance(items[0], str | bytes) else usual)
    is_text = dtype.kind == "O"
    allowed = (str, bytes) if is_text else (int, float, np.number, np.bool_)
    if dtype == np.int64 or dtype.kind == "f":
        # The array module checks and converts in one quick pass. What it refuses gets a closer look below.
        with suppress(TypeError, OverflowError):
            return np.asarray(typed_array("q" if dtype == np.int64 else "d", items), dtype)
    if not all(issubclass(kind, allowed) for kind in set(map(type, items))):
        item = next(item for item in items if not isinstance(item, allowed))
        wanted = "strings" if is_text else dtype.name
        raise InvalidInput(f'input "{name}" is a map whose {role}s are {wanted}, but has the {role} {item!r}')
    array = np.array(items, object) if is_text else array_of(name, items, dtype)
    if array.dtype != dtype:
        raise InvalidInput(f'input "{name}" has {role}s that don\'t fit their type, {dtype}')
    return array


def from_descriptor(
    descriptor: int, dtype: DTypeLike, shape: Sequence[int], offset: int = 0
) -> NDArray[Any] | Buffer:
    """Maps a dma-buf, memfd or file as an array, from `offset` bytes on.

    Given to `run` as an input or in `out`, the array or a view of it brings its descriptor along, which each
    backend imports once. The descriptor is duplicated, so the caller may close it. A run brackets its own use
    of a dma-buf with DMA_BUF_IOCTL_SYNC; bracket yours likewise. One that the CPU can't map gives a `Buffer`.
    """
    tensor = _core.from_descriptor(descriptor, dtype_name(dtype), shape, offset)
    return Buffer(tensor) if isinstance(tensor, _core.Buffer) else tensor
