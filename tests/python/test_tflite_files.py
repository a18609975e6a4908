"""What surrounds a TFLite file's operators: names, signatures, shapes, state, storage and damage."""

import marquet
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_cases.case import F32, I8, I32, SAME, VALID, fixed, given
from tflite_cases.movement import sparse
from tflite_cases.subgraphs import below, counter, counting, loop, running_total

from bench.tflite_writer import (
    Graph,
    Op,
    Tensor,
    constant,
    fed,
    feeds_of,
    graph_of,
    ints,
    like,
    model_of,
    options,
    pack,
    run,
    write,
)


def outputs_of(graph, **settings):
    return run(marquet.load(write(graph), **settings), feeds_of(graph))


def convolution(x, weights, padding=VALID):
    settings = options("Conv2D", padding=padding, strideH=1, strideW=1)
    return Op(
        "CONV_2D", [x, weights, constant(np.zeros(weights.shape[0]), F32)], [Tensor(name="y")], settings
    )


@pytest.mark.parametrize(
    ("corners", "half", "expected"),
    [(True, False, [0, 1, 2, 3]), (False, True, [0, 0.75, 2.25, 3]), (False, False, [0, 1.5, 3, 3])],
)
def test_bilinear_coordinate_modes(load_options, corners, half, expected):
    settings = options("ResizeBilinear", alignCorners=corners, halfPixelCenters=half)
    graph = graph_of(Op("RESIZE_BILINEAR", [fed([[[[0], [3]]]], F32), ints([1, 4])], [Tensor()], settings))
    np.testing.assert_allclose(outputs_of(graph, **load_options)[0].ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_concatenation_rescales(load_options, dtype):
    parts = [fed([8], dtype, (0.5, 0)), fed([8], dtype, (0.25, 0))]
    graph = graph_of(Op("CONCATENATION", parts, [like(parts[0])], options("Concatenation")))
    assert outputs_of(graph, **load_options)[0].tolist() == [8, 4]


def test_slice_to_the_end(load_options):
    x = given((1, 4, 6))
    (y,) = outputs_of(
        graph_of(Op("SLICE", [x, ints([0, 1, 2]), ints([-1, -1, 3])], [Tensor()])), **load_options
    )
    assert y.shape == (1, 3, 3)
    np.testing.assert_array_equal(y, x.feed[:, 1:, 2:5])


def test_comparison_with_a_scalar(load_options):
    x = given((2, 3, 4, 5))
    (y,) = outputs_of(graph_of(Op("GREATER", [x, constant(0.5, F32)], [Tensor(bool)])), **load_options)
    np.testing.assert_array_equal(y, x.feed > 0.5)


def test_float16_weights_count_as_constant(load_options):
    x, stored, weights = given((1, 3, 3, 8)), fixed((4, 3, 3, 8), np.float16), Tensor(F32, (4, 3, 3, 8))
    model = marquet.load(
        write(graph_of(Op("DEQUANTIZE", [stored], [weights]), convolution(x, weights))), **load_options
    )
    assert [node["op"] for node in model.explain()["nodes"]] == ["Conv"]
    np.testing.assert_allclose(
        run(model, [x.feed])[0].ravel(), (stored.data * x.feed).sum((1, 2, 3)), atol=1e-4
    )


def test_a_narrow_filter_makes_groups(load_options):
    x, weights = given((1, 4, 4, 4)), fixed((4, 3, 3, 2))
    windows = np.lib.stride_tricks.sliding_window_view(x.feed[0].reshape(4, 4, 2, 2), (3, 3), (0, 1))
    expected = np.einsum("yxgcij,goijc->yxgo", windows, weights.data.reshape(2, 2, 3, 3, 2)).reshape(
        1, 2, 2, 4
    )
    np.testing.assert_allclose(
        outputs_of(graph_of(convolution(x, weights)), **load_options)[0], expected, atol=1e-4
    )


def test_explicit_padding_takes_part_in_the_maximum(load_options):
    padded, window = (
        Tensor(),
        options("Pool2D", padding=VALID, strideH=2, strideW=2, filterHeight=2, filterWidth=2),
    )
    pad = Op("PAD", [fed(-np.ones((1, 2, 2, 1)), F32), ints([[0, 0], [1, 1], [1, 1], [0, 0]])], [padded])
    assert (
        outputs_of(graph_of(pad, Op("MAX_POOL_2D", [padded], [Tensor()], window)), **load_options)[0]
        .ravel()
        .tolist()
        == [0] * 4
    )


def test_inputs_constants_and_inner_tensors_as_outputs(load_options):
    x, offset, inner, y = fed([-1, 2], F32), constant([-3, 4], F32), Tensor(), Tensor()
    graph = Graph([x], [Op("ADD", [x, offset], [inner]), Op("RELU", [inner], [y])], [x, offset, inner, y])
    model = marquet.load(write(graph), **load_options)
    for _ in range(2):
        assert [array.tolist() for array in run(model, [x.feed])] == [[-1, 2], [-3, 4], [-4, 6], [0, 6]]


def test_an_empty_result_flows_on(load_options):
    x, found, flat, rows, total = given((4, 2)), Tensor(np.int64), Tensor(np.int64), Tensor(), Tensor()
    graph = graph_of(
        Op("WHERE", [fed([False] * 4)], [found]),
        Op("RESHAPE", [found, ints([-1])], [flat]),
        Op("GATHER", [x, flat], [rows], options("Gather")),
        Op("SUM", [rows, ints([0])], [total], options("Reducer")),
    )
    model = marquet.load(write(graph), **load_options)
    for mask in np.array([[0, 0, 0, 0], [1, 0, 1, 1]], bool):
        np.testing.assert_allclose(run(model, [mask, x.feed])[0], x.feed[mask].sum(0), atol=1e-5)


def two_signatures():
    graphs = []
    for number, name in enumerate(["SUB", "DIV"]):
        a, b, y = (Tensor(F32, (2,), name=f"call{number}:{place}") for place in range(3))
        graphs.append(Graph([a, b], [Op(name, [a, b], [y])], [y]))
    model = model_of(*graphs)
    names = [schema.TensorMapT("base", 1), schema.TensorMapT("value", 0)]
    model.signatureDefs = [
        schema.SignatureDefT(names, [schema.TensorMapT(key, 2)], key, number)
        for number, key in enumerate(["difference", "ratio"])
    ]
    return pack(model)


@pytest.mark.parametrize(("signature", "expected"), [("difference", [4, 6]), ("ratio", [3, 4])])
def test_signatures_have_their_own_names(signature, expected):
    model = marquet.load(two_signatures(), signature=signature)
    assert [info.name for info in model.inputs] == ["value", "base"]
    assert (
        model.run({"value": np.float32([6, 8]), "base": np.float32([2, 2])})[signature].tolist() == expected
    )


def test_without_a_signature_the_first_subgraph_has_its_tensors_names():
    model = marquet.load(two_signatures())
    assert [info.name for info in model.inputs + model.outputs] == ["call0:0", "call0:1", "call0:2"]


def test_an_unknown_signature_gets_the_list():
    with pytest.raises(marquet.InvalidInput, match='no signature "sum"; it has "difference" and "ratio"'):
        marquet.load(two_signatures(), signature="sum")


def test_missing_and_repeated_names_become_distinct():
    inputs = [fed([value], F32, name=name) for value, name in [(1, "x"), (2, "x"), (4, "")]]
    model = marquet.load(write(graph_of(Op("ADD_N", inputs, [Tensor()]))))
    assert [info.name for info in model.inputs] == ["x", "x_1", "tensor_2"]
    assert run(model, [tensor.feed for tensor in inputs])[0].tolist() == [7]


def test_inner_tensors_keep_their_names():
    inner = Tensor(name="block/negated")
    model = marquet.load(
        write(graph_of(Op("NEG", [fed([2], F32, name="x")], [inner]), Op("EXP", [inner], [Tensor()])))
    )
    assert model.run({"x": np.float32([2])}, outputs=["block/negated"])["block/negated"].tolist() == [-2]


def test_only_the_sizes_that_the_file_leaves_open_may_change():
    x = Tensor(F32, (1, 5, 5, 2), name="x", fields={"shapeSignature": [-1, 5, -1, 2]})
    graph = Graph([x], [op := convolution(x, constant(np.ones((1, 1, 1, 2)), F32), SAME)], op.outputs)
    model = marquet.load(write(graph))
    assert model.inputs[0].shape == (None, 5, None, 2)
    for shape in [(1, 5, 5, 2), (3, 5, 9, 2)]:
        image = given(shape).feed
        np.testing.assert_allclose(model.run({"x": image})["y"], image.sum(3, keepdims=True), atol=1e-5)
    with pytest.raises(marquet.InvalidInput, match="1x6x5x2"):
        model.run({"x": np.zeros((1, 6, 5, 2), F32)})


def sum_with_a_rankless_input(has_rank, others_have_rank):
    x = Tensor(name="x", fields={"hasRank": has_rank})
    offsets = constant([1, 2], F32, fields={"hasRank": others_have_rank})
    return marquet.load(write(Graph([x], [Op("ADD", [x, offsets], [y := Tensor(name="y")])], [y])))


def test_an_input_of_unknown_rank_takes_any_shape():
    model = sum_with_a_rankless_input(False, True)
    assert (model.inputs[0].shape, model.outputs[0].shape) == (None, None)
    for shape in [(), (2,), (3, 4, 1)]:
        np.testing.assert_array_equal(run(model, [np.ones(shape, F32)])[0], np.ones(shape) + [1, 2])


@pytest.mark.parametrize("file_has_ranks", [True, False])
def test_a_scalar_input_is_one_in_old_files_too(file_has_ranks):
    model = sum_with_a_rankless_input(file_has_ranks, file_has_ranks)
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((), (2,))
    with pytest.raises(marquet.InvalidInput, match='"x" takes shape'):
        run(model, [np.ones(2, F32)])


def test_a_file_without_any_sizes_may_mean_either():
    model = marquet.load(write(graph_of(Op("NEG", [fed(1, F32)], [Tensor()]))))
    assert model.inputs[0].shape == ()
    for shape in [(), (3, 4)]:
        np.testing.assert_array_equal(run(model, [np.ones(shape, F32)])[0], -np.ones(shape))


def test_state_lasts_until_reset_and_contexts_have_their_own(load_options):
    model = marquet.load(write(*running_total()), **load_options)
    context = model.context()

    def total(stream=None):
        return run(model, [np.float32([10, 10, 10])], stream)[1].tolist()

    assert [total(), total(), total(context)] == [[11, 12, 13], [21, 22, 23], [11, 12, 13]]
    model.reset()
    assert [total(), total(context)] == [[11, 12, 13], [21, 22, 23]]


def test_a_variable_can_be_asked_for_as_it_was_read():
    graphs = running_total()
    graphs[0].outputs.pop(0).name = "before"
    model = marquet.load(write(*graphs))
    assert model.run({model.inputs[0].name: np.ones(3, F32)}, outputs=["before"])["before"].tolist() == [
        1,
        2,
        3,
    ]


def dense_layer():
    weights = constant(np.arange(6).reshape(2, 3), F32, name="weights")
    return model_of(
        graph_of(
            Op(
                "FULLY_CONNECTED",
                [fed([[1, 1, 1]], F32, name="x"), weights],
                [Tensor(name="y")],
                options("FullyConnected"),
            )
        )
    )


@pytest.mark.parametrize("offset", [1024, 1027])
def test_buffers_after_the_flatbuffer(offset):
    model = dense_layer()
    data = bytes(model.buffers[1].data)
    model.buffers[1] = schema.BufferT(offset=offset, size=len(data))
    content = pack(model).ljust(offset, b"\0") + data
    assert marquet.load(content).run({"x": np.ones((1, 3), F32)})["y"].tolist() == [[3, 12]]
    with pytest.raises(marquet.InvalidModel, match="cut off"):
        marquet.load(content[:-1])


def test_a_buffer_past_4_gb(tmp_path):
    model, offset = dense_layer(), 2**32 + 16
    data = bytes(model.buffers[1].data)
    model.buffers[1] = schema.BufferT(offset=offset, size=len(data))
    with open(tmp_path / "sparse.tflite", "wb") as file:
        file.write(pack(model))
        file.seek(offset)
        file.write(data)
    loaded = marquet.load(tmp_path / "sparse.tflite", map_weights=True)
    assert loaded.run({"x": np.ones((1, 3), F32)})["y"].tolist() == [[3, 12]]


def test_metadata():
    model = dense_layer()
    model.description = "a dense layer"
    model.buffers += [schema.BufferT(data=list(data)) for data in [b"1.14.0\0\0", b"\x18\0\0\0M001"]]
    model.metadata = [schema.MetadataT("min_runtime_version", 2), schema.MetadataT("TFLITE_METADATA", 3)]
    expected = {
        "description": "a dense layer",
        "min_runtime_version": "1.14.0",
        "TFLITE_METADATA": "(8 bytes)",
    }
    assert marquet.load(pack(model)).metadata == expected


def test_one_error_lists_all_that_is_unsupported():
    steps = [fed([1], F32), *(Tensor(F32, (1,)) for _ in range(5))]
    names = ["FlexErf", "MyOperator", "STABLEHLO_SORT", "edgetpu-custom-op", "ADD"]
    ops = [Op(name, [steps[i]] * 2, [steps[i + 1]]) for i, name in enumerate(names)]
    ops[-1].options = options("Add", fusedActivationFunction=5)
    ops.append(Op("RESHAPE", [Tensor("VARIANT", feed=np.zeros(1)), ints([1])], [Tensor("VARIANT")]))
    with pytest.raises(marquet.Unsupported) as refusal:
        marquet.load(write(graph_of(*ops)))
    for part in [
        "FlexErf: this is a TensorFlow",
        "MyOperator: no backend",
        "STABLEHLO_SORT",
        "Edge TPU",
        "ADD: the fused activation",
        "TensorList",
    ]:
        assert part in str(refusal.value)


def tensor(model, name):
    return next(table for table in model.subgraphs[0].tensors if table.name == name)


def scaled(scales, zeros, axis=0):
    def alter(model):
        weights = tensor(model, "weights")
        weights.type, weights.shape = schema.TensorType.INT8, [8, 3]
        weights.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zeros, quantizedDimension=axis
        )

    return alter


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda m: setattr(tensor(m, "weights"), "buffer", 9), "buffer 9"),
        (lambda m: setattr(tensor(m, "weights"), "buffer", 0), '"weights" is read before'),
        (lambda m: setattr(tensor(m, "weights"), "shape", [3, 3]), '"weights": its buffer has 24 bytes'),
        (lambda m: setattr(tensor(m, "x"), "shape", [1, -7]), "size -7"),
        (lambda m: setattr(tensor(m, "x"), "shape", [1, 4]), 'FULLY_CONNECTED "y"'),
        (lambda m: setattr(tensor(m, "y"), "type", schema.TensorType.INT32), "declares int32"),
        (lambda m: setattr(m.subgraphs[0].operators[0], "inputs", [0, 77]), "tensor 77"),
        (lambda m: setattr(m.subgraphs[0].operators[0], "inputs", [0]), "input 1 is missing"),
        (lambda m: setattr(m.subgraphs[0].operators[0], "opcodeIndex", 3), "operator code 3"),
        (lambda m: setattr(m.subgraphs[0], "outputs", [-1]), "tensor -1"),
        (lambda m: setattr(m, "subgraphs", []), "subgraph 0"),
        (scaled([-1.0], [0]), "scale -1"),
        (scaled([1.0], [300]), "zero point 300"),
        (scaled([1.0] * 5, [0] * 5), "5 scales"),
        (scaled([1.0] * 8, [0] * 8, 2), "axis 2"),
    ],
)
def test_an_invalid_file_is_refused_with_the_cause(alter, message):
    model = dense_layer()
    alter(model)
    with pytest.raises(marquet.InvalidModel, match=message):
        marquet.load(pack(model))


