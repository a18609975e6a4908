"""Evaluates a random float network in float64, with a running bound on each element's error in float32.

Each node adds its own rounding, relative to the terms that it sums, to what its inputs' errors can do. So
an element that is small beside the others of its tensor has a small bound, unless its terms cancelled.
"""

from typing import NamedTuple

import numpy as np
from exact_functions import FUNCTIONS, ROUNDING, UNDERFLOW
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

# A Winograd convolution's error, as a share of sum(|weights|) times the largest input in its window.
WINOGRAD_SHARE = 1e-4


class Bounded(NamedTuple):
    value: np.ndarray
    error: np.ndarray

    @property
    def size(self):
        """The largest that the magnitude may be."""
        return np.abs(self.value) + self.error


def rounded(value, error, size, terms=1):
    """Adds the rounding of a sum of `terms` terms whose magnitudes add up to `size`, taken in any order.

    Roundings have random signs, so they grow as the root of their number. The factors leave room for the
    unluckiest of millions of elements, and for constants that were folded together.
    """
    return Bounded(value, error + ROUNDING * (4 + 2 * terms**0.5) * size + UNDERFLOW * terms)


def windows(x, kernel_shape, pads=(0,), strides=(1, 1), dilations=(1, 1), fill=0.0):
    """N x C x H x W x height x width, for square windows and even padding."""
    padded = np.pad(x, [(0, 0)] * 2 + [(pads[0], pads[0])] * 2, constant_values=fill)
    reach = (kernel_shape[0] - 1) * dilations[0] + 1
    view = sliding_window_view(padded, (reach, reach), (2, 3))
    return view[:, :, :: strides[0], :: strides[0], :: dilations[0], :: dilations[0]]


def weighted_sum(apply, x, weights, terms):
    """The weights are random, so the errors that they carry add up as squares."""
    carried = np.sqrt(apply(x.error**2, weights**2))
    return rounded(apply(x.value, weights), carried, apply(x.size, np.abs(weights)), terms)


