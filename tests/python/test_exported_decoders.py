"""What PyTorch's exporters write for decoders is rewritten where that holds, and agrees with ONNX Runtime."""

from collections import Counter

import marquet
import numpy as np
import onnx
import pytest
from exported_graphs import END, Sketch, decoder
from onnx_models import assert_agrees, assert_close, graph, info, integers, load, node, normal, peer_session
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from test_weight_memory import KINDS, WIDTH, assert_held_once, stack


def nodes_of(loaded, feeds):
    return loaded.explain({name: array.shape for name, array in feeds.items()})["nodes"]


def operators_of(proto, *runs, tolerance=1e-5):
    """Counts what remains for the first run, of a model that agrees with ONNX Runtime in all."""
    assert_agrees(proto, *runs, tolerance=tolerance)
    return Counter(entry["op"] for entry in nodes_of(load(proto), runs[0]))


def rotation_sketch(head_axis=1, width=8):
    g = Sketch()
    x = g.input("x", *((None, 3, None) if head_axis == 1 else (None, None, 3)), width)
    return g, x, g.input("angles", None, None, 4)


def rotation_runs(head_axis=1, width=8, grows=True):
    """Each operand is broadcast in some run. The heads are so only if `grows`."""
    cases = [((2, 5), (2, 5)), ((2, 5), (1, 5)), ((2, 5), (2, 1)), ((1, 1), (1, 1)), ((3, 3), (3, 3))]
    for heads, angles in cases + [((1, 5), (2, 5)), ((2, 1), (2, 5))] * grows:
        yield {"x": normal(*np.insert(heads, head_axis, 3), width), "angles": normal(*angles, 4)}


def repeat_interleave(g, angles):
    """As TorchScript writes it for the last of three axes."""
    counts = g.filled(g.sizes(g.size(angles, 2)), 2)
    moved = g.Transpose(angles, perm=[2, 1, 0])
    copies = g.expand(g.Unsqueeze(moved, [1]), -1, 2, g.size(moved, 1), g.size(moved, 2))
    picks = g.Transpose(g.NonZero(g.Less(g.Range(0, 2, 1), g.Unsqueeze(counts, [1]))))
    return g.Transpose(g.GatherND(copies, picks), perm=[2, 1, 0])


# Ways to make eight angles of four, and whether the equal ones are neighbours.
DOUBLINGS = {
    "concat": (lambda g, a: g.Concat(a, a, axis=-1), False),
    "tile": (lambda g, a: g.Tile(a, [1, 1, 2]), False),
    "scaled": (lambda g, a: g.Mul(g.Concat(a, a, axis=2), 1.5), False),
    "stack": (lambda g, a: g.join(a, a, True), True),
    "tiled pairs": (lambda g, a: g.flatten_pairs(g.Tile(g.Unsqueeze(a, [3]), [1, 1, 1, 2])), True),
    "gather": (lambda g, a: g.Gather(a, [0, 0, 1, 1, 2, 2, 3, 3], axis=2), True),
    "repeat_interleave": (repeat_interleave, True),
}


@pytest.mark.parametrize("head_axis", [1, 2])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("doubling", DOUBLINGS)
def test_a_rotation_is_recognised_if_its_tables_repeat_for_each_pair(doubling, interleaved, head_axis):
    g, x, angles = rotation_sketch(head_axis)
    double, suits_neighbours = DOUBLINGS[doubling]
    y = g.rotate(x, *g.tables(double(g, angles), head_axis), interleaved)
    operators = operators_of(g.model(y), *rotation_runs(head_axis))
    assert operators["RotaryEmbedding"] == (interleaved == suits_neighbours) == 1 - operators["Neg"]


def test_a_rotation_of_operands_that_fit_is_one_step_without_copies_of_the_heads():
    g, x, angles = rotation_sketch()
    loaded = load(g.model(g.rotate(x, *g.tables(g.Concat(angles, angles, axis=-1)))))
    large = [entry for entry in nodes_of(loaded, next(rotation_runs())) if entry["shape"] == [2, 3, 5, 8]]
    assert [entry["op"] for entry in large] == ["RotaryEmbedding"]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("sign", ["Sub", "Add"])
