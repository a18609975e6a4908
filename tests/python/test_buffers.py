"""Descriptors and buffers, on the device of plugins/card.c."""

import ctypes
import fcntl
import gc
import itertools
import json
import os
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import marquet
import numpy as np
import pytest
from small_models import model_bytes
from test_plugins import compile_library

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
IMAGE = np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4)
NEGATE = "g (float[N, 3] x) => (float[N, 3] y) { [negate] y = Neg(x) }"
NEGATE_IMAGE = "g (float[1, 3, 2, 4] x) => (float[1, 3, 2, 4] y) { y = Neg(x) }"
ABSOLUTE = "g (float[N, 3] x) => (float[N, 3] y) { [absolute] y = Abs(x) }"
COUNTERS = ["alive", "imports", "transfers", "refreshes", "lowerings", "broken_rules", "is_dead", "meeting"]


class Card:
    def __init__(self, file):
        vars(self).update(file=file, library=ctypes.CDLL(file))

    def load(self, graph=NEGATE, zero_copy="prefer", **options):
        return marquet.load(
            model_bytes(graph),
            plugins=[self.file],
            backends=["card", "cpu"],
            zero_copy=zero_copy,
            backend_options={"card": options},
        )

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.library, name).value

    def __setattr__(self, name, value):
        ctypes.c_int.in_dll(self.library, name).value = value


@pytest.fixture(scope="module")
def card_file(tmp_path_factory):
    return compile_library(
        Path(__file__).parent / "plugins/card.c", tmp_path_factory.mktemp("card") / "card.so"
    )


@pytest.fixture
def card(card_file):
    card = Card(card_file)
    gc.collect()
    for name in COUNTERS:
        setattr(card, name, 0)
    yield card
    gc.collect()
    assert (card.broken_rules, card.alive) == (0, 0)


@pytest.fixture
def memfd():
    """Makes descriptors, each with the same file opened again under `flags` if those are given."""
    opened = []

    def make(values=X, flags=None):
        opened.append(os.memfd_create("frames", os.MFD_ALLOW_SEALING))
        os.write(opened[-1], values.tobytes())
        if flags is None:
            return opened[-1]
        opened.append(os.open(f"/proc/self/fd/{opened[-1]}", flags))
        return opened[-2:]

    yield make
    for descriptor in opened:
        os.close(descriptor)


def mapped(memfd, values):
    return marquet.from_descriptor(memfd(values), values.dtype, values.shape)


def filled(model, name, values):
    buffer = model.allocate(name, values.shape)
    buffer.write(values)
    return buffer


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


@pytest.mark.parametrize("traits", ["", "shadows"])
@pytest.mark.parametrize("takes", ["descriptors", "pointers"])
def test_all_frames_of_a_descriptor_share_one_import(card, memfd, takes, traits):
    model = card.load(takes=takes, traits=traits, zero_copy="require")
    frames, results = (mapped(memfd, np.zeros((100, 2, 3), np.float32)) for _ in range(2))
    card.imports = 0
    for turn in range(2):
        for index in range(100):
            frames[index] = X + index + turn
            model.run({"x": frames[index]}, out={"y": results[index]})
        same(results, -frames)
    assert (card.imports, card.transfers) == (2, 0)


@pytest.mark.parametrize(("traits", "imports"), [("", 1), ("shadows", 2)])
def test_a_descriptor_is_read_and_written_in_turn(card, memfd, traits, imports):
    model = card.load(takes="descriptors", traits=traits)
    descriptor = memfd(np.zeros(2000, np.float32))
    pair = marquet.from_descriptor(descriptor, np.float32, (2, 2, 3), 4096 + 20)
    for turn in range(4):
        pair[turn % 2] = X + turn
        model.run({"x": pair[turn % 2]}, out={"y": pair[1 - turn % 2]})
        same(pair[1 - turn % 2], -(X + turn))
    assert (card.imports, card.transfers) == (imports, 0)


@pytest.mark.parametrize("takes", ["descriptors", "pointers"])
def test_a_read_only_descriptor_may_change_between_runs(card, memfd, takes):
    model = card.load(takes=takes, traits="shadows", zero_copy="require")
    writer, reader = memfd(np.zeros((2, 2, 3), np.float32), os.O_RDONLY)
    frames = marquet.from_descriptor(reader, np.float32, (2, 2, 3))
    y = mapped(memfd, X)
    for turn in range(3):
        os.pwrite(writer, (X + turn).tobytes(), X.nbytes)
        same(model.run({"x": frames[1]}, out={"y": y})["y"], -(X + turn))


def test_a_sealed_descriptor_is_imported_once(card, memfd):
    descriptor = memfd()
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    model, x = card.load(takes="descriptors"), marquet.from_descriptor(descriptor, np.float32, X.shape)
    for _ in range(3):
        same(model.run({"x": x})["y"], -X)
    assert card.imports == 1