def conv(x, weights, bias, group, winograd=False, **geometry):
    def patches(image):
        taps = windows(image, weights.value.shape[2:], **geometry)
        n, _, height, width = taps.shape[:4]
        return taps.transpose(0, 2, 3, 1, 4, 5).reshape(n, height, width, group, -1)

    def apply(image, filters):
        rows = patches(image)
        sums = rows.reshape(-1, *rows.shape[3:]).swapaxes(0, 1) @ filters.reshape(group, -1, rows.shape[4]).mT
        return np.moveaxis(sums.swapaxes(0, 1).reshape(*rows.shape[:3], -1), 3, 1)

    terms = weights.value[0].size
    y = weighted_sum(apply, x, weights.value, terms)
    error = y.error
    if winograd:
        largest = np.moveaxis(patches(x.size).max(axis=4), 3, 1).repeat(len(weights.value) // group, axis=1)
        error = error + WINOGRAD_SHARE * largest * weights.size.sum(axis=(1, 2, 3))[:, None, None]
    return rounded(y.value + bias.value[:, None, None], error, bias.size[:, None, None], terms)


def matmul(a, b):
    terms = a.value.shape[-1]
    if not b.error.any():
        return weighted_sum(np.matmul, a, b.value, terms)
    return rounded(a.value @ b.value, a.error @ b.size + a.size @ b.error, a.size @ b.size, terms)


def add(a, b):
    return rounded(a.value + b.value, a.error + b.error, a.size + b.size)


def multiply(a, b):
    return rounded(a.value * b.value, a.error * b.size + a.size * b.error, a.size * b.size)


def negate(x):
    return Bounded(-x.value, x.error)


def rising(apply, *operands):
    """For an exact function that never falls where an operand rises."""
    value = apply(*(x.value for x in operands))
    low, high = (apply(*(x.value + sign * x.error for x in operands)) for sign in (-1, 1))
    return Bounded(value, np.maximum(value - low, high - value))


def mean(apply, x, terms):
    """For a linear function whose weights are not negative."""
    return rounded(apply(x.value), apply(x.error), apply(x.size), terms)


def average_pool(x, **geometry):
    counts = windows(np.ones_like(x.value), **geometry).sum(axis=(4, 5))
    return mean(lambda image: windows(image, **geometry).sum(axis=(4, 5)) / counts, x, counts.max())


def resize(x, _, scales, mode):
    assert list(scales.value) == [1, 1, 2, 2]

    def double(image):
        for axis in (2, 3):
            places = np.arange(2 * image.shape[axis])
            neighbours = np.clip(places // 2 + places % 2 * 2 - 1, 0, image.shape[axis] - 1)
            near = image.take(places // 2, axis)
            image = near if mode == b"nearest" else 0.75 * near + 0.25 * image.take(neighbours, axis)
        return image

    return mean(double, x, 4)


def activate(function, x):
    value = function.exact(x.value)
    ends = [function.exact(x.value + sign * x.error) for sign in (-1, 1)]
    carried = np.maximum(*(np.abs(end - value) for end in ends))
    return rounded(value, carried + function.bound(x.value), np.abs(value) + carried)


def prelu(x, slope):
    below = multiply(rising(lambda value: np.minimum(value, 0), x), slope)
    return add(rising(lambda value: np.maximum(value, 0), x), below)


def batch_normalization(x, *parameters, terms=1):
    """After a convolution of `terms` products, the shift is folded into its bias and is one of the terms."""
    scale, bias, centre, variance = (Bounded(*(part[:, None, None] for part in p)) for p in parameters)
    factor = scale.value / np.sqrt(variance.value + 1e-5)
    y = multiply(add(x, negate(centre)), rounded(factor, 0, np.abs(factor)))
    y = rounded(*y, centre.size * np.abs(factor) + bias.size, terms) if terms > 1 else y
    return add(y, bias)


def layer_normalization(x, scale, epsilon):
    terms = x.value.shape[-1]

    def average(rows):
        return rows.mean(axis=-1, keepdims=True)

    centred = add(x, negate(mean(average, x, terms)))
    deviation = np.sqrt(average(centred.value**2) + epsilon)
    shift = rounded(deviation, np.sqrt(average(centred.error**2)), deviation, terms).error
    inverse = Bounded(1 / deviation, shift / deviation / np.maximum(deviation - shift, epsilon**0.5))
    return multiply(multiply(centred, inverse), scale)


def softmax(x, axis=-1):
    def shares(own, all_scores):
        return np.exp(np.minimum(own - np.logaddexp.reduce(all_scores, axis, keepdims=True), 0))

    gaps = x.value - x.value.max(axis, keepdims=True)
    error = x.error - 4 * ROUNDING * gaps
    value = shares(gaps, gaps)
    low, high = shares(gaps - error, gaps + error), shares(gaps + error, gaps - error)
    return rounded(value, np.maximum(value - low, high - value), 2 * high, x.value.shape[axis])


def cut(x, start, end, axis, step):
    return x[(slice(None),) * axis[0] + (slice(start[0], end[0], step[0]),)]


def depth_to_space(x, blocksize, mode):
    n, _, height, width = x.shape
    if mode == b"DCR":
        blocks = x.reshape(n, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, -1, height * blocksize, width * blocksize)


def space_to_depth(x, blocksize):
    n, channels, height, width = x.shape
    blocks = x.reshape(n, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, height // blocksize, width // blocksize)


# These move their first input's elements, and its errors with them.
MOVES = {
    "Slice": cut,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Pad": lambda x, pads, mode: np.pad(x, pads.reshape(2, -1).T, mode.decode()),
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
}

OPERATORS = {
    "Conv": conv,
    "MatMul": matmul,
    "Add": add,
    "Sub": lambda a, b: add(a, negate(b)),
    "Mul": multiply,
    "Max": lambda a, b: rising(np.maximum, a, b),
    "PRelu": prelu,
    "MaxPool": lambda x, **geometry: rising(
        lambda v: windows(v, fill=-np.inf, **geometry).max(axis=(4, 5)), x
    ),
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda x: mean(lambda v: v.mean(axis=(2, 3), keepdims=True), x, x.value[0, 0].size),
    "Resize": resize,
    "BatchNormalization": batch_normalization,
    "LayerNormalization": layer_normalization,
    "Softmax": softmax,
    "Shape": lambda x: given(np.array(x.value.shape)),
    "Concat": lambda *parts, axis: Bounded(
        *(np.concatenate(side, axis) for side in zip(*parts, strict=True))
    ),
}


def given(array):
    return Bounded(np.float64(array) if array.dtype.kind == "f" else array, np.zeros(array.shape))


def evaluate_node(node, inputs, winograd_nodes, conv_terms):
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "Split":
        ends = np.cumsum(inputs[1].value)[:-1]
        return map(Bounded, *(np.split(side, ends, attributes["axis"]) for side in inputs[0]))
    if move := MOVES.get(node.op_type):
        return [
            Bounded(*(move(side, *(other.value for other in inputs[1:]), **attributes) for side in inputs[0]))
        ]
    if node.op_type in FUNCTIONS:
        return [activate(FUNCTIONS[node.op_type], *inputs)]
    if node.op_type == "Conv":
        attributes["winograd"] = node.name in winograd_nodes
        conv_terms[node.output[0]] = inputs[1].value[0].size
    if node.op_type == "BatchNormalization":
        attributes["terms"] = conv_terms[node.output[0]] = conv_terms.get(node.input[0], 1)
    return [OPERATORS[node.op_type](*inputs, **attributes)]


def evaluate(model, feeds, winograd_nodes=()):
    """The model's outputs, as Bounded."""
    values = {constant.name: given(numpy_helper.to_array(constant)) for constant in model.graph.initializer}
    values |= {"": None} | {name: given(array) for name, array in feeds.items()}
    conv_terms = {}
    for node in model.graph.node:
        results = evaluate_node(node, [values[name] for name in node.input], winograd_nodes, conv_terms)
        values.update(zip(node.output, results, strict=True))
    return [values[output.name] for output in model.graph.output]
