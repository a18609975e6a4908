import re
import runpy
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from small_models import ADD_ONE, model_bytes
from tokenizers import Tokenizer

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "examples"


def run_script(name, *arguments, typed=""):
    return subprocess.check_output(
        [sys.executable, EXAMPLES / name, *map(str, arguments)], input=typed, text=True, timeout=300
    )


def test_classify_photo(program, corpus, tmp_path):
    Image.open(corpus / "inputs/grace_hopper.bmp").save(tmp_path / "photo.jpg", quality=95)
    model, labels = corpus / "tflite/mobilenet_v2_224_int8.tflite", corpus / "inputs/imagenet_labels.txt"
    text = subprocess.check_output(
        [program.parent / "classify_photo", model, tmp_path / "photo.jpg", labels], text=True
    )
    assert text.splitlines()[0].endswith("military uniform")


def test_run_with_buffers(program, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_bytes(ADD_ONE.replace("N", "1")))
    frames = np.arange(12, dtype=np.float32)
    command = [program.parent / "run_with_buffers", tmp_path / "model.onnx"]
    assert subprocess.check_output(command, input=frames.tobytes()) == (frames + 1).tobytes()


def test_stream_audio(corpus, tmp_path):
    # A vowel with a wavering pitch, after silence.
    time = np.arange(512 * 30) / 16000
    phase = 2 * np.pi * np.cumsum(120 + 25 * np.sin(9 * time)) / 16000
    vowel = sum(
        np.sin(k * phase) * sum(1 / (1 + ((120 * k - f) / 90) ** 2) for f in (700, 1200, 2500))
        for k in range(1, 30)
    )
    samples = (vowel * 3000 * (time > 0.3)).astype("<i2")
    with wave.open(str(tmp_path / "voice.wav"), "wb") as recording:
        recording.setparams((1, 2, 16000, 0, "NONE", ""))
        recording.writeframes(samples.tobytes())

    model = corpus / "onnx/silero_vad.onnx"
    session, state, expected = onnxruntime.InferenceSession(model), np.zeros((2, 1, 128), np.float32), []
    signal = np.pad(samples / np.float32(32768), (64, 0))
    for start in range(0, len(samples), 512):
        inputs = {"input": signal[None, start : start + 576], "state": state, "sr": np.array(16000)}
        probability, state = session.run(None, inputs)
        expected.append(probability.item())
    lines = run_script("stream_audio.py", model, tmp_path / "voice.wav").splitlines()
    assert np.ptp(expected) > 0.1
    assert_allclose([float(line.split()[2]) for line in lines], expected, atol=2e-4)


def test_embed_sentences(downloads):
    lines = run_script(
        "embed_sentences.py", "A cat naps.", "A kitten is fast asleep on the rug.", "Taxes rose."
    )
    cat, kitten, taxes = np.loadtxt(lines.splitlines(), delimiter=",")
    assert cat @ cat == pytest.approx(1, abs=1e-4)
    assert cat @ kitten > cat @ taxes + 0.3


def test_rank_sentences(downloads):
    lines = run_script("rank_sentences.py").splitlines()
    assert "Wrap the loaf" in lines[1]
    assert " ms" in lines[-1]


@pytest.fixture
def exported(downloads):
    folder = REPOSITORY / "build/exported"
    assert folder.is_dir(), "run scripts/export-language-models"
    return folder


def test_chat_remembers_earlier_turns(exported):
    questions = "What is the capital of France?\n\nMy dog is called Biscuit.\nWhat is my dog called?\n"
    text = run_script("chat.py", exported / "smollm2_int4", "--temperature", 0, typed=questions)
    capital, _, name = filter(str.strip, text.split("> "))
    assert "Paris" in capital
    assert "Biscuit" in name
    assert "<|" not in text


def test_chat_streams_whole_characters_and_continues_as_if_it_started_afresh(exported):
    chat = runpy.run_path(EXAMPLES / "chat.py")["Chat"](exported / "smollm2_f32", temperature=0)
    next(chat.answer("Tell me a long story."))  # And cut it short.
    with pytest.raises(ValueError, match="too long"):
        next(chat.answer("word " * 2000))
    pieces = list(chat.answer("Repeat after me: \u65e5\u672c\u8a9e \U0001f600"))
    prompt = chat.prompt_for(chat.messages[:-1])
    chat.decoder.reset()
    afresh = list(chat.decoder.generate(prompt, max_tokens=len(chat.ids) - len(prompt), temperature=0))
    assert "".join(pieces) == chat.tokenizer.decode(afresh)
    assert not "".join(pieces).isascii()
    assert 1 < len(pieces) < len(afresh)


def test_chat_forgets_the_oldest_exchanges_when_it_is_full(exported):
    chat = runpy.run_path(EXAMPLES / "chat.py")["Chat"](exported / "smollm2_int4", temperature=0)
    for question, answer in [("Count.", "one " * 1700), ("My dog is called Biscuit.", "I see.")]:
        chat.messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    assert "Biscuit" in "".join(chat.answer("What is my dog called?"))
    assert "Count." not in chat.tokenizer.decode(chat.ids)


def test_generate(program, exported):
    folder = exported / "smollm2_int4"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = "<|im_start|>user\nWhat is the capital of Japan?<|im_end|>\n<|im_start|>assistant\n"
    ids = [tokenizer.token_to_id("<|im_end|>"), *tokenizer.encode(prompt).ids]
    lines = subprocess.check_output([program.parent / "generate", folder / "model.onnx", *map(str, ids)])
    assert "Tokyo" in tokenizer.decode([int(line) for line in lines.split()])


def test_transcribe(exported, tmp_path):
    sentence = "the children went to the river in the morning and came home before the rain"
    subprocess.run(["espeak-ng", "-s", "140", "-w", tmp_path / "speech.wav", sentence], check=True)
    text = run_script("transcribe.py", exported / "whisper_tiny", tmp_path / "speech.wav")
    assert re.findall("[a-z]+", text.lower()) == sentence.split()


@pytest.mark.parametrize("name", ["smollm2_f32", "smollm2_int4_float", "smollm2_int4"])
def test_smollm2_agrees_with_onnx_runtime(exported, name):
    """In 100 greedy tokens or, with int8 activations, in perplexity."""
    command = [sys.executable, "-m", "bench.check_models", "--models", exported, "--threads", "1", name]
    subprocess.run(command, cwd=REPOSITORY, check=True, timeout=600)


def test_score_with_ray(tmp_path):
    pytest.importorskip("ray")
    import pyarrow.parquet

    features = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    pyarrow.parquet.write_table(
        pyarrow.table({"id": range(1000), "x": features.tolist()}), tmp_path / "rows.parquet"
    )
    (tmp_path / "model.onnx").write_bytes(model_bytes(ADD_ONE))
    run_script("score_with_ray.py", tmp_path / "model.onnx", tmp_path / "rows.parquet", tmp_path / "scores")
    scores = pyarrow.parquet.read_table(tmp_path / "scores").sort_by("id")
    assert_allclose(np.reshape(scores["y"].to_pylist(), (-1, 3)), features + 1)
