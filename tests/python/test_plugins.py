"""The plugin interface and loader, the sample plugin, the conformance suite and the guide."""

import ctypes
import gc
import itertools
import os
import re
import shutil
import subprocess
from pathlib import Path

import language_models
import marquet
import numpy as np
import pytest
from small_models import CHAIN, model_bytes

ROOT = Path(__file__).parents[2]
PROBE = Path(__file__).parent / "plugins/probe.c"
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
NEGATE = "g (float[N, 3] x) => (float[N, 3] y) { [negate] y = Neg(x) }"
SCALE = """g (float[N, 3] x) => (float[N, 3] y) {
    three = Constant<value_float = 3.0>()
    [negate] n = Neg(x)
    [triple] y = Mul(n, three)
}"""
BETWEEN = "g (float[N, 3] x) => (float[N, 3] y) { a = Relu(x) [negate] n = Neg(a) y = Exp(n) }"
REPEAT = "g (float[N] x) => (float[M] y) { n = Neg(x) [again] y = custom.Repeat<times = 3>(n) }"


def compile_library(source, library, *flags):
    library.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{ROOT}/include", *flags, source, "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def probe_file(tmp_path_factory):
    return compile_library(PROBE, tmp_path_factory.mktemp("probe") / "probe.so")


class Probe:
    def __init__(self, file):
        self.file = file
        self.library = ctypes.CDLL(file)

    def load(self, graph, backends=("probe", "cpu"), load=None, **options):
        source = model_bytes(graph) if isinstance(graph, str) else graph
        return marquet.load(
            source, plugins=[self.file], backends=backends, backend_options={"probe": options}, **load or {}
        )

    def counter(self, name):
        return ctypes.c_int.in_dll(self.library, name)

    @property
    def seen(self):
        return (ctypes.c_char * 1024).in_dll(self.library, "seen").value.decode()


@pytest.fixture
def probe(probe_file):
    """Also checks that the host ends all that the plugin has made."""
    probe = Probe(probe_file)
    for name in [
        "alive",
        "packings",
        "waits",
        "imports",
        "handovers",
        "device_copies",
        "most_queued",
        "runs",
    ]:
        probe.counter(name).value = 0
    yield probe
    gc.collect()
    assert probe.counter("alive").value == 0


def rows(model, field, shapes=None):
    return [node[field] for node in model.explain(shapes)["nodes"]]


def test_the_header_stands_alone_and_beside_the_c_api(tmp_path):
    (tmp_path / "marquet").mkdir()
    shutil.copy(ROOT / "include/marquet/backend.h", tmp_path / "marquet")
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", "-"]
    alone = "#include <marquet/backend.h>\n"
    for compiler in [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]]:
        subprocess.run([*compiler, f"-I{tmp_path}", *strict], input=alone, text=True, check=True)
        both = alone + "#include <marquet/marquet.h>\n"
        subprocess.run([*compiler, f"-I{ROOT}/include", *strict], input=both, text=True, check=True)


def test_sample_runs_add_alone_in_its_own_memory():
    model = marquet.load(model_bytes(CHAIN), backends=["sample", "cpu"])
    assert model.run({"x": np.float32([[1, -2], [3, -4]])})["y"].tolist() == [[1, 0], [3, 0]]
    report = model.explain()
    assert rows(model, "backend") == ["cpu", "cpu", "sample"]
    assert report["nodes"][0]["refusals"] == [{"backend": "sample", "reason": "only Add is supported"}]
    assert [(edge["strategy"], edge["bytes"]) for edge in report["edges"]] == [("copy", 16)]
    assert "sample" in {block["kind"] for block in report["memory"]}


def test_samples_manager_keeps_to_its_capacity():
    def run(**options):
        model = marquet.load(
            model_bytes(CHAIN), backends=["sample", "cpu"], backend_options={"sample": options}
        )
        return model.run({"x": np.ones((2, 2), np.float32)})["y"]

    assert run(capacity=4096).sum() == 4
    with pytest.raises(marquet.LimitExceeded, match="backend sample: .* capacity of 8"):
        run(capacity=8)
    with pytest.raises(marquet.InvalidInput, match='backend sample: there is no option "colour"'):
        run(colour="red")


