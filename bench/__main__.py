"""Measures Marquet beside other inference engines, and prints Markdown tables.

With no arguments every group but arm runs, in about 20 minutes.
Names without groups time only those models.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from bench import machine, tasks
from bench.cases import DEFAULT_FOLDER, LANGUAGE_SUITE, WHISPER_SUITE, Case, unmatched
from bench.engines import LITERT, MARQUET, ONNXRUNTIME, OPENVINO
from bench.generators import GENAI, LLAMA_CPP
from bench.groups import (
    arm,
    baseline,
    changing,
    delegate,
    devices,
    internals,
    language,
    operators,
    overlap,
    scaling,
    shapes,
    speed,
    startup,
    threads,
    transcription,
)
from bench.operators import all_trials
from bench.report import Table
from bench.settings import Settings, on_threads
from bench.worker import EngineFailure

PEERS = {"ort": ONNXRUNTIME, "openvino": OPENVINO, "litert": LITERT, "genai": GENAI, "llama": LLAMA_CPP}

Group = Callable[[Settings], Iterator[Table]]
LANGUAGE_GROUPS: dict[str, Group] = {
    "decoding": language.decoding,
    "long_decoding": language.long_decoding,
    "prompt": language.prompt,
    "first_token": language.first_token,
    "transcription": transcription.transcription,
}
GROUPS: dict[str, Group] = {
    "f32": speed.f32,
    "int8": speed.int8,
    "architectures": speed.architectures,
    "corpus": speed.corpus,
    "delegate": delegate.delegate,
    "batch8": speed.batch8,
    "avx2": speed.avx2,
    "bf16": speed.bf16,
    "threads": threads.thread_scaling,
    "busy": threads.busy_core,
    "load": startup.load_and_memory,
    "memory": startup.load_and_memory,
    "resident": startup.resident,
    "changing": changing.changing,
    "planning": shapes.planning,
    **LANGUAGE_GROUPS,
    "operators": operators.operators,
    "growth": operators.growth,
    "reference": internals.reference,
    "arena": internals.arena,
    "chain": scaling.chain,
    "scaling": scaling.scaling,
    "opencl": devices.opencl,
    "placement": devices.placement,
    "overlap": overlap.overlap,
    "baseline": baseline.baseline,
    "arm": arm.arm,
}
# The group arm installs packages and builds for another architecture, so it has to be asked for.
DEFAULT_GROUPS = [name for name in GROUPS if name != "arm"]


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = [word for word in text.split(",") if word]
        if unknown := [word for word in words if word not in choices]:
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(choices)}")
        return words

    return parse


def group_names(text: str) -> list[str]:
    words = some_of(["language", *GROUPS])(text)
    return [name for word in words for name in (LANGUAGE_GROUPS if word == "language" else [word])]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive integer')
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="names or globs of models or operators, such as resnet50 or '*.tflite'")
    add(
        "--groups", type=group_names, default=[], help=f"comma-separated, from: language, {', '.join(GROUPS)}"
    )
    add(
        "--threads",
        type=lambda text: [positive(n) for n in text.split(",")],
        default="1,2",
        help="(%(default)s)",
    )
    add("--peers", type=some_of(PEERS), default=",".join(PEERS), help="(%(default)s)")
    add("--rounds", type=positive, default=5, help="turns that each engine takes (%(default)s)")
    add("--profile", action="store_true", help="show where Marquet spends its time in the named models")
    add("--models", type=Path, default=DEFAULT_FOLDER, help="what bench.make_models wrote (%(default)s)")
    add("--corpus", type=Path, default=os.environ.get("MARQUET_CORPUS") or None, help="($MARQUET_CORPUS)")
    add("--baseline", type=Path, metavar="FOLDER", help="compare with the build whose package is in here")
    add("--arm-program", type=Path, metavar="FILE", help="for the group arm, which otherwise builds one")
    add("--json", type=Path, metavar="FILE", help="also write the tables here, unrounded")
    return parser


def describe_setup(settings: Settings) -> Table:
    table = Table("Setup", machine.cpu_summary())
    for engine in (MARQUET, *settings.peers):
        try:
            version = settings.worker(engine).call(tasks.version, engine)
        except EngineFailure as failure:
            version = str(failure)
        table.rows.append({"item": engine.label, "value": version})
    for count, peak in settings.peaks.items():
        table.rows.append({"item": f"float32 peak, {on_threads(count)}, GFLOP/s", "value": peak.f32 / 1e9})
        table.rows.append({"item": f"int8 peak, {on_threads(count)}, GOP/s", "value": peak.int8 / 1e9})
        table.rows.append({"item": f"memory reads, {on_threads(count)}, GB/s", "value": peak.bandwidth / 1e9})
    return table


def measure(settings: Settings, groups: list[str], named: list[Case], *, profile: bool) -> Iterator[Table]:
    if named and not groups:
        yield from speed.named(settings, named)
    else:
        settings.peaks = machine.measure_peaks(settings.threads)
        yield describe_setup(settings)
        for group in dict.fromkeys(GROUPS[name] for name in groups or DEFAULT_GROUPS):
            start = time.perf_counter()
            yield from (table for table in group(settings) if table.rows or table.note)
            print(f"{group.__name__} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if profile:
        yield from internals.profiles(settings, named)


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    peers = [PEERS[name] for name in options.peers]
    settings = Settings(options.models, options.corpus, options.names, options.threads, peers, options.rounds)
    settings.arm_program = options.arm_program
    if options.arm_program and not options.arm_program.is_file():
        parser.error(f"the program {options.arm_program} is not a file")
    if options.corpus and not options.corpus.is_dir():
        parser.error(f"the corpus {options.corpus} is not a folder")
    if options.profile and not options.names:
        parser.error("--profile needs the name of a model")
    folders = [folder.name for folder in settings.folders(LANGUAGE_SUITE + WHISPER_SUITE)]
    if options.names and folders and not options.groups:
        options.groups = list(LANGUAGE_GROUPS)
    if options.baseline:
        if not (options.baseline / "marquet").is_dir():
            parser.error(f"the baseline {options.baseline} has no package marquet in it")
        settings.baselines = [replace(MARQUET, label="baseline", folder=options.baseline.resolve())]
        options.groups = options.groups or ["baseline"]
    elif "baseline" in options.groups:
        parser.error("the group baseline needs --baseline")
    named = settings.named()
    swept = (
        [trial.name.split()[0] for trial in all_trials()]
        if {"operators", "growth"} & {*options.groups}
        else []
    )
    if unknown := unmatched(options.names, [*folders, *swept, *(case.name for case in named)]):
        parser.error(
            f"no operator, and no model in {options.models} or the corpus, matches {', '.join(unknown)}"
        )

    tables = []
    with closing(settings):
        for table in measure(settings, options.groups, named, profile=options.profile):
            print(table.markdown(), flush=True)
            tables.append(table)
            if options.json:
                options.json.write_text(json.dumps([asdict(table) for table in tables], indent=1) + "\n")
    return 1 if any(table.failed for table in tables) else 0


if __name__ == "__main__":
    sys.exit(main())
