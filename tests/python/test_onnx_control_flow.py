"""Subgraphs, sequences and model-local functions."""

import marquet
import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_models import assert_agrees, assert_close, f32, graph, i64, info, load, model, node, normal, run

TRUE, FALSE = np.array(True), np.array(False)


def floats(*names):
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]


def branch(condition, output, if_true, if_false):
    """Each side is one node, whose output is the result."""
    then_branch, else_branch = (graph([side], [], floats(side.output[0])) for side in (if_true, if_false))
    return node("If", condition, output, then_branch=then_branch, else_branch=else_branch)


def loop_body(nodes, carried, outputs, constants=None):
    controls = [info("i", np.int64(0)), info("go", TRUE)]
    return graph(
        nodes, [*controls, *floats(*carried)], [info(outputs[0], TRUE), *floats(*outputs[1:])], constants
    )


def test_nested_branches_capture_from_every_level():
    inner = branch("q", "inner", node("Add", "x doubled", "a"), node("Mul", "c x", "b"))
    nodes = [node("Add", "x x", "doubled"), branch("p", "y", inner, node("Identity", "x", "same"))]
    x = normal(2, 3)
    proto = model(nodes, {"x": x, "p": TRUE, "q": TRUE}, "y", {"c": f32(1, 2, 3)})
    assert_agrees(proto, *({"x": x, "p": p, "q": q} for p in (TRUE, FALSE) for q in (TRUE, FALSE)))


@pytest.mark.parametrize("condition", [{"p": FALSE}, {}])
def test_a_branch_that_is_not_taken_need_not_fit_the_shapes(condition):
    x = normal(2, 3)
    nodes = [branch("p", "y", node("Squeeze", "x last", "a"), node("Neg", "x", "b"))]
    constants = {"last": i64(-1)} | ({} if condition else {"p": FALSE})
    loaded = load(model(nodes, {"x": x, **condition}, "y", constants))
    assert_close(loaded.run({"x": x, **condition})["y"], -x)
    if condition:
        with pytest.raises(marquet.Error, match='Squeeze "a"'):
            loaded.run({"x": x, "p": TRUE})


def test_a_loop_whose_carried_value_grows():
    nodes = [
        node("Concat", "list x", "longer", axis=0),
        node("ReduceSum", "longer", "sum", keepdims=0),
        node("Less", "sum limit", "again"),
    ]
    body = loop_body(nodes, ["list"], ["again", "longer", "sum"], {"limit": np.float32(20)})
    feeds = {"x": f32(1, 2), "trips": np.array(3)}
    proto = model([node("Loop", "trips yes x", "y sums", body=body)], feeds, "y sums", {"yes": TRUE})
    assert_agrees(proto, *({**feeds, "trips": np.array(trips)} for trips in (3, 1, 100, 0)))


def test_a_loop_whose_carried_value_changes_rank():
    body = loop_body([node("Unsqueeze", "v first", "w")], ["v"], ["go", "w"])
    body.input[2].CopyFrom(info("v", f32(1, 2)))
    nodes = [node("Loop", "trips _ x", "y", body=body)]
    proto = model(nodes, {"x": f32(1, 2)}, "y", {"first": i64(0), "trips": np.array(2)})
    assert_close(run(proto, {"x": f32(1, 2)}), [f32([[1, 2]])])


def test_an_endless_loop_ends_at_the_timeout():
    body = loop_body([node("Neg", "v", "w")], ["v"], ["go", "w"])
    loaded = load(model([node("Loop", "_ _ x", "y", body=body)], {"x": f32(1)}, "y"))
    with pytest.raises(marquet.Cancelled):
        loaded.run({"x": f32(1)}, timeout=0.05)


SUMMING = graph(
    [node("Add", "state row", "next"), node("Mul", "next k", "out")],
    floats("state", "row"),
    floats("next", "out"),
)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_directions": [1]},
        {"scan_input_axes": [1], "scan_output_directions": [1]},
        {"scan_input_axes": [-1], "scan_output_axes": [-1]},
    ],
)
def test_scan(attributes):
    feeds = {"start": normal(3, 3), "x": normal(3, 3, 3), "k": normal(3)}
    nodes = [node("Scan", "start x", "last all", body=SUMMING, num_scan_inputs=1, **attributes)]
    assert_agrees(model(nodes, feeds, "last all"), feeds)


