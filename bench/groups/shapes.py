"""Work whose shapes change from call to call, so that planning counts."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from bench import decoder, tasks
from bench.cases import Tensors
from bench.engines import MARQUET, ONNXRUNTIME, Engine
from bench.race import add_times
from bench.report import PROBLEM, Table
from bench.settings import Settings, interleaved, on_threads

# Short, so that the noise of a run does not drown the cost of planning it.
NEW_LENGTHS = range(4, 36)
TOKENS = 256
TOKENS_PER_TURN = 32


def planning(settings: Settings) -> Iterator[Table]:
    table = Table(
        "A new sequence length",
        f"What the first run at a length costs extra, over {len(NEW_LENGTHS)} lengths.",
    )
    for case in settings.made(["minilm"]):
        with table.row(case.name) as row:
            inputs = case.make_inputs()
            samples = [
                {name: array[:, :length].copy() for name, array in inputs.items()} for length in NEW_LENGTHS
            ]
            for engine in (MARQUET, *settings.chosen(ONNXRUNTIME)):
                worker = settings.worker(engine)
                worker.call(tasks.load, engine, case.path, min(settings.threads), inputs)
                extra = worker.call(tasks.first_run_surcharges, samples)
                row[f"{engine.label}, median ms"] = 1e3 * statistics.median(extra)
                row[f"{engine.label}, worst ms"] = 1e3 * max(extra)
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
