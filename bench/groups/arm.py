"""Arm instructions in one run, beside the aarch64 wheels of LiteRT and ONNX Runtime."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.arm.counter import count_marquet
from bench.arm.peers import CORE, REPOSITORY, count_peer
from bench.cases import CNN_SUITE, INT8_CNN_SUITE, Case
from bench.report import REMARK, Table
from bench.settings import Settings

NOTE = "One warm run on one thread of an emulated Cortex-A76, in millions. A count is no timing."
Counts = Mapping[str, Future[int]]
"""By the name of the case."""


def built_program() -> Path:
    subprocess.run([REPOSITORY / "scripts/build-for-arm"], stdout=sys.stderr, check=True)
    return REPOSITORY / "build/arm/bin/marquet"


def count_case(count: Callable[[Path, Path], int], case: Case) -> int:
    inputs: dict[str, Any] = case.make_inputs()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **inputs)
        return count(case.path, Path(file.name))


def own_count(program: Path, precision: str, model: Path, inputs_file: Path) -> int:
    return count_marquet(program, model, CORE, ["--precision", precision, "--input", inputs_file]).total()


def takes_pictures(case: Case) -> bool:
    return case.path.exists() and all(array.ndim == 4 for array in case.make_inputs().values())


def ratio_table(
    title: str, cases: Sequence[Case], counts: Mapping[str, Counts], worst: Callable[..., Any]
) -> Table:
    """The first of the two counts over the second."""
    table = Table(f"Arm instructions, {title}", NOTE if cases else "")
    ratio = " / ".join(counts)
    ratios = {}
    for case in cases:
        with table.row(case.name) as row:
            millions = {label: futures[case.name].result() / 1e6 for label, futures in counts.items()}
            top, bottom = millions.values()
            ratios[case.name] = top / bottom
            row.update({**millions, ratio: top / bottom})
    table.add_geometric_mean(ratio)
    if len(ratios) > 1:
        name = worst(ratios, key=ratios.get)
        table.rows.append({"model": "worst", ratio: ratios[name], REMARK: name})
    return table


def arm(settings: Settings) -> Iterator[Table]:
    program = settings.arm_program or built_program()
    cases = settings.named() or settings.corpus_cases() + settings.made(INT8_CNN_SUITE + CNN_SUITE)
    quantised = [case for case in cases if case.quantised]
    floats = [case for case in cases if not case.quantised]
    networks = list(filter(takes_pictures, floats))
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))  # Counts need no quiet.

    def start(count: Callable[[Path, Path], int], some: Sequence[Case]) -> Counts:
        return {case.name: pool.submit(count_case, count, case) for case in some}

    try:
        peers = start(count_peer, cases)
        ours = start(partial(own_count, program, "f32"), quantised + floats)
        halves = start(partial(own_count, program, "f16"), networks)
        yield ratio_table("quantised", quantised, {"peer": peers, "Marquet": ours}, min)
        yield ratio_table("float32", floats, {"peer": peers, "Marquet": ours}, min)
        yield ratio_table('precision="f16"', networks, {"float16": halves, "float32": ours}, max)
    finally:
        pool.shutdown(cancel_futures=True)
