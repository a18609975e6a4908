"""This build of Marquet against another."""

from collections.abc import Iterator

from bench import tasks
from bench.engines import MARQUET
from bench.race import Race
from bench.report import Table
from bench.settings import Settings, on_threads


def baseline(settings: Settings) -> Iterator[Table]:
    for other in settings.baselines:
        race = Race(settings, [other], settings.rounds)
        for threads in settings.threads:
            table = Table(f"Against another build, {on_threads(threads)}", f"The baseline is {other.folder}.")
            for case in settings.named() or settings.suite_and_corpus():
                with table.row(case.name) as row:
                    race.measure(row, case, threads)
                    ours, theirs = (
                        settings.worker(engine).call(tasks.plan_figures)["arena_bytes"]
                        for engine in (MARQUET, other)
                    )
                    row.update({"arena bytes": ours, "baseline's arena bytes": theirs})
                    if theirs:
                        row["arena / baseline"] = ours / theirs
            table.add_geometric_mean()
            yield table
