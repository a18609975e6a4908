"""What more threads gain, on an idle machine and beside a busy process."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from bench import tasks
from bench.cases import F32_SUITE, INT8_SUITE
from bench.engines import MARQUET
from bench.groups.speed import onnx_race
from bench.race import TURN_SECONDS, Race, add_times
from bench.report import Spread, Table
from bench.settings import Settings, interleaved, on_threads
from bench.worker import Worker

SCALED_SUITE = ("resnet50", "mobilenet_v2", "vit_b16", "minilm", "resnet50_int8", "mobilenet_v2_int8")
ONE_THREAD = replace(MARQUET, label=on_threads(1))
TWO_THREADS = replace(MARQUET, label=on_threads(2))
BUSY_TURN_SECONDS = 0.2
"""Many of the scheduler's time slices."""
ONE_CPU = "Not measured: this process may use only one CPU."


def team_sizes(cpus: int) -> list[int]:
    """The powers of two from 2, and then all of the CPUs."""
    return sorted({min(2**power, cpus) for power in range(cpus.bit_length() + 1)} - {1})


def thread_scaling(settings: Settings) -> Iterator[Table]:
    title = "Thread scaling"
    sizes = team_sizes(len(os.sched_getaffinity(0)))
    if not sizes:
        yield Table(title, ONE_CPU)
    race = onnx_race(settings)
    team, single = settings.worker(MARQUET), settings.worker(ONE_THREAD)
    for threads in sizes:
        table = Table(f"{title}, {on_threads(threads)}")
        for case in settings.named() or settings.made(SCALED_SUITE):
            with table.row(case.name) as row:
                race.measure(row, case, threads)
                single.call(tasks.load, ONE_THREAD, case.path, 1, case.make_inputs())
                seconds: dict[Worker, list[float]] = {single: [], team: []}
                for worker in interleaved([single, team], settings.rounds):
                    seconds[worker].append(worker.call(tasks.take_turn, TURN_SECONDS))
                row[f"speed / {ONE_THREAD.label}"] = Spread.of_ratios(seconds[single], seconds[team])
        table.add_geometric_mean()
        yield table


@contextmanager
def kept_busy(cpu: int) -> Iterator[None]:
    """By a process that also ends when this one is killed."""
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", loop]) as process:
        try:
            os.sched_setaffinity(process.pid, {cpu})
            yield
        finally:
            process.kill()


def busy_core(settings: Settings) -> Iterator[Table]:
    table = Table("Two threads against one, with a busy process on one of two CPUs")
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        yield Table(table.title, ONE_CPU)
        return
    race = Race(settings, [ONE_THREAD], settings.rounds, TWO_THREADS)
    with kept_busy(cpus[1]):
        for case in settings.named() or settings.made(F32_SUITE + INT8_SUITE):
            with table.row(case.name) as row:
                inputs = case.make_inputs()
                outputs, workers = {}, []
                for engine, threads in ((TWO_THREADS, 2), (ONE_THREAD, 1)):
                    workers.append(settings.worker(engine))
                    workers[-1].call(os.sched_setaffinity, 0, cpus)
                    outputs[engine.label] = workers[-1].call(tasks.load, engine, case.path, threads, inputs)
                seconds: dict[str, list[float]] = {label: [] for label in outputs}
                # A median would hide the runs in which a thread loses its CPU.
                for worker in interleaved(workers, settings.rounds):
                    seconds[worker.engine.label].append(
                        worker.call(tasks.take_turn, BUSY_TURN_SECONDS, fmean)
                    )
                add_times(row, seconds, TWO_THREADS.label)
                race.check(row, case, inputs, outputs)
    table.add_geometric_mean()
    yield table
