"""Turns sentences into unit vectors with all-MiniLM-L6-v2, which it downloads (90 MB) on first use.

python examples/embed_sentences.py "A first sentence." "And a second."
"""

import argparse
from collections.abc import Sequence

import marquet
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self) -> None:
        self.model = marquet.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()

    def embed(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        encodings = self.tokenizer.encode_batch(sentences, padding=Padding())
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        outputs = self.model.run(
            {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        )
        sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints each sentence's 384 numbers on a line.")
    parser.add_argument("sentences", nargs="+")
    sentences = parser.parse_args().sentences
    for vector in Embedder().embed(sentences):
        print(",".join(f"{value:.6f}" for value in vector))
