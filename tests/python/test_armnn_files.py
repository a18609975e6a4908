"""`marquet.load` and the program on .armnn files: converted models, old and odd files, and bad ones."""

import json
import lzma
import time
from collections import Counter

import marquet
import numpy as np
import pytest
from armnn_trials import RECORD, File, arrays_of, here, needs_build, there, trials
from armnn_writer import BOOLEAN, Network, info, pack, u8, u32, uints
from test_tflite_models import FLOAT, QUANTIZED
from tflite_files import zipped
from tflite_transformer import ENCODERS

from bench.tflite_writer import LiteRT

X = np.array([[1, 4], [0.25, 9]], np.float32)


def run(content, *arrays, **options):
    model = marquet.load(content, **options)
    results = model.run({port.name: array for port, array in zip(model.inputs, arrays, strict=True)})
    return [array.tolist() for array in results.values()]


def floor(*shape, name="", ports=("in0", "out0")):
    net = Network()
    x = net.input(*shape, name=ports[0])
    return net.finish(net.add("Floor", [x], [info(*shape)], name=name), names=ports[1:])


def dense():
    """A file of 23.08's, with weights in it."""
    return trials("record").files["fully connected transposed by layers Float32 NCHW"]


def placement(model):
    return Counter(
        (node["op"], node["backend"]) for node in model.explain()["nodes"] if node["kernel"] != "view"
    )


@needs_build
@pytest.mark.parametrize(
    "name",
    [
        "anomaly_toycar_int8",
        "mobilenet_v1_025_128_uint8",
        "mobilenet_v2_224_int8",
        "resnet8_cifar10_f32",
        "resnet8_cifar10_int8",
    ],
)
def test_a_converted_model_is_as_its_source(corpus, name, tmp_path):
    source = corpus / "tflite" / f"{name}.tflite"
    there("convert", source, tmp_path / "model.armnn")
    converted, original = marquet.load(tmp_path / "model.armnn"), marquet.load(source)
    arrays = {**FLOAT, **QUANTIZED}[name](corpus, original)[0]
    inputs = {port.name: array for port, array in zip(original.inputs, arrays, strict=True)}
    actual, expected = converted.run(inputs), original.run(inputs)
    assert list(actual) == list(expected)
    for key, array in expected.items():
        np.testing.assert_allclose(actual[key], array, rtol=0, atol=1e-6, strict=True)
    assert placement(converted) == placement(original)


@pytest.mark.parametrize("backend", ["cpu", "reference", "opencl"])
@pytest.mark.parametrize("name", ENCODERS)
def test_clip_as_23_08_converts_it(name, backend):
    """record_armnn.py has made the file from the same TFLite model."""
    if not any(found.name == backend and found.available for found in marquet.backends()):
        pytest.skip("the opencl plugin is not available")
    source, x = ENCODERS[name]()
    content = lzma.decompress(RECORD.with_name(f"clip-{name}.armnn.xz").read_bytes())
    backends = [backend, "cpu"] if backend == "opencl" else [backend]
    model = marquet.load(content, backends=backends)
    (actual,) = model.run({name: x}).values()
    np.testing.assert_allclose(actual, LiteRT(source).run([x])[0], atol=1e-5, strict=True)
    assert placement(model) == placement(marquet.load(source, backends=backends))


def retired(kind):
    net = Network()
    x = net.input(1, 1, 2, 2)
    origins = (u32(3), u32(2), u32(4), [(uints(0, 0, 0, 0),), (uints(0, 0, 0, 2),)])
    sources, result, *descriptor = {
        "Abs": ([x], info(1, 1, 2, 2)),
        "Rsqrt": ([x], info(1, 1, 2, 2)),
        "Equal": ([x, None], info(1, 1, 2, 2, kind=BOOLEAN)),
        "Greater": ([x, None], info(1, 1, 2, 2, kind=BOOLEAN)),
        "Merger": ([x, None], info(1, 1, 2, 4), origins),
        "ResizeBilinear": ([x], info(1, 1, 1, 4), (u32(4), u32(1), u8(1))),
    }[kind]
    sources = [source or net.input(1, 1, 2, 2) for source in sources]
    first = -X if kind == "Abs" else X
    return File(
        net.finish(net.add(kind, sources, [result], *descriptor)),
        [first.tobytes(), X.T.tobytes()][: len(sources)],
    )


RETIRED_ANSWERS = {
    "Abs": [1, 4, 0.25, 9],
    "Rsqrt": [1, 0.5, 2, 1 / 3],
    "Equal": [1, 0, 0, 1],
    "Greater": [0, 1, 0, 0],
    "Merger": [1, 4, 1, 0.25, 0.25, 9, 4, 9],
    "ResizeBilinear": [1, 2.5, 4, 4],
}


@needs_build
@pytest.mark.parametrize("reader", ["Marquet", "Arm NN"])
def test_retired_kinds(reader):
    files = {kind: retired(kind) for kind in RETIRED_ANSWERS}
    printout = there("files", files=files) if reader == "Arm NN" else here("CpuAcc", "files", files=files)
    assert printout.errors == {}
    for kind, answer in RETIRED_ANSWERS.items():
        assert printout.tensors[kind].values.tolist() == pytest.approx(answer), kind


