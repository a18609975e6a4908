import array
import concurrent.futures
import fcntl
import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import types

import marquet
import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from small_models import ADD_ONE, CHAIN, LONG_LOOP, echo, model_bytes, parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def load(graph, **options):
    return marquet.load(model_bytes(graph), **options)


class OnlyDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


def test_loads_from_a_path_or_any_bytes(tmp_path):
    content = model_bytes(ADD_ONE)
    path = tmp_path / os.fsdecode(b"mod\xe8le.onnx")
    path.write_bytes(content)
    for source in (path, str(path), content, bytearray(content), memoryview(content)):
        assert_array_equal(marquet.load(source).run({"x": X})["y"], X + 1, strict=True)


def test_describes_its_tensors_and_metadata():
    proto = parse("g (float[N, 3, ?] x, int64 k) => (float[N, 3, ?] y, int64 j) { y = Neg(x) j = Neg(k) }")
    onnx.helper.set_model_props(proto, {"author": "é"})
    model = marquet.load(proto.SerializeToString())
    assert model.inputs == [
        marquet.TensorInfo("x", ("N", 3, None), np.dtype(np.float32)),
        marquet.TensorInfo("k", (), np.dtype(np.int64)),
    ]
    assert [output.name for output in model.outputs] == ["y", "j"]
    assert model.metadata["author"] == "é"


def test_describes_quantised_tensors(corpus):
    (info,) = marquet.load(corpus / "tflite/mobilenet_v1_025_128_uint8.tflite").inputs
    assert info == marquet.TensorInfo("input", (1, 128, 128, 3), np.dtype(np.uint8), 0.0078125, 128)


def misaligned(values):
    copy = np.frombuffer(bytearray(values.nbytes + 1), values.dtype, offset=1).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize(
    "values",
    [
        np.asfortranarray(X),
        np.arange(24, dtype=np.float32).reshape(4, 6)[::2, ::2],
        X[::-1, ::-1],
        np.broadcast_to(X[0], (2, 3)),
        X.astype(">f4"),
        misaligned(X),
        np.ones((2, 3), [("a", "f4"), ("b", "u1")])["a"],
        np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
        np.zeros((0, 3), np.float32),
    ],
    ids=[
        "fortran",
        "stepped",
        "reversed",
        "broadcast",
        "big_endian",
        "misaligned",
        "field",
        "read_only",
        "empty",
    ],
)
def test_takes_an_array_in_any_layout(values):
    assert_array_equal(load(ADD_ONE).run({"x": values})["y"], values + 1, strict=True)


def test_takes_dlpack_buffers_lists_and_other_mappings():
    model = load(ADD_ONE)
    for values in (OnlyDLPack(X), OnlyDLPack(np.asfortranarray(X)), memoryview(X), X.astype(int).tolist()):
        assert_array_equal(model.run(types.MappingProxyType({"x": values}))["y"], X + 1, strict=True)
    assert load(echo("int16", [2])).run({"x": array.array("h", [1, -2])})["y"].tolist() == [1, -2]


def test_numbers_take_the_inputs_type_if_they_fit():
    model = load(echo("uint8", []))
    assert_array_equal(model.run({"x": 7})["y"], np.array(7, np.uint8), strict=True)
    assert model.run({"x": np.uint8(8)})["y"] == 8
    for bad in (256, -1, 0.5, np.float64(1), "7", [[1], [1, 2]]):
        with pytest.raises(marquet.InvalidInput, match='"x"'):
            model.run({"x": bad})


@pytest.mark.parametrize(
    ("element", "dtype", "values"),
    [
        ("float16", np.float16, [-1.5, 2]),
        ("bfloat16", ml_dtypes.bfloat16, [-1.5, 2]),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, [-1.5, 2]),
        ("float8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, [-1.5, 2]),
        ("float4e2m1", ml_dtypes.float4_e2m1fn, [-1.5, 2]),
        ("int4", ml_dtypes.int4, [-8, 7]),
        ("uint4", ml_dtypes.uint4, [15, 1]),
        ("bool", np.bool_, [1, 0]),
        ("int64", np.longlong, [-3, 5]),
    ],
)
def test_narrow_types_keep_their_values_both_ways(element, dtype, values):
    number = getattr(onnx.TensorProto, element.upper())
    model = load(f"""g ({element}[2] a, float[2] b) => (float[2] wide, {element}[2] narrow) {{
        wide = Cast<to = 1>(a)
        narrow = Cast<to = {number}>(b)
    }}""")
    inputs = {"a": np.array(values, dtype), "b": np.float32(values)}
    outputs = model.run(inputs)
    assert outputs["wide"].tolist() == values
    assert model.inputs[0].dtype == outputs["narrow"].dtype == dtype
    assert outputs["narrow"].tobytes() == inputs["a"].tobytes()
    assert model.run(inputs, out={"narrow": np.zeros(2, dtype)})["narrow"].tolist() == values