def test_an_import_ends_with_its_tensor_or_its_model(card, memfd):
    model, x = card.load(takes="descriptors"), mapped(memfd, X)
    model.run({"x": x})
    with_one = card.alive
    model.run({"x": mapped(memfd, X)})
    assert (card.imports, card.alive) == (2, with_one)
    del model
    assert card.alive == 0
    same(card.load(takes="descriptors").run({"x": x})["y"], -X)


def test_threads_that_read_one_frame_share_its_import_and_its_refresh(card, memfd):
    model, x = card.load(takes="descriptors", traits="shadows"), mapped(memfd, X)
    with ThreadPoolExecutor(4) as pool:
        for turn in range(1, 4):
            x[...] = X * turn
            card.meeting = 4
            for result in pool.map(lambda _: model.run({"x": x})["y"], range(4)):
                same(result, -X * turn)
            assert (card.imports, card.refreshes) == (1, turn)


def test_a_refused_descriptor_is_copied_and_not_offered_again(card, memfd):
    model = card.load(takes="descriptors", traits="refuses")
    x, y = mapped(memfd, X), mapped(memfd, X)
    card.imports = 0
    for turn in range(3):
        x += 1
        same(model.run({"x": x}, out={"y": y})["y"], -x)
        assert (card.imports, card.transfers) == (2, 2 * turn + 2)
    strict = card.load(takes="descriptors", traits="refuses", zero_copy="require")
    for _ in range(2):
        with pytest.raises(
            marquet.InvalidInput, match=r"buffer for \"x\" can't be imported.*can't be pinned"
        ):
            strict.run({"x": x}, out={"y": y})


