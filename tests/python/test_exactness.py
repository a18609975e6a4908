"""Where a file's arithmetic is exact, no rewrite or kernel makes it inexact."""

import numpy as np
import onnx
import pytest
from onnx_models import f32, generator, i64, load, normal, one_node, run
from text_models import make_model

ROOTS = np.arange(3, 256, dtype=np.float32)


def whole(*shape, low=0, high=256):
    return np.float32(generator().integers(low, high, shape))


def model_for(body, x, **constants):
    model = make_model(body, ",".join(map(str, x.shape)), **constants)
    model.graph.output[0].ClearField("type")
    return model


def result_of(body, x, options, **constants):
    return run(model_for(body, x, **constants), {"x": x}, **options)[0]


def operators_of(body, x, **constants):
    return " ".join(node["op"] for node in load(model_for(body, x, **constants)).explain()["nodes"])


def assert_equal(found, exact):
    np.testing.assert_array_equal(found, np.float32(exact), strict=True)


BRANCHES = (
    "If<then_branch = a () => (float[] p) {{ {} }}, else_branch = b () => (float[] n) {{ n = Neg(x) }}>(c)"
)
CONDITION = "top = ReduceMax<keepdims=0>(x); c = Greater(top, 0.0);"
PRODUCT = "m = MatMul(x, w);"


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        (PRODUCT + "y = Div(m, 41.0)", lambda x, w: x @ w / 41),
        (PRODUCT + "q = Div(m, 7.0); y = Floor(q)", lambda x, w: x @ w // 7),
        (PRODUCT + "q = Div(m, by_column); y = Ceil(q)", lambda x, w: np.ceil(x @ w / f32(7, 25, 255))),
        (PRODUCT + "t = Transpose(m); y = Div(t, 25.0)", lambda x, w: (x @ w / 25).T),
        (PRODUCT + "a = Add(m, 3.0); q = Div(a, 7.0); y = Sub(q, 5.0)", lambda x, w: (x @ w + 3) / 7 - 5),
        (PRODUCT + "q = Mul(m, 0.1); y = Round(q)", lambda x, w: np.round(x @ w * 0.1)),
        (PRODUCT + "a = Sub(m, 900.0); y = Add(a, 0.000001)", lambda x, w: x @ w - 900 + 1e-6),
        ("t = Mul(x, 41.0); r = Relu(t); q = Div(r, 41.0); y = MatMul(q, w)", lambda x, w: x @ w),
        (
            PRODUCT + "y = BatchNormalization<epsilon=0.0>(m, ones, ones, by_column, squares)",
            lambda x, w: (x @ w - f32(7, 25, 255)) / 41 + 1,
        ),
        (CONDITION + "y = " + BRANCHES.format(PRODUCT + "p = Div(m, 7.0)"), lambda x, w: x @ w / 7),
    ],
)
@pytest.mark.parametrize("unit", [1, 1 / 16])
def test_arithmetic_on_a_product_of_round_numbers_is_rounded_as_written(body, formula, unit, load_options):
    x, w = whole(2000, 4), whole(4, 3, low=1, high=5) * np.float32(unit)
    constants = {"by_column": f32(7, 25, 255), "ones": f32(1, 1, 1), "squares": f32(41, 41, 41) ** 2}
    assert_equal(result_of(body, x, load_options, w=w, **constants), formula(x, w))


def flat_images(*sides):
    """Each of 256 greys, four channels to an image."""
    greys = np.arange(256, dtype=np.float32).reshape(64, 4, *[1] * len(sides))
    return greys * np.ones(sides, np.float32), greys


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv<group=4>(x, box); y = Div(c, 49.0)",
        "c = ConvTranspose<group=4, pads=[6,6,6,6]>(x, box); y = Div(c, 49.0)",
        "y = GlobalAveragePool(x)",
        "t = Transpose<perm=[0,2,3,1]>(x); r = Mul(t, t); s = Sqrt(r); m = ReduceMean(s, middle);"
        "y = Transpose<perm=[0,3,1,2]>(m)",
        "y = AveragePool<kernel_shape=[7,7]>(x)",
        "y = AveragePool<kernel_shape=[7,7], pads=[3,3,3,3]>(x)",
    ],
)
def test_the_mean_of_a_flat_image_is_its_grey(body, load_options):
    x, greys = flat_images(7, 7)
    y = result_of(body, x, load_options, box=np.ones((4, 1, 7, 7), np.float32), middle=i64(1, 2))
    assert_equal(y, np.broadcast_to(greys, y.shape))


