"""Random networks: each instruction set, several thread counts and mixed backends against ONNX Runtime.

MARQUET_RANDOM_GRAPHS sets how many, or a range of seeds such as 500-600.
"""

import os

import marquet
import numpy as np
import onnx
import pytest
from conftest import ISAS
from onnx_models import peer_session
from random_graphs import random_network, shrink

SEEDS = range(*map(int, os.environ.get("MARQUET_RANDOM_GRAPHS", "300").split("-")))
GROUPS = 10


def settings_for(model, random):
    pins = {node.name: "reference" for node in model.graph.node if random.random() < 0.3}
    yield {"backends": ["reference"]}
    yield {"backends": ["sample", "cpu"][random.integers(2) :], "pin": pins}
    for isa in ISAS:
        yield {"threads": int(random.integers(1, 5)), "backend_options": {"cpu": {"isa": isa}}}


def input_for(network, random):
    shape = (random.integers(1, 3), network.input_channels, *random.choice([1, 2, 3, 5, 8, 13, 17], 2))
    x = random.standard_normal(shape, np.float32)
    channels_last = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, 3)), 3, 1)
    return channels_last if random.random() < 0.25 else x


def mismatch(network):
    model = network.model()
    content = model.SerializeToString()
    random = np.random.default_rng(network.seed)
    inputs = [{"x": input_for(network, random)} for _ in range(2)]
    peer = peer_session(content)
    expected = [peer.run(None, feeds) for feeds in inputs]
    for options in settings_for(model, random):
        loaded = marquet.load(content, **options)
        for feeds, results in zip(inputs, expected, strict=True):
            for (name, found), wanted in zip(loaded.run(feeds).items(), results, strict=True):
                # The tensors on the way are near 1, so an output that cancels to less carries their rounding.
                bound = network.TOLERANCE * max(np.abs(wanted).max(), 1)
                if found.shape != wanted.shape or not np.abs(found - wanted).max() <= bound:
                    return f"{name} differs for shape {feeds['x'].shape} with {options}"
    return None


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_graphs_agree(group):
    for seed in SEEDS[group::GROUPS]:
        if mismatch(network := random_network(seed)):
            smallest = shrink(network, mismatch)
            listing = "\n".join(onnx.printer.to_text(node) for node in smallest.nodes)
            pytest.fail(f"seed {seed}, layers {smallest.layers}: {mismatch(smallest)} in\n{listing}")


def test_a_failure_shrinks_to_the_layer_that_causes_it():
    def has_softmax(network):
        return any(node.op_type == "Softmax" for node in network.nodes)

    network = next(n for n in map(random_network, range(100)) if has_softmax(n) and len(n.layers) > 8)
    smallest = shrink(network, has_softmax)
    assert has_softmax(smallest) and len(smallest.layers) == 1
