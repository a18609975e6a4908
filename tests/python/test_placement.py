"""Preference lists, pins and the report."""

import marquet
import numpy as np
import pytest


def chain(names):
    net = marquet.Builder()
    x = net.input("x", np.float32, (None, 3))
    for step, name in enumerate(names):
        x = net.op("Sub", [net.constant(np.float32([step, 1, 2])), x], name=name)
    net.output(names[-1], x)
    return net


NAMES = ["stem/a", "stem/b", "head[0]", "head1"]


def backends_of(**options):
    return [node["backend"] for node in marquet.load(chain(NAMES), **options).explain()["nodes"]]


def test_the_first_listed_backend_takes_what_it_can():
    assert backends_of(backends=["reference", "cpu"]) == ["reference"] * 4


def test_pins_take_names_and_globs_and_an_exact_name_wins():
    assert backends_of(pin={"stem/*": "reference", "stem/b": "cpu"}) == ["reference", "cpu", "cpu", "cpu"]
    assert backends_of(pin={"head[0]": "reference"}) == ["cpu", "cpu", "reference", "cpu"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": {"tail*": "cpu"}}, r'the pin "tail\*" matches no node'),
        ({"pin": {"head1": "npu"}}, 'no backend "npu"'),
        ({"backends": ["npu"]}, 'no backend "npu"'),
        ({"backends": []}, "empty"),
        ({"threads": -1}, "threads"),
    ],
)
def test_options_that_fit_nothing_are_errors(options, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        marquet.load(chain(NAMES), **options)


def test_the_report_has_partitions_and_edges_for_the_shapes_asked():
    report = marquet.load(chain(NAMES), pin={"stem/b": "reference"}).explain({"x": (5, 3)})
    assert report["version"] == 1
    assert report["partitions"] == [
        {"backend": "cpu", "nodes": ["stem/a"]},
        {"backend": "reference", "nodes": ["stem/b"]},
        {"backend": "cpu", "nodes": ["head[0]", "head1"]},
    ]
    assert [
        (edge["tensor"], edge["from"], edge["to"], edge["strategy"], edge["bytes"])
        for edge in report["edges"]
    ] == [
        ("stem/a", "cpu", "reference", "direct", 60),
        ("stem/b", "reference", "cpu", "direct", 60),
    ]


def test_a_change_of_layout_between_backends_is_a_copy():
    net = marquet.Builder()
    weights = net.constant(np.ones((8, 8, 1, 1), np.float32))
    convolved = net.op("Conv", [net.input("x", np.float32, (1, 8, 4, 4)), weights], name="conv")
    net.output("y", net.op("Neg", [convolved]))
    report = marquet.load(net, pin={"y": "reference"}).explain()
    assert [(edge["strategy"], edge["reason"]) for edge in report["edges"]] == [
        ("copy", "the reader needs another layout")
    ]
    assert report["copied_bytes"] == 8 * 16 * 4
    with pytest.raises(marquet.Unsupported, match='tensor "conv" must be copied from cpu to reference'):
        marquet.load(net, pin={"y": "reference"}, zero_copy="require")


def test_shape_arithmetic_cuts_no_partition():
    net = marquet.Builder()
    x = net.op("Neg", [net.input("x", np.float32, (None, 6))], name="first")
    rows = net.op("Shape", [x], {"end": 1}, name="rows")
    target = net.op("Concat", [rows, net.constant(np.int64([2, 3]))], {"axis": 0}, name="target")
    net.output("y", net.op("Abs", [net.op("Reshape", [x, target], name="reshape")]))
    model = marquet.load(net, pin={"rows": "reference", "target": "reference"})
    assert model.explain()["partitions"] == [{"backend": "cpu", "nodes": ["first", "reshape", "y"]}]
    for count in [2, 0, 5, 2]:
        assert model.run({"x": np.ones((count, 6), np.float32)})["y"].shape == (count, 2, 3)


def test_a_long_chain_that_alternates_between_backends_runs():
    names = [f"{'ab'[step % 2]}{step}" for step in range(30_000)]
    model = marquet.load(chain(names), pin={"b*": "reference"})
    assert model.run({"x": np.float32([[7, 8, 9]])})[names[-1]].tolist() == [[15_007, 8, 9]]
