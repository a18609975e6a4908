"""Arm NN's runtime and utilities answer here as they do in Arm NN."""

import pytest
from test_armnn import BACKENDS, BUILD, launch

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="it needs a build tree")


def answers(program, backend):
    finished = launch(program, backend)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


@pytest.mark.parametrize("backend", BACKENDS)
def test_answers_are_armnn_s(backend):
    if not (BUILD / "bin/armnn_answers_real").exists():
        pytest.skip("Arm NN was not installed at build time: libarmnn-dev")
    expected = answers("armnn_answers_real", "CpuRef")
    assert len(expected) > 45
    assert answers("armnn_answers", backend) == expected
