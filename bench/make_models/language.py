"""Language models, each a folder: what its exporter writes and, for llama.cpp, the same weights as GGUF."""
# mypy: disable-error-code="import-not-found"

import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download

from bench.cases import FEATURES_FILE, GGUF_FILE, PRUNED_FOLDER
from bench.make_models import gguf_file
from bench.make_models.speech import WHISPER, spoken_features

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIAS_DEVIATION = 0.1


def download(repository: str) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def smollm2() -> Path:
    return download(SMOLLM2)


@cache
def random_qwen_folder() -> TemporaryDirectory[str]:
    config = transformers.Qwen2Config(
        vocab_size=151936,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        max_position_embeddings=32768,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
        bos_token_id=151643,
        eos_token_id=151645,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=BIAS_DEVIATION)
    folder = TemporaryDirectory()
    model.save_pretrained(folder.name)
    # The builder insists on a tokenizer, which nothing here uses.
    transformers.AutoTokenizer.from_pretrained(smollm2()).save_pretrained(folder.name)
    return folder


def random_qwen() -> Path:
    """Has the shape of Qwen2.5-0.5B."""
    return Path(random_qwen_folder().name)


def build(checkpoint: Path, precision: str, folder: Path, options: Sequence[str] = ()) -> None:
    with TemporaryDirectory() as scratch:
        command: list[str | Path] = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        command += ["-i", checkpoint, "-o", folder, "-p", precision, "-e", "cpu", "-c", scratch]
        subprocess.run([*command, "--extra_options", "hf_token=false", *options], check=True)


def float32(checkpoint: Callable[[], Path], folder: Path) -> None:
    build(checkpoint(), "fp32", folder)
    gguf_file.write_float32(checkpoint(), folder / GGUF_FILE)


def four_bit(checkpoint: Callable[[], Path], folder: Path) -> None:
    """With the builder's default for the CPU, activations are quantised to int8, as they are in llama.cpp."""
    build(checkpoint(), "int4", folder)
    build(checkpoint(), "int4", folder / PRUNED_FOLDER, ["prune_lm_head=true"])
    gguf_file.write_q4_0(checkpoint(), folder / GGUF_FILE)


def four_bit_with_float_activations(checkpoint: Callable[[], Path], folder: Path) -> None:
    build(checkpoint(), "int4", folder, ["accuracy_level=1"])


def whisper(folder: Path) -> None:
    build(download(WHISPER), "fp32", folder)
    np.save(folder / FEATURES_FILE, spoken_features())


def whisper_by_optimum(folder: Path) -> None:
    """Optimum needs an older Transformers, so its program comes from another environment on the PATH."""
    task = "automatic-speech-recognition-with-past"
    subprocess.run(["optimum-cli", "export", "onnx", "--model", WHISPER, "--task", task, folder], check=True)
    np.save(folder / FEATURES_FILE, spoken_features())
