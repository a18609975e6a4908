"""How the TFLite delegate shares a model with TFLite, follows the interpreter, and takes its options."""

import ctypes
import gc
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import marquet
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from delegated import WHOLE, Delegated
from numpy.testing import assert_allclose, assert_array_equal
from test_delegate_operators import LIBRARY, in_old_runtime, old_runtime
from tflite_cases import recurrent, subgraphs
from tflite_cases.case import F32, I32, I64, TANH, fixed, given, rng
from tflite_decoder import decoder_file
from tflite_files import account, with_signatures

from bench.tflite_writer import (
    Graph,
    LiteRT,
    Op,
    Tensor,
    fed,
    feeds_of,
    graph_of,
    ints,
    model_of,
    options,
    pack,
    write,
)


def foreign(x):
    """Marquet refuses the activation SIGN_BIT, which both runtimes take for none. So this is 2x."""
    return Op("ADD", [x, x], [Tensor(F32, x.shape)], options("Add", fusedActivationFunction=5))


def dense(x, weights):
    return Op(
        "FULLY_CONNECTED",
        [x, weights, None],
        [Tensor(F32, (x.shape[0], weights.shape[0]))],
        options("FullyConnected"),
    )


def sandwich(rows=2):
    """TFLite's operator lies between two products, whose float16 weights are widened before either."""
    x = given((rows, 64))
    widen = [Op("DEQUANTIZE", [fixed((64, 64), np.float16)], [Tensor(F32, (64, 64))]) for _ in range(2)]
    first = dense(x, widen[0].outputs[0])
    doubled = foreign(first.outputs[0])
    return graph_of(*widen, first, doubled, dense(doubled.outputs[0], widen[1].outputs[0]))


def random_like(*shape):
    return rng.uniform(1, 2, shape).astype(F32)


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.shape == other.shape
        assert_allclose(one, other, rtol=0, atol=1e-4 * np.abs(other).max(initial=0))


def check(content, steps, partitions, settings=None, **more):
    ours, theirs = Delegated(LIBRARY, content, settings, **more), LiteRT(content, "optimized")
    assert ours.partitions == partitions
    for arrays in steps:
        assert_same(ours.run(arrays), theirs.run(arrays))
    return ours


def test_the_library_exports_two_functions_and_links_nothing_of_tflite():
    symbols = subprocess.check_output(["nm", "--dynamic", LIBRARY], text=True).splitlines()
    assert [line.split()[-1] for line in symbols if line[0] != " "] == [
        "tflite_plugin_create_delegate",
        "tflite_plugin_destroy_delegate",
    ]
    assert not [line for line in symbols if "TfLite" in line or "tensorflow" in line]


@pytest.mark.parametrize("plain", [False, True])
def test_a_node_that_marquet_refuses_stays_with_tflite_with_a_reason(capfd, plain):
    check(write(sandwich()), [[random_like(rows, 64)] for rows in (2, 2, 5, 1, 2)], 2, plain=plain)
    (line,) = [line for line in capfd.readouterr().err.splitlines() if "Marquet" in line]
    assert re.fullmatch(r'Warning: .* node 3 \(ADD "\w+"\) stays with TFLite: .*not supported', line)


def test_a_model_with_an_operator_that_only_tflite_has_runs(capfd):
    state, bits = fed([1, 2], np.uint64), Tensor(np.uint32, (4, 8))
    draw = Op(
        "STABLEHLO_RNG_BIT_GENERATOR",
        [state],
        [Tensor(np.uint64, (2,)), bits],
        options("StablehloRngBitGenerator"),
    )
    real = Op("CAST", [bits], [Tensor(F32, (4, 8))])
    graph = graph_of(draw, real, dense(real.outputs[0], fixed((3, 8))))
    check(write(graph), [feeds_of(graph)], 1)
    assert re.search(
        "STABLEHLO_RNG_BIT_GENERATOR.*this builtin operator is not supported", capfd.readouterr().err
    )


def test_without_fallback_such_a_node_is_an_error():
    with pytest.raises(RuntimeError, match="disable-tflite-runtime-fallback.*ADD"):
        Delegated(LIBRARY, write(sandwich()), WHOLE)


