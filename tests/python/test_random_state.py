"""Random operators go on with their sequence: from run to run, from turn to turn, and in each context."""

import subprocess
import sys

import marquet
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import graph, i64, info, load, model, node, one_node

from bench import tflite_writer as tflite

TRUE, FALSE = np.array(True), np.array(False)
HALVES = np.full((4, 64), 0.5, np.float32)

pytestmark = pytest.mark.parametrize("backend", ["cpu", "reference"])


def stream(count, op="RandomUniform"):
    """The start of the sequence of seed 7, drawn in one go."""
    return load(model([node(op, "", "y", shape=[count], seed=7.0)], [], "y")).run({})["y"]


def draw(output, count=2):
    return node("RandomUniform", "", output, shape=[count], seed=7.0)


def loop(trips, output, nodes):
    """Stacks the last node's output."""
    body = graph(
        nodes,
        [info(f"{output}_i", np.int64(0)), info(f"{output}_go", TRUE)],
        f"{output}_go {nodes[-1].output[0]}",
    )
    return node("Loop", f"{trips} _", output, body=body)


def assert_advances_and_resets(loaded, feeds):
    def results(runner):
        return [next(iter(runner.run(feeds).values())).tobytes() for _ in range(4)]

    first = results(loaded)
    assert len(set(first)) == 4
    assert results(loaded.context()) == first
    assert not set(results(loaded)) & set(first)
    loaded.reset()
    assert results(loaded) == first


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("RandomUniform", [], {"shape": [9], "seed": 7.0}),
        ("RandomNormal", [], {"shape": [9], "seed": 0.0, "dtype": TensorProto.FLOAT16}),
        ("RandomUniformLike", [HALVES], {"seed": 7.0}),
        ("RandomNormalLike", [HALVES], {"seed": 7.0}),
        ("Bernoulli", [HALVES], {"seed": 7.0}),
        ("Multinomial", [HALVES], {"seed": 7.0, "sample_size": 3}),
        ("Dropout", [HALVES, np.float32(0.5), TRUE], {"seed": 7}),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_onnx_operators(op, operands, attributes, constant, backend):
    proto, feeds = one_node(op, operands, constant_first=constant, **attributes)
    assert_advances_and_resets(load(proto, backends=[backend]), feeds)


SEEDS = tflite.options("Random", seed=3, seed2=4)


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
def test_tflite_operators(name, backend):
    op = tflite.Op(name, [tflite.ints([9])], [tflite.Tensor()], SEEDS)
    if name == "MULTINOMIAL":
        op = tflite.Op(name, [tflite.constant(HALVES), tflite.ints(3)], [tflite.Tensor(np.int32)], SEEDS)
    assert_advances_and_resets(marquet.load(tflite.write(tflite.graph_of(op)), backends=[backend]), {})


def test_a_tflite_loop_draws_anew_in_its_condition_and_its_body(backend):
    """It goes on while a draw is below 0.5, and each turn puts a draw behind the last."""
    Op, Tensor = tflite.Op, tflite.Tensor
    chance, going, tested = Tensor(), Tensor(bool), Tensor(shape=(0,))
    condition = [
        Op("RANDOM_UNIFORM", [tflite.ints([1])], [chance], SEEDS),
        Op("LESS", [chance, tflite.constant(0.5, np.float32)], [going]),
    ]
    fresh, before, after = Tensor(), Tensor(shape=(0,)), Tensor()
    body = [
        Op("RANDOM_UNIFORM", [tflite.ints([1])], [fresh], SEEDS),
        Op("CONCATENATION", [before, fresh], [after], tflite.options("Concatenation")),
    ]
    settings = tflite.options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main = tflite.graph_of(Op("WHILE", [tflite.fed([-1], np.float32)], [Tensor()], settings))
    content = tflite.write(
        main, tflite.Graph([tested], condition, [going]), tflite.Graph([before], body, [after])
    )
    loaded = marquet.load(content, backends=[backend])
    runs = [tflite.run(loaded, [np.float32([-1])])[0][1:] for _ in range(1000)]
    shares = np.bincount([len(draws) for draws in runs])[:3] / 1000
    np.testing.assert_allclose(shares, [1 / 2, 1 / 4, 1 / 8], atol=0.05)
    assert len(np.unique(np.concatenate(runs))) > 0.99 * sum(map(len, runs))


