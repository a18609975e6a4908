"""The opencl plugin, on whichever device it picks: PoCL, where scripts/test has installed it."""

import os
import subprocess
import sys
from pathlib import Path

import marquet
import numpy as np
import pytest
from command_line import CommandLine
from exact_functions import FUNCTIONS
from small_models import model_bytes

ROOT = Path(__file__).parents[2]
# Two steps, whose one program is the quickest to build.
SUMS = """g (int32[2000] x) => (int32[2000] y) {
    doubled = Add(x, x)
    y = Mul(doubled, x)
}"""
X = np.arange(2000, dtype=np.int32)


@pytest.fixture(scope="module", autouse=True)
def caches(tmp_path_factory):
    """Ours and the driver's start empty, and all of a run's workers share them."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "caches"))
        # PoCL would compile each program again for each size of work-group.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        yield


def build_driver(name, tmp_path_factory):
    library = tmp_path_factory.mktemp(name) / "driver.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", Path(__file__).parent / f"plugins/{name}.c", "-o", library], check=True
    )
    return library


@pytest.fixture(scope="module")
def driver_file(tmp_path_factory):
    return build_driver("driver", tmp_path_factory)


@pytest.fixture
def driver(program, driver_file, tmp_path):
    """Gives the program on a driver with the named quirk, in a folder that holds SUMS and its input."""

    def with_quirk(quirk=""):
        cli = CommandLine(program, tmp_path, {"LD_PRELOAD": str(driver_file), "DRIVER": quirk})
        cli.model(SUMS)
        np.save(tmp_path / "x.npy", X)
        return cli

    return with_quirk


def option_flags(**options):
    return [f"--backend-option=opencl.{name}={value}" for name, value in options.items()]


def run_sums(cli, backends="opencl", **options):
    """Checks the result, and returns what the driver told."""
    told = cli(
        "run", "model.onnx", "-i", "x.npy", "-o", "out", "--backends", backends, *option_flags(**options)
    )
    np.testing.assert_array_equal(np.load(cli.folder / "out/y.npy"), 2 * X * X)
    return told.stderr


def load(source, backends=("opencl",), load=None, **options):
    return marquet.load(source, backends=backends, backend_options={"opencl": options}, **load or {})


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_agrees(model, source, inputs, tolerance=1e-4):
    expected = marquet.load(source, backends=["reference"]).run(inputs)
    for name, result in model.run(inputs).items():
        np.testing.assert_allclose(
            result, expected[name], rtol=0, atol=tolerance * np.abs(expected[name]).max()
        )


def convolve(net, x, channels, filters, name=""):
    weights = net.constant(noise(filters, channels, 3, 3, seed=filters) / 8)
    return net.op("Conv", [x, weights], {"pads": [1, 1, 1, 1]}, name=name)


# Posing as a GPU brings in the kernels' GPU forms, and memory of the device's own.
@pytest.mark.parametrize("quirk", ["", "gpu"])
def test_the_check_passes(driver, quirk):
    # PoCL takes about 8 s to compile each of the GPU's products.
    report = driver(quirk).json("backends", "--check", "opencl", "--timeout", 120, timeout=1200)
    refused = {case["name"].partition(" (")[0] for case in report["cases"] if case["result"] != "passed"}
    assert refused == {
        "Add, float64",
        "ArgMax",
        "Clip, a computed bound",
        "MaxPool, with indices",
        "Pad, a value",
    }


@pytest.mark.parametrize("memory, strategy", [("auto", "import"), ("separate", "copy")])
def test_a_chain_that_alternates_with_cpu_copies_only_between_separate_memories(memory, strategy):
    net = marquet.Builder()
    x = net.input("x", np.float32, (1, 16, 9, 7))
    offsets = net.input("offsets", np.float32, (16, 1, 1))
    for step, (first, second) in enumerate([("cpu", "opencl")] * 2 + [("opencl", "cpu")] * 2):
        x = convolve(net, x, 16, 16, f"{first}/conv{step}")
        x = net.op("Add", [x, offsets], name=f"{second}/add{step}")
    net.output("y", x)
    model = load(net, load={"pin": {"cpu/*": "cpu", "opencl/*": "opencl"}}, memory=memory)
    assert_agrees(model, net, {"x": noise(1, 16, 9, 7), "offsets": noise(16, 1, 1)})
    report = model.explain()
    assert [edge["strategy"] for edge in report["edges"]] == [strategy] * 6
    assert report["copied_bytes"] == (0 if memory == "auto" else 6 * 16 * 9 * 7 * 4)


def test_a_driver_that_copies_host_memory_behind_the_scenes_is_lent_none(driver):
    for quirk, strategy in [("", "import"), ("copies", "copy")]:
        report = driver(quirk).json("explain", "model.onnx", "--backends", "opencl")
        assert {row["strategy"] for row in report["buffers"]} == {strategy}
        run_sums(driver(quirk))


def test_work_starts_at_once_and_the_host_waits_once_for_a_partition(driver):
    told = run_sums(driver()).split()
    assert told[told.index("<kernel>") :] == ["<kernel>", "<flush>", "<kernel>", "<flush>", "<wait>"]


def test_all_weights_go_through_one_queue(driver):
    def queues(layers):
        weights = ", ".join(f"float[2, 2] w{i} = {{1, 2, 3, {i}}}" for i in range(layers))
        products = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
        cli = driver()
        cli.model(f"g (float[3, 2] x0) => (float[3, 2] x{layers}) <{weights}> {{ {products} }}")
        return cli("explain", "model.onnx", "--backends", "opencl").stderr.count("<queue>")

    assert queues(6) == queues(1)


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    "op, attributes",
    [("Selu", {}), ("Tile", {})]
    + [
        (op, {"blocksize": 2, "mode": mode, "channels_last": last})
        for op in ["DepthToSpace", "SpaceToDepth"]
        for mode in ["DCR", "CRD"]
        for last in [0, 1]
    ],
)
def test_a_node_without_a_kernel_is_rewritten_and_joins_the_partition(op, attributes, open_sizes):
    shape = (2, 8, 6, 12)
    net = marquet.Builder()
    x = net.op("Neg", [net.input("x", np.float32, [None] * 4 if open_sizes else shape)])
    repeats = [net.constant(np.int64([2, 1, 3, 1]))] if op == "Tile" else []
    net.output("y", net.op("Abs", [net.op(op, [x, *repeats], attributes)]))
    model = load(net, ["opencl", "cpu"])
    report = model.explain({"x": shape})
    assert [partition["backend"] for partition in report["partitions"]] == ["opencl"]
    assert op not in [node["op"] for node in report["nodes"]]
    assert_agrees(model, net, {"x": noise(*shape)})


@pytest.mark.parametrize("quirk", ["", "rough"])
def test_exact_quotients_and_roots_stay_whole(driver, tmp_path, quirk):
    cli = driver(quirk)
    cli.model(
        """g (float[205] a, float[205] b) => (float[205] quotient, float[205] root) {
            ratio = Div(a, b)
            quotient = Floor(ratio)
            side = Sqrt(a)
            root = Floor(side)
        }"""
    )
    whole = np.arange(1, 201)
    a, b = np.float32([*whole**2, 0, 1, 1, np.inf, 0]), np.float32([*whole, 1, 0, np.inf, 1, 0])
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    told = cli("run", "model.onnx", "-i", "a=a.npy", "-i", "b=b.npy", "-o", "out", "--backends", "opencl")
    assert ("<rounded>" in told.stderr) == (quirk != "rough")
    np.testing.assert_array_equal(
        np.load(tmp_path / "out/quotient.npy"), [*whole, 0, np.inf, 0, np.inf, np.nan]
    )
    np.testing.assert_array_equal(np.load(tmp_path / "out/root.npy"), [*whole, 0, 1, 1, np.inf, 0])


def test_every_function_has_a_kernel():
    net = marquet.Builder()
    x = net.input("x", np.float32, (203,))
    for name, function in FUNCTIONS.items():
        net.output(name, net.op(function.op, [x], dict(function.attributes)))
    values = np.linspace(-9, 9, 203, dtype=np.float32) + np.float32(0.01)
    for name, result in load(net).run({"x": values}).items():
        with np.errstate(invalid="ignore"):
            exact = FUNCTIONS[name].exact(np.float64(values))
        np.testing.assert_allclose(result, exact, rtol=1e-5, atol=1e-6, err_msg=name)


def test_the_groups_that_it_accepts_become_one_step_each(driver, tmp_path):
    source = """g (float[3, 4] x, float[4, 5] w, float[3, 1] r) => (float[3, 5] y) {
        product = MatMul(x, w)
        sum = Add(product, r)
        gate = HardSigmoid(sum)
        gated = Mul(sum, gate)
        shifted = Add(gated, r)
        y = Tanh(shifted)
    }"""
    feeds = {"x": noise(3, 4), "w": noise(4, 5), "r": noise(3, 1)}
    assert_agrees(load(model_bytes(source)), model_bytes(source), feeds)
    cli = driver()
    cli.model(source)
    np.savez(tmp_path / "feeds.npz", **feeds)
    told = cli("run", "model.onnx", "-i", "feeds.npz", "--backends", "opencl")
    # The third packs the weights.
    assert told.stderr.count("<kernel>") == 3


def test_a_norm_divides_exactly():
    net = marquet.Builder()
    net.output("y", net.op("LpNormalization", [net.input("x", np.float32, (200, 2))]))
    x = np.float32([[size, 0] for size in range(200)])
    np.testing.assert_array_equal(load(net).run({"x": x})["y"], np.sign(x))


@pytest.fixture(scope="module")
def lending_driver_file(tmp_path_factory):
    return build_driver("lending_driver", tmp_path_factory)


@pytest.mark.parametrize("quirk", ["shadows", "discards"])
def test_hand_overs_hold_on_any_driver_that_the_specification_allows(lending_driver_file, quirk):
    told = subprocess.run(
        [sys.executable, Path(__file__).parent / "opencl_hand_overs.py"],
        env=os.environ | {"LD_PRELOAD": str(lending_driver_file), "DRIVER": quirk},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert told.returncode == 0, told.stderr
    assert "<lent>" in told.stderr


def test_half_precision_is_opt_in():
    net = marquet.Builder()
    net.output("y", convolve(net, net.input("x", np.float32, (1, 37, 5, 6)), 37, 35))
    inputs = {"x": noise(1, 37, 5, 6)}
    full, half = (load(net, load={"precision": precision}) for precision in ["f32", "f16"])
    assert full.explain()["nodes"][0]["kernel"] == "conv_f32"
    assert half.explain()["nodes"][0]["kernel"].startswith("conv_f16")
    assert_agrees(half, net, inputs, tolerance=2e-3)
    assert not np.array_equal(half.run(inputs)["y"], full.run(inputs)["y"])


def test_an_index_out_of_range_is_the_callers_fault():
    net = marquet.Builder()
    table = noise(5, 3)
    net.output("y", net.op("Gather", [net.constant(table), net.input("i", np.int64, (2,))], name="look"))
    model = load(net, ["opencl", "cpu"])
    with pytest.raises(marquet.InvalidInput, match='"look": an index is outside an axis of size 5'):
        model.run({"i": np.int64([1, 5])})
    np.testing.assert_array_equal(model.run({"i": np.int64([1, -5])})["y"], table[[1, 0]])
    assert model.explain()["nodes"][0]["backend"] == "opencl"


def test_a_device_is_chosen_by_index_or_name():
    def listed(**options):
        return next(
            row for row in marquet.backends(backend_options={"opencl": options}) if row.name == "opencl"
        )

    missing = listed(device=99)
    assert not missing.available and missing.reason.startswith('there is no device "99", only 0 "')
    name = missing.reason.split('"')[3]
    assert listed(device=0).available and listed(device=name[1:].upper()).available
    assert not listed(device=name + "?").available


@pytest.mark.parametrize(
    "options, message", [({"colour": 1}, 'no option "colour"'), ({"memory": "own"}, "auto or separate")]
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        load(model_bytes(SUMS), ["opencl", "cpu"], **options)


def test_programs_are_built_once_for_a_driver_and_again_if_the_cache_is_damaged(driver, tmp_path):
    def builds(quirk=""):
        return run_sums(driver(quirk), cache=tmp_path / "new/cache").count("<build>")

    assert "<build>" not in driver()("backends", *option_flags(cache="")).stderr
    assert (builds(), builds()) == (1, 0)
    (file,) = (tmp_path / "new/cache").iterdir()
    whole = file.read_bytes()
    for damaged in [b"", whole[:-100], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]]:
        file.write_bytes(damaged)
        assert (builds(), builds()) == (1, 0)
    assert builds("updated") == 1
    assert "<build>" in run_sums(driver(), cache=tmp_path / "x.npy/unwritable")


def test_tuning_is_done_on_request_and_kept(driver):
    cli = driver()
    cli.model(
        """g (float[1, 5, 12, 12] x) => (float[1, 5, 10, 10] y) { y = MaxPool<kernel_shape = [3, 3]>(x) }"""
    )

    def kernels(**options):
        flags = option_flags(cache="cache", **options)
        return cli(
            "compare", "model.onnx", "--backends", "opencl", "--against", "reference", *flags
        ).stderr.count("<kernel>")

    untuned = kernels()
    assert kernels(tune=1) > untuned
    assert kernels(tune=1) == untuned
    min((cli.folder / "cache").iterdir(), key=lambda file: file.stat().st_size).write_text("3")
    assert kernels(tune=1) > untuned


@pytest.mark.parametrize(
    "quirk, reason",
    [
        ("no_loader", "the OpenCL loader can't be opened"),
        ("no_driver", "no OpenCL driver is installed"),
        ("no_device", "no OpenCL driver has a device"),
        ("no_queue", "creating a queue failed: the driver ran out of host memory"),
        ("build", "the compiler is out of order"),
        ("small", "the device's largest buffer has 1000"),
        ("full", "the device's memory is exhausted"),
        ("enqueue", "queueing a kernel failed: the device ran out of resources"),
        ("abort", "running the queue failed"),
    ],
)
def test_a_failure_gives_its_reason_and_then_the_next_backend(driver, tmp_path, quirk, reason):
    cli = driver(quirk)
    if quirk == "no_loader":
        cli.write("lib/libOpenCL.so.1", "")
        cli.environment["LD_LIBRARY_PATH"] = str(tmp_path / "lib")
    if quirk in ("no_loader", "no_driver"):
        (tmp_path / "none").mkdir()
        cli.environment["OCL_ICD_VENDORS"] = str(tmp_path / "none")
    options = {"cache": ""} if quirk == "build" else {}
    assert reason in cli.error(
        "run", "model.onnx", "-i", "x.npy", "--backends", "opencl", *option_flags(**options)
    )
    run_sums(cli, "opencl,cpu", **options)


def test_a_forked_child_goes_on_without_the_device(cli):
    script = f"""import os, marquet