def test_each_side_works_out_a_constant_that_both_need(capfd):
    widen = Op("DEQUANTIZE", [fixed((4, 8), np.float16)], [Tensor(F32, (4, 8))])
    doubled, product = foreign(widen.outputs[0]), dense(given((2, 8)), widen.outputs[0])
    graph = Graph(product.inputs[:1], [widen, doubled, product], [*doubled.outputs, *product.outputs])
    check(write(graph), [feeds_of(graph)], 1)
    assert "it makes a constant for a node that TFLite runs" in capfd.readouterr().err


def test_a_constant_may_be_an_output():
    graph = sandwich()
    graph.outputs = [*graph.outputs, graph.ops[1].outputs[0]]
    check(write(graph), [feeds_of(graph)], 2)


def test_every_tensor_may_be_preserved():
    content, x = write(sandwich()), random_like(2, 64)
    ours = check(content, [[x]], 4, plain=True, experimental_preserve_all_tensors=True).interpreter
    theirs = Interpreter(
        model_content=content,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=LiteRT.KERNELS["optimized"],
    )
    theirs.allocate_tensors()
    theirs.set_tensor(0, x)
    theirs.invoke()
    indices = range(len(model_of(sandwich()).subgraphs[0].tensors))
    assert_same(map(ours.get_tensor, indices), map(theirs.get_tensor, indices))


def test_a_quantisation_spec_is_not_dropped(capfd):
    model = model_of(graph_of(dense(given((2, 8)), fixed((4, 8)))))
    model.operatorCodes[0].version = 15
    assert Delegated(LIBRARY, pack(model), WHOLE).partitions == 1
    model.subgraphs[0].operators[0].builtinOptions.quantSpec = [1, 2, 3]
    with pytest.raises(RuntimeError, match="FULLY_CONNECTED.*options can't be carried"):
        Delegated(LIBRARY, pack(model), WHOLE)


def test_a_custom_operator_that_nobody_has_is_tflites_error(capfd):
    with pytest.raises(RuntimeError, match="unresolved custom op: Unheard"):
        Delegated(LIBRARY, write(graph_of(Op("Unheard", [given((2,))], [Tensor()], b""))))
    assert "no backend supplies this custom operator" in capfd.readouterr().err


def test_the_programs_weights_are_never_written():
    content = write(graph_of(dense(given((2, 512)), fixed((512, 512)))))
    before = bytearray(content)
    check(content, [[random_like(rows, 512)] for rows in (2, 40, 1)], 1)
    assert content == before


def convolution(signature=None):
    x = given((1, 8, 8, 3))
    x.fields = {"shapeSignature": signature} if signature else {}
    settings = options("Conv2D", padding=1, strideW=1, strideH=1)
    return graph_of(
        Op("CONV_2D", [x, fixed((64, 3, 3, 3)), fixed((64,))], [Tensor(F32, (1, 6, 6, 64))], settings)
    )


@pytest.mark.parametrize("signature", [None, [-1, 8, 8, 3], [-1, -1, -1, 3]])
def test_a_resize_gives_the_outputs_their_shapes_before_the_run(signature):
    content = write(convolution(signature))
    ours, theirs = Delegated(LIBRARY, content, WHOLE), LiteRT(content)
    for batch, height, width in [(1, 8, 8), (3, 8, 8), (1, 20, 9), (2, 5, 31), (1, 8, 8)]:
        ours.resize([(batch, height, width, 3)])
        assert ours.output_shapes() == [(batch, height - 2, width - 2, 64)]
        x = random_like(batch, height, width, 3)
        assert_same(ours.run([x]), theirs.run([x]))


def test_a_bad_resize_is_an_error_that_a_good_one_mends():
    graph = convolution()
    ours = Delegated(LIBRARY, write(graph))
    with pytest.raises(RuntimeError, match="Marquet delegate: CONV_2D"):
        ours.resize([(1, 8, 8, 5)])
    assert_same(ours.run(feeds_of(graph)), LiteRT(write(graph)).run(feeds_of(graph)))


def test_the_size_that_a_file_has_for_an_open_one_may_be_too_small_to_run():
    graph = convolution([1, -1, -1, 3])
    theirs = LiteRT(write(graph))
    graph.inputs[0].shape = (1, 1, 1, 3)
    ours = Delegated(LIBRARY, write(graph), WHOLE)
    for x in (random_like(1, 8, 8, 3), random_like(1, 4, 9, 3)):
        assert_same(ours.run([x]), theirs.run([x]))


