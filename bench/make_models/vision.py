"""Image classifiers, detectors and a segmenter."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any, allow-untyped-decorators

from functools import lru_cache
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers

from bench.cases import Tensors
from bench.make_models.export import DYNAMO, TORCHSCRIPT, Style, export
from bench.make_models.pictures import pictures
from bench.make_models.unet import unet
from bench.make_models.yolo import Yolo11n

PRETRAINED_TIMM = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
TORCHVISION_NAMES = {"shufflenet_v2": "shufflenet_v2_x1_0"}
OWN_NETWORKS = {"yolo11n": Yolo11n, "unet": unet}


class Fields(torch.nn.Module):
    """A Transformers model that takes one tensor and returns the named fields of its result."""

    def __init__(self, model: torch.nn.Module, *fields: str) -> None:
        super().__init__()
        self.model = model
        self.fields = fields

    def forward(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        result = self.model(tensor)
        return tuple(result[field] for field in self.fields)


@torch.no_grad()
def calibrate(module: torch.nn.Module) -> None:
    """Gives a random network the statistics of a trained one.

    As initialised, its activations fade to nothing, so that any engine would agree on them. The positive
    shifts keep it from the other extreme, where each layer amplifies the last one's rounding.
    """
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.4, 0.8)
            layer.bias.normal_(0.5, 0.2)
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) and layer.bias is not None:
            layer.bias.normal_(0.0, 0.02)
    module.train()(torch.from_numpy(pictures(8, seed=1)))


@torch.no_grad()
def require_input_dependence(name: str, module: torch.nn.Module) -> None:
    first, second = module.eval()(torch.from_numpy(pictures(2, seed=2)))
    difference = float((first - second).abs().max() / first.abs().max())
    if not difference > 0.01:
        raise ValueError(f"{name}: two pictures give outputs that differ by only {difference:.1e}")


@lru_cache(maxsize=1)
def network(name: str) -> torch.nn.Module:
    if name in PRETRAINED_TIMM:
        return timm.create_model(PRETRAINED_TIMM[name], pretrained=True)
    if name == "vit_b16":
        vit = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
        return Fields(vit, "logits")
    torch.manual_seed(0)
    if name in OWN_NETWORKS:
        module = OWN_NETWORKS[name]()
    else:
        module = torchvision.models.get_model(TORCHVISION_NAMES.get(name, name))
    calibrate(module)
    require_input_dependence(name, module)
    return module


def classifier(name: str, path: Path, *, batch: int = 1, style: Style = TORCHSCRIPT) -> Tensors:
    """Batch 1 is static. A larger batch leaves the axis dynamic."""
    dynamic = {"input": {0: "batch"}, "logits": {0: "batch"}} if batch > 1 else None
    traced_batch = min(batch, 2) if style.dynamo else 1  # Dynamo takes an axis of 1 for a constant.
    export(network(name), {"input": pictures(traced_batch)}, ["logits"], path, style, dynamic)
    return {"input": pictures(batch)}


def classifier_of_any_size(name: str, path: Path) -> Tensors:
    inputs = {"input": pictures(1)}
    dynamic = {"input": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    export(network(name), inputs, ["logits"], path, dynamic=dynamic)
    return inputs


def dense_predictor(name: str, path: Path, *, side: int) -> Tensors:
    """A network with an output for each place in a square picture."""
    inputs = {"input": pictures(1, side, side)}
    export(network(name), inputs, ["output"], path)
    return inputs


def detr(path: Path) -> Tensors:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": pictures(1, 320, 416)}
    outputs = ("logits", "pred_boxes")
    export(Fields(model, *outputs), inputs, outputs, path, DYNAMO)
    return inputs
