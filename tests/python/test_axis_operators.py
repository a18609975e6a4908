"""The cpu backend's reductions, scans, rankings and indexing in each element type, against NumPy."""

import itertools

import marquet
import numpy as np
import pytest
from onnx_models import Fed, f32, generator, i64, integers, load, normal, one_node, peer_session

REALS = [np.float32, np.float64]
NUMBERS = [*REALS, np.int32, np.int64]
ORDERED = [*NUMBERS, np.uint8, np.int8]
# Rows and columns around the widths of vectors, strips and blocks, and enough for two threads.
SHAPES = [(70, 3), (1001, 3), (5, 17), (33, 49, 2), (3, 130, 67), (2, 4500), (40_000,)]


def run(op, *operands, outputs=1, kernel=True, **attributes):
    """Yields one operator's results in the least and the best instruction set. Lists are int64 constants."""
    builder = marquet.Builder()
    feed = {f"x{i}": x for i, x in enumerate(operands) if not isinstance(x, list)}
    values = [
        builder.input(f"x{i}", x.dtype, x.shape) if f"x{i}" in feed else builder.constant(np.int64(x))
        for i, x in enumerate(operands)
    ]
    for i, value in enumerate(builder.op_with_outputs(outputs, op, values, attributes)):
        builder.output(f"y{i}", value)
    for options in ({"threads": 2}, {"threads": 1, "backend_options": {"cpu": {"isa": "scalar"}}}):
        model = marquet.load(builder, **options)
        results = list(model.run(feed).values())
        assert not kernel or "reference" not in [step["kernel"] for step in model.profile(feed)]
        yield results if outputs > 1 else results[0]


def check(results, expected, tolerance=0.0):
    """The tolerance counts the type's epsilons, of each element and of the largest finite one."""
    for result in results:
        pairs = zip(result, expected, strict=True) if isinstance(result, list) else [(result, expected)]
        for got, wanted in pairs:
            assert got.shape == np.shape(wanted)
            if tolerance and got.dtype.kind == "f":
                bound = tolerance * np.finfo(got.dtype).eps
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(got, wanted, rtol=bound, atol=bound * largest)
            else:
                np.testing.assert_array_equal(got, wanted)


def numbers(dtype, shape):
    return normal(*shape, dtype=dtype) if dtype in REALS else integers(dtype, *shape)