def test_a_resize_may_change_the_rank():
    content = write(graph_of(Op("SOFTMAX", [given((2, 3))], [Tensor()], options("Softmax", beta=1.0))))
    check(content, [[random_like(*shape)] for shape in [(2, 3), (4,), (2, 3, 5), (7,), (2, 3)]], 1)


def test_mediapipes_transposed_convolution_follows_a_resize():
    settings = np.int32([1, 2, 2]).tobytes()
    x, weights, bias = given((1, 4, 4, 2)), fixed((3, 2, 2, 2)), fixed((3,))

    def content(side):
        x.shape = (1, side, side, 2)
        return write(
            graph_of(
                Op(
                    "Convolution2DTransposeBias",
                    [x, weights, bias],
                    [Tensor(F32, (1, 2 * side, 2 * side, 3))],
                    settings,
                )
            )
        )

    ours = Delegated(LIBRARY, content(4), WHOLE)
    for side in (6, 4, 3):
        image = random_like(1, side, side, 2)
        assert_same(ours.run([image]), LiteRT(content(side), "xnnpack").run([image]))


@pytest.mark.parametrize("plain", [False, True])
def test_shapes_that_depend_on_data_pass_both_ways(plain):
    mask = fed(np.zeros(6, bool))
    places = Op("WHERE", [mask], [Tensor(I64, (1, 1))])
    real = Op("CAST", places.outputs, [Tensor(F32, (1, 1))])
    doubled = foreign(real.outputs[0])
    content = write(graph_of(places, real, doubled, Op("NEG", doubled.outputs, [Tensor(F32, (1, 1))])))
    check(content, [[np.arange(6) >= first] for first in (3, 1, 5, 5, 0)], 2, plain=plain)


def recurrence():
    x, settings = given((recurrent.BATCH, recurrent.INPUT)), options("RNN", fusedActivationFunction=TANH)
    operands = recurrent.rnn_operands()
    # Both use the same variable tensor.
    steps = [
        Op("RNN", [x, *operands], [Tensor(F32, (recurrent.BATCH, recurrent.CELLS))], settings)
        for _ in range(2)
    ]
    return Graph([x], steps, [step.outputs[0] for step in steps])


def test_variable_tensors_are_tflites_to_read_and_reset():
    graph = recurrence()
    content, inputs = write(graph), feeds_of(graph)
    state = next(i for i, tensor in enumerate(model_of(graph).subgraphs[0].tensors) if tensor.isVariable)
    ours, theirs = Delegated(LIBRARY, content, WHOLE), LiteRT(content)
    for step in range(6):
        assert_same(ours.run(inputs), theirs.run(inputs))
        assert_same([ours.interpreter.get_tensor(state)], [theirs.interpreter.get_tensor(state)])
        for interpreter in (ours.interpreter, theirs.interpreter):
            if step == 2:
                interpreter.reset_all_variables()
            if step == 4:
                interpreter.set_tensor(state, np.ones((recurrent.BATCH, recurrent.CELLS), F32))


def split_total():
    """A variable is read in one partition and written in another. The input has any number of rows."""
    (resource, find), x = subgraphs.handle(), given((1, 3))
    before, summed, total = (Tensor(F32, (3,)) for _ in range(3))
    ops = [
        find,
        Op("READ_VARIABLE", [resource], [before]),
        Op("SUM", [x, ints([0])], [summed], options("Reducer")),
        Op("ADD", [before, summed], [total], options("Add")),
        doubled := foreign(total),
        Op("ASSIGN_VARIABLE", [resource, doubled.outputs[0]], []),
    ]
    return write(*subgraphs.with_initial_value([x], ops, [before, *doubled.outputs]))


RESIZED_STEPS = [[random_like(rows, 3)] for rows in (1, 1, 4, 4, 2, 1)]


@pytest.mark.parametrize("plain", [False, True])
def test_a_resource_variable_lasts_across_partitions_and_resizes(plain):
    check(split_total(), RESIZED_STEPS, 2, plain=plain)


def check_in_old_runtime(content, partitions, *first_folders):
    theirs = LiteRT(content, "optimized")
    (outcome,) = in_old_runtime([(content, {"logging-severity": "trace"}, RESIZED_STEPS)], *first_folders)
    assert outcome[0] == partitions, outcome
    for arrays, outputs in zip(RESIZED_STEPS, outcome[1], strict=True):
        assert_same(outputs, theirs.run(arrays))


