"""Small valid files for each fuzz target. As a script, it writes them all to FOLDER/TARGET/.

As a pytest plugin, it adds every small model that a test loads from bytes to $MARQUET_FUZZ_SEEDS.
"""

import hashlib
import os
import sys
import zipfile
from pathlib import Path

import exported_graphs
import language_models
import marquet
import numpy as np
import onnx
import string_models
from armnn_trials import trials
from command_line import saved
from google.protobuf import text_format
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from picture_files import bmp, exif, png, without_huffman_tables
from PIL import Image
from random_graphs import random_network
from tflite_cases import all_cases
from tflite_files import account, labelled, zipped

from bench.tflite_writer import model_of, pack

MOST_BYTES = 16384


def node_suite():
    """Operands are named by their place, so that a node from one file fits into another."""
    for case in load_model_tests(kind="node"):
        folder = Path(case.model_dir)
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        names = {
            info.name: f"v{place}"
            for place, info in enumerate([*graph.input[:1], *graph.output, *graph.input[1:]])
        }
        if len(graph.node) == 1 and not any(attribute.HasField("g") for attribute in graph.node[0].attribute):
            for info in [*graph.input, *graph.output]:
                info.name = names[info.name]
            for operands in (graph.node[0].input, graph.node[0].output):
                operands[:] = [names.get(name, name) for name in operands]
        graph.name = model.producer_name = ""
        for info in graph.output:
            info.ClearField("type")
        # Each variant has fewer inputs and more constants: weights get packed, and at last all is folded.
        for place in reversed(range(len(graph.input))):
            if place == 0:
                yield model.SerializeToString()
            if graph.input[place].type.HasField("tensor_type"):
                graph.initializer.append(onnx.load_tensor(folder / f"test_data_set_0/input_{place}.pb"))
                graph.initializer[-1].name = graph.input.pop(place).name
        yield model.SerializeToString()


def onnx_seeds():
    yield from node_suite()
    for _, model, _ in string_models.all_models(open_sizes=True):
        yield model.SerializeToString()
    for seed in range(200):
        network = random_network(seed)
        yield type(network)(seed, network.layers[:3]).model().SerializeToString()


def onnx_text_seeds():
    for _, model, _ in string_models.all_models(open_sizes=True):
        yield text_format.MessageToBytes(model, as_one_line=True, use_short_repeated_primitives=True)
    for seed in range(20):
        yield text_format.MessageToBytes(random_network(seed).model())


