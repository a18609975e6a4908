"""PyTorch's two ONNX exporters behind one call."""
# mypy: disable-error-code="import-not-found"

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from bench.cases import Tensors


@dataclass(frozen=True)
class Style:
    """How a file is written. Engines meet very different graphs for the same network."""

    dynamo: bool = False
    opset: int = 17
    external_data: bool = False
    fold_constants: bool = True


TORCHSCRIPT = Style()
DYNAMO = Style(dynamo=True, opset=20)

DynamicAxes = Mapping[str, Mapping[int, str]]


def export(
    module: torch.nn.Module,
    inputs: Tensors,
    outputs: Sequence[str],
    path: Path,
    style: Style = TORCHSCRIPT,
    dynamic: DynamicAxes | None = None,
) -> None:
    """`dynamic` names the free axes of inputs and outputs."""
    arguments = tuple(torch.from_numpy(array) for array in inputs.values())
    dynamic_shapes = None
    if style.dynamo and dynamic:
        dynamic_shapes = torch.export.ShapesCollection()
        for name, argument in zip(inputs, arguments, strict=True):
            dynamic_shapes[argument] = dict.fromkeys(dynamic.get(name, ()), torch.export.Dim.DYNAMIC)
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            arguments,
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=style.opset,
            dynamo=style.dynamo,
            external_data=style.external_data,
            do_constant_folding=style.fold_constants,
            dynamic_axes=None if style.dynamo else dynamic,
            dynamic_shapes=dynamic_shapes and dynamic_shapes.dynamic_shapes(module, arguments),
            verbose=False,
        )
