"""Prints how likely each 32 ms of a recording is to be speech, with the Silero VAD model.

python examples/stream_audio.py silero_vad.onnx recording.wav

This model hands its recurrent state out with each result, and takes it back with the next frame. For a model
that keeps its state inside, as TFLite's do, give each stream a `model.context()` and call `run` on that.
"""

import argparse
import wave
from collections.abc import Iterator

import marquet
import numpy as np

RATE = 16000
FRAME = 512
OVERLAP = 64  # The model also hears the end of the frame before.


def speech_probabilities(model: marquet.Model, recording: wave.Wave_read) -> Iterator[float]:
    state = np.zeros((2, 1, 128), np.float32)
    window = np.zeros((1, OVERLAP + FRAME), np.float32)
    while len(samples := np.frombuffer(recording.readframes(FRAME), "<i2")) == FRAME:
        window[0] = np.concatenate([window[0, -OVERLAP:], samples / 32768])
        outputs = model.run({"input": window, "state": state, "sr": RATE})
        state = outputs["stateN"]
        yield outputs["output"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Finds speech in a recording, frame by frame.")
    parser.add_argument("model")
    parser.add_argument("recording", help="a WAV file: 16 kHz, 16 bits, mono")
    arguments = parser.parse_args()
    model = marquet.load(arguments.model, threads=1)
    with wave.open(arguments.recording, "rb") as recording:
        if (recording.getframerate(), recording.getsampwidth(), recording.getnchannels()) != (RATE, 2, 1):
            parser.error("the recording must be 16 kHz, 16 bits and mono")
        for index, probability in enumerate(speech_probabilities(model, recording)):
            print(
                f"{index * FRAME / RATE:7.3f} s  {probability:.4f}  {'#' * round(probability * 40)}".rstrip()
            )


if __name__ == "__main__":
    main()
