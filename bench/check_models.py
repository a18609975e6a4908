"""Checks Marquet against ONNX Runtime on the models of `bench.make_models`. Exits with 1 on a mismatch."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import tasks
from bench.agreement import distance, float_limit, largest_error, rms_error
from bench.cases import (
    CHECKED_LANGUAGE_MODELS,
    DEFAULT_FOLDER,
    Case,
    Tensors,
    made_case,
    made_cases,
    matches,
    unmatched,
)
from bench.check_language import check_greedy_tokens, check_language_model
from bench.engines import MARQUET, ONNXRUNTIME_EXACT
from bench.report import PROBLEM, Row, Table, cell_text
from bench.worker import Worker

# Batch and length. The last returns to a shape that already has a plan.
ENCODER_SHAPES = ((1, 7), (3, 33), (2, 200), (1, 1), (1, 7))


def reshaped_sentences(sample: Tensors) -> Iterator[Tensors]:
    for batch, length in ENCODER_SHAPES:
        inputs = {name: np.resize(array, (batch, length)) for name, array in sample.items()}
        inputs["attention_mask"][:] = np.arange(length) < length - 5 * np.arange(batch)[:, None]
        yield inputs


def further_samples(case: Case, sample: Tensors) -> Iterator[Tensors]:
    if "token_type_ids" in sample and not case.quantised:
        yield from reshaped_sentences(sample)
    if case.name.endswith("_any_size"):
        yield {name: np.tile(array[:, :, :97, :161], (2, 1, 1, 1)) for name, array in sample.items()}


def check(row: Row, case: Case, threads: int, marquet: Worker, oracle: Worker) -> None:
    sample = case.make_inputs()
    actual = marquet.call(tasks.load, MARQUET, case.path, threads, sample)
    expected = oracle.call(tasks.load, ONNXRUNTIME_EXACT, case.path, threads, sample)
    pairs = [(actual, expected), (marquet.call(tasks.outputs_for, sample), expected)]
    pairs.extend(
        (marquet.call(tasks.outputs_for, inputs), oracle.call(tasks.outputs_for, inputs))
        for inputs in further_samples(case, sample)
    )

    measure, limit = largest_error, float_limit(case)
    if case.quantised:
        # One value that rounds the other way changes many in the next layer, so correct engines drift
        # apart. They share the weights' rounding, so they stay closer to each other than to the float model.
        original = made_case(case.path.parent, case.name.partition("_int8")[0])
        unquantised = oracle.call(tasks.load, ONNXRUNTIME_EXACT, original.path, threads, sample)
        measure, limit = rms_error, distance(unquantised, expected, rms_error)
    error = max(distance(*pair, measure) for pair in pairs)
    row.update({"runs": len(pairs), "error": error, "limit": limit})
    if error > limit:
        row[PROBLEM] = "the outputs differ"
    elif any(name.startswith("past_key_values.") for name in sample):
        check_greedy_tokens(row, case.path, sample["input_ids"][0].tolist(), threads, marquet, oracle)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.check_models", description=__doc__)
    parser.add_argument("names", nargs="*", help="names or globs (default: all)")
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER, help="the folder (%(default)s)")
    parser.add_argument("--threads", type=int, default=2, help="(%(default)s)")
    options = parser.parse_args()
    folders = [options.models / name for name in CHECKED_LANGUAGE_MODELS]
    models: list[Case | Path] = [*made_cases(options.models), *filter(Path.is_dir, folders)]
    if unknown := unmatched(options.names or ["*"], (model.name for model in models)):
        parser.error(
            f"no model in {options.models} matches {', '.join(unknown)}: run `python -m bench.make_models`"
        )

    table = Table("Agreement with ONNX Runtime")
    with Worker(MARQUET) as marquet, Worker(ONNXRUNTIME_EXACT) as oracle:
        for model in models:
            if matches(model.name, options.names):
                with table.row(model.name) as row:
                    if isinstance(model, Case):
                        check(row, model, options.threads, marquet, oracle)
                    else:
                        check_language_model(row, model, options.threads, marquet, oracle)
                print(f"{model.name}: {cell_text(row.get(PROBLEM, 'agrees'))}", file=sys.stderr)
    print(table.markdown())
    return 1 if table.failed else 0


if __name__ == "__main__":
    sys.exit(main())