@pytest.mark.parametrize("memory", [{}, {"memory": "own"}, {"memory": "shared"}])
@pytest.mark.parametrize("mode", ["plain", "whole", "split", "queue"])
def test_ways_to_lower(probe, mode, memory):
    model = probe.load(SCALE, mode=mode, load={"threads": 2}, **memory)
    for x in [X, X[:1]]:
        np.testing.assert_array_equal(model.run({"x": x})["y"], -3 * x)
    steps = [step for step in model.profile({"x": X}) if step["kernel"] == "probe_scale"]
    assert len(steps) == {"whole": 1, "split": 3}.get(mode, 2)
    if mode == "whole":
        assert probe.seen == "1 in, 1 out"
    else:
        assert probe.counter("packings").value == 1


def test_queued_work_is_waited_for_once(probe):
    np.testing.assert_array_equal(probe.load(SCALE, mode="queue").run({"x": X})["y"], -3 * X)
    assert (probe.counter("most_queued").value, probe.counter("waits").value) == (2, 1)


@pytest.mark.parametrize(
    "memory, strategy, reason",
    [
        ("shared", "import", ""),
        ("own", "copy", "exports nothing"),
        ("barred", "copy", "barred"),
        ("padded", "copy", "padding"),
    ],
)
def test_memory_capabilities_decide_edges(probe, memory, strategy, reason):
    model = probe.load(BETWEEN, memory=memory)
    np.testing.assert_allclose(model.run({"x": X})["y"], np.exp(-np.maximum(X, 0)), rtol=1e-6)
    edges = model.explain()["edges"]
    assert [edge["strategy"] for edge in edges] == [strategy] * 2
    assert all(reason in edge["reason"] for edge in edges)
    assert probe.counter("handovers").value == (2 if memory == "shared" else 0)


def test_a_failed_node_is_placed_again_for_that_shape(probe):
    model = probe.load(NEGATE, mode="small")
    assert rows(model, "backend", {"x": (1, 3)}) == ["probe"]
    assert rows(model, "refusals", {"x": (2, 3)}) == [
        [{"backend": "probe", "reason": "more than 4 elements"}]
    ]
    np.testing.assert_array_equal(model.run({"x": X})["y"], -X)


@pytest.mark.parametrize("memory, backend", [({}, "probe"), ({"memory": "own"}, "cpu")])
def test_a_left_node_runs_on_the_reference_kernel_in_host_memory(probe, memory, backend):
    model = probe.load(NEGATE.replace("Neg", "Tanh"), **memory)
    assert rows(model, "backend") == [backend]
    np.testing.assert_allclose(model.run({"x": X})["y"], np.tanh(X), rtol=1e-6)


@pytest.mark.parametrize("step, copies", [(1, 0), (-1, 1)])
def test_windows_are_views_or_use_the_copy_kernel(probe, step, copies):
    graph = f"""g (float[6] x) => (float[?] y)
        <int64[1] start = {{3}}, int64[1] end = {{{3 + 2 * step}}},
         int64[1] axis = {{0}}, int64[1] step = {{{step}}}> {{
        n = Neg(x) s = Slice(n, start, end, axis, step) y = Neg(s)
    }}"""
    model = probe.load(graph, ["probe"], memory="own")
    np.testing.assert_array_equal(model.run({"x": X.ravel()})["y"], X.ravel()[3 : 3 + 2 * step : step])
    assert probe.counter("device_copies").value == copies


