"""Whether backends work at once: on a model's independent branches, and on a stream of submitted frames."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bench.cases import Array
from bench.engines import MARQUET
from bench.report import Row, Spread, Table
from bench.settings import Settings, interleaved

ROOT = Path(__file__).parents[2]
DEVICES = ("first", "second")
WIDTH = 256
"""Of the square matrices that pass between stages."""
PROBE_PRODUCTS = 16
RUNS_PER_TURN = 3
FRAMES = 40


@dataclass(frozen=True)
class Stage:
    backend: str
    milliseconds: float
    """What it is built to take. The ratios use what it does take when it is a model by itself."""


BRANCHES = (
    (Stage("first", 40), Stage("cpu", 45)),
    (Stage("cpu", 40), Stage("first", 45)),
    (Stage("first", 40), Stage("second", 45)),
)
PIPELINES = (
    (Stage("cpu", 6), Stage("first", 10)),
    (Stage("first", 8), Stage("cpu", 10)),
    (Stage("cpu", 4), Stage("first", 10), Stage("cpu", 4)),
    (Stage("first", 10), Stage("cpu", 8), Stage("second", 10)),
)


def build_plugins(folder: Path) -> None:
    for name in DEVICES:
        flags = ["-O2", "-shared", "-fPIC", "-pthread", f"-I{ROOT}/include", f'-DNAME="{name}"']
        source = ROOT / "bench/known_cost.c"
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", folder / f"{name}.so"], check=True)


def mean_seconds(model: Any, x: Array, calls: int, *, submits: bool) -> float:
    inputs = {info.name: x for info in model.inputs}
    start = perf_counter()
    results = [model.submit(inputs) if submits else model.run(inputs) for _ in range(calls)]
    for future in results if submits else ():
        future.result()
    return (perf_counter() - start) / calls


class Trial:
    """Makes and times the models of one row, inside a worker. Each stage negates its input, exactly."""

    def __init__(self, plugins: Path, *, has_queues: bool) -> None:
        self.marquet = import_module("marquet")
        self.plugins = plugins
        self.has_queues = has_queues
        self.x = np.random.default_rng(0).uniform(1, 2, (WIDTH, WIDTH)).astype(np.float32)
        self.product_milliseconds = 1.0
        probe = self.load([Stage("cpu", PROBE_PRODUCTS)], in_series=True)
        self.product_milliseconds = 1e3 * self.run_seconds(probe) / PROBE_PRODUCTS

    def add_stage(self, builder: Any, value: Any, stage: Stage) -> Any:
        if stage.backend != "cpu":
            return builder.op("Neg", [value], name=f"on {stage.backend}")
        # An odd number of products with minus the identity, kept apart so that they can't be merged.
        count = int(stage.milliseconds / self.product_milliseconds) | 1
        weights = builder.constant(-np.eye(WIDTH, dtype=np.float32))
        low, high = (builder.constant(np.float32(bound)) for bound in (-2, 2))
        for _ in range(count):
            value = builder.op("Clip", [builder.op("MatMul", [value, weights]), low, high])
        return value

    def load(self, stages: Sequence[Stage], *, in_series: bool) -> Any:
        builder = self.marquet.Builder()
        value = None
        expected = {}
        for index, stage in enumerate(stages):
            # Branches that read one input would be merged if they were alike.
            if in_series and index > 0:
                value = self.add_stage(builder, value, stage)
            else:
                value = self.add_stage(builder, builder.input(f"x{index}", np.float32, self.x.shape), stage)
            if not in_series or index == len(stages) - 1:
                builder.output(f"y{index}", value)
                expected[f"y{index}"] = self.x * (-1) ** (len(stages) if in_series else 1)
        devices = {stage.backend: stage.milliseconds for stage in stages if stage.backend != "cpu"}
        model = self.marquet.load(
            builder,
            threads=1,
            plugins=[self.plugins],
            backends=[*devices, "cpu"],
            pin={f"on {name}": name for name in devices},
            backend_options={
                name: {"microseconds": round(1e3 * milliseconds), "queue": self.has_queues}
                for name, milliseconds in devices.items()
            },
        )
        inputs = {info.name: self.x for info in model.inputs}
        for results in (model.run(inputs), model.submit(inputs).result()):
            if not all(np.array_equal(results[name], values) for name, values in expected.items()):
                raise ValueError("the outputs are wrong")
        return model

    def run_seconds(self, model: Any) -> float:
        return statistics.median(mean_seconds(model, self.x, 1, submits=False) for _ in range(RUNS_PER_TURN))


def measure(plugins: Path, stages: Sequence[Stage], rounds: int, *, has_queues: bool, in_series: bool) -> Row:
    trial = Trial(plugins, has_queues=has_queues)
    whole = trial.load(stages, in_series=in_series)
    parts = [trial.load([stage], in_series=True) for stage in stages]
    seconds: dict[Any, list[float]] = {model: [] for model in (whole, *parts)}
    for model in interleaved(list(seconds), rounds):
        if in_series and model is whole:
            seconds[model].append(mean_seconds(model, trial.x, FRAMES, submits=True))
        else:
            seconds[model].append(trial.run_seconds(model))
    alone = [seconds[part] for part in parts]
    return {
        "each alone, ms": ", ".join(f"{1e3 * statistics.median(times):.1f}" for times in alone),
        "together, ms": 1e3 * statistics.median(seconds[whole]),
        "together / slowest": Spread.of_ratios(seconds[whole], map(max, zip(*alone, strict=True))),
    }


def overlap(settings: Settings) -> Iterator[Table]:
    note = "The devices are test backends that sleep. A ratio of 1 is the least possible."
    with tempfile.TemporaryDirectory() as scratch:
        build_plugins(Path(scratch))
        for title, cases, in_series in (
            ("Independent branches, for each run", BRANCHES, False),
            (f"A stream of {FRAMES} submitted frames, for each frame", PIPELINES, True),
        ):
            table = Table(title, note)
            for stages in cases:
                name = (" then " if in_series else " beside ").join(stage.backend for stage in stages)
                for has_queues in (True, False):
                    with table.row(name, "backends") as row:
                        row["queues"] = "yes" if has_queues else "no"
                        row |= settings.worker(MARQUET).call(
                            measure,
                            Path(scratch),
                            stages,
                            settings.rounds,
                            has_queues=has_queues,
                            in_series=in_series,
                        )
            yield table
