"""Work whose shapes change from call to call, so that planning counts."""

import math
from collections.abc import Iterator

import numpy as np

from bench import tasks, workloads
from bench.cases import Array, Case
from bench.engines import MARQUET, ONNXRUNTIME, Engine
from bench.report import Row, Table
from bench.settings import Settings, on_threads

# Short, so that the noise of a run does not drown the cost of planning it.
NEW_LENGTHS = range(4, 36)
PASSES_PER_ROUND = 2
NORMAL_95 = 1.96


def median_margin(values: Array) -> float:
    """Half the width of the median's 95% confidence interval, which assumes no distribution."""
    reach = min(0.5, NORMAL_95 * 0.5 / math.sqrt(values.size))
    low, high = np.quantile(values, [0.5 - reach, 0.5 + reach])
    return float(high - low) / 2


def measure_planning(row: Row, settings: Settings, case: Case, engine: Engine) -> None:
    inputs = case.make_inputs()
    samples = [workloads.text_of_length(inputs, length) for length in NEW_LENGTHS]
    worker = settings.worker(engine)
    random = np.random.default_rng(0)
    passes = []
    for _ in range(PASSES_PER_ROUND * settings.rounds):
        order = random.permutation(len(samples))
        worker.call(tasks.load, engine, case.path, min(settings.threads), inputs)
        seconds = np.array(worker.call(tasks.time_thrice, [samples[index] for index in order]))
        passes.append(seconds[order.argsort()])
    first, second, third = 1e3 * np.moveaxis(np.array(passes), -1, 0)  # Each is indexed by pass and length.
    extra = first - second
    row["repeated, ms"] = float(np.median(second))
    row["extra when new, ms"] = float(np.median(extra))
    row["give or take, ms"] = median_margin(extra)
    row["at the worst length, ms"] = float(np.median(extra, axis=0).max())
    row["second run less third, ms"] = float(np.median(second - third))


def planning(settings: Settings) -> Iterator[Table]:
    table = Table(
        f"A new sequence length, {on_threads(min(settings.threads))}",
        f"What the first run at a length costs over the second: medians over {len(NEW_LENGTHS)} lengths"
        f" and {PASSES_PER_ROUND * settings.rounds} fresh loads.",
    )
    for case in settings.made(["minilm", "minilm_int8"]):
        for engine in (MARQUET, *settings.chosen(ONNXRUNTIME), *settings.baselines):
            with table.row(f"{case.name}, {engine.label}") as row:
                measure_planning(row, settings, case, engine)
    yield table