@pytest.mark.parametrize("mode, steps", [("plain", 2), ("fuse", 1)])
def test_a_custom_operator_with_its_shape_rule(probe, mode, steps):
    model = probe.load(REPEAT, mode=mode)
    for x in [np.float32([1, 2]), np.float32([5])]:
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.tile(-x, 3))
    assert len(model.profile({"x": x})) == steps
    assert probe.load(REPEAT.replace("[N]", "[2]"), ["cpu", "probe"]).outputs[0].shape == (6,)
    with pytest.raises(marquet.InvalidModel, match='"again".*times is 0'):
        probe.load(REPEAT.replace("= 3", "= 0"))
    with pytest.raises(marquet.Unsupported, match="Repeat"):
        probe.load(REPEAT, ["cpu"])


def test_what_a_plugin_sees(probe):
    probe.load(NEGATE, load={"threads": 3, "precision": "f16"})
    assert probe.seen == f"threads {min(3, len(os.sched_getaffinity(0)))} precision 2"
    probe.load("""g (float[1, 1, 8] x) => (float[1, 1, 4] y) {
        y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_LOWER">(x)
    }""")
    assert probe.seen == "MaxPool v1 pads 1,0 out 4 SAME_LOWER 2"
    builder = marquet.Builder()
    builder.output(
        "y", builder.op("Exp", [builder.input("x", np.int8, (2,), marquet.Quantization(0.25, -3))])
    )
    probe.load(builder)
    assert probe.seen == "Exp scale 0.25 zero -3"


def test_an_unavailable_backend_is_passed_over(probe):
    model = probe.load(NEGATE, fault="no_device")
    assert rows(model, "refusals") == [[{"backend": "probe", "reason": "no device was found"}]]
    np.testing.assert_array_equal(model.run({"x": X})["y"], -X)
    with pytest.raises(marquet.BackendError, match="probe: no device was found"):
        probe.load(NEGATE, ["probe"], fault="no_device")
    listed = marquet.backends(plugins=[probe.file], backend_options={"probe": {"fault": "no_device"}})
    assert ("probe", False, "no device was found") in [(b.name, b.available, b.reason) for b in listed]


def test_a_device_that_fails_is_given_up_by_every_context(probe):
    model = probe.load(BETWEEN, fault="lost", memory="own")
    first, second = model.context(), model.context()
    for context, backend in [(first, "probe"), (second, "probe"), (first, "cpu"), (second, "cpu")]:
        np.testing.assert_allclose(context.run({"x": X})["y"], np.exp(-np.maximum(X, 0)), rtol=1e-6)
        assert rows(model, "backend")[1] == backend
    assert probe.counter("runs").value == 3
    assert rows(model, "refusals")[1] == [
        {"backend": "probe", "reason": "it was given up after a failure: it is full"}
    ]


GROWING = """g (float[2] x, float[N] past) => (float[M] y, float[M] present) {
    new = Neg(x)  present = Concat<axis = 0>(past, new)  y = Neg(present)
}"""
PAIRS = np.arange(8, dtype=np.float32).reshape(4, 2)


def feed_pair(model, index):
    np.testing.assert_array_equal(model.run({"x": PAIRS[index]})["y"], PAIRS[: index + 1].ravel())


@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_state_comes_back_from_a_device_that_is_given_up(probe, runs_before):
    model = probe.load(GROWING, load={"carry": {"present": "past"}}, fault="lost", memory="own")
    probe.counter("runs").value = 2 - 2 * runs_before
    for index in range(4):
        feed_pair(model, index)
    assert set(rows(model, "backend")) == {"cpu"}


def test_a_state_that_cant_be_read_back_is_an_error_until_it_is_reset(probe):
    model = probe.load(GROWING, load={"carry": {"present": "past"}}, fault="lost", memory="own")
    first, second = model.context(), model.context()
    for context in (first, second):
        probe.counter("runs").value = 0
        feed_pair(context, 0)
    feed_pair(first, 1)
    for _ in range(2):
        probe.counter("calls_until_error").value = 1
        with pytest.raises(marquet.BackendError, match='state "past" .* must be reset: .*download broke'):
            feed_pair(second, 1)
    second.reset()
    feed_pair(second, 0)


