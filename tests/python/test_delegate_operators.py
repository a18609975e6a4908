"""Every TFLite operator and the corpus through the delegate, in both runtimes, against LiteRT alone."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import delegated
import marquet
import numpy as np
import pytest
import test_tflite_models as models
from delegated import WHOLE, Delegated
from test_tflite_operators import CASES, NUMBERED, check_results, steps_of

from bench.tflite_writer import Graph, LiteRT, ints, run, write

LIBRARY = marquet.delegate_path()
OLD_RUNTIME = Path(
    os.environ.get("MARQUET_TFLITE_RUNTIME") or Path(__file__).parents[2] / "build/tflite-runtime"
)


def is_ours(case):
    """TFLite keeps a loop whose body has variable tensors, and itself loses them between runs."""
    return not any(
        tensor is not None and tensor.fields.get("isVariable")
        for graph in case.graphs[1:]
        for op in graph.ops
        for tensor in op.inputs
    )


def file_of(case):
    """TFLite shows a subgraph's inputs and outputs only in a file with a constant, which any real one has."""
    spare = [Graph([], [], [ints(0)])] if len(case.graphs) > 1 else []
    return write(*case.graphs, *spare)


def has_blocks(case):
    return any(tensor is not None and tensor.blocks for op in case.graphs[0].ops for tensor in op.inputs)


OURS = [(name, number) for name, number in NUMBERED if is_ours(CASES[name][number])]


@pytest.mark.parametrize("name", sorted(CASES))
def test_operator_runs_in_one_partition_and_agrees_with_litert(name):
    for number, case in enumerate(CASES[name]):
        if is_ours(case):
            print(f"case {number}")
            runner = Delegated(LIBRARY, file_of(case), WHOLE)
            assert runner.partitions == 1
            check_results([runner.run(arrays) for arrays in steps_of(case)], name, number)


def old_runtime():
    if not (OLD_RUNTIME / "tflite_runtime").is_dir():
        pytest.skip("scripts/test has not installed tflite-runtime, which has wheels up to Python 3.11")
    return OLD_RUNTIME


def in_old_runtime(jobs, *first_folders):
    done = subprocess.run(
        [sys.executable, delegated.__file__, LIBRARY],
        input=pickle.dumps(jobs),
        stdout=subprocess.PIPE,
        check=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*first_folders, old_runtime()]))},
    )
    return pickle.loads(done.stdout)


def test_operators_in_tflite_runtime():
    cases = [CASES[name][number] for name, number in OURS]
    outcomes = in_old_runtime([(file_of(case), WHOLE, steps_of(case)) for case in cases])
    assert sum(outcome is not None for outcome in outcomes) > 0.8 * len(cases)
    for (name, number), outcome in zip(OURS, outcomes, strict=True):
        print(name, number)
        if outcome is not None and has_blocks(CASES[name][number]):
            assert "TFLite shows no scales" in outcome
        elif outcome is not None:
            assert outcome[0] == 1, outcome
            check_results(outcome[1], name, number)


def content_of(corpus, name):
    return (corpus / "tflite" / f"{name}.tflite").read_bytes()


STEPS = {
    **models.FLOAT,
    **models.QUANTIZED,
    "deeplabv3_dm05_uint8": models.photo("bird_segmentation.bmp", 513),
}


@pytest.mark.parametrize("name", STEPS)
def test_corpus_model_runs_in_one_partition_and_agrees_with_litert(corpus, name):
    model = models.load(corpus, name)
    steps = STEPS[name](corpus, model)
    runner = Delegated(LIBRARY, content_of(corpus, name), WHOLE)
    assert runner.partitions == 1
    ours = models.stream(name, runner.run, steps)
    if name in models.FLOAT:
        models.assert_agrees_with_litert(corpus, name, steps, ours)
    elif name in models.QUANTIZED:
        models.assert_as_close_as_litert(corpus, name, model, steps, ours)
    else:
        # The output is each pixel's class.
        (theirs,) = models.stream(name, models.peer(corpus, name, "optimized").run, steps)
        assert np.mean(ours[0] == theirs) > 0.99


def test_the_rest_of_the_corpus_is_refused_by_litert_itself(corpus):
    for name in models.OTHERS - {*STEPS}:
        with pytest.raises((RuntimeError, ValueError)):
            LiteRT(content_of(corpus, name), "xnnpack")


def test_corpus_in_tflite_runtime_gives_what_marquet_does(corpus):
    loaded = {name: models.load(corpus, name) for name in STEPS}
    steps = {name: STEPS[name](corpus, model)[:20] for name, model in loaded.items()}
    outcomes = in_old_runtime([(content_of(corpus, name), WHOLE, steps[name]) for name in STEPS])
    assert outcomes.count(None) <= 1
    for (name, model), outcome in zip(loaded.items(), outcomes, strict=True):
        if outcome is not None:
            assert outcome[0] == 1, (name, outcome)
            expected = models.by_output([run(model, arrays) for arrays in steps[name]])
            for ours, theirs in zip(models.by_output(outcome[1]), expected, strict=True):
                np.testing.assert_allclose(
                    ours, theirs, rtol=0, atol=1e-5 * np.abs(theirs).max(), err_msg=name
                )
