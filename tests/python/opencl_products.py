"""Products and their fused groups, at sizes round the edges of opencl's tiles, against `reference`.

As a program, it checks the families that it is given on whichever device opencl picks.
"""

import sys

import marquet
import ml_dtypes
import numpy as np
from marquet import Quantization

# Rows, depth and columns. On one compute unit they reach each kernel's tiles, whole and cut short, with the
# depth in one slice and in many, and with terms left over after quads, runs and stages.
ONE_ROW = [(1, 3, 5), (1, 268, 33), (1, 1030, 7)]
FEW_ROWS = [(4, 5, 70), (3, 140, 31), (7, 520, 9)]
MANY_ROWS = [(31, 133, 29), (62, 72, 61), (65, 20, 33), (125, 18, 123), (15, 600, 14)]
SIZES = ONE_ROW + FEW_ROWS + MANY_ROWS


class Case:
    """A graph that is being built, with values for its inputs."""

    def __init__(self):
        self.net = marquet.Builder()
        self.op = self.net.op
        self.inputs = {}
        self.random = np.random.default_rng(0)

    def values(self, shape, dtype=np.float32):
        if dtype in (np.float32, np.float16):
            return self.random.standard_normal(shape).astype(dtype)
        limits = ml_dtypes.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)

    def given(self, values, quantization=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = values
        return self.net.input(name, values.dtype, values.shape, quantization)

    def input(self, *shape, dtype=np.float32, quantization=None):
        return self.given(self.values(shape, dtype), quantization)

    def constant(self, *shape, dtype=np.float32, quantization=None):
        return self.net.constant(self.values(shape, dtype), quantization)

    def scales(self, *shape):
        return self.random.uniform(0.5, 1.5, shape).astype(np.float32)

    def check(self, y, kernel, tolerance=1e-5, **options):
        """Everything that computes must be one step, of this kernel."""
        self.net.output("y", y)
        model = marquet.load(self.net, backends=["opencl"], threads=1, **options)
        nodes = model.explain()["nodes"]
        kernels = {node["kernel"].removeprefix("pack+") for node in nodes} - {"view", "copy"}
        what = [f"{node['op']}: {node['kernel']}" for node in nodes], [x.shape for x in self.inputs.values()]
        assert all(name.startswith(kernel) for name in kernels), what
        expected = np.float64(marquet.load(self.net, backends=["reference"]).run(self.inputs)["y"])
        result = np.float64(model.run(self.inputs)["y"])
        limit = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=limit, err_msg=str(what))


def floats():
    for rows, depth, columns in SIZES:
        case = Case()
        x = case.op("MatMul", [case.input(rows, depth), case.constant(depth, columns)])
        x = case.op("Add", [case.op("Add", [x, case.constant(columns)]), case.input(rows, 1)])
        x = case.op("PRelu", [x, case.constant(columns)])
        case.check(case.op("Add", [x, case.input(rows, columns)]), "matmul_f32")

    # The epilogue that is unrolled, with and without a residual, in rows that are aligned and that aren't.
    for rows, depth, columns in [(1, 3, 40), (9, 4, 36), (9, 4, 35), (125, 7, 124)]:
        for has_residual in [False, True]:
            case = Case()
            x = case.op(
                "MatMul", [case.input(rows, depth), case.constant(depth, columns), case.constant(columns)]
            )
            x = case.op("Add", [x, case.input(rows, columns)]) if has_residual else x
            case.check(case.op("Relu", [x]), "matmul_f32")

    # Batches of both factors, a transposed input, and one that starts between vectors.
    for rows, depth, columns in [(1, 72, 9), (3, 72, 9), (30, 72, 29)]:
        case = Case()
        factors = [case.input(2, depth, rows), case.input(2, depth, columns)]
        case.check(case.op("Gelu", [case.op("MatMul", factors, {"transpose_a": 1})]), "matmul_f32")
        case = Case()
        bounds = [case.net.constant(np.int64([bound])) for bound in (1, depth + 1, 1)]
        x = case.op("Slice", [case.input(rows, depth + 4), *bounds])
        case.check(case.op("MatMul", [x, case.constant(depth, columns)]), "matmul_f32")

    for channels, filters, size, groups, last in CONVOLUTIONS:
        case = Case()
        x, shape = convolve(case, channels, filters, size, groups, last)
        by_channel = (filters,) if last else (filters, 1, 1)
        x = case.op("PRelu", [case.op("Add", [x, case.input(*shape)]), case.constant(*by_channel)])
        case.check(case.op("Add", [x, case.input(*shape)]), "depthwise" if groups == filters else "conv_f32")