def test_a_decoder_rewinds_caches_that_lie_on_a_device(probe):
    source = language_models.optimum_style()
    for node in source.graph.node:
        if node.output[0].startswith("present"):
            node.name = "append." + node.output[0]
    model = probe.load(
        source.SerializeToString(), ["cpu", "probe"], {"pin": {"append.*": "probe"}}, memory="own"
    )
    decoder, tokens = model.decoder(), []
    for fed, kept in (([5, 6, 7], 3), ([8], 2), ([9, 10], 0), ([11], 1)):
        tokens += fed
        expected = language_models.peer_logits(source, tokens, {})[-1]
        np.testing.assert_allclose(decoder.feed(fed), expected, atol=2e-4)
        decoder.rewind(kept)
        del tokens[kept:]


@pytest.mark.parametrize("backends, pin", [(["probe"], None), (["probe", "cpu"], {"negate": "probe"})])
def test_a_device_that_nothing_can_replace_is_tried_again(probe, backends, pin):
    model = probe.load(NEGATE, backends, {"pin": pin}, fault="lost")
    probe.counter("runs").value = 2
    with pytest.raises(marquet.LimitExceeded, match="backend probe: it is full"):
        model.run({"x": X})
    probe.counter("runs").value = 0
    np.testing.assert_array_equal(model.run({"x": X})["y"], -X)


BREACHES = {
    "no_lower": "needs supports and lower",
    "no_wait": "create_queue, wait and destroy_queue",
    "no_id": "has no id",
    "kind_alignment": "alignment 48",
    "no_download": "both upload and download",
    "no_import": "no import_buffer",
    "takes_add": "one of Marquet's own",
    "kind_padding": "negative",
    "null_buffer": "allocate .* gave NULL",
    "empty_export": "gave no pointer",
    "lower": "the compiler crashed",
    "idle": "neither lowered nor failed",
    "window": "is no window",
    "unwritten": 'no step writes "n"',
    "temporary": "17 axes",
    "stranger": "not one of this partition's",
    "order": "no permutation",
    "alignment": "alignment 24",
    "padding": "padding -4",
    "size": "an operand has size 0",
    "count": "-1 operands",
    "writes_input": 'writes "a"',
    "in_place": "in-place pair",
    "scratch": "-1 bytes of scratch",
    "no_name": "has no name",
    "no_node": "has no node",
    "no_run": "no run function",
    "run": '"negate": backend probe: the device is on fire',
    "wait": "the queue was lost",
    "packing": "not constant",
    "rule_silent": "leaves output 0 unset",
    "rule_index": "no output 1",
    "rule_dtype": "no element type 99",
    "rule_size": "size -7",
}


@pytest.mark.parametrize("fault", BREACHES)
def test_a_breach_is_an_error_that_names_the_backend(probe, fault):
    graph = REPEAT if fault.startswith("rule") else SCALE if fault == "packing" else BETWEEN
    with pytest.raises(marquet.BackendError, match=f"(?=.*backend probe).*{BREACHES[fault]}"):
        probe.load(graph, fault=fault, memory="shared").run({"x": X})


@pytest.mark.parametrize("mode", ["plain", "queue"])
@pytest.mark.parametrize("memory", ["", "own", "shared", "barred"])
def test_an_error_from_any_call_leaks_nothing_and_leaves_a_working_model(probe, mode, memory):
    graph = """g (float[N] x) => (float[M] y)
        <float three = {3.0}, int64[1] last = {-1}, int64[1] far = {-100}, int64[1] axis = {0}> {
        a = Relu(x) b = Neg(a) c = Slice(b, last, far, axis, last) d = Mul(c, three) e = Abs(d)
        y = custom.Repeat<times = 2>(e)
    }"""
    inputs, expected = {"x": X.ravel()}, [6, 3, 0, 0, 0, 0] * 2
    countdown = probe.counter("calls_until_error")
    broken = set()
    for point in itertools.count(1):
        countdown.value, model = point, None
        try:
            model = probe.load(graph, mode=mode, memory=memory)
            for _ in range(2):
                assert model.run(inputs)["y"].tolist() == expected, point
        except marquet.Error as error:
            # A backend that can't be created is passed over, and its operator with it.
            broken.add("create" if point == 1 else re.search(r"(\w+) broke", str(error))[1])
        left, countdown.value = countdown.value, 0
        if model is not None:
            assert model.run(inputs)["y"].tolist() == expected, point
        del model
        assert probe.counter("alive").value == 0, point
        if left > 0:
            break
    assert broken >= {"infer", "lower", "pack", "run"} | ({"allocate"} if memory else set())