def awkward(dtype, shape):
    """With ties, the ends of the type's range, and for floats both zeros and NaNs."""
    x = numbers(dtype, shape)
    ends = (
        [np.nan, -np.nan, np.inf, -np.inf, -0.0]
        if dtype in REALS
        else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    share = generator().choice([0.001, 0.05, 1])
    return np.where(
        generator().random(shape) < share, generator().choice(np.array([*ends, 0, 1], dtype), shape), x
    )


def ranks(x):
    """Whole numbers in the order of the elements, with NaN as the largest."""
    return np.unique(x, return_inverse=True)[1].reshape(x.shape)


def each_axis():
    return [(shape, axis) for shape in SHAPES for axis in range(len(shape))]


@pytest.mark.parametrize("dtype", [*ORDERED, np.bool_])
def test_extremes_and_their_places(dtype):
    for shape, axis in each_axis():
        x = generator().random(shape) < 0.02 if dtype is np.bool_ else awkward(dtype, shape)
        order = ranks(x)
        for name, extreme, place in (("Max", np.max, np.argmax), ("Min", np.min, np.argmin)):
            check(run(f"Reduce{name}", x, [axis]), extreme(x, axis, keepdims=True))
            check(run(f"Arg{name}", x, axis=axis, keepdims=0), place(order, axis))
            last = shape[axis] - 1 - place(np.flip(order, axis), axis, keepdims=True)
            check(run(f"Arg{name}", x, axis=axis, select_last_index=1), last)


def test_the_least_is_found_among_blocks_of_nans():
    x = np.full((3, 7000), np.nan, np.float32)
    x[0, 3000] = x[1, 10] = x[1, 4500] = np.inf
    check(run("ArgMin", x, axis=1, keepdims=0), [3000, 10, 0])
    check(run("ArgMin", x, axis=1, keepdims=0, select_last_index=1), [3000, 4500, 6999])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_totals_wrap_and_means_round_towards_zero(dtype):
    for shape, axes in [
        *((shape, (axis,)) for shape, axis in each_axis()),
        ((3, 130, 67), (0, 2)),
        ((300, 300), (0, 1)),
    ]:
        x = integers(dtype, *shape) | 1
        for name, terms, total in (
            ("Sum", x, np.sum),
            ("Prod", x, np.prod),
            ("L1", abs(x), np.sum),
            ("SumSquare", x * x, np.sum),
        ):
            check(run(f"Reduce{name}", x, list(axes)), total(terms, axes, dtype, keepdims=True))
        x = integers(np.int32, *shape).astype(dtype)
        sums = x.sum(axes, np.int64, keepdims=True)
        check(run("ReduceMean", x, list(axes)), np.sign(sums) * (abs(sums) // (x.size // sums.size)))


@pytest.mark.parametrize("dtype", REALS)
def test_sums_and_normalisations_of_floats(dtype):
    for shape, axis in each_axis():
        x = normal(*shape, dtype=dtype) * 3
        wide = x.astype(np.longdouble)
        total = np.log(np.exp(wide).sum(axis, keepdims=True))
        check(run("ReduceLogSumExp", x + 1000, [axis]), total + 1000, 4)
        check(run("ReduceLogSumExp", x, [axis]), total, 16)
        check(run("Softmax", x, axis=axis), np.exp(wide - total), 32)
        check(run("LogSoftmax", x, axis=axis), wide - total, 16)
        check(run("ReduceMean", abs(x), [axis]), abs(wide).mean(axis, keepdims=True), 16)
        check(run("ReduceL2", x, [axis]), np.linalg.norm(wide, 2, axis, keepdims=True), 16)
        for p in (1, 2):
            check(
                run("LpNormalization", x, axis=axis, p=p),
                wide / np.linalg.norm(wide, p, axis, keepdims=True),
                16,
            )
        x = awkward(dtype, shape)
        marked = np.zeros_like(x)
        np.put_along_axis(marked, np.argmax(x, axis, keepdims=True), 1, axis)
        check(run("Hardmax", x, axis=axis), marked)


@pytest.mark.parametrize("dtype", REALS)
def test_log_sum_exp_of_infinities(dtype):
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [np.inf, np.inf], [-np.inf, 2], [np.nan, np.inf]], dtype)
    for given, axis in ((x, 1), (x.T.copy(), 0)):
        check(run("ReduceLogSumExp", given, [axis], keepdims=0), [-np.inf, np.inf, np.inf, 2, np.nan])


def test_norms_that_leave_the_range_of_float32():
    for scale in (0, 1e-44, 1e-30, 1e30, 1e38):
        x = generator().uniform(1, 3, (40, 30)).astype(np.float32)
        x[3] *= np.float32(scale)
        wide = x.astype(np.float64)
        expected = wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-300)
        check(run("LpNormalization", x, axis=1), expected, 8)
        check(run("LpNormalization", x.T.copy(), axis=0), expected.T, 8)


@pytest.mark.parametrize("dtype", REALS)
def test_layer_normalisation_with_its_statistics(dtype):
    x, scale, bias = (normal(*shape, dtype=dtype) for shape in ((7, 30, 101), (101,), (101,)))
    wide = x.astype(np.longdouble)
    mean, inverse = wide.mean(-1, keepdims=True), 1 / np.sqrt(wide.var(-1, keepdims=True) + 0.25)
    expected = [(wide - mean) * inverse * scale + bias, mean, inverse]
    check(run("LayerNormalization", x, scale, bias, outputs=3, epsilon=0.25), expected, 8)
    check(
        run("RMSNormalization", x, scale, epsilon=0.25),
        wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 0.25) * scale,
        8,
    )


