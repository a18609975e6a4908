"""Tensors that outlive a run: `carry`, and one buffer as an input and as the output that updates it."""

import pickle

import marquet
import numpy as np
import onnx
import pytest
from onnx_models import normal, peer_session

CARRY = {"present.*": "past.*"}
HEADS, WIDTH = 2, 8
CACHE = f"float[batch, {HEADS}, past, width]"
PRESENT = f"float[batch, {HEADS}, total, width]"
ATTENTIONS = {
    "exported": """
        "present.key" = Concat<axis = 2>("past.key", k)
        "present.value" = Concat<axis = -2>("past.value", v)
        turned = Transpose<perm = [0, 1, 3, 2]>("present.key")
        scores = MatMul(q, turned)
        weights = Softmax(scores)
        a = MatMul(weights, "present.value")""",
    "operator": 'a, "present.key", "present.value" = Attention(q, k, v, "", "past.key", "past.value")',
    "group query": f"""
        length = Shape<start = 1, end = 2>(x)
        before = Shape<start = 2, end = 3>("past.key")
        sum = Add(length, before)
        all = Cast<to = 6>(sum)
        one = Constant<value = int32[1] {{1}}>()
        last = Sub(all, one)
        batches = Shape<end = 1>(x)
        lasts = Expand(last, batches)
        total = Squeeze(all)
        a, "present.key", "present.value" = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {HEADS}>
            (x, negated, squashed, "past.key", "past.value", lasts, total)""",
}


def parse(graph):
    header = '<ir_version: 11, opset_import: ["": 24, "com.microsoft": 1]>'
    return onnx.parser.parse_model(f"{header} {graph}").SerializeToString()


def decoder(attention):
    """The last node fails for an index other than 0."""
    return parse(f"""
        g (float[batch, tokens, {HEADS * WIDTH}] x, int64[1] index, {CACHE} "past.key", {CACHE} "past.value")
            => (float[] y, {PRESENT} "present.key", {PRESENT} "present.value") {{
        heads = Constant<value = int64[4] {{0, 0, {HEADS}, {WIDTH}}}>()
        negated = Neg(x)
        squashed = Tanh(x)
        q4 = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q4)
        k4 = Reshape(negated, heads)  k = Transpose<perm = [0, 2, 1, 3]>(k4)
        v4 = Reshape(squashed, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v4)
        {ATTENTIONS[attention]}
        front = Constant<value = int64[1] {{0}}>()
        wrapped = Unsqueeze(a, front)
        y = Gather(wrapped, index)
    }}""")


class Peer:
    def __init__(self, content, batch=1):
        self.session = peer_session(content)
        self.cache = [np.zeros((batch, HEADS, 0, WIDTH), np.float32)] * 2

    def step(self, feeds):
        y, *self.cache = self.session.run(
            None, {**feeds, "past.key": self.cache[0], "past.value": self.cache[1]}
        )
        return y


def tokens(count, batch=1):
    return {"x": normal(batch, count, HEADS * WIDTH), "index": np.int64([0])}


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.fixture(params=ATTENTIONS)
def content(request):
    return decoder(request.param)


@pytest.mark.parametrize("backends", [["cpu"], ["reference"], ["sample", "cpu"]])
def test_a_carried_cache_gives_what_a_fed_one_does(content, backends):
    model = marquet.load(content, carry=CARRY, backends=backends)
    assert [tensor.name for tensor in (*model.inputs, *model.outputs)] == ["x", "index", "y"]
    for batch, counts in ((1, [1, 1, 1, 4, 1]), (3, [5, 1, 1])):
        peer = Peer(content, batch)
        for count in counts:
            feeds = tokens(count, batch)
            assert_close(model.run(feeds)["y"], peer.step(feeds))
        model.reset()


def test_each_context_has_a_cache_of_its_own(content):
    model = marquet.load(content, carry=CARRY)
    pairs = [
        (model, Peer(content)),
        (model.context(), Peer(content)),
        (pickle.loads(pickle.dumps(model)), Peer(content)),
    ]
    for _ in range(4):
        for runner, peer in pairs:
            feeds = tokens(1)
            assert_close(runner.run(feeds)["y"], peer.step(feeds))


