"""Chats with a language model, and prints each answer as it comes.

python examples/chat.py smollm2

The folder holds what onnxruntime-genai's builder or Optimum wrote: see docs/language-models.md. Each line of
the input is a question. Ctrl-C cuts an answer short, and Ctrl-D ends the chat.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import marquet
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

MAX_LENGTH = 2048
MAX_ANSWER = 400


def stop_tokens(folder: Path) -> list[int]:
    """The builder and Optimum note them in different files, as one id or as a list."""
    if (path := folder / "genai_config.json").exists():
        ids = json.loads(path.read_bytes())["model"]["eos_token_id"]
    else:
        ids = json.loads((folder / "generation_config.json").read_bytes())["eos_token_id"]
    return ids if isinstance(ids, list) else [ids]


class Chat:
    def __init__(self, folder: Path, temperature: float) -> None:
        self.decoder = marquet.load(folder / "model.onnx").decoder(max_length=MAX_LENGTH)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self.config = json.loads((folder / "tokenizer_config.json").read_bytes())
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = jinja.from_string(
            (folder / "chat_template.jinja").read_text(), {"strftime_now": time.strftime}
        )
        self.stop = stop_tokens(folder)
        self.temperature = temperature
        self.messages: list[dict[str, str]] = []
        self.ids: list[int] = []  # The last prompt and its answer, which the decoder's cache holds.

    def prompt_for(self, messages: list[dict[str, str]]) -> list[int]:
        """Leaves out the oldest exchanges, if an answer might not fit otherwise."""
        for first in range(0, len(messages), 2):
            text = self.template.render(self.config, messages=messages[first:], add_generation_prompt=True)
            prompt = list(self.tokenizer.encode(text, add_special_tokens=False).ids)
            if len(prompt) + MAX_ANSWER <= MAX_LENGTH:
                return prompt
        raise ValueError("the question is too long")

    def answer(self, question: str) -> Iterator[str]:
        messages = [*self.messages, {"role": "user", "content": question}]
        prompt = self.prompt_for(messages)
        # Keep what the cache has in common with the new prompt, which is usually all of it.
        kept, limit = 0, min(self.decoder.length, len(self.ids), len(prompt) - 1)
        while kept < limit and self.ids[kept] == prompt[kept]:
            kept += 1
        self.decoder.rewind(kept)

        reply = {"role": "assistant", "content": ""}
        self.messages, self.ids = [*messages, reply], list(prompt)
        text = self.tokenizer.decode_stream(skip_special_tokens=True)
        for token in self.decoder.generate(
            prompt[kept:], max_tokens=MAX_ANSWER, temperature=self.temperature, top_p=0.9, stop=self.stop
        ):
            self.ids.append(token)
            if piece := text.step(token):  # A character may take several tokens.
                reply["content"] += piece
                yield piece


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with a language model.")
    parser.add_argument("folder", type=Path, help="with model.onnx, tokenizer.json and chat_template.jinja")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest tokens")
    arguments = parser.parse_args()
    chat = Chat(arguments.folder, arguments.temperature)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if not (question := input("> ").encode(errors="replace").decode().strip()):
                continue
            try:
                with suppress(KeyboardInterrupt):
                    for piece in chat.answer(question):
                        print(piece, end="", flush=True)
            except ValueError as error:
                print(error, end="", file=sys.stderr)
            print()


if __name__ == "__main__":
    main()
