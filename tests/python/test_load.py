"""Many callers, many shapes and many loads."""

from concurrent.futures import ThreadPoolExecutor

import marquet
import numpy as np
import pytest


def network():
    random = np.random.default_rng(1)
    net = marquet.Builder()
    x = net.input("x", np.float32, (1, 8, None, None))
    weights = net.constant(random.standard_normal((16, 8, 3, 3)).astype(np.float32))
    y = net.op("Relu", [net.op("Conv", [x, weights], {"pads": [1] * 4})])
    net.output("y", net.op("Softmax", [net.op("Concat", [y, net.op("Neg", [y])], {"axis": 1})], {"axis": 1}))
    return net


def test_sixteen_callers_with_more_shapes_than_the_cache_holds_get_a_lone_callers_bits():
    model = marquet.load(network(), threads=2)
    inputs = [
        np.random.default_rng(i).standard_normal((1, 8, 1 + i % 9, 1 + i // 3), np.float32) for i in range(50)
    ]
    alone = [model.run({"x": x})["y"] for x in inputs]

    def call(seed):
        order = np.random.default_rng(seed).integers(len(inputs), size=300)
        return all((model.run({"x": inputs[i]})["y"] == alone[i]).all() for i in order)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(call, range(16)))


def test_a_shape_past_the_memory_limit_is_refused_and_the_model_runs_on():
    model = marquet.load(network(), limits={"memory_bytes": 1 << 20})
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        model.run({"x": np.zeros((1, 8, 200, 200), np.float32)})
    assert (model.run({"x": np.zeros((1, 8, 2, 2), np.float32)})["y"] == 1 / 32).all()
