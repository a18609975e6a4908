"""Every TFLite operator against LiteRT, on small generated models."""

from collections import defaultdict
from functools import cache
from itertools import permutations

import marquet
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from tflite_cases import all_cases
from tflite_cases.case import I32, given, rng
from tflite_cases.customs import pool_options

from bench.tflite_writer import (
    Graph,
    LiteRT,
    Op,
    Tensor,
    fed,
    feeds_of,
    graph_of,
    ints,
    model_of,
    options,
    pack,
    run,
    write,
)

CASES = defaultdict(list)
for made in all_cases():
    CASES[max(made.graphs[0].ops, key=lambda op: len(op.inputs)).name].append(made)
NUMBERED = [(name, number) for name in sorted(CASES) for number in range(len(CASES[name]))]


def feeds(case, step):
    """Later runs get the first input rolled on."""
    arrays = feeds_of(case.graphs[0])
    return [np.roll(array, step) if step and i == 0 else array for i, array in enumerate(arrays)]


@cache
def expected(name, number):
    case = CASES[name][number]
    peer = LiteRT(write(*(case.twin or case.graphs)), case.kernels)
    return [peer.run(arrays) for arrays in steps_of(case)]


def steps_of(case):
    return [feeds(case, step) for step in range(case.runs)]


def check(model, name, number):
    check_results([run(model, arrays) for arrays in steps_of(CASES[name][number])], name, number)


def check_results(results, name, number):
    case = CASES[name][number]
    for outputs, wanted in zip(results, expected(name, number), strict=True):
        for tensor, ours, theirs in zip(case.graphs[0].outputs, outputs, wanted, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if theirs.dtype.kind in "fc":
                ordinary = np.abs(theirs[np.abs(theirs) < 1e30])
                np.testing.assert_allclose(
                    ours, theirs, rtol=0, atol=case.tolerance * ordinary.max(initial=0)
                )
            elif tensor.scaling is not None:
                np.testing.assert_allclose(ours.astype(np.int64), theirs, rtol=0, atol=case.steps)
            else:
                np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("name", "number"), NUMBERED)
def test_operator_agrees_with_litert(name, number):
    case = CASES[name][number]
    model = model_of(*case.graphs)
    contents = {"fixed": pack(model)}
    if case.resizable:
        main = model.subgraphs[0]
        for tensor in (main.tensors[index] for index in main.inputs if len(main.tensors[index].shape) > 1):
            tensor.shapeSignature = [-1] * len(tensor.shape)
            contents["open"] = pack(model)
            break
    for shapes, content in contents.items():
        for backend in ["reference", "cpu"]:
            print(f"{shapes} shapes on {backend}")
            check(marquet.load(content, backends=[backend], threads=1), name, number)


def refusal_of(name, version=1):
    """The error for an operator with no inputs."""
    model = model_of(Graph([], [Op(name, [], [Tensor()] * 9)], []), Graph([], [], []))
    model.operatorCodes[0].version = version
    with pytest.raises(marquet.Error) as refusal:
        marquet.load(pack(model), limits={"nesting": 2})
    return str(refusal.value)


def is_importable(name):
    return "this builtin operator is not supported" not in refusal_of(name)


def test_every_importable_builtin_has_a_case():
    builtins = {name for name in vars(schema.BuiltinOperator) if name.isupper()} - {"CUSTOM"}
    tested = {
        op.name for cases in CASES.values() for case in cases for graph in case.graphs for op in graph.ops
    }
    assert {name for name in builtins if is_importable(name)} == tested & builtins | set(RANDOM)


def is_registered(code, version):
    codes = [schema.OperatorCodeT(min(code, 127), None, version, code)]
    model = schema.ModelT(3, codes, [schema.SubGraphT([], [], [], [])], buffers=[schema.BufferT()])
    try:
        LiteRT(pack(model), "optimized")
    except ValueError:
        return False
    return True


def test_the_newest_version_of_each_operator_is_that_of_litert():
    for name, code in vars(schema.BuiltinOperator).items():
        if not name.isupper() or name == "CUSTOM" or not is_importable(name):
            continue
        newest = next(v for v in range(1, 99) if is_registered(code, v) and not is_registered(code, v + 1))
        assert f"{name}: version" not in refusal_of(name, newest)
        assert f"{name}: version {newest + 1} is not supported" in refusal_of(name, newest + 1)


