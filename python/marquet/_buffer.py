from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from . import _core

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Buffer(_core.Buffer):
    """A tensor that may lie in a device's memory, from `Model.allocate`.

    It serves as an input, or in `out`, of any model. `np.asarray(buffer)` gives a copy of its elements, and
    `write` sets them. Integers and slices give a buffer on a part of the same memory. While a run or `write`
    writes some elements, nothing else may use those.
    """

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """As the model has it, however the axes lie in memory."""
        return tuple(self._shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._dtype()

    @property
    def memory(self) -> str:
        """Where it lies: "host", "descriptor", or the id of a backend's memory kind."""
        return self._memory()

    def write(self, array: object) -> None:
        """Fills it from an array or a buffer of the same type and shape. Numbers and lists take its type."""
        self._write(array)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a buffer can be read only by a copy")
        return np.asarray(self._read(), dtype)

    def __getitem__(self, key: SupportsIndex | slice | tuple[SupportsIndex | slice, ...]) -> Buffer:
        whole = self.shape
        picks = key if isinstance(key, tuple) else (key,)
        if len(picks) > len(whole):
            raise IndexError(f"a buffer of shape {whole} can't take {len(picks)} indices")
        steps = self._strides() or [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
        first, shape, strides = 0, [], []
        for axis, (size, step) in enumerate(zip(whole, steps, strict=True)):
            pick = picks[axis] if axis < len(picks) else slice(None)
            if isinstance(pick, slice):
                chosen = range(size)[pick]
                first += chosen.start * step
                shape.append(len(chosen))
                strides.append(chosen.step * step)
            else:
                first += range(size)[operator.index(pick)] * step
        return Buffer(self._view(shape, first if all(shape) else 0, strides))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a buffer can't be pickled: pickle np.asarray(buffer)")

    def __repr__(self) -> str:
        return f"<marquet.Buffer of {self.dtype} {self.shape} in {self.memory} memory>"
