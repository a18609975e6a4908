"""The groups of the fusion pass, as a plugin is given them."""

import ctypes
import subprocess
from pathlib import Path

import marquet
import numpy as np
import pytest
from onnx_models import assert_close, generator, info, model, node, normal


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    library = tmp_path_factory.mktemp("grouping") / "grouping.so"
    source = Path(__file__).parent / "plugins/grouping.c"
    include = Path(__file__).parents[2] / "include"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", source, "-o", library, "-lm"], check=True)
    return library


def told_by(plugin, name="seen"):
    return (ctypes.c_char * 4096).in_dll(ctypes.CDLL(plugin), name).value.decode()


@pytest.fixture
def groups(plugin):
    """Runs the nodes on the plugin and on cpu, checks both against reference, and gives its groups."""

    def of(nodes, feeds, outputs="y", constants=None, **options):
        source = model(nodes, feeds, outputs, constants, opset=23).SerializeToString()
        expected = marquet.load(source, backends=["reference"]).run(feeds)
        options = {"plugins": [plugin], "backends": ["grouping"], "backend_options": {"grouping": options}}
        for loaded in [marquet.load(source), marquet.load(source, **options)]:
            for name, result in loaded.run(feeds).items():
                assert_close(result, expected[name], steps=1)
        return told_by(plugin).splitlines()

    return of


def block():
    nodes = [
        node("Conv", "x w", "a"),
        node("Add", "r a", "b"),
        node("Relu", "b", "c"),
        node("Add", "c s", "d"),
        node("Exp", "d", "y"),
    ]
    return nodes, {name: normal(2, 4, 3, 5) for name in "xrs"}, "y", {"w": normal(4, 4, 1, 1)}


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, ["product of 4: x Conv residual(r) activation(1,0,inf) late_residual(s) d"]),
        (
            {"most": 3},
            ["product of 3: x Conv residual(r) activation(1,0,inf) c", "elementwise of 2: c Add y"],
        ),
        ({"most": 2}, ["product of 2: x Conv residual(r) b", "elementwise of 2: b Relu d"]),
        ({"refuses": "product"}, ["elementwise of 4: r Add y"]),
        ({"most": 1}, []),
        ({"old": 1}, []),
    ],
)
def test_what_a_backend_refuses_of_an_epilogue_is_grouped_again(groups, options, expected):
    assert groups(*block(), **options) == expected


def test_a_group_ends_at_a_value_that_is_needed_elsewhere(groups):
    nodes, feeds, _, constants = block()
    assert groups(nodes, feeds, "b y", constants) == [
        "product of 2: x Conv residual(r) b",
        "elementwise of 3: b Relu y",
    ]
    nodes[-1] = node("Mul", "d b", "y")
    assert groups(nodes, feeds, "y", constants) == [
        "product of 2: x Conv residual(r) b",
        "elementwise of 3: b Relu y",
    ]


def test_a_sum_of_a_result_with_itself_is_no_residual(groups):
    assert (
        groups([node("MatMul", "x w", "a"), node("Add", "a a", "y")], {"x": normal(3, 4), "w": normal(4, 5)})
        == []
    )


@pytest.mark.parametrize("order", ["a g", "g a"])
def test_a_gated_activation_is_one_part(groups, order):
    nodes = [node("MatMul", "x w", "a"), node("HardSigmoid", "a", "g", alpha=0.25), node("Mul", order, "y")]
    feeds = {"x": normal(3, 4), "w": normal(4, 5)}
    assert groups(nodes, feeds) == ["product of 3: x MatMul activation(7,0.25,0.5) y"]
    assert groups(nodes, feeds, "g y") == []


@pytest.mark.parametrize("taps, expected", [(1, ["product of 2: x scale(g) Conv y"]), (3, [])])
def test_a_gate_is_the_prologue_of_a_pointwise_convolution(groups, taps, expected):
    nodes = [node("Mul", "g x", "a"), node("Conv", "a w", "y")]
    feeds = {"x": normal(2, 4, 3, 5), "g": normal(2, 4, 1, 1)}
    assert groups(nodes, feeds, "y", {"w": normal(6, 4, taps, taps)}) == expected


def test_dynamic_quantisation_gives_both_of_its_scales(groups):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("Mul", "steps scale", "both"),
        node("MatMulInteger", "q w zero", "sums"),
        node("Cast", "sums", "reals", to=1),
        node("Mul", "reals both", "a"),
        node("Add", "a b", "y"),
    ]
    constants = {"w": np.int8(generator().integers(-9, 9, (4, 5))), "steps": normal(5) ** 2, "b": normal(5)}
    assert groups(nodes, {"x": normal(3, 4)}, "y", constants) == [
        "product of 5: q MatMulInteger cast scale(scale)(steps) bias(b) y"
    ]


