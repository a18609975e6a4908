"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import functools
import os
import sys
import zlib

import marquet
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# ONNX Runtime warns of each old opset and unused initialiser.
onnxruntime.set_default_logger_severity(4)


@functools.cache
def _generator_of(test):
    return np.random.default_rng(zlib.crc32(test.partition("[")[0].encode()))


def generator():
    """Each test, and each module at import, draws the same numbers whichever others have run."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return _generator_of(test)
    return _generator_of(sys._getframe(2).f_globals["__name__"])


def normal(*shape, dtype=np.float32):
    return np.asarray(generator().standard_normal(shape), dtype)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.asarray(generator().integers(low, high, shape, endpoint=True), dtype)


def i64(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def node(op, inputs, outputs, **attributes):
    """Names have spaces between them, and "_" is one that is left out. `op` may start with its domain."""
    domain, _, name = op.rpartition(".")
    inputs, outputs = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(name, inputs, outputs, domain=domain, **attributes)


def info(name, array, open_sizes=False):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(
        name, element_type, [None] * array.ndim if open_sizes else array.shape
    )


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` are value infos or arrays by name, and `outputs` value infos or names with spaces between."""
    if isinstance(inputs, dict):
        inputs = [info(name, array) for name, array in inputs.items()]
    if isinstance(outputs, str):
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    initializers = [
        numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()
    ]
    return helper.make_graph(nodes, "test", inputs, outputs, initializers)


def model(nodes, inputs, outputs, constants=None, opset=21, functions=(), ir_version=10):
    domains = {"com.microsoft", *(function.domain for function in functions)}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
    return helper.make_model(
        graph(nodes, inputs, outputs, constants),
        opset_imports=opsets,
        functions=functions,
        ir_version=ir_version,
    )


class Fed:
    """Marks an operand of `one_node` that is an input of the model. The first one is by default."""

    def __init__(self, array):
        self.array = np.asarray(array)


def one_node(op, operands, outputs="y", opset=21, open_sizes=False, constant_first=False, **attributes):
    """A model of one node, and its inputs. An operand is an array, a `Fed` or None."""
    feeds, constants, names = {}, {}, []
    for index, operand in enumerate(operands):
        names.append("_" if operand is None else f"x{index}")
        if isinstance(operand, Fed):
            feeds[names[-1]] = operand.array
        elif operand is not None:
            (constants if index or constant_first else feeds)[names[-1]] = np.asarray(operand)
    inputs = [info(name, array, open_sizes) for name, array in feeds.items()]
    nodes = [node(op, " ".join(names), outputs, **attributes)]
    return model(nodes, inputs, outputs.replace("_ ", ""), constants, opset), feeds


def load(proto, **options):
    return marquet.load(proto.SerializeToString(), **options)


def run(proto, feeds, **options):
    return list(load(proto, **options).run(feeds).values())


def peer_session(source, optimised=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # An optimisation that keeps its 8-bit kernels from saturating on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_close(actual, expected, tolerance=1e-5, steps=0, floor=0):
    """Floats are within `tolerance` of the largest expected one, or `floor`; integers within `steps`."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for item, expected_item in zip(actual, expected, strict=True):
            assert_close(item, expected_item, tolerance, steps, floor)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bound = max(tolerance * np.abs(expected).max(initial=0), floor) if expected.dtype.kind == "f" else steps
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=bound)


def assert_agrees(proto, *runs, tolerance=1e-5, steps=0):
    """On each set of inputs, both backends give what ONNX Runtime does."""
    peer = peer_session(proto)
    for backend in ("reference", "cpu"):
        loaded = load(proto, backends=[backend])
        for feeds in runs:
            assert_close(list(loaded.run(feeds).values()), peer.run(None, feeds), tolerance, steps)
