"""Choices made while loading: signatures, shapes and a bundle's member. Also labels, and foreign files."""

import copy
import threading
import zipfile

import marquet
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper
from tflite_cases.case import F32, fixed, given
from tflite_files import account, labelled, with_signatures, zipped

from bench.tflite_writer import Graph, LiteRT, Op, Tensor, constant, graph_of, ints, options, run, write

ONES = np.ones(2, F32)


def call(model, x=ONES):
    return model.run({"x": x} if model.inputs else {})["y"].tolist()


@pytest.mark.parametrize("first", ["add", "peek", "negate"])
def test_signatures_share_variables_as_on_litert(first):
    model, peer = marquet.load(account(), signature=first), Interpreter(model_content=account())
    for step, name in enumerate(["add", "peek", "add", "negate", "peek", "store", "peek", "add", "peek"]):
        x = ONES * step
        expected = peer.get_signature_runner(name)(**({} if name == "peek" else {"x": x}))["y"]
        assert call(model.signature(name), x) == expected.tolist()


@pytest.mark.parametrize(("initialized", "start"), [(True, [10, 20]), (False, [0, 0])])
@pytest.mark.parametrize("resetter", ["add", "peek", "negate"])
def test_any_signature_resets_them_all(initialized, start, resetter):
    peek = marquet.load(account(initialized), signature="peek")
    assert call(peek) == start
    call(peek.signature("add"))
    assert call(peek) != start
    peek.signature(resetter).reset()
    assert call(peek) == start


def test_clones_and_contexts_have_variables_of_their_own():
    add = marquet.load(account(), signature="peek").signature("add")
    call(add)
    clone = copy.copy(add)
    assert add.context().run({"x": ONES})["y"].tolist() == [11, 21]
    assert call(clone, ONES * 5) == call(clone.signature("peek")) == call(clone.signature("add"), ONES * 0)
    assert (call(clone.signature("peek")), call(add.signature("peek"))) == ([15, 25], [11, 21])


def test_runs_of_all_signatures_keep_one_order():
    add = marquet.load(account(), signature="add")
    peek = add.signature("peek")
    seen = [(add.submit({"x": ONES}), peek.submit({}))[1] for _ in range(50)]
    assert call(peek) == [60, 70]
    assert [future.result()["y"][0] for future in seen] == list(range(11, 61))


def test_threads_may_use_signatures_at_once():
    model = marquet.load(account(), signature="negate")

    def work():
        for _ in range(200):
            call(model.signature("add"))
            call(model.signature("peek"))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert call(model.signature("peek")) == [810, 820]


def test_signatures_that_disagree_on_a_variable_are_refused():
    add = marquet.load(account(False, (3,)), signature="add")
    with pytest.raises(marquet.Unsupported, match=r"total.* in this signature"):
        add.signature("peek")
    assert call(add) == [1, 1]


def test_an_unknown_signature_is_an_error():
    with pytest.raises(marquet.InvalidInput, match=r'no signature "sum"; it has "add"'):
        marquet.load(account()).signature("sum")
    with pytest.raises(marquet.InvalidInput, match="nor any other"):
        marquet.load(negation()).signature("sum")


