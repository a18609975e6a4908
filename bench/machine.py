"""What the machine is, and its peak rates."""

import os
import platform
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@cache
def cpu_description() -> dict[str, str]:
    listing = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    return {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in listing.splitlines())
    }


def cpu_has(*features: str) -> bool:
    """Whether Linux lists any of them."""
    return not set(features).isdisjoint(cpu_description().get("Flags", "").split())


def cpu_summary() -> str:
    notable = (
        "avx2",
        "avx_vnni",
        "avx512f",
        "avx512_vnni",
        "avx512_bf16",
        "amx_tile",
        "asimd",
        "asimddp",
        "i8mm",
    )
    description = cpu_description()
    name = description.get("Model name", platform.machine())
    if "CPU family" in description:
        name += f", family {description['CPU family']}, model {description['Model']}"
    return f"{name}; {len(os.sched_getaffinity(0))} CPUs; {' '.join(filter(cpu_has, notable))}"


@dataclass(frozen=True)
class Peak:
    """Operations per second, a multiply-add counting as two, and bytes read from memory per second."""

    f32: float
    int8: float
    bandwidth: float


def run_together(program: Path, copies: int) -> Peak:
    """Two CPUs may share one core's units, so the peak of several is measured and not multiplied."""
    processes = [subprocess.Popen([program], stdout=subprocess.PIPE, text=True) for _ in range(copies)]
    rates = [[float(word) for word in process.communicate()[0].split()] for process in processes]
    return Peak(*map(sum, zip(*rates, strict=True)))


def measure_peaks(thread_counts: Iterable[int]) -> dict[int, Peak]:
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    source = Path(__file__).with_name("peak.cpp")
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "peak"
        compiler = os.environ.get("CXX", "c++")
        subprocess.run(
            [compiler, "-std=c++20", "-O2", "-ffp-contract=fast", native, source, "-o", program], check=True
        )
        return {threads: run_together(program, threads) for threads in thread_counts}
