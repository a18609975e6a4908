"""Random networks: each instruction set, several thread counts and mixed backends.

Each element of a float network is within its own bound of a float64 evaluation. A quantised network equals
ONNX Runtime's to the bit.

MARQUET_RANDOM_GRAPHS sets how many, or a range of seeds such as 500-600.
"""

import functools
import os

import marquet
import numpy as np
import onnx
import pytest
from conftest import ISAS
from error_bounds import Bounded, evaluate
from onnx_models import peer_session
from random_graphs import FloatNetwork, QuantizedNetwork, random_inputs, random_network, shrink

SEEDS = range(*map(int, os.environ.get("MARQUET_RANDOM_GRAPHS", "300").split("-")))
GROUPS = 10


def settings_for(model, random):
    pins = {node.name: "reference" for node in model.graph.node if random.random() < 0.3}
    yield {"backends": ["reference"]}
    yield {"backends": ["sample", "cpu"][random.integers(2) :], "pin": pins}
    for isa in ISAS:
        yield {"threads": int(random.integers(1, 5)), "backend_options": {"cpu": {"isa": isa}}}


def winograd_nodes_of(loaded, feeds):
    nodes = loaded.explain({"x": list(feeds["x"].shape)})["nodes"]
    return frozenset(name for node in nodes if "winograd" in node["kernel"] for name in node["sources"])


def mismatch(network):
    model = network.model()
    content = model.SerializeToString()
    random = np.random.default_rng(network.seed)
    inputs = list(random_inputs(network, random))
    peer = peer_session(content) if isinstance(network, QuantizedNetwork) else None

    @functools.cache
    def expected(index, winograd_nodes):
        if peer:
            return [Bounded(result, 0) for result in peer.run(None, inputs[index])]
        return evaluate(model, inputs[index], winograd_nodes)

    for options in settings_for(model, random):
        loaded = marquet.load(content, **options)
        for index, feeds in enumerate(inputs):
            results = expected(index, None if peer else winograd_nodes_of(loaded, feeds))
            for (name, found), wanted in zip(loaded.run(feeds).items(), results, strict=True):
                if (
                    found.shape != wanted.value.shape
                    or not (np.abs(found - wanted.value) <= wanted.error).all()
                ):
                    return f"{name} differs for input {index} of shape {feeds['x'].shape} with {options}"
    return None


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_graphs_agree(group):
    for seed in SEEDS[group::GROUPS]:
        if mismatch(network := random_network(seed)):
            smallest = shrink(network, mismatch)
            listing = "\n".join(onnx.helper.printable_node(node) for node in smallest.nodes)
            pytest.fail(f"seed {seed}, layers {smallest.layers}: {mismatch(smallest)} in\n{listing}")


def test_a_failure_shrinks_to_the_layer_that_causes_it():
    def has_softmax(network):
        return any(node.op_type == "Softmax" for node in network.nodes)

    network = next(n for n in map(random_network, range(100)) if has_softmax(n) and len(n.layers) > 8)
    smallest = shrink(network, has_softmax)
    assert has_softmax(smallest) and len(smallest.layers) == 1


def test_the_float64_evaluation_agrees_with_onnx_runtime_and_its_bounds_are_tight():
    shares = []
    for network in map(FloatNetwork, range(40)):
        model = network.model()
        feeds = next(random_inputs(network, np.random.default_rng(network.seed)))
        for ours, theirs in zip(evaluate(model, feeds), peer_session(model).run(None, feeds), strict=True):
            np.testing.assert_allclose(ours.value, theirs, rtol=1e-4, atol=1e-4)
            shares.append(np.median(ours.error / np.maximum(np.abs(ours.value), 1e-30)))
    assert np.median(shares) < 3e-5