def test_a_sparse_index_outside_the_tensor_is_refused():
    weights = sparse(np.eye(4, dtype=F32))
    weights.fields["sparsity"].dimMetadata[1].arrayIndices.values[3] = 4
    with pytest.raises(marquet.InvalidModel, match="sparse index 4"):
        marquet.load(write(graph_of(Op("DENSIFY", [weights], [Tensor()]))))


def test_an_index_from_data_is_checked():
    graph = graph_of(Op("GATHER", [given((3, 2), I8), fed([3], I32)], [Tensor(I8)], options("Gather")))
    with pytest.raises(marquet.InvalidInput, match="3"):
        outputs_of(graph)


def test_limits():
    x, y = Tensor(), Tensor()
    endless = Graph([x], [Op("STABLEHLO_COMPOSITE", [x], [y], options("StableHLOComposite"))], [y])
    with pytest.raises(marquet.LimitExceeded, match="deep"):
        marquet.load(write(endless))
    for limits in [{"memory_bytes": 20}, {"rank": 1}]:
        with pytest.raises(marquet.LimitExceeded):
            marquet.load(pack(dense_layer()), limits=limits)
    huge = sparse(np.eye(4, dtype=F32))
    huge.shape = (2**20, 2**20)
    with pytest.raises(marquet.LimitExceeded, match="memory"):
        marquet.load(write(graph_of(Op("DENSIFY", [huge], [Tensor()]))))


def test_a_long_loop_ends_at_its_deadline():
    model = marquet.load(
        write(graph_of(loop([fed(0, I32)], [counter()])), below(2**31 - 1), counting([], [], []))
    )
    with pytest.raises(marquet.Cancelled):
        model.run({model.inputs[0].name: np.int32(0)}, timeout=0.05)


def test_cut_and_altered_files_fail_cleanly():
    content = write(*running_total())
    for size in range(0, len(content) - 16, 5):
        with pytest.raises(marquet.InvalidModel):
            marquet.load(content[:size])
    refused = 0
    for place in range(8, len(content)):
        try:
            marquet.load(
                content[:place] + bytes([content[place] ^ 0x81]) + content[place + 1 :],
                limits={"memory_bytes": 1 << 20},
            )
        except marquet.Error:
            refused += 1
    assert refused > len(content) / 2
