"""Futures for submitted runs.

The library's threads never call Python. While a context has runs in flight, a Python thread waits for each in
turn, resolves its future and calls the callbacks.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1

_lock = threading.RLock()
_busy: set[Courier] = set()
_writing: set[RunFuture] = set()
_this_thread = threading.local()


class RunFuture(Future[dict[str, Any]]):
    def __init__(
        self, courier: Courier, run: _core.Submission | Exception, out: Mapping[str, Any] | None
    ) -> None:
        """`run` is the error if the arguments were refused."""
        super().__init__()
        self._courier = courier
        self._run: _core.Submission | Exception | None = run
        self._out = out
        self._process = os.getpid()
        self.delivered = threading.Event()
        if out is not None:
            _writing.add(self)

    def cancel(self) -> bool:
        run = self._run
        if isinstance(run, _core.Submission) and run.withdraw():
            return super().cancel()
        return self.cancelled()

    def running(self) -> bool:
        run = self._run
        return isinstance(run, _core.Submission) and run.started() and not self.done()

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        return super().result(self._fetch(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._fetch(timeout))

    def _fetch(self, timeout: float | None) -> float | None:
        """Does the courier's work where that can't: in a callback, or after a fork. Returns the time left."""
        if self._process != os.getpid():
            self.deliver()
        elif getattr(_this_thread, "courier", None) is self._courier:
            run = self._run
            if isinstance(run, _core.Submission) and not run.wait_for(
                math.inf if timeout is None else timeout
            ):
                return 0
            while not self.done():
                self._courier.deliver_next()
        return timeout

    def await_write_of(self, array: NDArray[Any]) -> None:
        run, out = self._run, self._out
        if not isinstance(run, _core.Submission) or out is None:
            return
        # A DLPack array's memory is not known here, and a buffer's is never an array's.
        targets = [target for target in dict(out).values() if not isinstance(target, _core.Buffer)]
        if any(
            not isinstance(target, np.ndarray) or np.may_share_memory(target, array) for target in targets
        ):
            while not run.wait_for(_SECONDS_BETWEEN_SIGNAL_CHECKS):
                pass

    def deliver(self) -> None:
        """Waits for the run, and resolves the future."""
        run = self._run
        if isinstance(run, _core.Submission):
            run.wait_for(math.inf)
        # A callback's SystemExit must not strand the later futures.
        with contextlib.suppress(BaseException):
            if run is not None:
                self._resolve(run)
        self._run = self._out = None
        _writing.discard(self)
        self.delivered.set()

    def _resolve(self, run: _core.Submission | Exception) -> None:
        if isinstance(run, Exception):
            self.set_exception(run)
        elif run.withdraw():
            super().cancel()
            self.set_running_or_notify_cancel()
        else:
            try:
                arrays = run.get(self._out)
            except Exception as error:
                self.set_exception(error.with_traceback(None))
            else:
                self.set_result(arrays)


class Courier:
    """Resolves one context's futures, in order."""

    def __init__(self) -> None:
        self.pending: deque[RunFuture] = deque()
        self.latest: RunFuture | None = None
        """None once all are delivered."""

    def add(self, future: RunFuture) -> None:
        thread = None
        with _lock:
            self.pending.append(future)
            self.latest = future
            if self not in _busy:
                thread = threading.Thread(target=self._serve, name="marquet futures", daemon=True)
                _busy.add(self)
        try:
            if thread is not None:
                thread.start()
        except RuntimeError:  # The system has no thread to give, or the interpreter is exiting.
            self._serve()

    def deliver_next(self) -> None:
        self.pending.popleft().deliver()

    def _serve(self) -> None:
        outer, _this_thread.courier = getattr(_this_thread, "courier", None), self
        while self._has_work():
            self.deliver_next()
        _this_thread.courier = outer

    def _has_work(self) -> bool:
        with _lock:
            if not self.pending:
                self.latest = None
                _busy.discard(self)
            return bool(self.pending)


def await_delivery(future: RunFuture) -> None:
    """Waits for it and all before it, with their callbacks. A callback itself waits for none."""
    if getattr(_this_thread, "courier", None) is None:
        future.delivered.wait()


def await_writers(array: NDArray[Any]) -> None:
    """Waits for the submitted runs that may write the array. The binding calls it before it copies one."""
    for future in _writing.copy():
        future.await_write_of(array)


@atexit.register
def _finish_runs() -> None:
    with _lock:
        futures = [courier.latest for courier in _busy]
    for future in filter(None, futures):
        await_delivery(future)


def _forget_runs() -> None:
    global _lock
    _lock = threading.RLock()
    for courier in _busy:
        courier.pending.clear()
        courier.latest = None
    _busy.clear()
    _writing.clear()


os.register_at_fork(after_in_child=_forget_runs)
