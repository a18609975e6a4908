"""A sentence encoder, and a language model with its key-value cache."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from bench.cases import Tensors
from bench.make_models.export import DYNAMO, Style, export

PROSE = (
    "A marquetry panel is cut from thin sheets of wood, each chosen for its colour and its grain. "
    "The pieces are fitted edge to edge, glued to a solid ground and pressed overnight. "
    "In the morning the maker scrapes the surface level, and the picture appears under a coat of wax. "
)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def minilm_inputs(batch: int, length: int = 128) -> Tensors:
    """Each row after the first is shorter and padded, so that the mask matters."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    tokens = tokenizer(PROSE * 8, add_special_tokens=False)["input_ids"]
    ids = np.full((batch, length), tokenizer.pad_token_id, np.int64)
    for row in range(batch):
        words = tokens[7 * row :][: length - 2 - 5 * row]
        ids[row, : len(words) + 2] = [tokenizer.cls_token_id, *words, tokenizer.sep_token_id]
    mask = (ids != tokenizer.pad_token_id).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def published_minilm(path: Path, *, file: str = "model.onnx", batch: int = 1) -> Tensors:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
    return minilm_inputs(batch)


class Encoder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def exported_minilm(path: Path, *, style: Style = DYNAMO) -> Tensors:
    inputs = minilm_inputs(2, 24)
    dynamic = {name: {0: "batch", 1: "sequence"} for name in inputs}
    model = Encoder(transformers.AutoModel.from_pretrained(MINILM))
    export(model, inputs, ["last_hidden_state"], path, style, dynamic)
    return minilm_inputs(3, 37)


class CachedDecoder(torch.nn.Module):
    """Takes and returns the cache as a flat list: key, value, key, value and so on."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def distilgpt2(path: Path, *, style: Style = DYNAMO) -> Tensors:
    """The sample is three new tokens after five whose keys and values are in the cache."""
    repository, seen, total = "distilbert/distilgpt2", 5, 8
    model = transformers.AutoModelForCausalLM.from_pretrained(repository)
    ids = transformers.AutoTokenizer.from_pretrained(repository)(PROSE, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        layers = model(ids[:, :seen]).past_key_values.layers
    cache = {
        f"{index}.{kind}": tensor.contiguous().numpy()
        for index, layer in enumerate(layers)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }
    inputs = {
        "input_ids": ids[:, seen:total].numpy(),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(seen, total, dtype=np.int64)[None],
        **{f"past_key_values.{name}": array for name, array in cache.items()},
    }
    dynamic = {
        "input_ids": {1: "sequence"},
        "attention_mask": {1: "total"},
        "position_ids": {1: "sequence"},
        "logits": {1: "sequence"},
        **{f"past_key_values.{name}": {2: "past"} for name in cache},
        **{f"present.{name}": {2: "total"} for name in cache},
    }
    outputs = ["logits", *(f"present.{name}" for name in cache)]
    export(CachedDecoder(model), inputs, outputs, path, style, dynamic)
    return inputs
