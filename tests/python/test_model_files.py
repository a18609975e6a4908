"""A loaded model, its copies and its pickles, when the files that it came from change."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import marquet
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx_models import i64, model, node
from small_models import ADD_ONE, model_bytes

ROWS = {"rows": i64(0, 4999)}


def save_table(path, value, rows=5000, external=False):
    """Gather reads its table where the file's bytes lie."""
    proto = model([node("Gather", "table rows", "y")], ROWS, "y", {"table": np.full((rows, 16), value, "f")})
    data = path.with_suffix(".data")
    if external:
        data.write_bytes(b"")
    onnx.save(proto, path, save_as_external_data=external, location=data.name)
    return path


def value_of(loaded):
    (value,) = np.unique(loaded.run(ROWS)["y"])
    return value


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("rows", [5000, 100])
def test_writing_over_the_files_changes_neither_a_model_nor_its_copies(tmp_path, external, rows):
    path = save_table(tmp_path / "model.onnx", 1, external=external)
    loaded = marquet.load(path)
    save_table(path, 2, rows, external)
    for one in (loaded, copy.copy(loaded), copy.deepcopy([loaded])[0]):
        assert value_of(one) == 1
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_emptying_a_tflite_file_does_not_change_its_model_and_copies_have_their_own_state(corpus, tmp_path):
    content = (corpus / "tflite/mnist_lstm_f32.tflite").read_bytes()
    (tmp_path / "lstm.tflite").write_bytes(content)
    loaded, untouched = marquet.load(tmp_path / "lstm.tflite"), marquet.load(content)
    (tmp_path / "lstm.tflite").write_bytes(b"")
    inputs = {loaded.inputs[0].name: np.random.default_rng(0).random((1, 28, 28), np.float32)}

    def step(one):
        return one.run(inputs)[loaded.outputs[0].name].tolist()

    first, second = step(untouched), step(untouched)
    assert first != second
    assert [step(loaded), step(copy.copy(loaded)), step(loaded)] == [first, first, second]


@pytest.mark.parametrize("external", [False, True])
def test_mapping_is_opt_in(tmp_path, external):
    loaded = marquet.load(save_table(tmp_path / "model.onnx", 1, external=external), map_weights=True)
    assert str(tmp_path / ("model.data" if external else "model.onnx")) in Path("/proc/self/maps").read_text()
    assert value_of(loaded) == value_of(pickle.loads(pickle.dumps(loaded))) == 1


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("pickled_first", [False, True])
def test_a_pickle_opens_only_on_the_same_content(tmp_path, external, pickled_first):
    path = save_table(tmp_path / "model.onnx", 1, external=external)
    loaded = marquet.load(path)
    pickled = pickle.dumps(loaded) if pickled_first else None
    save_table(path, 2, external=external)
    pickled = pickled or pickle.dumps(loaded)
    with pytest.raises(marquet.InvalidModel, match="model.onnx: .* has changed since"):
        pickle.loads(pickled)
    save_table(path, 1, external=external)
    assert value_of(pickle.loads(pickled)) == 1


def test_a_pickle_of_the_first_release_opens(tmp_path, monkeypatch):
    pickled = (
        b"cmarquet._model\n_reload\n(Vmodel.onnx\nccopy_reg\n_reconstructor\n(cmarquet._options\nOptions\n"
        b"c__builtin__\nobject\nNtR(dVbackends\n(lVreference\nasVthreads\nNsVprecision\nVf32\nsVplacement\n"
        b"Vpreference\nsVpin\n(dsVplugins\n(lsVzero_copy\nVprefer\nsVsignature\nNsVbackend_options\n(ds"
        b"Vlimits\n(dsbtR."
    )
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(model_bytes(ADD_ONE))
    loaded = pickle.loads(pickled)
    assert_array_equal(loaded.run({"x": [[1, 2, 3]]})["y"], [[2, 3, 4]])
    assert loaded.explain()["nodes"][0]["backend"] == "reference"


# Changes the file named by VICTIM once, just after its first large read.
MEDDLER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pread(int from, void* to, size_t size, off_t offset) {
  static int done;
  const ssize_t count = syscall(SYS_pread64, from, to, size, offset);
  struct stat read, victim;
  if (done || size < 100000 || fstat(from, &read) || stat(getenv("VICTIM"), &victim)) return count;
  if (read.st_ino != victim.st_ino) return count;
  done = 1;
  const int file = open(getenv("VICTIM"), O_WRONLY);
  const char* how = getenv("HOW");
  if (!strcmp(how, "cut")) ftruncate(file, 150000);
  else pwrite(file, "changed!", 8, strcmp(how, "write_ahead") ? 9000 : 300000);
  if (!strcmp(how, "time_set_back")) futimens(file, (struct timespec[]){read.st_atim, read.st_mtim});
  return count;
}
"""


@pytest.mark.parametrize("victim", ["model.onnx", "model.data"])
@pytest.mark.parametrize("how", ["cut", "write", "write_ahead", "time_set_back"])
def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, victim, how):
    subprocess.run(
        ["cc", "-xc", "-shared", "-fPIC", "-", "-o", tmp_path / "meddler.so"],
        input=MEDDLER,
        text=True,
        check=True,
    )
    path = save_table(tmp_path / "model.onnx", 1, external=victim == "model.data")
    os.utime(tmp_path / victim, (0, 0))
    settings = {"LD_PRELOAD": str(tmp_path / "meddler.so"), "VICTIM": str(tmp_path / victim), "HOW": how}
    command = [sys.executable, "-c", f"import marquet; marquet.load({str(path)!r})"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"{victim}: the file changed while it was being read" in done.stderr


def test_a_large_file_is_refused_before_it_is_read(tmp_path):
    path = save_table(tmp_path / "model.onnx", 1, external=True)
    os.truncate(tmp_path / "model.data", 1 << 36)
    with pytest.raises(marquet.LimitExceeded, match="model.data: .*memory_bytes"):
        marquet.load(path)
    assert value_of(marquet.load(path, map_weights=True)) == 1
    path.write_bytes(b"GGUF")
    os.truncate(path, 1 << 36)
    with pytest.raises(marquet.InvalidModel, match="a GGUF file"):
        marquet.load(path)