def test_scan_of_opset_8_has_a_batch_and_lengths():
    feeds = {"lengths": i64(4, 2), "start": normal(2, 3), "x": normal(2, 4, 3), "k": normal(3)}
    nodes = [node("Scan", "lengths start x", "last all", body=SUMMING, num_scan_inputs=1, directions=[1])]
    assert_agrees(model(nodes, feeds, "last all", opset=8), feeds)


def test_sequence_map_captures():
    body = graph(
        [node("Mul", "item k", "product"), node("Softmax", "product", "out")], floats("item"), floats("out")
    )
    nodes = [node("SequenceMap", "items", "y", body=body)]
    inputs = [helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None), info("k", f32(2))]
    runs = ({"items": items, "k": f32(2)} for items in ([normal(2), normal(3, 4)], [normal(5)]))
    assert_agrees(model(nodes, inputs, "y"), *runs)


def function(name, inputs, outputs, nodes, opset=21, **details):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), outputs.split(), nodes, opsets, **details)


def referring(caller, **references):
    for name, reference in references.items():
        caller.attribute.add(name=name, ref_attr_name=reference, type=AttributeProto.FLOAT)
    return caller


def test_function_attributes_defaults_and_nesting():
    leak = function(
        "Leak", "x", "y", [referring(node("LeakyRelu", "x", "y"), alpha="slope")], attributes=["slope"]
    )
    outer = function(
        "Outer",
        "x",
        "y",
        [referring(node("local.Leak", "x", "y"), slope="factor")],
        attribute_protos=[helper.make_attribute("factor", 0.25)],
    )
    nodes = [
        node("local.Outer", "x", "a"),
        node("local.Outer", "x", "b", factor=0.5),
        node("local.Leak", "x", "c"),
    ]
    feeds = {"x": f32(-8, 8)}
    outputs = run(model(nodes, feeds, "a b c", functions=[leak, outer]), feeds)
    assert_close(outputs, [f32(-2, 8), f32(-4, 8), f32(-0.08, 8)])


def test_function_overloads_and_missing_operands():
    functions = [
        function("F", "x", "y", [node("Neg", "x", "y")], overload="negate"),
        function("F", "x low high", "y spare", [node("Clip", "x low high", "y"), node("Abs", "x", "spare")]),
    ]
    nodes = [
        node("local.F", "x", "a", overload="negate"),
        node("local.F", "x _ one", "b"),
        node("local.F", "x", "_ c"),
    ]
    feeds = {"x": f32(-8, 8)}
    outputs = run(model(nodes, feeds, "a b c", {"one": np.float32(1)}, functions=functions), feeds)
    assert_close(outputs, [f32(8, -8), f32(-8, 1), f32(8, 8)])


def test_a_function_has_its_own_opset_and_may_hold_subgraphs():
    choice = branch("p", "y", referring(node("Elu", "x", "a"), alpha="alpha"), node("Softmax", "x", "b"))
    functions = [function("F", "p x", "y", [choice], opset=11, attributes=["alpha"])]
    x = np.full((1, 2, 2), -np.inf, np.float32)
    loaded = load(
        model([node("local.F", "q v", "y", alpha=3.0)], {"q": TRUE, "v": x}, "y", functions=functions)
    )
    assert_close(loaded.run({"q": TRUE, "v": x})["y"], np.full_like(x, -3))
    assert_close(loaded.run({"q": FALSE, "v": np.ones_like(x)})["y"], np.full_like(x, 1 / 4))


def test_a_function_sees_none_of_its_callers_values():
    functions = [function("F", "a", "b", [node("Add", "a x", "b")])]
    with pytest.raises(marquet.InvalidModel, match='local.F "y": Add "b": value "x" is not defined'):
        load(model([node("local.F", "x", "y")], {"x": f32(1)}, "y", functions=functions))


def chain_of_functions(depth, calls):
    """Each function calls the next `calls` times."""
    functions = [function(f"F{depth}", "x", "y", [node("Neg", "x", "y")])]
    for level in range(depth):
        nodes = [node(f"local.F{level + 1}", f"v{call}", f"v{call + 1}") for call in range(calls)]
        functions.append(function(f"F{level}", "v0", f"v{calls}", nodes))
    return model([node("local.F0", "x", "y")], {"x": f32(1)}, "y", functions=functions)


