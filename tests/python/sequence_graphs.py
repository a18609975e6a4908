"""Random networks over sequences, whose shapes and values follow from their input's sizes."""

import numpy as np
import onnx
from random_graphs import FloatNetwork

LONGEST = 4096


class SequenceNetwork(FloatNetwork):
    """Every layer gives N x T x C, with the input's N. T changes from layer to layer."""

    def kinds(self):
        return [
            self.project,
            self.project,
            self.activation,
            self.attend,
            self.positions,
            self.lengthen,
            self.shorten,
            self.rows,
            self.average,
            self.recur,
            self.window,
            self.pad,
            self.concat,
        ]

    def size(self, x, axis):
        """As a list of one, in either of the spellings that exporters use."""
        if self.pick([0, 1]):
            return self.op("Shape", x, start=axis, end=axis + 1)
        return self.op(
            "Unsqueeze",
            self.op("Gather", self.op("Shape", x), self.constant(np.int64(axis))),
            self.integers(0),
        )

    def join(self, *lists):
        return self.op("Concat", *(x if isinstance(x, str) else self.integers(x) for x in lists), axis=0)

    def count(self, x):
        end = self.op("Squeeze", self.size(x, 1))
        return self.op("Range", self.constant(np.int64(0)), end, self.constant(np.int64(1)))

    def project(self, x, channels):
        made = self.pick([1, 8, 12, 32, 96])
        weights, bias = self.weights((channels, made), channels, 1)
        y = self.op("Add", self.op("MatMul", x, weights), bias)
        if made == channels:
            y = self.op("Add", y, x)
        return (
            self.op("LayerNormalization", y, self.noise(made), epsilon=0.1) if self.pick([0, 1]) else y
        ), made

    def attend(self, x, channels):
        heads = 4 if channels % 4 == 0 else 1
        shape = self.join(self.size(x, 0), self.size(x, 1), heads, channels // heads)
        split = self.op("Reshape", self.op("Tanh", x), shape, allowzero=1)
        queries = self.op("Transpose", split, perm=[0, 2, 1, 3])
        scores = self.op("MatMul", queries, self.op("Transpose", split, perm=[0, 2, 3, 1]))
        width = self.op("Cast", self.size(queries, 3), to=onnx.TensorProto.FLOAT)
        scores = self.op("Div", scores, self.op("Sqrt", width))
        if self.pick([0, 1]):
            places = self.count(x)
            hidden = self.op(
                "Greater", *(self.op("Unsqueeze", places, self.integers(axis)) for axis in (0, 1))
            )
            mask = self.op("Where", hidden, self.constant(np.float32(-1e9)), self.constant(np.float32(0)))
            scores = self.op("Add", scores, mask)
        y = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), queries), perm=[0, 2, 1, 3])
        return self.op("Reshape", y, self.op("Shape", x), allowzero=1), channels

    def positions(self, x, channels):
        table = self.noise(LONGEST, channels)
        if self.pick([0, 1]):
            return self.op("Add", x, self.op("Gather", table, self.count(x))), channels
        start = self.pick([self.integers(0), self.size(x, 0)])
        return self.op(
            "Add", x, self.op("Slice", table, start, self.op("Add", start, self.size(x, 1)))
        ), channels

    def lengthen(self, x, channels):
        first = self.op("Expand", self.noise(1, 1, channels), self.join(self.size(x, 0), 1, 1))
        zeros = self.op("ConstantOfShape", self.join(self.size(x, 0), self.size(x, 0), channels))
        parts = self.pick([[first, x], [x, zeros], [x, self.op("Neg", x)]])
        return self.op("Concat", *parts, axis=1), channels

    def shorten(self, x, channels):
        half = self.op("Div", self.size(x, 1), self.integers(2))
        end = self.integers(2**62)
        bounds = self.pick(
            [(half, end), (self.integers(0), half), (self.integers(1), end), (self.integers(-7), end)]
        )
        return self.op("Slice", x, *bounds, self.integers(1), self.integers(self.pick([1, 1, 2]))), channels

    def rows(self, x, channels):
        y, made = self.project(self.op("Reshape", x, self.integers(-1, channels)), channels)
        return self.op("Reshape", y, self.join(self.size(x, 0), self.size(x, 1), made), allowzero=1), made

    def average(self, x, channels):
        length = self.op("Cast", self.op("Max", self.size(x, 1), self.integers(1)), to=onnx.TensorProto.FLOAT)
        return self.op("Sub", x, self.op("Div", self.op("ReduceSum", x, self.integers(1)), length)), channels

    def recur(self, x, channels):
        return self.op("Tanh", self.op("CumSum", x, self.constant(np.int64(1)))), channels

    def window(self, x, channels):
        operands = self.weights((16, channels, 3), 3 * channels, 0)
        y = self.op(
            "Conv",
            self.op("Transpose", x, perm=[0, 2, 1]),
            *operands,
            pads=[2, 2],
            strides=[self.pick([1, 2])],
        )
        return self.op("Transpose", y, perm=[0, 2, 1]), 16

    def pad(self, x, channels):
        rest = self.op("Mod", self.op("Neg", self.size(x, 1)), self.integers(4))
        return self.op("Pad", x, self.join(0, 0, 0, 0, rest, 0)), channels

    def concat(self, x, channels):
        return self.op("Concat", x, self.activation(x, channels)[0], axis=2), 2 * channels

    def input_shape(self):
        return ["n", "t", self.input_channels]
