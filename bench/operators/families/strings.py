"""Operators on strings, and those that count or hash tokens."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.operators.trial import F32, I32, I64, Operand, Trial, integers, mask, normal, op

LOCALE = "C.UTF-8"
"""ONNX Runtime's default need not be installed."""


def vocabulary(size: int, letters: str = "abcdefghijklmnopqrstuvwxyzAEIOU") -> list[str]:
    random = np.random.default_rng(1)
    found: dict[str, None] = {}
    while len(found) < size:
        found["".join(letters[i] for i in random.integers(0, len(letters), random.integers(2, 11)))] = None
    return list(found)


def words(*shape: int) -> Operand:
    return Operand(
        object, shape, lambda random: np.array(vocabulary(2000), object)[random.integers(0, 2000, shape)]
    )


def sentences(count: int, length: int, gap: str = " ", accents: str = "") -> Operand:
    """Of up to `length` words."""

    def fill(random: np.random.Generator) -> list[str]:
        known = np.array(vocabulary(2000, "abcdefghijklmnopqrstuvwxyzAEIOU" + accents))
        return [
            gap.join(random.choice(known, size)) for size in random.integers(length // 2, length + 1, count)
        ]

    return Operand(object, (count,), fill)


def numerals(count: int, form: str) -> Operand:
    return Operand(object, (count,), lambda random: [format(x, form) for x in random.normal(0, 1000, count)])


def moves(n: int) -> Iterator[Trial]:
    yield op("Gather", words(20000).constant, integers(0, 20000, n * 10000))
    yield op("Gather", words(n * 2000, 8), [3], axis=1)
    yield op("Concat", words(n * 2000, 2), words(n * 2000, 3), axis=1)
    yield op("Transpose", words(n * 100, 100))
    yield op("Reshape", words(n * 10000), [-1, 4])
    yield op("Where", mask(n * 10000), words(n * 10000), words(n * 10000))
    yield op("Unique", words(n * 10000), outputs=4)
    yield op("Equal", words(n * 10000), words(n * 10000))


def casts(n: int) -> Iterator[Trial]:
    yield op("Cast", normal(n * 10000), to=8)
    yield op("Cast", integers(0, 10**6, n * 10000), to=8)
    yield op("Cast", numerals(n * 10000, ".6g"), to=1)
    yield op("Cast", numerals(n * 10000, ".0f"), to=7)


def texts(n: int) -> Iterator[Trial]:
    yield op("StringConcat", words(n * 10000), words(n * 10000))
    yield op("StringConcat", sentences(n * 1000, 20), words(8, 1))
    yield op("StringSplit", sentences(n * 1000, 20), outputs=2)
    yield op("StringSplit", sentences(n * 1000, 20, ", "), delimiter=", ", outputs=2)
    yield op("RegexFullMatch", words(n * 10000), pattern="[a-z]+[AEIOU]?[a-z]*")
    yield op("RegexFullMatch", sentences(n * 1000, 50), pattern=r".*\b[a-f]{3}\b.*")
    yield op("StringNormalizer", sentences(n * 1000, 50), case_change_action="LOWER", locale=LOCALE)
    yield op(
        "StringNormalizer", sentences(n * 500, 50, accents="éßЖ"), case_change_action="UPPER", locale=LOCALE
    )
    for sensitive in (0, 1):
        stop_words = vocabulary(200)
        yield op(
            "StringNormalizer",
            words(n * 10000),
            stopwords=stop_words,
            is_case_sensitive=sensitive,
            locale=LOCALE,
        )
    for keys in (
        words(n * 10000),
        *(integers(0, 10**6, n * 100_000, dtype=dtype) for dtype in (I32, I64, F32)),
    ):
        yield op("com.microsoft.MurmurHash3", keys, positive=0, seed=3)


def tokens(n: int) -> Iterator[Trial]:
    usual: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    for expression in ("[a-zA-Z0-9_]+", r"\b\w\w+\b", "."):
        yield op("com.microsoft.Tokenizer", sentences(n * 200, 50), tokenexp=expression, **usual)
    yield op("com.microsoft.Tokenizer", sentences(n * 200, 50), separators=[" ", "[.]", r"\?", ","], **usual)
    for longest in (1, 2):
        known = vocabulary(2000)
        pairs = [known[i] for first in range(2000) for i in (first, first * 7 % 2000)] * (longest - 1)
        columns = 2000 * longest
        settings = {
            "mode": "TFIDF",
            "min_gram_length": 1,
            "max_gram_length": longest,
            "max_skip_count": 0,
            "ngram_counts": [0, 2000][:longest],
            "ngram_indexes": list(range(columns)),
            "weights": np.linspace(1, 2, columns).tolist(),
        }
        yield op("TfIdfVectorizer", words(n * 200, 60), pool_strings=known + pairs, **settings)
        pool = [*range(2000), *(i for first in range(2000) for i in (first, first * 7 % 2000))]
        yield op(
            "TfIdfVectorizer",
            integers(0, 2200, n * 200, 60),
            pool_int64s=pool[: len(known + pairs)],
            **settings | {"max_skip_count": 2 * (longest - 1)},
        )


def trials(n: int) -> Iterator[Trial]:
    for family in (moves, casts, texts, tokens):
        yield from family(n)