def test_a_rotation_with_tables_of_half_the_width(interleaved, sign):
    g, x, angles = rotation_sketch()
    (a, b), (cos, sin) = (
        g.neighbours(x) if interleaved else g.Split(x, [4, 4], axis=-1, outputs=2),
        g.tables(angles),
    )
    real = getattr(g, sign)(g.Mul(a, cos), g.Mul(sin, b))
    y = g.join(real, g.Add(g.Mul(a, sin), g.Mul(b, cos)), interleaved)
    assert operators_of(g.model(y), *rotation_runs())["RotaryEmbedding"] == (sign == "Sub")


@pytest.mark.parametrize("head_axis", [1, 2])
@pytest.mark.parametrize(
    ("front", "rest", "joins"), [((0, 8), (8, END), 1), ((0, 8), (9, END), 0), ((4, 12), (0, 4), 0)]
)
def test_a_rotation_of_each_heads_front_takes_in_the_rest(front, rest, joins, head_axis):
    g, x, angles = rotation_sketch(head_axis, 12)
    turned = g.rotate(g.cut(x, *front), *g.tables(g.Tile(angles, [1, 1, 2]), head_axis))
    operators = operators_of(g.model(g.join(turned, g.cut(x, *rest))), *rotation_runs(head_axis, 12, False))
    assert (operators["RotaryEmbedding"], operators["Concat"]) == (1, 1 - joins)


@pytest.mark.parametrize("spoilt", [None, 0, 1])
def test_constant_tables_are_compared_to_their_last_row(spoilt):
    g = Sketch()
    x, positions = g.input("x", None, 3, None, 8), g.input("positions", None, None, dtype=np.int64)
    tables = np.tile(normal(2, 40, 4), 2)
    if spoilt is not None:
        tables[spoilt, -1, -1] += 1
    length = g.Add(g.size(x, 2), 38)
    y = g.rotate(x, *(g.Unsqueeze(g.Gather(g.cut(t, 0, length, axis=0), positions), [1]) for t in tables))
    feeds = {"x": normal(2, 3, 2, 8), "positions": np.array([[0, 39], [7, 8]])}
    assert operators_of(g.model(y), feeds)["RotaryEmbedding"] == (spoilt is None)


@pytest.mark.parametrize("shape", [(), (5,), (1, 5), (3, 1), (2, 1, 1), (1, 3, 1)])
def test_tables_of_any_rank_line_up_with_the_last_axes(shape):
    g = Sketch()
    y = g.rotate(g.input("x", 2, 3, 5, 8), *np.tile(normal(2, *shape, 4), 2))
    assert operators_of(g.model(y), *shaped((2, 3, 5, 8)))["RotaryEmbedding"] == 1


def turn(g, x, tables, joined, other=None):
    return g.Add(g.Mul(other or x, tables[0]), g.Mul(joined, tables[1]))


NEAR_ROTATIONS = {
    "no negation": lambda g, x, t: turn(g, x, t, g.join(*g.halves(x)[::-1])),
    "halves in order": lambda g, x, t: turn(g, x, t, g.join(g.Neg(g.cut(x, 0, 4)), g.cut(x, 4, END))),
    "uneven parts": lambda g, x, t: turn(g, x, t, g.join(g.Neg(g.cut(x, 3, END)), g.cut(x, 0, 3))),
    "a reversed half": lambda g, x, t: turn(g, x, t, g.join(g.Neg(g.cut(x, 7, 3, -1)), g.cut(x, 0, 4))),
    "another x": lambda g, x, t: turn(g, x, t, g.join(g.Neg(g.cut(x, 4, END)), g.cut(x, 0, 4)), g.Abs(x)),
    "a weight for each element": lambda g, x, t: g.rotate(x, g.Mul(t[0], normal(8)), t[1]),
    "tables for each head": lambda g, x, t: g.rotate(x, t[0], g.Mul(t[1], normal(3, 1, 1))),
    "a rolled table": lambda g, x, t: g.rotate(x, t[0], g.join(g.cut(t[1], 0, 4), g.cut(t[1], 1, 5))),
}


@pytest.mark.parametrize("kind", NEAR_ROTATIONS)
def test_what_only_resembles_a_rotation_stays(kind):
    g, x, angles = rotation_sketch()
    y = NEAR_ROTATIONS[kind](g, x, g.tables(g.Concat(angles, angles, axis=-1)))
    assert "RotaryEmbedding" not in operators_of(g.model(y), *rotation_runs())


