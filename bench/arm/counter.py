"""Runs an aarch64 program under qemu with plugin.cpp, and reads what the plugin counted."""

import hashlib
import os
import re
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.arm.cache import made_once

CORES = {"a53": "cortex-a53", "a76": "cortex-a76", "i8mm": "max,sve=off"}
"""qemu's names for a core with plain NEON, one with dot products and float16, and one with i8mm too."""


@dataclass(frozen=True)
class Block:
    """Straight-line code, at an address as objdump shows it for the file."""

    file: str
    address: int
    length: int


Profile = Counter[Block]
"""The instructions that each block accounts for."""


def binutil(name: str, *arguments: str | Path) -> str:
    return subprocess.check_output([f"aarch64-linux-gnu-{name}", *arguments], text=True)


def built_plugin() -> Path:
    source = Path(__file__).with_name("plugin.cpp")

    def build(folder: Path) -> None:
        flags = ["-std=c++20", "-O1", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", folder / "plugin.so"], check=True)

    return made_once(f"plugin-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}", build) / "plugin.so"


def stub_offset(program: Path, function: str) -> int:
    """Where the program's own calls to a library's function go, from the start of its code."""
    listing = binutil("objdump", "--private-headers", "--disassemble", "--section=.plt", program)
    code = re.search(r"LOAD off .* vaddr (\w+) .*\n.* flags r-x", listing)
    stub = re.search(rf"^(\w+) <{function}@plt>:", listing, re.MULTILINE)
    if not code or not stub:
        raise RuntimeError(f"{program} is not an aarch64 program that calls {function}")
    return int(stub[1], 16) - int(code[1], 16)


def read_report(text: str) -> Profile:
    blocks, maps = text.split("\n\n")
    starts, files = [], []
    bases: dict[str, int] = {}
    for line in maps.splitlines():
        span, *_, file = line.split(maxsplit=5)
        starts.append(int(span.partition("-")[0], 16))
        files.append(file)
        bases.setdefault(file, starts[-1])
    profile = Profile()
    for line in blocks.splitlines():
        address, length, runs = map(int, line.split())
        file = files[bisect_right(starts, address) - 1]
        profile[Block(file, address - bases[file], length)] += length * runs
    return profile


def count_between_calls(
    function: str, program: Path, arguments: Sequence[str | Path], core: str, environment: Mapping[str, str]
) -> Profile:
    """What runs between the program's last two calls to `function`. Its libraries' calls are no marks."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report"
        plugin = f"{built_plugin()},mark={stub_offset(program, function)},report={report}"
        result = subprocess.run(
            ["qemu-aarch64", "-cpu", CORES[core], "-plugin", plugin, program, *arguments],
            env=environment,
            capture_output=True,
            text=True,
        )
        if result.returncode or not report.exists():
            last_lines = " ".join(result.stderr.splitlines()[-2:])
            raise RuntimeError(f"{program.name} gave no count (status {result.returncode}): {last_lines}")
        return read_report(report.read_text())


def count_marquet(program: Path, model: Path, core: str, flags: Sequence[str | Path] = ()) -> Profile:
    """The second run on one thread, which `marquet bench` reads the clock around."""
    arguments = ["bench", str(model), "--threads", "1", "--warmup", "0", "--runs", "1", *flags]
    return count_between_calls("clock_gettime", program, arguments, core, os.environ)


@cache
def functions_in(file: str) -> list[tuple[int, int, str]]:
    """Start, size and name, by start. A stripped file has only those that it exports."""
    if not Path(file).is_file():
        return []
    arguments = ("--defined-only", "--numeric-sort", "--print-size", "--demangle", "--quiet", file)
    listing = binutil("nm", *arguments) or binutil("nm", "--dynamic", *arguments)
    found = re.findall(r"^(\w+) (\w+) [tTwW] (.*)", listing, re.MULTILINE)
    return [(int(start, 16), int(size, 16), name) for start, size, name in found]


def function_of(block: Block) -> str:
    functions = functions_in(block.file)
    if index := bisect_right(functions, block.address, key=lambda function: function[0]):
        start, size, name = functions[index - 1]
        if block.address < start + size:
            return name
    return f"(unnamed, in {Path(block.file).name})"
