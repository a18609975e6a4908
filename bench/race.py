"""Times warm runs of one engine against others, and checks that they computed the same."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench import tasks
from bench.agreement import Mismatch, distance, float_limit, largest_error, rms_error
from bench.cases import Array, Case, Tensors
from bench.engines import MARQUET, ONNXRUNTIME_EXACT, Engine
from bench.report import PROBLEM, REMARK, Row, Spread, Table, append_text
from bench.settings import Settings, interleaved, on_threads
from bench.worker import EngineFailure

TURN_SECONDS = 0.04
QUANTISED_LIMIT = 0.25
"""Tells rounding from a wrong computation, which gives about 1. `bench.check_models` is the tight check."""


def tolerance(case: Case) -> tuple[Callable[[Array, Array], float], float]:
    """How the error of a model's outputs is measured, and the most that it may be."""
    return (rms_error, QUANTISED_LIMIT) if case.quantised else (largest_error, float_limit(case))


def add_times(
    row: Row,
    seconds: Mapping[str, Sequence[float]],
    subject: str,
    average: Callable[[Sequence[float]], float] = statistics.median,
) -> None:
    """Adds each engine's time, and how many times as fast as each other engine the subject is."""
    for label, times in seconds.items():
        row[f"{label}, ms"] = 1e3 * average(times)
    rivals = {label: times for label, times in seconds.items() if label != subject}
    if subject in seconds:
        for label, times in rivals.items():
            row[f"speed / {label}"] = Spread.of_ratios(times, seconds[subject])
        if len(rivals) > 1:
            row["speed / faster peer"] = Spread.of_ratios(min(rivals.values(), key=average), seconds[subject])


@dataclass(frozen=True)
class Race:
    settings: Settings
    rivals: Sequence[Engine]
    rounds: int
    subject: Engine = MARQUET
    lossy: bool = False
    """The subject gives up accuracy on purpose, so its error is stated and not judged."""

    def table(self, title: str, cases: Sequence[Case], threads: int) -> Table:
        table = Table(f"{title}, {on_threads(threads)}")
        for case in cases:
            with table.row(case.name) as row:
                self.measure(row, case, threads)
        table.add_geometric_mean()
        return table

    def measure(self, row: Row, case: Case, threads: int) -> None:
        inputs = case.make_inputs()
        outputs: dict[str, Tensors] = {}
        workers = []
        for engine in (self.subject, *self.rivals):
            worker = self.settings.worker(engine)
            try:
                outputs[engine.label] = worker.call(tasks.load, engine, case.path, threads, inputs)
                workers.append(worker)
            except EngineFailure as failure:
                self.complain(row, engine.label, str(failure))

        seconds: dict[str, list[float]] = {worker.engine.label: [] for worker in workers}
        for worker in interleaved(workers, self.rounds):
            seconds[worker.engine.label].append(worker.call(tasks.take_turn, TURN_SECONDS))
        add_times(row, seconds, self.subject.label)
        self.check(row, case, inputs, outputs)

        if (
            self.subject is MARQUET
            and MARQUET.label in seconds
            and (peak := self.settings.peaks.get(threads))
        ):
            operations = sum(step["flops"] for step in self.settings.worker(MARQUET).call(tasks.profile))
            rate = operations / statistics.median(seconds[MARQUET.label])
            row["% of peak"] = round(100 * rate / (peak.int8 if case.quantised else peak.f32))

    def check(self, row: Row, case: Case, inputs: Tensors, outputs: Mapping[str, Tensors]) -> None:
        expected = next((outputs[rival.label] for rival in self.rivals if rival.label in outputs), None)
        if case.quantised and not case.is_tflite:
            expected = self.settings.worker(ONNXRUNTIME_EXACT).call(
                tasks.load, ONNXRUNTIME_EXACT, case.path, 1, inputs
            )
        if expected is None:
            append_text(row, REMARK, "outputs not checked: no peer ran")
            return
        measure, limit = tolerance(case)
        for label, actual in outputs.items():
            try:
                error = distance(actual, expected, measure, case.compared_outputs)
            except Mismatch as mismatch:
                self.complain(row, label, f"{label}: {mismatch}")
                continue
            if label == self.subject.label:
                row["error"] = error
            if error > limit and not self.lossy:
                self.complain(row, label, f"{label} is off by {error:.2g}")

    def complain(self, row: Row, label: str, text: str) -> None:
        """A peer's fault is reported, but does not fail the command."""
        append_text(row, PROBLEM if label == self.subject.label else REMARK, text)
