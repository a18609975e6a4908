"""A model file with its inputs, and the models that `bench.make_models` writes."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

DEFAULT_FOLDER = Path(os.environ.get("MARQUET_MODELS", "build/models"))

CNN_SUITE = (
    "resnet50",
    "mobilenet_v2",
    "resnet18",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "squeezenet1_1",
    "shufflenet_v2",
    "densenet121",
)
IMAGE_SUITE = (*CNN_SUITE, "vit_b16")
F32_SUITE = (*IMAGE_SUITE, "minilm")
INT8_CNN_SUITE = ("resnet50_int8", "mobilenet_v2_int8")
INT8_SUITE = (*INT8_CNN_SUITE, "minilm_int8")
ARCHITECTURES_SUITE = ("yolo11n", "swin_t", "unet")
SMALL_WEIGHTS_SUITE = ("minilm_4bit", "vit_b16_4bit", "minilm_float16", "resnet50_float16")
BATCH8_SUITE = tuple(f"{name}_b8" for name in F32_SUITE)

# These are folders, with the files that their exporter wrote.
INT4_LANGUAGE_SUITE = ("smollm2_int4", "qwen_0.5b_int4")
LANGUAGE_SUITE = (*INT4_LANGUAGE_SUITE, "smollm2_f32", "qwen_0.5b_f32")
CHECKED_LANGUAGE_MODELS = (*LANGUAGE_SUITE, "smollm2_int4_float")
WHISPER_SUITE = ("whisper_tiny", "whisper_tiny_optimum")
ONNX_FILE, GGUF_FILE, FEATURES_FILE, PRUNED_FOLDER = "model.onnx", "model.gguf", "features.npy", "pruned"

WHISPER_PROMPT = [50258, 50259, 50359, 50363]
"""Start of transcript, English, transcribe, no timestamps."""


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    make_inputs: Callable[[], Tensors]
    quantised: bool
    """Activations are rounded to integers, so engines may differ by more than float rounding."""
    compared_outputs: str = "*"

    @property
    def is_tflite(self) -> bool:
        return self.path.suffix == ".tflite"


def read_tensors(path: Path) -> Tensors:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `python -m bench.make_models {path.stem}`")
    with np.load(path) as archive:
        return dict(archive)


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing: run `python -m bench.make_models {folder.name}`")


def builder_settings(folder: Path) -> dict[str, Any]:
    """What onnxruntime-genai's builder says of a language model, such as its head size."""
    return dict(json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"])


def made_case(folder: Path, name: str) -> Case:
    inputs = partial(read_tensors, folder / f"{name}.npz")
    return Case(name, folder / f"{name}.onnx", inputs, quantised="_int8" in name)


def made_cases(folder: Path) -> list[Case]:
    """Every finished model in the folder: a model's inputs are written after the model."""
    return [made_case(folder, path.stem) for path in sorted(folder.glob("*.npz"))]


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether any glob matches the name. With no globs, every name is wanted."""
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def unmatched(patterns: Sequence[str], names: Iterable[str]) -> list[str]:
    known = list(names)
    return [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in known)]