def test_a_negative_axis_that_has_wrapped_round():
    net = Network()
    x = net.input(2)
    content = net.finish(net.add("Stack", [x, x], [info(2, 2)], (u32(2**32 - 1), u32(2), uints(2))))
    assert run(content, X[0]) == [[[1, 1], [4, 4]]]


@pytest.mark.parametrize("way", ["path", "mapped", "bundle", "bundle among others"])
def test_ways_to_load(way, tmp_path):
    file = dense()
    (tmp_path / "no suffix").write_bytes(file.content)
    model = {
        "path": lambda: marquet.load(tmp_path / "no suffix"),
        "mapped": lambda: marquet.load(tmp_path / "no suffix", map_weights=True),
        "bundle": lambda: marquet.load(zipped({"model.armnn": file.content, "notes.txt": b"hello"})),
        "bundle among others": lambda: marquet.load(
            zipped({"a.armnn": floor(2), "b.armnn": file.content}), member="b.armnn"
        ),
    }[way]()
    expected = trials("record").tensors["fully connected transposed by layers Float32 NCHW"].values
    np.testing.assert_allclose(model.run(arrays_of(model, file))["out0"].ravel(), expected, atol=1e-4)


def test_the_program(cli, tmp_path):
    (tmp_path / "model.armnn").write_bytes(floor(2, 2, name="round down"))
    np.save(tmp_path / "x.npy", X)
    summary = cli("inspect", "model.armnn").stdout
    assert "Arm NN" in summary
    assert "Floor" in summary
    cli("run", "model.armnn", "-i", "x.npy", "-o", "results")
    np.testing.assert_array_equal(np.load(tmp_path / "results/out0.npy"), np.floor(X))
    nodes = json.loads(cli("explain", "model.armnn", "--json").stdout)["nodes"]
    assert [(node["name"], node["op"]) for node in nodes] == [("round down", "Floor")]
    cli("bench", "model.armnn", "--runs", "3")
    cli("compare", "model.armnn", "-i", "x.npy")


def test_names_that_are_empty_or_repeat():
    net = Network()
    a, b, c = (net.input(2, name=name) for name in ("", "x", "x"))
    total = net.add("Addition", [a, b], [info(2)], name="x")
    content = net.finish(total, net.add("Addition", [total, c], [info(2)]), c, names=["", "x", "Input0"])
    model = marquet.load(content)
    assert [port.name for port in model.inputs] == ["Input0", "x", "x@2"]
    assert [port.name for port in model.outputs] == ["Output0", "x@6", "Input0@7"]
    assert run(content, X[0], X[1], X[0]) == [[1.25, 13], [2.25, 17], [1, 4]]


@pytest.mark.parametrize("name", [b'caf\xc3\xa9 \n"*', b"\xff\xfe", b"a\0b", b"x" * 10_000])
def test_odd_names(name):
    content = floor(2, name=name, ports=(name + b"in", name + b"out"))
    assert run(content, X[1]) == [[0, 9]]
    assert [node["op"] for node in marquet.load(content).explain()["nodes"]] == ["Floor"]


OPEN_BATCH = [
    "convolution by layers Float32 NHWC",
    "depthwise times 3 by layers QAsymmU8 NCHW",
    "pool 5 Float32 NHWC",
    "splitter Float32 NCHW",
    "mean Float32 NCHW",
    "resize 3 Float32 NHWC",
    "within 3 Float32 NCHW",
    "fully connected by layers Float32 NCHW",
]


@pytest.mark.parametrize("name", OPEN_BATCH)
def test_shapes_opens_the_batch(name):
    file = trials("record").files[name]
    fixed = marquet.load(file.content)
    x = arrays_of(fixed, file)["in0"]
    expected = fixed.run({"in0": x})
    model = marquet.load(file.content, shapes={"in0": (None, *x.shape[1:])})
    assert [port.shape[0] for port in model.outputs] == [None] * len(expected)
    for key, array in model.run({"in0": np.concatenate([x, x[::-1]])}).items():
        wanted = np.concatenate([expected[key], expected[key][::-1]])
        np.testing.assert_allclose(array, wanted, atol=1e-4, strict=True)


def test_a_transposed_convolution_keeps_its_margins_at_other_sizes():
    net = Network()
    how = (*[u32(0)] * 4, u32(2), u32(2), u8(0), u8(1))  # No padding, strides of 2, no bias, and NCHW.
    ones = (info(1, 1, 1, 3), u8(3), (np.ones(3, np.float32),))
    content = net.finish(
        net.add("TransposeConvolution2d", [net.input(1, 1, 1, 2)], [info(1, 1, 1, 4)], how, ones)
    )
    x = np.array([[[[1, 10, 100]]]], np.float32)
    assert run(content, x[..., :2]) == [[[[[1, 1, 11, 10]]]]]
    assert run(content, x, shapes={"in0": x.shape}) == [[[[[1, 1, 11, 10, 110, 100]]]]]


