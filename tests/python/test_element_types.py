"""The cpu backend's elementwise step gives the reference kernels' results in every common type."""

import itertools

import marquet
import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import Fed, generator, integers, load, normal, one_node, peer_session

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32, np.uint64, np.int64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
COMPARISONS = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
ARITHMETIC = [*COMPARISONS, "Add", "Sub", "Mul", "Min", "Max", "PRelu"]
DIVISIONS = [("Div", {}), ("FloorDiv", {}), ("Mod", {}), ("Mod", {"fmod": 1})]


def edges_of(dtype):
    """The ends of each narrower type and their neighbours, with the small ones first."""
    if dtype is np.bool_:
        return np.array([False, True] * 20)
    whole = [
        *range(10),
        63,
        65,
        *(2**bits + step for bits in (4, 5, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)),
    ]
    signed = [sign * size for size in sorted(whole) for sign in (1, -1)]
    if dtype in INTEGERS:
        return np.array([n for n in signed if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)
    limits = ml_dtypes.finfo(dtype)
    fractions = [0.1, 0.5, 1.5, 2.5, 127.9, 255.5, 2049, 65519, 65520, 2.0**-25, 3e-8, 6e-5, 2**31 - 0.5]
    ends = [0, limits.smallest_subnormal, limits.max, np.inf, np.nan]
    return np.array(
        [*map(float, signed), *(sign * float(x) for x in fractions + ends for sign in (1, -1))]
    ).astype(dtype)


def spread_of(dtype, count):
    """Numbers of every size, the small ones first."""
    if dtype is np.bool_:
        return generator().random(count) < 0.5
    if dtype in INTEGERS:
        return np.frombuffer(generator().bytes(count * np.dtype(dtype).itemsize), dtype) >> np.linspace(
            8 * np.dtype(dtype).itemsize - 3, 0, count
        ).astype(dtype)
    return (normal(count, dtype=np.float64) * np.geomspace(1e-3, 1e12, count)).astype(dtype)


def values_of(dtype):
    return np.concatenate([spread_of(dtype, 131), edges_of(dtype)])


class Net:
    def __init__(self):
        self.builder, self.feeds, self.names = marquet.Builder(), {}, []

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.ascontiguousarray(array)
        return self.builder.input(name, array.dtype, self.feeds[name].shape)

    def output(self, op, *operands, **attributes):
        self.names.append(f"{op} {attributes} {len(self.names)}")
        self.builder.output(self.names[-1], self.builder.op(op, list(operands), attributes))

    def check(self, options, may_be_untuned=(), zeros_agree=True):
        tuned = marquet.load(self.builder, **options)
        found = tuned.run(self.feeds)
        expected = marquet.load(self.builder, backends=["reference"]).run(self.feeds)
        for name in self.names:
            ours, theirs = found[name], expected[name]
            assert ours.dtype == theirs.dtype
            if ours.dtype.type in FLOATS:
                ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
                if zeros_agree and name.split()[0] not in ("Min", "Max", "Relu", "Clip"):
                    np.testing.assert_array_equal(
                        np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0]), name
                    )
            np.testing.assert_array_equal(ours, theirs, name)
        assert {row["op"] for row in tuned.explain()["nodes"] if row["kernel"] == "reference"} <= set(
            may_be_untuned
        )


