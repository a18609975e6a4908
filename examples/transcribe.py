"""Writes down the speech in a WAV file, with Whisper.

python examples/transcribe.py whisper recording.wav

The folder holds what onnxruntime-genai's builder wrote for a multilingual model such as openai/whisper-tiny:
see docs/language-models.md. A long recording is cut every 30 seconds, even in the middle of a word.
"""

import argparse
import wave
from pathlib import Path

import marquet
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

RATE = 16000
CLIP, WINDOW, HOP = 30 * RATE, 400, 160
MAX_LENGTH = 448

Floats = NDArray[np.float64]


def read_sound(path: Path) -> Floats:
    """In mono, at Whisper's rate."""
    with wave.open(str(path), "rb") as recording:
        if recording.getsampwidth() != 2:
            raise wave.Error("the samples must have 16 bits")
        data, frame = (
            recording.readframes(recording.getnframes()),
            np.dtype(("<i2", [recording.getnchannels()])),
        )
        sound = np.frombuffer(data, frame, len(data) // frame.itemsize).mean(axis=1) / 32768
        length = len(sound) * RATE // recording.getframerate()
    return np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound) if length else np.zeros(0)


def mel_filters(count: int) -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels), then logarithmic."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / log_step, count + 2)
    corners = np.where(mels < 15, 1000 * mels / 15, 1000 * np.exp(log_step * (mels - 15)))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(bins, hertz, [0, 2 / np.ptp(hertz), 0]) for hertz in triangles])


def log_mel_features(sound: Floats, filters: Floats) -> NDArray[np.float32]:
    padded = np.pad(np.pad(sound, (0, CLIP - len(sound))), WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:CLIP:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    level = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.asarray((np.maximum(level, level.max() - 8)[None] + 4) / 4, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a line of text for each 30 seconds of speech.")
    parser.add_argument("folder", type=Path, help="with encoder.onnx, decoder.onnx and tokenizer.json")
    parser.add_argument("recording", type=Path, help="a WAV file of 16 bits")
    parser.add_argument("--language", default="en", help="of the speech (%(default)s)")
    arguments = parser.parse_args()
    try:
        sound = read_sound(arguments.recording)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {arguments.recording}: {str(error) or 'it ends too soon'}")

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json")).compile()
    markers = {token.content.strip("<|>"): number for number, token in tokenizer.added_tokens.items()}
    if arguments.language not in markers:
        parser.error(f'the model knows no language "{arguments.language}"')
    prompt = [
        markers[name] for name in ("startoftranscript", arguments.language, "transcribe", "notimestamps")
    ]

    encoder = marquet.load(arguments.folder / "encoder.onnx")
    model = marquet.load(arguments.folder / "decoder.onnx")
    filters = mel_filters(int(np.array(encoder.inputs[0].shape)[1]))
    for start in range(0, len(sound), CLIP):
        encoded = encoder.run({"audio_features": log_mel_features(sound[start : start + CLIP], filters)})
        # The encoder has also worked out the keys and values that each layer of the decoder attends to.
        inputs = {name.replace("present", "past"): encoded[name] for name in encoded if "cross" in name}
        decoder = model.decoder(max_length=MAX_LENGTH, inputs=inputs)
        tokens = decoder.generate(
            prompt, max_tokens=MAX_LENGTH // 2, temperature=0, stop=[markers["endoftext"]]
        )
        print(tokenizer.decode(list(tokens)).strip(), flush=True)


if __name__ == "__main__":
    main()
