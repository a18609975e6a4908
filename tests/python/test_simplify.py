"""Each rewrite happens where it holds and nowhere else, and the results agree with ONNX Runtime's."""

import marquet
import numpy as np
import onnx
import pytest
from onnx_models import peer_session
from text_models import make_model

REFERENCE = {"backends": ["reference"]}


def operators_of(model, shape=None):
    """The operators that remain of a model whose outputs agree with ONNX Runtime's on both backends."""
    source = model.SerializeToString()
    shape = shape or [axis.dim_value or 3 for axis in model.graph.input[0].type.tensor_type.shape.dim]
    inputs = {"x": 2 * np.random.default_rng(2).standard_normal(shape, np.float32) + 0.5}
    expected = peer_session(source).run(None, inputs)
    for backend in ["cpu", "reference"]:
        loaded = marquet.load(source, backends=[backend])
        for actual, wanted in zip(loaded.run(inputs).values(), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max(), strict=True)
    return " ".join(node["op"] for node in loaded.explain({"x": shape})["nodes"])


def simplified(body, x="2,4,5,6", outputs="y", **constants):
    return operators_of(make_model(body, x, outputs, **constants))


ERF = "a = Div(x, 1.4142135); e = Erf(a); g = Add(e, 1.0);"
TANH = """p = Pow(x, 3.0); q = Mul(p, 0.044715); s = Add(x, q); a = Mul(s, 0.7978846);
          t = Tanh(a); g = Add(t, 1.0);"""
RELU6 = "a = Add(x, 3.0); g = Clip(a, 0.0, 6.0);"


@pytest.mark.parametrize(
    ("body", "activation"),
    [
        (ERF + "m = Mul(x, g); y = Mul(m, 0.5)", "Gelu"),
        (ERF + "h = Mul(x, 0.5); y = Mul(h, g)", "Gelu"),
        (ERF + "h = Mul(0.5, g); y = Mul(x, h)", "Gelu"),
        (
            "n = Neg(x); a = Mul(n, 0.70710677); e = Erf(a); g = Sub(1.0, e); h = Mul(0.5, x); y = Mul(h, g)",
            "Gelu",
        ),
        (TANH + "h = Mul(x, 0.5); y = Mul(h, g)", "Gelu"),
        (
            "p = Mul(x, 0.044715); q = Mul(p, x); s = Add(q, 1.0); r = Mul(x, 0.7978846); a = Mul(r, s);"
            "t = Tanh(a); g = Add(t, 1.0); h = Mul(x, 0.5); y = Mul(h, g)",
            "Gelu",
        ),
        ("g = Sigmoid(x); y = Mul(g, x)", "Swish"),
        ("a = Mul(x, 1.702); g = Sigmoid(a); y = Mul(x, g)", "Swish"),
        ("g = HardSigmoid<alpha=0.16666667>(x); y = Mul(x, g)", "HardSwish"),
        (RELU6 + "m = Mul(x, g); y = Div(m, 6.0)", "HardSwish"),
        (RELU6 + "m = Mul(g, 0.16666667); y = Mul(x, m)", "HardSwish"),
        ("s = Softplus(x); g = Tanh(s); y = Mul(x, g)", "Mish"),
    ],
)
def test_written_out_activation_is_recognised(body, activation):
    assert simplified(body, x="N,40") == activation


@pytest.mark.parametrize(
    "body",
    [
        ERF + "m = Mul(x, g); y = Mul(m, 0.501)",
        ERF.replace("1.4142135", "1.41") + "m = Mul(x, g); y = Mul(m, 0.5)",
        ERF + "r = Relu(x); m = Mul(r, g); y = Mul(m, 0.5)",
        ERF + "m = Mul(x, g); y = Mul(m, deep_half)",
        TANH.replace("0.044715", "0.045") + "h = Mul(x, 0.5); y = Mul(h, g)",
        "a = Add(x, 0.1); g = Sigmoid(a); y = Mul(x, g)",
        "g = HardSigmoid(x); y = Mul(x, g)",
        RELU6.replace("6.0", "5.0") + "m = Mul(x, g); y = Div(m, 6.0)",
    ],
)
def test_near_miss_of_an_activation_stays(body):
    remaining = simplified(body, x="N,40", deep_half=np.full((1, 1, 1), 0.5, np.float32))
    assert not {"Gelu", "Swish", "HardSwish"} & set(remaining.split())


