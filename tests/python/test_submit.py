"""Submitted runs. Devices are held up and let go by count, so nothing depends on speed."""

import asyncio
import concurrent.futures
import ctypes
import gc
import os
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import marquet
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_models import model_bytes
from test_plugins import ROOT, compile_library

PATIENCE = 60
NO_LIMIT = 1 << 30
NEGATE = "g (float[N] x) => (float[N] y) { [a] y = Neg(x) }"
TWICE = "g (float[N] x) => (float[N] y) { y = Add(x, x) }"
TWO_DEVICES = "g (float[4] x) => (float[4] y) { [a] p = Neg(x) q = Add(p, p) [b] y = Neg(q) }"
SUMS = """g (float[4] x, float[4] sum) => (float[4] y, float[4] next) {
    [a] n = Neg(x)
    next = Sub(sum, n)
    y = Abs(next)
}"""


def frame(number):
    return np.full(4, number, np.float32)


def eventually(holds):
    end = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.001)


class Device:
    def __init__(self, file):
        self.name, self.file = file.stem, file
        library = ctypes.CDLL(file)
        self.started, self.finished, self.allowed, self.backends = (
            ctypes.c_int.in_dll(library, name) for name in ["started", "finished", "allowed", "backends"]
        )
        self.started.value = self.finished.value = self.allowed.value = 0

    def load(self, graph=NEGATE, queue=False, **options):
        settings = {self.name: {"queue": queue}}
        return marquet.load(
            model_bytes(graph),
            plugins=[self.file],
            backends=[self.name, "cpu"],
            backend_options=settings,
            **options,
        )

    def allow(self, steps=NO_LIMIT):
        self.allowed.value = steps

    def allow_soon(self):
        """Whatever wrongly doesn't wait for the device has time to show it."""
        threading.Timer(0.05, self.allow).start()

    def await_start(self):
        eventually(lambda: self.started.value > 0)


@pytest.fixture(scope="module")
def device_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    source = ROOT / "bench/known_cost.c"
    return [compile_library(source, folder / f"{name}.so", f'-DNAME="{name}"', "-pthread") for name in "ab"]


@pytest.fixture
def devices(device_files):
    """Both are held up."""
    devices = [Device(file) for file in device_files]
    yield devices
    for device in devices:
        device.allow()
    gc.collect()
    eventually(lambda: all(device.backends.value == 0 for device in devices))


@pytest.fixture
def device(devices):
    return devices[0]


def test_a_future_gives_what_run_would():
    model = marquet.load(model_bytes("g (float[N] x) => (float[N] y) { n = Neg(x) y = Abs(n) }"))
    mine = frame(0)
    future = model.submit({"x": frame(2)}, outputs=["n", "y"], out={"y": mine})
    assert isinstance(future, concurrent.futures.Future)
    assert list(future.result()) == ["n", "y"] and future.result()["y"] is mine
    assert_array_equal([future.result()["n"], mine], [frame(-2), frame(2)])
    bad = [{"z": frame(1)}, {"x": np.zeros(4, np.int32)}, {"x": np.zeros(4, "U1")}, None]
    for future in [*map(model.submit, bad), model.submit({"x": frame(1)}, timeout=-1)]:
        assert isinstance(future.exception(), marquet.InvalidInput)

    async def main():
        return await asyncio.gather(*(asyncio.wrap_future(model.submit({"x": [-n]})) for n in range(5)))

    assert [result["y"].item() for result in asyncio.run(main())] == list(range(5))


@pytest.mark.parametrize("queue", [False, True])
@pytest.mark.parametrize("in_context", [False, True])
def test_frames_pipeline_and_end_in_order(devices, queue, in_context):
    first, second = devices
    model = marquet.load(
        model_bytes(TWO_DEVICES),
        plugins=[first.file, second.file],
        backends=["a", "b", "cpu"],
        pin={"b": "b"},
        backend_options={"a": {"queue": queue}, "b": {"queue": queue}},
    )
    runner = model.context() if in_context else model
    first.allow()
    futures, order = [runner.submit({"x": frame(n)}) for n in range(20)], []
    for future in futures:
        future.add_done_callback(order.append)
    eventually(lambda: first.finished.value >= 3)
    assert not any(future.done() for future in futures)
    second.allow()
    runner.run({"x": frame(0)})
    assert order == futures
    assert_array_equal([future.result()["y"] for future in futures], [frame(2 * n) for n in range(20)])


