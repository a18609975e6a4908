"""The pictures that `marquet explain` draws, as Chromium and Graphviz read them."""

import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import onnx
import pytest
from small_models import parse

NAMES = [
    "</script><script>document.title='x'</script>",
    "<img src=x onerror=\"document.title='x'\"><!--",
    'a"]; n0 -> n0 [label="\\N &amp; {{report}}',
    "__proto__",
]

# Uses the page as a person would, and leaves what it saw in the document.
PROBE = """<script>
const count = (selector) => document.querySelectorAll(selector).length;
const text = (selector) => document.querySelector(selector).textContent;
const box = document.getElementById("search");
box.value = QUERY;
box.dispatchEvent(new Event("input"));
box.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
const bounds = (selector) => document.querySelector(selector).getBoundingClientRect();
const [shown, view] = [".node.selected", "#viewport"].map(bounds);
const nodes = [...document.querySelectorAll(".node")];
document.body.dataset.seen = JSON.stringify({
  title: document.title,
  names: nodes.map((node) => node.querySelector("title").textContent),
  places: new Set(nodes.map((node) => node.getAttribute("transform"))).size,
  fills: new Set(nodes.map((node) => getComputedStyle(node.firstChild).stroke)).size,
  marks: [...document.querySelectorAll("text.copy")].map((mark) => mark.textContent),
  blocks: count(".block"),
  found: text("#found"),
  details: text("#details"),
  overlaps: text("#overlaps"),
  inView: shown.top >= view.top && shown.bottom <= view.bottom,
});
</script>"""


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def chain(names):
    proto = parse("g (float[8] t0) => (float[8] y) { y = Concat<axis = 0>(t0, t0) }")
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 16
    proto.graph.node[0].input[1] = f"t{len(names)}"
    for index, name in enumerate(names):
        proto.graph.node.insert(
            index, onnx.helper.make_node("Softmax", [f"t{index}"], [f"t{index + 1}"], name)
        )
    return proto


def browse(cli, query, *arguments):
    report = cli.json("explain", "model.onnx", "--html", "page.html", *arguments)
    page = cli.folder / "page.html"
    page.write_text(page.read_text() + PROBE.replace("QUERY", json.dumps(query)))
    # No name resolves, so the browser reaches nothing but the file.
    flags = (
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    )
    command = [tool("chromium"), *flags, f"--user-data-dir={cli.folder}/profile", "--dump-dom", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return report, json.loads(html.unescape(re.search('data-seen="([^"]*)"', document)[1]))


def test_the_page_shows_names_as_text_with_backends_copies_and_memory(cli):
    cli.model(chain(NAMES))
    report, seen = browse(cli, "ONERROR", "--pin", "__proto__=reference")
    assert seen["title"] == "model.onnx"
    assert seen["names"][1:5] == NAMES
    assert NAMES[1] in seen["details"]
    assert seen["fills"] == 4  # Two backends, the model's own tensors, and the selected node.
    copy = next(view for view in report["views"] if not view["zero_copy"])
    assert f"copy 32 B{copy['tensor']}: {copy['reason']}" in seen["marks"]
    assert seen["blocks"] == len(report["memory"]) > 0


def test_the_page_and_the_trace_show_partitions_that_run_at_once(cli):
    graph = """g (float[8] x) => (float[8] y) {
        [left] a = Add(x, x)
        [right] b = Softmax(x)
        [join] y = Pow(a, b)
    }"""
    cli.model(parse(graph))
    backends = ("--backends", "sample,cpu")
    _, seen = browse(cli, "left", *backends)
    assert "cpu, partition 1beside sample, partition 0" in seen["overlaps"]
    assert "at the same timecpu, partition 1" in seen["details"]

    cli("bench", "model.onnx", *backends, "--runs", "1", "--trace", "trace.json")
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    steps = {event["name"]: lanes[event["tid"]] for event in events if event["ph"] == "X"}
    assert (steps["left"], steps["right"]) == ("sample", "cpu")


def test_search_finds_its_way_among_2000_nodes(cli):
    cli.model(chain([f"layer{index}/softmax" for index in range(2000)]))
    _, seen = browse(cli, "layer199")
    assert seen["places"] == len(seen["names"]) == 2003
    assert seen["found"] == "2 of 11"
    assert "layer1990/softmax" in seen["details"]
    assert seen["inView"]


def test_graphviz_shows_names_as_text(cli):
    cli("explain", cli.model(chain(NAMES)), "--dot", "graph.dot")
    drawing = ElementTree.fromstring(
        subprocess.check_output([tool("dot"), "-Tsvg", cli.folder / "graph.dot"])
    )
    assert set(NAMES) <= {text.text for text in drawing.iterfind(".//{*}text")}
    assert len(drawing.findall(".//{*}g[@class='edge']")) == len(NAMES) + 3