def test_a_resource_variable_outlasts_a_second_application(capfd):
    """In tflite-runtime, XNNPACK makes the graph immutable, so a resize applies all delegates again."""
    (resource, find), x, summed = subgraphs.handle(), given((1, 3)), Tensor(F32, (3,))
    ops, outputs = subgraphs.accumulating(resource, summed)
    ops = [find, Op("SUM", [x, ints([0])], [summed], options("Reducer")), *ops, foreign(outputs[1])]
    check_in_old_runtime(write(*subgraphs.with_initial_value([x], ops, ops[-1].outputs)), 1)
    assert capfd.readouterr().err.count("it is applied to subgraph 0") == 4


def test_a_runtime_that_shows_one_subgraph_at_a_time_keeps_the_variables(capfd, tmp_path):
    copy = shutil.copytree(old_runtime() / "tflite_runtime", tmp_path / "tflite_runtime")
    (library,) = copy.glob("*.so")
    library.write_bytes(library.read_bytes().replace(b"context_switch_count_", b"context_switch_COUNT_"))
    check_in_old_runtime(split_total(), 1, tmp_path)
    assert "a TFLite before 2.14 doesn't show who else uses them" in capfd.readouterr().err


def test_signatures_share_their_variables():
    ours = Delegated(LIBRARY, account(), WHOLE).interpreter
    add, peek, store = (ours.get_signature_runner(key) for key in ["add", "peek", "store"])
    assert_array_equal(add(x=np.float32([1, 2]))["y"], [11, 22])
    assert_array_equal(peek()["y"], [11, 22])
    assert_array_equal(store(x=np.float32([5, 6]))["y"], [-5, -6])
    assert_array_equal(add(x=np.float32([1, 1]))["y"], [6, 7])
    assert_array_equal(peek()["y"], [6, 7])


def test_a_signature_may_only_write_a_variable():
    (resource, find), x, y = subgraphs.handle(), Tensor(F32, (3,), name="x"), Tensor(F32, (3,), name="y")
    content = with_signatures(
        peek=Graph([], [find, Op("READ_VARIABLE", [resource], [y])], [y]),
        store=Graph([x], [find, Op("ASSIGN_VARIABLE", [resource, x], [])], []),
    )
    ours = Delegated(LIBRARY, content, WHOLE).interpreter
    ours.get_signature_runner("store")(x=np.float32([1, 2, 3]))
    assert_array_equal(ours.get_signature_runner("peek")()["y"], [1, 2, 3])


def test_tflite_keeps_a_variable_that_one_of_its_nodes_uses(capfd):
    (resource, find), x = subgraphs.handle(), Tensor(F32, (3,), name="x")
    ops, outputs = subgraphs.accumulating(resource, x)
    outputs[1].name = "y"
    inner, step = Tensor("RESOURCE"), Tensor(F32, (3,))
    doubled = foreign(step)
    body = subgraphs.counting(
        [inner, step], [doubled, *subgraphs.accumulating(inner, doubled.outputs[0])[0]], [inner, step]
    )
    loop = subgraphs.loop(
        [ints(0), resource, x], [subgraphs.counter(), Tensor("RESOURCE"), Tensor(F32, (3,), name="y")], 3
    )
    once = Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=2))
    content = with_signatures(
        subgraphs.running_total()[1],
        subgraphs.below(2, inner, step),
        body,
        add=Graph([x], [once, find, *ops], outputs[1:]),
        loop=Graph([x], [find, loop], loop.outputs[2:]),
    )
    ours = Delegated(LIBRARY, content, plain=True).interpreter
    assert (
        "TFLite keeps all variables and tables, since it runs node 1 of subgraph 1 (WHILE"
        in capfd.readouterr().err
    )
    for key, total in [("add", [9, 10, 11]), ("loop", [8, 8, 8]), ("add", [49, 50, 51])]:
        assert_allclose(ours.get_signature_runner(key)(x=np.float32([8, 8, 8]))["y"], total, rtol=1e-6)