CENTRED = """m = ReduceMean(x, axes); d = Sub(x, m); p = Pow(d, 2.0); v = ReduceMean(p, axes);
             e = Add(v, 0.001); s = Sqrt(e);"""
SQUARES = "p = Mul(x, x); v = ReduceMean(p, axes); e = Add(0.001, v); s = Sqrt(e);"
TENSORFLOW = (
    CENTRED + "r = Reciprocal(s); f = Mul(r, w); a = Mul(x, f); c = Mul(m, f); h = Sub(b, c); y = Add(a, h)"
)
PYTORCH = CENTRED + "n = Div(d, s); a = Mul(n, w); y = Add(a, b)"
MOMENTS = """m = ReduceMean(x, axes); p = Mul(x, x); q = ReduceMean(p, axes); mm = Pow(m, 2.0);
             v = Sub(q, mm);"""
FACTOR = "s = Sqrt(e); r = Reciprocal(s); f = Mul(r, w);"
FLAX = MOMENTS + f"u = Max(0.0, v); e = Add(u, 0.001); {FACTOR} d = Sub(x, m); a = Mul(d, f); y = Add(a, b)"
KERAS = (
    MOMENTS
    + f"e = Add(v, 0.001); {FACTOR} n = Neg(m); c = Mul(n, f); h = Add(c, b); a = Mul(x, f); y = Add(a, h)"
)


