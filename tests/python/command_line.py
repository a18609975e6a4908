"""Runs the marquet program in a test's own folder."""

import io
import json
import os
import subprocess

import numpy as np
from small_models import model_bytes


def saved(save, *arguments, **named):
    """The bytes that `save` writes to a file."""
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def npy(values):
    return saved(np.save, values)


class CommandLine:
    def __init__(self, program, folder, environment=None):
        self.program = program
        self.folder = folder
        self.environment = environment or {}

    def __call__(self, *arguments, status=0, timeout=120):
        command = [self.program, *map(str, arguments)]
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *arguments, **settings):
        return json.loads(self(*arguments, "--json", **settings).stdout)

    def error(self, *arguments, status=1):
        return self(*arguments, status=status).stderr

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def model(self, graph):
        return self.write(
            "model.onnx", model_bytes(graph) if isinstance(graph, str) else graph.SerializeToString()
        )

    def result(self, *arguments):
        """The output y of a run of model.onnx."""
        self("run", "model.onnx", "-o", "out", *arguments)
        return np.load(self.folder / "out/y.npy")
