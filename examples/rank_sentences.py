"""Ranks sentences by how well they answer a question.

python examples/rank_sentences.py ["QUESTION" "SENTENCE"...]
"""

import argparse
import time

from embed_sentences import Embedder

QUESTION = "How do I keep bread from going stale?"
SENTENCES = [
    "The train to Lyon leaves at a quarter past nine.",
    "Knead the dough until it is smooth and elastic.",
    "Wrap the loaf in a cloth, or slice and freeze it, and it stays fresh.",
    "Otters hold hands while they sleep.",
    "A kernel's speed depends on how it uses the cache.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Ranks sentences by how well they answer a question.")
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()
    texts = [arguments.question, *arguments.sentences]

    embedder = Embedder()
    milliseconds = []
    for _ in range(2):
        start = time.perf_counter()
        vectors = embedder.embed(texts)
        milliseconds.append((time.perf_counter() - start) * 1000)

    print(arguments.question)
    for score, sentence in sorted(
        zip(vectors[1:] @ vectors[0], arguments.sentences, strict=True), reverse=True
    ):
        print(f"  {score:6.3f}  {sentence}")
    first, warm = milliseconds
    print(f"{len(texts)} sentences in {warm:.1f} ms ({first:.0f} ms the first time, which packs the weights)")


if __name__ == "__main__":
    main()