def test_an_input_may_be_refilled_at_once(device):
    model = device.load("g (float[M, N] x) => (float[M, N] y) { y = Neg(x) }")
    image = np.zeros((4, 6), np.float32)
    views = [image, image.T, image[::2, 1:], image[::-1], np.broadcast_to(image[1], (3, 6))]
    futures, expected = [], []
    for n, view in enumerate(views * 2):
        image[:] = np.arange(24).reshape(4, 6) + n
        futures.append(model.submit({"x": view}))
        expected.append(-view)
    image[:] = np.nan
    device.allow()
    for future, values in zip(futures, expected, strict=True):
        assert_array_equal(future.result()["y"], values)


def test_descriptors_and_required_zero_copy_are_read_in_place(device):
    descriptor = os.memfd_create("frame")
    os.ftruncate(descriptor, 16)
    shared, plain = marquet.from_descriptor(descriptor, np.float32, (4,)), frame(0)
    os.close(descriptor)
    futures = [device.load().submit({"x": shared}), device.load(zero_copy="require").submit({"x": plain})]
    shared[:] = plain[:] = 7
    del shared, plain
    device.allow()
    assert_array_equal([future.result()["y"] for future in futures], [frame(-7)] * 2)


def test_state_follows_the_order_of_the_calls(device):
    context = device.load(SUMS, carry={"next": "sum"}).context()
    futures = [context.submit({"x": frame(n)}) for n in (1, 2)]
    failed, withdrawn = context.submit({"x": frame(100)[:3]}), context.submit({"x": frame(100)})
    assert withdrawn.cancel()
    device.allow_soon()
    assert_array_equal(context.run({"x": frame(3)})["y"], frame(6))
    assert all(future.done() for future in futures) and isinstance(failed.exception(0), marquet.InvalidInput)
    device.allow(device.started.value)
    futures.append(context.submit({"x": frame(4)}))
    device.allow_soon()
    context.reset()
    assert [future.result(0)["y"][0] for future in futures] == [1, 3, 10]
    assert_array_equal(context.submit({"x": frame(5)}).result()["y"], frame(5))


@pytest.mark.parametrize("call", ["submit", "run"])
def test_runs_of_two_models_that_share_memory_keep_their_order(device, call):
    slow, quick = device.load(), marquet.load(model_bytes(TWICE))

    def after(first, inputs, out):
        device.allow_soon()
        second = getattr(quick, call)({"x": inputs}, out={"y": out})
        concurrent.futures.wait([first, second] if call == "submit" else [first])
        device.allow(device.started.value)

    middle, last = frame(0), frame(0)
    after(slow.submit({"x": frame(1)}, out={"y": middle}), middle[1:], last[1:])
    assert_array_equal(last, [0, -2, -2, -2])
    after(slow.submit({"x": frame(3)}, out={"y": middle}), frame(4)[2:], middle[2:])
    assert_array_equal(middle, [-3, -3, 8, 8])
    slow.submit({"x": frame(5)}, out={"y": middle})
    after(slow.submit({"x": middle}, out={"y": last}), frame(6), middle)
    assert_array_equal([last, middle], [frame(5), frame(12)])


def test_inputs_that_must_be_copied_wait_for_their_writer(device):
    slow, middle = device.load(), frame(0)
    slow.submit({"x": np.arange(4, dtype=np.float32)}, out={"y": middle})
    twice = marquet.load(model_bytes(TWICE))
    device.allow_soon()
    assert_array_equal(twice.submit({"x": middle[::-1]}).result()["y"], [-6, -4, -2, 0])
    device.allow(1)
    joined = marquet.load(
        model_bytes("g (seq(float[4]) x) => (float[N] y) { y = ConcatFromSequence<axis = 0>(x) }")
    )
    slow.submit({"x": frame(7)}, out={"y": middle})
    device.allow_soon()
    assert_array_equal(joined.run({"x": [middle]})["y"], frame(-7))


def test_a_buffer_is_read_and_written_in_turn_with_runs(device):
    model = device.load()
    x, y = model.allocate("x", (4,)), model.allocate("y", (4,))
    x.write(frame(1))
    model.submit({"x": x}, out={"y": y})
    device.allow_soon()
    x.write(frame(2))
    assert_array_equal(y, frame(-1))
    device.allow(1)
    model.submit({"x": x}, out={"y": y})
    device.allow_soon()
    assert_array_equal(y, frame(-2))


