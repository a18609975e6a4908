"""The corpus's models as cases. Vision models get a photograph, and the others seeded noise."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench.cases import Array, Case, Tensors
from bench.engines import LITERT, ONNXRUNTIME

REFUSED_BY_PEERS = {"mnist_opset1", "person_detect_int8", "unsupported_edgetpu_mobilenet_v1"}
QUANTISED_MARKS = ("int8", "int16", "dynrange")
PICTURES = {
    "deeplabv3_dm05_uint8": "bird_segmentation.bmp",
    "traffic_ssd_postprocess_uint8": "traffic_0001.bmp",
}
SHAPES = {("yunet_n_dynamic", "input"): (1, 3, 320, 320), ("silero_vad", "input"): (1, 576)}
# One quantisation step reorders detections of nearly equal score, so only the state can be compared.
COMPARED_OUTPUTS = {"traffic_ssd_postprocess_uint8": "raw_outputs/*"}
TAKES_RAW_PIXELS = {"yunet_n_dynamic", "resnet8_cifar10_f32"}
SAMPLE_RATE = 16000


def declared_inputs(path: Path) -> list[tuple[str, tuple[int, ...], np.dtype[Any]]]:
    """Names, shapes and types as the format's own runtime reads them, with 1 for a free axis."""
    if path.suffix == ".tflite":
        details = LITERT.load(path, 1).model.get_input_details()
        return [(tensor["name"], tuple(tensor["shape"]), np.dtype(tensor["dtype"])) for tensor in details]
    types = {"tensor(float)": "float32", "tensor(int32)": "int32", "tensor(int64)": "int64"}
    return [
        (
            tensor.name,
            tuple(size if isinstance(size, int) else 1 for size in tensor.shape),
            np.dtype(types[tensor.type]),
        )
        for tensor in ONNXRUNTIME.load(path, 1).model.get_inputs()
    ]


def byte_values(model: Path, shape: tuple[int, ...]) -> Array:
    if len(shape) != 4 or 3 not in (shape[1], shape[3]):
        return np.random.default_rng(0).integers(0, 256, shape)
    channels_first = shape[1] == 3
    height, width = shape[2:] if channels_first else shape[1:3]
    with Image.open(model.parent.parent / "inputs" / PICTURES.get(model.stem, "grace_hopper.bmp")) as picture:
        pixels = np.asarray(picture.convert("RGB").resize((width, height)), np.int64)[None]
    return pixels.transpose(0, 3, 1, 2) if channels_first else pixels


def sample_inputs(path: Path) -> Tensors:
    inputs = {}
    for name, shape, dtype in declared_inputs(path):
        values = (
            np.array(SAMPLE_RATE) if name == "sr" else byte_values(path, SHAPES.get((path.stem, name), shape))
        )
        if dtype.kind == "f" and path.stem not in TAKES_RAW_PIXELS:
            values = values / 127.5 - 1
        elif dtype in (np.int8, np.int16):
            values = (values - 128) * 256 ** (dtype.itemsize - 1)
        inputs[name] = values.astype(dtype, order="C")
    return inputs


def corpus_cases(folder: Path) -> list[Case]:
    return [
        Case(
            path.name,
            path,
            partial(sample_inputs, path),
            quantised=any(mark in path.stem for mark in QUANTISED_MARKS),
            compared_outputs=COMPARED_OUTPUTS.get(path.stem, "*"),
        )
        for path in sorted([*folder.glob("onnx/*.onnx"), *folder.glob("tflite/*.tflite")])
        if path.stem not in REFUSED_BY_PEERS
    ]
