"""The cases that come with the onnx package, unmodified, through marquet.onnx_backend."""

import re
from pathlib import Path

import marquet
import numpy as np
import onnx
import pytest
from marquet import onnx_backend
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_suite import TRIES_TO_DIFFER, assert_matches

KINDS = ("node", "simple", "pytorch-converted", "pytorch-operator")
CASES = {kind: sorted(load_model_tests(kind=kind), key=lambda case: case.name) for kind in KINDS}

# Cases that are refused with Unsupported: a pattern for their names, their count, and part of the message.
REFUSED = [
    ("adagrad|adam|momentum|nesterov_momentum|gradient_of_", 9, "ai.onnx.preview.training"),
    ("image_decoder", 9, "ImageDecoder"),
]
# Cases that run and give another answer, with the reason.
DIFFERING = {
    **dict.fromkeys(
        [f"test_bernoulli{case}{form}" for case in ("", "_double", "_seed") for form in ("", "_expanded")]
        + [f"test_training_dropout{case}" for case in ("", "_default", "_default_mask", "_mask")],
        "the expected values come from NumPy's random generator",
    ),
    **dict.fromkeys(
        [f"test_qlinearmatmul_{rank}D_int8_float{bits}" for rank in (2, 3) for bits in (16, 32)],
        "the expected values wrap around, where the specification saturates",
    ),
    **dict.fromkeys(
        ["test_dft_inverse", "test_dft_inverse_opset19"],
        "where the result is 0, the expected values hold a rounding error of twice the tolerance",
    ),
    **dict.fromkeys(
        [f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")],
        "the last output is not at the last input, which later releases of onnx corrected",
    ),
    "test_maxunpool_export_with_output_shape": "its indices are not those of a pool over output_shape",
}


def read_value(path, declared):
    content = path.read_bytes()
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(content))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
    return numpy_helper.to_array(onnx.TensorProto.FromString(content))


def read_values(folder, role, infos):
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [read_value(folder / f"{role}_{index}.pb", infos[index].type) for index in range(count)]


def run_case(case, backend):
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    prepared = onnx_backend.prepare(model, backends=[backend])
    data_sets = list(folder.glob("test_data_set*"))
    assert data_sets
    for data in data_sets:
        outputs = prepared.run(read_values(data, "input", model.graph.input))
        assert_matches(outputs, read_values(data, "output", model.graph.output), case.rtol, case.atol)


def refusal_of(case):
    return next(
        (message for pattern, _, message in REFUSED if re.match(f"test_({pattern})", case.name)), None
    )


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("case", [case for kind in KINDS for case in CASES[kind]], ids=lambda case: case.name)
def test_case(case, backend):
    if refusal := refusal_of(case):
        with pytest.raises(marquet.Unsupported, match=refusal):
            onnx_backend.prepare(str(Path(case.model_dir) / "model.onnx"), backends=[backend])
    elif case.name in DIFFERING:
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            [run_case(case, backend) for _ in range(TRIES_TO_DIFFER)]
    else:
        run_case(case, backend)


def test_the_exceptions_are_counted():
    names = [case.name for kind in KINDS for case in CASES[kind]]
    for pattern, count, _ in REFUSED:
        assert sum(bool(re.match(f"test_({pattern})", name)) for name in names) == count, pattern
    assert set(DIFFERING) <= set(names)
    passing = [case for case in CASES["node"] if not refusal_of(case) and case.name not in DIFFERING]
    assert (len(passing), len(CASES["node"])) == (1643, 1678)


def test_backend_takes_inputs_by_position_or_name():
    folder = Path(next(case for case in CASES["node"] if case.name == "test_sub").model_dir)
    prepared = onnx_backend.prepare(onnx.load(folder / "model.onnx"))
    x, y = np.full((3, 4, 5), 5, np.float32), np.full((3, 4, 5), 2, np.float32)
    assert (prepared.run([x, y])[0] == 3).all()
    assert (prepared.run({"y": x, "x": y})["z"] == -3).all()
    with pytest.raises(marquet.InvalidInput, match="3 inputs"):
        prepared.run([x, y, x])


def test_backend_runs_a_node_at_the_given_opset():
    softmax = onnx.helper.make_node("Softmax", ["x"], ["y"])
    x = np.zeros((1, 2, 4), np.float32)
    np.testing.assert_allclose(onnx_backend.run_node(softmax, [x]).y, np.full(x.shape, 1 / 4), rtol=1e-6)
    np.testing.assert_allclose(onnx_backend.run_node(softmax, [x], opset_version=11).y, x + 1 / 8, rtol=1e-6)


def test_backend_tells_what_it_supports():
    folders = {case.name: Path(case.model_dir) for case in CASES["node"]}
    relu, adam = (onnx.load(folders[name] / "model.onnx") for name in ("test_relu", "test_adam"))
    assert onnx_backend.is_compatible(relu)
    assert not onnx_backend.is_compatible(adam)
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.is_compatible(relu, "CUDA")
