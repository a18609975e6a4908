"""A small image network with random weights, of the layers that mobile networks have."""

from types import SimpleNamespace

import numpy as np
import onnx
from onnx_models import info, model, node
from onnxruntime import quantization

SHAPE = (1, 3, 61, 67)  # Odd, so that rows end inside a tile.


class Layers:
    """Each method adds a layer, and returns the name of its output."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.nodes = []
        self.constants = {"zero": np.float32(0), "six": np.float32(6)}

    def add(self, op, *inputs, **attributes):
        output = f"t{len(self.nodes)}"
        self.nodes.append(node(op, " ".join(inputs), output, **attributes))
        return output

    def weights(self, *shape):
        """Scaled so that activations keep their size from layer to layer."""
        name = f"w{len(self.constants)}"
        deviation = np.sqrt(2 / np.prod(shape[1:])) if shape[1:] else 0.1
        self.constants[name] = self.random.normal(0, deviation, shape).astype(np.float32)
        return name

    def conv(self, x, source, target, size=1, stride=1, group=1):
        filters, bias = self.weights(target, source // group, size, size), self.weights(target)
        return self.add("Conv", x, filters, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=group)

    def inverted_residual(self, x, source, wide, target, size, stride, excite=False):
        y = self.add("Clip", self.conv(x, source, wide), "zero", "six")
        y = self.add("Clip", self.conv(y, wide, wide, size, stride, group=wide), "zero", "six")
        if excite:
            squeezed = self.add("Relu", self.conv(self.add("GlobalAveragePool", y), wide, wide // 4))
            y = self.add("Mul", y, self.add("Sigmoid", self.conv(squeezed, wide // 4, wide)))
        y = self.conv(y, wide, target)
        return self.add("Add", x, y) if (source, stride) == (target, 1) else y


def picture(seed):
    return {"x": np.random.default_rng(seed).standard_normal(SHAPE, np.float32)}


def mobile_network():
    """The model, which gives its last feature map and its logits, and its inputs."""
    layers = Layers()
    x = layers.add("Relu", layers.conv("x", 3, 16, size=3, stride=2))
    x = layers.inverted_residual(x, 16, 64, 24, size=3, stride=2)
    x = layers.inverted_residual(x, 24, 72, 24, size=3, stride=1)
    x = layers.inverted_residual(x, 24, 96, 24, size=5, stride=1, excite=True)
    branches = [layers.add("Relu", layers.conv(x, 24, 20, size)) for size in (1, 3)]
    x = layers.add("MaxPool", layers.add("Concat", *branches, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    features = layers.add("Relu", layers.conv(x, 40, 48, size=3))
    pooled = layers.add("Flatten", layers.add("GlobalAveragePool", features))
    logits = layers.add("Gemm", pooled, layers.weights(100, 48), layers.weights(100), transB=1)
    outputs = [
        info(features, np.zeros((1, 48, 8, 8), np.float32)),
        info(logits, np.zeros((1, 100), np.float32)),
    ]
    return model(layers.nodes, picture(0), outputs, layers.constants), picture(0)


def quantized_mobile_network(folder, activations):
    """By ONNX Runtime's quantiser, with a scale for each channel. `activations` names a QuantType."""
    pictures = map(picture, range(4))
    quantization.quantize_static(
        mobile_network()[0],
        folder / "quantized.onnx",
        SimpleNamespace(get_next=lambda: next(pictures, None)),
        per_channel=True,
        activation_type=quantization.QuantType[activations],
    )
    return onnx.load(folder / "quantized.onnx")