def test_a_refused_array_is_copied(card):
    pages = np.zeros(2048, np.float32)
    x = pages[-pages.ctypes.data % 4096 // 4 :][:6].reshape(2, 3)
    x[...] = X
    same(card.load(takes="pointers", traits="refuses").run({"x": x})["y"], -X)
    assert card.imports > 0
    assert card.transfers == 2


def test_a_descriptor_that_the_cpu_cant_map_serves_a_device(card, memfd):
    frames = np.stack([X, 2 * X, 0 * X])
    plain, hidden = memfd(frames, os.O_WRONLY)
    buffer = marquet.from_descriptor(hidden, np.float32, frames.shape)
    assert isinstance(buffer, marquet.Buffer)
    assert buffer.memory == "descriptor"
    card.load(takes="descriptors").run({"x": buffer[1]}, out={"y": buffer[2]})
    assert os.pread(plain, X.nbytes, 2 * X.nbytes) == (-2 * X).tobytes()
    assert (card.imports, card.transfers) == (1, 0)
    with pytest.raises(marquet.InvalidInput, match="can't map"):
        np.asarray(buffer)


@pytest.mark.parametrize(
    ("graph", "options", "cause"),
    [
        (ABSOLUTE, {"takes": "descriptors"}, 'Abs "absolute" uses it in host memory'),
        (NEGATE, {"takes": "pointers"}, "it must be copied"),
        (NEGATE, {"takes": "descriptors", "traits": "refuses"}, "it must be copied: .*refused"),
        ("g (float[2, 3] x) => (float[2, 3] y) { y = Identity(x) }", {}, ".*cop"),
        ("g (float[2, 3] x) => (float[N, 3] y) { y = Unique<axis = 0>(x) }", {}, "the host must copy it"),
    ],
)
def test_the_host_cant_use_a_descriptor_that_it_cant_map(card, memfd, graph, options, cause):
    buffer = marquet.from_descriptor(memfd(X, os.O_WRONLY)[1], np.float32, X.shape)
    model = card.load(graph, **options)
    with pytest.raises(marquet.InvalidInput, match=f'input "x": the CPU can\'t map.*but {cause}'):
        model.run({"x": buffer})
    with pytest.raises(marquet.InvalidInput, match=f'output "y": the CPU can\'t map.*but {cause}'):
        model.run({"x": X}, out={"y": buffer})


def test_two_descriptors_of_one_file_overlap(memfd):
    descriptor = memfd(np.arange(9, dtype=np.float32))
    x, y = (marquet.from_descriptor(descriptor, np.float32, (2, 3), offset) for offset in (0, 12))
    with pytest.raises(marquet.InvalidInput, match="overlaps"):
        marquet.load(model_bytes(NEGATE), zero_copy="require").run({"x": x}, out={"y": y})


def test_explain_is_told_which_buffers_are_descriptors(card):
    model = card.load(takes="descriptors")
    for descriptors in [[], ["x"], ["y"], ["x", "y"]]:
        rows = model.explain({"x": X.shape}, descriptors=descriptors)["buffers"]
        assert {row["tensor"]: row["strategy"] for row in rows} == {
            name: "import" if name in descriptors else "copy" for name in "xy"
        }
    with pytest.raises(marquet.InvalidInput, match='no input or output "z"'):
        model.explain(descriptors=["z"])


@pytest.mark.parametrize(
    ("options", "memory"),
    [
        ({"device": "0"}, "card"),
        ({"device": "0", "traits": "channels_last"}, "card"),
        ({"device": "0", "traits": "channels_last padded"}, "card"),
        ({"device": "0", "traits": "channels_last aligned"}, "card"),
        ({"takes": "pointers", "gives": "pointers"}, "card"),
        ({"takes": "descriptors", "traits": "channels_last"}, "descriptor"),
        ({"takes": "descriptors", "traits": "shadows"}, "descriptor"),
        ({"takes": "descriptors pointers", "traits": "shadows channels_last aligned padded"}, "descriptor"),
        ({"takes": "pointers", "gives": "pointers", "traits": "channels_last aligned padded"}, "card"),
        ({"takes": "pointers", "gives": "pointers", "traits": "shadows"}, "host"),
    ],
)
def test_chained_models_stay_on_the_device(card, options, memory):
    first, second = (card.load(NEGATE_IMAGE, **options) for _ in range(2))
    x, y = first.allocate("x"), second.allocate("y")
    assert (x.memory, x.shape, x.dtype) == (memory, IMAGE.shape, np.float32)
    for turn, between in enumerate([first.allocate("y"), second.allocate("x")] * 2):
        x.write(IMAGE + turn)
        card.transfers = 0
        card.imports *= turn < 2
        assert first.run({"x": x}, out={"y": between})["y"] is between
        second.run({"x": between}, out={"y": y})
        assert card.transfers == 0
        assert turn < 2 or card.imports == 0
        same(between, -(IMAGE + turn))
        same(y, IMAGE + turn)
    assert card.lowerings == 2


def test_submitted_runs_and_copies_take_a_buffer_in_turn(card):
    first, second = (card.load(device="0") for _ in range(2))
    x, between = (first.allocate(name, X.shape) for name in "xy")
    futures = []
    for turn in range(20):
        x.write(X + turn)
        first.submit({"x": x}, out={"y": between})
        futures.append(second.submit({"x": between}))
        same(between, -(X + turn))
    for turn, future in enumerate(futures):
        same(future.result()["y"], X + turn)
    del first, second, x, between, futures, future
    wait_until(lambda: card.alive == 0)


def test_any_models_buffer_serves_any_other(card):
    models = [
        marquet.load(model_bytes(NEGATE_IMAGE)),
        card.load(NEGATE_IMAGE),
        card.load(NEGATE_IMAGE),
        card.load(NEGATE_IMAGE, device="0", traits="channels_last aligned"),
        card.load(NEGATE_IMAGE, device="0"),
        card.load(NEGATE_IMAGE, device="1", traits="padded"),
        card.load(NEGATE_IMAGE, takes="pointers", gives="pointers", traits="shadows"),
        card.load(NEGATE_IMAGE, takes="pointers", gives="pointers"),
        card.load(NEGATE_IMAGE, takes="descriptors", traits="channels_last"),
        card.load(NEGATE_IMAGE, takes="descriptors", traits="refuses"),
    ]
    for turn, (owner, user) in enumerate(itertools.product(models, repeat=2)):
        x, y = filled(owner, "x", IMAGE + turn), owner.allocate("y")
        same(user.run({"x": x}, out={"y": y})["y"], -(IMAGE + turn))
        same(user.run({"x": y})["y"], IMAGE + turn)
        same(user.run({"x": x}, out={"y": x})["y"], -(IMAGE + turn))


def test_a_copy_of_another_devices_buffer_breaks_zero_copy(card):
    x = filled(card.load(device="0"), "x", X)
    model = card.load(device="1", takes="pointers", zero_copy="require")
    with pytest.raises(marquet.InvalidInput, match='the buffer for "x" must be copied'):
        model.run({"x": x})


@pytest.mark.parametrize("options", [{"device": "0"}, {"device": "1"}])
def test_the_hosts_nodes_read_and_write_a_devices_buffer(card, options):
    owner = card.load(
        "g (int64[N] s, float[N, 3] x) => (float[N, 3] y, int64[N] t) { y = Neg(x) t = Abs(s) }", device="0"
    )
    x, y = filled(owner, "x", X), owner.allocate("y", (2, 3))
    assert (x.memory, owner.allocate("s", (2,)).memory) == ("card", "host")
    for body, expected in [
        ("y = Unique<axis = 0>(x)", X),
        ("y = Identity(x)", X),
        ("n = Neg(x) y = Mul(n, x)", -X * X),
    ]:
        model = card.load(f"g (float[2, 3] x) => (float[N, 3] y) {{ {body} }}", **options)
        same(model.run({"x": x}, out={"y": y})["y"], expected)
    scales = filled(
        card.load("g (float[2] x) => (float[2] y) { y = Neg(x) }", device="0"), "x", np.float32([1, 2])
    )
    model = card.load("g (float[2, 3] x, float[2] s) => (float[M, N] y) { y = Resize(x, , s) }", **options)
    same(model.run({"x": x, "s": scales})["y"], X.repeat(2, axis=1))


def test_parts_of_a_buffer_are_used_in_place_and_checked_for_overlap(card):
    model = card.load(device="0")
    values = np.arange(18, dtype=np.float32).reshape(6, 3)
    buffer = filled(model, "x", values)
    card.transfers = 0
    model.run({"x": buffer[1:3]}, out={"y": buffer[4:]})
    assert card.transfers == 0
    values[4:] = -values[1:3]
    same(buffer, values)
    for source, target in [(np.s_[:3], np.s_[1:4]), (np.s_[::2], np.s_[1::2]), (np.s_[3:], np.s_[::2])]:
        model.run({"x": buffer[source]}, out={"y": buffer[target]})
        values[target] = -values[source]
        same(buffer, values)
    buffer[1:].write(buffer[:-1])
    same(buffer[-1, 1:], values[-2, 1:])
    both = card.load(
        "g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) { y = Neg(x) z = Neg(y) }", device="0"
    )
    with pytest.raises(marquet.InvalidInput, match="overlaps another output's"):
        both.run({"x": X}, out={"y": buffer[:2], "z": buffer[1:3]})
    both.run({"x": X}, out={"y": buffer[:2], "z": model.allocate("y", (2, 3))})


def test_a_buffer_outlasts_its_model_and_reports_a_lost_device(card):
    x = filled(card.load(device="0"), "x", X)
    model = card.load(device="0")
    same(model.run({"x": x})["y"], -X)
    card.is_dead = 1
    for use in [lambda: model.run({"x": x}), lambda: np.asarray(x), lambda: x.write(X)]:
        with pytest.raises(marquet.BackendError, match="fell off the bus"):
            use()
    same(model.run({"x": filled(model, "x", X)})["y"], -X)
    card.is_dead = 0
    same(model.run({"x": x})["y"], -X)


def test_bad_requests_for_buffers_are_named(card):
    model = card.load(device="0")
    buffer = model.allocate("x", [2, 3])
    buffer.write(X.tolist())
    same(buffer, X)
    same(model.run({"x": model.allocate("x", (0, 3))})["y"], X[:0])
    for call, message in [
        (lambda: model.allocate("z"), 'no input or output "z"'),
        (lambda: model.allocate("x"), '"x" is open'),
        (lambda: model.allocate("y"), '"y" is open'),
        (lambda: model.allocate("y", (2, 4)), '"y" has shape'),
        (lambda: model.allocate("x", (-1, 3)), "negative"),
        (lambda: buffer.write(X.T), "can't be copied"),
        (lambda: buffer.write(X.astype(np.float64)), "can't be copied"),
        (lambda: buffer.write(None), "type"),
        (lambda: buffer[::-1], "negative"),
        (lambda: model.run({"x": X[:1]}, out={"y": buffer}), 'the buffer for output "y"'),
    ]:
        with pytest.raises(marquet.InvalidInput, match=message):
            call()
    with pytest.raises(marquet.LimitExceeded, match='"x"'):
        model.allocate("x", (1 << 50, 3))
    with pytest.raises(IndexError):
        buffer[2]
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(buffer)


def test_an_array_lives_until_the_device_of_an_abandoned_run_is_done(card):
    model, x = card.load(), X.copy()
    model.run({"x": x})
    freed = threading.Event()
    weakref.finalize(x, freed.set)
    card.meeting = 2
    with pytest.raises(marquet.Cancelled):
        model.run({"x": x}, timeout=0.2)
    del x
    assert card.meeting == 2 or not freed.is_set()
    card.meeting = 0
    same(model.run({"x": X})["y"], -X)
    del model
    wait_until(lambda: freed.is_set() and card.alive == 0)


def test_the_program_explains_descriptors(card, cli):
    (cli.folder / "negate.onnx").write_bytes(model_bytes(NEGATE))
    flags = [
        "--plugin",
        card.file,
        "--backends",
        "card",
        "--backend-option",
        "card.takes=descriptors",
        "--descriptor",
        "x",
    ]
    rows = json.loads(cli("explain", "negate.onnx", "--json", *flags).stdout)["buffers"]
    assert {row["tensor"]: row["strategy"] for row in rows} == {"x": "import", "y": "copy"}
