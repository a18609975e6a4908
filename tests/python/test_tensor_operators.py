"""Edges of the elementwise, reducing and indexing operators that ONNX's node suite leaves out."""

import marquet
import ml_dtypes
import numpy as np
import onnx
import pytest

LOWEST = np.iinfo(np.int64).min
HIGHEST = np.iinfo(np.int64).max


@pytest.fixture(params=["reference", "cpu"])
def run(request):
    """Runs one operator. Arrays are given at run time, with open sizes; lists are int64 constants."""

    def run_operator(op, *operands, outputs=1, **attributes):
        builder = marquet.Builder()
        feed = {f"x{i}": x for i, x in enumerate(operands) if not isinstance(x, list)}
        values = [
            builder.input(f"x{i}", x.dtype, (None,) * x.ndim)
            if f"x{i}" in feed
            else builder.constant(np.int64(x))
            for i, x in enumerate(operands)
        ]
        for i, value in enumerate(builder.op_with_outputs(outputs, op, values, attributes)):
            builder.output(f"y{i}", value)
        results = list(marquet.load(builder, backends=[request.param]).run(feed).values())
        return results if outputs > 1 else results[0]

    return run_operator


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def ramp(*shape, dtype=np.float32):
    return np.random.default_rng(0).permutation(int(np.prod(shape))).reshape(shape).astype(dtype)


def number_of(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize(
    "name",
    [
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float4_e2m1fn",
    ],
)
def test_small_floats_convert_at_every_code_and_every_tie(run, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        reals = codes.astype(np.float32)
        same(run("Cast", codes, to=number_of(np.float32)), reals)
        finite = np.unique(reals[np.isfinite(reals)])
        ties = finite[:-1] / 2 + finite[1:] / 2
        beyond = np.float32([np.inf, -np.inf, 1e-45, *finite[-1] * np.linspace(1, 1.3, 301)])
        probes = np.concatenate(
            [finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond]
        )
        actual = run("Cast", probes, to=number_of(dtype), saturate=0)
        same(actual.astype(np.float32), probes.astype(dtype).astype(np.float32))


def test_floats_outside_an_integer_type_saturate(run):
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, -2.9])
    same(run("Cast", x, to=number_of(np.int64)), np.int64([0, HIGHEST, LOWEST, HIGHEST, -2]))
    same(run("Cast", x, to=number_of(np.uint8)), np.uint8([0, 255, 0, 255, 0]))


INTEGER_OPERATORS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "FloorDiv": np.floor_divide,
    "Mod": np.mod,
    "Max": np.maximum,
    "Less": np.less,
    "BitwiseXor": np.bitwise_xor,
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("op", INTEGER_OPERATORS)
def test_integers_wrap_at_their_limits(run, op, dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min or 2, limits.max, limits.max - 1, 1, 7, -1 if limits.min else 3], dtype)
    with np.errstate(over="ignore"):
        same(run(op, edges[:, None], edges), INTEGER_OPERATORS[op](edges[:, None], edges))


def test_integer_division_and_powers(run):
    same(run("Div", np.int64([LOWEST, -7, 7]), np.int64([-1, 2, -2])), np.int64([LOWEST, -3, -3]))
    same(run("Pow", np.int64([3, -1, 2, 1]), np.int64([39, -3, -1, LOWEST])), np.int64([3**39, -1, 0, 1]))
    for op in ["Div", "Mod", "FloorDiv"]:
        with pytest.raises(marquet.InvalidInput, match="divided by zero"):
            run(op, np.int32([1]), np.int32([0]))


def test_shifts_by_the_width_or_more(run):
    x, by = np.uint64([2**63 + 1] * 3), np.uint64([63, 64, 2**64 - 1])
    same(run("BitShift", x, by, direction="LEFT"), np.uint64([2**63, 0, 0]))
    same(run("BitShift", x, by, direction="RIGHT"), np.uint64([1, 0, 0]))
    same(run("BitShift", np.int8([-8, -8]), np.int8([1, 100]), direction="RIGHT"), np.int8([-4, -1]))


