"""A Hugging Face checkpoint of Llama or Qwen2 as a file for llama.cpp.

The file has no tokenizer. The benchmark feeds ids, so llama.cpp should not pay for loading one.
"""
# mypy: disable-error-code="import-not-found"

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import torch
import transformers
from safetensors.torch import load_file

from bench.cases import Array

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2}


def interleave_halves(weights: Array, head_size: int) -> Array:
    """llama.cpp's Llama rotates neighbouring channels, where the checkpoint pairs a head's two halves."""
    return weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def write_float32(checkpoint: Path, path: Path) -> None:
    config = transformers.AutoConfig.from_pretrained(checkpoint)
    head_size = config.hidden_size // config.num_attention_heads
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        weights = tensor.to(torch.float32).numpy()
        if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave_halves(weights, head_size)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_q4_0(checkpoint: Path, path: Path) -> None:
    """By llama.cpp's own recipe, which gives the table of embeddings more bits."""
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    with TemporaryDirectory() as scratch:
        source = Path(scratch) / "float32.gguf"
        write_float32(checkpoint, source)
        if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(path), options):
            raise RuntimeError(f"llama.cpp could not quantise {checkpoint}")
