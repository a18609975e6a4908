"""opencl's reductions, fused groups, attention and float16 tensors, in their forms for CPUs and for GPUs."""

import language_models
import marquet
import numpy as np
import opencl_rows
import pytest
from posed_gpu import launches_in, run_posed


@pytest.fixture(autouse=True)
def one_build_for_all_groups(monkeypatch):
    """PoCL would compile each program again for each size of work-group."""
    monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")


@pytest.mark.parametrize("family", opencl_rows.FAMILIES)
def test_the_default_device_agrees_with_reference(family):
    opencl_rows.FAMILIES[family]()


def test_the_forms_for_gpus_agree_with_reference(tmp_path):
    told = run_posed(tmp_path, "opencl_rows.py", units=2, discrete=True)
    kernels = told.rpartition("<kernels>")[2].split()
    assert {"row_parts_f32", "attention_f32", "attention_token_f32", "attention_parts_f32"} <= set(kernels)

    told = run_posed(tmp_path, "opencl_rows.py", "rows", "copies", units=40, discrete=False, group=32)
    assert max(launch.group for launch in launches_in(told)) == 32


DECODERS = {
    "GroupQueryAttention": language_models.builder_style,
    "float16 caches that grow": lambda: language_models.optimum_style(halves=True),
    "TensorScatter": lambda: language_models.slotted(16),
}


@pytest.mark.parametrize("precision, tolerance", [("f32", 1e-5), ("f16", 5e-3)])
@pytest.mark.parametrize("style", DECODERS)
def test_a_decoder_needs_no_other_backend(style, precision, tolerance):
    source = DECODERS[style]().SerializeToString()
    decoder = marquet.load(source, backends=["opencl"], precision=precision).decoder()
    reference = marquet.load(source, backends=["reference"]).decoder()
    for tokens in [range(3, 13), [4], [9, 1]]:
        expected = reference.feed(tokens)
        np.testing.assert_allclose(
            decoder.feed(tokens), expected, rtol=0, atol=tolerance * np.abs(expected).max()
        )


def test_float16_is_opt_in_and_halves_the_memory_between_layers():
    case = opencl_rows.Case()
    x = case.op("Conv", [case.input(1, 3, 20, 20), case.constant(16, 3, 3, 3)])
    branch = case.op("Conv", [case.op("Sigmoid", [x]), case.constant(16, 16, 1, 1)])
    x = case.op(
        "MaxPool",
        [case.op("Concat", [x, case.op("Add", [branch, x])], {"axis": 1})],
        {"kernel_shape": [2, 2]},
    )
    y = case.op("Conv", [x, case.constant(2, 32, 3, 3)])
    full = case.agrees(y)
    half = case.agrees(precision="f16", tolerance=2e-3)
    assert opencl_rows.halves_among(full) == []
    assert opencl_rows.halves_among(half) == ["Concat", "MaxPool", "Sigmoid"]
