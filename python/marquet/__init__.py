"""Marquet runs ONNX, TFLite and Arm NN models.

>>> model = marquet.load("model.onnx")
>>> outputs = model.run({"input": array})
"""

from . import _core
from ._buffer import Buffer
from ._builder import Builder, Quantization, Symbol
from ._decoder import Decoder
from ._delegate import delegate_path
from ._errors import BackendError, Cancelled, Error, InvalidInput, InvalidModel, LimitExceeded, Unsupported
from ._model import BackendInfo, Context, Model, backends, load
from ._subgraph import Node, Subgraph
from ._tensors import TensorInfo, from_descriptor

__version__: str = _core.version()

__all__ = [
    "BackendError",
    "BackendInfo",
    "Buffer",
    "Builder",
    "Cancelled",
    "Context",
    "Decoder",
    "Error",
    "InvalidInput",
    "InvalidModel",
    "LimitExceeded",
    "Model",
    "Node",
    "Quantization",
    "Subgraph",
    "Symbol",
    "TensorInfo",
    "Unsupported",
    "backends",
    "delegate_path",
    "from_descriptor",
    "load",
]

# Tracebacks and pickles then use the public names, which don't change.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    # Imported on first use, because it needs the onnx package.
    if name == "onnx_backend":
        import importlib

        return importlib.import_module(".onnx_backend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
