"""Writes NAME.onnx and its sample inputs, NAME.npz, for each model that the folder lacks."""

import argparse
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import DEFAULT_FOLDER, matches, unmatched
from bench.make_models.recipes import RECIPES, TIMED


def make(name: str, folder: Path) -> None:
    start = time.perf_counter()
    sample = folder / f"{name}.npz"
    sample.unlink(missing_ok=True)
    inputs: dict[str, Any] = RECIPES[name](folder / f"{name}.onnx")
    np.savez(sample, **inputs)
    print(f"made {name} in {time.perf_counter() - start:.1f} s", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.make_models", description=__doc__, epilog="models: " + ", ".join(RECIPES)
    )
    parser.add_argument("names", nargs="*", help="names or globs (default: all)")
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER, help="the folder (%(default)s)")
    parser.add_argument("--timed-only", action="store_true", help="only what the benchmark times")
    parser.add_argument("--force", action="store_true", help="make existing models again")
    options = parser.parse_args()
    available = TIMED if options.timed_only else RECIPES
    if unknown := unmatched(options.names, available):
        parser.error(f"no model matches {', '.join(unknown)}")

    options.models.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in available:
        if matches(name, options.names) and (options.force or not (options.models / f"{name}.npz").exists()):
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
