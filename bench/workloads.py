"""Fixed sequences of inputs whose shapes change from one call to the next."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from bench.cases import Case, Tensors, require_folder
from bench.corpus import byte_values

TEXTS = 500
# Lengths in tokens are log-normal, as those of queries and sentences are: most are short, and a few long.
MEDIAN_TOKENS, TOKENS_SIGMA = 20, 0.7
FEWEST_TOKENS, MOST_TOKENS = 4, 256

PICTURES = 100
DETECTOR_STRIDE = 32
SMALLEST_SIDE, LARGEST_SIDE = 128, 640

UTTERANCES = 10
FEWEST_PHONEMES = 4


def text_of_length(sample: Tensors, length: int, start: int = 0) -> Tensors:
    """A stretch of an encoder's sample text, between its first and last tokens, which are markers."""
    inner = sample["input_ids"].shape[1] - 2
    positions = [0, *(1 + (start + np.arange(length - 2)) % inner), -1]
    return {name: np.ascontiguousarray(array[:1, positions]) for name, array in sample.items()}


def texts(case: Case) -> list[Tensors]:
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(MEDIAN_TOKENS), TOKENS_SIGMA, TEXTS).round()
    sample = case.make_inputs()
    return [
        text_of_length(sample, int(length), start)
        for start, length in enumerate(lengths.clip(FEWEST_TOKENS, MOST_TOKENS))
    ]


def pictures(case: Case) -> list[Tensors]:
    """The corpus's photograph, in raw pixels, with sides that are multiples of the detector's stride."""
    sides = np.arange(SMALLEST_SIDE, LARGEST_SIDE + 1, DETECTOR_STRIDE)
    return [
        {"input": byte_values(case.path, (1, 3, height, width)).astype(np.float32, order="C")}
        for height, width in np.random.default_rng(0).choice(sides, (PICTURES, 2)).tolist()
    ]


def utterances(case: Case) -> list[Tensors]:
    """For Piper, whose input has a blank after each phoneme. The sound's length depends on the data."""
    sample = case.make_inputs()
    ids = sample["input"][0]
    lengths = 2 * (FEWEST_PHONEMES + np.random.default_rng(0).permutation(UTTERANCES))
    phrases = [np.concatenate([ids[:2], np.resize(ids[2:-1], length), ids[-1:]]) for length in lengths]
    return [sample | {"input": ids[None], "input_lengths": np.array([ids.size], np.int64)} for ids in phrases]


def fixed_text(folder: Path) -> list[int]:
    """The project's licence as one paragraph, in the ids of a language model: about 2,000 of them."""
    require_folder(folder)
    words = (Path(__file__).parents[1] / "LICENSE").read_text().split()
    return list(Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode(" ".join(words)).ids)
