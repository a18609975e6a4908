"""Splits, concats and reshapes as views, and the memory plan."""

import marquet
import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


class Net(marquet.Builder):
    def conv(self, x, channels, size=1):
        weights = noise(channels, x.info.shape[1], size, size) / (4 * size)
        return self.op("Relu", [self.op("Conv", [x, self.constant(weights)], {"pads": [size // 2] * 4})])

    def concat(self, parts, axis=1):
        return self.op("Concat", parts, {"axis": axis})

    def pool(self, x):
        return self.op("MaxPool", [x], {"kernel_shape": [3, 3], "pads": [1] * 4})

    def affine(self, x):
        return self.op("Relu", [self.op("Mul", [x, self.constant(noise(x.info.shape[1], 1, 1))])])


def fire(net, x):
    squeezed = net.conv(x, 8)
    return net.pool(net.concat([net.conv(squeezed, 24), net.conv(squeezed, 24, 3)]))


def dense_block(net, x):
    features = [net.pool(x)]
    for _ in range(4):
        features.append(net.conv(net.conv(net.affine(net.concat(features)), 32), 8, 3))
    return net.affine(net.concat(features))


def yolo_block(net, x):
    parts = net.op_with_outputs(2, "Split", [net.conv(x, 32)], {"axis": 1})
    for _ in range(2):
        parts.append(net.op("Add", [parts[-1], net.conv(net.conv(parts[-1], 16, 3), 16, 3)]))
    return net.concat(parts)


def pyramid_pooling(net, x):
    parts = [net.conv(x, 16)]
    for _ in range(3):
        parts.append(net.pool(parts[-1]))
    return net.concat(parts)


def nested_concat(net, x):
    return net.concat([net.conv(x, 5), net.concat([net.conv(x, 7, 3), net.pool(x)])])


def split_and_join(axis):
    def block(net, x):
        first, second = net.op_with_outputs(2, "Split", [x], {"axis": axis})
        return net.concat([net.conv(first, first.info.shape[1], 3), net.pool(second)], axis)

    block.__name__ = f"split_and_join_on_axis_{axis}"
    return block


BLOCKS = [fire, dense_block, yolo_block, pyramid_pooling, nested_concat, *map(split_and_join, range(4))]


def around(block):
    net = Net()
    net.output("y", net.conv(block(net, net.conv(net.input("x", np.float32, (2, 3, 12, 10)), 16)), 4))
    return net


@pytest.mark.parametrize("block", BLOCKS)
def test_blocks_copy_no_bytes(block, cpu_options):
    net = around(block)
    model = marquet.load(net, **cpu_options)
    report = model.explain()
    assert report["views"]
    assert [row for row in report["views"] if not row["zero_copy"]] == []
    assert report["copied_bytes"] == 0
    inputs = {"x": noise(2, 3, 12, 10)}
    expected = marquet.load(net, backends=["reference"]).run(inputs)["y"]
    np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=1e-4 * np.abs(expected).max())


def recomputed_peak(report):
    """Checks that no two live blocks overlap, and adds up what is live at the fullest step."""
    peak = 0
    for step in {block["first"] for block in report["memory"]}:
        live = sorted(
            (block["offset"], block["bytes"])
            for block in report["memory"]
            if block["first"] <= step <= block["last"]
        )
        for (offset, size), (following, _) in zip(live, [*live[1:], (report["arena_bytes"], 0)], strict=True):
            assert offset + size <= following
        peak = max(peak, sum(size for _, size in live))
    return peak


@pytest.mark.parametrize("block", BLOCKS)
def test_the_arena_is_near_the_peak_of_live_bytes(block):
    report = marquet.load(around(block)).explain()
    assert report["peak_live_bytes"] == recomputed_peak(report)
    assert report["arena_bytes"] <= 1.1 * report["peak_live_bytes"]


def test_the_arena_is_near_the_peak_on_real_models(corpus):
    for name in [
        "onnx/fastestdet.onnx",
        "onnx/shufflenet_v2_int8.onnx",
        "tflite/mobilenet_v2_224_int8.tflite",
    ]:
        report = marquet.load(corpus / name).explain()
        assert report["peak_live_bytes"] == recomputed_peak(report)
        assert report["arena_bytes"] <= 1.1 * report["peak_live_bytes"], name


def test_the_peak_of_a_chain_is_its_two_largest_neighbours():
    net = Net()
    x = net.input("x", np.float32, (16, 16))
    widths = [16, 64, 256, 32, 128, 16]
    for rows, columns in zip(widths, widths[1:], strict=False):
        x = net.op("MatMul", [x, net.constant(noise(rows, columns))])
    net.output("y", x)
    report = marquet.load(net, backends=["reference"]).explain()
    assert report["peak_live_bytes"] == report["arena_bytes"] == 16 * (64 + 256) * 4


def test_overlapping_windows_are_both_read_whole(load_options):
    net = Net()
    net.output("y", net.op("Add", net.split(net.input("x", np.float32, (4,)), [([0], [2]), ([1], [2])])))
    model = marquet.load(net, **load_options)
    assert model.run({"x": np.float32([1, 2, 3, 4])})["y"].tolist() == [3, 5]
    assert [row["zero_copy"] for row in model.explain()["views"]] == [True, True]


def test_a_window_must_lie_inside_its_input_and_match_its_declared_shape():
    net = Net()
    x = net.input("x", np.float32, (4, 6))
    with pytest.raises(marquet.InvalidModel, match='window 1, of size 4 at 3 on axis 1, exceeds input "x"'):
        net.split(x, [([0, 0], [4, 3]), ([0, 3], [4, 4])])
    (window,) = net.split(x, [([1, 1], [2, 3])])
    with pytest.raises(marquet.InvalidModel, match="declared with shape 2x4, but its tensor has 2x3"):
        net.output("y", window, (2, 4))


def test_one_window_that_fails_leaves_the_others_views(load_options):
    net = Net()
    x = net.input("x", np.float32, (2, 4))
    parts = [net.op("Neg", [x], name="negative"), x, net.op("Abs", [x], name="magnitude")]
    net.output("y", net.op("Floor", [net.concat(parts, axis=0)]))
    model = marquet.load(net, **load_options)
    report = model.explain()
    assert {row["tensor"]: row["reason"] for row in report["views"]} == {
        "negative": "",
        "x": "it is the caller's input",
        "magnitude": "",
    }
    assert report["copied_bytes"] == 32
    given = noise(2, 4)
    assert (model.run({"x": given})["y"] == np.floor(np.concatenate([-given, given, abs(given)]))).all()


def test_a_concat_of_unequal_scales_is_neither_a_view_nor_a_byte_copy(load_options):
    net = Net()
    parts = [
        net.input(name, np.int8, (1,), marquet.Quantization(scale, 0))
        for name, scale in [("a", 0.5), ("b", 0.25)]
    ]
    net.output(
        "y", net.op("Concat", parts, {"axis": 0}, dtype=np.int8, quantization=marquet.Quantization(0.5, 0))
    )
    model = marquet.load(net, **load_options)
    assert model.run({"a": np.int8([8]), "b": np.int8([8])})["y"].tolist() == [8, 4]
    assert model.explain()["views"][1]["reason"] == "the quantisation differs"


def test_work_in_place_spares_inputs_constants_and_live_views(load_options):
    net = Net()
    x = net.input("x", np.float32, (2, 8))
    product = net.op("MatMul", [net.op("Neg", [x]), net.constant(np.eye(8, dtype=np.float32))])
    view = net.op("Reshape", [product, net.constant(np.int64([4, 4]))])
    shifted = net.op("MatMul", [net.op("Abs", [product]), net.constant(np.eye(8, dtype=np.float32))])
    net.output("y", net.op("Sub", [net.op("Reshape", [shifted, net.constant(np.int64([4, 4]))]), view]))
    model = marquet.load(net, **load_options)
    given = noise(2, 8)
    kept = given.copy()
    for _ in range(2):
        assert (model.run({"x": given})["y"] == (abs(kept) + kept).reshape(4, 4)).all()
    assert (given == kept).all()