@pytest.mark.parametrize("backends", [["cpu"], ["reference"]])
def test_a_run_that_fails_leaves_the_cache_as_it_was(content, backends):
    model, peer = marquet.load(content, carry=CARRY, backends=backends), Peer(content)
    for count in (3, 1, 1):
        with pytest.raises(marquet.InvalidInput, match="Gather"):
            model.run({**tokens(count), "index": np.int64([5])})
        feeds = tokens(count)
        assert_close(model.run(feeds)["y"], peer.step(feeds))


def test_a_step_moves_only_its_own_token(content):
    model = marquet.load(content, carry=CARRY)
    cache = [1, HEADS, 3000, WIDTH]
    report = model.explain({"x": [1, 1, HEADS * WIDTH], "past.key": cache, "past.value": cache})
    assert {"past.key", "past.value"} <= {row["tensor"] for row in report["views"] if row["zero_copy"]}
    assert all(row["strategy"] == "direct" for row in report["buffers"])
    assert report["copied_bytes"] + report["reordered_bytes"] <= 3 * HEADS * WIDTH * 4


def test_a_cache_outgrows_its_first_buffer():
    content = parse("""
    g (float[2, n, 3] x, float[2, past, 3] log) => (float[] sum, float[2, total, 3] longer) {
        longer = Concat<axis = 1>(log, x)
        along = Constant<value = int64[1] {1}>()
        sum = ReduceSum(longer, along)
    }""")
    model, parts = marquet.load(content, carry={"longer": "log"}), []
    for count in (4000, 0, 112, 1, 1, 30000, 2):
        parts.append(np.float32(np.arange(6 * count).reshape(2, count, 3) % 7))
        assert np.array_equal(model.run({"x": parts[-1]})["sum"][:, 0], np.concatenate(parts, 1).sum(1))
    whole = model.run({"x": parts[1]}, outputs=["longer"])["longer"]
    model.run({"x": parts[0]})
    assert np.array_equal(whole, np.concatenate(parts, 1))


SLOTS = parse("""
g (float[1, 2, 1, 4] x, int64[1] at, int64[1] index, float[1, 2, 6, 4] slots)
    => (float[] y, float[] next) {
    next = TensorScatter(slots, x, at)
    y = Gather(next, index)
}""")


@pytest.mark.parametrize("backends", [["cpu"], ["reference"]])
def test_a_scatter_into_a_carried_cache_is_undone_if_the_run_fails(backends):
    model, wanted = (
        marquet.load(SLOTS, carry={"next": "slots"}, backends=backends),
        np.zeros((1, 2, 6, 4), np.float32),
    )
    for at in (2, 5, 2):
        with pytest.raises(marquet.InvalidInput, match="Gather"):
            model.run({"x": normal(1, 2, 1, 4), "at": [at - 1], "index": [1]})
        wanted[:, :, at : at + 1] = x = normal(1, 2, 1, 4)
        assert np.array_equal(model.run({"x": x, "at": [at], "index": [0]})["y"], wanted)
    with pytest.raises(marquet.InvalidInput, match="don't fit a cache of 6"):
        model.run({"x": x, "at": [6], "index": [0]})