def pairs_of(net, first, second):
    """Each with each: with the second repeated along rows, with the first, and both in full."""
    yield net.feed(first), net.feed(second[:, None])
    yield net.feed(first[:, None]), net.feed(second)
    yield tuple(net.feed(side) for side in np.meshgrid(first, second))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype, cpu_options):
    net, values = Net(), values_of(dtype)
    is_unsigned_long = dtype is np.uint64
    for a, b in pairs_of(net, values, values):
        for op in [*ARITHMETIC, "BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
            net.output(op, a, b)
        for direction in ("LEFT", "RIGHT"):
            net.output("BitShift", a, b, direction=direction)
    for a, b in pairs_of(net, values, values[values != 0]):
        for op, attributes in DIVISIONS:
            net.output(op, a, b, **attributes)
    net.output("Pow", net.feed(values[values != 0]), net.feed(values[:, None]))
    x = net.feed(values)
    for op in ["Abs", "Neg", "Sign", "Relu", "BitwiseNot"]:
        net.output(op, x)
    for exponent in [0, 1, 2, 3, 9]:
        net.output("Pow", x, net.builder.constant(np.int64(exponent)))
    net.output("Clip", x, *(net.builder.constant(dtype(bound)) for bound in (3, 100)))
    net.output(
        "Where",
        net.feed(values[:, None] > 5),
        x,
        net.builder.constant(np.iinfo(dtype).max * np.ones((), dtype)),
    )
    net.check(cpu_options, ["Abs", "Sign", "PRelu"] if is_unsigned_long else [])


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(dtype, cpu_options):
    net, values = Net(), values_of(dtype)
    for a, b in pairs_of(net, values, values):
        for op, attributes in [*((op, {}) for op in ARITHMETIC), *DIVISIONS]:
            net.output(op, a, b, **attributes)
    x = net.feed(values)
    for op in ["Abs", "Neg", "Sign", "Relu", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "IsNaN"]:
        net.output(op, x)
    for positive, negative in itertools.product([0, 1], repeat=2):
        net.output("IsInf", x, detect_positive=positive, detect_negative=negative)
    net.output("Clip", x, net.feed(np.array([-2], dtype)), net.feed(np.array([100], dtype)))
    net.output("Where", net.feed(values[:, None] > 5), x, net.feed(values[::-1]))
    net.check(cpu_options)


def test_any_byte_but_zero_is_true(cpu_options):
    net, values = Net(), np.uint8([0, 1, 2, 128, 255, 0, 1] * 9).view(np.bool_)
    for a, b in pairs_of(net, values, values):
        for op in [*COMPARISONS, "And", "Or", "Xor"]:
            net.output(op, a, b)
    x = net.feed(values)
    net.output("Not", x)
    net.output("Where", x, net.feed(np.arange(63)), net.builder.constant(np.int64(-1)))
    for to in (np.uint8, np.int8, np.int64, np.float32):
        net.output("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))
    net.check(cpu_options)


@pytest.mark.parametrize("source", [np.bool_, *INTEGERS, *FLOATS])
def test_casts(source, cpu_options):
    # Going through float32 would round these twice.
    long_types = [*INTEGERS[4:], np.float64]
    rounds_twice = FLOATS[:2] if source is np.uint64 else FLOATS[1:2] if source in long_types else []
    net = Net()
    x = net.feed(values_of(source))
    for target in [np.bool_, *INTEGERS, *FLOATS]:
        if target not in rounds_twice:
            net.output("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))
    net.check(cpu_options)


def test_every_float16_is_widened_and_rounded_back(cpu_options):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    middles = (np.float32(halves[:-1]) + np.float32(halves[1:])) / 2
    floats = np.concatenate([np.nextafter(middles, np.float32(end)) for end in (-np.inf, np.inf)] + [middles])
    doubles = np.concatenate([np.float64(middles) * (1 + step) for step in (-1e-15, 0, 1e-15)])
    for x, to in [(halves, np.float32), (floats, np.float16), (doubles, np.float16)]:
        proto, feeds = one_node("Cast", [x], to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))
        np.testing.assert_array_equal(load(proto, **cpu_options).run(feeds)["y"], x.astype(to))


def test_a_chain_of_many_types_is_one_step_that_wraps_and_rounds_at_each_node(cpu_options):
    net, values = marquet.Builder(), integers(np.int64, 5000)
    x = net.input("x", np.int64, values.shape)

    def cast(symbol, dtype):
        return net.op("Cast", [symbol], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))})

    short = cast(net.op("Mod", [net.op("Mul", [x, x]), net.constant(np.int64(1_000_003))]), np.int16)
    doubled = cast(net.op("Add", [short, short]), np.float64)
    net.output(
        "y", net.op("Where", [net.op("Less", [x, net.constant(np.int64(0))]), doubled, cast(x, np.float64)])
    )
    loaded = marquet.load(net, **cpu_options)
    expected = np.where(
        values < 0, np.float64((values * values % 1_000_003).astype(np.int16) * np.int16(2)), values
    )
    np.testing.assert_array_equal(loaded.run({"x": values})["y"], expected)
    assert len(loaded.profile({"x": values})) == 1


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint64, np.int64])
@pytest.mark.parametrize("op", ["Div", "Mod", "FloorDiv"])
def test_a_zero_divisor_is_an_error_that_names_its_node(op, dtype, cpu_options):
    net, ones = marquet.Builder(), np.ones(100_001, dtype)
    a, b = (net.input(name, dtype, ones.shape) for name in "ab")
    net.output("y", net.op("Add", [net.op(op, [net.op("Add", [a, a]), b], name="ratio"), a]))
    loaded = marquet.load(net, **cpu_options)
    for place in [0, 70_000, 100_000]:
        with pytest.raises(marquet.InvalidInput, match="ratio.*divided by zero"):
            loaded.run({"a": ones, "b": (np.arange(ones.size) != place).astype(dtype)})
    np.testing.assert_array_equal(loaded.run({"a": ones, "b": ones})["y"], 1 if op == "Mod" else 3)


