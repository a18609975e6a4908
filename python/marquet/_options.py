from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeVar

from . import _core
from ._errors import InvalidInput

Choice = TypeVar("Choice", bound=Enum)
Path = str | os.PathLike[str]
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def choose(option: str, value: str, choices: type[Choice]) -> Choice:
    if value not in choices.__members__:
        raise InvalidInput(f"{option} is {value!r}, but must be one of {list(choices.__members__)}")
    return choices[value]


def absolute(path: Path) -> str:
    """Keeps `..`, which means something else after a symbolic link."""
    return os.path.join(os.getcwd(), path)


def plugin_paths(plugins: Path | Sequence[Path]) -> list[str]:
    return [absolute(path) for path in ([plugins] if isinstance(plugins, str | os.PathLike) else plugins)]


def cache_folder(cache: Path | None) -> str | None:
    if cache is not None and not isinstance(cache, str | os.PathLike):
        raise InvalidInput(f'cache is {cache!r}, but must be a folder, or "" to keep nothing')
    return cache if cache is None else os.fspath(cache) and absolute(cache)


def backend_settings(given: Mapping[str, Mapping[str, object]] | None) -> dict[str, dict[str, str]]:
    settings = {}
    for backend, options in (given or {}).items():
        if not isinstance(options, Mapping):
            raise InvalidInput('backend_options holds a dict per backend, such as {"opencl": {"device": 1}}')
        settings[backend] = {
            key: str(int(value) if isinstance(value, bool) else value) for key, value in options.items()
        }
    return settings


def input_shapes(given: Mapping[str, Sequence[int | None]] | None) -> Shapes:
    """An open size, which is None or -1, becomes -1."""
    example = '{"image": (None, 224, 224, 3)}'
    if not isinstance(given, Mapping | None):
        raise InvalidInput(f"shapes must be a dict of input name to sizes, such as {example}")
    shapes = []
    for name, shape in (given or {}).items():
        try:
            sizes = tuple(-1 if size is None else operator.index(size) for size in shape)
        except TypeError:
            sizes = None
        if not isinstance(name, str) or sizes is None or not all(-1 <= size < 2**63 for size in sizes):
            raise InvalidInput(
                f"shapes has {name!r}: {shape!r}, but needs a count or None for each axis, as in {example}"
            )
        shapes.append((name, sizes))
    return tuple(shapes)


@dataclass(frozen=True)
class Options:
    """The arguments of `load`, as plain data that pickles.

    A field that a pickle lacks is read from the class, so a new one needs a plain default.
    """

    backends: list[str] = field(default_factory=lambda: ["cpu"])
    threads: int | None = None
    precision: str = "f32"
    placement: str = "preference"
    pin: dict[str, str] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    zero_copy: str = "prefer"
    signature: str | None = None
    backend_options: dict[str, dict[str, str]] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    map_weights: bool = False
    carry: tuple[tuple[str, str], ...] = ()
    cache: str | None = None
    shapes: Shapes = ()
    member: str | None = None

    def native(self) -> _core.Options:
        if self.threads is not None and not 0 <= self.threads < 2**31:
            raise InvalidInput(f"threads is {self.threads}, but must be a count, or None for all")
        if not isinstance(self.member, str | None):
            raise InvalidInput(f"member is {self.member!r}, but must be the name of a file in the bundle")
        options = _core.Options()
        options.backends = self.backends
        options.threads = self.threads or 0
        options.precision = choose("precision", self.precision, _core.Precision)
        options.placement = choose("placement", self.placement, _core.Placement)
        options.pin = list(self.pin.items())
        options.plugins = self.plugins
        options.zero_copy = choose("zero_copy", self.zero_copy, _core.ZeroCopy)
        options.signature = self.signature or ""
        options.backend_options = self.backend_options
        options.map_weights = self.map_weights
        options.carry = list(self.carry)
        options.shapes = {name: list(sizes) for name, sizes in self.shapes}
        options.member = self.member or ""
        if self.cache is not None:
            options.cache = self.cache
        for name, value in self.limits.items():
            known = [limit for limit in dir(_core.Limits) if not limit.startswith("_")]
            if name not in known:
                raise InvalidInput(f"there is no limit {name!r}, only {known}")
            setattr(options.limits, name, int(value))
        return options
