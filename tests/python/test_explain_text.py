"""What `marquet explain` prints in a terminal."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
import unicodedata

import pytest
from onnx_models import model, node, normal

NAME = "/encoder/編碼器/layers.{}/cafe\u0301/" + "a_very_long_scope_name/" * 4 + "end{}"


def chain(count):
    """Relu and Add take turns, so that with `sample` each is a partition."""
    nodes = [
        node("Add", f"t{i} t0", f"t{i + 1}") if i % 2 else node("Relu", f"t{i}", f"t{i + 1}")
        for i in range(count)
    ]
    for i, made in enumerate(nodes):
        made.name = NAME.format(i, i)
    return model(nodes, {"t0": normal(4, 4)}, f"t{count}")


def width_of(line):
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in line)


def explain(cli, count, *flags, columns=""):
    cli.environment["COLUMNS"] = str(columns)
    return cli("explain", cli.model(chain(count)), "--backends", "sample,cpu", *flags).stdout.splitlines()


@pytest.mark.parametrize("columns, width", [("", 80), ("many", 80), (30, 30), (61, 61), (132, 132)])
@pytest.mark.parametrize("count, flags", [(4, []), (100, []), (4, ["--all"])])
def test_the_text_uses_the_width_and_no_more(cli, columns, width, count, flags):
    assert width - 2 <= max(map(width_of, explain(cli, count, *flags, columns=columns))) <= width


def test_the_width_is_the_terminals(cli):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    environment = os.environ | {"COLUMNS": "", "NO_COLOR": "1"}
    command = [cli.program, "explain", cli.model(chain(1))]
    subprocess.run(command, cwd=cli.folder, env=environment, stdout=theirs, check=True)
    with open(ours, encoding="utf-8") as screen, open(theirs):
        heading, _, row = (screen.readline().rstrip() for _ in range(3))
    assert (heading, width_of(row)) == ("Nodes", 100)


def test_a_large_model_gets_a_summary(cli):
    lines = explain(cli, 500)
    assert len(lines) < 50
    text = " ".join(" ".join(lines).split())
    assert "sample 250 Relu nodes only Add is supported" in text
    assert "250 nodes in 250 partitions" in text and "--all" in text


def test_all_lists_each_name_whole(cli):
    text = "\n".join(explain(cli, 100, "--all", columns=1000))
    assert all(NAME.format(i, i) in text for i in range(100))


def test_partitions_that_may_run_at_once_are_shown(cli):
    cli.model(
        """g (float[512, 512] x) => (float[512, 512] y, float[512, 512] z) {
            [device] y = Add(x, x) [host] z = MatMul(x, x) }"""
    )
    lines = cli("explain", "model.onnx", "--backends", "sample,cpu").stdout.splitlines()
    first = lines.index("Partitions") + 2
    assert [line.split()[-1] for line in lines[first : first + 2]] == ["1", "0"]