def test_a_partition_that_fails_to_load_stays_with_tflite(capfd):
    (resource, find), x, before, longer = (
        subgraphs.handle(),
        given((3,)),
        Tensor(F32, (3,)),
        Tensor(F32, (6,)),
    )
    ops = [
        find,
        Op("READ_VARIABLE", [resource], [before]),
        Op("CONCATENATION", [before, x], [longer], options("Concatenation")),
        Op("ASSIGN_VARIABLE", [resource, longer], []),
    ]
    check(write(*subgraphs.with_initial_value([x], ops, [longer])), [[x.feed]], 0, plain=True)
    assert re.search("its partition can't be loaded: variable .* changes its shape", capfd.readouterr().err)


def test_the_body_of_a_loop_that_tflite_runs_is_delegated_by_itself(capfd):
    x, y = Tensor(F32, (2, 3)), Tensor(F32, (2, 3))
    doubled = foreign(x)
    body = subgraphs.counting(
        [x], [doubled, Op("MUL", [doubled.outputs[0], fixed([3])], [y], options("Mul"))], [y]
    )
    main = graph_of(subgraphs.loop([ints(0), given((2, 3))], [subgraphs.counter(), Tensor(F32, (2, 3))]))
    check(write(main, subgraphs.below(3, x), body), [feeds_of(main)] * 2, 0, {"logging-severity": "debug"})
    log = capfd.readouterr().err
    assert re.search(r"node 0 \(WHILE.*stays with TFLite: ADD: the fused", log)
    assert "subgraph 1 has a partition" in log and "subgraph 2 has a partition" in log


def test_a_delegated_body_follows_a_tensor_that_grows():
    x, y = Tensor(F32, (1, 3)), Tensor(F32, (1, 3))
    doubled = foreign(x)
    grow = Op("CONCATENATION", [x, doubled.outputs[0]], [y], options("Concatenation", axis=0))
    main = graph_of(subgraphs.loop([ints(0), given((1, 3))], [subgraphs.counter(), Tensor(F32, (1, 3))]))
    content = write(main, subgraphs.below(4, x), subgraphs.counting([x], [doubled, grow], [y]))
    check(content, [[random_like(rows, 3)] for rows in (1, 1, 3)], 0)


def test_a_branch_in_a_file_without_constants_stays_with_tflite(capfd):
    x, y = Tensor(F32, (3,)), Tensor(F32, (3,))
    choice = Op(
        "IF", [fed([True]), given((3,))], [y], options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    )
    content = write(graph_of(choice), *(Graph([x], [Op(name, [x], [y])], [y]) for name in ["NEG", "SQUARE"]))
    check(content, [[np.array([taken]), random_like(3)] for taken in (True, False)], 0)
    assert "only in a file with constants" in capfd.readouterr().err


def test_a_decoder_of_composites_is_one_partition():
    content = decoder_file()
    inputs = Interpreter(model_content=content).get_input_details()
    arrays = [np.ones(d["shape"], I32) if d["dtype"] == I32 else random_like(*d["shape"]) for d in inputs]
    check(content, [arrays], 1, WHOLE)


def test_one_delegate_serves_several_interpreters_at_once():
    delegate = load_delegate(LIBRARY, {"number-of-threads": 2})

    def total(step):
        runner = Delegated(delegate, write(*subgraphs.running_total()))
        return [runner.run([np.full(3, step, F32)])[1] for _ in range(50)][-1]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(total, range(8))), np.arange(8)[:, None] * 50 + [1, 2, 3])


def test_a_second_delegate_takes_what_the_first_leaves(capfd):
    x = given((2, 3))
    twice = Op("ADD", [x, x], [Tensor(F32, (2, 3))], options("Add"))
    content = write(graph_of(twice, Op("COS", twice.outputs, [Tensor(F32, (2, 3))])))
    delegates = [
        load_delegate(LIBRARY, {"backends": name, "logging-severity": "info"})
        for name in ["SampleDynamic", "CpuRef"]
    ]
    interpreter = Interpreter(model_content=content, experimental_delegates=delegates)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x.feed)
    interpreter.invoke()
    assert_allclose(interpreter.get_tensor(1), np.cos(2 * x.feed), atol=1e-6)
    log = capfd.readouterr().err
    assert re.search(r"node 1 \(COS .*stays with TFLite: sample: ", log)
    assert "1 of 2 nodes run in 1 partition, on sample" in log
    assert "1 of 1 nodes run in 1 partition, on reference" in log


