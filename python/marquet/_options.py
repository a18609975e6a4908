from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeVar

from . import _core
from ._errors import InvalidInput

Choice = TypeVar("Choice", bound=Enum)
Path = str | os.PathLike[str]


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


@dataclass(frozen=True)
class Options:
    """The arguments of `load`, as plain data that pickles."""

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

    def native(self) -> _core.Options:
        if self.threads is not None and not 0 <= self.threads < 2**31:
            raise InvalidInput(f"threads is {self.threads}, but must be a count, or None for all")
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
        if self.cache is not None:
            options.cache = self.cache
        for name, value in self.limits.items():
            known = [limit for limit in dir(_core.Limits) if not limit.startswith("_")]
            if name not in known:
                raise InvalidInput(f"there is no limit {name!r}, only {known}")
            setattr(options.limits, name, int(value))
        return options
