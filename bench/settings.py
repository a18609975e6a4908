"""What one run of the benchmark was asked to do, and the workers that its groups share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from bench.cases import F32_SUITE, INT8_SUITE, Case, made_case, made_cases, matches
from bench.corpus import corpus_cases
from bench.engines import Engine, Library
from bench.machine import Peak
from bench.worker import Worker

Item = TypeVar("Item")
Peer = TypeVar("Peer", bound=Library)


@dataclass
class Settings:
    models: Path
    corpus: Path | None
    names: Sequence[str]
    threads: Sequence[int]
    peers: Sequence[Library]
    rounds: int
    baselines: Sequence[Engine] = ()
    """The other build of Marquet, if one is given."""
    arm_program: Path | None = None
    """A build of the program for aarch64, if one is given."""
    peaks: dict[int, Peak] = field(default_factory=dict)
    _workers: dict[str, Worker] = field(default_factory=dict)

    @property
    def slow_rounds(self) -> int:
        """For measurements that take seconds each."""
        return (self.rounds + 1) // 2

    def made(self, names: Iterable[str]) -> list[Case]:
        return [made_case(self.models, name) for name in names if matches(name, self.names)]

    def folders(self, names: Iterable[str]) -> list[Path]:
        return [self.models / name for name in names if matches(name, self.names)]

    def corpus_cases(self) -> list[Case]:
        cases = corpus_cases(self.corpus) if self.corpus else []
        return [case for case in cases if matches(case.name, self.names)]

    def named(self) -> list[Case]:
        """The models that the command names, which may be outside the suites."""
        if not self.names:
            return []
        return [
            case for case in made_cases(self.models) if matches(case.name, self.names)
        ] + self.corpus_cases()

    def suite_and_corpus(self) -> list[Case]:
        return self.made(F32_SUITE + INT8_SUITE) + self.corpus_cases()

    def chosen(self, *peers: Peer) -> list[Peer]:
        return [peer for peer in peers if any(peer.module == chosen.module for chosen in self.peers)]

    def worker(self, engine: Library) -> Worker:
        return self._workers.setdefault(engine.label, Worker(engine))

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


def interleaved(items: Sequence[Item], rounds: int) -> Iterator[Item]:
    """Every item once a round, with the order rotated so that none always goes first."""
    for start in range(rounds):
        for offset in range(len(items)):
            yield items[(start + offset) % len(items)]


def on_threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"
