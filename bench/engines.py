"""Marquet and its peers behind one interface. An engine is imported only when it is used."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import Tensors


@dataclass(frozen=True)
class Session:
    """A loaded model. `run` is the engine's own call, so that timing it includes no work of ours."""

    model: Any
    run: Callable[[Tensors], Any]
    name_outputs: Callable[[Any], Tensors]

    def outputs(self, inputs: Tensors) -> Tensors:
        return self.name_outputs(self.run(inputs))


@dataclass(frozen=True)
class Library:
    """What a worker imports, and the label of its figures."""

    label: str
    module: str
    _: KW_ONLY
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set before the module is imported."""
    folder: Path | None = None
    """Where the module is imported from, in place of the installed one."""


@dataclass(frozen=True)
class Engine(Library):
    loader: Callable[[Any, str, int, Mapping[str, Any]], Session]
    options: Mapping[str, Any] = field(default_factory=dict)

    def load(self, path: Path, threads: int) -> Session:
        return self.loader(import_module(self.module), str(path), threads, self.options)


def load_marquet(marquet: Any, path: str, threads: int, options: Mapping[str, Any]) -> Session:
    model = marquet.load(path, threads=threads, **options)
    return Session(model, model.run, dict)


def load_onnxruntime(ort: Any, path: str, threads: int, options: Mapping[str, Any]) -> Session:
    ort.disable_telemetry_events()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    for key, value in options.items():
        settings.add_session_config_entry(key, value)
    model = ort.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    names = [output.name for output in model.get_outputs()]
    return Session(model, partial(model.run, names), lambda arrays: dict(zip(names, arrays, strict=True)))


def load_openvino(openvino: Any, path: str, threads: int, options: Mapping[str, Any]) -> Session:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **options}
    model = openvino.Core().compile_model(path, "CPU", settings)
    run = partial(model.create_infer_request().infer, share_inputs=True, share_outputs=True)
    return Session(
        model,
        run,
        lambda result: {name: np.array(result[port]) for port in model.outputs for name in port.names},
    )


def load_litert(litert: Any, path: str, threads: int, options: Mapping[str, Any]) -> Session:
    model = litert.Interpreter(path, num_threads=threads, **options)  # XNNPACK is applied by default.
    model.allocate_tensors()
    sources = [(tensor["name"], tensor["index"]) for tensor in model.get_input_details()]
    results = [(tensor["name"], tensor["index"]) for tensor in model.get_output_details()]

    def run(inputs: Tensors) -> Tensors:
        for name, index in sources:
            model.set_tensor(index, inputs[name])
        model.invoke()
        return {name: model.get_tensor(index) for name, index in results}

    return Session(model, run, dict)


def load_delegated(litert: Any, path: str, threads: int, options: Mapping[str, Any]) -> Session:
    library = import_module("marquet").delegate_path()
    delegate = litert.load_delegate(library, {"number-of-threads": threads, **options})
    return load_litert(litert, path, threads, {"experimental_delegates": [delegate]})


MARQUET = Engine("Marquet", "marquet", load_marquet)
ONNXRUNTIME = Engine("ONNX Runtime", "onnxruntime", load_onnxruntime)
# OpenVINO would otherwise pick bf16 or f16 wherever the CPU has it.
OPENVINO = Engine("OpenVINO", "openvino", load_openvino, {"INFERENCE_PRECISION_HINT": "f32"})
LITERT = Engine("LiteRT", "ai_edge_litert.interpreter", load_litert)
DELEGATE = Engine("LiteRT with the delegate", LITERT.module, load_delegated)

# Without VNNI, ONNX Runtime's default u8s8 kernels saturate at 16 bits. They are timed, but are no oracle.
ONNXRUNTIME_EXACT = replace(
    ONNXRUNTIME, label="ONNX Runtime, exact", options={"session.x64quantprecision": "1"}
)
