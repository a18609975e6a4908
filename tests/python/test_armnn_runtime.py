"""Arm NN's runtime and utilities answer here as they do in Arm NN."""

import subprocess

import pytest
from armnn_trials import BUILD, needs_build
from test_armnn import BACKENDS

pytestmark = needs_build


def answers(program, backend):
    finished = subprocess.run([BUILD / "bin" / program, backend], capture_output=True, text=True, timeout=900)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


@pytest.mark.parametrize("backend", BACKENDS)
def test_answers_are_armnn_s(backend):
    if not (BUILD / "bin/armnn_answers_real").exists():
        pytest.skip("Arm NN was not installed at build time: libarmnn-dev")
    expected = answers("armnn_answers_real", "CpuRef")
    assert len(expected) > 45
    assert answers("armnn_answers", backend) == expected
