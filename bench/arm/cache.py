"""A folder for what takes long to get: the plugin, the peers and the peers' counts."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("MARQUET_ARM_CACHE", "build/arm-counts")).resolve()


def made_once(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder of the cache, which has its name only when it is whole. Callers may run side by side."""
    folder, unfinished = CACHE / name, CACHE / f"{name}.unfinished"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            fill(unfinished)
            unfinished.rename(folder)
    return folder
