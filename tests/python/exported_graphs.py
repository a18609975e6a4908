"""Parts of decoders, in the forms that PyTorch's exporters give them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_models import graph, model, normal

END = np.iinfo(np.int64).max


class Sketch:
    """Collects nodes. `sketch.Mul(a, b)` adds one and gives its result's name.

    An operand is a name or an array. A float takes the sketch's type, and an int or a list is int64.
    """

    def __init__(self, dtype=np.float32, prefix="t"):
        self.dtype, self.prefix = np.dtype(dtype), prefix
        self.nodes, self.inputs, self.constants = [], [], {}

    def input(self, name, *shape, dtype=None):
        """A size of None is open."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        name = f"{self.prefix}_constant{len(self.constants)}"
        self.constants[name] = np.asarray(value, self.dtype if isinstance(value, float) else None)
        return name

    def weights(self, *shape):
        return self.constant(normal(*shape, dtype=self.dtype) / self.dtype.type(shape[0] ** 0.5))

    def __getattr__(self, op):
        def add(*operands, outputs=1, named=None, **attributes):
            names = [named] if named else [f"{self.prefix}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, list(map(self.constant, operands)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def model(self, *outputs, opset=18):
        return model(self.nodes, self.inputs, " ".join(outputs), self.constants, opset)

    def body(self, *outputs):
        return graph(self.nodes, [], " ".join(outputs), self.constants)

    def cast(self, x, dtype, **names):
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **names)

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def sizes(self, *sizes):
        parts = [[size] if isinstance(size, int) else self.Unsqueeze(size, [0]) for size in sizes]
        return self.Concat(*parts, axis=0)

    def filled(self, shape, value):
        return self.ConstantOfShape(shape, value=numpy_helper.from_array(np.array([value])))

    def expand(self, x, *sizes):
        """TorchScript turns each -1 into 1 as the model runs."""
        target = self.Reshape(self.sizes(*sizes), [-1])
        ones = self.filled(self.Shape(target), 1)
        return self.Expand(x, self.Where(self.Equal(target, self.Mul(ones, -1)), ones, target))

    def cut(self, x, start, end, step=1, axis=3):
        return self.Slice(x, self.sizes(start), self.sizes(end), [axis], [step])

    def heads(self, x, like, width):
        target = self.sizes(self.size(like, 0), self.size(like, 1), -1, width)
        return self.Transpose(self.Reshape(x, target), perm=[0, 2, 1, 3])

    def angles(self, positions, pairs):
        """Batch, tokens, pairs."""
        rates = (0.5 ** np.arange(pairs)).astype(self.dtype)[None, :, None]
        rates = self.expand(rates, self.size(positions, 0), -1, 1)
        products = self.MatMul(rates, self.cast(self.Unsqueeze(positions, [1]), self.dtype))
        return self.Transpose(products, perm=[0, 2, 1])

    def tables(self, angles, head_axis=1):
        return [self.Unsqueeze(function(angles), [head_axis]) for function in (self.Cos, self.Sin)]

    def halves(self, x):
        half = self.Cast(self.Div(self.size(x, 3), 2), to=TensorProto.INT64)
        return self.cut(x, 0, half), self.cut(x, half, END)

    def neighbours(self, x):
        return self.cut(x, 0, END, 2), self.cut(x, 1, END, 2)

    def flatten_pairs(self, x):
        return self.Reshape(x, self.Concat(self.Slice(self.Shape(x), [0], [-2], [0]), [-1], axis=0))

    def join(self, a, b, interleaved=False):
        if not interleaved:
            return self.Concat(a, b, axis=-1)
        return self.flatten_pairs(self.Concat(self.Unsqueeze(a, [-1]), self.Unsqueeze(b, [-1]), axis=-1))

    def rotate(self, x, cosines, sines, interleaved=False):
        a, b = self.neighbours(x) if interleaved else self.halves(x)
        return self.Add(self.Mul(x, cosines), self.Mul(self.join(self.Neg(b), a, interleaved), sines))

    def rms_norm(self, x, scale):
        wide = self.cast(x, np.float32)
        mean = self.ReduceMean(self.Pow(wide, np.float32(2)), [-1])
        factor = self.Div(np.float32(1), self.Sqrt(self.Add(mean, np.float32(1e-6))))
        return self.Mul(scale, self.cast(self.Mul(wide, factor), self.dtype))

    def repeat_kv(self, x, times):
        batch, heads, length, width = (self.size(x, axis) for axis in range(4))
        repeated = self.expand(self.Unsqueeze(x, [2]), batch, heads, times, length, width)
        return self.Reshape(repeated, self.sizes(batch, self.Mul(heads, times), length, width))

    def swap_last_axes(self, x):
        """As the dynamo exporter transposes keys."""
        leading, rows, columns = (
            self.Slice(self.Shape(x), [a], [b]) for a, b in [(0, -2), (-2, -1), (-1, END)]
        )
        swapped = self.Transpose(self.Reshape(x, self.Concat([-1], rows, columns, axis=0)), perm=[0, 2, 1])
        return self.Reshape(swapped, self.Concat(leading, columns, rows, axis=0))

    def assign(self, x, values, order=(0, 1, 2, 3), step=1):
        """x[:, :, :, ::step] = values, as TorchScript writes it. `order` is that of the coordinates."""
        ranges = [self.Range(0, self.size(x, axis), 1) for axis in range(4)]
        ranges[3] = self.cut(ranges[3], 0, self.size(x, 3), step, axis=0)
        lines = [self.Reshape(line, [-1] + [1] * (3 - axis)) for axis, line in enumerate(ranges)]
        grid = self.Shape(self.Add(self.Add(lines[0], lines[1]), self.Add(lines[2], lines[3])))
        indices = self.Concat(*(self.Unsqueeze(self.Expand(lines[i], grid), [-1]) for i in order), axis=-1)
        return self.ScatterND(x, indices, self.Reshape(values, grid))