def test_sequences_are_lists_and_empty_optionals_none():
    model = load("""g (seq(float[?]) s, float[?] t, optional(float[2]) o) => (seq(float[?]) u, bool has) {
        u = SequenceInsert(s, t)
        has = OptionalHasElement(o)
    }""")
    outputs = model.run({"s": [X[0], X[1, :1]], "t": X[1], "o": None})
    assert [item.tolist() for item in outputs["u"]] == [[0, 1, 2], [3], [3, 4, 5]]
    assert not outputs["has"]
    assert model.run({"s": [], "t": X[1], "o": X[0, :2]})["has"]


def test_results_are_the_callers_own():
    model = load(
        "g (float[2, 3] x) => (float[2, 3] y, float[1] c)"
        "{ y = Identity(x) c = Constant<value_floats = [5.0]>() }"
    )
    given = X.copy()
    first = model.run({"x": given})
    given += 1
    first["c"][0] = 0
    assert model.run({"x": given})["c"] == 5
    del model
    gc.collect()
    assert_array_equal(first["y"], X)


def test_gives_intermediate_tensors_in_the_order_asked():
    outputs = load(CHAIN).run({"x": [[1, -2], [3, -4]]}, outputs=["r", "n"])
    assert [(name, value.ravel().tolist()) for name, value in outputs.items()] == [
        ("r", [0, 2, 0, 4]),
        ("n", [-1, 2, -3, 4]),
    ]


def test_writes_into_the_callers_arrays():
    model = load(ADD_ONE)
    dense, wide, foreign = np.zeros_like(X), np.zeros((2, 6), np.float32), np.zeros_like(X)
    assert model.run({"x": X}, out={"y": dense})["y"] is dense
    model.run({"x": X}, out={"y": wide[:, ::2]})
    model.run({"x": X}, out={"y": OnlyDLPack(foreign)})
    for written in (dense, wide[:, ::2], foreign):
        assert_array_equal(written, X + 1)
    assert not wide[:, 1::2].any()
    for bad in (dense[::-1], np.broadcast_to(dense, X.shape), dense[:1], dense.astype(np.float64), [0]):
        with pytest.raises(marquet.InvalidInput, match='"y"'):
            model.run({"x": X}, out={"y": bad})


def test_arrays_are_used_in_place_or_refused_when_copies_are_barred():
    model = load(ADD_ONE, zero_copy="require")
    for values in (X, OnlyDLPack(X)):
        assert_array_equal(model.run({"x": values}, out={"y": np.zeros_like(X)})["y"], X + 1)
    with pytest.raises(marquet.Error, match='"x"'):
        model.run({"x": X[::-1]})


def test_buffers_can_be_file_descriptors():
    descriptor = os.memfd_create("tensors")
    os.ftruncate(descriptor, 128)
    memory = mmap.mmap(descriptor, 128)
    memory[: X.nbytes] = X.tobytes()
    x, y = (marquet.from_descriptor(descriptor, np.float32, (2, 3), offset) for offset in (0, 64))
    with pytest.raises(marquet.InvalidInput, match="128 bytes"):
        marquet.from_descriptor(descriptor, np.float32, (2, 3), 120)
    os.close(descriptor)
    load(ADD_ONE, zero_copy="require").run({"x": x}, out={"y": y})
    assert memory[64 : 64 + X.nbytes] == (X + 1).tobytes()


