"""The benchmark of single operators has a case for each, and the docs list those without a tuned kernel."""

import os
import textwrap

import pytest

from bench.operators import all_trials
from bench.operators.coverage import PAGE, Coverage, section

TITLE = "Operators with only a reference kernel"
INTRODUCTION = """
`cpu` runs these {count} on their reference kernels, which use one thread. That is found by profiling each
operator's first case in [the sweep](benchmarks.md#each-operator-alone), which is in float32 if the operator
takes that. Others may fall to their reference kernels for a rare type or attribute, as
[the cpu backend](cpu-backend.md) describes, and a model's `profile` shows it.

{names}
"""


@pytest.fixture(scope="module")
def trials():
    return all_trials()


def test_every_operator_has_a_case_and_the_page_lists_the_untuned_ones(trials):
    coverage = Coverage.of(trials)
    assert not coverage.without_a_case
    names = textwrap.fill(" ".join(f"`{name}`" for name in sorted(coverage.on_reference_kernels)), 110)
    text = INTRODUCTION.format(count=len(coverage.on_reference_kernels), names=names)
    if os.environ.get("MARQUET_UPDATE_DOCS"):
        PAGE.write_text(PAGE.read_text().removesuffix(section(TITLE)) + text)
    assert section(TITLE) == text


def test_an_operator_without_a_case_is_found(trials):
    missing = Coverage.of(trial for trial in trials if trial.name.startswith("Relu ")).without_a_case
    assert {"Sigmoid", "ai.onnx.ml.ZipMap", "com.microsoft.MoE", "GeneralLSTM"} <= missing
    assert "Relu" not in missing


def test_larger_cases_match_the_small_ones(trials):
    assert [trial.name.split()[0] for trial in all_trials(10)] == [trial.name.split()[0] for trial in trials]