def test_signatures_share_what_they_carry():
    def step(name):
        x, cache, y, later = (Tensor(F32, (2,), name=name) for name in ["x", "cache", "y", "next"])
        return Graph([x, cache], [Op(name, [cache, x], [later]), Op("ABS", [later], [y])], [y, later])

    content = with_signatures(add=step("ADD"), scale=step("MUL"))
    add = marquet.load(content, signature="add", carry={"next": "cache"})
    assert [call(add), call(add.signature("scale"), ONES * 3), call(add)] == [[1, 1], [3, 3], [4, 4]]


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D"])
def test_signatures_share_packed_weights(kind):
    """The memory limit has room for one packing."""
    weights = fixed((512, 512) if kind == "FULLY_CONNECTED" else (512, 1, 1, 512))
    settings = options("Conv2D", strideH=1, strideW=1) if kind == "CONV_2D" else options("FullyConnected")
    x = given((4, 512) if kind == "FULLY_CONNECTED" else (1, 2, 2, 512))
    layer = graph_of(Op(kind, [x, weights, constant(np.zeros(512), F32)], [Tensor()], settings))
    model = marquet.load(with_signatures(a=layer, b=layer, c=layer), limits={"memory_bytes": 3 << 19})
    for name in "abc":
        (y,) = run(model.signature(name), [x.feed])
        expected = x.feed.reshape(4, 512) @ weights.data.reshape(512, 512).T
        np.testing.assert_allclose(y.reshape(4, 512), expected, atol=1e-3)


def reshaping(shape, target):
    x, inner = Tensor(F32, shape, name="x"), Tensor(F32)
    ops = [
        Op("RESHAPE", [x, ints(target)], [inner]),
        Op("SOFTMAX", [inner], [Tensor()], options("Softmax", beta=1)),
    ]
    inner.name = "flat"
    return write(Graph([x], ops, ops[-1].outputs))


@pytest.mark.parametrize(
    ("shape", "target", "asked", "fed"),
    [
        ((1, 4, 6), [-1, 24], (None, 4, 6), (3, 4, 6)),
        ((1, 4, 6), [-1, 24], (5, 4, 6), (5, 4, 6)),
        ((1, 4, 6), [-1, 6], (None, None, 6), (2, 7, 6)),
        ((1, 4, 4, 6), [1, -1, 2], (1, None, None, 6), (1, 3, 9, 6)),
        ((1, 32), [1, -1, 8], (1, None), (1, 72)),
        ((32,), [1, -1], (None,), (50,)),
        ((1, 1, 6), [-1, 6], (1, None, 6), (1, 4, 6)),
    ],
)
def test_shapes_resize_inputs_as_litert_does(shape, target, asked, fed):
    content, x = reshaping(shape, target), given(fed).feed
    model = marquet.load(content, shapes={"x": asked})
    assert model.inputs[0].shape == asked
    np.testing.assert_allclose(run(model, [x])[0], LiteRT(content).run([x])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "target", "asked"),
    [
        ((1, 4, 6), [1, 24], (None, 4, 6)),
        ((1, 4, 6), [1, -1], (None, 4, 6)),
        ((1, 4, 6), [1, -1], (3, 4, 6)),
        ((1, 4, 6), [1, -1, 2], (None, None, 6)),
        ((2, 4, 6), [2, -1], (None, 4, 6)),
        ((1, 4, 6), [-1, 24], (1, None, 6)),
        ((1, 4, 6), [1, 24], (1, 6, 4)),
        ((1, 1, 1, 6), [-1, 6], (1, None, None, 6)),
    ],
)
def test_a_reshape_with_the_old_size_is_refused_by_name(shape, target, asked):
    with pytest.raises(marquet.Unsupported, match=r'size built in.*"flat"'):
        marquet.load(reshaping(shape, target), shapes={"x": asked})


def test_a_batch_that_is_folded_into_rows_must_come_back():
    x, rows = Tensor(F32, (1, 4, 6), name="x"), Tensor()
    ops = [
        Op("RESHAPE", [x, ints([-1, 6])], [rows]),
        Op("RESHAPE", [rows, ints([1, -1, 6])], [Tensor(name="back")]),
    ]
    content = write(Graph([x], ops, ops[1].outputs))
    assert marquet.load(content, shapes={"x": (1, 7, 6)}).outputs[0].shape == (1, 7, 6)
    with pytest.raises(marquet.Unsupported, match='"back"'):
        marquet.load(content, shapes={"x": (None, 4, 6)})