def decoder(dtype=np.float32, cache_dtype=None, dynamo=False, layers=2):
    """Llama's attention layers, with 4 heads of 8 elements in 2 groups, and a table that is written twice."""
    g = Sketch(dtype)
    ids, positions = (g.input(name, None, None, dtype=np.int64) for name in ("ids", "positions"))
    mask = g.And(g.input("mask", None, 1, None, None, dtype=bool), np.array(True))
    table = normal(50, 32, dtype=dtype)
    x = g.Gather(table, ids)
    angles = g.angles(positions, 4)
    tables = g.tables(g.Concat(angles, angles, axis=-1))
    presents = []
    for layer in range(layers):
        normed = g.rms_norm(x, 1 + normal(32, dtype=dtype) / 8)
        q, k, v = (g.heads(g.MatMul(normed, g.weights(32, width)), normed, 8) for width in (32, 16, 16))
        caches = []
        for name, new in [(f"{layer}.key", g.rotate(k, *tables)), (f"{layer}.value", v)]:
            past = g.input(f"past.{name}", None, 2, None, 8, dtype=cache_dtype)
            joined = g.Concat(g.cast(past, dtype), new, axis=-2)
            presents.append(g.cast(joined, cache_dtype or dtype, named=f"present.{name}"))
            caches.append(g.repeat_kv(joined, 2))
        keys = g.swap_last_axes(caches[0]) if dynamo else g.Transpose(caches[0], perm=[0, 1, 3, 2])
        scores = g.MatMul(g.Mul(g.rotate(q, *tables), 0.6), g.Mul(keys, 0.6))
        weights = g.Softmax(g.Add(scores, g.Where(g.cut(mask, 0, g.size(caches[0], 2)), 0.0, -np.inf)))
        mixed = g.Transpose(g.MatMul(weights, caches[1]), perm=[0, 2, 1, 3])
        mixed = g.Reshape(mixed, g.sizes(g.size(normed, 0), g.size(normed, 1), -1))
        x = g.Add(x, g.MatMul(mixed, g.weights(32, 32)))
    return g.model(g.MatMul(x, table.T.copy(), named="logits"), *presents)
