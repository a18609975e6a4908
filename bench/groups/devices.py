"""The opencl backend beside cpu and beside CLBlast, and placement by measured time."""

import ctypes
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bench import tasks
from bench.cases import Case, Tensors
from bench.clblast import CONVGEMM, GEMM, LIBRARY, describe_device
from bench.engines import MARQUET, Engine
from bench.race import Race
from bench.report import Table
from bench.settings import Settings
from bench.worker import EngineFailure

CPU = replace(MARQUET, label="cpu")
OPENCL = replace(MARQUET, label="opencl", options={"backends": ["opencl", "cpu"]})
MEASURED = replace(MARQUET, label="measured", options={**OPENCL.options, "placement": "measured"})

# Rows, terms, columns, and whether the right operand is a constant.
PRODUCTS = ((256, 256, 256, False), (1024, 1024, 1024, False), (128, 384, 1536, True), (197, 3072, 768, True))
# Layers of ResNet-50: the input's side and channels, the filters, their side, and the stride.
CONVOLUTIONS = (
    (224, 3, 64, 7, 2),
    (56, 64, 64, 3, 1),
    (56, 64, 256, 1, 1),
    (14, 256, 256, 3, 1),
    (7, 2048, 512, 1, 1),
)


def device_note(settings: Settings) -> str | None:
    """None if there is no device."""
    try:
        device = settings.worker(OPENCL).call(describe_device)
    except EngineFailure:
        return None
    warning = " PoCL runs on the CPU: these are not the speeds of a GPU." if "pocl" in device.lower() else ""
    return f"On {device}.{warning}"


def placement_figures() -> dict[str, str | int]:
    session, inputs = tasks.current()
    report = session.model.explain({name: array.shape for name, array in inputs.items()})
    backends = [node["backend"] for node in report["nodes"]]
    return {
        "nodes on opencl": f"{backends.count('opencl')} of {len(backends)}",
        "partitions": len(report["partitions"]),
    }


def race_table(
    settings: Settings, title: str, cases: Sequence[Case], subject: Engine, *rivals: Engine
) -> Table:
    note = device_note(settings)
    if note is None:
        return Table(title, "Not measured: there is no OpenCL device.")
    table = Table(title, note)
    for case in cases:
        with table.row(case.name) as row:
            Race(settings, rivals, settings.rounds, subject).measure(row, case, max(settings.threads))
            if CPU in rivals:
                row.update(settings.worker(subject).call(placement_figures))
    table.add_geometric_mean()
    return table


def opencl(settings: Settings) -> Iterator[Table]:
    yield race_table(settings, "opencl against cpu", settings.suite_and_corpus(), OPENCL, CPU)


def placement(settings: Settings) -> Iterator[Table]:
    yield race_table(settings, "Measured placement", settings.suite_and_corpus(), MEASURED, CPU, OPENCL)


def layer(
    path: Path, op: str, shapes: dict[str, Sequence[int]], constant: bool, **attributes: list[int]
) -> Case:
    """Writes y = op(x, w), and names the case after the file."""
    generator = np.random.default_rng(0)
    inputs: Tensors = {name: generator.standard_normal(shapes[name], np.float32) for name in "xw"}
    weights = [numpy_helper.from_array(inputs.pop("w"), "w")] if constant else []
    *given, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in [*inputs, "y"]
    )
    node = helper.make_node(op, ["x", "w"], ["y"])
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    graph = helper.make_graph([node], "layer", given, [result], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    return Case(path.name, path, inputs.copy, quantised=False)


def product(folder: Path, m: int, k: int, n: int, constant: bool) -> Case:
    name = f"{m}x{k} by {'constant ' if constant else ''}{k}x{n}"
    return layer(folder / name, "MatMul", {"x": (m, k), "w": (k, n), "y": (m, n)}, constant)


def convolution(folder: Path, side: int, channels: int, filters: int, taps: int, stride: int) -> Case:
    name = f"{taps}x{taps}, stride {stride}, {channels} to {filters} channels of {side}x{side}"
    shapes: dict[str, Sequence[int]] = {
        "x": (1, channels, side, side),
        "w": (filters, channels, taps, taps),
        "y": (1, filters, side // stride, side // stride),
    }
    return layer(folder / name, "Conv", shapes, True, pads=[taps // 2] * 4, strides=[stride] * 2)


def clblast(settings: Settings) -> Iterator[Table]:
    try:
        ctypes.CDLL(LIBRARY)
    except OSError as error:
        yield Table("opencl against CLBlast", f"Not measured: {error}")
        return
    alone = replace(OPENCL, label="Marquet on opencl", options={"backends": ["opencl"]})
    with tempfile.TemporaryDirectory() as folder:
        products = [product(Path(folder), *sizes) for sizes in PRODUCTS]
        yield race_table(settings, "Matrix products against CLBlast", products, alone, GEMM)
        convolutions = [convolution(Path(folder), *sizes) for sizes in CONVOLUTIONS]
        yield race_table(settings, "Convolutions against CLBlast", convolutions, alone, GEMM, CONVGEMM)