@pytest.fixture(scope="module")
def misfits(tmp_path_factory, probe_file):
    """A folder with one good plugin, and for each other file the reason to skip it."""
    folder = tmp_path_factory.mktemp("misfits")
    shutil.copy(probe_file, folder / "a_good.so")
    shutil.copy(probe_file, folder / "again.so")
    compile_library(PROBE, folder / "future.so", "-DABI=2")
    compile_library(PROBE, folder / "silent.so", "-Dmarquet_plugin_entry=other")
    compile_library(PROBE, folder / "cpu.so", '-DNAME="cpu"')
    compile_library(PROBE, folder / "comma.so", '-DNAME="a,b"')
    (folder / "text.so").write_text("not a library\n" * 10)
    (folder / "notes.txt").write_text("not looked at")
    (folder / "link.so").symlink_to("a_good.so")
    (folder / "dangling.so").symlink_to("gone")
    os.mkfifo(folder / "pipe.so")
    return folder, {
        "again.so": "duplicate",
        "future.so": "built for version 2",
        "silent.so": "lacks the symbol marquet_plugin_entry",
        "cpu.so": "duplicate: a built-in backend",
        "comma.so": "its name must be",
        "text.so": "can't be loaded as a library",
        "dangling.so": "can't be read",
        "pipe.so": "not a regular file",
    }


@pytest.mark.parametrize("way", ["variable", "argument"])
def test_misfits_in_a_folder_are_skipped_with_their_reasons(misfits, cli, monkeypatch, way):
    folder, reasons = misfits
    if way == "variable":
        monkeypatch.setenv("MARQUET_PLUGIN_PATH", f":{folder}:")
    flags = ["--plugin", folder] if way == "argument" else []
    listed = cli.json("backends", *flags)
    assert {"cpu", "reference", "probe", "sample"} <= {row["name"] for row in listed if row["available"]}
    skipped = {Path(row["name"]).name: row["reason"] for row in listed if "/" in row["name"]}
    assert skipped.keys() == reasons.keys()
    assert all(reasons[name] in reason for name, reason in skipped.items())
    message = cli.error("explain", cli.model(NEGATE), "--backends", "future", *flags)
    assert "future.so was skipped: it was built for version 2" in message


def test_a_named_misfit_is_an_error(misfits):
    folder, reasons = misfits
    for name, reason in {**reasons, "missing.so": "No such file"}.items():
        with pytest.raises(marquet.BackendError, match=f"{name}.*{reason}"):
            marquet.load(model_bytes(NEGATE), plugins=[folder / "a_good.so", folder / name])


def test_no_plugin_is_opened_unasked(cli, tmp_path, monkeypatch):
    cli.write(
        "tell.c", '#include <stdio.h>\n__attribute__((constructor)) void tell(void) { fopen("opened", "w"); }'
    )
    compile_library(tmp_path / "tell.c", tmp_path / "tell.so")
    for value in ["", ":"]:
        monkeypatch.setenv("MARQUET_PLUGIN_PATH", value)
        cli("backends")
    monkeypatch.setenv("MARQUET_PLUGIN_PATH", str(tmp_path))
    cli("explain", cli.model(NEGATE), "--backends", "cpu,reference", "--plugin", ".")
    assert not (tmp_path / "opened").exists()
    cli("backends")
    assert (tmp_path / "opened").exists()