@pytest.mark.parametrize(("a", "b"), [((7, 1, 300), (5, 1)), ((300, 2), (2,)), ((), (1, 1)), ((3, 0), (1,))])
def test_broadcasting(run, a, b):
    x, y = ramp(*a, dtype=np.int32), ramp(*b, dtype=np.int32)
    same(run("Sub", x, y), x - y)
    same(run("Where", np.asarray(y % 2 == 0), x, y), np.where(y % 2 == 0, x, y))


@pytest.mark.parametrize("axes", [[0], [1, 2], [0, 3], [-1], [0, 1, 2, 3]])
@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float64])
def test_reductions(run, axes, dtype):
    x = ramp(3, 1, 4, 300, dtype=dtype)
    same(run("ReduceSum", x, axes), x.sum(tuple(axes), dtype, keepdims=True))
    same(run("ReduceMin", x, axes, keepdims=0), x.min(tuple(axes)))


def test_no_rows_give_identities(run):
    none = np.zeros((0, 2), np.float32)
    same(run("Gather", ramp(3, 2), np.int64([])), none)
    same(run("ReduceSum", none, [0], keepdims=0), np.float32([0, 0]))
    same(run("ReduceMax", none, [0], keepdims=0), np.float32([-np.inf] * 2))
    same(run("ReduceMin", none.astype(np.int8), [0], keepdims=0), np.int8([127, 127]))
    same(run("Pad", none, [1, 0, 0, 0], np.array(5, np.float32)), np.float32([[5, 5]]))
    same(run("ScatterND", ramp(3, 2), np.zeros((0, 1), np.int64), none), ramp(3, 2))
    same(run("NonZero", none), np.zeros((2, 0), np.int64))
    same(run("Unique", none, axis=0), none)


def test_log_sum_exp_does_not_overflow(run):
    x = np.float32([[1000, 1000], [-np.inf, -np.inf]])
    np.testing.assert_allclose(run("ReduceLogSumExp", x, [1], keepdims=0), [1000 + np.log(2), -np.inf])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pads_that_are_wider_than_the_input_or_negative(run, mode):
    x = ramp(3, 4, 2)
    same(run("Pad", x, [7, 1, 0, 0, 9, 0], mode=mode), np.pad(x, [(7, 0), (1, 9), (0, 0)], mode))
    same(run("Pad", x, [-1, 2, 1, 1, -1, 1], mode=mode), np.pad(x[1:, :-1], [(0, 1), (2, 0), (1, 1)], mode))


def test_constant_pad_may_move_the_input_out_of_sight(run):
    same(run("Pad", ramp(3) + 1, [-5, 4]), np.float32([0, 0]))
    same(run("Pad", ramp(3) + 1, [4, -5]), np.float32([0, 0]))


@pytest.mark.parametrize("index", [3, -4, HIGHEST, LOWEST])
def test_index_outside_the_data_is_an_error(run, index):
    x, indices, update = ramp(3, 3), np.int64([[index]]), ramp(1, 3)
    for op, *operands in [
        ("Gather", x, indices),
        ("GatherElements", x, indices),
        ("GatherND", x, indices),
        ("ScatterElements", x, indices, update[:, :1]),
        ("ScatterND", x, indices, update),
        ("TensorScatter", x[None], update[None], indices[0]),
    ]:
        with pytest.raises(marquet.InvalidInput, match=f"{op}.*index {index}"):
            run(op, *operands)


def test_gather_with_batch_axes(run):
    x, indices = ramp(2, 3, 4), np.int32([[3, 0], [-1, 1]])
    same(run("Gather", x, indices, axis=2, batch_dims=1), np.stack([x[i][:, indices[i]] for i in range(2)]))


