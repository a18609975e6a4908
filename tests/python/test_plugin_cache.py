"""Fingerprints of partitions, the cache of what backends compile, and packings in a device's memory."""

import ctypes
import gc
import os
import pickle
import stat
import subprocess
import sys
from pathlib import Path

import marquet
import numpy as np
import pytest
from small_models import model_bytes
from test_plugins import SCALE, compile_library

SOURCE = Path(__file__).parent / "plugins/compiling.c"
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
TRIPLE = "g (float[N, 3] x) => (float[N, 3] y) <float three = {3.0}> { y = Mul(x, three) }"
FIXED = SCALE.replace("N,", "2,")
COUNTERS = ["compilations", "hits", "rejects_entries", "allocations", "fills", "uploads", "fill_fails"]


class Plugin:
    def __init__(self, file):
        self.file = file
        self.library = ctypes.CDLL(file)
        for name in COUNTERS:
            self[name] = 0
        self["packed_bytes"], self["packed_kind"] = 4, 0

    def variable(self, name):
        return (ctypes.c_int64 if name.startswith("packed") else ctypes.c_int).in_dll(self.library, name)

    def __getitem__(self, name):
        return self.variable(name).value

    def __setitem__(self, name, value):
        self.variable(name).value = value

    def load(self, graph=FIXED, options=None, **load):
        source = model_bytes(graph) if isinstance(graph, str) else graph
        settings = {"compiling": options or {}}
        return marquet.load(
            source, plugins=[self.file], backends=["compiling"], backend_options=settings, **load
        )

    def compiles(self, *args, **load):
        """Whether a load had to compile. Either way, the model must work."""
        before = self["compilations"]
        np.testing.assert_array_equal(self.load(*args, **load).run({"x": X})["y"], -3 * X)
        return self["compilations"] > before

    def fingerprint(self, graph):
        self.load(graph, cache="")
        return (ctypes.c_char * 33).in_dll(self.library, "fingerprint").value.decode()


@pytest.fixture(scope="module")
def plugin_file(tmp_path_factory):
    return compile_library(SOURCE, tmp_path_factory.mktemp("compiling") / "compiling.so")


@pytest.fixture
def plugin(plugin_file):
    plugin = Plugin(plugin_file)
    yield plugin
    gc.collect()
    assert plugin["live_buffers"] == 0


def graph_text(op="Add", alpha=0.5, last=3, operands="a, w", shape="2, 3", dtype="float", outputs=""):
    return f"""g ({dtype}[{shape}] x) => ({dtype}[{shape}] y {outputs}) <{dtype}[3] w = {{1, 2, {last}}}> {{
        a = Elu<alpha = {alpha}>(x)
        b = {op}({operands})
        y = Sub(b, x)
    }}"""


def quantized(scale=0.5, zero_point=1, result_scale=0.25):
    builder = marquet.Builder()
    x = builder.input("x", "int8", (4,), marquet.Quantization(scale, zero_point))
    result = marquet.Quantization(result_scale, 0)
    builder.output("y", builder.op("Add", [x, x], dtype="int8", quantization=result))
    return builder


def test_a_fingerprint_covers_all_but_names(plugin):
    graphs = [
        graph_text(),
        graph_text(op="Div"),
        graph_text(op="Div", operands="w, a"),
        graph_text(alpha=0.25),
        graph_text(last=4),
        graph_text(shape="1, 2, 3"),
        graph_text(shape="5, 3"),
        graph_text(dtype="double"),
        graph_text(outputs=", float[2, 3] a"),
        graph_text(outputs=", float[2, 3] b"),
        graph_text().replace("Sub(b, x)", "Sub(b, a)"),
        quantized(),
        quantized(scale=0.75),
        quantized(zero_point=2),
        quantized(result_scale=0.125),
    ]
    fingerprints = [plugin.fingerprint(graph) for graph in graphs]
    assert len(set(fingerprints)) == len(graphs)
    assert all(len(bytes.fromhex(fingerprint)) == 16 for fingerprint in fingerprints)
    renamed = graph_text().replace("x", "image").replace("b = ", "[sum] c = ").replace("(b,", "(c,")
    assert plugin.fingerprint(renamed) == fingerprints[0]


