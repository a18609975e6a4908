"""Scores a Parquet data set in batches on Ray Data. Needs the `ray` extra.

python examples/score_with_ray.py model.onnx features/ scores/ [--workers 8] [--address auto]

Each of the model's inputs is a column, and each output becomes one. The model's first axis must be open.
"""

import argparse
import os
import site
import tempfile
from pathlib import Path
from typing import Any

import marquet
import numpy as np
from numpy.typing import NDArray

Batch = dict[str, NDArray[Any]]


class Scorer:
    def __init__(self, model: marquet.Model) -> None:
        self.model = model

    def __call__(self, batch: Batch) -> Batch:
        # A column of lists arrives as an array of arrays.
        inputs = {
            info.name: np.stack(list(batch[info.name])).astype(info.dtype) for info in self.model.inputs
        }
        others = {name: column for name, column in batch.items() if name not in inputs}
        return others | self.model.run(inputs)


def keep_ray_private(scratch: Path) -> None:
    """Keeps a local Ray on loopback. Ray reads these settings when it is imported."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Even then it asks the clouds' metadata servers where it runs, unless its home has a cluster file.
    os.environ["PYTHONUSERBASE"] = site.getuserbase()
    os.environ["HOME"] = str(scratch)
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores a Parquet data set on Ray Data.")
    parser.add_argument("model", type=Path)
    parser.add_argument("source", help="a Parquet file or folder")
    parser.add_argument("destination", help="a folder")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--address", help="of a cluster (default: start a private Ray on loopback)")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.address:
            keep_ray_private(Path(scratch))
        import ray

        if arguments.address:
            ray.init(address=arguments.address)
        else:
            # Reading and writing need a slot besides the workers'.
            ray.init(address="local", num_cpus=arguments.workers + 1, include_dashboard=False)

        # A model that was loaded from bytes carries them in its pickle, so workers need no copy of the file.
        model = marquet.load(arguments.model.read_bytes(), threads=1)
        scores = ray.data.read_parquet(arguments.source).map_batches(
            Scorer,
            fn_constructor_args=(model,),
            batch_size=arguments.batch_size,
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
            num_cpus=1,
        )
        scores.write_parquet(arguments.destination)
        ray.shutdown()


if __name__ == "__main__":
    main()
