import contextlib
import json
import os
import pty
import subprocess

import marquet
import numpy as np
import pytest
from small_models import ADD_ONE, CHAIN, LONG_LOOP, parse

COMMANDS = ["run", "bench", "inspect", "explain", "compare", "backends"]
PRODUCT = """g (float[N, 2] x) => (float[N, 3] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    [product] y = MatMul(x, w)
}"""


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    assert f"  marquet {command} " in cli("--help").stdout
    assert f"Examples:\n  marquet {command} " in cli(command, "--help").stdout


def test_prints_its_version(cli):
    assert cli("--version").stdout == f"marquet {marquet.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Usage"),
        ("fly model.onnx", 'no command "fly"'),
        ("run", "MODEL"),
        ("run model.onnx --fast", "--fast"),
        ("bench model.onnx --threads two", "two"),
        ("bench model.onnx --runs 0", "--runs"),
        ("bench model.onnx --precision fp16", "f32|bf16|f16"),
        ("bench model.onnx --shape 1xNx3", "1x3x224x224"),
        ("explain model.onnx --pin cpu", "NODE=BACKEND"),
        ("run model.onnx --scale 1/0", "1/0"),
        ("run model.onnx --limit memory=1", "memory_bytes"),
    ],
)
def test_wrong_usage_has_status_2(cli, arguments, cause):
    cli.model(ADD_ONE)
    result = cli(*arguments.split(), status=2)
    assert cause in result.stderr
    assert not result.stdout


@pytest.mark.parametrize("command", COMMANDS[:-1])
def test_a_missing_model_has_status_1(cli, command):
    assert "absent.onnx" in cli.error(command, "absent.onnx")


def test_colour_and_progress_appear_only_on_a_terminal(cli):
    for name in ("in/a.txt", "in/b.txt"):
        cli.write(name, "1 2 3")
    arguments = ["run", cli.model(ADD_ONE), "-i", "in"]
    piped = cli(*arguments)
    assert piped.stdout == "in/a.txt\ny: float32 1x3\n  2 3 4\nin/b.txt\ny: float32 1x3\n  2 3 4\n"
    assert not piped.stderr

    screen, terminal = pty.openpty()
    subprocess.run(
        [cli.program, *arguments], cwd=cli.folder, stdout=terminal, stderr=terminal, env={}, check=True
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # How a closed terminal ends.
        while chunk := os.read(screen, 4096):
            shown += chunk
    assert b"] 1/2" in shown
    assert b"\x1b[1min/a.txt" in shown


def test_names_cannot_steer_the_terminal(cli):
    proto = parse(ADD_ONE)
    proto.graph.node[-1].name = "a\x1b[2Jb"
    assert "a\\x1b[2Jb" in cli("explain", cli.model(proto)).stdout


def test_run_gives_intermediate_tensors_and_stops_at_a_timeout(cli):
    (output,) = cli.json("run", cli.model(CHAIN), "-i", cli.write("x.csv", "1,-2\n3,-inf"), "--tensor", "r")[
        "outputs"
    ]
    assert output == {"name": "r", "dtype": "float32", "shape": [2, 2], "values": [0, 2, 0, "inf"]}
    files = cli.write("trips.txt", str(2**60)), cli.write("x.bin", bytes(64 * 64 * 4))
    assert "time" in cli.error("run", cli.model(LONG_LOOP), "-i", *files, "--timeout", 0.01)


@pytest.mark.parametrize("command", ["run", "bench", "inspect", "explain", "compare"])
def test_each_command_that_loads_a_model_can_map_its_weights(cli, command):
    flags = {"run": ["--zeros"], "bench": ["--runs", 1]}.get(command, [])
    plain, mapped = (cli.json(command, cli.model(CHAIN), *flags, *more) for more in ([], ["--map-weights"]))
    assert plain == mapped if command != "bench" else plain["shapes"] == mapped["shapes"]


def test_bench_reports_percentiles_a_profile_and_a_trace(cli):
    arguments = "bench", cli.model(PRODUCT), "--shape", "x=5x2", "--runs", 20, "--profile"
    report = cli.json(*arguments, "--trace", "trace.json")
    assert (report["runs"], report["shapes"]) == (20, {"x": [5, 2]})
    times = [report["seconds"][key] for key in ("min", "p50", "p90", "p99", "max")]
    assert times == sorted(times)
    assert min(times[0], report["load_seconds"], report["first_run_seconds"], report["peak_memory_bytes"]) > 0
    (step,) = (step for step in report["profile"] if step["op"] == "MatMul")
    assert step["gflops"] == pytest.approx(2 * 5 * 2 * 3 / step["seconds"] / 1e9)

    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    (event,) = (event for event in events if event.get("cat") == "MatMul")
    assert (event["name"], event["ph"]) == ("product", "X")
    assert event["dur"] == pytest.approx(step["seconds"] * 1e6)
    assert "GFLOP/s" in cli(*arguments).stdout


def test_inspect_counts_parameters_and_arithmetic(cli):
    report = cli.json("inspect", cli.model(PRODUCT), "--shape", "10x2")
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 2]}]
    assert (report["operators"], report["unsupported"]) == ({"MatMul": 1}, [])
    assert (report["parameters"], report["parameter_bytes"], report["flops"]) == (6, 24, 2 * 10 * 2 * 3)
    assert cli.json("inspect", cli.model(PRODUCT.replace("N", "4")))["flops"] == 2 * 4 * 2 * 3


