"""Each fuzz target on the files that once broke it, on its seeds, and on seeded mutants. See scripts/fuzz."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from fuzz_seeds import SEEDS, keep

FINDINGS = Path(__file__).parents[1] / "fuzz/findings"
MUTANTS = 20_000


@cache
def seeds_of(target):
    return list(SEEDS[target]())


@pytest.mark.parametrize("target", SEEDS)
def test_findings_seeds_and_mutants_are_taken_or_refused(program, tmp_path, target):
    files = tmp_path / "files"
    if (FINDINGS / target).exists():
        shutil.copytree(FINDINGS / target, files)
    for content in seeds_of(target):
        keep(files, content)
    command = [program.with_name("marquet_fuzz"), f"--target={target}", files, str(MUTANTS), "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, f"{done.stderr[-2000:]}\nThe input is in {tmp_path}/last-input"
    # Mutants that are all refused, or all taken, would test little.
    counts = json.loads(done.stdout)
    assert counts["accepted_seeds"] >= counts["seeds"] * 0.8
    assert MUTANTS * 0.05 < counts["accepted_mutants"] < MUTANTS * 0.95


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_any_allocation_may_fail(program, tmp_path, target):
    """MARQUET_STARVED_MODELS sets how many of the seeds are tried."""
    count = int(os.environ.get("MARQUET_STARVED_MODELS", "30"))
    for content in seeds_of(target):
        keep(tmp_path, content)
    files = sorted(file for file in tmp_path.iterdir() if file.stat().st_size < 2000)[:count]
    done = subprocess.run([program.with_name("marquet_starve"), *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["models"] > len(files) / 2
