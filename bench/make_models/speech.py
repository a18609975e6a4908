"""Speech recognition and synthesis."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import io
import json
import shutil
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from bench.cases import WHISPER_PROMPT, Array, Tensors
from bench.make_models.export import DYNAMO, export
from bench.make_models.text import PROSE
from bench.make_models.vision import Fields

WHISPER = "openai/whisper-tiny"
WHISPER_RATE = 16000
TWO_WORDS = [440, 1667]


def spoken_features() -> Array:
    """About 17 seconds of prose, read by eSpeak NG."""
    with wave.open(io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", PROSE]))) as recording:
        samples = np.frombuffer(recording.readframes(recording.getnframes()), "<i2") / 32768
        step = recording.getframerate() / WHISPER_RATE
    sound = np.interp(np.arange(0, len(samples), step), np.arange(len(samples)), samples)
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=WHISPER_RATE)["input_features"]
    return np.ascontiguousarray(features, dtype=np.float32)


def whisper_encoder(path: Path) -> Tensors:
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    inputs = {"input_features": spoken_features()}
    export(Fields(encoder, "last_hidden_state"), inputs, ["last_hidden_state"], path, DYNAMO)
    return inputs


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.model.decoder
        self.head = model.proj_out

    def forward(self, ids: torch.Tensor, sound: torch.Tensor) -> Any:
        result = self.decoder(input_ids=ids, encoder_hidden_states=sound, use_cache=False)
        return self.head(result.last_hidden_state)


def whisper_decoder(path: Path) -> Tensors:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    with torch.no_grad():
        sound = model.model.encoder(torch.from_numpy(spoken_features())).last_hidden_state
    inputs = {
        "input_ids": np.array([WHISPER_PROMPT + TWO_WORDS], np.int64),
        "encoder_hidden_states": sound.contiguous().numpy(),
    }
    export(Decoder(model), inputs, ["logits"], path, DYNAMO, {"input_ids": {1: "sequence"}})
    return inputs


def piper(path: Path) -> Tensors:
    """Says "hello world". Both noise scales are zero, which makes the voice deterministic."""
    repository, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download(repository, file), path)
    table = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_bytes())["phoneme_id_map"]
    phonemes = "h\u0259l\u02c8o\u028a w\u02c8\u025c\u02d0ld"
    ids = [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0.0, 1.0, 0.0], np.float32),
    }