@pytest.mark.parametrize(
    ("body", "axes", "parameters", "remaining"),
    [
        (PYTORCH, [-1], (6,), "LayerNormalization"),
        (PYTORCH, [2, 3], (5, 6), "LayerNormalization"),
        (PYTORCH, [3], (5, 1), "LayerNormalization Mul Add"),
        (PYTORCH, [1], (4, 1, 1), "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
        (TENSORFLOW, [3], (1, 1, 1, 6), "LayerNormalization"),
        (FLAX, [-1], (6,), "LayerNormalization"),
        (KERAS, [2, 3], (5, 6), "LayerNormalization"),
        (CENTRED + "twin = Sub(x, m); y = Div(twin, s)", [-1], (6,), "LayerNormalization"),
        (CENTRED + "n = Div(d, s); a = Add(n, b); y = Mul(a, w)", [-1], (6,), "LayerNormalization Mul"),
        (CENTRED + "y = Div(x, s)", [-1], (6,), "ReduceMean Sub Pow ReduceMean Add Sqrt Div"),
        (SQUARES + "r = Div(1.0, s); n = Mul(x, r); y = Mul(w, n)", [-1], (6,), "RMSNormalization"),
        (SQUARES + "n = Div(x, s); y = Add(n, b)", [-1], (6,), "RMSNormalization Add"),
    ],
)
def test_normalisation(body, axes, parameters, remaining):
    assert simplified(body, x="N,4,5,6", axes=axes, w=parameters, b=parameters) == remaining


@pytest.mark.parametrize("body", [PYTORCH, TENSORFLOW, FLAX, KERAS, SQUARES + "n = Div(x, s); y = Mul(n, w)"])
@pytest.mark.parametrize(
    ("shape", "axes", "parameters"),
    [
        ([3, 4, 6], [-1], (6,)),
        ([3, 4, 1], [-1], (6,)),
        ([3, 1, 6], [1, 2], (4, 6)),
        ([3, 4, 6], [1, 2], (1, 6)),
    ],
)
def test_an_open_size_may_broadcast_against_the_parameters(body, shape, axes, parameters):
    # A large epsilon keeps the file's own arithmetic from cancelling in rows of one element.
    model = make_model(body.replace("0.001", "0.5"), "A,B,C", axes=axes, w=parameters, b=parameters)
    assert "Normalization" in operators_of(model, shape)


@pytest.mark.parametrize("x", ["N,C", ""])
def test_cpu_fuses_the_parameters_once_the_size_is_known(x):
    model = marquet.load(make_model(PYTORCH, x, axes=[-1], w=(6,), b=(6,)).SerializeToString())
    (step,) = model.profile({"x": np.ones((3, 6), np.float32)})
    assert step["kernel"].startswith("layer_norm_f32")


def test_moments_that_are_reshaped_afterwards():
    body = FLAX.replace("ReduceMean", "ReduceMean<keepdims=0>").replace("Sub(x, m)", "Sub(x, mr)")
    body = body.replace("e = Add(u,", "ur = Reshape(u, kept); mr = Reshape(m, kept); e = Add(ur,")
    constants = {"x": "6,6", "axes": [-1], "w": (6,), "b": (6,)}
    assert simplified(body, kept=[6, 1], **constants) == "LayerNormalization"
    assert "Normalization" not in simplified(body, kept=[1, 6], **constants)


@pytest.mark.parametrize(
    ("old", "new"), [("Max(0.0,", "Max(4.0,"), ("Mul(d, f)", "Mul(x, f)"), ("Pow(m, 2.0)", "Pow(m, 3.0)")]
)
def test_other_arithmetic_on_moments_is_no_normalisation(old, new):
    assert "Normalization" not in simplified(FLAX.replace(old, new), axes=[-1], w=(6,), b=(6,))


def test_mean_that_drops_its_axis_is_no_normalisation():
    body = PYTORCH.replace("ReduceMean", "ReduceMean<keepdims=0>")
    assert "Normalization" not in simplified(body, x="6,6", axes=[-1], w=(6,), b=(6,))


STATISTICS = {"s": (6,), "t": (6,), "mean": (6,), "variance": np.linspace(0.5, 2, 6, dtype=np.float32)}


@pytest.mark.parametrize(
    ("layer", "x", "weights"),
    [
        ("Conv<group=2>(x, w, b)", "2,4,5,6", (6, 2, 3, 3)),
        ("Conv(x, w)", "N,4,H", (6, 4, 2)),
        ("ConvTranspose<group=2, strides=[2,2]>(x, w, b)", "2,4,5,6", (4, 3, 2, 2)),
        ("Gemm<transB=1>(x, w, b)", "N,4", (6, 4)),
        ("MatMul(x, w)", "N,4", (4, 6)),
    ],
)
def test_batch_normalisation_folds_into_the_layer(layer, x, weights):
    body = f"c = {layer}; y = BatchNormalization<epsilon=0.01>(c, s, t, mean, variance)"
    assert simplified(body, x, w=weights, b=(6,), **STATISTICS) in {"Conv", "ConvTranspose", "MatMul"}


def test_batch_normalisation_of_another_axis_becomes_mul_and_add():
    body = "c = MatMul(x, w); y = BatchNormalization(c, s, t, mean, variance)"
    assert simplified(body, "2,6,4", w=(4, 6), **STATISTICS) == "MatMul Mul Add"


@pytest.mark.parametrize(
    ("body", "outputs", "shape", "remaining"),
    [
        (
            "c = Conv(x, w); m = Mul(k, c); d = Div(m, k); s = Sub(k, d); y = Sub(s, 0.5)",
            "y",
            (6, 1, 1),
            "Conv",
        ),
        ("c = Conv(x, w); y = Mul(c, k)", "y", (6,), "Conv Mul"),
        ("c = Conv(x, w); y = Add(c, k)", "y", (1, 1, 6, 1, 1), "Conv Add"),
        ("c = Conv(x, w); y = Div(k, c)", "y", (6, 1, 1), "Conv Div"),
        ("c = Conv(x, w); y = Mul(c, k)", "c y", (6, 1, 1), "Conv Mul"),
        ("c = Conv(x, w); m = Mul(c, k); y = Add(m, c)", "y", (6, 1, 1), "Conv Mul Add"),
        ("c = Conv(x, w); y = Mul(c, k); r = Relu(x); z = Conv(r, w)", "y z", (6, 1, 1), "Conv Relu Conv"),
        ("m = Div(x, 255.0); y = Conv(m, w)", "y", (1,), "Conv"),
        ("m = Add(x, 2.0); y = Conv<pads=[1,1,1,1]>(m, w)", "y", (1,), "Add Conv"),
    ],
)
def test_arithmetic_around_a_convolution(body, outputs, shape, remaining):
    assert simplified(body, "2,1,5,6", outputs, w=(6, 1, 1, 1), k=shape) == remaining


def test_query_scale_and_bias_fold_into_the_projection():
    body = """p = MatMul(x, w); q = Add(b, p); r = Reshape(q, heads);
              t = Transpose<perm=[0,2,1,3]>(r); y = Div(t, 8.0)"""
    assert simplified(body, "2,L,4", w=(4, 6), b=(6,), heads=[0, 0, 2, 3]) == "MatMul Reshape Transpose"


@pytest.mark.parametrize(
    ("body", "pads", "remaining"),
    [
        ("p = Pad(x, pads); y = Conv<pads=[0,1,1,0]>(p, w)", [0, 0, 1, 2, 0, 0, 0, 3], "Conv"),
        ('p = Pad(x, pads); y = Conv<auto_pad="VALID">(p, w)', [0, 0, 1, 2, 0, 0, 0, 3], "Conv"),
        ('p = Pad(x, pads); y = Conv<auto_pad="SAME_UPPER">(p, w)', [0, 0, 1, 1] * 2, "Pad Conv"),
        ("p = Pad(x, pads, 1.0); y = Conv(p, w)", [0, 0, 1, 1] * 2, "Pad Conv"),
        ('p = Pad<mode="reflect">(x, pads); y = Conv(p, w)', [0, 0, 1, 1] * 2, "Pad Conv"),
        ("p = Pad(x, pads); y = Conv(p, w)", [0, 0, -1, 1] * 2, "Pad Conv"),
        ("p = Pad(x, pads); y = Conv(p, w)", [1, 0, 1, 1] * 2, "Pad Conv"),
        ("p = Pad(x, pads); y = MaxPool<kernel_shape=[2,2]>(p)", [0, 0, 1, 1] * 2, "Pad MaxPool"),
    ],
)
def test_only_zero_padding_of_a_convolution_folds(body, pads, remaining):
    assert simplified(body, w=(3, 4, 3, 3), pads=pads) == remaining


POOL = "AveragePool<kernel_shape=[2,2], strides=[2,2]"


@pytest.mark.parametrize(
    ("body", "remaining"),
    [
        (f"c = Conv(x, w, b); y = {POOL}>(c)", "AveragePool Conv"),
        (f"c = Conv(x, w, b); y = {POOL}, ceil_mode=1>(c)", "AveragePool Conv"),
        (f"c = Conv(x, w, b); y = {POOL}, pads=[1,1,1,1], count_include_pad=1>(c)", "Conv AveragePool"),
        (f"c = Conv<pads=[1,1,1,1]>(x, w, b); y = {POOL}>(c)", "Conv AveragePool"),
        ('r = Resize<mode="linear">(x, , twice); y = Conv(r, w, b)', "Conv Resize"),
        ("r = Resize<axes=[2,3]>(x, , , sizes); y = Conv(r, w, b)", "Conv Resize"),
        ('r = Resize<mode="linear">(x, , twice); y = Conv<strides=[2,2]>(r, w, b)', "Resize Conv"),
        ("r = Resize(x, , all_twice); y = Conv(r, wide, b)", "Resize Conv"),
    ],
)
def test_a_pointwise_convolution_moves_to_where_pixels_are_fewer(body, remaining):
    scales = {"twice": np.float32([1, 1, 2, 2]), "all_twice": np.float32([1, 2, 2, 2]), "sizes": [9, 11]}
    assert simplified(body, w=(3, 4, 1, 1), wide=(3, 8, 1, 1), b=(3,), **scales) == remaining


LAST = "Transpose<perm=[0,2,3,1]>"
FIRST = "Transpose<perm=[0,3,1,2]>"
SWAP = "Transpose<perm=[0,1,3,2]>"


@pytest.mark.parametrize(
    ("body", "outputs", "remaining"),
    [
        (f"a = {LAST}(x); y = {LAST}(a)", "y", "Transpose"),
        (f"a = {LAST}(x); y = {SWAP}(a)", "y", "Transpose"),
        (f"a = {LAST}(x); b = {FIRST}(a); y = Relu(b)", "y", "Relu"),
        (f"a = {LAST}(x); b = Add(a, k); c = Clip(b, 0.0, 1.0); y = {FIRST}(c)", "y", "Add Clip"),
        (f"a = {LAST}(x); r = Relu(x); b = {LAST}(r); c = Sub(a, b); y = {FIRST}(c)", "y", "Relu Sub"),
        (f"a = {LAST}(x); r = Relu(a); y = {FIRST}(r)", "r y", "Relu Transpose"),
        (
            f"a = {LAST}(x); b = {FIRST}(x); c = Add(a, b); y = {FIRST}(c)",
            "y",
            "Transpose Transpose Add Transpose",
        ),
        (f"a = {LAST}(x); s = Softmax(a); y = {FIRST}(s)", "y", "Transpose Softmax Transpose"),
        (f"a = {SWAP}(x); y = MatMul(x, a); z = MatMul(a, x)", "y z", "MatMul MatMul"),
        (f"a = {LAST}(x); y = MatMul(x, a)", "y", "Transpose MatMul"),
    ],
)
def test_transposes(body, outputs, remaining):
    assert simplified(body, "2,4,4,4", outputs, k=(4,)) == remaining


@pytest.mark.parametrize(
    ("joined", "parted", "remaining"),
    [
        ([6, 4, 5], [2, 3, 5, 4], "Transpose"),
        ([6, 5, 4], [2, 3, 5, 4], "Reshape Transpose Reshape"),
        ([6, 4, 5], [3, 2, 5, 4], "Reshape Transpose Reshape"),
    ],
)
def test_transpose_between_a_reshape_and_its_inverse(joined, parted, remaining):
    body = "a = Reshape(x, joined); t = Transpose<perm=[0,2,1]>(a); y = Reshape(t, parted)"
    assert simplified(body, "2,3,4,5", joined=joined, parted=parted) == remaining


def test_reshapes_merge_unless_the_second_copies_an_open_size():
    body = "a = Reshape(x, first); y = Reshape(a, second)"
    assert simplified(body, "N,4,6", first=[-1, 2, 3], second=[-1, 8]) == "Reshape"
    assert simplified(body, "N,M,6", first=[-1, 0, 3], second=[0, 0, 3, 1]) == "Reshape Reshape"


@pytest.mark.parametrize(
    "body",
    [
        "a = Reshape(x, rows_of_two); y = Unsqueeze(a, one)",
        "a = Unsqueeze(x, two); y = Reshape(a, rows_of_two)",
        "a = Squeeze(x, one); y = Unsqueeze(a, one)",
    ],
)
def test_merged_reshapes_still_refuse_a_size_that_does_not_fit(body):
    model = marquet.load(make_model(body, "N,M", rows_of_two=[0, 2], one=[1], two=[2]).SerializeToString())
    with pytest.raises(marquet.Error, match="Reshape|Squeeze"):
        model.run({"x": np.ones((3, 4), np.float32)})


def test_no_ops_twins_and_dead_nodes_go():
    body = """a = Identity(x); b = Mul(a, 1.0); c = Cast<to=1>(b); d = Concat<axis=0>(c); e = Pad(d, pads);
              f = Add(e, 2.0); g = Add(x, 2.0); dead = Exp(g); y = Mul(f, g)"""
    assert simplified(body, pads=[0] * 8) == "Add Mul"


def test_what_only_looks_like_a_no_op_stays():
    assert (
        simplified("y = Slice(x, start, end, axis, step)", start=[-1], end=[-9], axis=[1], step=[-1])
        == "Slice"
    )
    assert simplified("y = Mul(x, one)", "4", one=np.ones((1, 1), np.float32)) == "Mul"
    assert simplified("y = Sub(0.0, x)") == "Sub"


def test_random_nodes_are_neither_folded_nor_merged():
    body = "a = RandomNormalLike(x); b = RandomNormalLike(x); y = Sub(a, b)"
    model = marquet.load(make_model(body, "100").SerializeToString())
    first, second = (model.run({"x": np.zeros(100, np.float32)})["y"] for _ in range(2))
    assert first.any()
    assert (first != second).any()


def test_half_precision_weights_become_constants():
    weights = np.random.default_rng(3).standard_normal((80, 4, 3, 3)).astype(np.float16)
    assert simplified("w = Cast<to=1>(half); c = Conv(x, w); y = Mul(c, 3.0)", half=weights) == "Conv"


@pytest.mark.parametrize(("axis", "remaining"), [(1, "Relu"), (2, "Neg")])
def test_branch_on_a_fixed_size_is_taken_at_load(axis, remaining):
    body = """s = Shape(x); n = Gather(s, axis); c = Equal(n, four);
              y = If<then_branch = a () => (float[] p) { p = Relu(x) },
                     else_branch = b () => (float[] q) { q = Neg(x) }>(c)"""
    assert simplified(body, "N,4,5", axis=axis, four=4) == remaining


def test_folding_stops_at_its_limit():
    source = make_model("c = ConstantOfShape(size); s = ReduceSum(c); y = Add(x, s)", "1", size=[1 << 20])
    with pytest.raises(marquet.LimitExceeded, match="folded_bytes"):
        marquet.load(source.SerializeToString(), limits={"folded_bytes": 1 << 20})


def test_merged_node_lists_its_sources():
    model = make_model("c = Conv(x, w); m = Mul(c, 2.0); y = Add(m, 1.0)", "1,4,5,6", w=(3, 4, 1, 1))
    (node,) = marquet.load(model.SerializeToString(), **REFERENCE).explain()["nodes"]
    assert (node["name"], node["sources"]) == ("c", ["c", "m", "y"])


def test_long_chain_collapses():
    builder = marquet.Builder()
    value = builder.input("x", np.float32, (2, 3))
    for _ in range(30_001):
        value = builder.op("Transpose", [value])
    builder.output("y", value)
    model = marquet.load(builder, **REFERENCE)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(model.run({"x": x})["y"], x.T)
    assert len(model.explain()["nodes"]) == 1


@pytest.mark.parametrize(
    ("x", "grouped", "left"),
    [
        ("2,6,5,4", [0, 3, -1], "GroupNormalization"),
        ("N,6,H,W", [0, 3, -1], "GroupNormalization"),
        ("2,6,5,4", [2, 3, 40], "GroupNormalization"),
        ("2,6,5,4", [4, 3, -1], "Reshape InstanceNormalization Reshape Mul Add"),
        ("2,6,5,4", [0, 4, -1], "Reshape InstanceNormalization Reshape Mul Add"),
    ],
)
def test_group_normalization(x, grouped, left):
    body = """r = Reshape(x, grouped); n = InstanceNormalization<epsilon = 0.01>(r, s, b); whole = Shape(x);
              back = Reshape(n, whole); m = Mul(back, gamma); y = Add(m, beta)"""
    groups = (grouped[1],)
    assert simplified(body, x, grouped=grouped, s=groups, b=groups, gamma=(6, 1, 1), beta=(6, 1, 1)) == left


@pytest.mark.parametrize(("scale", "left"), [(1, "Relu"), (1.1, "Resize Relu")])
def test_a_resize_that_keeps_the_shape(scale, left):
    body = 'r = Resize<mode = "cubic">(x, , scales); y = Relu(r)'
    model = make_model(body, "2,4,5,6", scales=np.float32([1, 1, 1, scale]))
    shapes = {"x": [2, 4, 5, 6]}
    assert (
        " ".join(node["op"] for node in marquet.load(model.SerializeToString()).explain(shapes)["nodes"])
        == left
    )


def test_a_float16_model_runs_on_float32_kernels():
    random = np.random.default_rng(3)
    table, weights = (random.standard_normal(shape).astype(np.float16) for shape in [(9, 40), (40, 40)])
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (int64[5] ids) => (float16[] y, float16[] h) {
            e = Gather(table, ids) h = MatMul(e, weights) t = Transpose(h) r = Relu(t) y = MatMul(r, e)
        }""")
    model.graph.initializer.extend(
        [onnx.numpy_helper.from_array(table, "table"), onnx.numpy_helper.from_array(weights, "weights")]
    )
    loaded = marquet.load(model.SerializeToString())
    inputs = {"ids": np.array([3, 0, 8, 8, 1])}
    rows = table[inputs["ids"]].astype(np.float64)
    hidden = rows @ weights
    for actual, exact in zip(
        loaded.run(inputs).values(), [np.maximum(hidden.T, 0) @ rows, hidden], strict=True
    ):
        assert actual.dtype == np.float16
        np.testing.assert_allclose(actual, exact, rtol=2**-11, atol=1e-4)
    assert {step["op"] for step in loaded.profile(inputs) if step["kernel"] == "reference"} <= {"Cast"}
    untouched = marquet.load(model.SerializeToString(), **REFERENCE).explain()["nodes"]
    assert "Cast" not in [node["op"] for node in untouched]


def test_a_large_constant_is_folded_to_the_bits_that_a_run_would_give():
    random = np.random.default_rng(3)
    a, b = (random.standard_normal((256, 256), np.float32) for _ in range(2))
    body = "p = MatMul({}, b); s = Sin(p); y = Max(s, {})"
    lowest = np.full(1, -2, np.float32)
    folded = make_model(body.format("a", "x"), "1", "y", a=a, b=b).SerializeToString()
    computed = make_model(body.format("x", "lowest"), "256,256", "y", b=b, lowest=lowest).SerializeToString()
    model = marquet.load(folded, precision="bf16")
    assert [node["op"] for node in model.explain()["nodes"]] == ["Max"]
    actual = model.run({"x": lowest})["y"]
    np.testing.assert_array_equal(actual, marquet.load(computed).run({"x": a})["y"])
    np.testing.assert_allclose(actual, np.sin(np.float64(a) @ b), atol=1e-4)
    oracle = marquet.load(folded, **REFERENCE).run({"x": lowest})["y"]
    np.testing.assert_array_equal(oracle, marquet.load(computed, **REFERENCE).run({"x": a})["y"])
    assert (actual != oracle).any()