def test_a_built_graph(backend):
    net = marquet.Builder()
    net.output("y", net.op("Random", [net.constant(i64(9))], {"seed": 7.0}))
    for _ in range(2):
        assert_advances_and_resets(marquet.load(net, backends=[backend]), {})


@pytest.mark.parametrize("op", ["RandomUniform", "RandomNormal"])
def test_runs_of_changing_shapes_continue_one_sequence(op, backend):
    loaded = load(one_node(op + "Like", [HALVES[0]], open_sizes=True, seed=7.0)[0], backends=[backend])
    parts = [loaded.run({"x0": HALVES[0, :size]})["y"] for size in (3, 0, 1, 7, 3)]
    np.testing.assert_array_equal(np.concatenate(parts), stream(14, op))


def test_nested_loops_continue_one_sequence(backend):
    nodes = [loop("outer", "y", [loop("inner", "rows", [draw("pair")])])]
    loaded = load(model(nodes, {"outer": np.array(0)}, "y", {"inner": np.array(3)}), backends=[backend])
    parts = [loaded.run({"outer": np.array(trips)})["y"] for trips in (2, 0, 1)]
    np.testing.assert_array_equal(np.concatenate(parts), stream(18).reshape(3, 3, 2))


def test_each_branch_has_its_own_sequence(backend):
    branches = {"then_branch": graph([draw("a")], [], "a"), "else_branch": graph([draw("b", 3)], [], "b")}
    nodes = [loop("once", "y", [node("If", "p", "chosen", **branches)])]
    loaded = load(model(nodes, {"p": TRUE}, "y", {"once": np.array(1)}), backends=[backend])
    for condition, start, end in [(TRUE, 0, 2), (FALSE, 0, 3), (FALSE, 3, 6), (TRUE, 2, 4)]:
        np.testing.assert_array_equal(loaded.run({"p": condition})["y"], [stream(6)[start:end]])


def test_a_scan_with_a_state_calls_a_function(backend):
    noise = helper.make_function("local", "Noise", [], ["n"], [draw("n")], [helper.make_opsetid("", 21)])
    steps = [node("local.Noise", "", "n"), node("Add", "sum row", "next")]
    body = graph(steps, {"sum": HALVES[0], "row": HALVES[0]}, "next n")
    feeds = {"start": HALVES[0], "x": HALVES}
    nodes = [node("Scan", "start x", "total y", body=body, num_scan_inputs=1)]
    loaded = load(model(nodes, feeds, "total y", functions=[noise]), backends=[backend])
    for expected in stream(16).reshape(2, 4, 2):
        results = loaded.run(feeds)
        np.testing.assert_array_equal(results["y"], expected)
        np.testing.assert_array_equal(results["total"], HALVES[0] * 5)


def test_only_a_run_that_succeeds_advances(backend):
    feeds = {"index": i64(0, 1)}
    proto = model([draw("pair"), node("Gather", "pair index", "y")], feeds, "y")
    loaded = load(proto, backends=[backend, "reference"][: 1 + (backend == "cpu")], placement="measured")
    for expected in stream(4).reshape(2, 2):
        loaded.explain()
        loaded.profile(feeds)
        with pytest.raises(marquet.InvalidInput):
            loaded.run({"index": i64(0, 2)})
        np.testing.assert_array_equal(loaded.run(feeds)["y"], expected)


def test_forked_children_draw_numbers_of_their_own_without_a_seed(backend):
    script = f"""import os, marquet, numpy
net = marquet.Builder()
net.output("y", net.op("Random", [net.constant(numpy.int64([4]))]))
model = marquet.load(net, backends=["{backend}"], threads=1)
for child in range(3):
    print(model.run({{}})["y"].tobytes().hex(), flush=True)
    if os.fork() == 0:
        print(model.run({{}})["y"].tobytes().hex(), flush=True)
        os._exit(0)
    os.wait()
"""
    told = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert len(set(told.stdout.split())) == 6, told.stderr
