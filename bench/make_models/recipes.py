"""Every model by name. A model comes after those that it is made from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.cases import IMAGE_SUITE, Tensors
from bench.make_models import language, rewrite, speech, text, vision
from bench.make_models.export import DYNAMO, TORCHSCRIPT, Style

Recipe = Callable[[Path], Tensors]
"""Writes one ONNX file, and returns sample inputs."""
FolderRecipe = Callable[[Path], None]

TIMED: dict[str, Recipe] = {
    "minilm": text.published_minilm,
    **{name: partial(vision.classifier, name) for name in IMAGE_SUITE},
    "yolo11n": partial(vision.dense_predictor, "yolo11n", side=640),
    "swin_t": partial(vision.classifier, "swin_t"),
    "unet": partial(vision.dense_predictor, "unet", side=256),
    "resnet50_int8": partial(rewrite.static_int8, "resnet50"),
    "mobilenet_v2_int8": partial(rewrite.static_int8, "mobilenet_v2"),
    "minilm_int8": partial(rewrite.dynamic_int8, "minilm"),
    "minilm_b8": partial(text.published_minilm, batch=8),
    **{f"{name}_b8": partial(vision.classifier, name, batch=8) for name in IMAGE_SUITE},
    "resnet18_any_size": partial(vision.classifier_of_any_size, "resnet18"),
    "mobilenet_v2_any_size": partial(vision.classifier_of_any_size, "mobilenet_v2"),
    "piper": speech.piper,
    **{f"{name}_4bit": partial(rewrite.four_bit_weights, name) for name in ("minilm", "vit_b16")},
    **{f"{name}_float16": partial(rewrite.float16, name) for name in ("minilm", "resnet50")},
}

AGREEMENT_ONLY: dict[str, Recipe] = {
    "minilm_int8_published": partial(text.published_minilm, file="model_quantized.onnx"),
    "minilm_fused": partial(rewrite.fused_transformer, "minilm_b8"),
    "minilm_dynamo": text.exported_minilm,
    "minilm_opset23": partial(text.exported_minilm, style=Style(dynamo=True, opset=23)),
    "distilgpt2": text.distilgpt2,
    "distilgpt2_torchscript": partial(text.distilgpt2, style=TORCHSCRIPT),
    "whisper_encoder": speech.whisper_encoder,
    "whisper_decoder": speech.whisper_decoder,
    "detr": vision.detr,
    "resnet18_unfolded": partial(vision.classifier, "resnet18", style=Style(fold_constants=False)),
    "resnet18_external": partial(
        vision.classifier, "resnet18", style=Style(dynamo=True, opset=18, external_data=True)
    ),
    "mobilenet_v2_opset9": partial(vision.classifier, "mobilenet_v2", style=Style(opset=9)),
    "mobilenet_v3_large_opset11": partial(vision.classifier, "mobilenet_v3_large", style=Style(opset=11)),
    "mobilenet_v3_large_dynamo": partial(vision.classifier, "mobilenet_v3_large", style=DYNAMO),
    "shufflenet_v2_dynamo": partial(vision.classifier, "shufflenet_v2", batch=3, style=DYNAMO),
    "vit_b16_dynamo": partial(vision.classifier, "vit_b16", style=DYNAMO),
}

RECIPES = TIMED | AGREEMENT_ONLY

TIMED_FOLDERS: dict[str, FolderRecipe] = {
    "smollm2_int4": partial(language.four_bit, language.smollm2),
    "smollm2_f32": partial(language.float32, language.smollm2),
    "qwen_0.5b_int4": partial(language.four_bit, language.random_qwen),
    "qwen_0.5b_f32": partial(language.float32, language.random_qwen),
    "whisper_tiny": language.whisper,
    "whisper_tiny_optimum": language.whisper_by_optimum,
}

FOLDER_RECIPES: dict[str, FolderRecipe] = TIMED_FOLDERS | {
    "smollm2_int4_float": partial(language.four_bit_with_float_activations, language.smollm2),
}
