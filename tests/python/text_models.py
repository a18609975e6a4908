"""Small models from a line of ONNX text."""

import re

import numpy as np
import onnx


def make_model(body, x, outputs="y", **constants):
    """A model of ONNX text. A constant is an array, or a tuple for random floats of that shape.

    A decimal number among a node's operands stands for a float32 scalar.
    """
    random = np.random.default_rng(1)

    def name_number(match):
        name = f"number{len(constants)}"
        constants[name] = np.float32(match[0])
        return name

    body = re.sub(r"-?\d+\.\d+(?=(, [\w.]+)*\))", name_number, body).replace(";", "\n")
    declared = ", ".join(f"float[] {name}" for name in outputs.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> g (float[{x}] x) => ({declared}) {{ {body} }}'
    )
    for name, value in constants.items():
        array = random.standard_normal(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model
