"""Feeds a language model that takes `past_key_values.*` and returns `present.*`."""

from collections.abc import Sequence

import numpy as np

from bench.cases import Tensors

PAST, PRESENT = "past_key_values.", "present."


def empty_cache(sample: Tensors) -> Tensors:
    return {name: array[:, :, :0].copy() for name, array in sample.items() if name.startswith(PAST)}


def cache_from(outputs: Tensors) -> Tensors:
    return {name.replace(PRESENT, PAST): array for name, array in outputs.items() if name.startswith(PRESENT)}


def step_inputs(tokens: Sequence[int], cache: Tensors) -> Tensors:
    seen = next(iter(cache.values())).shape[2]
    total = seen + len(tokens)
    return {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(seen, total, dtype=np.int64)[None],
        **cache,
    }


def likeliest_token(outputs: Tensors) -> int:
    return int(outputs["logits"][0, -1].argmax())
