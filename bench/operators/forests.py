"""Random decision trees, as the attributes of ai.onnx.ml's ensembles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import numpy_helper

from bench.cases import Array

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
"""In the order of TreeEnsemble's numbers."""
CATEGORIES = 12
LEAF = -1


def random_rows(random: np.random.Generator, rows: int, features: int, missing: float = 0) -> Array:
    """Whole numbers below CATEGORIES, so that they often equal a threshold or a member."""
    x = random.integers(0, CATEGORIES, (rows, features)).astype(np.float32)
    x[random.random(x.shape) < missing] = np.nan
    return x


@dataclass(frozen=True)
class Forest:
    trees: int
    depth: int
    features: int = 30
    growth: float = 1
    """The chance that a node below the third level has children."""
    modes: Sequence[str] = ("LEQ",)
    missing: bool = False
    """Whether about half of the nodes send NaN to their true child."""

    def __str__(self) -> str:
        kind = "full" if self.growth == 1 else "uneven"
        return (
            f"{self.trees} {kind} trees of depth {self.depth} {'/'.join(self.modes)}{' NaN' * self.missing}"
        )

    def nodes(self, random: np.random.Generator) -> dict[str, Array]:
        """Each tree's nodes are together, level by level, and `child` is the id of a node's true child."""
        trees, splits = [np.arange(self.trees)], []
        for level in range(self.depth + 1):
            chance = 0 if level == self.depth else 1 if level < 3 else self.growth
            splits.append(random.random(len(trees[-1])) < chance)
            trees.append(np.repeat(trees[-1][splits[-1]], 2))
        order = np.argsort(np.concatenate(trees), kind="stable")
        tree, split = np.concatenate(trees)[order], np.concatenate(splits)[order]
        root = np.searchsorted(tree, tree)
        earlier: Array = np.cumsum(split) - split
        modes = random.choice([MODES.index(mode) for mode in self.modes], len(tree))
        return {
            "tree": tree,
            "root": root,
            "id": np.arange(len(tree)) - root,
            "child": np.where(split, 2 * (earlier - earlier[root]) + 1, 0),
            "mode": np.where(split, modes, LEAF),
            "feature": random.integers(0, self.features, len(tree)) * split,
            "value": random.integers(4, 2 * CATEGORIES - 5, len(tree)) / 2,
            "missing": random.integers(0, 1 + self.missing, len(tree)) * split,
        }

    def old(self, prefix: str, targets: int = 1, votes: str = "boosted", seed: int = 0) -> dict[str, Any]:
        """Before opset 5. A `boosted` tree votes for one target, and a `bagged` one for them all."""
        random = np.random.default_rng(seed)
        nodes = self.nodes(random)
        leaves = np.flatnonzero(nodes["mode"] == LEAF)
        if votes == "boosted":
            ids, weights = nodes["tree"][leaves] % targets, random.normal(0, 0.1, len(leaves))
        else:
            ids = np.tile(np.arange(targets), len(leaves))
            weights = random.dirichlet(np.full(targets, 0.3), len(leaves)).ravel() / self.trees
            leaves = np.repeat(leaves, targets)
        names = np.array([*(f"BRANCH_{mode}".encode() for mode in MODES), b"LEAF"], object)
        lists = {
            "nodes_treeids": nodes["tree"],
            "nodes_nodeids": nodes["id"],
            "nodes_modes": names[nodes["mode"]],
            "nodes_featureids": nodes["feature"],
            "nodes_values": nodes["value"],
            "nodes_truenodeids": nodes["child"],
            "nodes_falsenodeids": nodes["child"] + (nodes["mode"] != LEAF),
            "nodes_missing_value_tracks_true": nodes["missing"],
            f"{prefix}_treeids": nodes["tree"][leaves],
            f"{prefix}_nodeids": nodes["id"][leaves],
            f"{prefix}_ids": ids,
            f"{prefix}_weights": weights,
        }
        return {key: array.tolist() for key, array in lists.items()}

    def new(self, targets: int = 1, dtype: DTypeLike = np.float32, seed: int = 0) -> dict[str, Any]:
        """For TreeEnsemble."""
        random = np.random.default_rng(seed)
        nodes = self.nodes(random)
        is_leaf = nodes["mode"] == LEAF
        place = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
        branches = {key: array[~is_leaf] for key, array in nodes.items()}
        child = branches["root"] + branches["child"]
        sets = np.sum(branches["mode"] == MODES.index("MEMBER"))
        members = [[*random.choice(CATEGORIES, random.integers(1, 7), False), np.nan] for _ in range(sets)]
        lists = {
            "tree_roots": place[nodes["id"] == 0],
            "nodes_featureids": branches["feature"],
            "nodes_truenodeids": place[child],
            "nodes_trueleafs": is_leaf[child].astype(int),
            "nodes_falsenodeids": place[child + 1],
            "nodes_falseleafs": is_leaf[child + 1].astype(int),
            "nodes_missing_value_tracks_true": branches["missing"],
            "leaf_targetids": nodes["tree"][is_leaf] % targets,
        }
        tensors = {
            "nodes_modes": branches["mode"].astype(np.uint8),
            "nodes_splits": branches["value"].astype(dtype),
            "leaf_weights": random.normal(0, 0.1, is_leaf.sum()).astype(dtype),
        }
        if members:
            tensors["membership_values"] = np.concatenate(members).astype(dtype)
        return {
            "n_targets": targets,
            **{key: array.tolist() for key, array in lists.items()},
            **{key: numpy_helper.from_array(array) for key, array in tensors.items()},
        }