@pytest.mark.parametrize(
    ("axis", "block", "scales"), [(0, 0, (5,)), (1, 0, (6,)), (1, 4, (5, 2)), (0, 2, (3, 6))]
)
def test_quantised_table_gives_real_rows(axis, block, scales):
    table, scale, zero = ramp(5, 6, dtype=np.int8), ramp(*scales) + 1, ramp(*scales, dtype=np.int32) % 3
    builder = marquet.Builder()
    weights = builder.constant(
        table, marquet.Quantization(scale.ravel(), zero.ravel(), axis=axis, block_size=block)
    )
    builder.output("rows", builder.op("Gather", [weights, builder.input("i", np.int64, (3,))]))
    builder.output("all", builder.op("Neg", [weights]))

    def spread(x):
        return np.repeat(x, block, axis)[:5, :6] if block else np.expand_dims(x, 1 - axis)

    reals = np.float32((table - spread(zero)) * spread(scale))
    results = marquet.load(builder).run({"i": np.int64([4, 0, 3])})
    same(results["rows"], reals[[4, 0, 3]])
    same(results["all"], -reals)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_move_alike_in_both_layouts(run, mode):
    x = ramp(2, 12, 3, 5)
    split, order = ((2, 2, 3), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((3, 2, 2), (0, 1, 4, 2, 5, 3))
    wide = x.reshape(2, *split, 3, 5).transpose(order).reshape(2, 3, 6, 10)
    same(run("SpaceToDepth", wide, blocksize=2, mode=mode), x)
    last = {"blocksize": 2, "mode": mode, "channels_last": 1}
    same(run("DepthToSpace", np.moveaxis(x, 1, 3), **last), np.moveaxis(wide, 1, 3))
    same(run("SpaceToDepth", np.moveaxis(wide, 1, 3), **last), np.moveaxis(x, 1, 3))


def test_top_k_keeps_ties_in_order(run):
    values, places = run("TopK", np.float32([0.0, -np.inf, 2, -0.0, 2, -1]), [5], outputs=2)
    same(values, np.float32([2, 2, 0, 0, -1]))
    same(places, np.int64([2, 4, 0, 3, 5]))


def test_extreme_arguments(run):
    same(run("Range", *map(np.array, [LOWEST, HIGHEST, HIGHEST])), np.int64([LOWEST, -1, HIGHEST - 1]))
    same(run("Trilu", ramp(2, 2), np.array(LOWEST)), ramp(2, 2))
    with pytest.raises(marquet.LimitExceeded):
        run("Range", *map(np.array, [LOWEST, HIGHEST, 1]))
    with pytest.raises(marquet.LimitExceeded):
        run("Pad", ramp(2), [HIGHEST, HIGHEST])
    with pytest.raises(marquet.Error, match="step is 0"):
        run("Range", *map(np.array, [0, 1, 0]))


@pytest.mark.parametrize(
    ("distribution", "mean", "deviation"), [("uniform", 4, 2 / 12**0.5), ("normal", 3, 5)]
)
def test_random_numbers_have_their_moments(run, distribution, mean, deviation):
    numbers = run("Random", [100_000], distribution=distribution, a=3.0, b=5.0, seed=1.0)
    np.testing.assert_allclose([numbers.mean(), numbers.std()], [mean, deviation], atol=deviation / 50)


def growing_loop(**options):
    text = """<ir_version: 10, opset_import: ["": 18]>
        g (int64 trips, float[1] x, float[4] row) => (float[N] grown, float[T,4] rows) {
          grown, rows = Loop<body = b (int64 i, bool c, float[] v) => (bool d, float[] w, float[4] r) {
            d = Identity(c)
            w = Concat<axis=0>(v, x)
            r = Neg(row)
          }>(trips, "", x)
        }"""
    model = marquet.load(onnx.parser.parse_model(text).SerializeToString(), **options)
    return lambda trips: model.run({"trips": np.array(trips), "x": np.float32([7]), "row": ramp(4)})


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_loop_whose_carried_value_grows(trips):
    results = growing_loop()(trips)
    same(results["grown"], np.full(1 + trips, 7, np.float32))
    same(results["rows"], np.tile(-ramp(4), (trips, 1)))


def test_endless_loop_stops_at_the_memory_limit():
    with pytest.raises(marquet.LimitExceeded, match="scan outputs"):
        growing_loop(limits={"memory_bytes": 8192})(HIGHEST)
