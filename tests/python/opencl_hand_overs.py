"""Passes tensors every way between cpu, opencl and the caller. test_opencl.py runs it on odd drivers."""

import itertools
import mmap
import os
import tempfile

import marquet
import numpy as np

SHAPE = (4, 32)


def lendable(values, writable=True):
    """A copy on pages of its own, which are really read-only unless it is writable."""
    values = np.asarray(values, np.int32)
    with tempfile.TemporaryFile() as file:
        file.write(values.tobytes())
        file.flush()
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
    return np.frombuffer(pages, np.int32).reshape(values.shape)


def load(net, backends):
    """The node called N runs on backends[N]."""
    pins = {str(number): backend for number, backend in enumerate(backends)}
    return marquet.load(net, backends=["opencl", "cpu"], pin=pins, threads=1)


def check_chain(backends, outputs):
    """Views stand between the steps, so a tensor may go to the other side and come back unwritten."""
    net = marquet.Builder()
    x, z = (net.input(name, np.int32, SHAPE) for name in "xz")
    bounds = [net.constant(np.int64([bound])) for bound in (0, 16)]
    turned = net.op("Transpose", [x], name="0")
    first = net.op("Add", [turned, net.op("Transpose", [z])], name="1")
    part = net.op("Slice", [first, *bounds], name="2")
    square = net.op("Mul", [part, part], name="3")
    joined = net.op("Concat", [square, net.op("Neg", [part])], {"axis": 1}, name="4")
    for name, value in {"first": first, "square": square, "joined": joined}.items():
        if name in outputs:
            net.output(name, value)
    model = load(net, backends)
    for start in (1, 1000):
        given = lendable(np.arange(128).reshape(SHAPE) + start, writable=False)
        sums = 2 * given.T
        expected = {
            "first": sums,
            "square": sums[:16] ** 2,
            "joined": np.hstack([sums[:16] ** 2, -sums[:16]]),
        }
        out = {name: lendable(np.full_like(expected[name], -1)) for name in outputs}
        for results in (model.run({"x": given, "z": given}), model.run({"x": given, "z": given}, out=out)):
            for name in outputs:
                np.testing.assert_array_equal(results[name], expected[name], f"{name} on {backends}")


def check_interleaved_outputs(backends):
    """Each lies in the gaps of the other."""
    net = marquet.Builder()
    x = net.input("x", np.int32, SHAPE)
    net.output("left", net.op("Neg", [x], name="0"))
    net.output("right", net.op("Add", [x, x], name="1"))
    given, both = np.arange(128, dtype=np.int32).reshape(SHAPE), lendable(np.zeros((4, 64)))
    load(net, backends).run({"x": given}, out={"left": both[:, :32], "right": both[:, 32:]})
    np.testing.assert_array_equal(both, np.hstack([-given, 2 * given]), f"on {backends}")


def in_descriptor(shape):
    descriptor = os.memfd_create("tensor")
    os.ftruncate(descriptor, 4 * np.prod(shape))
    array = marquet.from_descriptor(descriptor, np.int32, shape)
    os.close(descriptor)
    return array


def check_lasting_imports(backends):
    """Two models import one descriptor for good, and the caller writes all of it between their runs."""
    net = marquet.Builder()
    net.output("y", net.op("Neg", [net.input("x", np.int32, SHAPE)], name="0"))
    first, second = (load(net, [backend]) for backend in backends)
    both = in_descriptor((4, 64))
    left, right = both[:, :32], both[:, 32:]
    given = np.arange(128, dtype=np.int32).reshape(SHAPE)
    for start in (1, 1000, 5000):
        both[:] = start
        np.testing.assert_array_equal(second.run({"x": left})["y"], -start, f"on {backends}")
        first.run({"x": given + start}, out={"y": left})
        np.testing.assert_array_equal(right, start, f"the gaps on {backends}")
        second.run({"x": left}, out={"y": right})
        np.testing.assert_array_equal(both, np.hstack([-given - start, given + start]), f"on {backends}")


def negation(backend, zero_copy):
    net = marquet.Builder()
    net.output("y", net.op("Neg", [net.input("x", np.int32, SHAPE)]))
    return marquet.load(net, backends=[backend], zero_copy=zero_copy, threads=1)


def check_lasting_memory():
    """Two models and the caller take turns at writing the frames of a descriptor, and a buffer."""
    first, second, on_cpu = (
        negation("opencl", "require"),
        negation("opencl", "require"),
        negation("cpu", "prefer"),
    )
    with tempfile.TemporaryFile() as file:
        file.truncate(3 * 512)
        frames = marquet.from_descriptor(file.fileno(), np.int32, (3, *SHAPE))
    between = first.allocate("y")
    assert between.memory == "opencl"
    for turn, (before, after) in enumerate(itertools.product([first, second, on_cpu], repeat=2)):
        given = np.arange(128, dtype=np.int32).reshape(SHAPE) + turn
        x, y = frames[turn % 3], frames[(turn + 1) % 3]
        x[...] = given
        before.run({"x": x}, out={"y": between})
        after.run({"x": between}, out={"y": y})
        np.testing.assert_array_equal(np.stack([x, y, between]), [given, given, -given], f"turn {turn}")
        between.write(2 * given)
        np.testing.assert_array_equal(after.run({"x": between}, out={"y": x})["y"], -2 * given)


check_lasting_memory()
for placement in itertools.product(["opencl", "cpu"], repeat=2):
    check_interleaved_outputs(placement)
    check_lasting_imports(placement)
for placement in itertools.product(["opencl", "cpu"], repeat=5):
    for wanted in (["joined"], ["first", "square", "joined"]):
        check_chain(placement, wanted)