def shaped(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_size_of_zero_in_a_target_keeps_its_meaning(allowzero):
    g = Sketch()
    x, other = g.input("x", None, None), g.input("other", None)
    y = g.Reshape(x, g.sizes(g.size(other, 0), g.size(x, 1)), allowzero=allowzero)
    proto = g.model(g.Sub(g.size(y, 0), g.size(other, 0)), y)
    assert_agrees(proto, {"x": normal(3, 0), "other": normal(0)}, {"x": normal(3, 0), "other": normal(2)})


def test_a_difference_of_sizes_may_be_minus_one():
    g = Sketch()
    x = g.input("x", None, None)
    y = g.expand(g.ReduceSum(x), g.Sub(g.size(x, 0), g.size(x, 1)), 2)
    assert_agrees(g.model(y), *shaped((2, 3), (5, 2)))


def test_an_expand_counts_only_in_runs_where_it_changes_something():
    g = Sketch()
    x, other = g.input("x", None, 4), g.input("other", None)
    proto = g.model(g.Exp(g.expand(x, g.size(other, 0), -1)))
    runs = [
        {"x": normal(a, 4), "other": normal(b)} for a, b in [(3, 3), (1, 3), (5, 1), (1, 1), (4, 4), (1, 0)]
    ]
    assert operators_of(proto, *runs) == {"Exp": 1}
    assert operators_of(proto, runs[1]) == {"Expand": 1, "Exp": 1}
    loaded = load(proto)
    loaded.run(runs[0])
    with pytest.raises(marquet.InvalidInput, match="Expand"):
        loaded.run({"x": normal(3, 4), "other": normal(2)})


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_keys_of_open_sizes_are_transposed_in_one_node(axes):
    g = Sketch()
    x = g.input("x", None, None, None, 4)
    leading, rows = [g.size(x, axis) for axis in axes], g.size(x, 2)
    swapped = g.Transpose(g.Reshape(x, g.sizes(-1, rows, 4)), perm=[0, 2, 1])
    proto = g.model(g.Reshape(swapped, g.sizes(*leading, 4, rows)))
    assert ("Reshape" in operators_of(proto, *shaped((2, 3, 5, 4), (1, 2, 1, 4)))) == (axes != (0, 1))


@pytest.mark.parametrize(
    ("order", "step", "stays"), [((0, 1, 2, 3), 1, 0), ((0, 1, 3, 2), 1, 1), ((0, 1, 2, 3), 2, 1)]
)
def test_an_assignment_to_a_whole_mask_is_no_scatter(order, step, stays):
    g = Sketch()
    x = g.input("x", None, 1, None, None)
    proto = g.model(g.assign(x, g.Exp(g.cut(x, 0, END, step)), order, step))
    assert operators_of(proto, *shaped((2, 1, 4, 4), (1, 1, 1, 1)))["ScatterND"] == stays


def decoder_feeds(tokens, seen, batch=1):
    positions = np.arange(seen, seen + tokens)
    return {
        "ids": integers(np.int64, batch, tokens, low=0, high=49),
        "positions": np.tile(positions, (batch, 1)),
        "mask": np.tile(np.arange(seen + tokens) <= positions[:, None], (batch, 1, 1, 1)),
    }


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("dtype", "cache_dtype", "tolerance"), [("f4", "f4", 1e-5), ("f2", "f2", 1e-2), ("f2", "f4", 1e-2)]
)
def test_a_decoders_step_leaves_its_cache_where_it_lies(dtype, cache_dtype, tolerance, dynamo):
    proto = decoder(dtype, cache_dtype, dynamo)
    peer, loaded = peer_session(proto), load(proto, carry={"present.*": "past.*"})
    names = [one.name for one in peer.get_inputs()[3:]]
    caches, seen = [np.zeros((1, 2, 0, 8), cache_dtype)] * len(names), 0
    for tokens in (5, 1, 1, 3, 1):
        feeds = decoder_feeds(tokens, seen)
        logits, *caches = peer.run(None, feeds | dict(zip(names, caches, strict=True)))
        assert_close(loaded.run(feeds)["logits"], logits, tolerance)
        seen += tokens

    nodes = nodes_of(loaded, decoder_feeds(1, seen) | dict(zip(names, caches, strict=True)))
    operators = Counter(entry["op"] for entry in nodes)
    assert [operators[op] for op in ("RotaryEmbedding", "RMSNormalization", "Where")] == [4, 2, 1]
    assert operators["Mul"] == 4  # Attention's scales.
    for entry in nodes:
        if seen + 1 in entry["shape"] and 8 in entry["shape"] and entry["op"] != "Concat":
            assert entry["kernel"].startswith(("attention", "view")), entry
    appends = [entry for entry in nodes if entry["op"] == "Concat" and seen + 1 in entry["shape"]]
    assert [entry["inputs"][0] for entry in appends] == names


