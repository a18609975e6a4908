"""Starts the builds of tests/armnn/application, and reads and compares what they print."""

import functools
import lzma
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import marquet
import numpy as np
import pytest

BUILD = Path(marquet.__file__).parents[2]
RECORD = Path(__file__).parents[1] / "armnn/23.08/trials.txt.xz"
DTYPES = {
    "Float32": np.float32,
    "Float16": np.float16,
    "QAsymmU8": np.uint8,
    "QAsymmS8": np.int8,
    "QSymmS8": np.int8,
    "QSymm16": np.int16,
    "Signed32": np.int32,
    "Signed64": np.int64,
    "Boolean": np.uint8,
}

needs_build = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="it needs a build tree")


@dataclass
class Result:
    description: tuple  # The type, the shape and the quantisation.
    values: np.ndarray


@dataclass
class File:
    content: bytes
    inputs: list  # The bytes of in0, in1, ...


@dataclass
class Printout:
    """By the trials' names. A further output's name ends in " output N"."""

    tensors: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    errors: dict = field(default_factory=dict)
    others: list = field(default_factory=list)


def parse(text):
    printout = Printout()
    for line in text.splitlines():
        kind, *fields = line.split("\t")
        if kind == "tensor":
            name, *description, digits = fields
            assert name not in printout.tensors
            values = np.frombuffer(bytes.fromhex(digits), DTYPES[description[0]])
            printout.tensors[name] = Result(tuple(description), values)
        elif kind == "file":
            content, *inputs = map(bytes.fromhex, fields[1:])
            printout.files[fields[0]] = File(content, inputs)
        elif kind == "error":
            printout.errors[fields[0]] = fields[1]
        else:
            printout.others.append(line)
    return printout


def launch(program, *arguments, folder=None, files=None, may_abort=False):
    lines = "".join(
        "\t".join(["file", name, file.content.hex(), *map(bytes.hex, file.inputs)]) + "\n"
        for name, file in (files or {}).items()
    )
    command = [program, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, input=lines, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 or (may_abort and done.returncode < 0), done.stderr
    return parse(done.stdout)


def here(backend, *arguments, **options):
    """Runs the application that is built against Marquet."""
    return launch(BUILD / "bin/armnn_application", backend, *arguments, **options)


def there(*arguments, **options):
    """Runs the one that is built against Arm NN. MARQUET_ARMNN_APPLICATION may name another build of it."""
    program = Path(os.environ.get("MARQUET_ARMNN_APPLICATION", BUILD / "bin/armnn_application_real"))
    if not program.exists():
        pytest.skip("Arm NN was not installed at build time: libarmnn-dev and libarmnntfliteparser-dev")
    return launch(program, "CpuRef", *arguments, **options)


def there_despite_aborts(files):
    """Arm NN's deserialiser aborts on some of its own files, which are then left out."""
    printout, names = Printout(), list(files)
    while names:
        part = there("files", files={name: files[name] for name in names}, may_abort=True)
        printout.tensors |= part.tensors
        printout.errors |= part.errors
        names = [name for name in names if name not in part.tensors and name not in part.errors][1:]
    return printout


@functools.cache
def trials(source):
    """All trials, as built by hand: by "Arm NN", in the "record" of 23.08, or here on a backend."""
    if source == "record":
        return parse(lzma.decompress(RECORD.read_bytes()).decode())
    return there("layers") if source == "Arm NN" else here(source, "layers")


def trial_of(tensor_name):
    head, _, index = tensor_name.rpartition(" output ")
    return head if head and index.isdigit() else tensor_name


def arrays_of(model, file):
    return {
        info.name: np.frombuffer(content, info.dtype).reshape(info.shape)
        for info, content in zip(model.inputs, file.inputs, strict=True)
    }


def load_and_run(files, backend):
    """What `marquet.load` makes of the files, in the application's terms."""
    names = {np.dtype(dtype): name for name, dtype in reversed(DTYPES.items())}
    names[np.dtype(bool)], names[np.dtype(np.uint8)] = "Boolean", "QAsymmU8"
    printout = Printout()
    for name, file in files.items():
        try:
            model = marquet.load(file.content, backends=[backend], threads=1)
            results = model.run(arrays_of(model, file))
        except marquet.Error as error:
            printout.errors[name] = str(error)
            continue
        for index, info in enumerate(model.outputs):
            array = results[f"out{index}"]
            description = (
                names[array.dtype],
                str(list(array.shape)).replace(" ", "") if array.ndim else "",
                f"{info.scale:g} {info.zero_point}" if info.scale else "",
            )
            values = array.ravel().view(DTYPES[description[0]])
            printout.tensors[name + (f" output {index}" if index else "")] = Result(description, values)
    return printout


def gaps(a, b):
    return np.where(a.values == b.values, 0, np.abs(a.values.astype(np.float64) - b.values))


def tolerance(result):
    """One step of a quantised tensor, and a few roundings of a float one."""
    if result.description[2]:
        return 1
    share = {"Float32": 1e-5, "Float16": 2e-3}.get(result.description[0], 0)
    return share * float(np.abs(result.values).max())


def disagreements(actual, expected):
    """How a printout falls short of the expected tensors, by their names."""
    faults = {}
    for name, wanted in expected.items():
        given = actual.tensors.get(name)
        if given is None:
            faults[name] = actual.errors.get(trial_of(name), "missing")
        elif given.description != wanted.description:
            faults[name] = f"{given.description}, not {wanted.description}"
        elif not gaps(given, wanted).max() <= tolerance(wanted):
            faults[name] = f"off by {gaps(given, wanted).max():g}"
    return faults