def without_weights(model):
    """Large initialisers become nodes that fill their shapes."""
    graph = model.graph
    fills = []
    for tensor in [tensor for tensor in graph.initializer if tensor.ByteSize() > 200]:
        array = numpy_helper.to_array(tensor)
        sizes = f"{tensor.name}/sizes"
        value = numpy_helper.from_array(array.ravel()[:1])
        fills.append(helper.make_node("ConstantOfShape", [sizes], [tensor.name], value=value))
        tensor.CopyFrom(numpy_helper.from_array(np.int64(array.shape), sizes))
    nodes = [*fills, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model.SerializeToString()


def decoder_seeds():
    models = [
        language_models.builder_style(),
        language_models.builder_style(window=3, slides=True),
        language_models.builder_style(long_rope_after=4),
        language_models.optimum_style(),
        language_models.uncached(),
        language_models.slotted(12),
        language_models.shifting(12),
        language_models.merged(),
        language_models.recurrent(),
        exported_graphs.decoder(layers=1),
        exported_graphs.decoder(np.float16, dynamo=True, layers=1),
    ]
    return map(without_weights, models)


def tflite_seeds():
    for number, case in enumerate(all_cases()):
        model = model_of(*case.graphs)
        if number % 3 == 0 and case.resizable and case.graphs[0].inputs:
            tensor = model.subgraphs[0].tensors[0]
            tensor.shapeSignature = [-1] * len(tensor.shape)
        yield pack(model)


def armnn_seeds():
    return [file.content for file in trials("CpuAcc").files.values()]


def bundle_seeds():
    model = labelled(
        [[("a.txt", 2)], [("b.txt", 3), ("a.txt", 2)]], {"a.txt": b"cat\r\ndog\n", "b.txt": b"x"}
    )
    yield model
    yield account()
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield zipped({"first.tflite": model, "notes.txt": b"hello"}, method)
        inner = zipped({"second.tflite": model}, method)
        yield b"\0\0" + zipped({"first.tflite": model, "inner.task": inner})


def arrays():
    for dtype in ("f4", ">f8", "f2", "i1", "i8", "u2", "?", "c8"):
        for shape in ((), (0, 3), (5,), (2, 3, 2)):
            yield np.ones(shape, dtype, order="F" if dtype == "i8" else "C")


TEXT_ARRAYS = [np.array([["a", "caf\u00e9"]], dtype) for dtype in ("<U4", ">U5")] + [np.array([b"ab", b""])]


def tensor_proto_seeds():
    for array in arrays():
        array = array.astype(array.dtype.newbyteorder("="))
        yield numpy_helper.from_array(array, "x").SerializeToString()
        number = helper.np_dtype_to_tensor_dtype(array.dtype)
        yield helper.make_tensor("x", number, array.shape, array.ravel()).SerializeToString()
    yield helper.make_tensor("x", onnx.TensorProto.INT4, [3], [1, -2, 3]).SerializeToString()
    yield numpy_helper.from_array(np.array([["a", "caf\u00e9"]], object), "x").SerializeToString()


def picture_seeds():
    pixels = np.arange(9 * 6 * 3, dtype=np.uint8).reshape(9, 6, 3)
    picture = Image.fromarray(pixels)
    for mode in ("RGB", "L", "P", "RGBA", "1"):
        yield from (saved(picture.convert(mode).save, kind) for kind in ("PNG", "BMP"))
    yield png(pixels * np.uint16(300), 16, interlaced=True, after=[(b"eXIf", exif(5))])
    yield png(pixels[..., :1] % 4, 2, before=[(b"tRNS", b"\0\1")])
    yield bmp(pixels[..., 0] * np.uint16(300), 16, masks=(0xF00, 0xF0, 0xF, 0xF000), top_down=True)
    yield bmp(pixels[..., 0] % 16, 4, palette=pixels.reshape(-1, 3)[:16], core=True)
    yield saved(picture.save, "JPEG", exif=b"Exif\0\0" + exif(6, thumbnail=3))
    yield saved(picture.convert("L").save, "JPEG", progressive=True)
    yield saved(picture.convert("CMYK").save, "JPEG", restart_marker_blocks=1)
    yield without_huffman_tables(saved(picture.save, "JPEG"))


def texts(*samples):
    return [text.encode(encoding) for text in samples for encoding in ("utf-8", "utf-16")]


SEEDS = {
    "onnx": onnx_seeds,
    "tflite": tflite_seeds,
    "armnn": armnn_seeds,
    "armnn_deserializer": armnn_seeds,
    "bundle": bundle_seeds,
    "decoder": decoder_seeds,
    "npy": lambda: [saved(np.save, array) for array in [*arrays(), *TEXT_ARRAYS]],
    "npy_header": lambda: [saved(np.save, array) for array in arrays()],
    "onnx_text": onnx_text_seeds,
    "npz": lambda: [saved(save, x=a, y=a) for a in arrays() for save in (np.savez, np.savez_compressed)],
    "pb": tensor_proto_seeds,
    "cache": lambda: [b"Marquet's cache entry, format 1\n" + b"0" * size for size in range(0, 200, 8)],
    "table": lambda: texts(
        "1,2\n3,4.5\n",
        'Title\r\na;"b"\r\n1,5;-2e3\r\n',
        "[[1, 2], [3, 4]]",
        "1 2 3 # c\n4\n",
        ",1|true\n,2|\u22121",
    ),
    "columns": lambda: texts(
        'a,b c,n\n1.5,"x, ""y""",2\n,,3\n',
        'Title\r\n\r\nN;A;B-C;\r\n1;2,5;"caf\u00e9\r\n";\r\n;;;\r\n0;NA;z;',
        "n\ta\ntrue\t-2e3\n",
        'b_c\n""\nx,y\n',
        "p|q\nr|s\n",
    ),
    "strings": lambda: texts(
        "one\r\n\r\ncaf\u00e9\r\n\r\n",
        '[["a", "\\u00e9"], ["", "\\n"]]',
        '{"a": 2.5, "b": null}',
        '{"1": "x", "-2": "y"}',
    ),
    "labels": lambda: texts("background\ncat\ndog\n", "1: cat\r\n2: caf\u00e9\r\n5: dog\r\n"),
    "picture": picture_seeds,
    "delegate_options": lambda: [
        b"backends=['GpuAcc', 'CpuAcc']\nnumber-of-threads= 12\n",
        b"logging-severity=Info\nenable-fast-math=True\ngpu-tuning-level=3",
        b"reduce-fp32-to-fp16=1\ncached-network-filepath=/some/folder/network.bin",
    ],
    "delegate_strings": lambda: [
        np.int32([0, 8]).tobytes(),
        np.int32([3, 20, 23, 23, 40]).tobytes() + b"oneand a longer text",
    ],
}


def keep(folder, content):
    if len(content) <= MOST_BYTES:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def pytest_configure():
    load = marquet.load

    def recording_load(source, **options):
        if isinstance(source, bytes):
            keep(
                Path(os.environ["MARQUET_FUZZ_SEEDS"], "tflite" if source[4:8] == b"TFL3" else "onnx"), source
            )
        return load(source, **options)

    marquet.load = recording_load


if __name__ == "__main__":
    for target, make in SEEDS.items():
        for content in make():
            keep(Path(sys.argv[1], target), content)