def test_an_interpreter_frees_what_was_loaded_for_it():
    content = write(graph_of(dense(given((2, 1024)), fixed((2048, 1024)))))
    delegate = load_delegate(LIBRARY)

    def resident_after(count):
        for _ in range(count):
            Delegated(delegate, content).run([random_like(2, 1024)])
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    before = resident_after(2)
    assert resident_after(10) - before < 3 * len(content)


@pytest.mark.parametrize(
    ("backends", "chosen"),
    [
        ("CpuAcc", "cpu"),
        (" CpuRef , CpuAcc", "reference, cpu"),
        ("EthosNAcc CpuAcc", "cpu"),
        (["SampleDynamic", "CpuAcc"], "sample, cpu"),
        ("GpuAcc, CpuRef", "(opencl, reference, cpu|reference)"),
    ],
)
def test_backends_go_by_arm_nns_names(capfd, backends, chosen):
    graph = convolution()
    check(write(graph), [feeds_of(graph)], 1, {"backends": backends, "logging-severity": "Info"})
    log = capfd.readouterr().err
    assert re.search(f"^Info: .*1 of 1 nodes run in 1 partition, on {chosen}$", log, re.MULTILINE)
    assert ("EthosNAcc is not available" in log) == ("Ethos" in backends)


@pytest.mark.parametrize(
    ("key", "precision"),
    [("enable-fast-math", "bf16"), ("reduce-fp32-to-bf16", "bf16"), ("reduce-fp32-to-fp16", "f16")],
)
def test_less_precision_is_what_marquet_gives_for_it(capfd, key, precision):
    graph = graph_of(dense(given((64, 256)), fixed((256, 256))))
    content, (x,) = write(graph), feeds_of(graph)
    for values, wanted in [([True, "true", 1], precision), ([False, "FALSE", "0"], "f32")]:
        (expected,) = marquet.load(content, precision=wanted, threads=1).run({"g0t0": x}).values()
        for value in values:
            assert_array_equal(Delegated(LIBRARY, content, {key: value}).run([x])[0], expected)
    assert "Marquet" not in capfd.readouterr().err


MEANINGLESS = {
    **dict.fromkeys(["allow-expanded-dims", "debug-data", "infer-output-shape", "memory-import"], True),
    **dict.fromkeys(["enable-internal-profiling", "enable-external-profiling", "timeline-profiling"], "1"),
    **dict.fromkeys(
        ["gpu-enable-profiling", "gpu-kernel-profiling-enabled", "file-only-external-profiling"], 0
    ),
    **dict.fromkeys(["gpu-tuning-level", "internal-profiling-detail", "counter-capture-period"], 2),
    **dict.fromkeys(["gpu-tuning-file", "gpu-mlgo-tuning-file", "serialize-to-dot"], "name"),
    **dict.fromkeys(["outgoing-capture-file", "incoming-capture-file", "profiling-file-format"], "binary"),
}


def test_an_option_with_no_meaning_warns_unless_warnings_are_off(capfd):
    load_delegate(LIBRARY, MEANINGLESS)
    assert re.findall(r"Warning: .*the option (\S+) has no meaning", capfd.readouterr().err) == [*MEANINGLESS]
    load_delegate(LIBRARY, {**MEANINGLESS, "logging-severity": "error"})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "CpuAcc"}, 'unknown option "backend"'),
        ({"backends": " , "}, "backends must be a list"),
        ({"backends": "EthosNAcc"}, "none of the backends is available; this machine has CpuAcc, CpuRef"),
        ({"number-of-threads": -1}, 'number-of-threads must be a whole number from 0 to 1024, not "-1"'),
        ({"number-of-threads": "2x"}, "whole number"),
        ({"enable-fast-math": "maybe"}, "enable-fast-math must be true, false, 1 or 0"),
        ({"gpu-tuning-level": ""}, "gpu-tuning-level must be"),
        ({"logging-severity": "loud"}, "trace, debug, info"),
        ({"reduce-fp32-to-fp16": 1, "reduce-fp32-to-bf16": 1}, "not to both"),
    ],
)
def test_a_bad_option_is_an_error(settings, message):
    with pytest.raises(ValueError, match=message):
        load_delegate(LIBRARY, settings)