def test_a_slice_follows_an_axis_that_it_takes_whole():
    net = Network()
    content = net.finish(net.add("Slice", [net.input(1, 2)], [info(1, 1)], (uints(0, 1), uints(1, 1))))
    assert run(content, X, shapes={"in0": (2, 2)}) == [[[4], [9]]]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("reshape", (4, 3, 4, 5)),
        ("splitter", (2, 3, 8, 5)),
        ("slice", (4, 3, 4, 5)),
        ("concat 2", (2, 3, 6, 5)),
    ],
)
def test_shapes_is_refused_where_a_size_is_built_in(name, shape):
    with pytest.raises(marquet.Unsupported, match="size built in that `shapes` changes"):
        marquet.load(trials("record").files[f"{name} Float32 NCHW"].content, shapes={"in0": shape})


def bad(kind, sources, results, *tables):
    net = Network()
    net.input(2, 2)
    return net.finish(net.add(kind, sources, results, *tables, name="culprit"))


def constant(shape, count):
    return (info(*shape), u8(3), (np.zeros(count, np.float32),))


IN, SQUARE = (0, 0), [info(2, 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bad("Floor", [(7, 0)], SQUARE), "reads slot 0 of layer 7, which the file lacks"),
        (bad("Floor", [(0, 1)], SQUARE), "reads slot 1 of layer 0, which the file lacks"),
        (bad("Floor", [(1, 0)], SQUARE), "is in a cycle"),
        (bad("Floor", [IN, IN], SQUARE), "has 2 input slots, but takes 1"),
        (bad("Floor", [IN], [info(3)]), r"output slot 0 is set to float32.*3.*, but the layer gives"),
        (bad("Floor", [IN], [info(2, 2, kind=77)]), "unknown type 77"),
        (bad("Softmax", [IN], SQUARE), "no descriptor"),
        (bad("Constant", [], SQUARE, constant((2, 2), 3)), "takes 16 bytes, but the file has 12"),
        (bad("Constant", [], SQUARE), "lacks the tensor `value`"),
        (bad("Permute", [IN], SQUARE, (uints(1, 1),)), "is not a permutation"),
        (bad("Slice", [IN], SQUARE, (uints(1, 0), uints(2, 2))), "ends at 3 on an axis of size 2"),
        (bad("Concat", [IN], SQUARE, (u32(0), u32(2**32 - 1), u32(2), [])), "but takes 4294967295"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_named(content, message):
    with pytest.raises(marquet.InvalidModel, match=f'layer "culprit".*{message}'):
        marquet.load(content)


def test_what_is_newer_than_any_release_is_unsupported():
    with pytest.raises(marquet.Unsupported, match="layer 1 is of kind 99"):
        marquet.load(bad(99, [IN], SQUARE))
    with pytest.raises(marquet.Unsupported, match=r"culprit.*function has the unknown number 99"):
        marquet.load(bad("Activation", [IN], SQUARE, (u8(99),)))


def test_a_file_that_is_cut_off():
    content = dense().content
    for size in range(32, len(content) - 8):
        with pytest.raises(marquet.InvalidModel, match="cut off or damaged"):
            marquet.load(content[:size])


@pytest.mark.parametrize(
    "root",
    [
        ("name", u32(1), uints(2)),
        ([(u32(1),)], uints(1), uints(2)),
        ([], uints(), uints(), u8(1)),
        (uints(4, 8, 4), "a", "b"),
    ],
)
def test_another_flatbuffer_is_not_taken_for_a_network(root):
    with pytest.raises(marquet.InvalidModel, match="FlatBuffers file of another kind"):
        marquet.load(pack(root))


def test_a_flatbuffer_of_another_form_is_no_model():
    with pytest.raises(marquet.InvalidModel, match="not an ONNX, TFLite or Arm NN model"):
        marquet.load(pack(("name",) * 7))


def shared_data():
    net, value = Network(), (info(2**17, kind=BOOLEAN), u8(1), (np.full(2**17, 2, u8),))
    return net.finish(*[net.add("Constant", [], [info(2**17, kind=BOOLEAN)], value) for _ in range(400)])


def huge_tile():
    net = Network()
    x = net.add("Constant", [], [info(1, 1)], constant((1, 1), 1))
    return net.finish(net.add("Tile", [x], [info(2**20, 2**20)], (uints(2**20, 2**20),)))


@pytest.mark.parametrize(
    "make", [shared_data, huge_tile, lambda: floor(*[1] * 5000), lambda: floor(2**31, 2**31, 2**31)]
)
def test_a_small_file_that_asks_for_too_much(make):
    content, start = make(), time.thread_time()
    with pytest.raises(marquet.LimitExceeded):
        marquet.load(content, threads=1).run({})
    assert time.thread_time() - start < 1


def test_a_long_name_is_not_repeated_for_each_node():
    net = Network()
    x = net.add(
        "Stack", [net.input(1)] * 300, [info(300, 1)], (u32(0), u32(300), uints(1)), name="x" * 100_000
    )
    assert len(json.dumps(marquet.load(net.finish(x)).explain())) < 1_000_000