@pytest.mark.parametrize("dtype", INTEGERS[:4])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_quantisation_along_an_axis(axis, dtype, cpu_options):
    shape = (3, 37, 70)
    scales = np.float32(
        2.0 ** generator().integers(-9, 2, shape[axis]) * generator().choice([1, 1.3], shape[axis])
    )
    parameters = [scales, Fed(integers(dtype, shape[axis]))]
    reals = np.round(normal(*shape) * 256) / 32
    reals[0, 0, :2] = 1e9, -1e9
    for op, x in [("QuantizeLinear", reals), ("DequantizeLinear", integers(dtype, *shape))]:
        proto, feeds = one_node(op, [x, *parameters], axis=axis)
        loaded = load(proto, **cpu_options)
        np.testing.assert_array_equal(loaded.run(feeds)["y"], peer_session(proto).run(None, feeds)[0])
        assert loaded.explain()["nodes"][0]["kernel"].startswith("elementwise")
    proto, feeds = one_node("QuantizeLinear", [np.full(shape, np.nan, np.float32), *parameters], axis=axis)
    assert (np.moveaxis(load(proto, **cpu_options).run(feeds)["y"], axis, -1) == parameters[1].array).all()


@pytest.mark.parametrize(("axis", "block"), [(0, 3), (0, 6), (1, 4), (2, 1), (2, 32), (2, 36)])
def test_quantisation_in_blocks(axis, block, cpu_options):
    shape = (6, 20, 96)
    counts = [-(-size // block) if place == axis else size for place, size in enumerate(shape)]
    parameters = [Fed(np.abs(normal(*counts)) / 32 + 0.01), integers(np.int8, *counts)]
    for op, x in [("QuantizeLinear", normal(*shape)), ("DequantizeLinear", integers(np.int8, *shape))]:
        proto, feeds = one_node(op, [x, *parameters], axis=axis, block_size=block)
        loaded = load(proto, **cpu_options)
        np.testing.assert_array_equal(loaded.run(feeds)["y"], ReferenceEvaluator(proto).run(None, feeds)[0])
        assert loaded.explain()["nodes"][0]["kernel"].startswith("elementwise") == (shape[axis] % block == 0)


def test_dequantising_int32_rounds_once(cpu_options):
    x, scales = spread_of(np.int32, 495).reshape(5, 99), normal(5)
    proto, feeds = one_node("DequantizeLinear", [x, scales], axis=0)
    found = load(proto, **cpu_options).run(feeds)["y"]
    np.testing.assert_array_equal(found, np.float32(x * np.float64(scales)[:, None]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike"])
def test_a_seed_gives_the_same_numbers_as_on_reference(op, dtype, cpu_options):
    proto, feeds = one_node(op, [np.zeros((3, 7001), dtype)], seed=5.0)
    tuned, plain = load(proto, **cpu_options), load(proto, backends=["reference"])
    tolerance = 0 if op == "RandomUniformLike" else 4 * np.finfo(dtype).eps
    for _ in range(2):
        np.testing.assert_allclose(tuned.run(feeds)["y"], plain.run(feeds)["y"], rtol=tolerance)
    assert tuned.explain()["nodes"][-1]["kernel"].startswith("random")
