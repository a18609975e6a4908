"""The memory that a decoder takes, and forks. Each test has a process of its own."""

import subprocess
import sys

import language_models as models
import pytest

PRELUDE = """
import os, sys, threading, time
import marquet

def resident():
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmRSS"))

model = marquet.load(sys.argv[1], threads=1)
"""


@pytest.fixture
def printed(tmp_path):
    def run(model, script):
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        command = [sys.executable, "-c", PRELUDE + script, tmp_path / "model.onnx"]
        return int(subprocess.check_output(command, timeout=120))

    return run


def test_slots_take_memory_only_once_they_are_written(printed):
    slots = 400_000
    script = """
before = resident()
decoder = model.decoder()
decoder.feed([1])
decoder.feed([2])
print(resident() - before)
"""
    assert printed(models.slotted(slots), script) < models.LAYERS * 2 * slots * models.WIDTH * 4 / 4


def test_a_prompt_in_chunks_needs_no_second_copy_of_a_tied_table(printed):
    rows = 200_000
    model = models.parse(
        ["int64[1, n] input_ids", "float[1, past, 32] past"],
        [f"float[1, n, {rows}] logits", "float[1, total, 32] present"],
        f"""words = Gather(w{rows}x32_table, input_ids)
        present = Concat<axis = 1>(past, words)
        head = Transpose(w{rows}x32_table)
        logits = MatMul(words, head)""",
    )
    script = """
decoder = model.decoder()
decoder.feed([1, 2])
before = resident()
decoder.feed([3] * 1100)
print(resident() - before)
"""
    assert printed(model, script) < rows * 32 * 4 / 2


def test_a_child_goes_on_with_a_conversation_that_another_thread_was_feeding(printed):
    script = """
decoder = model.decoder()
expected = decoder.feed([1, 2, 3, 4])

def talk():
    while True:
        decoder.rewind(3)
        decoder.feed([5] * 1100)

threading.Thread(target=talk, daemon=True).start()
failures = 0
for _ in range(10):
    time.sleep(0.003)
    if not (child := os.fork()):
        decoder.rewind(3)
        os._exit(int(abs(decoder.feed([4]) - expected).max() > 1e-4))
    failures += os.waitpid(child, 0)[1] != 0
print(failures)
"""
    assert printed(models.builder_style(), script) == 0
