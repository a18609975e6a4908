"""What Marquet reports of its own plans and steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from bench import tasks
from bench.cases import Case
from bench.engines import MARQUET
from bench.report import Table
from bench.settings import Settings, on_threads
from bench.worker import Worker

SLOWEST_STEPS = 15

Step = dict[str, Any]


def loaded(settings: Settings, case: Case, threads: int) -> Worker:
    worker = settings.worker(MARQUET)
    worker.call(tasks.load, MARQUET, case.path, threads, case.make_inputs())
    return worker


def seconds_of(steps: Sequence[Step]) -> float:
    return sum(float(step["seconds"]) for step in steps)


def reference(settings: Settings) -> Iterator[Table]:
    threads = min(settings.threads)
    table = Table(f"Time in reference kernels, {on_threads(threads)}")
    for case in settings.suite_and_corpus():
        with table.row(case.name) as row:
            steps = loaded(settings, case, threads).call(tasks.profile)
            plain = [step for step in steps if step["kernel"] == "reference"]
            row["% of time"] = 100 * seconds_of(plain) / seconds_of(steps)
            plain.sort(key=lambda step: -step["seconds"])
            row["operators"] = ", ".join(
                f"{count} {op}" for op, count in Counter(step["op"] for step in plain).items()
            )
    yield table


def arena(settings: Settings) -> Iterator[Table]:
    threads = max(settings.threads)
    table = Table(f"Arena and copies, {on_threads(threads)}")
    for case in settings.suite_and_corpus():
        with table.row(case.name) as row:
            figures = loaded(settings, case, threads).call(tasks.plan_figures)
            row["arena bytes"] = figures["arena_bytes"]
            row["peak live bytes"] = figures["peak_live_bytes"]
            if figures["peak_live_bytes"]:
                row["arena / peak live"] = figures["arena_bytes"] / figures["peak_live_bytes"]
            row["copied bytes"] = figures["copied_bytes"]
    yield table


def add_profile_row(table: Table, name: str, steps: Sequence[Step], total: float) -> None:
    seconds = seconds_of(steps)
    with table.row(name, "step") as row:
        row.update({"operator": steps[0]["op"], "kernel": steps[0]["kernel"], "count": len(steps)})
        row.update({"ms": 1e3 * seconds, "% of time": 100 * seconds / total})
        row["GFLOP/s"] = sum(step["flops"] for step in steps) / seconds / 1e9 if seconds else 0.0


def profiles(settings: Settings, cases: Sequence[Case]) -> Iterator[Table]:
    """For each model, the time by kind of step, and then the slowest single steps."""
    threads = min(settings.threads)
    for case in cases:
        table = Table(f"Profile of {case.name}, {on_threads(threads)}")
        with table.row("all", "step") as row:
            steps = loaded(settings, case, threads).call(tasks.profile)
            total = seconds_of(steps)
            row.update({"count": len(steps), "ms": 1e3 * total})
            kinds: dict[tuple[str, str], list[Step]] = {}
            for step in steps:
                kinds.setdefault((step["op"], step["kernel"]), []).append(step)
            for kind in sorted(kinds.values(), key=seconds_of, reverse=True):
                add_profile_row(table, "all of a kind", kind, total)
            for step in sorted(steps, key=lambda step: -step["seconds"])[:SLOWEST_STEPS]:
                add_profile_row(table, step["name"], [step], total)
        yield table
