"""The parts of TFLite's language models: weights in blocks, caches updated in place, and composites."""

import marquet
import numpy as np
import pytest
from onnx_models import assert_close, generator, integers, normal
from test_weight_memory import assert_held_once
from tflite_decoder import VOCABULARY, Sketch, decoder_file, step_inputs

from bench.tflite_writer import (
    Graph,
    LiteRT,
    Op,
    Tensor,
    constant,
    fed,
    graph_of,
    model_of,
    options,
    pack,
    run,
    write,
)


def kernels(model):
    return [str(row["kernel"]) for row in model.explain()["nodes"]]


@pytest.mark.parametrize("cap", [None, 1.5])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_decoder_agrees_with_litert(transposed, cap):
    content = decoder_file(transposed, cap=cap)
    peer = LiteRT(content).interpreter.get_signature_runner("decode")
    shapes = {name: details["shape"] for name, details in peer.get_input_details().items() if "cache" in name}
    caches, buffers = (
        {name: np.zeros(shape, np.float32) for name, shape in shapes.items()} for _ in range(2)
    )
    plain = marquet.load(content, signature="decode")
    carried = [
        marquet.load(content, signature="decode", carry={"kv_cache_*": "kv_cache_*"}, backends=[backend])
        for backend in ("cpu", "reference")
    ]
    decoder = plain.decoder()
    for position, token in enumerate(generator().integers(VOCABULARY, size=24).tolist()):
        feeds = step_inputs(token, position)
        copied = plain.run(feeds | caches)
        caches = peer(**feeds, **caches)
        expected = caches.pop("logits")
        assert_close(decoder.feed([token]), expected[0, 0])
        for outputs in (
            copied,
            plain.run(feeds | buffers, out=buffers),
            *(one.run(feeds) for one in carried),
        ):
            assert_close(outputs["logits"], expected)
    assert_close([buffers[name] for name in caches], list(caches.values()))
    assert sum("attention" in kernel for kernel in kernels(carried[0])) >= 2


def quantised(dtype, shape, block_size, scale_type=np.float16):
    """Weights in blocks, or with a block size of 0 by channel, and the numbers that they stand for."""
    codes = integers(np.int8, *shape, **({"low": -8, "high": 7} if dtype == "INT4" else {"low": -127}))
    data = codes[:, ::2] & 15 | codes[:, 1::2] << 4 if dtype == "INT4" else codes
    span = block_size or shape[1]
    scales = (
        generator().uniform(0.5, 1, (shape[0], shape[1] // span)) / np.abs(codes[0]).max() / shape[1] ** 0.5
    )
    scales = scales.astype(scale_type)
    tensor = Tensor(dtype, shape, None if block_size else (scales[:, 0], 0, 0), data=data)
    if block_size:
        tensor.blocks = (constant(scales), block_size)
    return tensor, codes * scales.astype(np.float32).repeat(span, 1)


def dense(x, weights, bias=None):
    y = Tensor(shape=(x.shape[0], weights.shape[0]))
    return Op("FULLY_CONNECTED", [x, weights, bias], [y], options("FullyConnected"))


FORMS = [("INT4", 32), ("INT4", 128), ("INT8", 32), ("INT4", 0)]


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(("dtype", "block_size"), FORMS)
def test_products_round_no_worse_than_litert(dtype, block_size, rows):
    x, bias = fed(normal(rows, 384)), normal(200)
    weights, reals = quantised(dtype, (200, 384), block_size)
    content = write(graph_of(dense(x, weights, constant(bias))))
    exact = x.feed @ reals.T + bias
    assert_close(run(marquet.load(content, backends=["reference"]), [x.feed]), [exact])
    # LiteRT has no kernel for int8 blocks, so all forms are held to its way of rounding each row.
    step = np.abs(x.feed).max(axis=1, keepdims=True) / 127
    by_row = np.round(x.feed / step) * step @ reals.T + bias
    (ours,) = run(marquet.load(content), [x.feed])
    assert np.std(ours - exact) < np.std(by_row - exact)
    if dtype == "INT4":
        # Each rounds by itself, so their errors may add up.
        (theirs,) = LiteRT(content, "xnnpack").run([x.feed])
        assert np.linalg.norm(ours - theirs) < 2 * np.linalg.norm(by_row - exact)


@pytest.mark.parametrize(("dtype", "block_size"), FORMS)
def test_weights_keep_their_size(tmp_path, dtype, block_size):
    def save(name, width, layers):
        row = Tensor(shape=(1, width))
        table, _ = quantised(dtype, (8 * width, width), block_size)
        ops = [Op("EMBEDDING_LOOKUP", [fed([0], np.int32), table], [row])]
        for _ in range(layers):
            ops.append(dense(ops[-1].outputs[0], quantised(dtype, (width, width), block_size)[0]))
        (tmp_path / name).write_bytes(write(graph_of(*ops)))
        return tmp_path / name

    assert_held_once(save("small.tflite", 384, 2), save("large.tflite", 1024, 32 if dtype == "INT4" else 12))


def lookup_with(zero_points=None, **changes):
    """A model that reads rows 2 and 0 of a table in blocks, and the table without its zero points."""
    table, reals = quantised("INT8", (3, 8), 4, np.float32)
    vars(table).update(changes)
    extra = [] if zero_points is None else [constant(zero_points)]
    ids, rows = fed([2, 0], np.int32), Tensor(shape=(2, 8))
    model = model_of(Graph([ids], [Op("EMBEDDING_LOOKUP", [ids, table], [rows])], [rows, *extra]))
    main = model.subgraphs[0]
    if extra:
        main.tensors[main.operators[0].inputs[1]].quantization.details.zeroPoints = main.outputs.pop()
    return pack(model), reals, table.blocks[0].data


@pytest.mark.parametrize("zero_points", [np.full((3, 2), 5, np.int32), np.arange(-3, 3).reshape(3, 2)])
def test_blocks_with_zero_points(zero_points):
    content, reals, scales = lookup_with(zero_points)
    expected = (reals - (zero_points * scales).repeat(4, 1))[[2, 0]].astype(np.float32)
    assert_close(run(marquet.load(content), [np.int32([2, 0])]), [expected])


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        (
            {"blocks": (constant(np.ones((3, 3), np.float16)), 4)},
            marquet.InvalidModel,
            "9 scales for 3x2 blocks",
        ),
        (
            {"blocks": (constant(np.full((3, 2), np.inf, np.float16)), 4)},
            marquet.InvalidModel,
            "not a finite",
        ),
        ({"blocks": (constant(np.ones((3, 2), np.float16)), 0)}, marquet.InvalidModel, "block size is 0"),
        ({"zero_points": np.full((3, 2), 200)}, marquet.Unsupported, "zero points outside the range of int8"),
        ({"data": None}, marquet.Unsupported, "in blocks but is not constant"),
    ],
)
def test_bad_blocks_are_refused(changes, error, words):
    with pytest.raises(error, match=words):
        marquet.load(lookup_with(**changes)[0])


