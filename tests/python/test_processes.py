"""Forks, exits, signals and pinned threads, each in an interpreter of its own."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import itertools, os, signal, threading, time
from pathlib import Path
import marquet, numpy as np

def product(rows=None, **options):
    builder = marquet.Builder()
    x = builder.input("x", np.float32, (rows, 256))
    builder.output("y", builder.op("MatMul", [x, builder.constant(np.full((256, 256), 2, np.float32))]))
    return marquet.load(builder, **options)

def works(model, rows=256):
    return (model.run({"x": np.ones((rows, 256), np.float32)})["y"] == 512).all()

def helpers_cores():
    time.sleep(0.02)
    tasks = [task for task in Path("/proc/self/task").iterdir() if int(task.name) not in others]
    return [os.sched_getaffinity(int(task.name)) for task in tasks]

others = set(map(int, os.listdir("/proc/self/task")))
cores = os.sched_getaffinity(0)
"""

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")


def succeeds(script):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "work",
    [
        "works(model, 1 + turn % 99)",
        "works(context, 1 + turn % 99)",
        "works(product(threads=2), 1 + turn % 9)",
    ],
)
def test_a_child_works_when_forked_beside_busy_threads(work):
    succeeds(f"""
model = product(threads=2)
context = model.context()

def serve():
    for turn in itertools.count():
        {work}

for _ in range(2):
    threading.Thread(target=serve, daemon=True).start()
for turn in range(40):
    time.sleep(0.002)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not {work})
    assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.parametrize(
    "work",
    [
        "works(model)",
        "model.run({'x': reversed_rows})",
        "model.run({'x': [[1] * 256] * 256})",
        "model.explain({'x': (9, 256)})",
        "context.reset()",
    ],
)
def test_the_interpreter_exits_with_daemon_threads_inside_calls(work):
    succeeds(f"""
model = product()
context = model.context()
reversed_rows = np.ones((4096, 256), np.float32)[::-1]

def serve():
    while True:
        {work}

class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.05)
import sys
sys.lingering = SlowToFree()
""")


@needs_two_cores
def test_a_pinned_thread_confines_neither_the_plan_nor_the_pool():
    succeeds("""
def pinned():
    others.add(threading.get_native_id())
    os.sched_setaffinity(0, {min(cores)})
    works(product(threads=2))

thread = threading.Thread(target=pinned)
thread.start()
thread.join()
assert helpers_cores() == [cores]
""")


@needs_two_cores
def test_the_pool_starts_once_the_process_has_its_cores_again():
    succeeds("""
model = product(threads=2)
os.sched_setaffinity(0, {min(cores)})
assert works(model) and helpers_cores() == []
os.sched_setaffinity(0, cores)
assert works(model) and helpers_cores() == [cores]
""")


def test_plans_are_made_for_the_threads_that_can_run():
    succeeds("""
def arena_bytes(threads):
    builder = marquet.Builder()
    x = builder.input("x", np.float32, (1, 32, 64, 64))
    weights = builder.constant(np.full((32, 32, 3, 3), 0.1, np.float32))
    builder.output("y", builder.op("Conv", [x, weights]))
    return marquet.load(builder, threads=threads).explain()["arena_bytes"]

assert len(cores) == 1 or arena_bytes(64) > arena_bytes(1)
os.sched_setaffinity(0, {min(cores)})
assert arena_bytes(64) == arena_bytes(1)
""")


@pytest.mark.parametrize("call", ["marquet.load(builder)", "model.run({'x': [1]})", "model.explain()"])
def test_ctrl_c_reaches_loading_and_planning(call):
    # Each product is folded, at load if its size is fixed and else in planning, since a shape depends on it.
    # Unless that is cut short, the script passes its time limit.
    size = "builder.constant(np.int64([1]))" if "load" in call else "builder.op('Shape', [x])"
    succeeds(f"""
builder = marquet.Builder()
x = builder.input("x", np.float32, (None,))
shape = builder.op("Mul", [{size}, builder.constant(np.int64([1200, 1200]))])
square = builder.op("Expand", [builder.constant(np.float32(0)), shape])
for _ in range(700):
    square = builder.op("MatMul", [square, square])
size = builder.op("Cast", [builder.op("ReduceMax", [square], {{"keepdims": 0}})], {{"to": 7}})
builder.output("y", builder.op("Expand", [x, builder.op("Add", [size, builder.constant(np.int64([1]))])]))
model = {"None" if "load" in call else "marquet.load(builder)"}
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    {call}
except KeyboardInterrupt:
    raise SystemExit(0)
raise SystemExit("it ran to its end")
""")
