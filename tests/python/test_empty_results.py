"""Loops that take no turns, and windows that leave no output."""

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import Fed, assert_close, graph, i64, info, load, model, node, normal, one_node, run

from bench import tflite_writer as tflite

TRUE, FALSE = np.array(True), np.array(False)


def untyped(*names):
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]


def loop(controls, carried, outputs, nodes, row):
    """Its body takes `i` and `v`, hands `v` on, and stacks `row`. Their names start as the first output's."""
    prefix = outputs.split()[0]
    inputs = [info(f"{prefix}_i", np.int64(0)), info(f"{prefix}_go", TRUE), *untyped(f"{prefix}_v")]
    body = graph(nodes, inputs, [inputs[1], inputs[2], row if not isinstance(row, str) else untyped(row)[0]])
    return node("Loop", f"{controls} {carried}", outputs, body=body)


def sides(if_true, if_false):
    return {
        "then_branch": graph([if_true], [], if_true.output[0]),
        "else_branch": graph([if_false], [], if_false.output[0]),
    }


SCAN_BODY = graph([node("Add", "sum line", "next")], untyped("sum", "line"), untyped("next", "next"))
# Each makes `row` from the carried `a_v` and the captured `x`, `sizes` and `p`.
BODIES = {
    "carried": [node("Tanh", "a_v", "row")],
    "captured": [node("Concat", "a_v x", "row", axis=0)],
    "shape arithmetic": [node("Shape", "x", "s", end=1), node("ConstantOfShape", "s", "row")],
    "captured elements": [node("Reshape", "x sizes", "row")],
    "the iteration": [
        node("Unsqueeze", "a_i zero", "start"),
        node("Add", "start one", "end"),
        node("Slice", "x start end", "row"),
    ],
    "a known branch": [node("If", "p", "row", **sides(node("Transpose", "a_v", "t"), node("Neg", "x", "e")))],
    "either branch": [
        node("Cast", "a_i", "later", to=TensorProto.BOOL),
        node("If", "later", "row", **sides(node("Abs", "a_v", "t"), node("Neg", "a_v", "e"))),
    ],
    "an inner loop's rows": [loop("three yes", "a_v", "b row", [node("Neg", "b_v", "inner")], "inner")],
    "an inner loop's carried value": [loop("three _", "a_v", "row b", [node("Neg", "x", "inner")], "inner")],
    "an inner scan": [
        node("Gather", "x a_i", "start"),
        node("Scan", "start x", "total row", body=SCAN_BODY, num_scan_inputs=1),
    ],
}
CONSTANTS = {"zero": i64(0), "one": i64(1), "three": np.array(3), "yes": TRUE}


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_loop_with_no_turns_has_the_rows_of_one_with_turns(name, backend):
    def feeds(rows, columns):
        return {"v": normal(2, columns), "x": normal(rows, columns), "sizes": i64(-1, rows), "p": TRUE}

    controls = {"trips": np.array(1), "go": TRUE}
    inputs = [info(key, array, open_sizes=True) for key, array in (feeds(1, 1) | controls).items()]
    nodes = [loop("trips go", "v", "a y", BODIES[name], "row")]
    loaded = load(model(nodes, inputs, "a y", CONSTANTS), backends=[backend])
    for given in (feeds(3, 4), feeds(5, 700)):
        one_turn = loaded.run(given | controls)["y"]
        for stop in ({"trips": np.array(0)}, {"trips": np.array(-1)}, {"go": FALSE}):
            assert_close(list(loaded.run(given | controls | stop).values()), [given["v"], one_turn[:0]])


@pytest.mark.parametrize(("declared", "shape"), [([6, 2], (0, 6, 2)), ([None, 2], (0, 0, 2)), (None, (0,))])
def test_sizes_that_only_a_turn_could_tell_are_the_files(declared, shape):
    row = helper.make_tensor_value_info("row", TensorProto.FLOAT, declared)
    nodes = [loop("trips _", "v", "a y", [node("SequenceAt", "items a_i", "row")], row)]
    feeds = {"trips": np.array(0), "v": normal(1)}
    inputs = [info(key, array) for key, array in feeds.items()]
    inputs.append(helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None))
    assert run(model(nodes, inputs, "y"), feeds | {"items": []})[0].shape == shape


def test_a_body_that_could_not_run_does_not_fail_a_loop_with_no_turns():
    nodes = [loop("trips _", "v", "a y", [node("MatMul", "a_v a_v", "row")], "row")]
    feeds = {"trips": np.array(0), "v": normal(2, 3)}
    assert run(model(nodes, feeds, "y"), feeds)[0].size == 0


@pytest.mark.parametrize(("axis", "shape"), [(0, (0, 2, 5)), (1, (2, 0, 5)), (-1, (2, 5, 0))])
def test_a_scan_over_nothing(axis, shape):
    feeds = {"start": normal(2, 5), "x": normal(0, 5)}
    nodes = [node("Scan", "start x", "last all", body=SCAN_BODY, num_scan_inputs=1, scan_output_axes=[axis])]
    last, rows = run(
        model(nodes, [info(*feed, open_sizes=True) for feed in feeds.items()], "last all"), feeds
    )
    assert_close(last, feeds["start"])
    assert rows.shape == shape


