"""Work whose shapes change from call to call, so that planning counts."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np

from bench import decoder, tasks, workloads
from bench.cases import Array, Case, Tensors
from bench.engines import MARQUET, ONNXRUNTIME, Engine
from bench.race import add_times
from bench.report import PROBLEM, Row, Table
from bench.settings import Settings, interleaved, on_threads

# Short, so that the noise of a run does not drown the cost of planning it.
NEW_LENGTHS = range(4, 36)
PASSES_PER_ROUND = 2
NORMAL_95 = 1.96
TOKENS = 256
TOKENS_PER_TURN = 32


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


def start_text(engine: Engine, path: Path, threads: int, sample: Tensors) -> None:
    """Runs in a worker. Loads the model afresh, so that no length of the text has a plan yet."""
    tasks.load(engine, path, threads, sample)
    _, inputs = tasks.current()
    inputs.update(decoder.step_inputs(sample["input_ids"][0].tolist(), decoder.empty_cache(sample)))


def continue_text(count: int) -> tuple[float, list[int]]:
    """Runs in a worker. Returns the seconds taken and the tokens chosen."""
    session, inputs = tasks.current()
    tokens = []
    start = perf_counter()
    for _ in range(count):
        outputs = session.outputs(inputs)
        tokens.append(decoder.likeliest_token(outputs))
        inputs.update(decoder.step_inputs(tokens[-1:], decoder.cache_from(outputs)))
    return perf_counter() - start, tokens


def decoding(settings: Settings) -> Iterator[Table]:
    table = Table(f"Greedy decoding of {TOKENS} tokens", "Mean time per token, planning included.")
    workers = [settings.worker(engine) for engine in (MARQUET, *settings.chosen(ONNXRUNTIME))]
    for case in settings.made(["distilgpt2"]):
        for threads in settings.threads:
            with table.row(f"{case.name}, {on_threads(threads)}") as row:
                for worker in workers:
                    worker.call(start_text, worker.engine, case.path, threads, case.make_inputs())
                seconds: dict[str, list[float]] = {worker.engine.label: [] for worker in workers}
                texts: dict[str, list[int]] = {label: [] for label in seconds}
                for worker in interleaved(workers, TOKENS // TOKENS_PER_TURN):
                    elapsed, tokens = worker.call(continue_text, TOKENS_PER_TURN)
                    seconds[worker.engine.label].append(elapsed / TOKENS_PER_TURN)
                    texts[worker.engine.label] += tokens
                add_times(row, seconds, MARQUET.label, statistics.fmean)
                if any(text != texts[MARQUET.label] for text in texts.values()):
                    row[PROBLEM] = "the engines chose different tokens"
    yield table
