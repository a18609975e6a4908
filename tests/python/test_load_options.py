"""Signatures, shapes, a bundle's member and labels, through pickles, the C API and the program."""

import copy
import ctypes
import pickle
import re
from pathlib import Path

import marquet
import pytest
from small_models import echo, model_bytes
from tflite_files import account, labelled, zipped

FIXED = model_bytes(echo("float", (1, 3)))
PETS = labelled([[("pets.txt", 2)]], {"pets.txt": b"cat\ndog\nemu\n"})
BUNDLE = zipped({"pets.tflite": PETS, "account.tflite": account()})


def test_pickles_and_copies_keep_shapes_the_member_and_the_signature():
    opened = marquet.load(FIXED, shapes={"x": (None, 3)})
    peek = marquet.load(BUNDLE, member="account.tflite", signature="add").signature("peek")
    for again in (copy.copy, lambda model: pickle.loads(pickle.dumps(copy.copy(model)))):
        assert again(opened).inputs[0].shape == (None, 3)
        assert again(peek).run({})["y"].tolist() == [10, 20]


def test_a_pickle_from_before_these_options_opens():
    rebuild, (recipe, options, fingerprint, _) = marquet.load(FIXED).__reduce__()
    del vars(options)["shapes"], vars(options)["member"]
    model = rebuild(recipe, pickle.loads(pickle.dumps(options)), fingerprint)
    assert model.inputs[0].shape == (1, 3)


@pytest.mark.parametrize("shapes", [(1, 3), {"x": 3}, {"x": (1.5, 3)}, {"x": (-2, 3)}, {"x": (2**63, 3)}])
def test_shapes_must_be_sizes(shapes):
    with pytest.raises(marquet.InvalidInput, match="shapes"):
        marquet.load(FIXED, shapes=shapes)


def test_the_c_api_has_members_labels_and_signatures():
    (path,) = set(re.findall(r"/\S*/libmarquet[-.]\S*", Path("/proc/self/maps").read_text()))
    c = ctypes.CDLL(path)
    c.marquet_model_label.restype = c.marquet_last_error.restype = ctypes.c_char_p
    options, model, other = (ctypes.c_void_p() for _ in range(3))
    size = ctypes.c_size_t
    assert c.marquet_options_create(ctypes.byref(options)) == 0

    def load(member):
        assert c.marquet_options_set(options, b"member", member) == 0
        assert c.marquet_model_load_bytes(BUNDLE, size(len(BUNDLE)), options, ctypes.byref(model)) == 0

    load(b"pets.tflite")
    assert [c.marquet_model_label_count(model, size(output)) for output in (0, 1)] == [3, 0]
    assert [c.marquet_model_label(model, size(0), size(index)) for index in (0, 2, 3)] == [
        b"cat",
        b"emu",
        None,
    ]
    c.marquet_model_free(model)
    load(b"account.tflite")
    assert c.marquet_model_signature(model, b"sum", ctypes.byref(other)) != 0
    assert b'no signature "sum"' in c.marquet_last_error()
    assert c.marquet_model_signature(model, b"peek", ctypes.byref(other)) == 0
    c.marquet_model_free(model)
    assert c.marquet_model_input_count(other) == 0
    c.marquet_model_free(other)
    c.marquet_options_free(options)


@pytest.mark.parametrize("shape", ["2x3", "x=?x3", "x=(None, 3)"])
def test_the_program_replaces_a_shape_that_the_file_fixes(cli, shape):
    cli.write("model.onnx", FIXED)
    rows = cli.write("x.csv", "1,2,3\n4,5,6\n")
    cli.error("run", "model.onnx", "-i", rows)
    assert cli.result("-i", rows, "--shape", shape).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert cli.json("compare", "model.onnx", "--shape", shape)["agree"]


def test_the_program_takes_a_member_and_its_labels(cli):
    run = "run", cli.write("x.task", BUNDLE), "--member", "pets.tflite", "-i", cli.write("x.txt", "3 -2 1")
    assert re.search(r"2\.0000 +#1 +dog\n.*emu\n.*cat", cli(*run).stdout)
    (output,) = cli.json(*run)["outputs"]
    assert (output["values"], output["top"][0][0]["label"]) == ([-3, 2, -1], "dog")
    own = cli.write("own.txt", "a\nb\nc\n")
    assert cli.json(*run, "--labels", own)["outputs"][0]["top"][0][0]["label"] == "b"


def test_the_program_names_outputs_that_number_classes(cli):
    model = cli.write("model.tflite", labelled([[("names.txt", 3)]], {"names.txt": b"cat\ndog\n"}))
    numbers, scores = cli.write("numbers.txt", "-1 0 -1"), cli.write("scores.txt", "-1 0 -0.5")
    assert cli.json("run", model, "-i", numbers)["outputs"][0]["labels"] == ["dog", "cat", "dog"]
    assert "labels" not in cli.json("run", model, "-i", scores)["outputs"][0]