def test_a_cast_to_float16_and_back_rounds_after_a_stretch_of_float32():
    g = Sketch("f2")
    thirds = g.Div(g.cast(g.input("x", 2, 8), "f4"), np.float32(3))
    proto = g.model(g.cast(g.Transpose(g.cast(thirds, "f2")), "f4"))
    x = normal(2, 8, dtype="f2")
    (y,) = load(proto).run({"x": x}).values()
    np.testing.assert_array_equal(y, (x.astype("f4") / 3).astype("f2").T)


def tied(table, weights, transposes=False):
    g = Sketch(table.dtype)
    rows = g.Gather(table, g.input("ids", 3, dtype=np.int64))
    return g.model(g.MatMul(rows, g.Transpose(weights) if transposes else weights))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("differs", [False, True])
def test_a_product_reads_a_table_only_if_its_weights_are_the_same(dtype, transposes, differs):
    table = normal(450, 40, dtype=dtype)
    weights = table.copy()
    weights[-1, -1] += 8 * differs
    proto = tied(table, weights if transposes else weights.T.copy(), transposes)
    feeds = {"ids": np.array([0, 449, 70])}
    assert_agrees(proto, feeds, tolerance=1e-5 if dtype == "f4" else 2e-3)
    assert nodes_of(load(proto), feeds)[0]["kernel"].startswith("gather_tied") != differs


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3), (1, 1)])
@pytest.mark.parametrize(("axis", "perm"), [(0, [1, 0]), (1, [1, 0]), (0, [0, 1])])
def test_a_gather_from_transposed_weights_takes_their_columns(shape, axis, perm):
    g = Sketch()
    weights, ids = g.weights(130, 130), g.input("ids", *[None] * len(shape), dtype=np.int64)
    rows = g.Gather(g.Transpose(weights, perm=perm), ids, axis=axis)
    proto = g.model(rows, g.MatMul(g.input("x", 2, 130), weights))
    feeds = {"ids": np.array(integers(np.int64, *shape, low=-130, high=129)), "x": normal(2, 130)}
    assert_agrees(proto, feeds)


@pytest.mark.parametrize("differs", [False, True])
def test_branches_keep_weights_that_differ_in_one_place(differs):
    g = Sketch()
    x, weights, branches = g.input("x", 1, 64), normal(64, 64), {}
    for name in ("then_branch", "else_branch"):
        branch = Sketch(prefix=name)
        weights[21, -1] += differs
        branches[name] = branch.body(branch.Mul(branch.MatMul(x, weights), 0.3))
    proto = g.model(g.If(g.input("flag", 1, dtype=bool), **branches))
    assert_agrees(proto, *({"x": normal(1, 64), "flag": np.array([flag])} for flag in (True, False)))


def merged(layer, width, layers, x):
    """Both branches of an If are this stack of layers, on weights that the file holds once."""
    proto = stack(layer, width, layers, x)
    branch = graph(proto.graph.node, [], proto.graph.output)
    proto.graph.ClearField("node")
    proto.graph.node.append(node("If", "flag", "y", then_branch=branch, else_branch=branch))
    proto.graph.input.append(info("flag", np.array([True])))
    proto.graph.output[0].name = "y"
    return proto


@pytest.mark.parametrize("kind", ["float32", "float16", "MatMulNBits"])
def test_weights_of_both_branches_are_held_once(tmp_path, kind):
    layer, input_of, layers = KINDS[kind]
    small, large = tmp_path / "small.onnx", tmp_path / "large.onnx"
    onnx.save(merged(layer, 64, 2, input_of(64)), small)
    onnx.save(merged(layer, WIDTH, layers, input_of(WIDTH)), large)
    assert_held_once(small, large)


