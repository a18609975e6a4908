"""Whisper on a whole clip, from its features to its last token, beside ONNX Runtime."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np

from bench.cases import FEATURES_FILE, WHISPER_PROMPT, WHISPER_SUITE, Array, Tensors, require_folder
from bench.engines import MARQUET, ONNXRUNTIME, Engine
from bench.onnxruntime_decoder import OnnxRuntimeDecoder, Step, cross_caches
from bench.race import add_times
from bench.report import PROBLEM, Table
from bench.settings import Settings, interleaved, on_threads

END_OF_TEXT = 50257
MAX_LENGTH = 448
MAX_TOKENS = 200


@dataclass(frozen=True)
class Export:
    encoder: str
    features: str
    decoder: str
    onnxruntime_decoders: tuple[str, ...]
    decoder_inputs: Callable[[Tensors], Tensors]
    """From the encoder's outputs."""


def encoder_states(outputs: Tensors) -> Tensors:
    return {"encoder_hidden_states": outputs["last_hidden_state"]}


EXPORTS = {
    "whisper_tiny": Export(
        encoder="encoder.onnx",
        features="audio_features",
        decoder="decoder.onnx",
        onnxruntime_decoders=("decoder.onnx",),
        decoder_inputs=cross_caches,
    ),
    "whisper_tiny_optimum": Export(
        encoder="encoder_model.onnx",
        features="input_features",
        decoder="decoder_model_merged.onnx",
        onnxruntime_decoders=("decoder_model.onnx", "decoder_with_past_model.onnx"),
        decoder_inputs=encoder_states,
    ),
}

_transcriber: list[Callable[[Array], list[int]]] = []


def load(engine: Engine, folder: Path, threads: int) -> None:
    """Runs in a worker."""
    export = EXPORTS[folder.name]
    is_marquet = engine.module == MARQUET.module
    encoder = engine.load(folder / export.encoder, threads)
    files = [export.decoder] if is_marquet else export.onnxruntime_decoders
    models = [engine.load(folder / file, threads).model for file in files]
    steps = [] if is_marquet else list(map(Step.of, models))

    def transcribe(features: Array) -> list[int]:
        inputs = export.decoder_inputs(encoder.outputs({export.features: features}))
        if not is_marquet:
            return OnnxRuntimeDecoder(steps, inputs).greedy(WHISPER_PROMPT, MAX_TOKENS, [END_OF_TEXT])
        decoder = models[0].decoder(max_length=MAX_LENGTH, inputs=inputs)
        return list(
            decoder.generate(WHISPER_PROMPT, max_tokens=MAX_TOKENS, temperature=0, stop=[END_OF_TEXT])
        )

    _transcriber[:] = [transcribe]


def time_clip(features: Array) -> tuple[float, list[int]]:
    """Runs in a worker."""
    start = perf_counter()
    tokens = _transcriber[0](features)
    return perf_counter() - start, tokens


def transcription(settings: Settings) -> Iterator[Table]:
    threads = max(settings.threads)
    table = Table(f"Transcribing a clip, {on_threads(threads)}")
    engines = [MARQUET, *settings.chosen(ONNXRUNTIME), *settings.baselines]
    for folder in settings.folders(WHISPER_SUITE):
        with table.row(folder.name) as row:
            require_folder(folder)
            features = np.load(folder / FEATURES_FILE)
            texts = []
            for engine in engines:
                settings.worker(engine).call(load, engine, folder, threads)
                texts.append(settings.worker(engine).call(time_clip, features)[1])
            row["tokens"] = len(texts[0])
            seconds: dict[str, list[float]] = {engine.label: [] for engine in engines}
            for engine in interleaved(engines, settings.rounds):
                seconds[engine.label].append(settings.worker(engine).call(time_clip, features)[0])
            add_times(row, seconds, MARQUET.label)
            if any(text != texts[0] for text in texts):
                row[PROBLEM] = "the engines chose different tokens"
    if table.rows:
        yield table
