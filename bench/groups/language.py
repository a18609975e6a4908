"""Language models beside onnxruntime-genai and llama.cpp, on the highest thread count."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from bench import tasks, workloads
from bench.agreement import FLOAT_LIMIT, distance, largest_error, rms_error
from bench.cases import INT4_LANGUAGE_SUITE, LANGUAGE_SUITE, ONNX_FILE, Array, builder_settings
from bench.generators import (
    GENAI,
    GENAI_PRUNED,
    LLAMA_CPP,
    LLAMA_CPP_FLASH,
    MARQUET,
    MARQUET_F16,
    Conversation,
    Generator,
)
from bench.race import QUANTISED_LIMIT
from bench.report import PROBLEM, REMARK, Row, Spread, Table, append_text
from bench.settings import Settings, interleaved, on_threads
from bench.worker import EngineFailure, Worker

SHORT_CONTEXT, LONG_CONTEXT = 64, 1000
TOKENS_PER_TURN = 16
MOST_TURNS_IN_A_ROW = 6
"""After these, decoding rewinds, so that more rounds do not take it further from the stated length."""
PROMPT_TOKENS = 256
FIRST_PROMPT_TOKENS = 16
BASELINE = "baseline"

Figures = Mapping[str, Sequence[float]]
Task = Callable[[Generator, Path, int, Sequence[int]], float]

_conversation: list[Conversation] = []


def begin(engine: Generator, folder: Path, threads: int, ids: Sequence[int]) -> Array:
    """Runs in a worker. The last id is fed alone, so that both kinds of step are warm and checked."""
    conversation = engine.load(folder, threads)
    _conversation[:] = [conversation]
    conversation.feed(ids[:-1])
    return conversation.feed(ids[-1:])


def time_generation(length: int, ids: Sequence[int], count: int) -> float:
    """Runs in a worker. Generates from a conversation of `length` tokens and then `ids`."""
    [conversation] = _conversation
    conversation.rewind(length)
    start = perf_counter()
    tokens = conversation.generate(ids, count)
    seconds = perf_counter() - start
    if len(tokens) != count:
        raise RuntimeError(f"generated {len(tokens)} tokens of {count}")
    return seconds


def time_first_token(engine: Generator, folder: Path, threads: int, ids: Sequence[int]) -> float:
    """For a fresh process."""
    start = perf_counter()
    conversation = engine.load(folder, threads)
    conversation.generate(ids[:FIRST_PROMPT_TOKENS], 1)
    return perf_counter() - start


def peak_megabytes(engine: Generator, folder: Path, threads: int, ids: Sequence[int]) -> float:
    """For a fresh process."""
    resident = tasks.memory_status("VmRSS")
    engine.load(folder, threads).generate(ids[:PROMPT_TOKENS], TOKENS_PER_TURN)
    return (tasks.memory_status("VmHWM") - resident) / 1e6


def engines(settings: Settings, *peers: Generator) -> list[Generator]:
    baselines = [replace(MARQUET, label=BASELINE, folder=other.folder) for other in settings.baselines]
    return [MARQUET, *settings.chosen(*peers), *baselines]


def complain(row: Row, engine: Generator, failure: EngineFailure) -> None:
    append_text(row, PROBLEM if engine in (MARQUET, MARQUET_F16) else REMARK, str(failure))


def check_logits(row: Row, folder: Path, logits: Mapping[str, Array]) -> None:
    """onnxruntime-genai runs the same file. llama.cpp rounds its weights and its cache differently."""
    if GENAI.label not in logits:
        append_text(row, REMARK, "logits not checked: onnxruntime-genai did not run")
    elif MARQUET.label in logits:
        quantised = folder.name in INT4_LANGUAGE_SUITE
        measure, limit = (rms_error, QUANTISED_LIMIT) if quantised else (largest_error, FLOAT_LIMIT)
        actual, expected = ({"logits": logits[engine.label]} for engine in (MARQUET, GENAI))
        row["error"] = error = distance(actual, expected, measure)
        if error > limit:
            append_text(row, PROBLEM, "the logits differ")


@contextmanager
def conversations(
    row: Row, entrants: Sequence[Generator], folder: Path, threads: int, ids: Sequence[int]
) -> Iterator[list[Worker]]:
    """A worker for each engine that can load the model, which has been fed `ids`."""
    workers, logits = [], {}
    with ExitStack() as stack:
        for engine in entrants:
            worker = stack.enter_context(Worker(engine))
            try:
                logits[engine.label] = worker.call(begin, engine, folder, threads, ids)
                workers.append(worker)
            except EngineFailure as failure:
                complain(row, engine, failure)
        yield workers
    check_logits(row, folder, logits)


def add_ratios(row: Row, seconds: Figures) -> None:
    if MARQUET.label not in seconds:
        return
    ours = (MARQUET.label, MARQUET_F16.label, BASELINE)
    if peers := [times for label, times in seconds.items() if label not in ours]:
        row["speed / fastest peer"] = Spread.of_ratios(
            min(peers, key=statistics.median), seconds[MARQUET.label]
        )
    if BASELINE in seconds:
        row["speed / baseline"] = Spread.of_ratios(seconds[BASELINE], seconds[MARQUET.label])


def add_rates(row: Row, seconds: Figures, tokens: int) -> None:
    for label, times in seconds.items():
        row[label] = tokens / statistics.median(times)
    add_ratios(row, seconds)


def bytes_per_step(folder: Path, length: int) -> int:
    """The ONNX file's weights, and its float32 keys and values."""
    shape = builder_settings(folder)
    keys: int = length * shape["num_hidden_layers"] * shape["num_key_value_heads"] * shape["head_size"]
    return (folder / f"{ONNX_FILE}.data").stat().st_size + 2 * keys * np.dtype(np.float32).itemsize