def test_float64_normalisations_by_channel():
    x, scale, bias, mean = (normal(*shape, dtype=np.float64) for shape in ((2, 6, 70), (6,), (6,), (6,)))
    variance = generator().uniform(0.5, 2, 6)
    scales, biases = scale[:, None], bias[:, None]
    expected = (x - mean[:, None]) / np.sqrt(variance[:, None] + 0.25) * scales + biases
    check(run("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.25), expected, 8)
    for op, groups, attributes in (("Instance", 6, {}), ("Group", 2, {"num_groups": 2})):
        rows = x.reshape(2, groups, -1)
        standard = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 0.25)
        expected = standard.reshape(x.shape) * scales + biases
        check(run(f"{op}Normalization", x, scale, bias, epsilon=0.25, **attributes), expected, 8)


@pytest.mark.parametrize("op", ["Softmax", "ReduceMean", "ArgMax", "LayerNormalization"])
def test_rows_of_float16_at_changing_shapes(op):
    extra = {"ReduceMean": [i64(-1)], "LayerNormalization": [normal(300, dtype=np.float16)]}.get(op, [])
    attributes = {"axis": -1, "keepdims": 0} if op == "ArgMax" else {}
    proto, _ = one_node(op, [normal(2, 2, 300, dtype=np.float16), *extra], open_sizes=True, **attributes)
    model, peer = load(proto, threads=2), load(proto, backends=["reference"])
    for shape in [(3, 50, 300), (2, 2, 300), (1, 1, 300)] + (
        [] if op == "LayerNormalization" else [(2, 9, 3), (9, 90, 3), (2, 3, 5000)]
    ):
        feeds = {"x0": normal(*shape, dtype=np.float16)}
        check([model.run(feeds)["y"]], peer.run(feeds)["y"], 1)


def scanned(function, start, x, axis, exclusive, reverse):
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    totals = function.accumulate(x, dtype=x.dtype)
    if exclusive:
        totals = np.concatenate([np.full_like(x[:1], start), totals[:-1]])
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_scans_take_their_terms_in_order_and_long_ones_in_float64(dtype):
    ways = itertools.cycle([(0, 0), (0, 1), (1, 0), (1, 1), (0, 0)])
    for (shape, axis), (exclusive, reverse) in zip(each_axis(), ways, strict=False):
        x = 1 + normal(*shape, dtype=dtype) / 100 if dtype in REALS else integers(dtype, *shape) | 1
        wide = x.astype(np.float64) if dtype in REALS and shape[axis] > 512 else x
        for op, function, start in (("CumSum", np.add, 0), ("CumProd", np.multiply, 1)):
            expected = scanned(function, start, wide, axis, exclusive, reverse).astype(dtype)
            check(run(op, x, [axis], exclusive=exclusive, reverse=reverse), expected)
        if dtype is np.float32:
            x = np.where(generator().random(shape) < 0.2, -np.inf, normal(*shape) * 30).astype(dtype)
            expected = scanned(np.logaddexp, -np.inf, x.astype(np.float64), axis, exclusive, reverse)
            check(run("LogCumSumExp", x, [axis], exclusive=exclusive, reverse=reverse), expected, 8)


@pytest.mark.parametrize("dtype", [*ORDERED, np.float16, np.int16])
def test_top_k_of_any_count(dtype):
    for shape, axis in each_axis():
        length = shape[axis]
        for k in {1, min(5, length), max(length // 40, 2), (length + 4) // 5, length}:
            x = awkward(np.float32 if dtype is np.float16 else dtype, shape).astype(dtype)
            if generator().random() < 0.3:
                x = np.sort(x, axis)
            largest = int(generator().integers(2))
            places = np.argsort(ranks(x) * (-1 if largest else 1), axis, kind="stable").take(range(k), axis)
            check(
                run("TopK", x, [k], outputs=2, axis=axis, largest=largest),
                [np.take_along_axis(x, places, axis), places],
            )


def test_top_k_when_the_best_share_their_groups():
    x = normal(3, 64_000)
    x[0, ::48] += 100
    x[1, np.arange(64_000) % 48 < 9] += 100
    x[2] = 7
    places = np.argsort(-x, kind="stable")[:, :10]
    check(run("TopK", x, [10], outputs=2), [np.take_along_axis(x, places, 1), places])


MERGES = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(data, places, updates, reduction):
    result = data.copy()
    if reduction == "none":
        result[places] = updates
    else:
        with np.errstate(all="ignore"):
            MERGES[reduction].at(result, places, updates)
    return result


@pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_, np.uint16])
def test_gathers_and_scatters_with_repeated_and_negative_indices(dtype):
    def values(shape):
        return generator().random(shape) < 0.5 if dtype is np.bool_ else awkward(dtype, shape)

    reductions = ["none"] if dtype is np.uint16 else MERGES
    index_types = itertools.cycle([np.int64, np.int32, np.int64])
    for shape, wanted, axis in (
        ((9,), (30,), 0),
        ((50, 70), (300, 70), 0),
        ((300, 9, 4), (290, 40, 1), 1),
        ((4, 6, 50), (3, 1, 2000), 2),
        ((7, 5, 40), (6, 90, 33), 1),
    ):
        data, updates = values(shape), values(wanted)
        indices = integers(next(index_types), *wanted, low=-shape[axis], high=shape[axis] - 1)
        places = tuple(indices if other == axis else place for other, place in enumerate(np.indices(wanted)))
        check(run("GatherElements", data, indices, axis=axis), data[places])
        for reduction in reductions:
            check(
                run("ScatterElements", data, indices, updates, axis=axis, reduction=reduction),
                scattered(data, places, updates, reduction),
            )
    for shape, width in (((40, 70), 1), ((5, 6, 3), 2), ((5, 6, 7), 3)):
        data = values(shape)
        indices = np.stack(
            [integers(np.int64, 3, 400, low=-size, high=size - 1) for size in shape[:width]], -1
        )
        indices = indices.astype(next(index_types))
        places = tuple(np.moveaxis(indices, -1, 0))
        check(run("GatherND", data, indices), data[places])
        batches = values((3, *shape))
        check(run("GatherND", batches, indices, batch_dims=1), batches[(np.arange(3)[:, None], *places)])
        picked = np.stack([batch.take(some, 0) for batch, some in zip(batches, places[0], strict=True)])
        check(run("Gather", batches, np.ascontiguousarray(places[0]), axis=1, batch_dims=1), picked)
        updates = values(data[places].shape)
        for reduction in reductions:
            check(
                run("ScatterND", data, indices, updates, reduction=reduction),
                scattered(data, places, updates, reduction),
            )


@pytest.mark.parametrize("bad", [50, -51, np.iinfo(np.int64).min, np.iinfo(np.int64).max])
def test_the_first_bad_index_is_named_whichever_thread_meets_it(bad):
    data, updates = normal(50, 64), normal(2000, 64)
    indices = integers(np.int64, 2000, 64, low=0, high=49)
    indices[1200, 0], indices[1900, 0] = bad, 77
    tuples = indices[:, :1].copy()
    for op, *operands in (
        ("Gather", data, indices),
        ("GatherElements", data, indices),
        ("ScatterElements", data, indices, updates),
        ("GatherND", data, tuples),
        ("ScatterND", data, tuples, updates),
    ):
        with pytest.raises(marquet.InvalidInput, match=f"index {bad} is outside an axis of size 50"):
            next(run(op, *operands))


@pytest.mark.parametrize("dtype", [*NUMBERS, np.uint8, np.float16])
def test_selections_by_the_data(dtype):
    for shape in [*SHAPES, (0, 3), (300, 1, 200)]:
        x = integers(np.int8, *shape, low=-3, high=3).astype(dtype) * dtype(-1 if dtype in REALS else 1)
        check(run("NonZero", x, kernel=False), np.array(np.nonzero(x)))
        for axis in range(len(shape)):
            kept = generator().random(max(shape[axis] - 1, 0)) < 0.6
            check(run("Compress", x, kept, axis=axis, kernel=False), np.compress(kept, x, axis))
        wide_ranging = numbers(np.float32 if dtype is np.float16 else dtype, shape).astype(dtype)
        for given, axis in ((wide_ranging, None), (x + 0, 0), (x + 0, len(shape) - 1)) if x.size else ():
            values, firsts, inverse, counts = np.unique(given, True, True, True, axis)
            along = {} if axis is None else {"axis": axis}
            check(
                run("Unique", given, outputs=4, kernel=False, **along),
                [values, firsts, inverse.ravel(), counts],
            )
            order = np.argsort(firsts)
            expected = [
                values.take(order, axis),
                firsts[order],
                np.argsort(order)[inverse.ravel()],
                counts[order],
            ]
            check(run("Unique", given, outputs=4, sorted=0, kernel=False, **along), expected)


@pytest.mark.parametrize(
    ("classes", "most", "size"), [(1, 20, 0.05), (1, 40, 3), (9, 3000, 0.2), (9, 5, 0.2)]
)
def test_suppression_of_many_boxes(classes, most, size):
    corners = generator().random((2, 3000, 2), np.float32)
    boxes = np.concatenate([corners, corners + np.float32(size)], 2)
    scores = generator().permutation(2 * classes * 3000).reshape(2, classes, 3000).astype(np.float32) - 500
    operands = [boxes, Fed(scores), i64(most), f32(0.4), f32(-100)]
    proto, feeds = one_node("NonMaxSuppression", operands)
    peer = peer_session(proto).run(None, feeds)[0]
    check((load(proto, threads=threads).run(feeds)["y"] for threads in (1, 2)), peer)
