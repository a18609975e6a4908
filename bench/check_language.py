"""How `bench.check_models` holds Marquet's decoder against ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench import workloads
from bench.cases import INT4_LANGUAGE_SUITE, ONNX_FILE, Array, builder_settings
from bench.engines import MARQUET, ONNXRUNTIME_EXACT, Engine
from bench.onnxruntime_decoder import OnnxRuntimeDecoder, Step
from bench.report import PROBLEM, Row
from bench.worker import Worker

PROMPT_TOKENS, GREEDY_TOKENS = 40, 100
PERPLEXITY_LIMIT = 0.01
"""Rounding moves a token's log-probability by about 0.1, so over the text this is four standard errors."""
STEPS = (*[1] * 63, 17)
"""Marquet is fed this many tokens at a time, over and over, to meet the kernels for one row and for many."""


def oracle_decoder(session: Any, path: Path) -> OnnxRuntimeDecoder:
    head_size = builder_settings(path.parent)["head_size"] if path.name == ONNX_FILE else 0
    return OnnxRuntimeDecoder([Step.of(session)], head_size=head_size)


def greedy_tokens(engine: Engine, path: Path, threads: int, prompt: Sequence[int]) -> list[int]:
    """Runs in a worker."""
    model = engine.load(path, threads).model
    if engine.module != MARQUET.module:
        return oracle_decoder(model, path).greedy(prompt, GREEDY_TOKENS)
    decoder = model.decoder(max_length=len(prompt) + GREEDY_TOKENS)
    return list(decoder.generate(prompt, max_tokens=GREEDY_TOKENS, temperature=0))


def surprise(logits: Array, token: int) -> float:
    shifted = logits.astype(np.float64) - logits.max()
    return float(np.log(np.exp(shifted).sum()) - shifted[token])


def perplexity(engine: Engine, path: Path, threads: int, ids: Sequence[int]) -> float:
    """Runs in a worker. Scores the token that follows each step."""
    model = engine.load(path, threads).model
    ends = np.cumsum(np.resize(STEPS, len(ids)))
    ends = ends[ends < len(ids)]
    if engine.module == MARQUET.module:
        decoder = model.decoder(max_length=len(ids))
        surprises = [surprise(decoder.feed(ids[decoder.length : end]), ids[end]) for end in ends]
    else:
        logits = oracle_decoder(model, path).feed(ids)
        surprises = [surprise(logits[end - 1], ids[end]) for end in ends]
    return float(np.exp(np.mean(surprises)))


def check_greedy_tokens(
    row: Row, path: Path, prompt: Sequence[int], threads: int, marquet: Worker, oracle: Worker
) -> None:
    actual = marquet.call(greedy_tokens, MARQUET, path, threads, prompt)
    expected = oracle.call(greedy_tokens, ONNXRUNTIME_EXACT, path, threads, prompt)
    row["equal tokens"] = int(np.cumprod(np.equal(actual, expected)).sum())
    if actual != expected:
        row[PROBLEM] = "the greedy tokens differ"


def check_language_model(row: Row, folder: Path, threads: int, marquet: Worker, oracle: Worker) -> None:
    """With int8 activations, two correct engines soon choose different tokens, so those are not compared."""
    path, ids = folder / ONNX_FILE, workloads.fixed_text(folder)
    if folder.name not in INT4_LANGUAGE_SUITE:
        check_greedy_tokens(row, path, ids[:PROMPT_TOKENS], threads, marquet, oracle)
        return
    actual = marquet.call(perplexity, MARQUET, path, threads, ids)
    expected = oracle.call(perplexity, ONNXRUNTIME_EXACT, path, threads, ids)
    error = abs(actual / expected - 1)
    row.update({"perplexity": actual, "error": error, "limit": PERPLEXITY_LIMIT})
    if not error <= PERPLEXITY_LIMIT:
        row[PROBLEM] = f"ONNX Runtime's perplexity is {expected:.4g}"