def test_views_of_a_descriptors_array_keep_their_place():
    descriptor = os.memfd_create("tensors")
    os.write(descriptor, np.arange(18, dtype=np.float32).tobytes())
    whole = marquet.from_descriptor(descriptor, np.float32, (6, 3))
    assert os.lseek(descriptor, 0, os.SEEK_CUR) == whole.nbytes
    os.close(descriptor)
    for view in (whole[2:4], whole[::2], whole[1:, ::-1], whole.reshape(3, 6)[:, 3:], whole[:0]):
        assert_array_equal(load(ADD_ONE).run({"x": view})["y"], view + 1)


@pytest.mark.parametrize("seal", [fcntl.F_SEAL_WRITE, 0x10], ids=["write", "future_write"])
def test_a_sealed_memfd_is_a_read_only_array(seal):
    descriptor = os.memfd_create("frame", os.MFD_ALLOW_SEALING)
    os.write(descriptor, X.tobytes())
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seal | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    x = marquet.from_descriptor(descriptor, np.float32, X.shape)
    os.close(descriptor)
    assert_array_equal(load(ADD_ONE).run({"x": x})["y"], X + 1)
    with pytest.raises(marquet.InvalidInput, match="can't be written"):
        load(ADD_ONE).run({"x": X}, out={"y": x})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": X}, "dict"),
        ({"inputs": {0: X}}, "dict"),
        ({"inputs": {}}, '"x"'),
        ({"inputs": {"z": X}}, '"z"'),
        ({"inputs": {"x": X.T}}, "3x2"),
        ({"inputs": {"x": X.astype(np.float64)}}, "float64"),
        ({"inputs": {"x": X.astype(str)}}, "<U32"),
        ({"inputs": {"x": X}, "outputs": "y"}, "list"),
        ({"inputs": {"x": X}, "outputs": ["w"]}, '"w"'),
        ({"inputs": {"x": X}, "timeout": -1}, "timeout"),
    ],
)
def test_a_bad_run_names_the_cause(arguments, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        load(ADD_ONE).run(**arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp16"}, "'f16'"),
        ({"backends": ["tpu"]}, "tpu"),
        ({"threads": -1}, "threads"),
        ({"timeout": -1}, "timeout"),
        ({"limits": {"memory": 1}}, "memory_bytes"),
        ({"backend_options": {"isa": "avx2"}}, "per backend"),
        ({"pin": {"nothing*": "cpu"}}, "nothing"),
    ],
)
def test_a_bad_option_names_the_cause(options, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        load(ADD_ONE, **options)


def test_each_kind_of_failure_has_its_class(tmp_path):
    with pytest.raises(marquet.InvalidModel, match="missing.onnx"):
        marquet.load(tmp_path / "missing.onnx")
    with pytest.raises(marquet.Unsupported, match="Mystery"):
        load("g (float[1] x) => (float[1] y) { y = custom.Mystery(x) }")
    with pytest.raises(marquet.LimitExceeded):
        load(CHAIN, limits={"nodes": 1})
    with pytest.raises(marquet.Cancelled, match="loading passed its timeout"):
        load(CHAIN, timeout=0)
    with pytest.raises(marquet.Cancelled) as caught:
        load(LONG_LOOP).run({"trips": 2**60, "x": np.ones((64, 64), np.float32)}, timeout=0.01)
    assert type(pickle.loads(pickle.dumps(caught.value))) is marquet.Cancelled


def test_ctrl_c_stops_a_run_and_the_model_runs_on():
    script = f"""
import marquet, numpy, signal
model = marquet.load({model_bytes(LONG_LOOP)!r})
x = numpy.zeros((64, 64), numpy.float32)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal({signal.SIGINT.value}))
try:
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    model.run({{"trips": 2**60, "x": x}})
except KeyboardInterrupt:
    print(model.run({{"trips": 2, "x": x}})["y"].sum())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "0.0\n"


def test_threads_share_a_model():
    model = load(ADD_ONE)
    batches = [np.full((1 + i % 5, 3), i, np.float32) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for batch, outputs in zip(batches, pool.map(lambda x: model.run({"x": x}), batches), strict=True):
            assert_array_equal(outputs["y"], batch + 1)


def test_contexts_keep_their_own_state(corpus):
    model = marquet.load(corpus / "tflite/mnist_lstm_f32.tflite")
    inputs = {model.inputs[0].name: np.random.default_rng(0).random((1, 28, 28), np.float32)}

    def step(runner):
        return runner.run(inputs)[model.outputs[0].name].tolist()

    first, second, context = step(model), step(model), model.context()
    assert first != second
    assert [step(context), step(context)] == [first, second]
    for runner in (context, model):
        runner.reset()
        assert step(runner) == first
    with pytest.raises(TypeError, match="pickle its model"):
        pickle.dumps(context)


def product_model():
    builder = marquet.Builder()
    weights = builder.constant(np.full((256, 256), 2, np.float32))
    builder.output("y", builder.op("MatMul", [builder.input("x", np.float32, (256, 256)), weights]))
    return marquet.load(builder, threads=2)


def corner(model):
    return model.run({"x": np.ones((256, 256), np.float32)})["y"][0, 0]


def test_pickles_keep_the_source_and_the_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(ADD_ONE), "model.onnx")
    models = [marquet.load("model.onnx", backends=["reference"]), load(ADD_ONE, backends=["reference"])]
    monkeypatch.chdir("/")
    for model in pickle.loads(pickle.dumps(models)):
        assert_array_equal(model.run({"x": X})["y"], X + 1)
        assert model.explain()["nodes"][0]["backend"] == "reference"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_works_in_multiprocessing_workers_after_a_threaded_run(method):
    model = product_model()
    assert corner(model) == 512
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(corner, [model]).get(60) == 512


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_its_parents_model():
    model = product_model()
    corner(model)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(corner(model)) // 100), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 5


def test_profile_and_explain_are_plain_data():
    model = product_model()
    step = max(model.profile({"x": np.ones((256, 256), np.float32)}), key=lambda step: step["flops"])
    assert (step["op"], step["backend"], step["flops"]) == ("MatMul", "cpu", 2 * 256**3)
    assert step["seconds"] > 0
    assert load(ADD_ONE).explain({"x": (5, 3)})["nodes"][0]["shape"] == [5, 3]
    assert {("cpu", True, ""), ("reference", True, "")} <= set(marquet.backends())


def test_builds_quantised_graphs_and_windows():
    builder = marquet.Builder()
    x = builder.input("x", np.int8, (4,), marquet.Quantization(0.5, 1))
    halves = builder.split(x, [((0,), (2,)), ((1,), (2,))])
    total = builder.op("Add", halves, name="total", dtype="int8", quantization=marquet.Quantization(0.25))
    assert total.info == marquet.TensorInfo("total", (2,), np.dtype(np.int8), 0.25, 0)
    builder.output("total", total, (2,))
    assert marquet.load(builder).run({"x": [2, 3, 4, 5]})["total"].tolist() == [6, 10]


def test_rounded_positions_are_refused_outside_tflites_modes():
    builder = marquet.Builder()
    inputs = [builder.input("x", np.float32, (3,)), None, None, builder.constant(np.int64([2]))]
    attributes = {"positions": "float32", "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    with pytest.raises(marquet.InvalidModel, match="rounded positions"):
        builder.op("Resize", inputs, attributes)


def test_a_refused_call_leaves_the_builder_as_it_was():
    builder = marquet.Builder()
    x = builder.input("x", np.float32, (None, 3))
    for op, inputs, attributes in [
        ("Nonesuch", [x], {}),
        ("Transpose", [x], {"perm": (0, 5)}),
        ("Transpose", [x], {"perm": [[1], [0]]}),
        ("Add", [x, 1.0], {}),
        ("Neg", [marquet.Builder().input("x", np.float32, ())], {}),
    ]:
        with pytest.raises(marquet.Error):
            builder.op(op, inputs, attributes)
    builder.output("y", builder.op("Transpose", [x], {"perm": np.array([1, 0])}))
    assert [node.op for node in builder.graph().nodes] == ["Transpose"]
    assert_array_equal(pickle.loads(pickle.dumps(marquet.load(builder))).run({"x": X})["y"], X.T)


def test_selects_subgraphs_with_their_boundaries():
    graph = load(CHAIN).graph()
    parts = graph.select(lambda node: node.op != "Relu")
    assert [([node.name for node in part.nodes], sorted(part.inputs), part.outputs) for part in parts] == [
        (["negate"], ["x"], ["n"]),
        (["sum"], ["r", "x"], ["y"]),
    ]
    with pytest.raises(ZeroDivisionError):
        graph.select(lambda node: 1 / 0)
