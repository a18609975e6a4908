from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, SupportsIndex

from . import _core
from ._errors import InvalidInput

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_INT64 = range(-(2**63), 2**63)


def integer(name: str, value: SupportsIndex, allowed: range = _INT64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidInput(f"{name} must be an integer, not {type(value).__name__}") from None
    if number not in allowed:
        raise InvalidInput(f"{name} must be from {allowed[0]} to {allowed[-1]}, not {number}")
    return number


def _real(name: str, value: float) -> float:
    if not isinstance(value, numbers.Real):
        raise InvalidInput(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def _ids(name: str, tokens: Iterable[SupportsIndex]) -> list[int]:
    if isinstance(tokens, str | bytes | bytearray):
        raise InvalidInput(f"{name} must be a flat list of integer token ids: tokenise the text first")
    try:
        ids = list(map(operator.index, tokens))
    except TypeError:
        raise InvalidInput(f"{name} must be a flat list of integer token ids") from None
    for token in (min(ids), max(ids)) if ids else ():
        if token not in _INT64:
            raise InvalidInput(f"token id {token} is outside the vocabulary")
    return ids


def _tokens(generation: _core.Generation) -> Iterator[int]:
    while (token := generation.next()) is not None:
        yield token


class Decoder:
    """One conversation with a language model, from `Model.decoder`.

    It holds all prompts and all tokens that were yielded. A call that raises adds nothing else. Its calls run
    without the GIL and take turns; other decoders run beside it.
    """

    def __init__(self, native: _core.Decoder) -> None:
        self._decoder = native

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a decoder's cache can't be pickled: pickle its model, and make a new decoder")

    def __repr__(self) -> str:
        return f"<marquet.Decoder of {self.length} tokens>"

    @property
    def length(self) -> int:
        """The tokens in the conversation."""
        return self._decoder.length()

    @property
    def max_length(self) -> int | None:
        """The caller's or the model's own, whichever is less. None if neither has one."""
        return self._decoder.max_length()

    def feed(self, token_ids: Iterable[SupportsIndex]) -> NDArray[np.float32]:
        """Adds tokens, and returns the logits that follow the last as a vector."""
        return self._decoder.feed(_ids("token_ids", token_ids))

    def generate(
        self,
        prompt_ids: Iterable[SupportsIndex],
        max_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[SupportsIndex] | None = None,
    ) -> Iterator[int]:
        """Adds a prompt and runs it, and returns an iterator that adds and yields the tokens that follow.

        Args:
            prompt_ids: With none, it goes on from the tokens that the conversation has.
            max_tokens: By default it goes on until a stop token, or raises when the conversation is full.
            temperature: 0 always picks the likeliest token.
            top_k: Picks among this many of the likeliest.
            top_p: Picks among the fewest of those that have this share of their probability.
            seed: The same seed and logits give the same tokens on every platform. By default it is random.
            stop: Tokens that end it. They are neither yielded nor added to the conversation.
        """
        return _tokens(
            self._decoder.start(
                _ids("prompt_ids", prompt_ids),
                None if max_tokens is None else integer("max_tokens", max_tokens),
                _real("temperature", temperature),
                0 if top_k is None else integer("top_k", top_k),
                1.0 if top_p is None else _real("top_p", top_p),
                None if seed is None else integer("seed", seed, range(2**64)),
                [] if stop is None else _ids("stop", stop),
            )
        )

    def rewind(self, length: int) -> None:
        """Keeps only the first `length` tokens."""
        self._decoder.rewind(integer("length", length))

    def reset(self) -> None:
        """Empties the conversation, and frees its cache."""
        self._decoder.rewind(0)
