"""The program that scripts/check-gpu bundles, on drivers that misbehave."""

import re
import subprocess
from pathlib import Path

import pytest
from command_line import CommandLine

# Its one program is quick to build, and CLBlast has no part in it.
SOFTMAX = ("--short", "--only", "Softmax")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu_check")
    source = Path(__file__).parent / "plugins/driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "driver.so"], check=True)
    return folder


@pytest.fixture
def report(program, folder, tmp_path):
    """Gives the report of a run on a driver with the named quirk."""
    if not program.with_name("gpu_check").exists():
        pytest.skip("gpu_check is in no installation, only in a build")

    def run(quirk, *arguments, status=0, python="/nowhere/python"):
        environment = {
            "LD_PRELOAD": str(folder / "driver.so"),
            "DRIVER": quirk,
            "PYTHON": str(python),
            "XDG_CACHE_HOME": str(tmp_path),
            "POCL_CACHE_DIR": str(folder),
            "POCL_WORK_GROUP_SPECIALIZATION": "0",
        }
        told = CommandLine(program.with_name("gpu_check"), tmp_path, environment)(*arguments, status=status)
        text = (tmp_path / "marquet-gpu-report.txt").read_text()
        assert told.stdout.startswith(text)
        return text

    return run


@pytest.mark.parametrize("quirk", ["", "gpu"])
def test_a_cpu_is_called_one_even_if_its_driver_says_gpu(report, quirk):
    text = report(quirk, *SOFTMAX)
    if "PoCL" not in text:
        pytest.skip("the device is not PoCL's")
    assert text.count("THIS DEVICE IS A CPU") == 2
    assert re.search(r"Softmax of 49152 +[\d.]+ +- +- +[\d.]+ ", text)
    assert "PyTorch is left out: there is no Python" in text and "1 timed, 0 failed, 0 left out" in text


@pytest.mark.parametrize(
    "quirk, reason",
    [
        ("idle", "opencl failed: its error is"),
        ("build", "the compiler is out of order"),
        ("crash", "opencl crashed (signal 6)"),
    ],
)
def test_a_row_that_fails_has_a_reason_and_no_time(report, quirk, reason):
    text = report(quirk, *SOFTMAX, status=1)
    assert re.search("Softmax of 49152 +FAILED", text) and reason in text


def test_a_check_that_fails_is_reported(report):
    assert "The check FAILED" in report("idle", "--short", "--only", "check", status=1)


def test_a_kernel_that_does_not_compile_fails_the_check_with_the_compilers_log(report):
    text = report("build", "--short", "--only", "check", status=1)
    assert "The check FAILED (a kernel can't be built)" in text and "the compiler is out of order" in text


def test_a_driver_that_hangs_costs_only_the_budget(report):
    text = report("hang", "--only", "Conv", "--seconds", "6", status=2)
    assert "still ran after" in text and "left out: the time is up" in text
    assert "0 timed, 0 failed, 6 left out" in text


def test_a_peer_that_crashes_is_left_out_and_the_row_is_done_again(report, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nkill -KILL $PPID\n")
    python.chmod(0o700)
    text = report("", *SOFTMAX, python=python)
    assert "PyTorch crashed (signal 9), and is left out" in text and "1 timed, 0 failed" in text


def test_a_machine_without_a_device_gets_a_report_too(report):
    assert "no OpenCL driver has a device" in report("no_device", status=2)