@pytest.mark.parametrize("name", sorted(CASES))
def test_an_input_of_unknown_rank_gives_the_same_result_or_is_refused(name):
    for number, case in enumerate(CASES[name]):
        for place, operand in enumerate(case.graphs[0].inputs if case.resizable else []):
            if operand.scaling is not None and np.size(operand.scaling[0]) > 1:
                continue  # Scales along an axis need the axis.
            model = model_of(*case.graphs)
            main = model.subgraphs[0]
            for tensor in main.tensors:
                tensor.hasRank = True
            main.tensors[main.inputs[place]].shape, main.tensors[main.inputs[place]].hasRank = [], False
            try:
                loaded = marquet.load(pack(model), threads=1)
            except marquet.Unsupported as refusal:
                assert "only at run time" in str(refusal) or "must be fixed" in str(refusal)
            else:
                check(loaded, name, number)


def test_a_permutation_may_change_from_run_to_run(load_options):
    x = given((4, 4, 4))
    model = marquet.load(
        write(graph_of(Op("TRANSPOSE", [x, fed([0, 1, 2], I32)], [Tensor()]))), **load_options
    )
    for order in permutations(range(3)):
        np.testing.assert_array_equal(run(model, [x.feed, np.int32(order)])[0], x.feed.transpose(order))
    for order in ([0, 1, 1], [0, 1, 3]):
        with pytest.raises(marquet.InvalidInput, match="axis"):
            run(model, [x.feed, np.int32(order)])


def test_an_axis_may_change_from_run_to_run():
    x, axis, parts, places = given((4, 4, 3)), fed(0, I32), [Tensor(), Tensor()], Tensor(I32)
    ops = [Op("SPLIT", [axis, x], parts, options("Split", numSplits=2)), Op("ARG_MAX", [x, axis], [places])]
    model = marquet.load(write(Graph([x, axis], ops, [*parts, places])))
    for number in [0, 1, -3]:
        expected = [*np.split(x.feed, 2, number), x.feed.argmax(number)]
        np.testing.assert_equal(run(model, [x.feed, np.array(number, I32)]), expected)
    for number, message in [(2, "don't add up"), (3, "outside")]:
        with pytest.raises(marquet.InvalidInput, match=message):
            run(model, [x.feed, np.array(number, I32)])


def test_mediapipe_places_count_along_the_rows_of_a_padded_window(load_options):
    x = fed(rng.integers(0, 3, (1, 7, 6, 5)), np.float32)
    pool = Op("MaxPoolingWithArgmax2D", [x], [Tensor(), Tensor()], pool_options(1, (3, 2), (2, 1)))
    most, places = run(marquet.load(write(graph_of(pool)), **load_options), [x.feed])
    padded = np.pad(x.feed, [(0, 0), (1, 1), (0, 1), (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, ::2].reshape(1, 4, 6, 5, 6)
    np.testing.assert_array_equal(most, windows.max(-1))
    np.testing.assert_allclose(places, windows.argmax(-1) + 0.1, rtol=1e-6)


def test_numeric_verify_fails_past_its_tolerance():
    settings = flexbuffers.Dumps({"tolerance": 2.0, "log_if_failed": True})
    verify = Op(
        "NumericVerify", [fed([4], np.int8, (0.5, 0)), fed([0], np.float32)], [Tensor(name="v")], settings
    )
    model = marquet.load(write(graph_of(verify)))
    assert run(model, [np.int8([4]), np.float32([2.75])])[0].tolist() == [-0.75]
    with pytest.raises(marquet.InvalidInput, match=r'"v".*more than 1 from'):
        run(model, [np.int8([4]), np.float32([3.25])])


RANDOM = {"RANDOM_UNIFORM": (0.5, 12**-0.5), "RANDOM_STANDARD_NORMAL": (0, 1)}


@pytest.mark.parametrize("name", RANDOM)
def test_random_numbers_follow_their_distribution(name):
    model = marquet.load(write(graph_of(Op(name, [ints([200, 500])], [Tensor()], options("Random")))))
    (first,), (second,) = run(model, []), run(model, [])
    assert first.shape == (200, 500)
    assert (first.mean(), first.std()) == pytest.approx(RANDOM[name], abs=0.02)
    assert not np.array_equal(first, second)


def test_multinomial_draws_follow_the_logits():
    chances = np.array([[0.1, 0.6, 0.3], [0.5, 0.25, 0.25]])
    graph = graph_of(
        Op(
            "MULTINOMIAL",
            [fed(np.log(chances) + 3, np.float32), ints(50_000)],
            [Tensor(np.int32)],
            options("Random"),
        )
    )
    (draws,) = run(marquet.load(write(graph)), feeds_of(graph))
    np.testing.assert_allclose([np.bincount(row) / 50_000 for row in draws], chances, atol=0.02)
