"""Models that were made to do harm. Each gets an error that names the cause, or the right answer."""

import re

import marquet
import numpy as np
import onnx
import onnx_models
import pytest
from onnx import helper
from onnx_models import node
from small_models import LONG_LOOP, model_bytes, parse
from tflite_cases.subgraphs import handle

from bench import tflite_writer as tflite
from bench.tflite_writer import Graph, Op, Tensor, constant, fed, graph_of

HUGE = 2**60


def run(graph, inputs, **options):
    return marquet.load(model_bytes(graph), **options).run(inputs)


@pytest.mark.parametrize(
    "graph, inputs",
    [
        (f"g (float[{HUGE}, 0] x) => (float y) {{ y = ReduceSum(x) }}", {}),
        (f"g (float[N, {HUGE}] x) => (float y) {{ y = ReduceSum(x) }}", {}),
        (
            f"g (float[0] x) => (float y) <int64[2] s = {{{HUGE}, 0}}> {{ y = Reshape<allowzero=1>(x, s) }}",
            {},
        ),
        ("g (float[N, M] x) => (float y) { y = ReduceSum(x) }", {"x": np.empty((HUGE, 0), np.float32)}),
    ],
)
def test_an_empty_or_open_axis_does_not_excuse_a_huge_one(graph, inputs):
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        run(graph, inputs)


def test_a_shape_past_the_memory_limit_is_refused_and_the_model_runs_on():
    graph = "g (float[N, 1] x) => (float[N, N] y) { t = Transpose(x) y = Add(x, t) }"
    model = marquet.load(model_bytes(graph), limits={"memory_bytes": 1 << 20})
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        model.run({"x": np.zeros((1000, 1), np.float32)})
    assert model.run({"x": np.float32([[1], [2]])})["y"].tolist() == [[2, 3], [3, 4]]


WEIGHT = np.float32(1.1)  # No 16-bit float holds it.


def run_with_weights(nodes, rows):
    """The constant w takes 0.56 of the memory limit, and so do 384 rows."""
    feeds = {"x": np.ones((rows, 384), np.float32)}
    proto = onnx_models.model(nodes, feeds, "y", {"w": np.eye(384, dtype=np.float32)[::-1] * WEIGHT})
    return onnx_models.run(proto, feeds, limits={"memory_bytes": 1 << 20})[0]


def test_each_packing_of_a_constant_counts_against_the_memory_limit():
    first = node("MatMul", "x w", "t")
    assert (run_with_weights([first, node("MatMul", "t w", "y")], rows=8) == WEIGHT * WEIGHT).all()
    with pytest.raises(marquet.LimitExceeded, match="more bytes of packed weights.*memory_bytes"):
        run_with_weights([first, node("Gemm", "t w", "y", transB=1)], rows=8)


def test_packed_weights_and_working_memory_must_fit_the_memory_limit_together():
    with pytest.raises(marquet.LimitExceeded, match="working memory beside 589824 of packed weights"):
        run_with_weights([node("MatMul", "x w", "t"), node("MatMul", "t w", "y")], rows=384)


@pytest.mark.parametrize("make", ["Expand(x, size)", "NonZero(wide)"])
def test_results_that_each_fit_the_memory_limit_must_fit_it_together(make):
    def run_with(count):
        names = [f"y{i}" for i in range(count)]
        inputs = ", ".join(f"float[1] x{i}, bool[N] wide{i}" for i in range(count))
        nodes = " ".join(f"y{i} = " + re.sub(r"\b(x|wide)\b", rf"\g<1>{i}", make) for i in range(count))
        graph = f"g ({inputs}) => ({', '.join(names)}) <int64[1] size = {{100000}}> {{ {nodes} }}"
        feeds = {f"x{i}": np.ones(1, np.float32) for i in range(count)}
        feeds |= {f"wide{i}": np.ones(50_000, bool) for i in range(count)}
        model = marquet.load(model_bytes(graph), limits={"memory_bytes": 1 << 20})
        return [sum(y.nbytes for y in model.run(feeds).values()) for _ in range(3)]

    assert run_with(2) == [800_000] * 3
    with pytest.raises(marquet.LimitExceeded, match="1200000 bytes at once"):
        run_with(3)


