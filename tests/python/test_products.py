"""Einsum, products of wide types and determinants against NumPy, and integer biases against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import Fed, assert_agrees, assert_close, integers, load, model, node, normal, one_node


def kernels_of(loaded, feeds):
    return [step["kernel"] for step in loaded.profile(feeds)]


def operators_of(loaded):
    return [each["op"] for each in loaded.explain()["nodes"]]


def numbers(random, dtype, shape):
    if np.issubdtype(dtype, np.integer):
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
    return np.asarray(random.standard_normal(shape), dtype)


def assert_equal_or_close(actual, expected):
    if expected.dtype.kind == "f":
        tolerance = {2: 2e-3, 4: 2e-5, 8: 1e-13}[expected.itemsize]
        assert_close(actual, expected, tolerance, floor=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def random_equation(random):
    """An equation, and a function that draws shapes for it. A star stands for the ellipsis."""
    terms = []
    for _ in range(random.choice([1, 2, 2, 2, 3, 4])):
        letters = list(random.choice([*"abcDe"], random.integers(0, 5), replace=random.random() < 0.25))
        if random.random() < 0.2:
            letters.insert(random.integers(0, len(letters) + 1), "*")
        terms.append("".join(letters))
    used = random.permutation(sorted(set("".join(terms))))
    output = "".join(letter for letter in used if letter == "*" or random.random() < 0.55)
    equation = ",".join(terms) + ("" if random.random() < 0.15 else "->" + output)
    ellipses = ["yz"[random.integers(0, 3) :] for _ in terms]

    def draw_shapes():
        sizes = {letter: random.choice([0, *[1, 2, 3, 4, 5, 9] * 5]) for letter in "abcDeyz"}
        shapes = []
        for term, ellipsis in zip(terms, ellipses, strict=True):
            own = {letter: 1 if random.random() < 0.1 else size for letter, size in sizes.items()}
            shapes.append([own[letter] for letter in term.replace("*", ellipsis)])
        return shapes

    return equation.replace("*", "..."), draw_shapes


@pytest.mark.parametrize("open_sizes", [False, True])
def test_random_equations(open_sizes):
    for seed in range(200):
        random = np.random.default_rng([seed, open_sizes])
        equation, draw_shapes = random_equation(random)
        dtype = random.choice([np.float32] * 4 + [np.float64, np.float16, np.int32, np.int64, np.uint8])
        arrays = [numbers(random, dtype, shape) for shape in draw_shapes()]
        operands = [array if random.random() < 0.25 else Fed(array) for array in arrays]
        proto, feeds = one_node("Einsum", operands, open_sizes=open_sizes, equation=equation)
        loaded = load(proto)
        assert "Einsum" not in operators_of(loaded), equation
        for _ in range(3 if open_sizes and len(feeds) == len(arrays) else 1):
            wide = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
            try:
                assert_equal_or_close(loaded.run(feeds)["y"], np.asarray(np.einsum(equation, *wide), dtype))
            except Exception as error:
                error.add_note(f"{equation} of {dtype.__name__} {[array.shape for array in arrays]}")
                raise
            arrays = [numbers(random, dtype, shape) for shape in draw_shapes()]
            feeds = {f"x{index}": array for index, array in enumerate(arrays)}


def test_open_sizes_that_disagree_are_an_error():
    for equation, shapes in {
        "ij,jk": [(2, 3), (4, 2)],
        "ii->i": [(2, 3)],
        "ij,ij->ij": [(2, 3), (2, 4)],
    }.items():
        proto, feeds = one_node(
            "Einsum", [Fed(normal(*s)) for s in shapes], open_sizes=True, equation=equation
        )
        with pytest.raises(Exception, match="broadcast"):
            load(proto).run(feeds)


def test_a_chain_is_multiplied_from_its_narrow_end():
    square = normal(300, 300)
    proto, feeds = one_node("Einsum", [square, Fed(square), Fed(normal(300, 2))], equation="ij,jk,kl->il")
    loaded = load(proto)
    assert loaded.explain()["arena_bytes"] < square.nbytes
    assert_close(loaded.run(feeds)["y"], square @ (square @ feeds["x2"]))


def test_constants_are_packed_on_either_side():
    weights = normal(24, 4, 8)
    for equation, operands in {
        "bsd,dnh->bsnh": [Fed(normal(2, 9, 24)), weights],
        "dnh,bsnh->bsd": [weights, Fed(normal(2, 9, 4, 8))],
    }.items():
        proto, feeds = one_node("Einsum", operands, constant_first=True, equation=equation)
        (kernel,) = kernels_of(load(proto), feeds)
        assert kernel.startswith("matmul_f32")


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    ("scores", "mixing"), [("bhid,bhjd->bhij", "bhij,bhjd->bhid"), ("btnh,bsnh->bnts", "bnts,bsnh->btnh")]
)
def test_attention_is_fused(scores, mixing, open_sizes):
    nodes = [
        node("Einsum", "q k", "s", equation=scores),
        node("Mul", "s scale", "t"),
        node("Softmax", "t", "p"),
        node("Einsum", "p v", "y", equation=mixing),
    ]
    feeds = {name: normal(2, 5, 7, 16) for name in "qkv"}
    shape = [None, None, None, 16] if open_sizes else [2, 5, 7, 16]
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in feeds]
    proto = model(nodes, inputs, "y", {"scale": np.float32(0.25)})
    assert_agrees(proto, feeds)
    assert [name.split("_")[0] for name in kernels_of(load(proto), feeds) if name != "copy"] == ["attention"]


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.uint32, np.int64])
def test_wide_types(dtype, cpu_options):
    random = np.random.default_rng(3)
    for a_shape, b_shape in [
        [(37, 300), (300, 45)],
        [(2, 1, 7, 9), (3, 9, 18)],
        [(1, 70), (70, 83)],
        [(90, 70), (70,)],
        [(40, 3, 4), (40, 4, 5)],
        [(5, 8, 1, 37), (8, 37, 1)],
        [(5, 7), (7, 80_003)],
    ]:
        a, b = numbers(random, dtype, a_shape), numbers(random, dtype, b_shape)
        for right in (b, Fed(b)):
            proto, feeds = one_node("MatMul", [a, right])
            loaded = load(proto, **cpu_options)
            assert_equal_or_close(loaded.run(feeds)["y"], a @ b)
            assert "reference" not in kernels_of(loaded, feeds)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("bias", [(), (21,), (13, 1), (13, 21)])
def test_wide_gemm(dtype, bias):
    random = np.random.default_rng(4)
    a, b, c = (numbers(random, dtype, shape) for shape in [(13, 270), (270, 21), bias])
    for flips in np.ndindex(2, 2):
        left, right = (
            np.ascontiguousarray(x.T) if flip else x for x, flip in zip((a, b), flips, strict=True)
        )
        for operands in ([left, right, c], [left, Fed(right), Fed(c)]):
            proto, feeds = one_node("Gemm", operands, transA=flips[0], transB=flips[1])
            assert_equal_or_close(load(proto).run(feeds)["y"], a @ b + c)


def test_few_rows_read_a_wide_right_side_in_place():
    proto, feeds = one_node("MatMul", [normal(3, 3), Fed(normal(3, 1_000_003))])
    assert_agrees(proto, feeds)
    assert kernels_of(load(proto), feeds)[0].startswith("matmul_small_f32")


def test_float64_products_keep_subnormals():
    proto, feeds = one_node("MatMul", [np.full((8, 8), 1e-310), np.eye(8)])
    assert (load(proto).run(feeds)["y"] == 1e-310).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_determinants(dtype, cpu_options):
    for side in (1, 2, 3, 4, 8, 9, 43, 131):
        matrices = normal(6, side, side, dtype=dtype) * dtype(1.6 / np.sqrt(side))
        matrices[1, :, side // 2] = 0
        matrices[2] = np.eye(side)[::-1]
        expected = np.linalg.det(matrices.astype(np.float64))
        matrices[3, -1, 0] = expected[3] = np.nan
        proto, feeds = one_node("Det", [matrices])
        loaded = load(proto, **cpu_options)
        np.testing.assert_allclose(
            loaded.run(feeds)["y"], expected, rtol=1e-6 if dtype is np.float32 else 1e-9
        )
    assert kernels_of(loaded, feeds)[0].startswith("determinant")


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    ("op", "x", "w", "bias", "attributes"),
    [
        ("MatMulInteger", (3, 19, 40), (40, 75), (75,), {}),
        ("MatMulInteger", (19, 40), (40, 75), (), {}),
        ("ConvInteger", (2, 12, 7, 9), (37, 12, 1, 1), (1, 37, 1, 1), {}),
        ("ConvInteger", (1, 32, 20, 20), (40, 32, 3, 3), (40, 1, 1), {"pads": [1] * 4}),
        ("ConvInteger", (1, 20, 7, 9), (20, 1, 3, 3), (20, 1, 1), {"group": 20}),
        ("ConvInteger", (2, 5, 9, 30, 40), (12, 5, 3, 2, 3), (12, 1, 1, 1), {"pads": [1, 0, 1, 2, 1, 0]}),
        ("ConvInteger", (1, 6, 5, 4, 7), (6, 1, 2, 3, 3), (), {"group": 6, "strides": [2, 1, 1]}),
        ("ConvInteger", (2, 9, 3, 4, 7), (11, 9, 1, 3, 3), (), {}),
    ],
)
def test_an_integer_bias_is_fused(op, x, w, bias, attributes, scaled):
    nodes = [node(op, "x w zero", "s", **attributes), node("Add", "b s", "t" if scaled else "y")]
    if scaled:
        nodes += [node("Cast", "t", "u", to=1), node("Mul", "u scale", "v"), node("Relu", "v", "y")]
    feeds = {"x": integers(np.uint8, *x), "b": integers(np.int32, *bias, low=-(10**6), high=10**6)}
    proto = model(
        nodes, feeds, "y", {"w": integers(np.uint8, *w), "zero": np.uint8(77), "scale": np.float32(0.01)}
    )
    assert_agrees(proto, feeds)
    assert len([name for name in kernels_of(load(proto), feeds) if name != "copy"]) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_volumes(dtype):
    # Both have one type, since ONNX Runtime's products of uint8 and int8 saturate without VNNI.
    x, w = integers(dtype, 2, 8, 7, 33, 35), integers(dtype, 10, 8, 3, 3, 3)
    scale, zero = np.float32(0.02), dtype(31)
    operands = [x, scale, zero, w, scale, dtype(np.iinfo(dtype).min + 128), np.float32(0.9), zero]
    proto, feeds = one_node("QLinearConv", operands, pads=[1] * 6)
    loaded = load(proto)
    assert_agrees(proto, feeds, steps=1)
    assert "reference" not in kernels_of(loaded, feeds)


def test_an_integer_addend_by_row_is_not_taken_for_a_bias():
    feeds = {"x": integers(np.uint8, 9, 9), "b": integers(np.int32, 9, 1, low=-999, high=999)}
    nodes = [node("MatMulInteger", "x w", "s"), node("Add", "s b", "y")]
    assert_agrees(model(nodes, feeds, "y", {"w": integers(np.uint8, 9, 9)}), feeds)


@pytest.mark.parametrize("spread", [15, 45, 64])
def test_weights_of_any_spread_are_multiplied_exactly(spread, cpu_options):
    """Without dot products, the spread decides how many products may meet in 16 bits."""
    a, b = integers(np.uint8, 23, 203), integers(np.int8, 203, 41, low=-spread, high=spread)
    a[0], b[:4, 3], b[:4, 4] = 255, spread, -spread
    outliers = b.copy()
    outliers[:2, 5:9], outliers[100:102, 20] = 127, -128
    barely = b.copy()
    barely[200:202, 40] = 65
    for weights in (b, outliers, barely):
        for right in (weights, Fed(weights)):
            proto, feeds = one_node("MatMulInteger", [a, right])
            assert_equal_or_close(load(proto, **cpu_options).run(feeds)["y"], a.astype(np.int32) @ weights)