def test_inspect_lists_all_that_is_unsupported(cli):
    cli.model("g (float[1] x) => (float[1] y) { a = custom.First(x) b = Relu(a) y = custom.Second(b) }")
    report = cli.json("inspect", "model.onnx")
    assert sum(report["operators"].values()) == 3
    assert [output["name"] for output in report["outputs"]] == ["y"]
    unsupported = cli("inspect", "model.onnx").stdout.split("Unsupported")[1]
    assert "First" in unsupported
    assert "Second" in unsupported


def test_inspect_describes_a_model_for_another_device(cli, corpus):
    text = cli("inspect", corpus / "tflite/unsupported_edgetpu_mobilenet_v1.tflite").stdout
    assert "Edge TPU" in text
    assert "zero point 128" in text


def test_explain_prints_the_librarys_report(cli):
    cli.model(CHAIN)
    model = marquet.load(cli.folder / "model.onnx", pin={"rect*": "reference"})
    assert cli.json("explain", "model.onnx", "--pin", "rect*=reference") == model.explain()
    lines = cli("explain", "model.onnx", "--pin", "rect*=reference").stdout.splitlines()
    assert ["reference", "Relu"] in [line.split()[1:3] for line in lines]


def test_compare_agrees_on_a_sound_model(cli):
    report = cli.json("compare", cli.model(CHAIN), "--against", "reference")
    assert report["agree"]
    assert [row["node"] for row in report["tensors"]] == ["negate", "rectify", "sum"]
    assert "agree" in cli("compare", "model.onnx", "--against-isa", "scalar").stdout


def test_compare_names_the_first_node_to_make_a_nan(cli):
    cli.model(CHAIN.replace("Relu", "Sqrt"))
    first = cli.json("compare", "model.onnx", status=1)["first"]
    assert (first["node"], first["op"], first["problem"]) == ("rectify", "Sqrt", "has a NaN on both sides")


def test_compare_names_the_first_node_to_diverge(cli):
    # Negation is exact everywhere, while each backend rounds a long sum in its own order.
    cli.model("g (float[64, 64] x) => (float[64, 64] y) { n = Neg(x) [culprit] p = MatMul(n, n) y = Neg(p) }")
    x = np.random.default_rng(0).random((64, 64), np.float32)
    sides = [
        marquet.load(cli.folder / "model.onnx", backends=[name]).run({"x": x})["y"]
        for name in ("cpu", "reference")
    ]
    arguments = "compare", "model.onnx", "-i", cli.write("x.bin", x.tobytes()), "--tolerance", 0
    first = cli.json(*arguments, status=1)["first"]
    assert (first["node"], first["difference"]) == (
        "culprit",
        pytest.approx(np.abs(sides[0] - sides[1]).max()),
    )
    assert 'First at MatMul "culprit"' in cli(*arguments, status=1).stdout


def test_backends_lists_what_the_library_does(cli):
    assert cli.json("backends") == [backend._asdict() for backend in marquet.backends()]
