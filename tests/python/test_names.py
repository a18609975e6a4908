"""What messages and reports call the tensors that a file doesn't name."""

import json
import re

import marquet
import numpy as np
import pytest
from small_models import model_bytes

# The importer and the rewrites make several nodes of each of these.
COMPOSITE = """g (float[N, C, 4] x, float[C] scale, float[4, 4] w) => (float[N, C, 4] y) {
    [norm] n = GroupNormalization<num_groups = 2>(x, scale, scale)
    [mix] m = Einsum<equation = "abc,dc,abd->abd">(n, w, x)
    [spread] "norm (Reshape)" = MeanVarianceNormalization<axes = [2]>(m)
    [last] y = Celu("norm (Reshape)")
}"""
FEEDS = {
    "x": np.ones((1, 2, 4), np.float32),
    "scale": np.ones(2, np.float32),
    "w": np.eye(4, dtype=np.float32),
}
IN_FILE = {"x", "scale", "w", "n", "m", "norm (Reshape)", "y", ""}
MADE_UP = re.compile(r"(norm|mix|spread|last) \(\w+( \d+)?\)")


def test_each_tensor_of_the_graph_is_named_after_its_node_and_can_be_asked_for():
    model = marquet.load(model_bytes(COMPOSITE))
    nodes = model.graph().nodes
    made = [name for node in nodes for name in node.outputs]
    assert len(set(made)) == len(made) > 4
    assert all(MADE_UP.fullmatch(name) for node in nodes for name in {*node.inputs, *node.outputs} - IN_FILE)
    assert list(model.run(FEEDS, outputs=made)) == made


@pytest.mark.parametrize("backends", ["cpu", "reference", "sample,cpu"])
def test_reports_have_no_numbered_values(cli, backends):
    cli.model(COMPOSITE)
    options = "--backends", backends, "--shape", "x=1x2x4", "--shape", "scale=2"
    plan = cli.json("explain", "model.onnx", *options)
    made = [name for node in plan["nodes"] for name in node["outputs"]]
    assert len(set(made)) == len(made)
    assert set(made) - IN_FILE
    assert all(MADE_UP.fullmatch(name) for name in set(made) - IN_FILE)
    compared = cli.json("compare", "model.onnx", *options)
    profile = cli.json("bench", "model.onnx", "--runs", 1, "--profile", *options)
    assert "%" not in json.dumps([plan, compared, profile])


def test_an_error_in_a_run_names_the_files_node():
    model = marquet.load(
        model_bytes("""g (float[1, C, 2, 2] x) => (float[1, D, 4, 4] y) { [block] y = custom.Enlarge(x) }
        <domain: "custom", opset_import: ["": 23]>
        Enlarge (a) => (b) {
            [negate] inner = Neg(a)
            [spread] b = DepthToSpace<blocksize = 2>(inner)
        }""")
    )
    with pytest.raises(marquet.InvalidInput, match=r'"block/spread": .* input "block/negate \(Neg\)"'):
        model.run({"x": np.ones((1, 3, 2, 2), np.float32)})
