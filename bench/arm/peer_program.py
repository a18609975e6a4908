"""What the emulated Python runs: a model twice in its format's own runtime, the second time between marks."""

import os
import sys
from functools import partial
from pathlib import Path

from bench.cases import read_tensors
from bench.engines import LITERT, ONNXRUNTIME


def main(model: Path, inputs_file: Path) -> None:
    inputs = read_tensors(inputs_file)
    is_tflite = model.suffix == ".tflite"
    session = (LITERT if is_tflite else ONNXRUNTIME).load(model, 1)
    session.run(inputs)
    # LiteRT is not charged for the copies that its Python package makes of inputs and outputs.
    run = session.model.invoke if is_tflite else partial(session.run, inputs)
    os.getppid()
    run()
    os.getppid()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
