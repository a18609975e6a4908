"""Which operators the sweep leaves out, of those in docs/operators.md, which the code generates."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import marquet
import onnx

from bench.operators.trial import Trial

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"


def is_tflite(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def listed_operators() -> set[str]:
    """Every ONNX operator, with its domain, and every operator of the graph, which both formats become."""
    names: set[str] = set()
    for section in PAGE.read_text().split("\n## ")[1:]:
        title, _, text = section.partition("\n")
        if title.startswith("ONNX"):
            domain = title.partition("domain ")[2]
            names.update(f"{domain}.{name}".lstrip(".") for name in re.findall(r"`(\w+)`", text))
        elif title == "The graph":
            names.update(re.findall(r"^\| ([A-Z]\w*) \|", text, re.MULTILINE))
    return names


def node_names(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from node_names(attribute.g)


def operators_of(trial: Trial) -> set[str]:
    content, _ = trial.build()
    imported = {node.op for node in marquet.load(content, backends=["reference"]).graph.nodes}
    return (
        imported if is_tflite(content) else imported | set(node_names(onnx.load_from_string(content).graph))
    )


def without_a_case(trials: Iterable[Trial]) -> list[str]:
    missing = listed_operators()
    seen = set()
    for trial in trials:
        if (operator := trial.name.split()[0]) not in seen:
            seen.add(operator)
            missing -= operators_of(trial)
    return sorted(missing)
