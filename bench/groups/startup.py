"""Time and memory from a fresh process to the first result, and the memory that stays."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from bench import tasks
from bench.agreement import distance
from bench.cases import F32_SUITE, INT8_SUITE, SMALL_WEIGHTS_SUITE
from bench.engines import MARQUET, ONNXRUNTIME
from bench.race import tolerance
from bench.report import PROBLEM, Row, Spread, Table
from bench.settings import Settings, interleaved, on_threads
from bench.worker import Worker

MAPPED = replace(MARQUET, label="map_weights", options={"map_weights": True})


def add_costs(row: Row, quantity: str, unit: str, costs: dict[str, list[float]]) -> None:
    for label, values in costs.items():
        row[f"{label}, {unit}"] = statistics.median(values)
    if ONNXRUNTIME.label in costs:
        for engine, prefix in ((MARQUET, ""), (MAPPED, "mapped ")):
            row[f"{prefix}{quantity} / {ONNXRUNTIME.label}"] = Spread.of_ratios(
                costs[engine.label], costs[ONNXRUNTIME.label]
            )


def load_and_memory(settings: Settings) -> Iterator[Table]:
    threads = max(settings.threads)
    engines = [MARQUET, MAPPED, *settings.chosen(ONNXRUNTIME)]
    table = Table(f"Load to first result, and peak memory, {on_threads(threads)}", "Lower ratios are better.")
    for case in settings.made(F32_SUITE + INT8_SUITE):
        with table.row(case.name) as row:
            inputs = case.make_inputs()
            case.path.read_bytes()  # Neither engine should be the one that waits for the disk.
            milliseconds: dict[str, list[float]] = {engine.label: [] for engine in engines}
            megabytes: dict[str, list[float]] = {engine.label: [] for engine in engines}
            for engine in interleaved(engines, settings.slow_rounds):
                with Worker(engine) as worker:
                    result = worker.call(tasks.first_result, engine, case.path, threads, inputs)
                milliseconds[engine.label].append(result.seconds * 1e3)
                megabytes[engine.label].append(result.peak_bytes / 1e6)
            add_costs(row, "time", "ms", milliseconds)
            add_costs(row, "memory", "MB", megabytes)
    table.add_geometric_mean()
    yield table


def resident(settings: Settings) -> Iterator[Table]:
    threads = max(settings.threads)
    table = Table(f"Resident memory after a run, {on_threads(threads)}", "Lower ratios are better.")
    for case in settings.made(SMALL_WEIGHTS_SUITE):
        with table.row(case.name) as row:
            inputs = case.make_inputs()
            file_bytes = case.path.stat().st_size
            row["file, MB"] = file_bytes / 1e6
            results = {}
            for engine in (MARQUET, *settings.chosen(ONNXRUNTIME), *settings.baselines):
                with Worker(engine) as worker:
                    results[engine.label] = worker.call(
                        tasks.first_result, engine, case.path, threads, inputs
                    )
                    if engine is MARQUET:
                        arena_bytes = worker.call(tasks.plan_figures)["arena_bytes"]
                row[f"{engine.label}, MB"] = results[engine.label].resident_bytes / 1e6
            ours = results[MARQUET.label]
            row["arena, MB"] = arena_bytes / 1e6
            row["(Marquet - arena) / file"] = (ours.resident_bytes - arena_bytes) / file_bytes
            if peer := results.get(ONNXRUNTIME.label):
                error_of, limit = tolerance(case)
                row["error"] = error = distance(ours.outputs, peer.outputs, error_of)
                if error > limit:
                    row[PROBLEM] = "the outputs differ"
    yield table
