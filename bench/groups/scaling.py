"""Whether ten times the work costs more than ten times the time or memory."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bench import tasks
from bench.cases import Array, Case
from bench.engines import MARQUET
from bench.race import TURN_SECONDS
from bench.report import PROBLEM, Row, Spread, Table
from bench.settings import Settings, interleaved, on_threads
from bench.worker import Worker

CHAIN_LENGTHS = (10_000, 100_000)
CHAIN_WIDTH = 16
ALTERNATING = replace(
    MARQUET, options={"backends": ["cpu", "reference"], "pin": {"even*": "cpu", "odd*": "reference"}}
)

# How often each axis of the inputs is repeated.
TENFOLD = (
    ("resnet18_any_size", "batch", (10, 1, 1, 1)),
    ("resnet18_any_size", "area", (1, 1, 2, 5)),
    ("mobilenet_v2_any_size", "batch", (10, 1, 1, 1)),
    ("mobilenet_v2_any_size", "area", (1, 1, 2, 5)),
    ("minilm", "batch", (10, 1)),
)


def write_chain(path: Path, length: int) -> Array:
    """Each Add has a constant of its own. Returns their sum, which is exact in float32."""
    ends = [
        helper.make_tensor_value_info(f"t{index}", TensorProto.FLOAT, [CHAIN_WIDTH]) for index in (0, length)
    ]
    model = helper.make_model(
        helper.make_graph([], "chain", ends[:1], ends[1:]),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    constants = np.random.default_rng(0).integers(1, 100, (length, CHAIN_WIDTH)).astype("<f4")
    for index, constant in enumerate(constants):
        name = f"{'odd' if index % 2 else 'even'}{index}"
        model.graph.initializer.add(
            name=f"c{index}", data_type=TensorProto.FLOAT, dims=[CHAIN_WIDTH], raw_data=constant.tobytes()
        )
        model.graph.node.add(
            name=name, op_type="Add", input=[f"t{index}", f"c{index}"], output=[f"t{index + 1}"]
        )
    path.write_bytes(model.SerializeToString())
    return np.asarray(constants.sum(axis=0))


def measure_chain(row: Row, length: int, rounds: int) -> tuple[float, float]:
    """Returns the seconds to the first result, and the peak in bytes."""
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "chain.onnx"
        expected = write_chain(path, length)
        for index in range(rounds):
            with Worker(ALTERNATING) as worker:
                inputs = {"t0": np.zeros(CHAIN_WIDTH, np.float32)}
                results.append(worker.call(tasks.first_result, ALTERNATING, path, 1, inputs))
                if index == 0:
                    row["partitions"] = worker.call(tasks.plan_figures)["partitions"]
    if not all(np.array_equal(result.outputs[f"t{length}"], expected) for result in results):
        row[PROBLEM] = "the sum is wrong"
    return (
        statistics.median(result.seconds for result in results),
        statistics.median(result.peak_bytes for result in results),
    )


def chain(settings: Settings) -> Iterator[Table]:
    table = Table("A chain of Add that alternates between two backends")
    shorter = None
    for length in CHAIN_LENGTHS:
        with table.row(f"{length:,}", "nodes") as row:
            seconds, peak = measure_chain(row, length, settings.slow_rounds)
            row.update({"load to first result, s": seconds, "peak MB": peak / 1e6})
            if shorter:
                row.update({"time grows by": seconds / shorter[0], "memory grows by": peak / shorter[1]})
            shorter = seconds, peak
    yield table


def measure_growth(row: Row, settings: Settings, case: Case, repeats: tuple[int, ...]) -> None:
    threads = max(settings.threads)
    inputs = case.make_inputs()
    tiled = {name: np.tile(array, repeats) for name, array in inputs.items()}
    with Worker(MARQUET) as usual, Worker(MARQUET) as tenfold:
        usual_peak = usual.call(tasks.first_result, MARQUET, case.path, threads, inputs).peak_bytes
        tenfold_peak = tenfold.call(tasks.first_result, MARQUET, case.path, threads, tiled).peak_bytes
        seconds: dict[Worker, list[float]] = {usual: [], tenfold: []}
        for worker in interleaved([usual, tenfold], settings.slow_rounds):
            seconds[worker].append(worker.call(tasks.take_turn, TURN_SECONDS))
        row["time grows by"] = Spread.of_ratios(seconds[tenfold], seconds[usual])
        row["peak memory grows by"] = tenfold_peak / usual_peak
        arenas = [worker.call(tasks.plan_figures)["arena_bytes"] for worker in (tenfold, usual)]
        row["arena grows by"] = arenas[0] / arenas[1]


def scaling(settings: Settings) -> Iterator[Table]:
    table = Table(f"Ten times the batch or the area, {on_threads(max(settings.threads))}")
    for name, what, repeats in TENFOLD:
        for case in settings.made([name]):
            with table.row(f"{name}, {what}") as row:
                measure_growth(row, settings, case, repeats)
    yield table
