"""The ways in which an ONNX file stores a model, and files that are damaged or are something else."""

import contextlib
import gzip
import io
import json
import os
import pickle
import zipfile

import marquet
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_close, f32, i64, load, model, node, normal, run

WEIGHTS = f32(1, 2, 3, 4)
X = {"x": f32(10, 20, 30, 40)}


def adder():
    return model([node("Add", "x w", "y")], X, "y", {"w": WEIGHTS})


def holding(tensor):
    proto = model([], [], tensor.name)
    proto.graph.initializer.append(tensor)
    return proto


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


HEADER = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode().ljust(264)
FOREIGN = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 12345\n",
    "PyTorch checkpoints": zipped(),
    "pickle": pickle.dumps({"weights": [1.0]}, protocol=2),
    "safetensors": len(HEADER).to_bytes(8, "little") + HEADER + bytes(4),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "GGUF": b"GGUF\x03\x00\x00\x00" + bytes(64),
    "HTML": b"\xef\xbb\xbf\r\n<!DOCTYPE html><html><body>Not found</body></html>",
    "JSON": b'{"architectures": ["BertModel"]}',
    "gzip": gzip.compress(adder().SerializeToString(), mtime=0),
    "ONNX as text": onnx.printer.to_text(adder()).encode(),
    "text file": b"Entry not found",
    "not an ONNX, TFLite or Arm NN model": numpy_helper.from_array(WEIGHTS).SerializeToString(),
    "not valid protobuf": bytes(100),
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_a_foreign_file_is_named(tmp_path, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(FOREIGN[cause])
    for source, start in [(path, f"{path}: "), (FOREIGN[cause], "the file")]:
        with pytest.raises(marquet.InvalidModel) as caught:
            marquet.load(source)
        assert str(caught.value).startswith(start)
        assert cause in str(caught.value).removeprefix(start)


def test_ort_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(adder().SerializeToString(), options, providers=["CPUExecutionProvider"])
    with pytest.raises(marquet.InvalidModel, match="ORT format"):
        marquet.load(tmp_path / "model.ort")


def test_a_path_that_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [
        ("absent.onnx", "absent.onnx: .*No such file"),
        ("", "a folder"),
        ("pipe", "not a regular file"),
    ]:
        with pytest.raises(marquet.InvalidModel, match=cause):
            marquet.load(tmp_path / name)


def test_the_format_is_told_by_content_and_the_file_may_go(tmp_path):
    path = tmp_path / "módel name.tflite"
    path.write_bytes(adder().SerializeToString())
    loaded = marquet.load(path)
    path.unlink()
    assert_close(loaded.run(X)["y"], X["x"] + WEIGHTS)


def test_a_file_cut_off_anywhere_says_so():
    proto = adder()
    del proto.opset_import[1:]
    content = proto.SerializeToString()
    for length in range(1, len(content)):
        with pytest.raises(marquet.InvalidModel, match="cut off"):
            marquet.load(content[:length])


def test_a_damaged_file_gives_an_error_or_a_model():
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1]),
        node("Reshape", "c shape", "r"),
        node("Softmax", "r", "y", axis=0),
    ]
    feeds = {"x": normal(1, 2, 3)}
    content = model(nodes, feeds, "y", {"w": normal(2, 2, 1), "shape": i64(-1, 2)}).SerializeToString()
    survivors = 0
    for place in range(len(content)):
        for value in (0, 1, 0x7F, 0xFF, content[place] ^ 2):
            with contextlib.suppress(marquet.Error):
                marquet.load(content[:place] + bytes([value]) + content[place + 1 :], threads=1).run(feeds)
                survivors += 1
    assert 0 < survivors < 5 * len(content) / 2


NUMERIC_TYPES = sorted(helper.get_all_tensor_dtypes() - {TensorProto.STRING, TensorProto.COMPLEX128})


