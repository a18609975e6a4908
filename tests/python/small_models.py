"""Small ONNX models from text, for the tests of the front ends."""

import onnx
import onnx.parser

ADD_ONE = "g (float[N, 3] x) => (float[N, 3] y) { one = Constant<value_float = 1.0>() y = Add(x, one) }"
CHAIN = """g (float[2, 2] x) => (float[2, 2] y) {
    [negate] n = Neg(x)
    [rectify] r = Relu(n)
    [sum] y = Add(r, x)
}"""
# Takes about forever, unless `trips` is small.
LONG_LOOP = """g (int64 trips, float[64, 64] x) => (float[64, 64] y) {
    y = Loop(trips, "", x) <body = step (int64 i, bool go, float[64, 64] a) => (bool on, float[64, 64] b) {
        on = Identity(go)
        b = Tanh(a)
    }>
}"""


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 11, opset_import: ["": 23, "custom": 1]>' + graph)


def model_bytes(graph):
    return parse(graph).SerializeToString()


def echo(element, shape):
    """Gives its input x back as y."""
    tensor = f"{element}[{', '.join(map(str, shape))}]" if shape else element
    return f"g ({tensor} x) => ({tensor} y) {{ y = Identity(x) }}"