def random_shape_arithmetic(random):
    """Nodes that take their shapes from one another's sizes, and suit inputs of 2x3x4 and 3x2."""
    g = Sketch()
    tensors = [(g.input("x", None, None, 4), (2, 3, 4)), (g.input("other", None, None), (3, 2))]

    def pick(choices):
        return choices[random.integers(len(choices))]

    def spell(size):
        known = [(t, axis) for t, shape in tensors for axis in range(len(shape)) if shape[axis] == size]
        if not known or random.random() < 0.15:
            return size
        read = g.size(*pick(known))
        return pick([read, read, read, g.Sub(g.Add(read, read), read), g.Div(g.Mul(2, read), 2)])

    for _ in range(6):
        x, shape = pick(tensors)
        array, axis = np.zeros(shape), int(random.integers(len(shape)))
        kind = pick(["reshape", "reshape", "expand", "slice", "add", "tile", "range"])
        if kind == "reshape":
            target = pick([shape, shape[::-1], (*shape[:axis], 1, *shape[axis:]), (*shape[:axis], -1)])
            sizes = [
                pick([spell(size)] * 3 + [-1] * (i == axis and -1 not in target))
                for i, size in enumerate(target)
            ]
            allowzero = int(random.integers(2)) if -1 not in sizes else 0
            y, array = g.Reshape(x, g.sizes(*sizes), allowzero=allowzero), array.reshape(target)
        elif kind == "expand":
            target = [pick([1, 2, 3]) if size == 1 else size for size in shape]
            y, array = (
                g.expand(
                    x, *(pick([spell(n), -1 if n == m else n]) for n, m in zip(target, shape, strict=True))
                ),
                np.zeros(target),
            )
        elif kind == "slice":
            end = pick([shape[axis], 2])
            y, array = g.cut(x, 0, spell(end), axis=axis), array.take(range(min(end, shape[axis])), axis)
        elif kind == "add":
            y = g.Add(g.filled(g.sizes(*map(spell, shape[axis:])), np.float32(1)), x)
        elif kind == "tile":
            repeats = [pick([1, 1, 2]) for _ in shape]
            y, array = g.Tile(x, g.sizes(*map(spell, repeats))), np.tile(array, repeats)
        else:
            y, array = g.cast(g.Range(0, g.constant(spell(shape[axis])), 1), "f4"), np.zeros(shape[axis])
        tensors.append((y, array.shape))
    return g.model(*(name for y, _ in tensors[2:] for name in (y, g.Shape(y))))


@pytest.mark.parametrize("seed", range(4))
def test_random_shape_arithmetic_holds_at_other_sizes(seed):
    random, compared = np.random.default_rng(seed), 0
    for _ in range(40):
        proto = random_shape_arithmetic(random)
        peer, loaded = peer_session(proto), load(proto)
        for sizes in [(2, 3, 3, 2), (1, 3, 3, 1), (2, 1, 1, 2), *random.integers(0, 5, (6, 4))]:
            feeds = {"x": normal(*sizes[:2], 4), "other": normal(*sizes[2:])}
            try:
                expected = peer.run(None, feeds)
            except (Fail, InvalidArgument, RuntimeException):
                continue
            assert_close(list(loaded.run(feeds).values()), expected)
            compared += 1
    assert compared > 100


def test_a_slice_whose_bounds_come_from_sizes_is_right_for_each_in_turn():
    g = Sketch()
    x, bounds = g.input("x", 2, None), g.input("bounds", None, None)
    start, end = (g.Sub(g.size(bounds, axis), 7) for axis in (0, 1))
    loaded = load(g.model(g.Neg(g.cut(x, start, end, axis=-1))))
    cases = [(size, a, b) for size in (1, 3, 5) for a in range(-6, 7) for b in range(-6, 7)]
    for size, a, b in np.random.default_rng(0).permutation(cases):
        x = normal(2, size)
        (y,) = loaded.run({"x": x, "bounds": np.zeros((a + 7, b + 7), "f4")}).values()
        np.testing.assert_array_equal(y, -x[:, a:b], strict=True)