@pytest.mark.parametrize("number", NUMERIC_TYPES, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("shape", [(), (0, 2), (1, 5)])
def test_every_type_and_encoding(number, raw, shape):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    values = [4, 0.5, 1, 2, 1] if dtype == ml_dtypes.float8_e8m0fnu else [-2, 1, 0, -1, 1]
    array = np.array(values)[: int(np.prod(shape))].astype(dtype).reshape(shape)
    tensor = (
        numpy_helper.from_array(array, "t")
        if raw
        else helper.make_tensor("t", number, shape, array.flatten())
    )
    (actual,) = run(holding(tensor), {})
    assert (actual.dtype, actual.shape, actual.tolist()) == (array.dtype, array.shape, array.tolist())


def test_any_byte_but_zero_is_true():
    proto = model([node("Cast", "t", "y", to=TensorProto.INT32)], [], "y")
    proto.graph.initializer.append(helper.make_tensor("t", TensorProto.BOOL, [3], b"\x00\x02\xff", raw=True))
    assert_close(run(proto, {}), [np.int32([0, 1, 1])])


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, marquet.InvalidModel, "takes 12 bytes, but the file has 8"),
        ({"dims": [1], "float_data": [1, 2]}, marquet.InvalidModel, "takes 4 bytes, but the file has 8"),
        ({"dims": [1], "int64_data": [1]}, marquet.InvalidModel, "field for another type"),
        ({"dims": [-1], "raw_data": bytes(4)}, marquet.InvalidModel, "size -1"),
        (
            {"dims": [9], "data_type": TensorProto.INT4, "raw_data": bytes(4)},
            marquet.InvalidModel,
            "takes 5 bytes",
        ),
        ({"dims": [2**40, 2**40]}, marquet.LimitExceeded, ""),
        ({"dims": [2**40]}, marquet.LimitExceeded, "memory_bytes"),
        ({"dims": [1] * 17, "raw_data": bytes(4)}, marquet.LimitExceeded, "rank"),
        ({"data_type": TensorProto.UNDEFINED}, marquet.InvalidModel, "undefined"),
        ({"string_data": [b"a"]}, marquet.InvalidModel, "another type"),
        ({"data_type": TensorProto.COMPLEX128}, marquet.Unsupported, "complex128"),
        ({"data_type": 200}, marquet.Unsupported, "200"),
    ],
)
def test_a_bad_tensor_is_named(fields, error, cause):
    with pytest.raises(error, match=f'tensor "t": .*{cause}'):
        load(holding(TensorProto(**{"name": "t", "data_type": TensorProto.FLOAT, **fields})))


def sparse(indices, shape=(2, 3)):
    return helper.make_sparse_tensor(
        numpy_helper.from_array(f32(5, 7), "s"), numpy_helper.from_array(indices), shape
    )


@pytest.mark.parametrize("indices", [i64(1, 5), i64([0, 1], [1, 2])])
def test_sparse_tensors(indices):
    proto = model([node("Constant", "", "c", sparse_value=sparse(indices))], [], "s c")
    proto.graph.sparse_initializer.append(sparse(indices))
    assert_close(run(proto, {}), [f32([0, 5, 0], [0, 0, 7])] * 2)


@pytest.mark.parametrize("indices", [i64(1, 6), i64(-1, 2), i64([0, 1], [0, 3]), i64(1)])
def test_sparse_indices_are_checked(indices):
    with pytest.raises(marquet.InvalidModel, match="sparse"):
        load(model([node("Constant", "", "c", sparse_value=sparse(indices))], [], "c"))


def test_names_shapes_and_metadata_are_the_files():
    nodes = [
        node("Neg", "x", "minus"),
        node("Dropout", "minus", "same"),
        node("Abs", "same", "y", name="last"),
    ]
    proto = model(nodes, [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", None, -1, 1])], "y")
    helper.set_model_props(proto, {"labels": "cat, dog"})
    loaded = load(proto)
    assert loaded.metadata == {"labels": "cat, dog"}
    assert loaded.inputs[0].shape == ("batch", None, None, 1)
    x = normal(2, 1, 3, 1)
    assert_close(list(loaded.run({"x": x}, outputs=["minus", "same"]).values()), [-x, -x])
    assert {name for row in loaded.explain()["nodes"] for name in row["sources"]} >= {"minus", "last"}


def test_a_long_graph_in_reverse_order():
    count = 100_000
    nodes = [
        helper.make_node("Cos" if step % 2 else "Neg", [f"v{step}"], [f"v{step + 1}"])
        for step in range(count)
    ]
    proto = model(nodes[::-1], {"v0": f32(1)}, f"v{count}")
    fixed_point_of_cosine = f32(0.7390851)
    assert_close(run(proto, {"v0": f32(1)}), [fixed_point_of_cosine])
    with pytest.raises(marquet.LimitExceeded, match="nodes"):
        load(proto, limits={"nodes": count - 1})


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (
            [node("Neg", "a", "y"), node("Add", "x b", "a"), node("Neg", "a", "b")],
            'cycle through "a" and "b"',
        ),
        ([node("Neg", "ghost", "y")], 'Neg "y": value "ghost" is not defined'),
        ([node("Neg", "x", "z")], 'value "y" is not defined'),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], '"y" is defined twice'),
    ],
)
def test_a_bad_graph_is_explained(nodes, cause):
    with pytest.raises(marquet.InvalidModel, match=cause):
        load(model(nodes, X, "y"))


