"""Each form of opencl's products agrees with `reference`. opencl_products.py has the cases."""

import re

import marquet
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, i64, integers, load, model, node, normal, peer_session
from opencl_products import FAMILIES
from posed_gpu import launches_in, run_posed
from test_block_products import n_bits
from test_weight_memory import KINDS, memory_in_files, stack

ONE_ROW, DIRECT, STAGED, LARGE_STAGED = (1, False), (4, False), (4, True), (8, True)


def forms_in(told):
    """The rows of a work-item, and whether the kernel is the staged one, which fixes its work-group."""
    return {
        (int(rows[1]), "fixed_group" in launch.options)
        for launch in launches_in(told)
        if (rows := re.search(r"ITEM_ROWS=(\d+)", launch.options))
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_the_devices_own_forms(family):
    FAMILIES[family]()


def simulate(folder, family, **device):
    return forms_in(run_posed(folder, "opencl_products.py", family, simulated=True, **device))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpus_forms(tmp_path, family):
    staged = STAGED if family in ["quantised", "dynamic"] else LARGE_STAGED
    assert simulate(tmp_path, family, units=1, discrete=True) == {ONE_ROW, DIRECT, staged}


def test_a_gpu_whose_kernels_allow_only_small_work_groups(tmp_path):
    assert simulate(tmp_path, "prologues", units=4, discrete=True, group=32) == {ONE_ROW, DIRECT}


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("depth", [96, 70])
def test_onnx_runtimes_blocks_with_scales_of_any_sign(depth, zero_points):
    product, constants = n_bits("y", "x", depth, 40, zero_points=zero_points, level=0)
    constants["y_scales"][3, 1] = 0
    feeds = {"x": normal(3, depth)}
    proto = model([product], feeds, "y", constants)
    loaded = load(proto, backends=["opencl"])
    assert loaded.explain()["nodes"][0]["kernel"] == "matmul_q4"
    assert_close(loaded.run(feeds)["y"], peer_session(proto).run(None, feeds)[0])


def test_equal_codes_keep_their_own_scales():
    net = marquet.Builder()
    x, codes = net.input("x", np.float32, (1, 8)), integers(np.int8, 8, 5)
    for name, scale in [("y", 1), ("z", 3)]:
        net.output(name, net.op("MatMul", [x, net.constant(codes, marquet.Quantization(scale))]))
    results = marquet.load(net, backends=["opencl"]).run({"x": np.ones((1, 8), np.float32)})
    assert (results["y"] == codes.sum(0)).all() and (results["z"] == 3 * codes.sum(0)).all()


def test_an_index_outside_a_table_in_blocks_is_the_callers_fault():
    gather = node("com.microsoft.GatherBlockQuantized", "codes ids scales", "y", block_size=16)
    constants = {"codes": integers(np.uint8, 5, 16), "scales": normal(5, 2)}
    loaded = load(model([gather], {"ids": i64(0, 0)}, "y", constants), backends=["opencl"])
    with pytest.raises(marquet.InvalidInput, match="an index is outside an axis of size 5"):
        loaded.run({"ids": i64(4, 5)})


def test_weights_of_4_bits_are_never_spread_to_bytes(tmp_path):
    layer, input_of, _ = KINDS["MatMulNBits"]
    small, large = tmp_path / "small.onnx", tmp_path / "large.onnx"
    onnx.save(stack(layer, 64, 2, input_of(64)), small)
    onnx.save(stack(layer, 1024, 24, input_of(1024)), large)
    # The file, the codes with positive scales, the scales and zero points as plugins get them, and the
    # device's packing come to 3.25 files. Codes in bytes would add 0.8 or 1.6.
    assert max(memory_in_files(small, large, "opencl")) < 3.7
