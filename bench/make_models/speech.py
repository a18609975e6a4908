"""Speech recognition and synthesis."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

from bench.cases import Array, Tensors
from bench.make_models.export import DYNAMO, export
from bench.make_models.vision import Fields

WHISPER = "openai/whisper-tiny"
# Start of transcript, English, transcribe, no timestamps, and two words.
WHISPER_PROMPT = [50258, 50259, 50359, 50363, 440, 1667]


def chirp_features() -> Array:
    rate = 16000
    time = np.arange(5 * rate) / rate
    sound = 0.3 * np.sin(2 * np.pi * (200 + 150 * time) * time) * np.sin(2 * np.pi * 2 * time)
    extractor = transformers.WhisperFeatureExtractor()
    return np.ascontiguousarray(extractor(sound, sampling_rate=rate)["input_features"], dtype=np.float32)


def whisper_encoder(path: Path) -> Tensors:
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    inputs = {"input_features": chirp_features()}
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
        sound = model.model.encoder(torch.from_numpy(chirp_features())).last_hidden_state
    inputs = {
        "input_ids": np.array([WHISPER_PROMPT], np.int64),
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