def test_the_program_and_other_processes_share_entries(plugin, cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model_bytes(FIXED))
    command = ["explain", "model.onnx", "--plugin", plugin.file, "--backends", "compiling", "--cache", "kept"]
    processes = [subprocess.Popen([cli.program, *command], cwd=tmp_path) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(list((tmp_path / "kept").iterdir())) == 1
    assert not plugin.compiles(cache=tmp_path / "kept")


def test_entries_are_private_and_apart(plugin, tmp_path):
    folder = tmp_path / "new/cache"
    for load in [{}, {"precision": "f16"}, {"options": {"speed": "../../1"}}, {"options": {"speed": 2}}]:
        assert plugin.compiles(cache=folder, **load)
        assert not plugin.compiles(cache=folder, **load)
    rebuilt = Plugin(compile_library(SOURCE, tmp_path / "other/compiling.so", "-DPROGRAM_BYTES=64"))
    assert rebuilt.compiles(cache=folder)
    assert [stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]] == [0o700] + [
        0o600
    ] * 5


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty", "longer", "other", "pipe", "rejected"])
def test_a_bad_entry_is_made_again(plugin, tmp_path, damage):
    plugin.load(graph_text(), cache=tmp_path / "other")
    plugin.load(cache=tmp_path / "own")
    [other], [entry] = (tmp_path / "other").iterdir(), (tmp_path / "own").iterdir()
    good = entry.read_bytes()
    changed = {"flipped": good[:-1] + b"!", "cut": good[:-1], "empty": b"", "longer": good + b"0"}
    entry.write_bytes({**changed, "other": other.read_bytes()}.get(damage, good))
    if damage == "pipe":
        entry.unlink()
        os.mkfifo(entry)
    plugin["rejects_entries"] = damage == "rejected"
    assert plugin.compiles(cache=tmp_path / "own")
    assert entry.read_bytes() == good


def test_where_entries_go(plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default"))
    monkeypatch.chdir(tmp_path)
    for load in [{"cache": ""}, {"options": {"folder": ""}}]:
        assert plugin.compiles(**load) and plugin.compiles(**load)
    marquet.load(model_bytes(FIXED))
    assert not list(tmp_path.iterdir())
    plugin.load()
    plugin.load(options={"folder": "own"}, cache="unused")
    pickled = pickle.dumps(plugin.load(cache="named"))
    folders = [str(entry.parent.relative_to(tmp_path)) for entry in tmp_path.rglob("*.marquet-cache")]
    assert sorted(folders) == ["default/marquet", "named", "own"]
    monkeypatch.chdir(tmp_path / "own")
    pickle.loads(pickled)
    assert plugin["hits"] == 1


def test_a_cache_that_cant_be_written_fails_nothing(plugin, tmp_path):
    (tmp_path / "file").write_text("")
    assert plugin.compiles(cache=tmp_path / "file") and plugin.compiles(cache=tmp_path / "file/cache")
    script = f"""if True:
        import marquet, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        source, plugin = {model_bytes(FIXED)!r}, {str(plugin.file)!r}
        marquet.load(source, plugins=[plugin], backends=["compiling"], cache="small")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_entries_unused_for_longest_go_past_two_gibibytes(plugin, tmp_path):
    plugin.load(cache=tmp_path)
    [used] = tmp_path.iterdir()
    os.utime(used, (1, 1))
    older, newer = tmp_path / f"{'a' * 32}.marquet-cache.draft1", tmp_path / f"{'b' * 32}.marquet-cache"
    for time, path in enumerate([tmp_path / "not ours", older, newer], start=2):
        with path.open("wb") as file:
            file.truncate(3 << 29)
        os.utime(path, (time, time))
    assert not plugin.compiles(cache=tmp_path)
    plugin.load(graph_text(), cache=tmp_path)
    assert [path.exists() for path in [used, tmp_path / "not ours", older, newer]] == [
        True,
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("memory", ["host", "mapped", "copied"])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_packed_buffer_serves_all_shapes(plugin, memory, on_device):
    model = plugin.load(TRIPLE, {"memory": memory, "fills_on_device": on_device})
    for x in [X, X[:1], np.tile(X, (4, 1))]:
        np.testing.assert_array_equal(model.run({"x": x})["y"], 3 * x)
    assert plugin["hits"] + plugin["compilations"] == 3
    assert plugin["fills"] == 1
    assert plugin["uploads"] == (memory == "copied" and not on_device)


def test_a_packed_buffer_counts_against_the_memory_limit(plugin):
    plugin["packed_bytes"] = 1 << 20
    with pytest.raises(marquet.LimitExceeded, match="1048576 more bytes of packed weights"):
        plugin.load(TRIPLE, {"memory": "copied"}, limits={"memory_bytes": 1 << 19}).run({"x": X})
    assert plugin["allocations"] == 0


@pytest.mark.parametrize("memory", ["mapped", "copied"])
def test_a_packing_that_fails_is_tried_again(plugin, memory):
    model = plugin.load(TRIPLE, {"memory": memory})
    for name, cause in [("fill_fails", "the packer broke"), ("packed_kind", "memory kind 1, which it lacks")]:
        plugin[name] = 1
        with pytest.raises(marquet.BackendError, match=cause):
            model.run({"x": X})
        assert plugin["live_buffers"] == 0
        plugin[name] = 0
    np.testing.assert_array_equal(model.run({"x": X})["y"], 3 * X)
