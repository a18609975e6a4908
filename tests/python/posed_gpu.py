"""Runs a script on an OpenCL driver that poses as a GPU, and reads what was launched."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Launch(NamedTuple):
    items: int
    group: int
    options: str


def launches_in(told):
    return [
        Launch(int(items), int(group), options)
        for items, group, options in re.findall(r"^<launch> (\d+) (\d+) (.*)$", told, re.MULTILINE)
    ]


def run_posed(folder, script, *arguments, units, discrete, group=256, idle=False):
    """Returns the standard error. plugins/posing_driver.c explains the settings."""
    library = folder / "posing_driver.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "plugins/posing_driver.c", "-o", library], check=True)
    settings = {"UNITS": units, "DISCRETE": discrete, "GROUP": group, "IDLE": idle}
    # PoCL would compile each program again for each size of work-group.
    environment = {"LD_PRELOAD": str(library), "POCL_WORK_GROUP_SPECIALIZATION": "0"}
    told = subprocess.run(
        [sys.executable, HERE / script, *arguments],
        env=os.environ | environment | {name: str(int(value)) for name, value in settings.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert told.returncode == 0, told.stdout + told.stderr[-3000:]
    return told.stderr