def test_a_batched_scan_with_an_empty_entry():
    feeds = {"lengths": i64(0, 2), "start": np.zeros((2, 3), np.float32), "x": np.ones((2, 2, 3), np.float32)}
    nodes = [node("Scan", "lengths start x", "last all", body=SCAN_BODY, num_scan_inputs=1)]
    assert_close(
        run(model(nodes, feeds, "all", opset=8), feeds), [np.float32([[[0] * 3] * 2, [[1] * 3, [2] * 3]])]
    )


def test_a_map_over_no_items():
    body = graph([node("Neg", "item", "out")], untyped("item"), untyped("out"))
    inputs = [helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)]
    assert run(model([node("SequenceMap", "items", "y", body=body)], inputs, "y"), {"items": []}) == [[]]


def test_a_tflite_loop_with_no_turns_keeps_what_it_carries():
    Op, Tensor = tflite.Op, tflite.Tensor
    x = tflite.fed(normal(2, 3), fields={"shapeSignature": [-1, -1]})
    tested, going, before, after = Tensor(), tflite.constant(False), Tensor(), Tensor()
    main = tflite.graph_of(
        Op("WHILE", [x], [Tensor()], tflite.options("While", condSubgraphIndex=1, bodySubgraphIndex=2))
    )
    body = tflite.Graph(
        [before], [Op("CONCATENATION", [before, before], [after], tflite.options("Concatenation"))], [after]
    )
    loaded = marquet.load(tflite.write(main, tflite.Graph([tested], [], [going]), body))
    for given in (normal(4, 5), normal(0, 5)):
        assert_close(tflite.run(loaded, [given]), [given])


WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2]}
FILTERS = np.ones((3, 3, 2, 2), np.float32)
BYTES = [np.float32(1), np.uint8(0)]
# The other operands, the attributes, and the fewest rows that give an output.
WINDOWS = {
    "MaxPool": ([], WINDOW, 2),
    "AveragePool": ([], {"kernel_shape": [2, 2], "dilations": [2, 1]}, 3),
    "LpPool": ([], {"kernel_shape": [3, 2], "pads": [1, 0, 0, 0]}, 2),
    "Conv": ([FILTERS], {"auto_pad": "VALID"}, 2),
    "ConvTranspose": ([FILTERS], {"pads": [1, 0, 1, 0]}, 2),
    "GlobalAveragePool": ([], {}, 1),
    "GlobalMaxPool": ([], {}, 1),
    "GlobalLpPool": ([], {}, 1),
    "ConvInteger": ([FILTERS.astype(np.uint8)], WINDOW, 2),
    "QLinearConv": ([*BYTES, FILTERS.astype(np.uint8), *BYTES, *BYTES], WINDOW, 2),
    "com.microsoft.QLinearAveragePool": ([*BYTES, *BYTES], WINDOW, 2),
    "com.microsoft.QLinearGlobalAveragePool": ([*BYTES, *BYTES], {}, 1),
}


@pytest.mark.parametrize("op", WINDOWS)
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_image_that_is_too_small_is_an_error(op, backend):
    operands, attributes, least = WINDOWS[op]
    dtype = np.uint8 if "QLinear" in op or "Integer" in op else np.float32

    def image(rows, batch=1):
        return np.ones((batch, 3, rows, 6), dtype)

    message = '"y": .*(the kernel spans|leaves no output|the pads take all|has no pixels)'
    loaded = load(one_node(op, [image(9), *operands], open_sizes=True, **attributes)[0], backends=[backend])
    for rows in range(least):
        with pytest.raises(marquet.InvalidModel, match=message):
            load(one_node(op, [image(rows), *operands], **attributes)[0], backends=[backend])
        with pytest.raises(marquet.InvalidInput, match=message):
            loaded.run({"x0": image(rows)})
    assert loaded.run({"x0": image(least)})["y"].shape[:3] == (1, 3, 1)
    assert loaded.run({"x0": image(least, batch=0)})["y"].shape[:3] == (0, 3, 1)


@pytest.mark.parametrize(
    "name", ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D"]
)
def test_a_tflite_image_that_is_too_small_is_an_error(name):
    steps = {"padding": 1, "strideW": 2, "strideH": 2}
    operands, settings = [], tflite.options("Pool2D", filterWidth=2, filterHeight=2, **steps)
    if "CONV" in name:
        operands = [tflite.constant(normal(1, 2, 2, 3))]
        settings = tflite.options("Conv2D" if name == "CONV_2D" else "DepthwiseConv2D", **steps)

    def content(**fields):
        x = tflite.fed(normal(1, 1, 6, 3), fields=fields)
        return tflite.write(
            tflite.graph_of(tflite.Op(name, [x, *operands], [tflite.Tensor(name="y")], settings))
        )

    message = '"y": the kernel spans 2 elements, but the padded input has only 1'
    with pytest.raises(marquet.InvalidModel, match=message):
        marquet.load(content())
    loaded = marquet.load(content(shapeSignature=[-1, -1, 6, 3]))
    with pytest.raises(marquet.InvalidInput, match=message):
        tflite.run(loaded, [normal(1, 1, 6, 3)])
    assert tflite.run(loaded, [normal(0, 2, 6, 3)])[0].shape[:3] == (0, 1, 3)


@pytest.mark.parametrize("open_sizes", [False, True])
def test_a_causal_convolution_of_no_samples_keeps_its_state(open_sizes):
    operands = [normal(2, 4, 0), normal(4, 1, 3), None, Fed(normal(2, 4, 2))]
    proto, feeds = one_node("CausalConvWithState", operands, "y state", opset=29, open_sizes=open_sizes)
    assert_close(run(proto, feeds), [feeds["x0"], feeds["x3"]])