# Channels, filters, the input's size, groups, and whether the channels come last.
CONVOLUTIONS = [
    (3, 30, 11, 1, 0),
    (20, 29, 11, 1, 1),
    (36, 7, 3, 1, 1),
    (12, 10, 5, 2, 1),
    (10, 10, 9, 10, 1),
]


def convolve(case, channels, filters, size, groups, last, op="Conv", more=(), x=None, w=None, **result):
    """3x3 with uneven padding, at a stride of 2 down. Returns the result and its shape."""
    height = (size + 1) // 2
    geometry = {"pads": [1, 2, 1, 0], "strides": [2, 1], "group": groups} | (
        {"channels_last": 1} if last else {}
    )
    factors = [
        case.input(*((1, size, size, channels) if last else (1, channels, size, size)), **x or {}),
        case.constant(filters, channels // groups, 3, 3, **w or {}),
    ]
    shape = (1, height, size, filters) if last else (1, filters, height, size)
    return case.op(op, [*factors, *more], geometry, **result), shape


def prologues():
    for height, channels, filters in [(1, 70, 9), (2, 46, 9), (10, 44, 60), (10, 45, 60)]:
        for has_gate in [False, True]:
            case = Case()
            images = min(height, 2)
            scale = case.input(images, 1, 1, channels) if has_gate else case.constant(channels)
            x = case.op("Mul", [case.input(images, height, 2, channels), scale])
            x = case.op("Relu", [case.op("Add", [x, case.constant(channels)])])
            geometry = {"pads": [0, 1, 0, 0], "channels_last": 1}
            x = case.op("Conv", [x, case.constant(filters, channels, 1, 1)], geometry)
            case.check(case.op("Sigmoid", [x]), "conv_f32")


def transposed():
    for height, width, channels, filters in [(1, 1, 40, 9), (1, 3, 40, 9), (3, 3, 22, 30)]:
        case = Case()
        factors = [case.input(1, channels, height, width), case.constant(channels, filters, 3, 3)]
        case.check(case.op("ConvTranspose", factors, {"strides": [2, 2], "pads": [1, 0, 1, 1]}), "conv_f32")


def halves():
    for rows, depth, columns in [ONE_ROW[1], FEW_ROWS[2], *MANY_ROWS[:2]]:
        case = Case()
        factors = [case.input(rows, depth, dtype=np.float16), case.constant(depth, columns, dtype=np.float16)]
        case.check(case.op("MatMul", factors), "matmul_f16", tolerance=3e-3, precision="f16")
    for sizes in CONVOLUTIONS[1:3]:
        case = Case()
        x, _ = convolve(case, *sizes, x={"dtype": np.float16}, w={"dtype": np.float16})
        case.check(x, "conv_f16", tolerance=3e-3, precision="f16")


def quantised():
    def bytes_of(scale, zero_point, rounding):
        return {"dtype": np.int8, "quantization": Quantization(scale, zero_point, rounding=rounding)}

    def weights_of(case, channels, axis):
        return {"dtype": np.uint8, "quantization": Quantization(case.scales(channels) / 100, 120, axis)}

    def with_epilogue(case, x, shape, scale, rounding):
        x = case.op("Relu", [x], **bytes_of(scale, -60, rounding))
        addend = case.input(*shape, **bytes_of(scale / 2, 9, rounding))
        x = case.op("Add", [x, addend], **bytes_of(1.3 * scale, -40, rounding))
        x = case.op("Relu", [x], **bytes_of(1.3 * scale, -40, rounding))
        return case.op("Softplus", [x], dtype=np.uint8, quantization=Quantization(scale, 3))

    for index, (rows, depth, columns) in enumerate(SIZES):
        case, rounding, scale = Case(), ["onnx", "tflite"][index % 2], depth**0.5 / 50
        factors = [
            case.input(rows, depth, **bytes_of(0.03, 5, rounding)),
            case.constant(depth, columns, **weights_of(case, columns, 1)),
        ]
        x = case.op("MatMul", factors, **bytes_of(scale, -60, rounding))
        case.check(with_epilogue(case, x, (rows, columns), scale, rounding), "matmul_i8", tolerance=0)

    for channels, filters, size, groups, last in CONVOLUTIONS:
        case, scale = Case(), (channels / groups) ** 0.5 / 16
        types = {"x": bytes_of(0.03, 5, "tflite"), "w": weights_of(case, filters, 0)}
        x, shape = convolve(
            case, channels, filters, size, groups, last, **types, **bytes_of(scale, -60, "tflite")
        )
        kernel = "depthwise_i8" if groups == filters else "conv_i8"
        case.check(with_epilogue(case, x, shape, scale, "tflite"), kernel, tolerance=0)

    # Sums that a float can't hold, of the largest odd products.
    for rows, columns in [(1, 70), (4, 70), (50, 50)]:
        case = Case()
        factors = [
            case.given(np.full((rows, 601), 255, np.uint8)),
            case.given(np.full((601, columns), 255, np.uint8)),
        ]
        case.check(case.op("MatMulInteger", factors), "matmul_i8", tolerance=0)


def dynamic():
    """What ONNX Runtime's dynamic quantisation writes."""

    def dequantize(case, x, *by_channel):
        scales = case.op(
            "Mul", [case.given(np.array(0.01, np.float32)), case.net.constant(case.scales(*by_channel))]
        )
        x = case.op("Mul", [case.op("Cast", [x], {"to": 1}), scales])
        return case.op("Relu", [case.op("Add", [x, case.constant(*by_channel)])])

    for rows, depth, columns in [ONE_ROW[1], FEW_ROWS[2], MANY_ROWS[0]]:
        case = Case()
        factors = [case.input(rows, depth, dtype=np.uint8), case.constant(depth, columns, dtype=np.int8)]
        zero_points = [case.input(dtype=np.uint8), case.constant(columns, dtype=np.int8)]
        case.check(dequantize(case, case.op("MatMulInteger", factors + zero_points), columns), "matmul_i8")

    for channels, filters, size, groups, _ in CONVOLUTIONS:
        case = Case()
        types = {"x": {"dtype": np.uint8}, "w": {"dtype": np.uint8}}
        zero_points = [case.input(dtype=np.uint8), case.constant(dtype=np.uint8)]
        x, _ = convolve(case, channels, filters, size, groups, 0, "ConvInteger", zero_points, **types)
        case.check(dequantize(case, x, filters, 1, 1), "depthwise_i8" if groups == filters else "conv_i8")


def codes(dtypes):
    bits = ml_dtypes.iinfo(dtypes[0]).bits

    def weights(case, dtype, depth, columns, block, depth_axis):
        shape, blocks = [depth, columns], [-(-depth // block), columns] if block else [columns]
        if depth_axis == 1:
            shape, blocks = shape[::-1], blocks[::-1]
        zero_points = np.int32(case.values(blocks, dtype))
        axis = depth_axis if block else 1 - depth_axis
        return case.constant(
            *shape, dtype=dtype, quantization=Quantization(case.scales(*blocks), zero_points, axis, block)
        )

    for index, (rows, depth, columns) in enumerate(SIZES):
        case, transposes = Case(), index // 2 % 2
        table = weights(case, dtypes[index % 2], depth, columns, [32, 16, 0, 24, 128][index % 5], transposes)
        x = case.op("MatMul", [case.input(rows, depth), table], {"transpose_b": transposes})
        case.check(case.op("Add", [x, case.input(rows, columns)]), f"matmul_q{bits}")

    for dtype in dtypes:
        case = Case()
        indices = case.given(np.int64([[0, 31, 32], [-1, 69, -70]]))
        case.check(
            case.op("Gather", [weights(case, dtype, 45, 70, 16, 1), indices]), f"gather_q{bits}", tolerance=0
        )


FAMILIES = {
    "floats": floats,
    "prologues": prologues,
    "transposed": transposed,
    "halves": halves,
    "quantised": quantised,
    "dynamic": dynamic,
    "4 bits": lambda: codes([ml_dtypes.uint4, ml_dtypes.int4]),
    "8 bits": lambda: codes([np.uint8, np.int8]),
}

if __name__ == "__main__":
    for family in sys.argv[1:] or FAMILIES:
        FAMILIES[family]()
