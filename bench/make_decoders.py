"""Has onnxruntime-genai's builder write a tiny model of each family, with random weights."""
# mypy: disable-error-code="import-not-found"

import argparse
import contextlib
import copy
import io
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import onnxruntime_genai
import torch
import transformers
from tokenizers import Tokenizer, models

# The builder imports its parts as top-level modules.
sys.path.insert(0, str(Path(onnxruntime_genai.__file__).parent / "models"))
import builder
from loaders.gptoss import GptOssMXFP4Loader

VOCABULARY = 320
WINDOW = 8
SHORT_CONTEXT = 16
IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
TEXT = {
    **IDS,
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
TIED = {**TEXT, "tie_word_embeddings": True}
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA = {**TIED, "head_dim": 64, "query_pre_attn_scalar": 48, **SLIDING}
LONG_ROPE: dict[str, Any] = {
    "original_max_position_embeddings": SHORT_CONTEXT,
    "rope_parameters": {
        "type": "longrope",
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1 + i / 50 for i in range(16)],
        "long_factor": [1.0 + i for i in range(16)],
    },
}
LFM2 = {
    **TIED,
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "block_multiple_of": 32,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 128}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def rope(**parameters: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, **parameters}}


QWEN3_5 = {
    **TIED,
    **rope(mrope_section=[3, 3, 2], mrope_interleaved=True, partial_rotary_factor=0.25),
    "head_dim": 64,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}


def multimodal(text: dict[str, Any], vision: dict[str, Any]) -> dict[str, Any]:
    return {
        "text_config": text,
        "vision_config": vision,
        "tie_word_embeddings": text.get("tie_word_embeddings", False),
    }


# A class of transformers, and its configuration.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", TEXT),
    "llama_tied": ("LlamaForCausalLM", TIED),
    "mistral": ("MistralForCausalLM", {**TEXT, "sliding_window": WINDOW}),
    "gemma2": ("Gemma2ForCausalLM", GEMMA),
    "gemma3": ("Gemma3ForCausalLM", GEMMA),
    "phi3_long": ("Phi3ForCausalLM", {**TEXT, **LONG_ROPE}),
    "lfm2": ("Lfm2ForCausalLM", LFM2),
    "qwen3_5": (
        "Qwen3_5ForConditionalGeneration",
        multimodal(
            QWEN3_5,
            QWEN_VISION,
        ),
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        {
            **IDS,
            "decoder_start_token_id": 1,
            "begin_suppress_tokens": None,
            "vocab_size": VOCABULARY,
            "d_model": 128,
            "max_target_positions": 448,
            **{
                f"{half}_{key}": size
                for half in ("encoder", "decoder")
                for key, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 192}.items()
            },
        },
    ),
    "ernie": ("Ernie4_5ForCausalLM", {**TIED, "head_dim": 64}),
    "gemma": ("GemmaForCausalLM", {**TIED, "head_dim": 64}),
    "gemma3_vl": ("Gemma3ForConditionalGeneration", multimodal(GEMMA, VISION)),
    "gemma4": (
        "Gemma4UnifiedForConditionalGeneration",
        {
            "text_config": {
                **TIED,
                **SLIDING,
                "head_dim": 32,
                "global_head_dim": 64,
                "num_global_key_value_heads": 1,
                "attention_k_eq_v": True,
                "final_logit_softcapping": 30.0,
            }
        },
    ),
    "granite": (
        "GraniteForCausalLM",
        {
            **TIED,
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.1,
            "residual_multiplier": 0.5,
            "logits_scaling": 2.0,
        },
    ),
    "granite4": (
        "GraniteMoeHybridForCausalLM",
        {
            **TIED,
            "layer_types": ["attention"] * 2,
            "num_local_experts": 0,
            "shared_intermediate_size": 192,
            "position_embedding_type": "rope",
        },
    ),
    "hunyuan": (
        "HunYuanDenseV1ForCausalLM",
        {**TIED, "head_dim": 32, **rope(rope_type="dynamic", alpha=1e3, factor=1.0)},
    ),
    "lfm2_vl": ("Lfm2VlForConditionalGeneration", multimodal(LFM2, VISION)),
    "mistral3": ("Mistral3ForConditionalGeneration", multimodal({**TEXT, "head_dim": 32}, VISION)),
    "nemotron": ("NemotronForCausalLM", TEXT),
    "olmo": ("OlmoForCausalLM", TEXT),
    "phi": ("PhiForCausalLM", TEXT),
    "phi3": ("Phi3ForCausalLM", {**TEXT, "original_max_position_embeddings": 512, "sliding_window": WINDOW}),
    "phi4_mini": (
        "Phi3ForCausalLM",
        {
            **TIED,
            "original_max_position_embeddings": SHORT_CONTEXT,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "partial_rotary_factor": 0.5,
            "rope_parameters": {**LONG_ROPE["rope_parameters"], "partial_rotary_factor": 0.5},
        },
    ),
    "qwen2": ("Qwen2ForCausalLM", TIED),
    "qwen2_5_vl": (
        "Qwen2_5_VLForConditionalGeneration",
        multimodal({**TEXT, **rope(mrope_section=[4, 6, 6])}, QWEN_VISION),
    ),
    "qwen3": ("Qwen3ForCausalLM", {**TIED, "head_dim": 64}),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        multimodal(
            {**TEXT, "head_dim": 32, **rope(mrope_section=[6, 5, 5], mrope_interleaved=True)}, QWEN_VISION
        ),
    ),
    "smollm3": ("SmolLM3ForCausalLM", {**TIED, "no_rope_layers": [1, 0]}),
    "gpt_oss": (
        "GptOssForCausalLM",
        {
            **TEXT,
            **SLIDING,
            "head_dim": 32,
            "num_local_experts": EXPERTS["num_experts"],
            "num_experts_per_tok": 2,
        },
    ),
    "lfm2_moe": (
        "Lfm2MoeForCausalLM",
        {**LFM2, "num_dense_layers": 1, **EXPERTS},
    ),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        multimodal({**QWEN3_5, **EXPERTS, "shared_expert_intermediate_size": 64}, QWEN_VISION),
    ),
    # The code of these is not part of transformers, so a model with the same layers stands in.
    "chatglm": ("Phi3ForCausalLM", TEXT),
    "internlm2": ("LlamaForCausalLM", TEXT),
    "phi3_small": (
        "NemotronForCausalLM",
        {**TEXT, "attention_bias": True, "mlp_bias": True, "partial_rotary_factor": 1.0},
    ),
}

