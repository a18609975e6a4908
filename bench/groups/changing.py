"""A stream of calls whose shapes change, as a service meets them. The first call at each shape counts."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from bench import tasks, workloads
from bench.agreement import distance
from bench.cases import Case, Tensors
from bench.engines import MARQUET, ONNXRUNTIME, ONNXRUNTIME_EXACT
from bench.race import tolerance
from bench.report import PROBLEM, Row, Spread, Table
from bench.settings import Settings, interleaved, on_threads

TURNS = 10
MANY_CALLERS = 4
PIPER_LIMIT = 4e-3
"""Some phrases magnify rounding. Ten times what ONNX Runtime's optimisations change its own result by."""


def serve(samples: Sequence[Tensors], callers: int) -> tuple[float, Tensors]:
    """Runs in a worker. Each caller takes the next sample. Returns the time and the last sample's outputs."""
    session, _ = tasks.current()
    waiting = iter(samples)  # A list's iterator may be shared among threads.
    kept = []

    def call(_: int) -> None:
        for sample in waiting:
            result = session.run(sample)
            if sample is samples[-1]:
                kept.append(result)

    with ThreadPoolExecutor(callers) as pool:
        start = perf_counter()
        list((pool.map if callers > 1 else map)(call, range(callers)))
        seconds = perf_counter() - start
    return seconds, session.name_outputs(kept[0])


def measure(
    row: Row, settings: Settings, case: Case, samples: list[Tensors], threads: int, callers: int
) -> None:
    size = len(samples) // TURNS
    turns = [samples[start : start + size] for start in range(0, len(samples), size)]
    rivals = [*settings.chosen(ONNXRUNTIME), *settings.baselines]
    engines = [MARQUET, *rivals]
    workers = [settings.worker(engine) for engine in engines]
    inputs = case.make_inputs()
    for engine in engines:
        settings.worker(engine).call(tasks.load, engine, case.path, threads, inputs)
    results: dict[str, list[tuple[float, Tensors]]] = {worker.engine.label: [] for worker in workers}
    for worker in interleaved(workers, len(turns)):
        done = results[worker.engine.label]
        done.append(worker.call(serve, turns[len(done)], callers))

    row["calls"] = len(samples)
    row["shapes"] = len({tuple(array.shape for array in sample.values()) for sample in samples})
    seconds = {label: [elapsed for elapsed, _ in done] for label, done in results.items()}
    for label, times in seconds.items():
        row[f"{label}, ms"] = 1e3 * sum(times) / len(samples)
    for rival in rivals:
        # A median of the turns would hide the first ones, which meet most of the new shapes.
        row[f"speed / {rival.label}"] = sum(seconds[rival.label]) / sum(seconds[MARQUET.label])
        row[f"by turn, / {rival.label}"] = Spread.of_ratios(seconds[rival.label], seconds[MARQUET.label])

    oracle = settings.worker(ONNXRUNTIME_EXACT)
    oracle.call(tasks.load, ONNXRUNTIME_EXACT, case.path, threads, inputs)
    error_of, limit = tolerance(case)
    row["error"] = error = max(
        distance(actual, oracle.call(tasks.outputs_for, turn[-1]), error_of)
        for turn, (_, actual) in zip(turns, results[MARQUET.label], strict=True)
    )
    if error > (PIPER_LIMIT if case.name == "piper" else limit):
        row[PROBLEM] = "the outputs differ"


def add_rows(
    table: Table,
    settings: Settings,
    cases: Sequence[Case],
    workload: Callable[[Case], list[Tensors]],
    callers: int = 1,
) -> None:
    for case in cases:
        for threads in settings.threads:
            with table.row(f"{case.name}, {on_threads(threads)}") as row:
                row["callers"] = callers
                measure(row, settings, case, workload(case), threads, callers)


def changing(settings: Settings) -> Iterator[Table]:
    table = Table("Shapes that change", "Time per call, with the first call at each shape included.")
    for callers in (1, MANY_CALLERS):
        add_rows(table, settings, settings.made(["minilm_int8", "minilm"]), workloads.texts, callers)
    detectors = [case for case in settings.corpus_cases() if case.name == "yunet_n_dynamic.onnx"]
    add_rows(table, settings, detectors, workloads.pictures)
    add_rows(table, settings, settings.made(["piper"]), workloads.utterances)
    if settings.corpus is None:
        table.note += " The detector is not measured: neither --corpus nor MARQUET_CORPUS names its folder."
    yield table
