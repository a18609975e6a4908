"""Drives a language model in ONNX Runtime, which leaves cache, mask and positions to its caller."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bench.cases import Array, Tensors


def as_past(outputs: Tensors) -> Tensors:
    """The cache among a step's outputs, under the names that the next step gives it."""
    return {
        re.sub("^present", "past_key_values" if "." in name else "past", name): array
        for name, array in outputs.items()
        if name.startswith("present")
    }


class OnnxRuntimeDecoder:
    def __init__(self, sessions: Sequence[Any], inputs: Tensors | None = None, head_size: int = 0) -> None:
        """`sessions` has one for every step, or one for the first step and one for the rest.

        `head_size` is for a file that leaves it open.
        """
        self.steps = [
            (
                session,
                [port.name for port in session.get_inputs()],
                [port.name for port in session.get_outputs()],
            )
            for session in sessions
        ]
        ports = {port.name: port for port in sessions[0].get_inputs()}
        self.id_type = np.int32 if ports["input_ids"].type == "tensor(int32)" else np.int64
        self.length = 0
        self.tensors: Tensors = {
            name: np.zeros((1, port.shape[1], 0, head_size or port.shape[3]), np.float32)
            for name, port in ports.items()
            if name.startswith("past")
        } | (inputs or {})

    def feed(self, ids: Sequence[int]) -> Array:
        """Returns a row of logits for each id."""
        session, input_names, output_names = self.steps[-1 if self.length else 0]
        positions = np.arange(self.length, self.length + len(ids))
        self.length += len(ids)
        self.tensors.update(
            input_ids=np.array([ids], self.id_type),
            attention_mask=np.ones((1, self.length), np.int64),
            position_ids=positions[None],
            cache_position=positions,
        )
        arrays = session.run(output_names, {name: self.tensors[name] for name in input_names})
        outputs = dict(zip(output_names, arrays, strict=True))
        self.tensors.update(as_past(outputs))
        return np.asarray(outputs["logits"][0])

    def greedy(self, ids: Sequence[int], max_tokens: int, stop: Collection[int] = ()) -> list[int]:
        tokens: list[int] = []
        while len(tokens) < max_tokens:
            token = int(self.feed(tokens[-1:] or ids)[-1].argmax())
            if token in stop:
                break
            tokens.append(token)
        return tokens
