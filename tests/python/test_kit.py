"""The plugin kit as it is installed, and the guide's walk through sample_npu."""

import re
import shutil
import subprocess
from pathlib import Path

import marquet
import numpy as np
import pytest
from small_models import model_bytes

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/writing-a-backend.md").read_text()
X = np.arange(6, dtype=np.float32).reshape(2, 3)
TRIPLE = "g (float[2, 3] x) => (float[2, 3] y) { three = Constant<value_float = 3.0>() y = Mul(x, three) }"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation with only the kit and the one header that it needs."""
    folder = tmp_path_factory.mktemp("prefix")
    shutil.copytree(ROOT / "plugins/kit/marquet", folder / "include/marquet")
    shutil.copy(ROOT / "include/marquet/backend.h", folder / "include/marquet")
    return folder


@pytest.fixture(scope="module")
def load(prefix):
    library = prefix / "on_the_kit.so"
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-shared", "-fPIC"]
    source = Path(__file__).parent / "plugins/on_the_kit.cpp"
    subprocess.run(["c++", *flags, f"-I{prefix}/include", source, "-o", library], check=True)
    return lambda **options: marquet.load(
        model_bytes(TRIPLE),
        plugins=[library],
        backends=["on_the_kit", "cpu"],
        backend_options={"on_the_kit": options},
    )


@pytest.mark.parametrize(
    "place, refusals",
    [("", []), ("create", ["no device was found"]), ("refusal", ["the factor is too large"])],
)
def test_a_refusal_gives_the_node_to_the_next_backend(load, place, refusals):
    model = load(throws=place)
    np.testing.assert_array_equal(model.run({"x": X})["y"], 3 * X)
    (node,) = model.explain()["nodes"]
    assert node["backend"] == ("cpu" if refusals else "on_the_kit")
    assert [refusal["reason"] for refusal in node["refusals"]] == refusals


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"colour": "red"}, marquet.InvalidInput, 'there is no option "colour", only throws, count and flag'),
        ({"count": "12x"}, marquet.InvalidInput, 'count must be a whole number from 0 up, not "12x"'),
        ({"count": "-1"}, marquet.InvalidInput, 'count must be a whole number from 0 up, not "-1"'),
        ({"flag": "yes"}, marquet.InvalidInput, 'flag must be 0 or 1, not "yes"'),
        ({"throws": "task"}, marquet.InvalidInput, "element 1 of 6 is not 0.5"),
        ({"throws": "memory"}, marquet.LimitExceeded, "out of host memory"),
        ({"throws": "number"}, marquet.BackendError, "no std::exception"),
        ({"throws": "order"}, marquet.BackendError, "order must have one entry for each axis"),
    ],
)
def test_exceptions_reach_the_caller(load, options, error, message):
    with pytest.raises(error, match=message):
        load(**options).run({"x": X})


def test_the_guide_quotes_the_sample():
    source = "".join("".join(path.read_text().split()) for path in ROOT.glob("plugins/sample_npu/*pp"))
    quotations = re.findall("```cpp\n(.*?)```", GUIDE, re.S)
    assert quotations
    for quotation in quotations:
        for part in quotation.split("// ..."):
            assert "".join(part.split()) in source, part


def test_the_sample_builds_as_the_guide_says(program, prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFIX", str(prefix))
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    folder = shutil.copytree(ROOT / "plugins/sample_npu", tmp_path / "copy")
    commands = re.search("```sh\n(cmake .*?)```", GUIDE, re.S)[1]
    printed = subprocess.run(["sh", "-ec", commands], cwd=folder, check=True, capture_output=True, text=True)
    assert re.search("sample_npu +available", printed.stdout)
    assert f"{folder}/build/sample_npu.so has it" in printed.stdout
