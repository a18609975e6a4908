"""Compares precision f16 on an emulated Cortex-A76 with float32, on the corpus's trained vision models.

An error is the largest difference as a share of the output's largest magnitude, or the root mean square of
the differences as a share of the output's. Each is the worst over the outputs and the pictures.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.arm.counter import CORES
from bench.cases import Array

PICTURES = ("astronaut.png", "cat_chelsea.png", "coffee.png", "grace_hopper.bmp", "traffic_0001.bmp")


@dataclass(frozen=True)
class Trained:
    file: str
    picture_flags: str
    decision: str
    decide: Callable[[list[Array]], Array]
    """From the outputs, a label for each thing that the model decides on. 0 stands for nothing."""


def best_class(outputs: list[Array]) -> Array:
    return np.array([1 + outputs[0].argmax()])


def faces_of_blazeface(outputs: list[Array]) -> Array:
    return outputs[1].ravel() > 0


def objects_of_fastestdet(outputs: list[Array]) -> Array:
    cells = outputs[0].reshape(outputs[0].shape[1], -1)
    return np.where(cells[0] > 0.5, 1 + cells[5:].argmax(0), 0)


def faces_of_yunet(outputs: list[Array]) -> Array:
    return np.concatenate([(outputs[level] * outputs[3 + level]).ravel() > 0.6 for level in range(3)])


SIGNED = "--mean 127.5 --scale 1/127.5"
MODELS = (
    Trained("tflite/resnet8_cifar10_f32.tflite", "", "best classes", best_class),
    Trained("tflite/blazeface_short_f16.tflite", SIGNED, "anchors with a face", faces_of_blazeface),
    Trained(
        "tflite/selfie_segmentation_f16.tflite",
        "--scale 1/255",
        "pixels of a person",
        lambda outputs: outputs[0].ravel() > 0.5,
    ),
    Trained("onnx/fastestdet.onnx", "--scale 1/255 --bgr", "cells with an object", objects_of_fastestdet),
    Trained("onnx/yunet_n_dynamic.onnx", "--bgr --shape 1x3x160x160", "cells with a face", faces_of_yunet),
)


def outputs_of(
    command: Sequence[str | Path], corpus: Path, model: Trained, precision: str
) -> list[list[Array]]:
    """For each picture."""
    with tempfile.TemporaryDirectory() as folder:
        inputs: list[str | Path] = [
            "--input",
            *(corpus / "inputs" / picture for picture in PICTURES),
            *model.picture_flags.split(),
        ]
        flags = [
            "--resize",
            "stretch",
            "--threads",
            "1",
            "--precision",
            precision,
            "--output",
            folder,
            "--json",
        ]
        runs = json.loads(subprocess.check_output([*command, "run", corpus / model.file, *inputs, *flags]))[
            "runs"
        ]
        return [[np.load(output["file"]) for output in run["outputs"]] for run in runs]


def row_of(model: Trained, halves: list[list[Array]], floats: list[list[Array]]) -> str:
    pairs = [pair for run in zip(halves, floats, strict=True) for pair in zip(*run, strict=True)]
    largest = max(np.abs(half - full).max() / np.abs(full).max() for half, full in pairs)
    typical = max(np.linalg.norm(half - full) / np.linalg.norm(full) for half, full in pairs)
    ours, theirs = (np.concatenate([model.decide(run) for run in runs]) for runs in (halves, floats))
    decisions = f"{np.count_nonzero(ours != theirs):,} of {np.count_nonzero(theirs):,} {model.decision}"
    return f"| `{Path(model.file).stem}` | {largest:.2%} | {typical:.2%} | {decisions} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.arm.accuracy", description=__doc__)
    parser.add_argument("program", type=Path, help="the marquet program, built for aarch64")
    parser.add_argument("native", type=Path, help="the one for this machine, which gives the float32 results")
    parser.add_argument("corpus", type=Path)
    options = parser.parse_args()
    emulated: list[str | Path] = ["qemu-aarch64", "-cpu", CORES["a76"], options.program]
    print("| model | largest error | root mean square | decisions that differ |\n| --- | --- | --- | --- |")
    for model in MODELS:
        halves = outputs_of(emulated, options.corpus, model, "f16")
        print(row_of(model, halves, outputs_of([options.native], options.corpus, model, "f32")), flush=True)


if __name__ == "__main__":
    main()
