"""An initialiser that is listed among the inputs is a constant until a run feeds it."""

import marquet
import numpy as np
import onnx
import pytest
from command_line import npy
from onnx_models import assert_agrees, f32, i64, info, integers, load, model, node, normal


def dense_layer(side, ir_version=10):
    constants = {"w": normal(side, side), "temperature": np.float32(2)}
    nodes = [node("MatMul", "x w", "m"), node("Div", "m temperature", "y")]
    x = normal(2, side)
    return model(nodes, {"x": x} | constants, "y", constants, 8, ir_version=ir_version), x, constants["w"]


@pytest.mark.parametrize("side", [4, 300])
def test_any_set_of_them_can_be_fed_in_any_order(side):
    proto, x, _ = dense_layer(side)
    half, other = np.array(0.5, np.float32), normal(side, side)
    extras = [{}, {"temperature": half}, {"w": other}, {"w": -other}, {"w": other, "temperature": half}, {}]
    assert_agrees(proto, *({"x": x} | extra for extra in extras))


@pytest.mark.parametrize("ir_version", [3, 10])
def test_those_that_are_not_fed_stay_packed_weights(ir_version):
    proto, x, w = dense_layer(40, ir_version)
    loaded = load(proto)
    assert [tensor.name for tensor in loaded.inputs] == ["x"]
    assert [(t.name, t.shape) for t in loaded.overridable_inputs] == [("w", (40, 40)), ("temperature", ())]

    def product_kernel(feeds):
        return next(step["kernel"] for step in loaded.profile(feeds) if step["op"] == "MatMul")

    assert product_kernel({"x": x}).startswith("matmul_f32")
    assert product_kernel({"x": x, "temperature": 0.5}).startswith("matmul_f32")
    assert not product_kernel({"x": x, "w": w}).startswith("matmul_f32")
    found = loaded.run({"x": x, "w": np.eye(40, dtype=np.float32), "temperature": 4}, outputs=["m", "y"])
    np.testing.assert_array_equal(found["m"], x)
    np.testing.assert_array_equal(found["y"], x / 4)


def test_one_may_decide_a_shape_or_have_another_size():
    x, shape = normal(12), i64(3, 4)
    inputs = [info("x", x), info("shape", shape, open_sizes=True)]
    proto = model([node("Reshape", "x shape", "y")], inputs, "y", {"shape": shape})
    assert_agrees(proto, {"x": x}, {"x": x, "shape": i64(2, 3, 2)}, {"x": x, "shape": i64(6, 2)}, {"x": x})


def test_one_that_its_operator_needs_as_a_constant_can_be_fed_too():
    x, scales = normal(2, 32), abs(normal(4))
    constants = {"b": integers(np.uint8, 4, 1, 16), "scales": scales}
    product = node("com.microsoft.MatMulNBits", "x b scales", "y", K=32, N=4, bits=4, block_size=32)
    proto = model([product], {"x": x} | constants, "y", constants)
    extras = [
        {"scales": 2 * scales},
        {"scales": 2 * scales},
        {"scales": 3 * scales},
        {"b": ~constants["b"]},
        {},
    ]
    assert_agrees(proto, *({"x": x} | extra for extra in extras))


def test_one_reaches_a_body_and_an_output():
    step, go = f32(1, 2), np.array(True)
    branch = onnx.helper.make_graph([node("Neg", "step", "z")], "branch", [], [info("z", step)])
    nodes = [node("If", "go", "y", then_branch=branch, else_branch=branch)]
    proto = model(nodes, {"go": go, "step": step}, "y step", {"go": go, "step": step})
    assert_agrees(proto, {}, {"step": f32(5, 6)}, {"go": np.array(False)})


def test_a_bad_value_is_named():
    proto, x, w = dense_layer(4)
    loaded = load(proto)
    for bad in (w[:2], w.astype(np.float64)):
        with pytest.raises(marquet.InvalidInput, match='input "w" takes'):
            loaded.run({"x": x, "w": bad})


def test_feeding_needs_no_file(tmp_path):
    proto, x, w = dense_layer(20)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    loaded = marquet.load(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.unlink()
    np.testing.assert_allclose(loaded.run({"x": x, "temperature": 1})["y"], x @ w, atol=1e-5)


def test_the_program_feeds_one_by_name(cli):
    proto, x, w = dense_layer(4)
    cli.model(proto)
    files = ["-i", cli.write("x.npy", npy(x)), "-i", "temperature=" + cli.write("t.txt", "0.25")]
    np.testing.assert_allclose(cli.result(*files), 4 * x @ w, atol=1e-5)
    listed = cli.json("inspect", "model.onnx")["overridable_inputs"]
    assert [tensor["name"] for tensor in listed] == ["w", "temperature"]
