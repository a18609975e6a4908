"""Drives a language model in ONNX Runtime, which leaves cache, mask and positions to its caller."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bench.cases import Array, Tensors


def cross_caches(encoded: Tensors) -> Tensors:
    """The keys and values that the builder's Whisper encoder gives, as its decoder names them."""
    return {name.replace("present", "past"): array for name, array in encoded.items() if "cross" in name}


def past_name(present: str, known: Container[str]) -> str:
    """Of the two names that exporters give the input that takes this output, the one that the model has."""
    name = present.replace("present", "past")
    return name if name in known else present.replace("present", "past_key_values")


@dataclass(frozen=True)
class Step:
    """One call of a model, with ONNX Runtime's descriptions of its inputs."""

    run: Callable[[Tensors], Tensors]
    ports: Mapping[str, Any]

    @classmethod
    def of(cls, session: Any) -> Self:
        names = [port.name for port in session.get_outputs()]
        return cls(
            lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)),
            {port.name: port for port in session.get_inputs()},
        )


class OnnxRuntimeDecoder:
    def __init__(self, steps: Sequence[Step], inputs: Tensors | None = None, head_size: int = 0) -> None:
        """`steps` has one for every call, or one for the first call and one for the rest.

        Caches that `inputs` lacks start empty, and `head_size` is for a file that leaves it open.
        """
        self.steps = steps
        ports = steps[0].ports
        self.id_type = np.int32 if ports["input_ids"].type == "tensor(int32)" else np.int64
        # A model that also reads pictures has a position in time, height and width.
        self.has_three_positions = "position_ids" in ports and len(ports["position_ids"].shape) == 3
        self.length = 0
        self.tensors = dict(inputs or {})
        for name, port in ports.items():
            if name.startswith("past") and name not in self.tensors:
                self.tensors[name] = np.zeros((1, port.shape[1], 0, head_size or port.shape[3]), np.float32)

    def feed(self, ids: Sequence[int]) -> Array:
        """Returns a row of logits for each id."""
        step = self.steps[-1 if self.length else 0]
        positions = np.arange(self.length, self.length + len(ids))
        self.length += len(ids)
        self.tensors.update(
            input_ids=np.array([ids], self.id_type),
            attention_mask=np.ones((1, self.length), np.int64),
            position_ids=np.tile(positions, (3, 1, 1)) if self.has_three_positions else positions[None],
            cache_position=positions,
        )
        outputs = step.run({name: self.tensors[name] for name in step.ports})
        for name, array in outputs.items():
            if name.startswith("present"):
                self.tensors[past_name(name, self.tensors)] = array
        return np.asarray(outputs["logits"][0])

    def greedy(self, ids: Sequence[int], max_tokens: int, stop: Collection[int] = ()) -> list[int]:
        tokens: list[int] = []
        while len(tokens) < max_tokens:
            token = int(self.feed(tokens[-1:] or ids)[-1].argmax())
            if token in stop:
                break
            tokens.append(token)
        return tokens
