"""Transformers of one layer with random weights, as the attributes of ONNX Runtime's generation loops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

PAD, START, END = 0, 1, 2
SELF, CROSS = ([f"{kind}_{side}_0" for kind in ("key", "value")] for side in ("self", "cross"))


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    heads: int = 2
    head_size: int = 8

    @property
    def width(self) -> int:
        return self.heads * self.head_size


class Subgraph:
    """Weights of one name are the same in every subgraph."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.cache_shape = ["rows", sizes.heads, None, sizes.head_size]

    def add(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> Any:
        domain, _, kind = op.rpartition(".")
        names = [f"n{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
        return names if outputs > 1 else names[0]

    def integers(self, *values: int) -> str:
        self.constants[name := f"integers{values}"] = np.array(values, np.int64)
        return name

    def weights(self, name: str, rows: int, columns: int, scale: float = 1) -> str:
        random = np.random.default_rng(list(name.encode()))
        self.constants[name] = random.standard_normal((rows, columns), np.float32) * np.float32(scale)
        return name

    def input(self, name: str, shape: list[Any], dtype: int = TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def ids(self, name: str, length: int | None = None) -> str:
        return self.input(name, ["rows", length], TensorProto.INT32)

    def output(self, name: str, value: str, shape: list[Any]) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def embed(self, ids: str) -> Any:
        return self.add("Gather", self.weights("words", self.sizes.vocabulary, self.sizes.width), ids)

    def project(self, name: str, x: str) -> Any:
        width = self.sizes.width
        return self.add("MatMul", x, self.weights(name, width, width, width**-0.5))

    def attend(self, *inputs: str, **attributes: Any) -> Any:
        return self.add("com.microsoft.MultiHeadAttention", *inputs, num_heads=self.sizes.heads, **attributes)

    def attend_to_itself(self, x: str, mask: str = "", *past: str) -> tuple[Any, list[str]]:
        projections = [self.project(name, x) for name in ("queries", "keys", "values")]
        if "cache_indirection" in past:
            op, heads = "com.microsoft.DecoderMaskedMultiHeadAttention", self.sizes.heads
            result, *present = self.add(
                op, *projections, mask, "", *past, outputs=3, num_heads=heads, past_present_share_buffer=1
            )
        else:
            result, *present = self.attend(*projections, "", mask, "", *past, outputs=3, unidirectional=1)
        return self.add("Add", x, result), present

    def finish_with_logits(self, x: str) -> None:
        width, vocabulary = self.sizes.width, self.sizes.vocabulary
        logits = self.add("MatMul", x, self.weights("head", width, vocabulary, width**-0.5))
        self.output("logits", logits, ["rows", None, vocabulary])

    def output_caches(self, names: list[str], caches: list[str]) -> None:
        for name, cache in zip(names, caches, strict=True):
            self.output(f"present_{name}", cache, self.cache_shape)

    def graph(self) -> Any:
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        return helper.make_graph(self.nodes, "subgraph", self.inputs, self.outputs, constants)


def gpt(sizes: Sizes) -> Any:
    g = Subgraph(sizes)
    ids, positions, mask = map(g.ids, ("input_ids", "position_ids", "attention_mask"))
    x = g.add("Add", g.embed(ids), g.add("Gather", g.weights("places", 64, sizes.width), positions))
    halves = g.add("Split", g.input("past_0", [2, *g.cache_shape]), outputs=2, num_outputs=2)
    x, present = g.attend_to_itself(x, mask, *(g.add("Squeeze", half, g.integers(0)) for half in halves))
    g.finish_with_logits(x)
    stacked = g.add("Concat", *(g.add("Unsqueeze", half, g.integers(0)) for half in present), axis=0)
    g.output("present_0", stacked, [2, *g.cache_shape])
    return g.graph()


def encoder(sizes: Sizes, is_whisper: bool, decodes: bool) -> Any:
    g = Subgraph(sizes)
    if is_whisper:
        states, mask = g.input("encoder_input_ids", ["rows", None, sizes.width]), ""
    else:
        states, mask = g.embed(g.ids("encoder_input_ids")), g.ids("encoder_attention_mask")
    by_head = g.integers(0, 0, sizes.heads, sizes.head_size)
    cross = [
        g.add("Transpose", g.add("Reshape", g.project(name, states), by_head), perm=[0, 2, 1, 3])
        for name in CROSS
    ]
    if decodes:
        x, present = g.attend_to_itself(g.embed(g.ids("decoder_input_ids")))
        g.finish_with_logits(g.add("Add", x, g.attend(x, *cross, "", mask)))
        g.output("encoder_hidden_states", states, ["rows", None, sizes.width])
        g.output_caches(SELF, present)
    g.output_caches(CROSS, cross)
    return g.graph()


def decoder(sizes: Sizes, is_whisper: bool, shares_buffers: bool) -> Any:
    g = Subgraph(sizes)
    x = g.embed(g.ids("input_ids", 1))
    mask = "" if is_whisper else g.ids("encoder_attention_mask")
    past, cross = ([g.input(f"past_{name}", g.cache_shape) for name in names] for names in (SELF, CROSS))
    if shares_buffers:
        past += [g.input(name, [1], TensorProto.INT32) for name in ("past_sequence_length", "beam_width")]
        past += [g.input("cache_indirection", [None] * 3, TensorProto.INT32)]
    x, present = g.attend_to_itself(x, "", *past)
    g.finish_with_logits(g.add("Add", x, g.attend(x, *cross, "", mask)))
    g.output_caches(SELF, present)
    return g.graph()


def generation_attributes(
    kind: str, sizes: Sizes, *, encoder_decodes: bool = True, shares_buffers: bool = False
) -> dict[str, Any]:
    """`kind` is "gpt", "t5" or "whisper"."""
    attributes = {
        "pad_token_id": PAD,
        "eos_token_id": END,
        "model_type": ["gpt", "t5", "whisper"].index(kind),
    }
    if kind == "gpt":
        return attributes | {"decoder": gpt(sizes)}
    return attributes | {
        "decoder_start_token_id": START,
        "encoder": encoder(sizes, kind == "whisper", encoder_decodes),
        "decoder": decoder(sizes, kind == "whisper", shares_buffers),
    }