def test_a_costly_constant_is_computed_by_the_run(load_options):
    graph = """g () => (float[50, 50] y) <int64[2] size = {50, 50}> {
        v = ConstantOfShape<value = float[1] {2}>(size) p = MatMul(v, v) y = Neg(p)
    }"""
    model = marquet.load(model_bytes(graph), limits={"folded_bytes": 30_000}, **load_options)
    assert [node["op"] for node in model.explain()["nodes"]] == ["MatMul", "Neg"]
    assert (model.run({})["y"] == -200).all()


# Endless on `reference`, which takes an Einsum as it is written.
ENDLESS_SUM = 'Einsum<equation = "a,b,c,d,e,f->">(v, v, v, v, v, v)'


@pytest.mark.parametrize(
    "shape, work",
    [
        ("1000", ENDLESS_SUM),
        ("1, 1, 1000, 1000", "Conv<pads = [500, 500, 500, 500]>(v, v)"),
        ("1, 1, 1000, 1000", "LpPool<kernel_shape = [1000, 1000], pads = [500, 500, 500, 500]>(v)"),
        ("1, 1000000, 1, 1", "LRN<size = 1000000>(v)"),
        ("1, 1, 500000, 2", "Attention(v, v, v)"),
    ],
)
def test_endless_arithmetic_on_constants_is_left_to_the_run_and_ends_at_its_deadline(shape, work):
    size = f"int64[{shape.count(',') + 1}] size = {{{shape}}}"
    graph = f"g () => (y) <{size}> {{ v = ConstantOfShape(size) y = {work} }}"
    model = marquet.load(model_bytes(graph), backends=["reference"])
    with pytest.raises(marquet.Cancelled):
        model.run({}, timeout=0.01)


def test_endless_arithmetic_on_a_shape_is_left_to_the_run_and_ends_at_its_deadline():
    graph = f"g (float[N] x) => (y) {{ size = Shape(x) v = ConstantOfShape(size) y = {ENDLESS_SUM} }}"
    model = marquet.load(model_bytes(graph), backends=["reference"])
    with pytest.raises(marquet.Cancelled):
        model.run({"x": np.zeros(1000, np.float32)}, timeout=0.1)
    assert model.run({"x": np.zeros(2, np.float32)})["y"] == 0


def test_endless_arithmetic_that_decides_a_shape_is_refused():
    graph = f"""g (float[N] x) => (y) <int64[1] one = {{1}}> {{
        size = Shape(x) v = ConstantOfShape(size) sum = {ENDLESS_SUM} whole = Cast<to = 7>(sum)
        count = Add(whole, one) y = ConstantOfShape(count)
    }}"""
    model = marquet.load(model_bytes(graph), backends=["reference"])
    with pytest.raises(marquet.LimitExceeded, match="folded_bytes"):
        model.run({"x": np.zeros(1000, np.float32)})
    assert model.run({"x": np.zeros(2, np.float32)})["y"] == 0


def test_an_endless_loop_ends_at_its_deadline():
    with pytest.raises(marquet.Cancelled):
        marquet.load(model_bytes(LONG_LOOP)).run(
            {"trips": HUGE, "x": np.zeros((64, 64), np.float32)}, timeout=0.01
        )


@pytest.mark.parametrize(
    "use",
    [
        "y = Add(many, few)",
        "y = MatMul(many, few)",
        "y = ScatterElements(many, places, few)",
        "c = Cast<to = 3>(few) s = Cast<to = 3>(many) d = DequantizeLinear<axis = 0>(s, many, c) y = Neg(d)",
    ],
)
def test_sizes_that_folding_finds_are_checked(use):
    graph = f"""g () => (float[N] y) <int64[1] size = {{5000}}, float[3] twice = {{1, 1, 2}}> {{
        many = ConstantOfShape<value = float[1] {{1}}>(size)
        places = ConstantOfShape<value = int64[1] {{0}}>(size)
        few = Unique(twice)
        {use}
    }}"""
    with pytest.raises(marquet.Error, match="5000"):
        run(graph, {})