def test_a_real_model_has_its_labels(corpus):
    labels = marquet.load(corpus / "tflite/mobilenet_v2_224_int8.tflite").outputs[0].labels
    with zipfile.ZipFile(corpus / "tflite/mobilenet_v2_224_int8.tflite") as archive:
        assert list(labels) == archive.read(archive.namelist()[0]).decode().splitlines()


def test_a_slice_that_would_drop_batch_items_is_refused():
    x = Tensor(F32, (1, 6), name="x")
    cut = Op("SLICE", [x, ints([0, 2]), ints([1, 3])], [Tensor(name="part")])
    with pytest.raises(marquet.Unsupported, match='"part"'):
        marquet.load(write(Graph([x], [cut], cut.outputs)), shapes={"x": (None, 6)})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"image": (1, 2)}, 'names "image", but the inputs are "x"'), ({"x": (4,)}, "shape 4")],
)
def test_shapes_must_fit_the_inputs(shapes, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        marquet.load(reshaping((1, 4), [-1]), shapes=shapes)


def test_shapes_hold_for_like_inputs_of_other_signatures():
    def negate(size):
        x, y = Tensor(F32, (1, size), name="x"), Tensor(F32, (1, size), name="y")
        return Graph([x], [Op("NEG", [x], [y])], [y])

    content = with_signatures(a=negate(4), b=negate(4), c=negate(5))
    model = marquet.load(content, signature="a", shapes={"x": (None, 4)})
    assert [model.signature(name).outputs[0].shape for name in "bc"] == [(None, 4), (1, 5)]


def onnx_flattening(target):
    graph = helper.make_graph(
        [helper.make_node("Reshape", ["x", "target"], ["y"], name="flatten")],
        "flattening",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, "rows", 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, None])],
        [numpy_helper.from_array(np.int64(target), "target")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_shapes_open_and_fix_the_inputs_of_onnx_models():
    model = marquet.load(onnx_flattening([0, -1]).SerializeToString(), shapes={"x": (None, 2, 3)})
    assert (model.inputs[0].shape, model.outputs[0].shape[0]) == ((None, 2, 3), None)
    x = given((4, 2, 3)).feed
    np.testing.assert_array_equal(model.run({"x": x})["y"], x.reshape(4, 6))
    with pytest.raises(marquet.Unsupported, match='Reshape "flatten"'):
        marquet.load(onnx_flattening([1, -1]).SerializeToString(), shapes={"x": (None, None, 3)})


@pytest.mark.parametrize(
    ("name", "shape"),
    [("blazeface_short_f16", (1, 192, 160, 3)), ("resnet8_cifar10_f32", (3, 32, 32, 3))],
)
def test_real_models_take_other_shapes(corpus, name, shape):
    path, x = corpus / "tflite" / f"{name}.tflite", given(shape, low=0, high=1).feed
    asked = tuple(
        None if old != new else new
        for old, new in zip(marquet.load(path).inputs[0].shape, shape, strict=True)
    )
    model = marquet.load(path, shapes={marquet.load(path).inputs[0].name: asked})
    for ours, theirs in zip(run(model, [x]), LiteRT(path.read_bytes(), "optimized").run([x]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def negation(name="NEG"):
    x, y = Tensor(F32, (2,), name="x"), Tensor(F32, (2,), name="y")
    return write(Graph([x], [Op(name, [x], [y])], [y]))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("padding", [b"", b"\0\0"])
def test_a_member_of_a_bundle(tmp_path, method, padding):
    inner = padding + zipped({"deep.tflite": negation("EXP"), "graph.binarypb": b"\x08\x01"}, method)
    files = {
        "negate.tflite": negation(),
        "square": negation("SQUARE"),
        "inner.task": inner,
        "notes.txt": b"hi",
    }
    content = padding + zipped(files, method)
    (tmp_path / "x.task").write_bytes(content)
    for source, settings in [
        (content, {}),
        (tmp_path / "x.task", {}),
        (tmp_path / "x.task", {"map_weights": True}),
    ]:
        for member, expected in [("negate.tflite", -2), ("square", 4), ("deep.tflite", np.exp(2))]:
            assert call(marquet.load(source, member=member, **settings), 2 * ONES) == pytest.approx(
                [expected] * 2
            )
    assert call(marquet.load(content, member="inner.task/deep.tflite"), 0 * ONES) == [1, 1]
    assert call(marquet.load(inner), 0 * ONES) == [1, 1]
    for member in [{}, {"member": "notes.txt"}]:
        with pytest.raises(
            marquet.InvalidInput, match=r'"negate.tflite", "square" and "inner.task/deep.tflite"'
        ):
            marquet.load(content, **member)


def test_bad_bundles_fail_cleanly():
    content = zipped({"a.tflite": negation()})
    with pytest.raises(marquet.InvalidInput, match="not a zip bundle"):
        marquet.load(negation(), member="a.tflite")
    with pytest.raises(marquet.InvalidModel, match="cut off"):
        marquet.load(content[:-30])
    with pytest.raises(marquet.InvalidModel, match="checksum"):
        marquet.load(content.replace(b"TFL3", b"TFL4"))
    with pytest.raises(marquet.InvalidModel, match=r'member "a.tflite": .*a text file'):
        marquet.load(zipped({"a.tflite": b"Not found"}))
    with pytest.raises(marquet.Unsupported, match="other than deflate"):
        marquet.load(zipped({"a.tflite": negation()}, zipfile.ZIP_BZIP2))
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        marquet.load(
            zipped({"a.tflite": bytes(17 << 20)}, zipfile.ZIP_DEFLATED), limits={"memory_bytes": 1 << 20}
        )
    for _ in range(5):
        content = zipped({"inner.task": content})
    with pytest.raises(marquet.LimitExceeded, match="deep"):
        marquet.load(content)


def test_labels_come_from_the_metadata():
    files = {
        "en.txt": "\ufeffcat\r\n\r\ncafé\r\n\r\n".encode(),
        "de.txt": b"Katze\n",
        "ids.txt": b"a\nb",
        "v.txt": b"x",
    }
    content = labelled(
        [[("v.txt", 5), ("en.txt", 2), ("de.txt", 2)], [], [("ids.txt", 3)], [("gone.txt", 2)]], files
    )
    for source in [content, zipped({"m.tflite": content})]:
        labels = [list(info.labels or []) for info in marquet.load(source).outputs]
        assert labels == [["cat", "", "café"], [], ["a", "b"], []]
    assert not any(info.labels for info in marquet.load(content[:-30]).outputs)


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"LITERTLM\x01\0\0\0", "LiteRT-LM"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"lmgg\x99\xca\0\0", "GGML"),
        (b"\x1c\0\0\0ET12eh00", "ExecuTorch"),
        (b'<?xml version="1.0"?>\n<net name="m" version="11">', "OpenVINO"),
        (b'{"learner":{"attributes":{}}}', "XGBoost"),
        (b"tree\nversion=v4\nnum_class=1\n", "LightGBM"),
        (field(1, field(1, b"input") + field(2, b"Placeholder")), "TensorFlow graph"),
        (b"\x08\x01" + field(2, field(1, field(2, field(1, field(1, b"Const"))))), "SavedModel"),
        (b"\x08\x04" + field(2, field(1, field(1, b"image") + field(3, field(4, b"\x08\x01")))), "Core ML"),
        (zipped({"config.json": b"{}", "model.weights.h5": b"\x89HDF"}), "Keras"),
        (zipped({"archive/data.pkl": b"\x80\x02"}), "PyTorch checkpoint"),
        (zipped({"TF_LITE_PREFILL_DECODE.txt": b"a"}), 'no such model, only "TF_LITE'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named(content, kind):
    with pytest.raises(marquet.InvalidModel, match=f"not an ONNX, TFLite or Arm NN model.*{kind}"):
        marquet.load(content)
