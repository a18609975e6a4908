"""Random networks with open sizes: `cpu` against `reference` and ONNX Runtime.

MARQUET_RANDOM_GRAPHS sets how many. A failure is cut down to the graph's shortest failing start.
"""

import os

import marquet
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ISAS
from onnx import helper, numpy_helper

GRAPHS = int(os.environ.get("MARQUET_RANDOM_GRAPHS", "300"))
GROUPS = 10
ACTIVATIONS = [
    "Relu",
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "HardSigmoid",
    "LeakyRelu",
    "Abs",
    "Neg",
    "Erf",
    "Softplus",
]


class Network:
    """Every tensor is N x C x H x W, with the input's N, H and W, so that any two can meet."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.constants = []
        self.channels = {"x": self.pick([1, 3, 8, 17])}
        self.ends = []  # After each layer: how many nodes there are, and its result.
        layers = [self.conv] * 4 + [self.activation, self.binary] * 2
        layers += [
            self.pool,
            self.concat,
            self.split,
            self.scale,
            self.excite,
            self.shuffle,
            self.mix,
            self.resample,
        ]
        for _ in range(self.random.integers(2, 14)):
            x = self.recent()
            y, channels = self.pick(layers)(x, self.channels[x])
            self.channels[y] = channels
            self.ends.append((len(self.nodes), y))

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def recent(self):
        return self.pick(list(self.channels)[-3:])

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def noise(self, *shape, scale=1.0):
        return self.constant((self.random.standard_normal(shape) * scale).astype(np.float32))

    def integers(self, *values):
        return self.constant(np.int64(values))

    def op(self, op, *inputs, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(self, x, channels):
        size, dilation = self.pick([(1, 1), (1, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
        group = self.pick([1, 1, channels, 2 - channels % 2])
        made = group * self.pick([1, 2] if group > 2 else [4, 16, 19, 32])
        weights = self.noise(made, channels // group, size, size, scale=(channels // group) ** -0.5 / size)
        pads = [size // 2 * dilation] * 4
        return self.op(
            "Conv", x, weights, self.noise(made), group=group, pads=pads, dilations=[dilation] * 2
        ), made

    def activation(self, x, channels):
        return self.op(self.pick(ACTIVATIONS), x), channels

    def binary(self, x, channels):
        other = self.pick([name for name, count in self.channels.items() if count in (1, channels)])
        op = self.pick(["Add", "Add", "Sub", "Max", "Mul"])
        return self.op(op, x, self.op("Sigmoid", other) if op == "Mul" else other), channels

    def pool(self, x, channels):
        return self.op(self.pick(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], pads=[1] * 4), channels

    def concat(self, x, channels):
        parts = [x, *(self.recent() for _ in range(self.pick([1, 2])))]
        total = sum(self.channels[part] for part in parts)
        return (self.op("Concat", *parts, axis=1), total) if total < 200 else self.split(x, channels)

    def split(self, x, channels):
        start = int(self.random.integers(channels))
        end = int(self.random.integers(start, channels)) + 1
        return self.op("Slice", x, self.integers(start), self.integers(end), self.integers(1)), end - start

    def scale(self, x, channels):
        return self.op(self.pick(["Mul", "Add", "PRelu"]), x, self.noise(channels, 1, 1)), channels

    def excite(self, x, channels):
        return self.op("Mul", x, self.op("Sigmoid", self.op("GlobalAveragePool", x))), channels

    def shuffle(self, x, channels):
        groups = 2 - channels % 2
        grouped = self.op("Reshape", x, self.integers(0, groups, channels // groups, -1))
        return self.op(
            "Reshape", self.op("Transpose", grouped, perm=[0, 2, 1, 3]), self.op("Shape", x)
        ), channels

    def mix(self, x, channels):
        made = self.pick([5, 16, 24])
        y = self.op(
            "MatMul",
            self.op("Transpose", x, perm=[0, 2, 3, 1]),
            self.noise(channels, made, scale=channels**-0.5),
        )
        y = self.op("Add", y, self.noise(made))
        y = (
            self.op("Softmax", y, axis=self.pick([-1, 1]))
            if self.pick([0, 1])
            else self.op("LayerNormalization", y, self.noise(made))
        )
        return self.op("Transpose", y, perm=[0, 3, 1, 2]), made

    def resample(self, x, channels):
        larger = self.op(
            "Resize", x, "", self.constant(np.float32([1, 1, 2, 2])), mode=self.pick(["nearest", "linear"])
        )
        weights = self.noise(channels, 1, 3, 3, scale=1 / 3)
        return self.op("Conv", larger, weights, group=channels, pads=[1] * 4, strides=[2, 2]), channels

    def model(self, layers):
        count = self.ends[layers - 1][0]
        read = {name for node in self.nodes[:count] for name in node.input}
        outputs = [y for _, y in self.ends[:layers] if y not in read]
        graph = helper.make_graph(
            self.nodes[:count],
            "random",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", self.channels["x"], "h", "w"])],
            [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs],
            [constant for constant in self.constants if constant.name in read],
        )
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def mismatch(network, layers, seed):
    model = network.model(layers)
    content = model.SerializeToString()
    random = np.random.default_rng(seed)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(content, settings)
    mixed = {node.name: "reference" for node in model.graph.node if random.random() < 0.3}
    choices = [{"backends": ["reference"]}, {"pin": mixed}]
    choices += [
        {"threads": int(random.integers(1, 4)), "backend_options": {"cpu": {"isa": isa}}} for isa in ISAS
    ]
    ours = [marquet.load(content, **options) for options in choices]
    for _ in range(2):
        shape = (random.integers(1, 3), network.channels["x"], *random.choice([1, 2, 5, 8, 13, 20], 2))
        inputs = {"x": random.standard_normal(shape).astype(np.float32)}
        expected = peer.run(None, inputs)
        for options, loaded in zip(choices, ours, strict=True):
            for (name, found), wanted in zip(loaded.run(inputs).items(), expected, strict=True):
                # The tensors on the way are near 1, so an output that cancels to less carries their rounding.
                if found.shape != wanted.shape or not np.abs(found - wanted).max() <= 1e-4 * max(
                    np.abs(wanted).max(), 1
                ):
                    listing = "\n".join(onnx.printer.to_text(node) for node in model.graph.node)
                    return f"{name} differs for shape {shape} with {options} in\n{listing}"
    return None


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_graphs_agree(group):
    for seed in range(group, GRAPHS, GROUPS):
        network = Network(seed)
        if mismatch(network, len(network.ends), seed):
            shortest = next(
                filter(None, (mismatch(network, count + 1, seed) for count in range(len(network.ends))))
            )
            pytest.fail(f"seed {seed}: {shortest}")
