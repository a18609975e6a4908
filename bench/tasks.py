"""What a worker does inside its process. It holds one model at a time, with its inputs."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

from bench.cases import Tensors
from bench.engines import Engine, Library, Session

_loaded: list[tuple[Session, Tensors]] = []


def current() -> tuple[Session, Tensors]:
    return _loaded[0]


def version(engine: Library) -> str:
    return str(getattr(import_module(engine.module.partition(".")[0]), "__version__", "no version"))


def load(engine: Engine, path: Path, threads: int, inputs: Tensors) -> Tensors:
    """Returns the first run's outputs, which for a stateful model are the only ones that engines share."""
    _loaded.clear()
    session = engine.load(path, threads)
    _loaded.append((session, inputs))
    return session.outputs(inputs)


def try_to_load(engine: Engine, path: Path, threads: int, inputs: Tensors) -> Tensors | str:
    """As `load`, but gives a refusal's text, so that the worker need not be started again."""
    try:
        return load(engine, path, threads, inputs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def outputs_for(inputs: Tensors) -> Tensors:
    return current()[0].outputs(inputs)


def time_once(session: Session, inputs: Tensors) -> float:
    run = session.run
    start = perf_counter()
    run(inputs)
    return perf_counter() - start


def take_turn(seconds: float, average: Callable[[list[float]], float] = statistics.median_low) -> float:
    """The average time of the runs that fill the turn."""
    session, inputs = current()
    end = perf_counter() + seconds
    times = [time_once(session, inputs)]
    while perf_counter() < end:
        times.append(time_once(session, inputs))
    return average(times)


def time_thrice(samples: Sequence[Tensors]) -> list[list[float]]:
    session, _ = current()
    return [[time_once(session, sample) for _ in range(3)] for sample in samples]


def profile_once() -> list[dict[str, Any]]:
    session, inputs = current()
    return list(session.model.profile(inputs))


def profile() -> list[dict[str, Any]]:
    """Marquet's steps, from the fastest of a few runs."""
    session, inputs = current()
    runs: list[list[dict[str, Any]]] = [session.model.profile(inputs)]
    while len(runs) < 5 and sum(step["seconds"] for steps in runs for step in steps) < 0.2:
        runs.append(session.model.profile(inputs))
    return min(runs, key=lambda steps: sum(step["seconds"] for step in steps))


def plan_figures() -> dict[str, int]:
    session, inputs = current()
    report = session.model.explain({name: array.shape for name, array in inputs.items()})
    sizes = {key: report[key] for key in ("arena_bytes", "peak_live_bytes", "copied_bytes")}
    return sizes | {"partitions": len(report["partitions"])}


@dataclass(frozen=True)
class FirstResult:
    seconds: float
    peak_bytes: int
    resident_bytes: int
    outputs: Tensors


def memory_status(key: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[key].split()[0]) * 1024


def first_result(engine: Engine, path: Path, threads: int, inputs: Tensors) -> FirstResult:
    """For a fresh process. The memory includes a second run, in which ONNX Runtime lays out its arena."""
    resident = memory_status("VmRSS")
    start = perf_counter()
    outputs = load(engine, path, threads, inputs)
    seconds = perf_counter() - start
    outputs_for(inputs)
    return FirstResult(seconds, memory_status("VmHWM") - resident, memory_status("VmRSS") - resident, outputs)
