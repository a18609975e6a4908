"""The memory of large results is used again once nothing refers to it."""

import resource

import marquet
import numpy as np

# Past the size from which the C library maps and unmaps each block.
COUNT = 9 << 20


def relu():
    builder = marquet.Builder()
    builder.output("y", builder.op("Relu", [builder.input("x", np.float32, (COUNT,))]))
    return marquet.load(builder, threads=1)


def test_a_loop_gets_no_fresh_pages():
    model, inputs = relu(), {"x": np.ones(COUNT, np.float32)}
    faults = []
    for _ in range(6):
        result = model.run(inputs)["y"]
        faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
    # Fresh memory would take at least one for each huge page, in every run.
    assert np.diff(faults).min() < result.nbytes // (2 << 20) // 2


def test_a_view_keeps_its_result_from_being_overwritten():
    model, x = relu(), np.ones(COUNT, np.float32)
    sliced = model.run({"x": x})["y"][-3:]
    lent = np.from_dlpack(model.run({"x": x})["y"])
    x += 1
    for _ in range(3):
        assert model.run({"x": x})["y"][-1] == 2
    del model
    assert (sliced == 1).all() and (lent == 1).all()