def test_the_memory_limit_covers_all_constants():
    proto = model([node("Add", "a b", "y")], [], "y", {"a": normal(200), "b": normal(200)})
    with pytest.raises(marquet.LimitExceeded, match="memory_bytes"):
        load(proto, limits={"memory_bytes": 1000})


def save_external(path, proto=None, **entries):
    proto = proto or adder()
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize("one_file", [False, True])
def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch, one_file):
    nodes = [
        node("Constant", "", "c", value=numpy_helper.from_array(WEIGHTS, "c")),
        node("Sum", "x w c", "y"),
    ]
    proto = model(nodes, X, "y", {"odd": np.int8([1]), "w": WEIGHTS})
    settings = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, **settings)
    assert_close(marquet.load(tmp_path / "model.onnx").run(X)["y"], X["x"] + 2 * WEIGHTS)
    with pytest.raises(marquet.InvalidModel, match="loaded from its path"):
        marquet.load((tmp_path / "model.onnx").read_bytes())
    monkeypatch.chdir(tmp_path)
    assert_close(marquet.load("model.onnx").run(X)["y"], X["x"] + 2 * WEIGHTS)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs/1a", location="model.onnx_data")
    WEIGHTS.tofile(tmp_path / "blobs/2b")
    folder = tmp_path / "snapshots/main/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1a")
    (folder / "model.onnx_data").symlink_to("../../../blobs/2b")
    assert_close(marquet.load(folder / "model.onnx").run(X)["y"], X["x"] + WEIGHTS)


@pytest.mark.parametrize(
    "location", ["../model-2/w", "inner/../../model-2/w", "{root}/model-2/w", "link", "linked/w"]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    path = save_external(tmp_path / "model/model.onnx", location=location.format(root=tmp_path))
    for name in ("model-2", "model/inner"):
        (tmp_path / name).mkdir()
    WEIGHTS.tofile(tmp_path / "model-2/w")
    (tmp_path / "model/link").symlink_to("../model-2/w")
    (tmp_path / "model/linked").symlink_to("../model-2")
    with pytest.raises(marquet.InvalidModel, match="outside the model's folder"):
        marquet.load(path)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent"}, "absent.*No such file"),
        ({"location": "."}, "folder"),
        ({}, "location"),
        ({"location": "w", "offset": 4}, "cut off"),
        ({"location": "w", "offset": 2**63 - 1}, "cut off"),
        ({"location": "w", "offset": -4}, "offset"),
        ({"location": "w", "length": "many"}, "length"),
        ({"location": "w", "length": 8}, "takes 16 bytes"),
    ],
)
def test_bad_external_data_is_explained(tmp_path, entries, cause):
    WEIGHTS.tofile(tmp_path / "w")
    with pytest.raises(marquet.InvalidModel, match=f'tensor "w": .*{cause}'):
        marquet.load(save_external(tmp_path / "model.onnx", **entries))


def test_a_tensor_of_more_than_4_gb(tmp_path):
    rows, offset = 2**28 + 5, 3
    # The file is sparse, and mapped, so only the rows that are asked for get read.
    with open(tmp_path / "table", "wb") as table:
        table.seek(offset + (rows - 1) * WEIGHTS.nbytes)
        table.write(WEIGHTS.tobytes())
    feeds = {"rows": i64(rows - 1, 0)}
    proto = model([node("Gather", "table rows", "y")], feeds, "y", {"table": WEIGHTS[None]})
    proto.graph.initializer[0].dims[0] = rows
    loaded = marquet.load(
        save_external(tmp_path / "model.onnx", proto, location="table", offset=offset), map_weights=True
    )
    assert_close(loaded.run(feeds)["y"], np.stack([WEIGHTS, 0 * WEIGHTS]))
