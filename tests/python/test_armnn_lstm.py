"""Arm NN's LSTMs in files. tests/armnn/lstm_test.cpp holds them to their definitions."""

import functools
import struct

import marquet
import pytest
from armnn_trials import File, arrays_of, disagreements, here, load_and_run, needs_build, there
from flatbuffers.table import Table

pytestmark = needs_build


@functools.cache
def recurrent():
    return here("CpuAcc", "layers", "recurrent")


def test_armnn_reads_files_of_layers_that_lack_what_it_demands():
    """It reads an input gate's peephole and a projection's bias, whether the layer has them or not."""
    names = ["lstm 0", "lstm without a projection bias"]
    expected = {name: recurrent().tensors[name] for name in names}
    assert (
        disagreements(there("files", files={name: recurrent().files[name] for name in names}), expected) == {}
    )


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("lstm 31", "lstm_f32"), ("qlstm 0", "lstm_i8"), ("hybrid sequence lstm 1", "lstm_f32")],
)
def test_layers_get_the_tuned_kernels(name, kernel):
    file = recurrent().files[name]
    model = marquet.load(file.content)
    model.run(arrays_of(model, file))
    [chosen] = [node["kernel"] for node in model.explain()["nodes"] if node["op"] == "GeneralLSTM"]
    assert chosen.startswith(kernel)


def field(table, slot):
    return table.Pos + table.Offset(4 + 2 * slot)


def follow(table, place):
    return Table(table.Bytes, table.Indirect(place))


def test_a_sequence_with_the_single_output_slot_of_22_02():
    name = "sequence lstm 31"
    file = recurrent().files[name]
    content = bytearray(file.content)
    root = follow(Table(content, 0), 0)
    layers = root.Indirect(field(root, 0))
    lstm, output = (follow(root, layers + 4 + 4 * place) for place in (3, 4))
    lstm, output = (follow(root, field(follow(root, field(layer, 1)), 0)) for layer in (lstm, output))
    # The vector of output slots now starts at its last element.
    pointer = field(lstm, 4)
    slots = root.Indirect(pointer)
    assert struct.unpack_from("<I", content, slots) == (3,)
    struct.pack_into("<I", content, slots + 8, 1)
    struct.pack_into("<I", content, pointer, slots + 8 - pointer)
    connection = field(follow(root, root.Indirect(field(follow(root, field(output, 0)), 3)) + 4), 1)
    assert struct.unpack_from("<II", content, connection) == (3, 2)
    struct.pack_into("<I", content, connection + 4, 0)

    files = {name: File(bytes(content), file.inputs)}
    for printout in (load_and_run(files, "cpu"), here("CpuAcc", "files", files=files)):
        assert disagreements(printout, {name: recurrent().tensors[name]}) == {}