def run_example(folder, *arguments):
    (folder / "model.tflite").write_bytes(write(convolution()))
    example = Path(__file__).parents[2] / "examples/run_with_delegate.py"
    return subprocess.check_output(
        [sys.executable, example, "model.tflite", *arguments], text=True, cwd=folder
    )


def test_the_cached_network_is_a_folder_beside_the_named_file(tmp_path):
    if not any(backend.name == "opencl" and backend.available for backend in marquet.backends()):
        pytest.skip("there is no OpenCL device")
    # A process compiles each program only once, so this takes a new one.
    run_example(
        tmp_path,
        *(
            f"-o{option}"
            for option in ["backends=GpuAcc", "save-cached-network=1", "cached-network-filepath=net.bin"]
        ),
    )
    assert (tmp_path / "net.bin").stat().st_size > 0
    assert any(path.is_file() for path in (tmp_path / "net.bin.marquet").rglob("*"))


def test_plugins_come_from_the_dynamic_backends_path(capfd, tmp_path):
    shutil.copy(Path(LIBRARY).resolve().parent / "marquet/plugins/sample.so", tmp_path)
    (tmp_path / "Arm_CpuRef_backend.so").write_bytes(b"not ours")
    load_delegate(LIBRARY, {"dynamic-backends-path": tmp_path, "backends": "SampleDynamic"})
    assert "Arm_CpuRef_backend.so is passed over" in capfd.readouterr().err


THREADS = """
import os, sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

delegate = load_delegate(sys.argv[1], {"backends": "SampleDynamic,CpuAcc", "number-of-threads": sys.argv[3]})
before = len(os.listdir("/proc/self/task"))
interpreter = Interpreter(sys.argv[2], experimental_delegates=[delegate])
interpreter.allocate_tensors()
interpreter.invoke()
print(len(os.listdir("/proc/self/task")) - before)
"""


def test_arm_nns_name_for_the_library_works_without_the_package_and_takes_a_number_of_threads(tmp_path):
    library = Path(LIBRARY).resolve().parent / "marquet-armnn/libarmnnDelegate.so"
    (tmp_path / "model.tflite").write_bytes(write(graph_of(dense(given((256, 512)), fixed((512, 512))))))
    command = [sys.executable, "-c", THREADS, library, tmp_path / "model.tflite"]
    runs = [subprocess.run([*command, count], capture_output=True, text=True, check=True) for count in "12"]
    assert int(runs[1].stdout) - int(runs[0].stdout) == min(len(os.sched_getaffinity(0)), 2) - 1
    assert "Marquet" not in runs[0].stderr


def test_the_example_compares_with_tflite(tmp_path):
    np.save(tmp_path / "x.npy", random_like(2, 9, 9, 3))
    text = run_example(tmp_path, "-i", "x.npy", "-o", "backends=CpuRef", "--compare-with-tflite")
    assert "float32 (2, 7, 7, 64)" in text
    assert float(re.search(r"largest difference from TFLite (\S+),", text)[1]) < 1e-4


def test_armnns_cpp_interface(capfd):
    path = Path(marquet.__file__).parents[2] / "lib/libarmnn_delegate_user.so"
    if not path.exists():
        pytest.skip("it needs a build tree")
    user = ctypes.CDLL(path)
    user.make_delegate.restype = ctypes.c_void_p
    x = given((2, 3))
    doubled = Op("ADD", [x, x], [Tensor(F32, x.shape)])
    content = write(graph_of(doubled, foreign(doubled.outputs[0])))

    def interpreter_with(pointer):
        delegate = SimpleNamespace(_get_native_delegate_pointer=lambda: pointer)
        return Interpreter(model_content=content, experimental_delegates=[delegate])

    lenient, strict = user.make_delegate(b"CpuRef", True), user.make_delegate(b"CpuAcc", False)
    interpreter = interpreter_with(lenient)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.ones(x.shape, F32))
    interpreter.invoke()
    assert_array_equal(
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), np.full(x.shape, 4)
    )
    assert "1 of 2 nodes run in 1 partition, on reference" in capfd.readouterr().err
    with pytest.raises(RuntimeError, match="disable-tflite-runtime-fallback is set"):
        interpreter_with(strict)
    del interpreter
    for pointer in (lenient, strict):
        user.delete_delegate(ctypes.c_void_p(pointer))

    assert user.make_delegate(b"EthosNAcc", True) is None
    assert "none of the backends is available" in capfd.readouterr().err
