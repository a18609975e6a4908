"""Random valid networks with open sizes, inputs for them, and a way to shrink one that fails."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

ACTIVATIONS = "Relu Sigmoid Tanh HardSwish HardSigmoid LeakyRelu Abs Neg Erf Softplus Elu Mish Gelu"


class Network:
    """Every layer gives N x C x H x W, with the input's N, H and W, so that any two can meet.

    Each layer draws from a generator of its own, so leaving some out changes the others little.
    """

    def __init__(self, seed, layers=None):
        self.seed = seed
        self.random = np.random.default_rng(seed)
        self.input_channels = self.pick([1, 3, 8, 17])
        self.layers = list(range(self.random.integers(2, 12))) if layers is None else layers
        self.nodes = []
        self.constants = []
        self.channels = {self.finish("x"): self.input_channels}
        self.shown = set()
        for layer in self.layers:
            self.random = np.random.default_rng([seed, layer + 1])
            make = self.pick(self.kinds())
            x = self.recent()
            y, channels = make(x, self.channels[x])
            y = self.finish(y)
            self.channels[y] = channels
            if self.random.random() < 0.1:
                self.shown.add(y)

    def kinds(self):
        views = [self.concat, self.slice, self.split, self.shuffle, self.flip, self.sideways, self.blocks]
        return [self.conv, self.conv, self.conv, self.binary, self.binary, self.pool, self.resample, *views]

    def finish(self, y):
        return y

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def recent(self):
        return self.pick(list(self.channels)[-3:])

    def partner(self, channels):
        return self.pick([name for name, count in self.channels.items() if count in (1, channels)])

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def integers(self, *values):
        return self.constant(np.int64(values))

    def op(self, op, *inputs, outputs=1, **attributes):
        name = f"t{len(self.nodes)}"
        names = [name, *(f"{name}_{more}" for more in range(1, outputs))]
        self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return name if outputs == 1 else names

    def weights(self, shape, depth, axis):
        """For sums of `depth` terms, with the filters along `axis`. Returns the weights and a bias."""
        raise NotImplementedError

    def conv(self, x, channels):
        size, dilation = self.pick([(1, 1), (1, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
        group = self.pick([1, 1, channels, 2 - channels % 2])
        made = group * self.pick([1, 2] if group > 2 else [4, 9, 16, 19])
        reach = size // 2 * dilation
        if reach and self.random.random() < 0.2:
            pads = self.integers(0, 0, reach, reach, 0, 0, reach, reach)
            x, reach = self.op("Pad", x, pads, mode=self.pick(["constant", "edge"])), 0
        operands = self.weights((made, channels // group, size, size), channels // group * size**2, 0)
        return self.op("Conv", x, *operands, group=group, pads=[reach] * 4, dilations=[dilation] * 2), made

    def binary(self, x, channels):
        return self.op(self.pick(["Add", "Add", "Sub", "Max"]), x, self.partner(channels)), channels

    def pool(self, x, channels):
        return self.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), channels

    def enlarged(self, x):
        return self.op("Resize", x, "", self.constant(np.float32([1, 1, 2, 2])), mode="nearest")

    def resample(self, x, channels):
        larger = self.enlarged(x)
        if self.pick([0, 1]):
            pool = self.pick(["MaxPool", "AveragePool"])
            return self.op(pool, larger, kernel_shape=[2, 2], strides=[2, 2]), channels
        operands = self.weights((channels, 1, 3, 3), 9, 0)
        return self.op("Conv", larger, *operands, group=channels, pads=[1] * 4, strides=[2, 2]), channels

    def concat(self, x, channels):
        parts = [x, *(self.recent() for _ in range(self.pick([1, 2])))]
        total = sum(self.channels[part] for part in parts)
        return (self.op("Concat", *parts, axis=1), total) if total < 80 else self.slice(x, channels)

    def slice(self, x, channels):
        start = int(self.random.integers(channels))
        end = int(self.random.integers(start, channels)) + 1
        step = self.pick([1, 1, 2])
        bounds = (self.integers(value) for value in (start, end, 1, step))
        return self.op("Slice", x, *bounds), len(range(start, end, step))

    def split(self, x, channels):
        if channels == 1:
            return self.concat(x, channels)
        first = int(self.random.integers(1, channels))
        parts = self.op("Split", x, self.integers(first, channels - first), axis=1, outputs=2)
        worked, made = self.conv(parts[1], channels - first)
        parts = self.pick([[parts[0], worked], [worked, parts[0]]])
        return self.op("Concat", *parts, axis=1), first + made

    def shuffle(self, x, channels):
        groups = 2 - channels % 2
        grouped = self.op("Reshape", x, self.integers(0, groups, channels // groups, -1))
        moved = self.op("Transpose", grouped, perm=[0, 2, 1, 3])
        return self.op("Reshape", moved, self.op("Shape", x)), channels

    def flip(self, x, channels):
        bounds = (self.integers(value) for value in (-1, -(2**62), self.pick([0, 1, 2, 3]), -1))
        return self.op("Slice", x, *bounds), channels

    def sideways(self, x, channels):
        order = self.pick([[0, 1, 3, 2], [2, 1, 0, 3]])
        y, made = self.pick([self.conv, self.pool])(self.op("Transpose", x, perm=order), channels)
        return self.op("Transpose", self.finish(y), perm=order), made

    def blocks(self, x, channels):
        if channels % 4:
            return self.flip(x, channels)
        wide = self.op("DepthToSpace", x, blocksize=2, mode=self.pick(["DCR", "CRD"]))
        return self.op("SpaceToDepth", self.pool(wide, 0)[0], blocksize=2), channels

    def input_shape(self):
        return ["n", self.input_channels, "h", "w"]

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [y for y in self.channels if y in self.shown or y not in read]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.input_shape())],
            [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs],
            [constant for constant in self.constants if constant.name in read],
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])


class FloatNetwork(Network):
    def kinds(self):
        own = [self.activation] * 3 + [self.scale, self.gate, self.mix, self.batch_norm, self.attend]
        return super().kinds() + own

    def noise(self, *shape, scale=1.0):
        return self.constant((self.random.standard_normal(shape) * scale).astype(np.float32))

    def weights(self, shape, depth, axis):
        # Without a bias, small inputs give small results and zeros stay zeros.
        return self.noise(*shape, scale=depth**-0.5), self.noise(shape[axis], scale=self.pick([0, 1]))

    def enlarged(self, x):
        mode = self.pick(["nearest", "linear"])
        return self.op("Resize", x, "", self.constant(np.float32([1, 1, 2, 2])), mode=mode)

    def pool(self, x, channels):
        return self.op(self.pick(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], pads=[1] * 4), channels

    def activation(self, x, channels):
        return self.op(self.pick(ACTIVATIONS.split()), x), channels

    def scale(self, x, channels):
        return self.op(self.pick(["Mul", "Add", "PRelu"]), x, self.noise(channels, 1, 1)), channels

    def gate(self, x, channels):
        gate = self.op("GlobalAveragePool", x) if self.pick([0, 1]) else self.partner(channels)
        return self.op("Mul", x, self.op("Sigmoid", gate)), channels

    def batch_norm(self, x, channels):
        variance = self.constant(np.float32(self.random.uniform(0.5, 2, channels)))
        return self.op("BatchNormalization", x, *(self.noise(channels) for _ in range(3)), variance), channels

    def mix(self, x, channels):
        made = self.pick([5, 16, 24])
        weights, bias = self.weights((channels, made), channels, 1)
        y = self.op("Add", self.op("MatMul", self.op("Transpose", x, perm=[0, 2, 3, 1]), weights), bias)
        if self.pick([0, 1]):
            y = self.op("Softmax", y, axis=self.pick([-1, 1]))
        else:
            y = self.op("LayerNormalization", y, self.noise(made), epsilon=0.01)
        return self.op("Transpose", y, perm=[0, 3, 1, 2]), made

    def attend(self, x, channels):
        """Each channel is a head, and each row a token."""
        keys = self.op("Transpose", self.op("Tanh", x), perm=[0, 1, 3, 2])
        scores = self.op("Mul", self.op("MatMul", x, keys), self.constant(np.float32(0.125)))
        return self.op("MatMul", self.op("Softmax", scores), x), channels


class QuantizedNetwork(Network):
    """Scales are powers of two, so float32 holds each sum exactly and all engines must agree to the bit."""

    def kinds(self):
        return [*super().kinds(), self.conv, self.activation, self.product, self.mix]

    def finish(self, y):
        dtype = np.int8 if self.seed % 4 == 1 else np.uint8
        zero = np.iinfo(dtype).min + self.pick([128, 128, 100, 141, 0])
        grid = self.constant(np.float32(self.pick([2**-5, 2**-5, 2**-4]))), self.constant(dtype(zero))
        return self.op("DequantizeLinear", self.op("QuantizeLinear", y, *grid), *grid)

    def weights(self, shape, depth, axis):
        count = shape[axis]
        shifts = self.random.integers(0, 2, count) if self.pick([0, 1]) else 0
        scales = np.float32(2.0 ** -(6 + depth.bit_length() // 2 + shifts))
        stored = self.constant(np.int8(self.random.integers(-127, 128, shape)))
        bias = self.constant(np.float32(self.random.integers(-16, 17, count) / 16))
        return self.op("DequantizeLinear", stored, self.constant(scales), axis=axis), bias

    def activation(self, x, channels):
        if self.pick([0, 1]):
            return self.op("Clip", x, self.constant(np.float32(-1)), self.constant(np.float32(2))), channels
        return self.op(self.pick(["Relu", "Abs", "Neg"]), x), channels

    def product(self, x, channels):
        return self.op("Mul", x, self.partner(channels)), channels

    def mix(self, x, channels):
        made = self.pick([5, 16, 24])
        weights, _ = self.weights((channels, made), channels, 1)
        y = self.finish(self.op("MatMul", self.op("Transpose", x, perm=[0, 2, 3, 1]), weights))
        return self.op("Transpose", y, perm=[0, 3, 1, 2]), made


def sparse(x, random):
    return x * (random.random(x.shape) < 0.05)


def masked(x, random):
    """A hole of zeros, or of a value that stands for missing data."""
    top, left = (random.integers(size) for size in x.shape[2:])
    x[:, :, top : top + 7, left : left + 7] = random.choice([0, 0, -9999])
    return x


def wide_range(x, random):
    """Twelve orders of magnitude, between rows or between pixels."""
    return x * np.float32(10 ** random.uniform(-8, 4, (x.shape[2], random.choice([1, x.shape[3]]))))


def random_inputs(network, random):
    """One of normal noise, and one that is sparse, masked or of a wide range."""
    for change in (None, [sparse, masked, wide_range][network.seed % 3]):
        sides = random.choice([5, 8, 13, 17] if change else [1, 2, 3, 5, 8, 13, 17], 2)
        shape = (random.integers(1, 3), network.input_channels, *sides)
        x = random.standard_normal(shape, np.float32)
        x = change(x, random) if change else x
        channels_last = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, 3)), 3, 1)
        yield {"x": channels_last if random.random() < 0.25 else x}


def random_network(seed):
    return (QuantizedNetwork if seed % 2 else FloatNetwork)(seed)


def shrink(network, fails):
    """Leaves out one layer after another, for as long as the rest still fails."""
    for layer in reversed(network.layers):
        smaller = type(network)(network.seed, [other for other in network.layers if other != layer])
        if smaller.layers and fails(smaller):
            return shrink(smaller, fails)
    return network
