"""Tables with named columns as a model's inputs.

A table is known by what it offers, so pandas, PyArrow and Polars all serve, and none is imported.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from . import _core
from ._errors import InvalidInput
from ._futures import await_writers
from ._tensors import TEXT_KINDS, TensorInfo, tensor_info

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MOST_NAMES_LISTED = 12


class Table(Protocol):
    """Gives a column for its name."""

    def __getitem__(self, name: Any, /) -> Any: ...


class TableReader:
    """Makes the inputs of one model from tables."""

    def __init__(self, model: _core.Model, may_copy: bool) -> None:
        inputs = self._inputs = [tensor_info(row) for row in model.inputs()]
        self._overridable = {row[0] for row in model.overridable_inputs()}
        self._needs_axis = any(info.shape is not None and len(info.shape) == 2 for info in inputs)
        self._latest: tuple[list[Any], list[Any]] | None = None
        """A table's headings, and the one that each input takes."""
        is_open = all(info.shape and not isinstance(info.shape[0], int) for info in inputs)
        self.takes_dicts = (
            may_copy
            and all(info.shape is not None and _is_column(info) for info in inputs)
            and (self._needs_axis or (len(inputs) > 1 and is_open))
        )
        """Whether a dict of vectors is a table. To other models it holds their tensors as they are."""

    def feeds(self, given: Any) -> Any:
        """The inputs by name. What is no table is returned as it is."""
        if type(given) is dict or isinstance(given, Mapping):  # The first test is several times as fast.
            if not self.takes_dicts or not self._is_table(given):
                return given
            overrides = {name: given[name] for name in self._overridable if name in given}
            return self._read(given, [name for name in given if name not in overrides]) | overrides
        headings = headings_of(given)
        return given if headings is None else self._read(given, headings)

    def _is_table(self, given: Mapping[Any, Any]) -> bool:
        lengths = set()
        for name, value in given.items():
            if name not in self._overridable:
                if not _is_vector(value):
                    return False
                lengths.add(len(value))
        return len(lengths) == 1 or (self._needs_axis and bool(lengths))

    def _read(self, table: Any, headings: list[Any]) -> dict[str, Any]:
        if self._takes_matrix():
            return self._read_matrix(table, headings)
        latest = self._latest
        if latest is None or latest[0] != headings:
            latest = self._latest = headings, _match(self._inputs, headings)
        feeds = {}
        rows = None
        for info, heading in zip(self._inputs, latest[1], strict=True):
            array = _column(table[heading], heading, info)
            if rows is not None and len(array) != rows:
                first = latest[1][0]
                raise InvalidInput(f'column "{heading}" has {len(array)} rows, but "{first}" has {rows}')
            rows = len(array)
            feeds[info.name] = array[:, None] if info.shape is not None and len(info.shape) == 2 else array
        return feeds

    def _takes_matrix(self) -> bool:
        if len(self._inputs) != 1:
            return False
        info = self._inputs[0]
        if info.kind != "tensor" or info.shape is None or len(info.shape) != 2:
            return False
        return info.shape[1] != 1

    def _read_matrix(self, table: Any, headings: list[Any]) -> dict[str, Any]:
        info = self._inputs[0]
        width = (info.shape or ())[1]
        if not headings or (isinstance(width, int) and width != len(headings)):
            raise InvalidInput(
                f'input "{info.name}" takes {width or "some"} columns, in the order they stand, but the '
                f"table has {len(headings)}: {_listed(headings)}"
            )
        return {info.name: np.stack([_column(table[name], name, info) for name in headings], axis=1)}


def _is_column(info: TensorInfo) -> bool:
    shape = info.shape
    return info.kind == "tensor" and (shape is None or len(shape) == 1 or shape[1:] == (1,))


