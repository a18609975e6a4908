"""Marquet as an `onnx.backend.base.Backend`. The module itself serves as one too.

>>> outputs = marquet.onnx_backend.prepare(model_proto).run([array])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._errors import InvalidInput, Unsupported
from ._model import Model, load
from ._tables import headings_of
from ._tensors import TEXT_KINDS

# What ONNX's test runner passes on from a case's own settings.
_TEST_SETTINGS = ("atol", "rtol")


class BackendRep(base.BackendRep):
    """A loaded model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a mapping by name, a table, a list in the model's order, or one array.

        The result can be indexed by position or by name. `options` are those of `Model.run`.
        """
        if not isinstance(inputs, Mapping) and headings_of(inputs) is None:
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [info.name for info in self.model.inputs]
            if len(values) > len(names):
                raise InvalidInput(f"{len(values)} inputs were given, but the model takes {names}")
            inputs = dict(zip(names, values, strict=False))
        outputs = self.model.run(inputs, **options)
        order = list(options.get("outputs") or [info.name for info in self.model.outputs])
        return base.namedtupledict("Outputs", order)(*(outputs[name] for name in order))


class Backend(base.Backend):
    """Keyword arguments are those of `marquet.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for "CPU". The `backends` argument chooses any other hardware."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Whether the model loads without `Unsupported`."""
        try:
            cls.prepare(model, device, **options)
        except Unsupported:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto | str | bytes, device: str = "CPU", **options: Any) -> BackendRep:
        """Loads a model from its proto, path or bytes."""
        if not cls.supports_device(device):
            raise Unsupported(f'device "{device}" is not supported: use "CPU", and choose with `backends`')
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(load(source, **{key: options[key] for key in options if key not in _TEST_SETTINGS}))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        """Loads a model and runs it once."""
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, at `opset_version` or else the newest. Output types need not be given."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        for name, array in arrays.items():
            if array.dtype.kind in TEXT_KINDS:
                arrays[name] = array.astype(object)
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        is_ml = node.domain == onnx.defs.ONNX_ML_DOMAIN
        newest = onnx.defs.onnx_ml_opset_version() if is_ml else onnx.defs.onnx_opset_version()
        opset = helper.make_opsetid(node.domain if is_ml else "", options.pop("opset_version", newest))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
