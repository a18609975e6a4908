"""Known answers, for the trials in which Arm NN plainly departs from its own definitions."""

import re

import marquet
import numpy as np
from armnn_trials import Result, arrays_of


def local_normalization(x, size, axes):
    radius = int(size) // 2
    padded = np.pad(x * x, [(radius * (axis in axes),) * 2 for axis in range(4)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, [2 * radius + 1] * len(axes), axes)
    return x / (2 + 0.3 * windows.reshape(*x.shape, -1).sum(-1)) ** 0.75


def to_batch(x):
    return np.pad(x, [(0, 0), (0, 0), (2, 1)]).reshape(2, 2, 3, 3).transpose(3, 0, 1, 2)


def to_space(x):
    return x.reshape(3, 2, 2, 3).transpose(1, 2, 3, 0).reshape(2, 2, 9)[..., 2:-1]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# By a pattern of the trial's name. Each function takes the input's real numbers, and the pattern's groups.
BUGS = {
    # CpuRef takes any input for NCHW.
    r"within (\d) \w+ NHWC": lambda x, size: local_normalization(x, size, (1, 2)),
    # It writes the result in the input's quantisation.
    r"rescaling across \w+ (\w+)": lambda x, layout: local_normalization(x, 3, (layout.index("C"),)),
    # With one spatial axis, it indexes as if the channels came last.
    r"space to batch in 1d \w+ NCHW": to_batch,
    r"batch to space in 1d \w+ NCHW": to_space,
    # It leaves the shared part of the second window unwritten.
    r"trap: overlapping windows": lambda x: x[:2] + x[1:3],
}
# Arm NN's files say Sigmoid for SoftReLu, and those of 20.08 have no axis for Softmax.
SOFT_RELU_IN_FILES = {r"activation 5 .*": lambda x: 1 / (1 + np.exp(-x))}
SOFTMAX_IN_OLD_FILES = {r"softmax 1 .*": lambda x: softmax(0.5 * x)}


def answered(result, file, function, groups):
    model = marquet.load(file.content)
    given, x = model.inputs[0], arrays_of(model, file)["in0"].astype(np.float64)
    y = function((x - given.zero_point) * given.scale if given.scale else x, *groups).ravel()
    if result.description[2]:
        scale, zero = map(float, result.description[2].split())
        y = np.clip(
            np.round(y / scale + zero), np.iinfo(result.values.dtype).min, np.iinfo(result.values.dtype).max
        )
    return Result(result.description, y.astype(result.values.dtype))


def corrected(printout, answers):
    """A peer's tensors, with these answers in place of its own."""
    tensors = dict(printout.tensors)
    for name, file in printout.files.items():
        for pattern, function in answers.items():
            if match := re.fullmatch(pattern, name):
                tensors[name] = answered(tensors[name], file, function, match.groups())
    return tensors
