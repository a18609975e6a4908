"""Small graphs on which other engines have gone wrong, on every backend and instruction set."""

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import Fed, assert_close, f32, i64, info, load, model, node, normal, one_node, run


def ramp(start, *shape):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_concat_resize_concat(load_options, axis):
    a, b = ramp(0, 1, 3, 4, 5), ramp(100, 1, 3, 4, 5)
    resized = np.concatenate([a, b], axis).repeat(2, 2).repeat(2, 3)
    feeds = {"a": a, "b": b, "c": ramp(1000, *resized.shape)}
    nodes = [
        *(node("Neg", name, f"minus_{name}") for name in feeds),
        node("Concat", "minus_a minus_b", "joined", axis=axis),
        node("Resize", "joined _ scales", "resized"),
        node("Concat", "resized minus_c", "all", axis=axis),
        node("Neg", "all", "y"),
    ]
    outputs = run(model(nodes, feeds, "y", {"scales": f32(1, 1, 2, 2)}), feeds, **load_options)
    assert_close(outputs, [np.concatenate([resized, feeds["c"]], axis)], 0)


def test_an_input_or_a_constant_as_an_output_is_written_on_every_run(load_options):
    loaded = load(
        model([node("Add", "c c", "sum")], {"x": f32(0, 0)}, "x sum c", {"c": f32(1, 2)}), **load_options
    )
    for step in range(3):
        buffers = {name: f32(-1, -1) for name in ("x", "sum", "c")}
        loaded.run({"x": f32(step, 7)}, out=buffers)
        assert_close(list(buffers.values()), [f32(step, 7), f32(2, 4), f32(1, 2)], 0)


def test_a_convolution_keeps_its_negative_values_beside_its_relu(load_options):
    x = ramp(-30, 1, 4, 4, 4)
    nodes = [node("Conv", "x w", "conv"), node("Relu", "conv", "relu")]
    proto = model(nodes, {"x": x}, "conv relu", {"w": 2 * np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1)})
    assert_close(run(proto, {"x": x}, **load_options), [2 * x, np.maximum(2 * x, 0)], 0)


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize(("pool", "expected"), [("MaxPool", 0), ("AveragePool", -0.25)])
def test_explicit_padding_takes_part_in_a_pool(load_options, channels, pool, expected):
    x = np.full((1, channels, 2, 2), -1, np.float32)
    nodes = [node("Pad", "x pads", "padded"), node(pool, "padded", "y", kernel_shape=[2, 2], strides=[2, 2])]
    proto = model(nodes, {"x": x}, "y", {"pads": i64(0, 0, 1, 1, 0, 0, 1, 1)})
    assert_close(run(proto, {"x": x}, **load_options), [np.full_like(x, expected)], 0)


@pytest.mark.parametrize("leading", [(1, 1), (1, 16, 1)])
def test_a_ceil_mode_window_does_not_count_what_lies_past_the_padding(load_options, leading):
    x, window = np.tile(f32(1, 2, 3, 4, 5), (*leading, 1)), [*leading[2:], 2]
    pool = one_node("AveragePool", [x], kernel_shape=window, strides=window, ceil_mode=1, count_include_pad=1)
    assert_close(run(*pool, **load_options), [np.tile(f32(1.5, 3.5, 5), (*leading, 1))], 0)


def test_a_quantised_concat_rescales(load_options):
    feeds = {"a": np.uint8([8]), "b": np.uint8([8])}
    nodes = [
        node("DequantizeLinear", "a half zero", "real_a"),
        node("DequantizeLinear", "b quarter zero", "real_b"),
        node("Concat", "real_a real_b", "joined", axis=0),
        node("QuantizeLinear", "joined half zero", "y"),
    ]
    constants = {"half": np.float32(0.5), "quarter": np.float32(0.25), "zero": np.uint8(0)}
    assert_close(run(model(nodes, feeds, "y", constants), feeds, **load_options), [np.uint8([8, 4])])


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("weight", [127, -128])
@pytest.mark.parametrize("mark", [np.asarray, Fed])
def test_an_integer_product_does_not_saturate(load_options, rows, weight, mark):
    product = one_node(
        "MatMulInteger", [np.full((rows, 64), 255, np.uint8), mark(np.full((64, 16), weight, np.int8))]
    )
    assert_close(run(*product, **load_options), [np.full((rows, 16), 64 * 255 * weight, np.int32)])


