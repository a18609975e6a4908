"""float32 weights that 16 bits can hold are packed so, and no bit of any weight is lost."""

import marquet
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_models import assert_close, generator, info, model, node, normal

KINDS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def product(weights, options, transposed=False):
    nodes = [node("Gemm", "x w", "y", transB=int(transposed))]
    stored = np.ascontiguousarray(weights.T if transposed else weights)
    proto = model(nodes, [info("x", weights, open_sizes=True)], "y", {"w": stored})
    return marquet.load(proto.SerializeToString(), **options), stored


def kernel_of(loaded, x):
    return loaded.explain({"x": x.shape})["nodes"][0]["kernel"]


def every_number(dtype):
    """The finite ones, but for those that are subnormal in float32, which products take as 0."""
    numbers = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
    usable = np.isfinite(numbers) & (np.abs(numbers) >= np.finfo(np.float32).tiny)
    return generator().permutation(np.where(usable, numbers, np.float32(-0.0))).reshape(256, 256)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("transposed", [False, True])
def test_every_number_of_16_bits_is_multiplied_and_restored_exactly(kind, transposed, cpu_options):
    weights = every_number(KINDS[kind])
    loaded, stored = product(weights, cpu_options, transposed)
    rows = np.eye(256, dtype=np.float32)
    for count in (256, 7, 1):
        assert_array_equal(loaded.run({"x": rows[:count]})["y"], weights[:count])
    assert kernel_of(loaded, rows).startswith(f"matmul_{kind}_weights")
    assert loaded.run({"x": rows}, outputs=["w"])["w"].tobytes() == stored.tobytes()


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        ("f16", 1 + 2**-11),
        ("f16", 2**-25),
        ("f16", 2**-15 + 2**-25),
        ("f16", 2**16),
        ("f16", np.inf),
        ("bf16", 1 + 2**-8),
        ("bf16", np.nan),
    ],
)
def test_one_weight_that_needs_more_bits_keeps_all_in_float32(kind, number, cpu_options):
    weights = every_number(KINDS[kind])[:, np.r_[:256, :3]]
    weights[-1, -1] = number
    loaded, _ = product(weights, cpu_options)
    last = np.eye(256, dtype=np.float32)[-1:]
    assert_array_equal(loaded.run({"x": last})["y"], weights[-1:])
    assert kernel_of(loaded, last).startswith("matmul_f32")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("depth", "columns"), [(1100, 67), (300, 263), (70001, 1)])
def test_panels_at_the_edges_for_any_number_of_rows(kind, depth, columns, cpu_options):
    weights = normal(depth, columns).astype(KINDS[kind]).astype(np.float32)
    loaded, _ = product(weights, cpu_options)
    for rows in (1, 5, 47, 48, 131):
        x = normal(rows, depth)
        assert_close(loaded.run({"x": x})["y"], (x.astype(np.float64) @ weights).astype(np.float32))