def _is_vector(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    if isinstance(value, list | tuple):
        return not value or not isinstance(value[0], list | tuple | np.ndarray)
    return hasattr(type(value), "to_numpy") and not hasattr(type(value), "columns")


def headings_of(table: Any) -> list[Any] | None:
    """None for what is no table. A dict's are not looked for."""
    if isinstance(table, np.ndarray):
        return None if table.dtype.names is None else list(table.dtype.names)
    for attribute in ("column_names", "columns"):  # PyArrow's `columns` are the data.
        if hasattr(type(table), attribute):  # A DataFrame's own attributes include its columns.
            return list(getattr(table, attribute))
    return None


def _listed(names: Sequence[Any]) -> str:
    quoted = [f'"{name}"' for name in names[:_MOST_NAMES_LISTED]]
    if len(names) > len(quoted):
        quoted.append(f"and {len(names) - len(quoted)} more")
    return ", ".join(quoted) or "none"


def _as_exported(name: str) -> str:
    """skl2onnx makes an underscore of spaces and punctuation, and puts one before a leading digit."""
    return re.sub(r"\W|^(?=\d)", "_", name)


def _match(inputs: list[TensorInfo], headings: list[Any]) -> list[Any]:
    """Each input's heading: by the exact name, else as an exporter spells it, else in any letter case."""
    for info in inputs:
        if not _is_column(info):
            has = f"has shape {info.shape}" if info.kind == "tensor" else f"is a {info.kind}"
            raise InvalidInput(
                f'input "{info.name}" {has}, so a column of a table can\'t feed it: give a dict of tensors'
            )
    spellings: list[Callable[[str], str]] = [str, _as_exported, lambda name: _as_exported(name).casefold()]
    found: dict[str, int] = {}
    for spell in spellings:
        taken = set(found.values())
        free: dict[str, list[int]] = {}
        for place, heading in enumerate(headings):
            if place not in taken:
                free.setdefault(spell(str(heading)), []).append(place)
        claims: dict[int, str] = {}
        for name in [info.name for info in inputs if info.name not in found]:
            places = free.get(spell(name), [])
            if len(places) > 1:
                rivals = _listed([headings[place] for place in places])
                raise InvalidInput(f'input "{name}" could be any of the columns {rivals}: rename the others')
            if places and claims.setdefault(places[0], name) != name:
                rivals = _listed([claims[places[0]], name])
                raise InvalidInput(f'column "{headings[places[0]]}" could be for any of the inputs {rivals}')
        found |= {name: place for place, name in claims.items()}
    lacking = [info.name for info in inputs if info.name not in found]
    if lacking:
        raise InvalidInput(
            f"the table has no column for the input{'s' * (len(lacking) > 1)} {_listed(lacking)}: "
            f"its columns are {_listed(headings)}"
        )
    return [headings[found[info.name]] for info in inputs]


def _column(values: Any, heading: object, info: TensorInfo) -> NDArray[Any]:
    """A vector of the input's type."""
    takes_text = info.dtype.kind == "O"
    if type(values) is np.ndarray:
        array = values
    elif isinstance(values, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    elif isinstance(values, list | tuple):
        array = np.array(values, object) if takes_text else _array_of_numbers(values)
    elif hasattr(type(values), "type") and hasattr(values.type, "index_type"):
        # PyArrow would give the missing entries of a dictionary column some category's value.
        array = np.asarray(values.cast(values.type.value_type))
    else:
        # NumPy first asks for other protocols, which a pandas Series is slow to deny.
        array = np.asarray(values.__array__() if hasattr(type(values), "__array__") else values)
    if array.ndim != 1:
        raise InvalidInput(f'column "{heading}" has shape {array.shape}, but must have one value in each row')
    if array.dtype == info.dtype and not takes_text:
        return array
    await_writers(array)
    try:
        return _texts(array) if takes_text else _numbers(array, info.dtype)
    except _Misfit as misfit:
        row, item = misfit.args
        wanted = f'input "{info.name}" takes {"strings" if takes_text else info.dtype}'
        if _is_missing(item):
            raise InvalidInput(
                f'column "{heading}" has no value in row {row}, and {wanted}, with nothing to stand for a '
                "missing one: fill it in"
            ) from None
        shown = item.item() if isinstance(item, np.number | np.str_ | np.bytes_ | np.bool_) else item
        raise InvalidInput(f'column "{heading}" has {shown!r} in row {row}, but {wanted}') from None


class _Misfit(Exception):
    """Its arguments are a row, and the value there."""


def _array_of_numbers(values: Sequence[Any]) -> NDArray[Any]:
    """Keeps a list with any text in it as objects, since NumPy would make text of its numbers too."""
    try:
        array = np.array(values)
    except ValueError:
        return np.array(values, object)
    return np.array(values, object) if array.dtype.kind in TEXT_KINDS else array


def _is_missing(item: Any) -> bool:
    try:
        return item is None or (not isinstance(item, np.ndarray) and bool(item != item))
    except TypeError:  # pandas' NA is neither true nor false.
        return True


def _texts(array: NDArray[Any]) -> NDArray[Any]:
    """Integers become their digits, as a category's codes do in a CSV file."""
    if array.dtype.kind in "US":
        return array
    if array.dtype.kind in "iu":
        return array.astype(str)
    objects = array.astype(object, copy=False) if array.dtype.kind not in "mM" else array
    if set(map(type, objects)) <= {str, bytes}:
        return objects.astype(object, copy=False)
    # A missing value has made floats of any integers around it, and so is reported first.
    for row, item in enumerate(objects):
        if _is_missing(item):
            raise _Misfit(row, item)
    for row, item in enumerate(objects):
        if not isinstance(item, str | bytes | int | np.integer) or isinstance(item, bool | np.timedelta64):
            raise _Misfit(row, item)
    return np.array([item if isinstance(item, str | bytes) else str(item) for item in objects], object)


def _is_float(dtype: np.dtype[Any]) -> bool:
    """Those of ml_dtypes are known only by their names, which take microseconds to get."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def _numbers(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A float input takes any number in its range, rounded. Others take only what they hold exactly."""
    is_float = _is_float(dtype)
    if array.dtype.kind not in "biu" and not _is_float(array.dtype):
        return _numbers_of_objects(array, dtype, is_float)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
        if is_float:
            finite = np.isfinite(converted)
            if np.count_nonzero(finite) == len(finite):
                return converted
            misfits = ~finite & np.isfinite(array)
        else:
            # The first test misses a sign that wrapped, and the second a large integer's last bits.
            misfits = (converted.astype(array.dtype) != array) | (
                converted.astype(np.float64) != array.astype(np.float64)
            )
    if np.count_nonzero(misfits):
        row = int(misfits.argmax())
        raise _Misfit(row, array[row])
    return converted


def _numbers_of_objects(array: NDArray[Any], dtype: np.dtype[Any], is_float: bool) -> NDArray[Any]:
    converted = np.empty(len(array), np.float64 if is_float else dtype)
    for row, item in enumerate(array):
        if is_float and _is_missing(item):
            converted[row] = np.nan
            continue
        if not isinstance(item, numbers.Number | np.bool_) or isinstance(item, complex | np.timedelta64):
            raise _Misfit(row, item)
        try:
            converted[row] = item
        except (OverflowError, TypeError, ValueError):
            raise _Misfit(row, item) from None
        if not is_float and converted[row].item() != item:
            raise _Misfit(row, item)
    return _numbers(converted, dtype) if is_float else converted
