"""One model at many shapes. What it has run before must never show in its results.

MARQUET_RANDOM_GRAPHS sets how many random networks there are, or a range of seeds such as 500-600.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import marquet
import numpy as np
import onnx
import pytest
from onnx_models import peer_session
from random_graphs import FloatNetwork, QuantizedNetwork, shrink
from sequence_graphs import SequenceNetwork
from text_models import make_model

SEEDS = range(*map(int, os.environ.get("MARQUET_RANDOM_GRAPHS", "240").split("-")))
GROUPS = 8
# Around the sizes at which kernels change their method, and equal to the networks' other sizes.
LENGTHS = [0, 1, 1, 2, 2, 3, 4, 5, 8, 12, 17, 23, 24, 32, 33, 70]


def network_of(seed):
    return [SequenceNetwork, FloatNetwork, SequenceNetwork, QuantizedNetwork][seed % 4](seed)


def inputs_for(network, random):
    for _ in range(10):
        batch = random.choice([0, 1, 1, 1, 1, 2, 2, 3])
        if isinstance(network, SequenceNetwork):
            shape = [batch, random.choice(LENGTHS), network.input_channels]
        else:
            shape = [batch, network.input_channels, *random.choice(LENGTHS[:-1], 2)]
        x = random.standard_normal([*shape[:-1], shape[-1] + 1], np.float32)[..., 1:]
        yield x if random.random() < 0.2 else x.copy()


def outcome(model, x):
    try:
        return list(model.run({"x": x}).values())
    except marquet.InvalidInput:
        return None


def mismatch(network):
    content = network.model().SerializeToString()
    random = np.random.default_rng(network.seed)
    options = {"threads": int(random.integers(1, 4)), "backends": ["sample", "cpu"][random.random() < 0.8 :]}
    used, reference = marquet.load(content, **options), marquet.load(content, backends=["reference"])
    for x in inputs_for(network, random):
        found, fresh, wanted = (
            outcome(model, x) for model in (used, marquet.load(content, **options), reference)
        )
        if found is None or fresh is None or wanted is None:
            if found or fresh or wanted:
                return f"only some refuse shape {x.shape} with {options}"
            continue
        for ours, again, theirs in zip(found, fresh, wanted, strict=True):
            if ours.shape != again.shape or ours.tobytes() != again.tobytes():
                return f"a fresh model differs at shape {x.shape} with {options}"
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            bound = 0 if isinstance(network, QuantizedNetwork) else 1e-4 * largest
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, bound, equal_nan=True):
                return f"reference differs at shape {x.shape} with {options}"
    return None


@pytest.mark.parametrize("group", range(GROUPS))
def test_random_graphs_over_sequences_of_shapes(group):
    for seed in SEEDS[group * len(SEEDS) // GROUPS : (group + 1) * len(SEEDS) // GROUPS]:
        if mismatch(network := network_of(seed)):
            smallest = shrink(network, mismatch)
            listing = "\n".join(onnx.helper.printable_node(node) for node in smallest.nodes)
            pytest.fail(f"seed {seed}, layers {smallest.layers}: {mismatch(smallest)} in\n{listing}")


def test_sequence_networks_agree_with_onnx_runtime_from_four_callers():
    for network in map(SequenceNetwork, range(30)):
        content = network.model().SerializeToString()
        model, peer = marquet.load(content), peer_session(content)
        random = np.random.default_rng(network.seed)
        inputs = [
            random.standard_normal((1 + t % 2, t, network.input_channels), np.float32) for t in range(40, 64)
        ]
        with ThreadPoolExecutor(4) as callers:
            results = list(callers.map(outcome, [model] * len(inputs), inputs))
        for x, found in zip(inputs, results, strict=True):
            for ours, theirs in zip(found, peer.run(None, {"x": x}), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(np.abs(theirs).max(initial=0), 1))


@pytest.mark.parametrize(
    ("body", "good", "bad", "message"),
    [
        ("y = Reshape(x, pairs)", [4, 6], 7, "Reshape"),
        ("t = Slice(x, one, end); u = Slice(x, zero, three); y = Add(t, u)", [4], 6, "broadcast"),
        ("n = Shape(x); z = Sub(n, three); d = Div(three, z); y = Expand(0.5, d)", [4, 5], 2, "Expand"),
    ],
)
def test_a_shape_that_a_node_refuses_is_refused_after_others_have_run(body, good, bad, message):
    lists = {"pairs": [-1, 2], "zero": [0], "one": [1], "three": [3], "end": [99]}
    content = make_model(body, "n", **{name: np.int64(x) for name, x in lists.items()}).SerializeToString()
    model = marquet.load(content)
    for length in good:
        model.run({"x": np.ones(length, np.float32)})
    with pytest.raises(marquet.InvalidInput, match=message):
        model.run({"x": np.ones(bad, np.float32)})


def test_the_memory_limit_holds_for_a_later_shape():
    content = make_model("t = Transpose(x); p = Mul(x, t); y = ReduceSum(p)", "n,1").SerializeToString()
    model = marquet.load(content, limits={"memory_bytes": 1 << 20})
    assert model.run({"x": np.ones((10, 1), np.float32)})["y"] == 100
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        model.run({"x": np.ones((1000, 1), np.float32)})


def test_arenas_stay_tight_as_the_shape_moves_away_from_the_first():
    for network in map(SequenceNetwork, range(30)):
        content = network.model().SerializeToString()
        used = marquet.load(content)
        for length in (30, 700, 150):
            shapes = {"x": [2, length, network.input_channels]}
            fresh = marquet.load(content).explain(shapes)["arena_bytes"]
            assert used.explain(shapes)["arena_bytes"] <= 1.1 * fresh + (64 << 10)


MANY_LENGTHS = """
import marquet, numpy as np, sys
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
model = marquet.load(sys.argv[1])
model.run({"x": np.ones(1040, np.float32)})
before = resident()
for length in range(1000, 1040):
    assert model.run({"x": np.ones(length, np.float32)})["y"].item() == length * (length - 1) // 2
print(resident() - before)
"""


@pytest.mark.parametrize("backends", ['["cpu"]', '["sample", "cpu"]'])
def test_a_mask_is_not_kept_for_each_length(tmp_path, backends):
    body = """n = Size(x); r = Range(zero, n, one); rows = Unsqueeze(r, second); hidden = Greater(r, rows);
              mask = Where(hidden, 1.0, 0.0); p = Mul(mask, x); y = ReduceSum(p)"""
    onnx.save(
        make_model(body, "n", zero=np.int64(0), one=np.int64(1), second=np.int64([1])), tmp_path / "m.onnx"
    )
    script = MANY_LENGTHS.replace("argv[1])", f"argv[1], backends={backends})")
    growth = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"]))
    assert growth < 32 << 20  # The 40 masks have 160 MB.