def test_no_detections_flow_on_and_the_next_run_is_right(load_options):
    boxes = ramp(1, 5, 4)
    nodes = [
        node("NonZero", "kept", "places"),
        node("Squeeze", "places first", "rows"),
        node("Gather", "boxes rows", "picked"),
        node("Concat", "picked picked", "twice", axis=0),
        node("ReduceSum", "twice first", "sum", keepdims=0),
        node("ReduceMax", "twice first", "max", keepdims=0),
    ]
    loaded = load(
        model(nodes, {"kept": np.zeros(5, bool)}, "twice sum max", {"boxes": boxes, "first": i64(0)}),
        **load_options,
    )
    for kept in ([0, 0, 0, 0, 0], [1, 0, 1, 1, 0], [0, 0, 0, 0, 0]):
        twice = np.tile(boxes[np.bool_(kept)], (2, 1))
        outputs = loaded.run({"kept": np.bool_(kept)})
        for actual, expected in zip(
            outputs.values(), [twice, twice.sum(0), twice.max(0, initial=-np.inf)], strict=True
        ):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_an_empty_batch_passes_through_layers(load_options):
    nodes = [
        node("Conv", "x w", "conv"),
        node("GlobalAveragePool", "conv", "mean"),
        node("Softmax", "mean", "y", axis=1),
    ]
    inputs = [info("x", normal(1, 3, 4, 4), open_sizes=True)]
    loaded = load(model(nodes, inputs, "y", {"w": np.zeros((8, 3, 3, 3), np.float32)}), **load_options)
    for batch in (0, 3):
        assert_close(
            loaded.run({"x": normal(batch, 3, 4, 4)})["y"], np.full((batch, 8, 1, 1), 1 / 8, np.float32)
        )


def test_greater_of_a_tensor_and_a_scalar(load_options):
    x = ramp(-9, 1, 2, 3, 4)
    assert_close(run(*one_node("Greater", [x, np.float32(2)]), **load_options), [x > 2])


@pytest.mark.parametrize("scores", [(), (1, 1, 9), (3, 1, 2)])
def test_open_shapes_are_checked_before_a_data_dependent_operator_runs(load_options, scores):
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("boxes", "scores")]
    nodes = [node("NonMaxSuppression", "boxes scores most", "y")]
    loaded = load(model(nodes, inputs, "y", {"most": i64(9)}), **load_options)
    boxes = f32([[0, 0, 1, 1], [2, 2, 3, 3]])
    with pytest.raises(marquet.InvalidInput, match='NonMaxSuppression "y": input "scores"'):
        loaded.run({"boxes": boxes, "scores": np.ones(scores, np.float32)})
    assert_close(loaded.run({"boxes": boxes, "scores": f32([[1, 2]])})["y"], i64([0, 0, 1], [0, 0, 0]))


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_equal_classes_get_equal_scores(cpu_options, threads):
    """With large logits, as in onnx's own sample networks, a softmax magnifies any difference in rounding."""
    builder = marquet.Builder()
    random = np.random.default_rng(0)
    weights = np.repeat(random.standard_normal((1024, 1), np.float32), 1000, axis=1)
    x = builder.input("x", np.float32, (1, 1024))
    builder.output("y", builder.op("Softmax", [builder.op("MatMul", [x, builder.constant(weights)])]))
    model = marquet.load(builder, threads=threads, **cpu_options)
    scores = model.run({"x": 1e9 * random.standard_normal((1, 1024), np.float32)})["y"]
    np.testing.assert_allclose(scores, np.full((1, 1000), 1e-3), rtol=1e-5)
