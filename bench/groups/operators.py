"""Each operator alone, beside ONNX Runtime or LiteRT, and how its time grows with its size."""

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench import tasks
from bench.agreement import FLOAT16_LIMIT, FLOAT_LIMIT, Mismatch
from bench.cases import matches
from bench.engines import LITERT, MARQUET, ONNXRUNTIME, ONNXRUNTIME_EXACT, Engine
from bench.operators import all_trials
from bench.operators.coverage import Coverage, is_tflite
from bench.operators.trial import Trial
from bench.report import PROBLEM, REMARK, Row, Spread, Table, append_text
from bench.settings import Settings, interleaved, on_threads
from bench.worker import EngineFailure

TURN_SECONDS = 0.005
SPEED = "speed / peer"
SLOW = 1 / 1.25
GROWTH = 10
STEEP = 25
"""Above n log n, with room for a size that falls out of a cache. A quadratic cost gives 100."""


def check(actual: Any, expected: Any, trial: Trial) -> None:
    """Of outputs by name, or of a sequence, a map or a tensor. Throws Mismatch."""
    if isinstance(expected, dict):
        return check([actual.get(key) for key in expected], list(expected.values()), trial)
    if isinstance(expected, list):
        if len(actual) != len(expected):
            raise Mismatch(f"there are {len(actual)} items, not {len(expected)}")
        for pair in zip(actual[:1000], expected, strict=False):
            check(*pair, trial)
        return None
    found, wanted = np.asarray(actual), np.asarray(expected)
    if wanted.size > 0 and isinstance(wanted.flat[0], bytes):  # As LiteRT gives strings.
        wanted = np.vectorize(bytes.decode, [object])(wanted)
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        raise Mismatch(f"an output is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}")
    if trial.is_random or np.array_equal(found, wanted):
        return None
    if wanted.dtype.kind in "OSU":
        raise Mismatch("the strings differ")
    usual = {"float16": FLOAT16_LIMIT}.get(wanted.dtype.name, FLOAT_LIMIT * (wanted.dtype.kind in "fc"))
    found, wanted = (array.astype(np.result_type(array, np.float64)) for array in (found, wanted))
    allowed = (trial.limit or usual) * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    if not np.allclose(found, wanted, 0, allowed, equal_nan=True):
        raise Mismatch(f"an output is off by {np.nanmax(np.abs(found - wanted)):.2g}, past {allowed:.2g}")
    return None


def race(row: Row, settings: Settings, trial: Trial, threads: int, rounds: int) -> list[list[float]]:
    """The seconds of each round for Marquet, and then for the peer if it has a kernel for the case."""
    content, inputs = trial.build()
    with tempfile.NamedTemporaryFile() as file:
        path = Path(file.name)
        path.write_bytes(content)

        def load(engine: Engine, threads: int = threads) -> Any:
            return settings.worker(engine).call(tasks.try_to_load, engine, path, threads, inputs)

        engines = [MARQUET]
        actual = load(MARQUET)
        if isinstance(actual, str):
            raise EngineFailure(actual)
        for peer in settings.chosen(LITERT if is_tflite(content) else ONNXRUNTIME):
            expected = load(peer)
            if isinstance(expected, str):
                append_text(row, REMARK, "the peer can't run it")
                continue
            engines.append(peer)
            try:
                check(actual, expected, trial)
            except Mismatch:
                if peer is LITERT:
                    raise
                # By default its 8-bit sums saturate, and its threads race where a scatter repeats an index.
                check(actual, load(ONNXRUNTIME_EXACT, 1), trial)
    seconds: dict[str, list[float]] = {engine.label: [] for engine in engines}
    for engine in interleaved(engines, rounds):
        seconds[engine.label].append(settings.worker(engine).call(tasks.take_turn, TURN_SECONDS))
    return list(seconds.values())


def sweep(settings: Settings, trials: Sequence[Trial], threads: int) -> Table:
    table = Table(f"Operators, {on_threads(threads)}")
    speeds = []
    for trial in trials:
        with table.row(trial.name, "case") as row:
            ours, *peer = race(row, settings, trial, threads, settings.rounds)
            row["Marquet, ms"] = 1e3 * statistics.median(ours)
            steps = settings.worker(MARQUET).call(tasks.profile_once)
            row["kernel"] = max(steps, key=lambda step: step["seconds"])["kernel"] if steps else "none"
            if peer:
                row["peer, ms"] = 1e3 * statistics.median(peer[0])
                row[SPEED] = speed = Spread.of_ratios(peer[0], ours)
                speeds.append(speed.median)
    if speeds:
        table.note = (
            f"Over {len(speeds)} cases, the geometric mean is {statistics.geometric_mean(speeds):.2f} times"
            f" the peer's speed, and the median {statistics.median(speeds):.2f}."
            f" {sum(speed < SLOW for speed in speeds)} are more than {1 / SLOW} times as slow,"
            f" and the worst runs at {min(speeds):.2f}."
        )
    return table


def chosen_trials(settings: Settings, scale: int = 1) -> list[Trial]:
    return [trial for trial in all_trials(scale) if matches(trial.name.split()[0], settings.names)]


def operators(settings: Settings) -> Iterator[Table]:
    if not settings.names and (missing := sorted(Coverage.of(all_trials()).without_a_case)):
        yield Table(
            "Operators without a case", rows=[{"operator": name, PROBLEM: "no case"} for name in missing]
        )
    for threads in settings.threads:
        yield sweep(settings, chosen_trials(settings), threads)


def growth(settings: Settings) -> Iterator[Table]:
    """The first and the last case of each operator, at two sizes."""
    by_operator: dict[str, list[tuple[Trial, Trial]]] = {}
    for pair in zip(chosen_trials(settings), chosen_trials(settings, GROWTH), strict=True):
        by_operator.setdefault(pair[0].name.split()[0], []).append(pair)
    threads = min(settings.threads)
    table = Table(f"Operators at {GROWTH} times the size, {on_threads(threads)}")
    ratios = []
    for pairs in by_operator.values():
        for pair in pairs[:1] + pairs[1:][-1:]:
            with table.row(pair[0].name, "case") as row:
                small, large = (race(row, settings, trial, threads, settings.slow_rounds) for trial in pair)
                times = [min(after) / min(before) for before, after in zip(small, large, strict=False)]
                row.update(zip(("Marquet, times as long", "peer, times as long"), times, strict=False))
                ratios.append(times[0])
    if ratios:
        table.note = (
            f"The median of {len(ratios)} cases takes {statistics.median(ratios):.1f} times as long."
            f" {sum(ratio > STEEP for ratio in ratios)} take over {STEEP} times,"
            f" and the worst {max(ratios):.0f}."
        )
    yield table