@pytest.mark.parametrize("backend", ["sample", "cpu"])
def test_the_check_passes(cli, backend):
    report = cli.json("backends", "--check", backend)
    passed = [case["name"] for case in report["cases"] if case["result"] == "passed"]
    assert "Add, both broadcast" in passed
    assert (report["refused"] == 0) == (backend == "cpu")


@pytest.mark.parametrize(
    "fault, setting", [("wrong_sign", "plain"), ("short", "plain"), ("strides", "plain"), ("run", "on fire")]
)
def test_the_check_fails_a_wrong_backend(cli, probe_file, fault, setting):
    def verdict(*flags):
        plugin = "--plugin", probe_file, "--check", "probe"
        (case,) = cli.json("backends", *plugin, "--case", "Neg", *flags, status=int(bool(flags)))["cases"]
        return case

    assert verdict()["result"] == "passed"
    wrong = verdict("--backend-option", f"probe.fault={fault}")
    assert wrong["result"] == "failed" and setting in wrong["reason"]


def test_the_check_fails_what_it_cannot_try(cli, probe_file, tmp_path):
    assert "no backend" in cli.error("backends", "--check", "nothing")
    flags = ["--plugin", probe_file, "--backend-option", "probe.fault=no_device"]
    assert "no device" in cli.error("backends", "--check", "probe", *flags)
    cli.write("idle.c", guide_block("c").replace('"Relu"', '"Nothing"'))
    compile_library(tmp_path / "idle.c", tmp_path / "idle.so")
    assert "refused every case" in cli.error("backends", "--plugin", "idle.so", "--check", "mine")


@pytest.mark.parametrize("memory", [{}, {"memory": "shared"}])
def test_a_plugin_is_lowered_once_for_a_shape(probe, memory):
    lowerings = probe.counter("lowerings")
    lowerings.value = 0
    model = probe.load(NEGATE, **memory)
    room = np.zeros(256, np.float32)
    for x in (
        room[:12].reshape(2, 6)[:, ::2],
        *(room[start : start + 6].reshape(2, 3) for start in range(17)),
    ):
        x[...] = X
        assert np.array_equal(model.run({"x": x})["y"], -X)
        model.run({"x": X}, out={"y": x})
        assert np.array_equal(x, -X)
    model.explain({"x": [2, 3]})
    model.profile({"x": X})
    assert lowerings.value == 1
    model.run({"x": X[:1]})
    assert lowerings.value == 2


def guide_block(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs/writing-a-backend.md").read_text(), re.S)[1]


@pytest.fixture
def prefix(tmp_path):
    """An installation's include folder, with the one header that a plugin needs."""
    (tmp_path / "prefix/include/marquet").mkdir(parents=True)
    shutil.copy(ROOT / "include/marquet/backend.h", tmp_path / "prefix/include/marquet")
    return tmp_path / "prefix"


def test_the_guide(cli, program, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFIX", str(prefix))
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    cli.write("mine.c", guide_block("c"))
    printed = subprocess.run(
        ["sh", "-ec", guide_block("sh")], check=True, capture_output=True, text=True
    ).stdout
    assert re.search(r"mine: [1-9]\d* passed, 0 failed", printed)
    cli.model(CHAIN)
    scope = {"marquet": marquet}
    exec(guide_block("python"), scope)
    assert rows(scope["model"], "backend") == ["cpu", "mine", "cpu"]


def test_sample_builds_outside_the_tree(cli, prefix, tmp_path):
    folder = shutil.copytree(ROOT / "plugins/sample", tmp_path / "copy")
    subprocess.run(
        ["cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"], cwd=folder, check=True
    )
    subprocess.run(["cmake", "--build", "build"], cwd=folder, check=True)
    flags = ["--plugin", folder / "build/sample.so"]
    cli("backends", "--check", "sample", *flags)
    assert any(str(folder) in row["reason"] for row in cli.json("backends", *flags))
