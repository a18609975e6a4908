"""A small CLIP as a TFLite file, in operators that Arm NN's parser takes."""

import numpy as np

from bench.tflite_writer import Graph, Op, Tensor, constant, fed, ints, options, write


class Transformer:
    def __init__(self, width, heads, float16):
        self.width, self.heads, self.float16 = width, heads, float16
        self.ops, self.random = [], np.random.default_rng(0)

    def op(self, name, inputs, shape=None, how=None, dtype=np.float32):
        result = Tensor(dtype, tuple(inputs[0].shape if shape is None else shape), name=f"t{len(self.ops)}")
        self.ops.append(Op(name, inputs, [result], how))
        return result

    def fixed(self, values):
        stored = constant(values, np.float16 if self.float16 else np.float32)
        return self.op("DEQUANTIZE", [stored]) if self.float16 else stored

    def weights(self, *shape):
        return self.fixed(self.random.normal(size=shape) / np.sqrt(shape[-1]))

    def arithmetic(self, name, a, b):
        how = options(name.title()) if name in ("ADD", "SUB", "MUL", "DIV") else None
        return self.op(name, [a, b], np.broadcast_shapes(a.shape, b.shape), how)

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, ints(shape)], shape, options("Reshape", newShape=list(shape)))

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x, ints(order)], [x.shape[axis] for axis in order])

    def dense(self, x, size):
        operands = [x, self.weights(size, x.shape[-1]), self.weights(size)]
        return self.op(
            "FULLY_CONNECTED", operands, (*x.shape[:-1], size), options("FullyConnected", keepNumDims=True)
        )

    def matmul(self, a, b):
        return self.op("BATCH_MATMUL", [a, b], (*a.shape[:-1], b.shape[-1]), options("BatchMatMul"))

    def normalize(self, x):
        def mean(y):
            return self.op("MEAN", [y, ints([-1])], (*y.shape[:-1], 1), options("Reducer", keepDims=True))

        centred = self.arithmetic("SUB", x, mean(x))
        variance = self.arithmetic("ADD", mean(self.arithmetic("MUL", centred, centred)), self.fixed(1e-5))
        unit = self.arithmetic("DIV", centred, self.op("SQRT", [variance]))
        return self.arithmetic(
            "ADD", self.arithmetic("MUL", unit, self.weights(self.width)), self.weights(self.width)
        )

    def block(self, x, mask=None):
        batch, length, _ = x.shape
        normal = self.normalize(x)
        q, k, v = (
            self.transpose(
                self.reshape(
                    self.dense(normal, self.width), batch, length, self.heads, self.width // self.heads
                ),
                *order,
            )
            for order in [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)]
        )
        scores = self.arithmetic("MUL", self.matmul(q, k), self.fixed(q.shape[-1] ** -0.5))
        if mask is not None:
            scores = self.arithmetic("ADD", scores, mask)
        mixed = self.matmul(self.op("SOFTMAX", [scores], how=options("Softmax", beta=1)), v)
        x = self.arithmetic(
            "ADD", x, self.dense(self.reshape(self.transpose(mixed, 0, 2, 1, 3), *x.shape), self.width)
        )
        wide = self.dense(self.normalize(x), 4 * self.width)
        gate = self.op("LOGISTIC", [self.arithmetic("MUL", wide, self.fixed(1.702))])
        return self.arithmetic("ADD", x, self.dense(self.arithmetic("MUL", wide, gate), self.width))

    def finish(self, given, pooled):
        embedding = self.matmul(self.normalize(pooled), self.weights(self.width, self.width // 2))
        squares = self.op(
            "SUM",
            [self.arithmetic("MUL", embedding, embedding), ints([1])],
            (1, 1),
            options("Reducer", keepDims=True),
        )
        result = self.arithmetic("DIV", embedding, self.op("SQRT", [squares]))
        return write(Graph([given], self.ops, [result])), given.feed


def image_encoder(width=16, heads=2, layers=1, side=3, patch=2, float16=False):
    """The file, and an input for it."""
    t = Transformer(width, heads, float16)
    image = fed(t.random.normal(size=(1, side * patch, side * patch, 3)), np.float32, name="image")
    how = options("Conv2D", padding=1, strideW=patch, strideH=patch)
    x = t.op(
        "CONV_2D", [image, t.weights(width, patch, patch, 3), t.weights(width)], (1, side, side, width), how
    )
    length = side * side + 1
    parts = [t.weights(1, 1, width), t.reshape(x, 1, length - 1, width)]
    x = t.op("CONCATENATION", parts, (1, length, width), options("Concatenation", axis=1))
    x = t.normalize(t.arithmetic("ADD", x, t.weights(length, width)))
    for _ in range(layers):
        x = t.block(x)
    first = t.op("GATHER", [x, ints([0])], (1, 1, width), options("Gather", axis=1))
    return t.finish(image, t.reshape(first, 1, width))


def text_encoder(width=16, heads=2, layers=1, length=7, float16=False):
    t = Transformer(width, heads, float16)
    tokens = fed(t.random.integers(50, size=(1, length)), np.int32, name="text")
    x = t.op("GATHER", [t.weights(50, width), tokens], (1, length, width), options("Gather"))
    x = t.arithmetic("ADD", x, t.weights(length, width))
    mask = t.fixed(np.triu(np.full((length, length), -1e4), 1))
    for _ in range(layers):
        x = t.block(x, mask)
    last = t.op("ARG_MAX", [tokens, ints(1)], (1,), options("ArgMax", outputType=2), np.int32)
    return t.finish(
        tokens, t.op("GATHER", [t.reshape(x, length, width), last], (1, width), options("Gather"))
    )


ENCODERS = {"image": lambda: image_encoder(width=8, float16=True), "text": lambda: text_encoder(width=8)}
