"""GroupQueryAttention and its caches, against ONNX Runtime."""

import marquet
import numpy as np
import onnx
import pytest
from onnx_models import Fed, assert_agrees, assert_close, integers, load, normal, one_node, peer_session, run

OP = "com.microsoft.GroupQueryAttention"
HEADS, HEAD_SIZE = 4, 16
HIDDEN = HEADS * HEAD_SIZE


def i32(values):
    return np.array(values, np.int32)


def check(operands, **attributes):
    for open_sizes in (False, True):
        attributes = {"num_heads": HEADS, "kv_num_heads": 2, **attributes}
        assert_agrees(*one_node(OP, operands, "y keys values", open_sizes=open_sizes, **attributes))


def group_query_operands(length, past, totals, packed=False):
    """Two heads of keys and values, a cache with room for `past`, and each batch entry's new length."""
    batch, width = len(totals), 2 * HEAD_SIZE
    fresh = [
        normal(batch, length, HIDDEN),
        Fed(normal(batch, length, width)),
        Fed(normal(batch, length, width)),
    ]
    if packed:
        fresh = [normal(batch, length, HIDDEN + 2 * width), None, None]
    caches = [Fed(normal(batch, 2, past, HEAD_SIZE)) for _ in "kv"]
    return [*fresh, *caches, Fed(i32(totals) - 1), Fed(i32(max(totals)))]