@pytest.mark.parametrize("box", [(1, 6, 5), (4, 1, 5), (4, 6, 1), (2, 2, 3)])
def test_a_cache_is_updated_in_place(box):
    cache, update, start = (
        fed(normal(4, 6, 5), name="cache"),
        fed(normal(*box), name="update"),
        fed([0] * 3, np.int32, name="start"),
    )
    content = write(
        graph_of(Op("DYNAMIC_UPDATE_SLICE", [cache, update, start], [Tensor(shape=cache.shape, name="next")]))
    )
    peer, plain = LiteRT(content), marquet.load(content, zero_copy="require")
    carried = marquet.load(content, carry={"next": "cache"})
    expected, buffer = np.zeros((2, *cache.shape), np.float32)
    for corner in ([1, 2, 1], [-1, 9, 2], [3, 0, 7]):
        feeds = {"update": normal(*box), "start": np.int32(corner)}
        (expected,) = peer.run([expected, *feeds.values()])
        plain.run(feeds | {"cache": buffer}, out={"next": buffer})
        np.testing.assert_array_equal(buffer, expected)
        np.testing.assert_array_equal(carried.run(feeds, outputs=["next"])["next"], expected)


@pytest.mark.parametrize(
    ("inner", "mask", "outer"),
    [
        ((3, 2, 4), (1, 1, 1, 4), (6, 4)),
        ((3, 2, 4), (2, 4), (6, 4)),
        ((3, 2, 4), (4,), (2, 3, 4)),
        ((4, 6), (4, 1), (6, 4)),
        ((3, 8), (8,), (6, 4)),
    ],
)
def test_a_mask_between_reshapes(inner, mask, outer):
    x, terms, g = fed(normal(6, 4)), fed(normal(*mask)), Sketch([])
    g.reshape(g.binary("ADD", terms, g.reshape(x, *inner)), *outer)
    (y,) = run(marquet.load(write(graph_of(*g.ops))), [x.feed, terms.feed])
    np.testing.assert_array_equal(y, (terms.feed + x.feed.reshape(inner)).reshape(outer), strict=True)
