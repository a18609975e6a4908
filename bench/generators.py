"""Marquet's decoder, onnxruntime-genai and llama.cpp behind one interface, each set up for its best speed."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bench.cases import GGUF_FILE, ONNX_FILE, PRUNED_FOLDER, Array
from bench.engines import Library

MAX_LENGTH = 2048


class Conversation(Protocol):
    def feed(self, ids: Sequence[int]) -> Array:
        """Returns the last token's logits."""

    def generate(self, ids: Sequence[int], count: int) -> list[int]:
        """Greedy, in `count` steps of the model, of which the first takes `ids`. Only `rewind` may follow."""

    def rewind(self, length: int) -> None: ...


class MarquetConversation:
    def __init__(self, marquet: Any, folder: Path, threads: int, *, precision: str = "f32") -> None:
        model = marquet.load(folder / ONNX_FILE, threads=threads, precision=precision)
        self.decoder = model.decoder(max_length=MAX_LENGTH)

    def feed(self, ids: Sequence[int]) -> Array:
        return np.asarray(self.decoder.feed(ids))

    def generate(self, ids: Sequence[int], count: int) -> list[int]:
        return list(self.decoder.generate(ids, max_tokens=count, temperature=0))

    def rewind(self, length: int) -> None:
        self.decoder.rewind(length)


class GenaiConversation:
    def __init__(self, genai: Any, folder: Path, threads: int, *, subfolder: str = "") -> None:
        genai.disable_telemetry_events()
        config = genai.Config(str(folder / subfolder))
        config.overlay(
            json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}})
        )
        self.model = genai.Model(config)
        options = genai.GeneratorParams(self.model)
        options.set_search_options(do_sample=False, min_length=MAX_LENGTH, max_length=MAX_LENGTH)
        self.generator = genai.Generator(self.model, options)

    def feed(self, ids: Sequence[int]) -> Array:
        self.generator.append_tokens(np.array(ids, np.int32))
        return np.array(self.generator.get_logits()[0, -1])

    def generate(self, ids: Sequence[int], count: int) -> list[int]:
        self.generator.append_tokens(np.array(ids, np.int32))
        for _ in range(count):
            self.generator.generate_next_token()
        return list(self.generator.get_sequence(0)[-count:])

    def rewind(self, length: int) -> None:
        self.generator.rewind_to(length)


class LlamaConversation:
    """Calls the C interface, since the package's own class copies logits and samples slowly."""

    def __init__(self, llama: Any, folder: Path, threads: int, *, flash_attention: bool) -> None:
        self.llama = llama
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama.llama_backend_init()
        path = folder / GGUF_FILE
        model = llama.llama_model_load_from_file(os.fsencode(path), llama.llama_model_default_params())
        if not model:
            raise RuntimeError(f"cannot load {path}")
        options = llama.llama_context_default_params()
        options.n_ctx = MAX_LENGTH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = (
            llama.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash_attention else llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self.context = llama.llama_init_from_model(model, options)
        self.vocabulary_size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def feed(self, ids: Sequence[int]) -> Array:
        tokens = (self.llama.llama_token * len(ids))(*ids)
        if status := self.llama.llama_decode(self.context, self.llama.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(
            self.llama.llama_get_logits_ith(self.context, -1), [self.vocabulary_size]
        )

    def generate(self, ids: Sequence[int], count: int) -> list[int]:
        tokens: list[int] = []
        for _ in range(count):
            tokens.append(int(self.feed(tokens[-1:] or ids).argmax()))
        return tokens

    def rewind(self, length: int) -> None:
        self.llama.llama_memory_seq_rm(self.llama.llama_get_memory(self.context), 0, length, -1)


@dataclass(frozen=True)
class Generator(Library):
    conversation: Callable[[Any, Path, int], Conversation]

    def load(self, folder: Path, threads: int) -> Conversation:
        return self.conversation(import_module(self.module), folder, threads)


MARQUET = Generator("Marquet", "marquet", MarquetConversation)
MARQUET_F16 = replace(
    MARQUET, label="Marquet f16", conversation=partial(MarquetConversation, precision="f16")
)
GENAI = Generator("genai", "onnxruntime_genai", GenaiConversation)
# The builder's default graph computes logits for every token of a prompt, and this one only for the last.
GENAI_PRUNED = replace(
    GENAI, label="genai pruned", conversation=partial(GenaiConversation, subfolder=PRUNED_FOLDER)
)
LLAMA_CPP = Generator("llama.cpp", "llama_cpp", partial(LlamaConversation, flash_attention=False))
LLAMA_CPP_FLASH = replace(
    LLAMA_CPP, label="llama.cpp flash", conversation=partial(LlamaConversation, flash_attention=True)
)