@pytest.mark.parametrize("outputs, expected", [("y", "sum"), ("y s", "written sum")])
def test_a_normalisation_takes_the_sum_before_it(groups, outputs, expected):
    nodes = [node("Add", "a b", "s"), node("LayerNormalization", "s w", "y")]
    assert groups(nodes, {"a": normal(3, 8), "b": normal(3, 8)}, outputs, {"w": normal(8)}) == [
        f"normalization of 2: s {expected} LayerNormalization y"
    ]


def test_quantised_parts_come_as_stored_integers(plugin):
    net = marquet.Builder()
    steps = {"dtype": np.int8, "quantization": marquet.Quantization(0.5, -3)}
    x = net.input("x", np.int8, (3, 4), quantization=steps["quantization"])
    w = net.constant(np.ones((4, 4), np.int8), quantization=marquet.Quantization(0.25, 0))
    low, high = (net.constant(np.float32(bound)) for bound in [-1, 6])
    clamped = net.op("Clip", [net.op("MatMul", [x, w], **steps), low, high], **steps)
    net.output("y", net.op("Neg", [net.op("Add", [clamped, x], **steps)], **steps))
    net.output("z", net.op("Abs", [x], **steps))
    marquet.load(net, plugins=[plugin], backends=["grouping"]).explain()
    # The stored 1 and -1 stand for 2 and 1.
    assert told_by(plugin).splitlines() == [
        f"product of 4: x MatMul clamp(-5,9) sum(x) lookup({256 - 7},{256 - 5}) y",
        "lookup of 1: x Abs (1,255) z",
    ]


def exported_attention():
    nodes = [
        node("Mul", "half q", "scaled"),
        node("Transpose", "k", "turned", perm=[0, 2, 1]),
        node("MatMul", "scaled turned", "a"),
        node("Tanh", "a", "b"),
        node("Div", "b third", "c"),
        node("Add", "bias c", "d"),
        node("Where", "hidden zero d", "e"),
        node("Where", "seen e never", "f"),
        node("Softmax", "f", "p"),
        node("IsNaN", "p", "lost"),
        node("Where", "lost zero p", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    hidden, seen = generator().random((2, 2, 3, 5)) < 0.6
    seen[1, 1] = False
    feeds = {"q": normal(2, 3, 4), "k": normal(2, 5, 4), "v": normal(5, 6), "bias": normal(5)}
    numbers = {"half": 0.5, "third": 1 / 3, "zero": 0, "never": -np.inf}
    return (
        nodes,
        feeds | {"hidden": hidden, "seen": seen},
        "y",
        {n: np.float32(x) for n, x in numbers.items()},
    )


def test_a_plugin_can_run_exported_attention_from_its_group(groups):
    assert groups(*exported_attention()) == ["attention of 11: q MatMul scale tanh scale add fill keep y"]


def test_attention_comes_in_parts_if_it_is_refused_or_its_scores_are_wanted(groups):
    nodes, feeds, _, constants = exported_attention()
    for outputs, refused, length in [("y", "attention", 4), ("y e", "", 3)]:
        parts = [part.split(":")[0] for part in groups(nodes, feeds, outputs, constants, refuses=refused)]
        assert parts == ["product of 2", f"elementwise of {length}", "elementwise of 2"]


@pytest.mark.parametrize("given, expected", [({}, "alpha 0.2, or -1"), ({"alpha": 0.5}, "alpha 0.5, or 0.5")])
def test_a_plugin_can_ask_for_an_operators_default(plugin, given, expected):
    source = model([node("HardSigmoid", "x", "y", **given)], {"x": normal(3)}, "y").SerializeToString()
    marquet.load(source, plugins=[plugin], backends=["grouping"])
    assert told_by(plugin, "alpha_seen") == expected


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("unranked", ["", "kv"])
def test_cpu_joins_past_keys_by_concats(packed, unranked):
    shape = (lambda length: (2, length, 8)) if packed else (lambda length: (2, 2, length, 4))
    feeds = {"q": normal(*shape(3)), "k": normal(*shape(2)), "v": normal(*shape(2))}
    feeds |= {"old_k": normal(2, 2, 5, 4), "old_v": normal(2, 2, 5, 4)}
    heads = {"q_num_heads": 2, "kv_num_heads": 2} if packed else {}
    attention = node("Attention", "q k v _ old_k old_v", "y all_k all_v", is_causal=1, **heads)
    inputs = [info(name, array) for name, array in feeds.items()]
    for given in inputs:
        if given.name in unranked:
            given.type.tensor_type.ClearField("shape")
    source = model([attention], inputs, "y all_k all_v", opset=23).SerializeToString()
    loaded = marquet.load(source)
    shapes = {name: array.shape for name, array in feeds.items()}
    kernels = {row["op"]: row["kernel"] for row in loaded.explain(shapes)["nodes"]}
    assert "Concat" in kernels and kernels["JoinedAttention"].startswith("attention_f32")
    expected = marquet.load(source, backends=["reference"]).run(feeds)
    for name, result in loaded.run(feeds).items():
        assert_close(result, expected[name])
