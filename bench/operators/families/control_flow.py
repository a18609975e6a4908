"""Loops, branches, sequences and optionals."""

from collections.abc import Iterator
from typing import Any

from onnx import TensorProto, helper

from bench.operators.trial import (
    Trial,
    graph,
    integers,
    mask,
    normal,
    uniform,
)

node = helper.make_node


def body(nodes: list[Any], inputs: list[Any], outputs: str) -> Any:
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    return helper.make_graph(nodes, "body", inputs, results)


def tensor(name: str, *shape: int | None) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def loop(nodes: list[Any], carried: Any, outputs: str, results: list[str]) -> Any:
    counters = [
        helper.make_tensor_value_info("turn", TensorProto.INT64, []),
        helper.make_tensor_value_info("go", TensorProto.BOOL, []),
    ]
    inner = body([node("Identity", ["go"], ["on"]), *nodes], [*counters, carried], f"on {outputs}")
    return node("Loop", ["turns", "true", "start"], results, body=inner)


def loops(n: int) -> Iterator[Trial]:
    turns = n * 200
    row = node("Gather", ["x", "turn"], ["row"])
    decay = [node("Mul", ["h", "row"], ["kept"]), node("Add", ["kept", "row"], ["next"])]
    decay.append(node("ReduceSum", ["next"], ["sum"]))
    rows, start = uniform(0, 1, turns, 64, 16), normal(64, 16)
    scan = loop([row, *decay], tensor("h", 64, 16), "next sum", ["last", "sums"])
    yield graph("Loop", [scan], turns=turns, true=True, start=start, x=rows)
    grow = loop([row, node("Concat", ["h", "row"], ["next"], axis=0)], tensor("h", None, 16), "next", ["all"])
    yield graph(
        "Loop that appends", [grow], turns=turns, true=True, start=normal(1, 16), x=normal(turns, 1, 16)
    )
    inner = body(decay, [tensor("h", 64, 16), tensor("row", 64, 16)], "next sum")
    scan = node("Scan", ["start", "x"], ["last", "sums"], body=inner, num_scan_inputs=1)
    yield graph("Scan", [scan], start=start, x=rows)
    items = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)
    fill = loop([row, node("SequenceInsert", ["items", "row"], ["next"])], items, "next", ["all"])
    nodes = [node("SequenceEmpty", [], ["start"]), fill, node("ConcatFromSequence", ["all"], ["y"], axis=0)]
    yield graph("SequenceInsert in a Loop", nodes, turns=5 * turns, true=True, x=normal(5 * turns, 256))
    branches = {
        f"{side}_branch": body([node(name, ["x"], [side])], [], side)
        for side, name in (("then", "Relu"), ("else", "Neg"))
    }
    yield graph("If", [node("If", ["c"], ["y"], **branches)], c=mask(), x=normal(n * 512, 512))


def containers(n: int) -> Iterator[Trial]:
    x = normal(n * 256, 1024)
    split, join = node("SplitToSequence", ["x"], ["s"]), node("ConcatFromSequence", ["t"], ["y"], axis=0)
    yield graph("SplitToSequence", [split, node("SequenceLength", ["s"], ["y"])], x=x)
    yield graph("SequenceAt", [split, node("SequenceAt", ["s", "i"], ["y"])], x=x, i=integers(0, 256))
    yield graph(
        "SequenceErase", [split, node("SequenceErase", ["s", "i"], ["t"]), join], x=x, i=integers(0, 256)
    )
    yield graph("SequenceConstruct", [node("SequenceConstruct", [*"abc"], ["t"]), join], a=x, b=x, c=x)
    each = body([node("Relu", ["item"], ["mapped"])], [tensor("item", 1, 1024)], "mapped")
    each.output[0].CopyFrom(tensor("mapped", 1, 1024))
    yield graph("SequenceMap", [split, node("SequenceMap", ["s"], ["t"], body=each), join], x=x)
    for name in ("OptionalGetElement", "OptionalHasElement"):
        yield graph(name, [node("Optional", ["x"], ["o"]), node(name, ["o"], ["y"])], x=x)


def trials(n: int) -> Iterator[Trial]:
    yield from loops(n)
    yield from containers(n)