def test_a_stream_may_work_in_place(device):
    model, values = device.load(TWO_DEVICES), frame(1)
    futures = [model.submit({"x": values}, out={"y": values}) for _ in range(10)]
    device.allow()
    assert_array_equal(futures[-1].result()["y"], frame(1024))


def test_a_run_fails_if_its_input_was_never_written(device):
    slow, quick, middle = device.load(), marquet.load(model_bytes(TWICE)), frame(0)
    slow.submit({"x": frame(1)})
    writer = slow.submit({"x": frame(1)}, out={"y": middle})
    reader = quick.submit({"x": middle})
    assert writer.cancel()
    middle[:] = 3
    refilled = quick.submit({"x": middle})
    device.allow()
    with pytest.raises(marquet.Cancelled, match='input "x" was to be written by an earlier run'):
        reader.result()
    assert_array_equal(refilled.result()["y"], frame(6))


def test_only_a_run_that_has_not_started_can_be_cancelled(device):
    model = device.load()
    running, waiting, last = (model.submit({"x": frame(n)}) for n in range(3))
    device.await_start()
    assert running.running() and not waiting.running()
    assert not running.cancel() and waiting.cancel() and waiting.cancel() and waiting.cancelled()
    with pytest.raises(concurrent.futures.TimeoutError):
        running.result(0.01)
    device.allow()
    assert not concurrent.futures.wait([running, waiting, last], PATIENCE).not_done
    assert device.finished.value == 2 and not last.cancel()
    assert_array_equal(last.result()["y"], frame(-2))


@pytest.mark.parametrize("queue", [False, True])
def test_a_timeout_covers_the_device_and_the_wait_for_it(device, queue):
    model = device.load(queue=queue)
    for future in [model.submit({"x": frame(1)}, timeout=0.05) for _ in range(8)]:
        with pytest.raises(marquet.Cancelled, match=r"passed its timeout of 0\.05 s"):
            future.result(PATIENCE)
    device.allow()
    assert_array_equal(model.submit({"x": frame(2)}).result()["y"], frame(-2))


def test_a_callback_may_use_its_context_or_raise(device):
    context, seen = device.load().context(), []

    def callback(_):
        seen.append(context.run({"x": frame(2)})["y"][0])
        seen.append(context.submit({"x": frame(3)}).result()["y"][0])
        raise SystemExit

    context.submit({"x": frame(1)}).add_done_callback(callback)
    later = context.submit({"x": frame(4)})
    device.allow()
    assert_array_equal(later.result(PATIENCE)["y"], frame(-4))
    eventually(lambda: seen == [-2, -3])
    assert_array_equal(context.submit({"x": frame(5)}).result(PATIENCE)["y"], frame(-5))


def test_runs_keep_their_model_and_then_let_it_go(device):
    mine = frame(0)
    watched = weakref.ref(mine)
    future = device.load().context().submit({"x": frame(1)}, out={"y": mine})
    del mine
    gc.collect()
    assert device.backends.value == 1
    device.allow()
    assert_array_equal(future.result()["y"], frame(-1))
    assert device.backends.value == 0
    del future
    eventually(lambda: watched() is None)


def run_script(device, body):
    start = f"""if True:
        import os, threading
        from test_submit import Device, Path, frame, marquet
        device = Device(Path({str(device.file)!r}))
        model = device.load()"""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-c", start + body]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.split()


def test_a_child_loses_the_runs_in_flight_and_the_parent_finishes_them_at_exit(device):
    body = """
        mine = frame(0)
        futures = [model.submit({"x": frame(n)}, out={"y": mine}) for n in (1, 2, 3)]
        device.await_start()
        if os.fork() == 0:
            device.allow()
            lost = [type(future.exception()).__name__ for future in futures]
            mine[:] = 4
            results = model.submit({"x": mine}).result(), model.run({"x": [5]})
            print(*lost, *(result["y"][0] for result in results), flush=True)
            os._exit(0)
        print(os.wait()[1])
        for future in futures:
            future.add_done_callback(lambda future: print(future.exception()))

        def feed(quick):
            while True:
                quick.submit({"x": frame(1)}).result()

        threading.Thread(target=feed, args=[model.context()], daemon=True).start()
        timer = threading.Timer(0.2, device.allow)
        timer.daemon = True
        timer.start()"""
    assert run_script(device, body) == ["Cancelled"] * 3 + ["-4.0", "-5.0", "0"] + ["None"] * 3
