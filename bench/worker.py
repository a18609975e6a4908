"""A process for each engine, frozen outside its turns.

Engines keep their threads spinning after a run, which would take cores from the next engine. Separate
processes also turn a crash or a hang into one failed row.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

from bench.engines import Library

CALL_LIMIT_SECONDS = 120
PR_SET_PDEATHSIG = 1

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class EngineFailure(Exception):
    """The engine raised an error, crashed or hung."""


def prepare(engine: Library) -> None:
    ctypes.CDLL(None).prctl(
        PR_SET_PDEATHSIG, signal.SIGKILL
    )  # A frozen process cannot notice its parent's end.
    os.dup2(2, 1)  # Standard output is for the report.
    os.environ.update(engine.environment)
    if engine.folder:
        sys.path.insert(0, str(engine.folder))
    source = Path(import_module(engine.module).__file__ or "")
    if engine.folder and not source.is_relative_to(engine.folder):
        raise ImportError(f"{engine.module} came from {source.parent}, and not from {engine.folder}")


def attempt(task: Callable[[], Result]) -> Result:
    """Replaces an engine's own exception, which the parent may be unable to unpickle."""
    try:
        return task()
    except Exception as error:
        raise EngineFailure(f"{type(error).__name__}: {error}") from None


class Worker:
    """Starts its process at the first call, and again at the first call after a failure."""

    def __init__(self, engine: Library) -> None:
        self.engine = engine
        self._pool: ProcessPoolExecutor | None = None
        self._pid = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._pid = self._pool.submit(os.getpid).result()
            self.call(prepare, self.engine)
        try:
            os.kill(self._pid, signal.SIGCONT)
            result = self._pool.submit(attempt, partial(function, *args, **kwargs)).result(CALL_LIMIT_SECONDS)
            os.kill(self._pid, signal.SIGSTOP)
        except EngineFailure as error:
            cause = str(error)
        except (BrokenProcessPool, ProcessLookupError):
            cause = "the process crashed"
        except TimeoutError:
            cause = f"no answer in {CALL_LIMIT_SECONDS} s"
        else:
            return result
        self.close()
        raise EngineFailure(f"{self.engine.label}: {cause}")

    def close(self) -> None:
        if self._pool is not None:
            for child in multiprocessing.active_children():
                if child.pid == self._pid:
                    child.kill()
            self._pool.shutdown()
            self._pool = None
