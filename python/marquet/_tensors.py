from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._buffer import Buffer
from ._errors import InvalidInput

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


@dataclass(frozen=True)
class TensorInfo:
    """What is known of a tensor before a run.

    `shape` has a size, a name or None per axis, and is None when even the rank is open. A sequence's `dtype`
    is `object`. A quantised tensor's integer q stands for `(q - zero_point) * scale`; both are tuples when
    they vary along `quantized_axis`, and None when the tensor is not quantised.
    """

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    quantized_axis: int | None = None


def tensor_info(row: _core.InfoRow) -> TensorInfo:
    name, dtype, sizes, axis_names, scales, zero_points, axis = row
    names = dict(enumerate(axis_names))
    shape = None
    if sizes is not None:
        shape = tuple(size if size >= 0 else names.get(index) or None for index, size in enumerate(sizes))
    if len(scales) > 1:
        return TensorInfo(name, shape, dtype, tuple(scales), tuple(zero_points), axis)
    if scales:
        return TensorInfo(name, shape, dtype, scales[0], zero_points[0])
    return TensorInfo(name, shape, dtype)


def dtype_name(dtype: DTypeLike) -> str:
    """Takes a string as it is, since NumPy knows "bfloat16" only once ml_dtypes has been imported."""
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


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