# What to set in the configuration that the builder gets. It reads Gemma's as older transformers wrote them.
GEMMA3_SETTINGS = {**rope(rope_theta=1e6), "rope_local_base_freq": 1e4}
SETTINGS: dict[str, dict[str, Any]] = {
    "gemma3": GEMMA3_SETTINGS,
    "gemma3_vl": {**GEMMA3_SETTINGS, "rope_scaling": GEMMA3_SETTINGS["rope_parameters"]},
    "gemma4": {
        "head_dim": 32,
        "global_head_dim": 64,
        "num_key_value_heads": 2,
        "num_global_key_value_heads": 1,
        "per_layer_config": None,
    },
    "chatglm": {"architectures": ["ChatGLMModel"]},
    "internlm2": {"architectures": ["InternLM2ForCausalLM"]},
    "phi3_small": {
        "architectures": ["Phi3SmallForCausalLM"],
        "original_max_position_embeddings": 512,
        "hidden_act": "gegelu",
        "gegelu_limit": 2.0,
        "mup_use_scaling": True,
        "mup_attn_multiplier": 3.0,
        "mup_embedding_multiplier": 10.0,
        "mup_width_multiplier": 8.0,
        "dense_attention_every_n_layers": 2,
        "blocksparse_block_size": 16,
        "blocksparse_num_local_blocks": 2,
        "blocksparse_vert_stride": 4,
    },
}


def load_as_phi3_small(maker: Any, path: str) -> Any:
    model = builder.Model.load_weights(maker, path)
    width = maker.hidden_size
    for layer in model.model.layers:
        layer.self_attn.query_key_value = torch.nn.Linear(width, maker.q_size + 2 * maker.kv_size)
        layer.mlp.up_proj = torch.nn.Linear(width, 2 * maker.intermediate_size)
    return model


def make_smollm3_attention(maker: Any, layer: int, *arguments: Any, **keywords: Any) -> None:
    """The builder's own method fails on a layer that has no rotary embedding."""
    maker.attention_attrs["rope"] = bool(maker.no_rope_layers[layer])
    SMOLLM3_ATTENTION(maker, layer, *arguments, **keywords)


def random_mxfp4(_loader: Any, name: str) -> Any:
    """The builder reads gpt-oss's experts as they were published, not as transformers saves them."""
    hidden, inner = TEXT["hidden_size"], TEXT["intermediate_size"]
    rows, depth = (2 * inner, hidden) if "gate_up" in name else (hidden, inner)
    blocks = EXPERTS["num_experts"], rows, depth // 32
    if name.endswith("_scales"):
        return torch.randint(120, 123, blocks, dtype=torch.uint8)
    return torch.randint(0, 256, (*blocks, 16), dtype=torch.uint8)


GptOssMXFP4Loader.load_tensor = random_mxfp4
SMOLLM3_ATTENTION = builder.SmolLM3Model.make_attention
builder.SmolLM3Model.make_attention = make_smollm3_attention
builder.Phi3SmallModel.load_weights = load_as_phi3_small


def save_checkpoint(family: str, folder: Path) -> None:
    name, settings = FAMILIES[family]
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**copy.deepcopy(settings)))
    # With the usual starting values, a wrong position or a lost bias would hardly show.
    with torch.no_grad():
        for weights in model.parameters():
            weights += torch.randn_like(weights) * (0.1 if weights.ndim < 3 else 0.2)
    model.save_pretrained(folder)
    words = Tokenizer(models.BPE({f"t{i}": i for i in range(VOCABULARY)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def build(family: str, checkpoint: Path, precision: str, options: list[str], folder: Path) -> None:
    arguments = None, str(checkpoint), str(folder), precision, "cpu", str(checkpoint / "cache")
    parsed = builder.parse_extra_options(*arguments, options)
    config = parsed["hf_details"]["hf_config"]
    for part in (config, config.get_text_config()):
        part.update(copy.deepcopy(SETTINGS.get(family, {})))
    builder.create_model(*arguments, **parsed)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.make_decoders", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a folder FAMILY-PRECISION for each model")
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--precisions", nargs="+", default=["int4", "fp32"], help="(%(default)s)")
    parser.add_argument("--options", nargs="+", default=[], help="the builder's extra options, as KEY=VALUE")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no such family: {', '.join(sorted(unknown))}")
    failed = False
    for family in options.families or FAMILIES:
        chatter = io.StringIO()
        try:
            with (
                tempfile.TemporaryDirectory() as checkpoint,
                contextlib.redirect_stdout(chatter),
                contextlib.redirect_stderr(chatter),
            ):
                save_checkpoint(family, Path(checkpoint))
                for precision in options.precisions:
                    build(
                        family,
                        Path(checkpoint),
                        precision,
                        options.options,
                        options.folder / f"{family}-{precision}",
                    )
            print(f"{family}: made", flush=True)
        except Exception:
            print(f"{family}: {traceback.format_exc(limit=-2)}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
