"""LiteRT with Marquet's delegate, beside each of them alone."""

from collections.abc import Iterator

from bench.engines import DELEGATE, LITERT, MARQUET
from bench.groups.speed import at_each_thread_count
from bench.race import Race
from bench.report import Table
from bench.settings import Settings


def delegate(settings: Settings) -> Iterator[Table]:
    title = "The TFLite delegate"
    if settings.corpus is None:
        yield Table(title, "Not measured: neither --corpus nor MARQUET_CORPUS names the folder.")
    race = Race(settings, [*settings.chosen(LITERT), MARQUET], settings.rounds, DELEGATE)
    yield from at_each_thread_count(race, title, [case for case in settings.corpus_cases() if case.is_tflite])