def test_sizes_that_a_variables_initialiser_finds_are_checked():
    (resource, find), few, total = handle(), Tensor(), Tensor()
    ops = [
        Op("UNIQUE", [constant([1, 1, 2], np.float32)], [few, Tensor(np.int32)]),
        Op("ADD", [constant(np.zeros(5000), np.float32), few], [total]),
        find,
        Op("ASSIGN_VARIABLE", [resource, total], []),
    ]
    once = Op("CALL_ONCE", [], [], tflite.options("CallOnce", initSubgraphIndex=1))
    content = tflite.write(graph_of(once, Op("NEG", [fed([1], np.float32)], [Tensor()])), Graph([], ops, []))
    with pytest.raises(marquet.InvalidModel, match="5000 and 2 don't broadcast"):
        marquet.load(content)


@pytest.mark.parametrize("kind", ["optional(float[1, 1, 4])", "seq(float[1, 1, 4])"])
@pytest.mark.parametrize("use", ["NonZero(x)", "Unique(x)", "Compress(x, yes)", "NonMaxSuppression(x, x)"])
def test_operators_on_tensors_take_no_sequence_or_optional(kind, use):
    with pytest.raises(marquet.InvalidModel, match='input "x".* must (be a tensor|hold)'):
        run(f"g ({kind} x) => (float y) <bool[1] yes = {{1}}> {{ y = {use} }}", {})


def test_a_mask_of_one_column_for_no_keys(load_options):
    graph = """g (float[1, 1, 2, 4] q, float[1, 1, 0, 4] k, float[2, 1] mask) => (float[1, 1, 2, 4] y) {
        y = Attention(q, k, k, mask)
    }"""
    shapes = {"q": (1, 1, 2, 4), "k": (1, 1, 0, 4), "mask": (2, 1)}
    found = run(graph, {name: np.ones(shape, np.float32) for name, shape in shapes.items()}, **load_options)
    assert found["y"].tolist() == [[[[0] * 4] * 2]]


def test_a_functions_default_that_claims_to_be_a_graph():
    model = parse("g (bool x) => (float y) { y = custom.F(x) }")
    node = helper.make_node("If", ["x"], ["y"])
    for name in ("then_branch", "else_branch"):
        node.attribute.add(name=name, ref_attr_name="body", type=onnx.AttributeProto.GRAPH)
    function = model.functions.add(domain="custom", name="F", input=["x"], output=["y"], node=[node])
    function.attribute_proto.add(name="body", ref_attr_name="other", type=onnx.AttributeProto.GRAPH)
    with pytest.raises(marquet.Unsupported, match="a graph as a function's attribute"):
        marquet.load(model.SerializeToString())


@pytest.mark.parametrize("op", ["REAL", "COMPLEX_ABS", "RANGE"])
def test_a_result_is_not_declared_quantised_where_the_kernel_would_write_floats(op):
    inputs = (
        [fed(value, np.float32) for value in (0, 9, 1)] if op == "RANGE" else [fed([1] * 99, np.complex64)]
    )
    with pytest.raises(marquet.Unsupported, match="can't be given a quantisation"):
        marquet.load(tflite.write(graph_of(Op(op, inputs, [Tensor(np.int8, (), (0.5, 0))]))))


def test_an_empty_svdf_bias_counts_as_left_out():
    weights = [constant([[2]], np.float32), constant([[3]], np.float32), constant([], np.float32)]
    inputs = [fed([[1]], np.float32), *weights, tflite.variable((1, 1))]
    model = marquet.load(
        tflite.write(graph_of(Op("SVDF", inputs, [Tensor()], tflite.options("SVDF", rank=1))))
    )
    assert tflite.run(model, [np.float32([[1]])])[0].tolist() == [[6]]
