from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from . import _core


class Node(NamedTuple):
    """An operator with its tensors' names. An optional input that is left out has an empty name."""

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]


class Subgraph:
    """Some or all nodes of a graph, from `Model.graph`, `Builder.graph` or `select`."""

    def __init__(self, native: _core.Subgraph) -> None:
        self._native = native

    @cached_property
    def nodes(self) -> list[Node]:
        """In an order in which they can run."""
        return [Node(*row) for row in self._native.nodes()]

    @property
    def inputs(self) -> list[str]:
        """The tensors that it reads and does not make, constants aside."""
        return self._native.inputs()

    @property
    def outputs(self) -> list[str]:
        """The tensors that it makes and that are read outside it or are outputs of the graph."""
        return self._native.outputs()

    def select(self, wanted: Callable[[Node], object]) -> list[Subgraph]:
        """Groups the wanted nodes into the fewest subgraphs such that no path leaves one and comes back.

        They come in an order in which they can run, and always the same.
        """
        return [Subgraph(part) for part in self._native.select(lambda row: bool(wanted(Node(*row))))]

    def __repr__(self) -> str:
        return f"<marquet.Subgraph of {len(self.nodes)} nodes, from {self.inputs} to {self.outputs}>"
