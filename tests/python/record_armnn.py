"""Writes tests/armnn/23.08/ again. Its argument is tests/armnn/application, built against that release."""

import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

from armnn_trials import RECORD
from tflite_transformer import ENCODERS


def application(*arguments):
    return subprocess.run([sys.argv[1], "CpuRef", *arguments], check=True, stdout=subprocess.PIPE).stdout


def save(path, content):
    path.write_bytes(lzma.compress(content, preset=9 | lzma.PRESET_EXTREME))


if __name__ == "__main__":
    save(RECORD, application("layers"))
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "model.tflite"), Path(folder, "model.armnn")
        for name, make in ENCODERS.items():
            source.write_bytes(make()[0])
            application("convert", source, target)
            save(RECORD.with_name(f"clip-{name}.armnn.xz"), target.read_bytes())