def decoding_around(settings: Settings, names: Sequence[str], length: int, *variants: Generator) -> Table:
    threads = max(settings.threads)
    table = Table(f"Decoding at {length:,} tokens, {on_threads(threads)}", "Tokens a second.")
    turns = min(settings.rounds, MOST_TURNS_IN_A_ROW)
    first = length - turns * TOKENS_PER_TURN // 2
    entrants = [*engines(settings, GENAI, LLAMA_CPP, LLAMA_CPP_FLASH), *variants]
    for folder in settings.folders(names):
        with table.row(folder.name) as row:
            ids = workloads.fixed_text(folder)
            with conversations(row, entrants, folder, threads, ids[:first]) as workers:
                seconds: dict[str, list[float]] = {worker.engine.label: [] for worker in workers}
                for worker in interleaved(workers, settings.rounds):
                    times = seconds[worker.engine.label]
                    seen = first + len(times) % turns * TOKENS_PER_TURN
                    times.append(worker.call(time_generation, seen, [ids[seen]], TOKENS_PER_TURN))
                add_rates(row, seconds, TOKENS_PER_TURN)
                if isinstance(rate := row.get(MARQUET.label), float):
                    share = rate * bytes_per_step(folder, length) / settings.peaks[threads].bandwidth
                    row["% of bandwidth"] = round(100 * share)
    return table


def decoding(settings: Settings) -> Iterator[Table]:
    if settings.folders(LANGUAGE_SUITE):
        yield decoding_around(settings, LANGUAGE_SUITE, SHORT_CONTEXT)


def long_decoding(settings: Settings) -> Iterator[Table]:
    if settings.folders(INT4_LANGUAGE_SUITE):
        yield decoding_around(settings, INT4_LANGUAGE_SUITE, LONG_CONTEXT, MARQUET_F16)


def prompt(settings: Settings) -> Iterator[Table]:
    threads = max(settings.threads)
    table = Table(f"A prompt of {PROMPT_TOKENS} tokens, {on_threads(threads)}", "Tokens a second.")
    entrants = engines(settings, GENAI, GENAI_PRUNED, LLAMA_CPP, LLAMA_CPP_FLASH)
    for folder in settings.folders(INT4_LANGUAGE_SUITE):
        with table.row(folder.name) as row:
            ids = workloads.fixed_text(folder)[: PROMPT_TOKENS + 1]
            with conversations(row, entrants, folder, threads, ids) as workers:
                seconds: dict[str, list[float]] = {worker.engine.label: [] for worker in workers}
                for worker in interleaved(workers, settings.slow_rounds):
                    seconds[worker.engine.label].append(worker.call(time_generation, 0, ids[:-1], 1))
                add_rates(row, seconds, PROMPT_TOKENS)
    if table.rows:
        yield table


def in_fresh_processes(row: Row, settings: Settings, folder: Path, task: Task, rounds: int) -> Figures:
    """Adds the median of each engine's figures to the row, and returns them all."""
    ids = workloads.fixed_text(folder)
    for path in filter(Path.is_file, folder.rglob("*")):
        path.read_bytes()  # No engine should be the one that waits for the disk.
    figures: dict[str, list[float]] = {}
    for engine in interleaved(engines(settings, GENAI, GENAI_PRUNED, LLAMA_CPP_FLASH), rounds):
        with Worker(engine) as worker:
            try:
                figure = worker.call(task, engine, folder, max(settings.threads), ids)
                figures.setdefault(engine.label, []).append(figure)
            except EngineFailure as failure:
                complain(row, engine, failure)
    row.update({label: statistics.median(values) for label, values in figures.items()})
    return figures


def first_token(settings: Settings) -> Iterator[Table]:
    if not (folders := settings.folders(INT4_LANGUAGE_SUITE)):
        return
    threads = on_threads(max(settings.threads))
    table = Table(f"Load to first token, {threads}", "Seconds.")
    for folder in folders:
        with table.row(folder.name) as row:
            add_ratios(row, in_fresh_processes(row, settings, folder, time_first_token, settings.slow_rounds))
    yield table

    table = Table(f"Peak memory of a conversation, {threads}", "MB. Lower ratios are better.")
    for folder in folders:
        with table.row(folder.name) as row:
            peaks = in_fresh_processes(row, settings, folder, peak_megabytes, rounds=1)
            for label in (GENAI.label, GENAI_PRUNED.label):
                if label in peaks and MARQUET.label in peaks:
                    row[f"memory / {label}"] = peaks[MARQUET.label][0] / peaks[label][0]
    yield table