model = marquet.load("{cli.model(SUMS)}", backends=["opencl", "cpu"], threads=1)
def show():
    print(model.run({{"x": [3] * 2000}})["y"][0], model.explain()["nodes"][0]["backend"], flush=True)
show()
if os.fork():
    os.wait()
show()
"""
    told = subprocess.run(
        [sys.executable, "-c", script], cwd=cli.folder, capture_output=True, text=True, timeout=120
    )
    assert told.stdout.splitlines() == ["18 opencl", "18 cpu", "18 opencl"], told.stderr


def test_the_corpus_agrees_with_cpu(corpus, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.agreement import FLOAT_LIMIT, distance, largest_error, rms_error
    from bench.corpus import corpus_cases

    cases = corpus_cases(corpus)
    assert cases
    for case in cases:
        inputs = case.make_inputs()
        expected = marquet.load(case.path).run(inputs)
        model = load(case.path, ["opencl", "cpu"])
        # cpu rounds a quantised model's sums in float32, and opencl as TFLite does. The steps add up.
        measure, limit = (rms_error, 0.1) if case.quantised else (largest_error, FLOAT_LIMIT)
        assert distance(model.run(inputs), expected, measure, case.compared_outputs) <= limit, case.name
        assert "opencl" in {step["backend"] for step in model.profile(inputs)}, case.name


def test_the_oldest_corpus_model_agrees(corpus):
    path = corpus / "onnx/mnist_opset1.onnx"
    model = load(path)
    assert_agrees(model, path, {model.inputs[0].name: noise(1, 1, 28, 28)})


@pytest.mark.parametrize("name", ["resnet8_cifar10_int8", "mobilenet_v1_025_128_uint8", "person_detect_int8"])
def test_a_quantised_classifier_runs_whole_and_rounds_as_reference_does(corpus, name):
    path = corpus / f"tflite/{name}.tflite"
    model = load(path)
    (port,) = model.inputs
    inputs = {
        port.name: np.random.default_rng(0)
        .integers(0, 256, [size or 1 for size in port.shape])
        .astype(port.dtype)
    }
    assert_agrees(model, path, inputs, tolerance=0)