@pytest.mark.parametrize("count", [3, 7, 41, 47, 55])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_mean_is_the_sum_divided_once(count, axis, load_options):
    x = whole(*np.roll([count, 300], axis))
    assert_equal(
        result_of("y = ReduceMean(x, axes)", x, load_options, axes=[axis]), x.sum(axis, keepdims=True) / count
    )


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_a_pool_over_three_axes_divides_once(counts_padding, load_options):
    x = whole(2, 5, 4, 5, 6)

    def sums(volume):
        padded = np.pad(volume, [(0, 0)] * 2 + [(1, 1)] * 3)
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3), (2, 3, 4)).sum(axis=(5, 6, 7))

    pool = one_node("AveragePool", [x], kernel_shape=[3] * 3, pads=[1] * 6, count_include_pad=counts_padding)
    assert_equal(run(*pool, **load_options)[0], sums(x) / (27 if counts_padding else sums(np.ones_like(x))))


def test_the_mean_of_a_flat_region_is_its_grey(load_options):
    x, greys = flat_images(9, 9)
    operands = [x, np.tile(f32(1, 1, 8, 8), (64, 1)), np.arange(64)]
    assert_equal(run(*one_node("RoiAlign", operands), **load_options)[0], greys)


def test_a_pointwise_convolution_of_whole_numbers_stays_before_its_pool(load_options):
    x, w = whole(200, 4, 3, 3), whole(2, 4, 1, 1, high=5)
    y = result_of(
        "c = Conv(x, w); y = AveragePool<kernel_shape=[3,3], strides=[3,3]>(c)", x, load_options, w=w
    )
    assert_equal(y[:, :, 0, 0], x.sum(axis=(2, 3)) @ w[:, :, 0, 0].T / 9)
    resized = 'r = Resize<mode="linear">(x, , scales); y = Conv(r, w)'
    assert operators_of(resized, x, w=w, scales=f32(1, 1, 3, 3)) == "Resize Conv"


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean(x, last); d = Sub(x, m); p = Mul(d, d); v = ReduceMean(p, last); e = Add(v, 0.0);"
        "s = Sqrt(e); y = Div(d, s)",
        "p = Mul(x, x); v = ReduceMean(p, last); e = Add(v, 0.000000000001); s = Sqrt(e); y = Div(x, s)",
        "y = LayerNormalization<epsilon=1e-12>(x, fourteen_ones)",
        "y = InstanceNormalization<epsilon=1e-12>(x, one, zero)",
        "y = LRN<size=1, alpha=1.0, beta=0.5, bias=1e-12>(x)",
    ],
)
def test_values_one_deviation_from_the_mean_become_one(body, load_options):
    signs = np.tile(f32(1, -1), (len(ROOTS), 1, 7))
    constants = {"last": [-1], "fourteen_ones": np.ones(14, np.float32), "one": f32(1), "zero": f32(0)}
    assert_equal(result_of(body, signs * ROOTS[:, None, None], load_options, **constants), signs)


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("m = Mul(x, 0.1); y = Add(m, 0.5)", lambda x: x * 0.1 + 0.5),
        ("m = Mul(x, 0.1); a = Add(m, -3.0); y = Sign(a)", lambda x: np.sign(x * 0.1 - 3)),
        ("a = Add(x, 0.125); y = Pow(a, -2.0)", lambda x: 1 / (x + 0.125) ** 2),
        ("q = Div(x, 41.0); y = Floor(q)", lambda x: x // 41),
        (
            "a = Add(x, 3.0); g = Clip(a, 0.0, 6.0); m = Mul(x, g); h = Mul(m, 0.166666); y = Floor(h)",
            lambda x: np.floor(x * np.clip(x + 3, 0, 6) * 0.166666),
        ),
    ],
)
def test_elementwise_steps_are_rounded_as_written(body, formula, load_options):
    x = np.arange(-200, 200, dtype=np.float32) / 4
    assert_equal(result_of(body, x, load_options), formula(x))


@pytest.mark.parametrize(
    "body", ["y = HardSwish(x)", "a = Add(x, 3.0); g = Clip(a, 0.0, 6.0); m = Mul(x, g); y = Div(m, 6.0)"]
)
def test_hard_swish_of_multiples_of_three_is_exact(body, load_options):
    x = np.arange(-200, 200, dtype=np.float32) * 3 / 128
    assert_equal(result_of(body, x, load_options), x * np.clip(x + 3, 0, 6) / 6)


