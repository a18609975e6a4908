"""Holds the sweep against docs/operators.md, which is generated from the code's tables."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import marquet
import onnx

from bench.operators.trial import Trial

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"


def is_tflite(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def section(title: str) -> str:
    return PAGE.read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def names_in(text: str) -> list[str]:
    return re.findall(r"`([A-Z]\w*)`", text)


def listed_operators() -> set[str]:
    """Every ONNX operator, with its domain, and every operator of the graph, which all formats become."""
    names: set[str] = set()
    for part in PAGE.read_text().split("\n## ")[1:]:
        title, _, text = part.partition("\n")
        if title.startswith("ONNX"):
            domain = title.partition("domain ")[2]
            names.update(f"{domain}.{name}".lstrip(".") for name in names_in(text))
        elif title == "The graph":
            names.update(re.findall(r"^\| ([A-Z]\w*) \|", text, re.MULTILINE))
    return names


def node_names(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from node_names(attribute.g)


def first_cases(trials: Iterable[Trial]) -> list[Trial]:
    """One for each operator, which is in float32 if the operator takes that."""
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.name.split()[0], trial)
    return list(first.values())


def operators_of(content: bytes, model: marquet.Model) -> set[str]:
    """Those of the file, and those that they become."""
    imported = {node.op for node in model.graph().nodes}
    if is_tflite(content):
        return imported
    return imported | set(node_names(onnx.load_from_string(content).graph))


@dataclass
class Coverage:
    """What the first case of each operator shows, when it runs on `cpu`."""

    without_a_case: set[str]
    on_reference_kernels: set[str]

    @classmethod
    def of(cls, trials: Iterable[Trial]) -> Self:
        missing, plain, tuned = listed_operators(), set[str](), set[str]()
        for trial in first_cases(trials):
            content, inputs = trial.build()
            model = marquet.load(content, threads=1)
            missing -= operators_of(content, model)
            for step in model.profile(inputs):
                missing.discard(step["op"])
                (plain if step["kernel"] == "reference" else tuned).add(step["op"])
        return cls(missing, plain - tuned - set(names_in(section("Operators that the host runs"))))
