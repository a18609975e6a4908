"""Checks against onnx 1.24: its node cases, and its decoders. Pytest runs this file only when it is named."""

import re
import warnings
from collections import Counter

import marquet
import numpy as np
import onnx
import pytest
from marquet import onnx_backend
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from onnx_models import integers, one_node, run
from onnx_suite import TRIES_TO_DIFFER, assert_matches

if not onnx.__version__.startswith("1.24."):
    raise RuntimeError(f"these cases need onnx 1.24, not {onnx.__version__}")
with warnings.catch_warnings(action="ignore"):
    CASES = load_model_tests(kind="node")

# Patterns for the names of cases that don't pass, with their counts. docs/onnx.md gives the reasons.
REFUSED = {
    "image_decoder": 9,
    "adagrad|adam|momentum|nesterov_momentum": 7,
}
DIFFERING = {
    "bernoulli|training_dropout(_default)?(_mask)?$": 10,
    "dft_inverse(_opset19)?$": 2,
    "cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?$": 24,
    "attention_.*qk_matmul_softcap$": 2,
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": 1,
    "logsoftmax_small_log_probability_(?!float16).*expanded(_ver18)?$": 12,
}
DIFFERING_ON_REFERENCE = {
    "logsoftmax_small_log_probability_float16.*expanded(_ver18)?$|attention_4d_causal_fp16_expanded": 7,
}


def pattern_for(case, patterns):
    return next((pattern for pattern in patterns if re.match(f"test_({pattern})", case.name)), None)


def value_of(item):
    if isinstance(item, list):
        return [value_of(part) for part in item]
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return None if item is None else np.asarray(item)


def run_case(case, backend):
    prepared = onnx_backend.prepare(case.model, backends=[backend])
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        results = prepared.run(value_of(list(inputs)))
        for actual, expected in zip(results, value_of(list(outputs)), strict=True):
            if expected is None:
                assert actual is None
            elif isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16":
                # The suite's runner allows these two steps.
                assert actual.dtype == expected.dtype
                assert_matches(np.float32(actual), np.float32(expected), max(case.rtol, 2**-6), case.atol)
            else:
                assert_matches(actual, expected, case.rtol, case.atol)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, backend):
    if pattern_for(case, REFUSED):
        with pytest.raises(marquet.Unsupported):
            run_case(case, backend)
    elif pattern_for(case, DIFFERING | ({} if backend == "cpu" else DIFFERING_ON_REFERENCE)):
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            [run_case(case, backend) for _ in range(TRIES_TO_DIFFER)]
    else:
        run_case(case, backend)


def test_the_exceptions_are_counted():
    exceptions = REFUSED | DIFFERING | DIFFERING_ON_REFERENCE
    assert Counter(pattern_for(case, exceptions) for case in CASES) == {None: 2154, **exceptions}


# The elements and bytes of a block. The cases cover few of the formats.
BLOCKS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_block_format(name):
    elements, size = BLOCKS[name]
    proto, feeds = one_node(
        "DequantizePacked",
        [integers(np.uint8, 2000 * size)],
        opset=29,
        format=f"gguf:{name}",
        shape=[2000, elements],
    )
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_array_equal(run(proto, feeds), expected, strict=True)
