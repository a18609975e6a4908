"""Runs a script on an OpenCL driver that poses as a GPU, and reads what was launched."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


class Launch(NamedTuple):
    items: int
    group: int
    options: str


def launches_in(told):
    return [
        Launch(int(items), int(group), options)
        for items, group, options in re.findall(r"^<launch> (\d+) (\d+) (.*)$", told, re.MULTILINE)
    ]


def run_posed(folder, script, *arguments, units, discrete, group=256, idle=False, simulated=False):
    """Returns the standard error. plugins/posing_driver.c explains the settings.

    If `simulated`, the driver is Oclgrind, which must find no invalid access, data race or misuse of the API.
    It also compiles kernels that have barriers many times as quickly as PoCL.
    """
    library = folder / "posing_driver.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "plugins/posing_driver.c", "-o", library], check=True)
    settings = {"UNITS": units, "DISCRETE": discrete, "GROUP": group, "IDLE": idle}
    # PoCL would compile each program again for each size of work-group.
    environment = {"LD_PRELOAD": str(library), "POCL_WORK_GROUP_SPECIALIZATION": "0"}
    if simulated:
        (folder / "oclgrind.icd").write_text(f"{OCLGRIND}\n")
        environment |= {"OCL_ICD_VENDORS": str(folder), "OCLGRIND_LOG": str(folder / "oclgrind.log")}
        settings |= {"OCLGRIND_CHECK_API": 1, "OCLGRIND_DATA_RACES": 1, "OCLGRIND_NUM_THREADS": 1}
    told = subprocess.run(
        [sys.executable, HERE / script, *arguments],
        env=os.environ | environment | {name: str(int(value)) for name, value in settings.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert told.returncode == 0, told.stdout + told.stderr[-3000:]
    assert not simulated or (folder / "oclgrind.log").read_text() == ""
    return told.stderr