@pytest.mark.parametrize(("length", "past", "totals"), [(5, 0, [5, 5]), (1, 6, [7, 7]), (3, 4, [7])])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 3},
        {"softcap": 1.5},
        {"smooth_softmax": 1},
    ],
)
def test_group_query_attention(length, past, totals, packed, attributes):
    operands = group_query_operands(length, past, totals, packed)
    operands += [normal(12, HEAD_SIZE // 2), normal(12, HEAD_SIZE // 2)] if "do_rotary" in attributes else []
    check(operands, **attributes)


def test_group_query_attention_with_positions_bias_and_sinks():
    operands = [*group_query_operands(1, 6, [7, 7]), normal(12, 8), normal(12, 8), Fed(np.array([[3], [9]]))]
    operands += [Fed(normal(2, 1, 1, 7)), normal(HEADS)]
    check(operands, do_rotary=1)


@pytest.mark.parametrize(
    ("length", "past", "totals"), [(4, 0, [4, 4]), (1, 0, [1, 1]), (3, 4, [7]), (1, 6, [7, 7])]
)
@pytest.mark.parametrize("spare", [0, 2])
def test_group_query_attention_with_any_positions(length, past, totals, spare):
    positions = Fed(integers(np.int64, len(totals), length + spare, low=0, high=7))
    operands = [*group_query_operands(length, past, totals), normal(12, 8), normal(12, 8), positions]
    check(operands, do_rotary=1)


@pytest.mark.parametrize(("length", "totals"), [(1, [7, 3]), (5, [5, 2])])
def test_group_query_attention_with_uneven_lengths_in_a_long_cache(length, totals):
    operands = [*group_query_operands(length, 10, totals), normal(12, 8), normal(12, 8)]
    proto, feeds = one_node(
        OP,
        operands,
        "y keys values",
        num_heads=HEADS,
        kv_num_heads=2,
        do_rotary=1,
    )
    actual, expected = run(proto, feeds), peer_session(proto).run(None, feeds)
    assert [array.shape for array in actual] == [array.shape for array in expected]
    # What lies past an entry's length is unspecified.
    for entry, total in enumerate(totals):
        assert_close(
            [array[entry, ..., :total, :] for array in actual],
            [array[entry, ..., :total, :] for array in expected],
        )


class Conversation:
    """Feeds one node, and gives each step ONNX Runtime's caches from the step before."""

    def __init__(self, rows=0, batch=1, dtype=np.float32, bias=False, **attributes):
        self.batch, self.dtype, self.bias, self.length = batch, dtype, bias, 0
        self.caches = [np.zeros((batch, 2, rows, HEAD_SIZE), dtype)] * 2
        angles = normal(400, HEAD_SIZE // 4 * 2)
        self.tables = [np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)]
        attributes = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1, **attributes}
        self.proto, _ = one_node(OP, self.operands(1), "y keys values", open_sizes=True, **attributes)
        for value in self.proto.graph.input:
            for axis, size in enumerate(value.type.tensor_type.shape.dim):
                if value.name in ("x0", "x1", "x2") and axis == 2:
                    size.dim_value = HIDDEN if value.name == "x0" else 2 * HEAD_SIZE
        self.peer = peer_session(self.proto)

    def operands(self, count):
        total = self.length + count
        widths = HIDDEN, 2 * HEAD_SIZE, 2 * HEAD_SIZE
        fed = [normal(self.batch, count, width, dtype=self.dtype) for width in widths]
        fed += [*self.caches, i32([total - 1] * self.batch), i32(total)]
        bias = [None, Fed(normal(1, HEADS, count, total, dtype=self.dtype))] if self.bias else []
        return [*map(Fed, fed), *self.tables, *bias]

    def step(self, count):
        """The inputs, and the outputs that they should give."""
        operands = self.operands(count)
        feeds = {f"x{i}": operand.array for i, operand in enumerate(operands) if isinstance(operand, Fed)}
        y, *self.caches = self.peer.run(None, feeds)
        self.length += count
        return feeds, y


CARRY = {"keys": "x3", "values": "x4"}


def without_caches(feeds):
    return {name: array for name, array in feeds.items() if name not in CARRY.values()}


def resident(tokens, rows, window):
    """The count of rows in use, by the formula in the operator's specification."""
    step = rows - window + 1
    return tokens if tokens <= rows else tokens - step * -((rows - tokens) // step)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("rows", "window"), [(4, 4), (8, 4), (9, 1), (40, 33)])
def test_a_sliding_cache_has_the_specified_layout(backend, bias, rows, window):
    conversation = Conversation(rows, bias=bias, local_window_size=window, sliding_window_cache=1)
    model = load(conversation.proto, backends=[backend])
    shared = [cache.copy() for cache in conversation.caches]
    for count in (3, 1, 1, 1, 1, 1, 1, 1, 5, 1, 50, 1, 2, 30):
        feeds, y = conversation.step(count)
        used = resident(conversation.length, rows, window)
        apart = model.run(feeds)
        in_place = model.run(
            {**feeds, "x3": shared[0], "x4": shared[1]}, out={"keys": shared[0], "values": shared[1]}
        )
        for results in (apart, in_place):
            assert_close(results["y"], y)
            for name, expected in zip(CARRY, conversation.caches, strict=True):
                assert_close(results[name][:, :, :used], expected[:, :, :used])


@pytest.mark.parametrize(("slides", "rows"), [(0, 1), (1, 5)])
def test_a_report_needs_no_shape_for_a_cache_whose_sizes_are_open(slides, rows):
    conversation = Conversation(6, local_window_size=5, sliding_window_cache=slides)
    graph = conversation.proto.graph
    graph.initializer.append(onnx.numpy_helper.from_array(i32(1), graph.input.pop().name))
    views = {row["tensor"]: row for row in load(conversation.proto).explain()["views"]}
    assert views["x3"]["bytes"] == 2 * rows * HEAD_SIZE * 4
    assert not views["x3"]["zero_copy"]


def test_a_carried_sliding_cache_goes_on_past_its_rows():
    conversation = Conversation(6, local_window_size=5, sliding_window_cache=1)
    model = load(conversation.proto, carry=CARRY)
    for count in (250, *[1] * 20, 100, 1):
        feeds, y = conversation.step(count)
        assert_close(model.run(without_caches(feeds))["y"], y)


@pytest.mark.parametrize("slides", [0, 1])
def test_a_refused_step_leaves_a_carried_cache_as_it_was(slides):
    conversation = Conversation(6 * slides, batch=2, local_window_size=5, sliding_window_cache=slides)
    model = load(conversation.proto, carry=CARRY)
    for count in (258, 1, 1, 1, 1, 1):
        feeds, y = conversation.step(count)
        # The first batch entry is written before the second is refused.
        bad = {**without_caches(feeds), "x1": -feeds["x1"], "x5": i32([conversation.length - 1, -5])}
        with pytest.raises(marquet.InvalidInput, match="GroupQueryAttention.*-4 tokens"):
            model.run(bad)
        assert_close(model.run(without_caches(feeds))["y"], y)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_rows_past_the_tokens_are_neither_read_nor_written(backend):
    conversation = Conversation()
    model = load(conversation.proto, backends=[backend])
    shared = [np.full((1, 2, 300, HEAD_SIZE), np.nan, np.float32) for _ in "kv"]
    for count in (20, 1, 3, 1):
        feeds, y = conversation.step(count)
        out = {"keys": shared[0], "values": shared[1]}
        assert_close(model.run({**feeds, "x3": shared[0], "x4": shared[1]}, out=out)["y"], y)
        for cache, expected in zip(shared, conversation.caches, strict=True):
            assert_close(cache[:, :, : conversation.length], expected)
            assert np.isnan(cache[:, :, conversation.length :]).all()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_float16_caches_stay_so(backend):
    conversation = Conversation(dtype=np.float16)
    model = load(conversation.proto, carry=CARRY, backends=[backend])
    for count in (20, 1, 3, 1):
        feeds, y = conversation.step(count)
        assert_close(model.run(without_caches(feeds))["y"], y, tolerance=3e-3)
    if backend == "cpu":
        kernels = {step["kernel"].rpartition("_")[0] for step in load(conversation.proto).profile(feeds)}
        assert "group_query_f16_cache" in kernels


def test_precision_allows_a_float16_cache():
    conversation = Conversation()
    model = load(conversation.proto, carry=CARRY, precision="f16")
    for count in (20, 1, 3):
        feeds, y = conversation.step(count)
        assert_close(model.run(without_caches(feeds))["y"], y, tolerance=2e-3)
    feeds, _ = conversation.step(1)
    keys = model.run(without_caches(feeds), outputs=["keys"])["keys"]
    assert_close(keys, conversation.caches[0].astype(np.float16), tolerance=1e-3)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("slides", [0, 1])
def test_chunks_that_are_padded(backend, slides):
    counts, totals, rows = [4, 0, 2], [9, 3, 2], 6 if slides else 12
    operands = [*group_query_operands(4, rows, totals), normal(20, 8), normal(20, 8), *[None] * 7]
    attributes = {"do_rotary": 1, "local_window_size": 5, "sliding_window_cache": slides}
    proto, feeds = one_node(
        OP, [*operands, Fed(i32(counts))], "y keys values", num_heads=HEADS, kv_num_heads=2, **attributes
    )
    actual, expected = run(proto, feeds, backends=[backend]), peer_session(proto).run(None, feeds)
    for entry, (count, total) in enumerate(zip(counts, totals, strict=True)):
        assert_close(actual[0][entry, :count], expected[0][entry, :count])
        used = resident(total, rows, 5)
        for side in (1, 2):
            assert_close(actual[side][entry, :, :used], expected[side][entry, :, :used])


@pytest.mark.parametrize("outputs", ["y", "y keys values"])
@pytest.mark.parametrize("length", [1, 3, 7])
def test_a_layer_that_shares_a_cache(length, outputs):
    operands = [*group_query_operands(length, 7, [7]), normal(12, 8), normal(12, 8)]
    operands[1:3] = [Fed(normal(1, 0, 2 * HEAD_SIZE))] * 2
    attributes = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 4}
    expected = peer_session(one_node(OP, operands, "y keys values", **attributes)[0])
    proto, feeds = one_node(OP, operands, outputs, **attributes)
    for backend in ("reference", "cpu"):
        actual = run(proto, feeds, backends=[backend])
        assert_close(actual, expected.run(None, feeds)[: len(actual)])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("last", "total", "message"),
    [
        (9, 7, "10 tokens doesn't fit a cache of 7"),
        (9, 10, "9 past tokens, but the past cache has 6 rows"),
        (6, 7, "position 6 is outside the rotary table of 5"),
    ],
)
def test_lengths_that_do_not_fit_are_refused(backend, last, total, message):
    operands = [
        *group_query_operands(1, 6, [7])[:5],
        Fed(i32([last])),
        Fed(i32(total)),
        normal(5, 8),
        normal(5, 8),
    ]
    proto, feeds = one_node(OP, operands, "y keys values", num_heads=HEADS, kv_num_heads=2, do_rotary=1)
    with pytest.raises(marquet.InvalidInput, match=message):
        run(proto, feeds, backends=[backend])