def test_function_limits():
    assert_close(run(chain_of_functions(3, 3), {"x": f32(1)}), [f32(-1)])
    with pytest.raises(marquet.LimitExceeded, match="function_nodes"):
        load(chain_of_functions(3, 3), limits={"function_nodes": 20})
    with pytest.raises(marquet.LimitExceeded, match="function_nodes"):
        load(chain_of_functions(60, 10))
    with pytest.raises(marquet.LimitExceeded, match="nesting"):
        load(chain_of_functions(5000, 1))
    assert_close(run(chain_of_functions(100, 1), {"x": f32(1)}, limits={"nesting": 101}), [f32(-1)])


def test_recursive_functions_are_invalid():
    functions = [function(name, "x", "y", [node(f"local.{other}", "x", "y")]) for name, other in ("FG", "GF")]
    with pytest.raises(marquet.InvalidModel, match='"local.F" calls itself'):
        load(model([node("local.F", "x", "y")], {"x": f32(1)}, "y", functions=functions))


def test_subgraph_nesting_limit():
    innermost = node("Neg", "x", "v0")
    for level in range(1, 9):
        innermost = branch("p", f"v{level}", innermost, node("Abs", "x", "other"))
    feeds = {"p": TRUE, "x": f32(2)}
    proto = model([innermost], feeds, "v8")
    assert_close(run(proto, feeds, limits={"nesting": 8}), [f32(-2)])
    with pytest.raises(marquet.LimitExceeded, match="nesting"):
        load(proto, limits={"nesting": 7})


def test_one_error_lists_every_unsupported_operator():
    functions = [function("F", "x", "y", [node("acme.InFunction", "x", "y")])]
    nodes = [
        node("acme.First", "x", "a"),
        node("NoSuchOp", "a", "b"),
        branch("p", "c", node("acme.InBranch", "b", "t"), node("Neg", "x", "e")),
        node("local.F", "c", "y"),
        node("Relu", "x", "z", unheard_of=1),
    ]
    with pytest.raises(marquet.Unsupported) as caught:
        load(model(nodes, {"x": f32(1), "p": TRUE}, "y z", functions=functions))
    for name in ("acme.First", "NoSuchOp", "acme.InBranch", "acme.InFunction", "unheard_of"):
        assert name in str(caught.value)


def test_every_schema_is_known_but_for_text_and_pictures():
    def is_known(name):
        try:
            load(model([node(name, "", "y")], [], "y", opset=onnx.defs.onnx_opset_version()))
        except marquet.Error as error:
            return "the operator is not supported" not in str(error)
        return True

    unknown = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and not is_known(schema.name)
    }
    assert unknown == {"ImageDecoder"}


def test_editing_a_sequence_leaves_its_other_readers_alone():
    items = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)
    steps = [
        node("Identity", "go", "on"),
        node("Gather", "x i", "row"),
        node("SequenceInsert", "items row", "longer"),
        node("SequenceInsert", "items row zero", "other"),
        node("SequenceErase", "other", "shorter"),
        node("ConcatFromSequence", "shorter", "joined", axis=0),
        node("ReduceSum", "joined", "sum"),
        node("SequenceInsert", "parts row", "captured"),
        node("SequenceLength", "captured", "length"),
    ]
    results = [info("on", TRUE), helper.make_tensor_sequence_value_info("longer", TensorProto.FLOAT, None)]
    body = graph(
        steps,
        [info("i", np.int64(0)), info("go", TRUE), items],
        [*results, *floats("sum"), info("length", np.int64(0))],
    )
    nodes = [
        node("SplitToSequence", "x", "parts", keepdims=0),
        node("Loop", "turns go parts", "all sums lengths", body=body),
    ]
    x = normal(4, 3)
    constants = {"turns": np.int64(4), "go": TRUE, "zero": np.int64(0)}
    proto = model(nodes, {"x": x}, "parts all sums lengths", constants)
    assert_agrees(proto, {"x": x}, {"x": x + 1})
    parts = run(proto, {"x": x})[0]
    assert not any(np.shares_memory(part, x) for part in parts)
