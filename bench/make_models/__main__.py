"""Writes each model that the folder lacks: NAME.onnx with its sample inputs, NAME.npz, or a folder NAME."""

import argparse
import shutil
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import DEFAULT_FOLDER, matches, unmatched
from bench.make_models.recipes import FOLDER_RECIPES, RECIPES, TIMED, TIMED_FOLDERS


def last_written(name: str, folder: Path) -> Path:
    """What exists only once the model is finished."""
    return folder / (name if name in FOLDER_RECIPES else f"{name}.npz")


def make(name: str, folder: Path) -> None:
    start = time.perf_counter()
    result = last_written(name, folder)
    if name in FOLDER_RECIPES:
        unfinished = folder / f"{name}.unfinished"
        for stale in (result, unfinished):
            shutil.rmtree(stale, ignore_errors=True)
        FOLDER_RECIPES[name](unfinished)
        unfinished.rename(result)
    else:
        result.unlink(missing_ok=True)
        inputs: dict[str, Any] = RECIPES[name](folder / f"{name}.onnx")
        np.savez(result, **inputs)
    print(f"made {name} in {time.perf_counter() - start:.1f} s", flush=True)


def main() -> int:
    every_name = [*RECIPES, *FOLDER_RECIPES]
    parser = argparse.ArgumentParser(
        prog="python -m bench.make_models", description=__doc__, epilog="models: " + ", ".join(every_name)
    )
    parser.add_argument("names", nargs="*", help="names or globs (default: all)")
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER, help="the folder (%(default)s)")
    parser.add_argument("--timed-only", action="store_true", help="only what the benchmark times")
    parser.add_argument("--force", action="store_true", help="make existing models again")
    options = parser.parse_args()
    available = [*TIMED, *TIMED_FOLDERS] if options.timed_only else every_name
    if unknown := unmatched(options.names, available):
        parser.error(f"no model matches {', '.join(unknown)}")

    options.models.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in available:
        if matches(name, options.names) and (
            options.force or not last_written(name, options.models).exists()
        ):
            try:
                make(name, options.models)
            except Exception:  # One model that cannot be downloaded must not cost the others.
                traceback.print_exc()
                failed.append(name)
    if failed:
        print(f"could not make {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