def test_rounding_by_a_large_addend_survives_after_a_trained_layer(load_options):
    y = result_of(
        PRODUCT + "a = Add(m, 12582912.0); y = Sub(a, 12582912.0)", normal(50, 8), load_options, w=(8, 3)
    )
    assert y.any()
    assert_equal(y, np.round(y))


def test_a_fold_does_not_take_weights_out_of_range(load_options):
    x, w = normal(5, 8), normal(8, 3)
    for body, inputs, factors in [
        (PRODUCT + "y = Mul(m, k)", x * 1e-35, {"w": w * 1e10, "k": np.float32(1e30)}),
        ("m = Mul(x, k); y = MatMul(m, w)", x * 1e35, {"w": w * 1e-10, "k": np.float32(1e-35)}),
    ]:
        exact = np.float64(inputs) @ factors["w"] * factors["k"]
        np.testing.assert_allclose(result_of(body, inputs, load_options, **factors), exact, rtol=1e-3)


def test_adding_zero_clears_the_sign_of_a_divisor(load_options):
    assert_equal(result_of("a = Add(x, 0.0); y = Div(1.0, a)", f32(-0.0, 0), load_options), [np.inf] * 2)
    assert operators_of("a = Add(x, 0.0); y = Exp(a)", f32(0)) == "Exp"


@pytest.mark.parametrize(
    "ending",
    [
        "y = Floor(m)",
        "t = Transpose(m); i = Cast<to=6>(t); y = Cast<to=10>(i)",
        "top = ReduceMax<keepdims=0>(x); c = Greater(top, tenth); y = "
        + BRANCHES.format("p = Floor(m)").replace("float", "float16"),
    ],
)
def test_float16_steps_are_rounded_in_front_of_a_discontinuity(ending, load_options):
    x, tenth, three = np.arange(2000, dtype=np.float16), np.float16(0.1), np.float16(3)
    model = make_model(f"q = Mul(x, tenth); m = Mul(q, three); {ending}", "2000", tenth=tenth, three=three)
    for end in [*model.graph.input, *model.graph.output]:
        end.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    np.testing.assert_array_equal(run(model, {"x": x}, **load_options)[0], np.floor(x * tenth * three))


def test_float16_steps_of_a_body_are_rounded_for_what_follows_it(load_options):
    x, tenth, three = np.arange(2000, dtype=np.float16), np.float16(0.1), np.float16(3)
    branches = BRANCHES.format("q = Mul(x, tenth); p = Mul(q, three)").replace("float", "float16")
    body = f"top = ReduceMax<keepdims=0>(x); c = Greater(top, tenth); m = {branches} y = Floor(m)"
    model = make_model(body, "2000", tenth=tenth, three=three)
    for end in [*model.graph.input, *model.graph.output]:
        end.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    np.testing.assert_array_equal(run(model, {"x": x}, **load_options)[0], np.floor(x * tenth * three))


NORMALISED = "c = Conv(x, w); n = BatchNormalization(c, s, t, mean, variance);"


@pytest.mark.parametrize(
    ("body", "remaining"),
    [
        (NORMALISED + "y = ArgMax<axis=1>(n)", "Conv ArgMax"),
        (NORMALISED + "y = Greater(n, 0.5)", "Conv Greater"),
        (NORMALISED + "m = Mul(n, 0.3); g = Sigmoid(m); y = Greater(g, 0.5)", "Conv Sigmoid Greater"),
        ("q = Div(x, 255.0); c = Conv(q, w); y = ArgMax<axis=1>(c)", "Conv ArgMax"),
        ("g = Sigmoid(x); m = Mul(x, g); c = Conv(m, w); y = Greater(c, 0.0)", "Swish Conv Greater"),
        ("c = Conv(x, counts); q = Div(c, 16.0); a = Add(q, 0.5); y = Floor(a)", "Conv Floor"),
        (
            "c = Conv(x, w); q = Div(c, 7.0); r = Relu(q); u = Transpose(r); y = Floor(u)",
            "Conv Div Relu Transpose Floor",
        ),
    ],
)
@pytest.mark.parametrize("stored_as", [np.float32, np.float16])
def test_what_stays_folded(body, remaining, stored_as):
    constants = {"s": (6,), "t": (6,), "mean": (6,), "variance": normal(6) ** 2, "counts": whole(6, 4, 3, 3)}
    w = np.float32(stored_as(normal(6, 4, 3, 3)))
    assert operators_of(body, normal(1, 4, 5, 5), w=w, **constants) == remaining