def test_a_recurrent_state_takes_the_batch_of_the_first_run():
    content = parse(
        "g (float[?, 3] x, float[2, ?, 3] h) => (float[] y, float[] next){ next = Add(h, x) y = Neg(next) }"
    )
    model, x = marquet.load(content, carry={"next": "h"}), normal(4, 3)
    for runs in (1, 2, 3):
        assert_close(model.run({"x": x})["y"], np.stack([-runs * x] * 2))


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ({"future.*": "past.*"}, 'carry\'s "future.\\*" matches no output'),
        ({"present.*": "old.*"}, '"present.key" can\'t be carried to "old.key"'),
        ({"present.*": "past.key"}, "one \\* on both sides"),
        ({"present.key": "past.key", "present.value": "past.key"}, "more than one output"),
        ({"present.key": "index"}, "tensors of one type"),
    ],
)
def test_a_pair_that_cannot_be_carried_is_named(carry, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        marquet.load(decoder("exported"), carry=carry)


def test_a_profile_is_of_a_first_run():
    content = parse("""
    g (float[n] x, float[total] mask, float[past] log) => (float[] y, float[total] longer) {
        longer = Concat<axis = 0>(log, x)
        y = Mul(longer, mask)
    }""")
    steps = marquet.load(content, carry={"longer": "log"}).profile({"x": normal(3), "mask": normal(3)})
    assert [step["flops"] for step in steps if step["op"] == "Mul"] == [3]


def test_a_state_may_not_outgrow_the_shape_of_its_input():
    content = parse("""
    g (float[n] x, float[2] log) => (int64[] size, float[total] longer) {
        longer = Concat<axis = 0>(log, x)
        size = Shape(log)
    }""")
    model = marquet.load(content, carry={"longer": "log"})
    with pytest.raises(marquet.InvalidInput, match='state "log" takes shape 2, but the run gives it 5'):
        model.run({"x": normal(3)})
    assert model.run({"x": normal(0)})["size"] == [2]


def test_a_carried_input_is_not_fed():
    with pytest.raises(marquet.InvalidInput, match='no input "past.key"'):
        marquet.load(decoder("exported"), carry=CARRY).run(
            {**tokens(1), "past.key": normal(1, HEADS, 1, WIDTH)}
        )


def test_the_caller_appends_to_a_cache_of_its_own_without_a_copy(content):
    model, peer = marquet.load(content, zero_copy="require"), Peer(content)
    buffers, length = (
        {name: np.full((1, HEADS, 16, WIDTH), np.nan, np.float32) for name in ("key", "value")},
        0,
    )
    for count in (3, 1, 1, 2):
        feeds = tokens(count)
        past = {f"past.{name}": buffer[:, :, :length] for name, buffer in buffers.items()}
        length += count
        out = {f"present.{name}": buffer[:, :, :length] for name, buffer in buffers.items()}
        assert_close(model.run({**feeds, **past}, out=out)["y"], peer.step(feeds))
        assert_close(buffers["value"][:, :, :length], peer.cache[1])
        assert np.isnan(buffers["value"][:, :, length:]).all()


def test_the_caller_scatters_in_place():
    model, slots, x = marquet.load(SLOTS, zero_copy="require"), normal(1, 2, 6, 4), normal(1, 2, 1, 4)
    wanted = np.concatenate([slots[:, :, :4], x, slots[:, :, 5:]], 2)
    model.run({"x": x, "at": [4], "index": [0], "slots": slots}, out={"next": slots})
    assert np.array_equal(slots, wanted)


@pytest.mark.parametrize(
    ("body", "in_place"),
    [
        ("y = Neg(x)", True),
        ("t = Tanh(x) s = Softmax(t) y = MatMul(s, t)", True),
        ("y = MatMul(x, x)", False),
        ("t = Transpose(x) y = Add(x, t)", None),
        ("y = Transpose(x)", False),
        ("y = Neg(x) z = MatMul(y, x)", False),
    ],
)
def test_one_buffer_is_copied_only_if_the_output_would_overwrite_what_is_needed(body, in_place):
    content = parse(f"g (float[n, n] x) => (float[] y{', float[] z' * ('z =' in body)}) {{ {body} }}")
    for size in (40, 50):
        x = normal(size, size)
        wanted = peer_session(content).run(None, {"x": x})
        for found, theirs in zip(
            marquet.load(content).run({"x": x}, out={"y": x}).values(), wanted, strict=True
        ):
            np.testing.assert_allclose(found, theirs, atol=1e-4)
    strict = marquet.load(content, zero_copy="require")
    if in_place:
        strict.run({"x": x}, out={"y": x})
    elif in_place is not None:
        with pytest.raises(marquet.InvalidInput, match="must be copied"):
            strict.run({"x": x}, out={"y": x})
