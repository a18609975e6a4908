"""A small language model in the form that litert-torch gives its `decode` signature."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from bench.tflite_writer import Graph, Op, Tensor, constant, ints, model_of, options, pack

VOCABULARY, HEADS, KEY_HEADS, SIZE, LAYERS = 48, 4, 2, 16, 2
WIDTH, GROUP = HEADS * SIZE, HEADS // KEY_HEADS


class Sketch:
    """Collects a subgraph's operators."""

    def __init__(self, graphs):
        self.graphs, self.ops = graphs, []

    def op(self, name, inputs, shape=None, settings=None, dtype=np.float32):
        result = Tensor(dtype, inputs[0].shape if shape is None else tuple(shape))
        self.ops.append(Op(name, inputs, [result], settings))
        return result

    def binary(self, name, a, b):
        return self.op(name, [a, b], np.broadcast_shapes(a.shape, b.shape), options(name.title()))

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, ints(shape)], shape, dtype=x.dtype)

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x, ints(order)], [x.shape[axis] for axis in order])

    def composite(self, name, attributes, inputs, decompose):
        inner, arguments = Sketch(self.graphs), [Tensor(x.dtype, x.shape) for x in inputs]
        result = decompose(inner, *arguments)
        self.graphs.append(Graph(arguments, inner.ops, [result]))
        settings = options(
            "StableHLOComposite",
            name=name,
            decompositionSubgraphIndex=len(self.graphs),
            compositeAttributes=list(flexbuffers.Dumps(attributes)),
        )
        return self.op("STABLEHLO_COMPOSITE", inputs, result.shape, settings)


def rms_norm(g, x, scale):
    mean = g.op("MEAN", [g.binary("MUL", x, x), ints([2])], (1, 1, 1), options("Reducer", keepDims=True))
    inverse = g.op("RSQRT", [g.binary("ADD", mean, constant([[[1e-5]]], np.float32))])
    return g.binary("MUL", g.binary("MUL", x, inverse), scale)


def attend(g, queries, keys, values, mask, cap=None):
    """Queries are 1 x key heads x group x size, keys have a row for each slot, and values a column."""
    settings, slots = options("BatchMatMul", adjY=True), mask.shape[-1]
    queries = g.binary("MUL", queries, constant(0.2, np.float32))
    scores = g.op("BATCH_MATMUL", [queries, keys], (1, KEY_HEADS, GROUP, slots), settings)
    if cap:
        limit = constant(cap, np.float32)
        scores = g.binary("MUL", g.op("TANH", [g.binary("DIV", scores, limit)]), limit)
    masked = g.reshape(g.binary("ADD", g.reshape(scores, KEY_HEADS, GROUP, 1, slots), mask), *scores.shape)
    weights = g.op("SOFTMAX", [masked], settings=options("Softmax", beta=1.0))
    return g.op("BATCH_MATMUL", [weights, values], queries.shape, settings)


def attend_by_composite(g, queries, keys, values, mask, cap):
    def decompose(g, queries, keys, values, mask):
        grouped = g.reshape(queries, 1, KEY_HEADS, GROUP, SIZE)
        result = attend(g, grouped, g.transpose(keys, 0, 2, 1, 3), g.transpose(values, 0, 2, 3, 1), mask, cap)
        return g.reshape(result, *queries.shape)

    attributes = {"scale": 0.2} | ({"logit_cap": cap} if cap else {})
    return g.composite(
        "odml.scaled_dot_product_attention", attributes, [queries, keys, values, mask], decompose
    )


def decoder_file(transposed=False, slots=24, cap=None):
    """With `transposed`, keys are cached by head and values by element, and attention is no composite."""
    rng = np.random.default_rng(0)
    g = Sketch([])

    def weights(*shape):
        return constant(rng.standard_normal(shape) / np.sqrt(shape[-1]) * 2, np.float32)

    def dense(x, width):
        settings = options("FullyConnected", keepNumDims=True)
        return g.op("FULLY_CONNECTED", [x, weights(width, x.shape[-1]), None], (1, 1, width), settings)

    def normalised(x):
        scale = constant(rng.uniform(0.5, 1.5, WIDTH), np.float32)
        return g.composite("odml.rms_norm", {"epsilon": 1e-5}, [x, scale], rms_norm)

    def cached(name, entries, shape, axis):
        inputs[name] = Tensor(np.float32, (*shape[:axis], slots, *shape[axis + 1 :]))
        parts = [g.reshape(inputs["input_pos"]) if i == axis else ints(0) for i in range(4)]
        start = g.op("PACK", parts, [4], options("Pack", valuesCount=4), np.int32)
        outputs[name] = g.op("DYNAMIC_UPDATE_SLICE", [inputs[name], g.reshape(entries, *shape), start])
        return outputs[name]

    inputs = {"tokens": Tensor(np.int32, (1, 1)), "input_pos": Tensor(np.int32, (1,))}
    mask = inputs["mask"] = Tensor(np.float32, (1, 1, 1, slots))
    outputs = {}
    x = g.op("EMBEDDING_LOOKUP", [g.reshape(inputs["tokens"], 1), weights(VOCABULARY, WIDTH)], (1, WIDTH))
    place = g.op("EMBEDDING_LOOKUP", [inputs["input_pos"], weights(slots, WIDTH)], (1, WIDTH))
    x = g.reshape(g.binary("ADD", x, place), 1, 1, WIDTH)
    for layer in range(LAYERS):
        normal = normalised(x)
        q, k, v = (dense(normal, heads * SIZE) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
        if transposed:
            keys = cached(f"kv_cache_k_{layer}", k, (1, KEY_HEADS, 1, SIZE), 2)
            values = cached(f"kv_cache_v_{layer}", v, (1, KEY_HEADS, SIZE, 1), 3)
            mixed = attend(g, g.reshape(q, 1, KEY_HEADS, GROUP, SIZE), keys, values, mask, cap)
        else:
            keys = cached(f"kv_cache_k_{layer}", k, (1, 1, KEY_HEADS, SIZE), 1)
            values = cached(f"kv_cache_v_{layer}", v, (1, 1, KEY_HEADS, SIZE), 1)
            mixed = attend_by_composite(g, g.reshape(q, 1, 1, HEADS, SIZE), keys, values, mask, cap)
        x = g.binary("ADD", x, dense(g.reshape(mixed, 1, 1, WIDTH), WIDTH))
    outputs["logits"] = dense(normalised(x), VOCABULARY)

    model = model_of(Graph([*inputs.values()], g.ops, [*outputs.values()]), *g.graphs)
    main = model.subgraphs[0]
    ports = (
        [schema.TensorMapT(name, index) for name, index in zip(names, indices, strict=True)]
        for names, indices in [(inputs, main.inputs), (outputs, main.outputs)]
    )
    model.signatureDefs = [schema.SignatureDefT(*ports, signatureKey="decode")]
    return pack(model)


def step_inputs(token, position, slots=24):
    """All but the caches."""
    mask = np.where(np.arange(slots) <= position, 0, -np.inf).astype(np.float32).reshape(1, 1, 1, slots)
    return {"tokens": np.int32([[token]]), "input_pos": np.int32([position]), "mask": mask}
