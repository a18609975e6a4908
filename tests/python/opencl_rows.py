"""opencl's kernels other than products, at sizes round the edges of their work-groups, against `reference`.

As a program, it checks the families that it is given on whichever device opencl picks, and names the kernels.
"""

import sys

import marquet
import numpy as np
import pytest
from marquet import Quantization
from opencl_products import Case as ProductCase

SEEN = set()


class Case(ProductCase):
    def numbers(self, *values, dtype=np.int64):
        return self.net.constant(np.array(values, dtype))

    def scalar(self, value):
        return self.net.constant(np.float32(value))

    def load(self, *outputs, **options):
        for index, output in enumerate(outputs):
            self.net.output(f"y{index}", output)
        return marquet.load(self.net, backends=["opencl"], threads=1, **options)

    def agrees(self, *outputs, kernel="", steps=None, tolerance=1e-5, **options):
        """Every node must be a view or in a kernel that starts so. The parts of a step count as one."""
        model = self.load(*outputs, **options)
        report = model.explain()
        nodes = report["nodes"]
        what = [f"{node['op']}: {node['kernel']}" for node in nodes], [x.shape for x in self.inputs.values()]
        kernels = {name for node in nodes for name in node["kernel"].split("+")} - {"view", ""}
        SEEN.update(kernels)
        assert all(name.startswith(kernel) for name in kernels), what
        if steps is not None:
            launched = [step["kernel"] for step in model.profile(self.inputs) if step["kernel"] in kernels]
            assert sum("parts" not in name for name in launched) == steps, what
        expected = marquet.load(self.net, backends=["reference"]).run(self.inputs)
        for name, result in model.run(self.inputs).items():
            limit = tolerance * np.abs(np.float64(expected[name])[np.isfinite(expected[name])]).max(initial=0)
            assert result.dtype == expected[name].dtype
            np.testing.assert_allclose(
                np.float64(result), np.float64(expected[name]), rtol=0, atol=limit, err_msg=str(what)
            )
        return report


# Shapes and the axis of their rows. Long ones are split, along the vectors and across them.
ROWS = [
    ((3, 1), 1),
    ((70, 5), 1),
    ((5, 67), 1),
    ((2, 1027), 1),
    ((1, 4101), 1),
    ((3, 9, 6), 1),
    ((133, 37), 0),
    ((45, 13), 0),
]
REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSumSquare", "ReduceL2"]


def rows():
    for index, (shape, axis) in enumerate(ROWS):
        case = Case()
        x = case.input(*shape)
        folds = [
            case.op(op, [x, case.numbers(axis)], {"keepdims": index % 2}) for op in REDUCTIONS[index % 2 :: 2]
        ]
        others = [case.op(op, [x], {"axis": axis}) for op in ["Softmax", "LogSoftmax", "LpNormalization"]]
        case.agrees(*folds, *others, kernel="row")

    # Whole parts of a row are masked, a whole row is, and one has a NaN.
    case = Case()
    values = case.values((3, 4200))
    values[0, :3000], values[1], values[2, 4100] = -np.inf, -np.inf, np.nan
    x = case.given(values)
    case.agrees(case.op("Softmax", [x]), case.op("ReduceMax", [x, case.numbers(1)]), kernel="row")

    # Rows with gaps in them, whose parts have different means.
    case = Case()
    wide = case.given(case.values((90, 52)) + np.linspace(20, 40, 90, dtype=np.float32)[:, None])
    x = case.op("Slice", [wide, *map(case.numbers, [1, 50, 1])])
    case.agrees(case.op("LayerNormalization", [x, case.constant(90, 49)], {"axis": 0}), kernel="row")

    for op in ["LayerNormalization", "RMSNormalization"]:
        for shape, keeps_sum in [((7, 70), True), ((1, 4099), True), ((3, 5), False)]:
            case = Case()
            total = case.op("Add", [case.input(*shape), case.input(*shape)])
            y = case.op(op, [total, *[case.constant(shape[1]) for _ in range(1 + (op[0] == "L"))]])
            case.agrees(y, *[total] * keeps_sum, kernel="row", steps=1)

    for op, last in [("MaxPool", 0), ("AveragePool", 1), ("AveragePool", 0)]:
        case = Case()
        x = case.input(*((2, 12, 13, 9) if last else (2, 9, 12, 13)))
        pooled = case.op(op, [x], {"kernel_shape": [12, 13], "channels_last": last})
        case.agrees(case.op("Sigmoid", [pooled]), kernel="row", steps=1)

    for dtype, length in [(np.int64, 3), (np.int32, 301)]:
        case = Case()
        x = case.given(case.values((2, length), dtype) >> 16)
        case.agrees(case.op("ReduceSum", [x, case.numbers(1)]), kernel="rows_integer", tolerance=0)


def runs():
    for shape in [(3, 5), (2, 259)]:
        # Six inputs, values that are used again, numbers, and truth values.
        case = Case()
        a, b, c, d = case.input(*shape), case.input(shape[1]), case.input(shape[0], 1), case.constant(*shape)
        flags, counts = case.given(case.values(shape) > 0), case.given(np.int64(case.values(shape) * 2))
        product = case.op("Mul", [a, b])
        difference = case.op("Sub", [case.op("Sin", [product]), c])
        small = case.op("Not", [case.op("Less", [difference, d])])
        chosen = case.op("Where", [case.op("And", [small, flags]), product, case.scalar(-3)])
        odd = case.op("Cast", [case.op("Cast", [case.op("Floor", [chosen])], {"to": 9})], {"to": 1})
        y = case.op("Max", [case.op("Div", [case.op("Add", [odd, difference]), case.scalar(7)]), product])
        case.agrees(case.op("Pow", [case.op("Abs", [y]), counts]), kernel="elementwise_f32", steps=1)

    # More inputs than registers, and integers that a float can't hold.
    case = Case()
    y = case.input(9)
    for _ in range(8):
        y = case.op("Sub", [case.input(9), y])
    large = [case.given(np.int64([2**40 + step * index for index in range(9)])) for step in (1, -1)]
    case.agrees(y, case.op("Not", [case.op("Equal", large)]), kernel="elementwise", steps=4)

    for dtype in [np.int8, np.uint8]:
        result = {"dtype": dtype, "quantization": Quantization(0.05, 3)}
        case = Case()
        x = case.given(np.arange(259).astype(dtype), Quantization(0.04, 9))
        gate = case.op("Sigmoid", [x], dtype=dtype, quantization=Quantization(1 / 256, np.iinfo(dtype).min))
        case.agrees(case.op("Mul", [x, gate], **result), kernel="lookup", steps=1, tolerance=0)
        case = Case()
        terms = [case.input(67, dtype=dtype, quantization=Quantization(0.05, 7)) for _ in "ab"]
        clamped = case.op(
            "Clip", [case.op("Add", terms, **result), case.scalar(0.5), case.scalar(4)], **result
        )
        case.agrees(clamped, kernel="elementwise", steps=1, tolerance=0)


def copies():
    for dtype in [np.uint8, np.float16, np.float32, np.int64]:
        case = Case()
        x = case.input(2, 37, 70, dtype=dtype)
        turned = case.op("Transpose", [x], {"perm": [0, 2, 1]})
        joined = case.op("Concat", [x, case.op("Slice", [x, *map(case.numbers, [1, 66, 2])])], {"axis": 2})
        picked = case.op("Gather", [x, case.given(np.int32([36, -37, 5]))], {"axis": 1})
        tupled = case.op("GatherND", [x, case.given(np.int64([[[1, 36], [0, -1], [-2, 3]]]))])
        case.agrees(turned, joined, picked, tupled, tolerance=0)

    for shape, axis in [((2, 5, 3, 7), 1), ((3, 4, 11), 2)]:
        case = Case()
        joined = case.op("Concat", [case.input(*shape), case.input(*shape)], {"axis": axis})
        order = [*range(axis), axis + 1, axis, *range(axis + 2, len(shape) + 1)]
        dealt = case.op("Reshape", [joined, case.numbers(*shape[:axis], 2, *shape[axis:])])
        merged = case.numbers(*shape[:axis], -1, *shape[axis + 1 :])
        y = case.op("Reshape", [case.op("Transpose", [dealt], {"perm": order}), merged])
        case.agrees(y, kernel="shuffle", steps=1, tolerance=0)

    case = Case()
    model = case.load(case.op("GatherND", [case.input(2, 3), case.given(np.int64([[1, 3]]))]))
    with pytest.raises(marquet.InvalidInput, match="an index is outside its axis"):
        model.run(case.inputs)


# Queries, keys, depth and width: for one token and for tiles, with the keys in one part and in several.
PROBLEMS = [(1, 1, 3, 5), (1, 97, 32, 30), (3, 33, 40, 64), (9, 31, 5, 32), (33, 70, 36, 37)]


def visible(case, *shape):
    """The first row hides all its keys if there is another, and the last row all but its last."""
    mask = case.values(shape) > -0.5
    mask[..., 0, :] = mask[..., -1, :] = False
    mask[..., -1, -1] = True
    return mask


def exported_attention():
    for index, (queries, keys, depth, width) in enumerate(PROBLEMS):
        case, transposes, heads = Case(), index % 2, 1 + index % 2
        query = case.input(2, depth, queries) if transposes else case.input(2, queries, depth)
        key = case.input(heads, depth, keys) if transposes else case.input(heads, keys, depth)
        x = case.op("MatMul", [query, key], {"transpose_a": transposes, "transpose_b": 1 - transposes})
        x = case.op("Add", [case.op("Tanh", [case.op("Mul", [x, case.scalar(0.3)])]), case.input(2, 1, keys)])
        mask, far = visible(case, queries, keys), case.scalar(-np.inf)
        x = case.op("Where", [case.given(~mask), far, x] if transposes else [case.given(mask), x, far])
        x = case.op("Softmax", [x])
        if index != 3:
            x = case.op("Where", [case.op("IsNaN", [x]), case.scalar(0), x])
        case.agrees(case.op("MatMul", [x, case.input(heads, keys, width)]), kernel="attention", steps=1)

    # Caches in halves, whose heads are repeated, are read where they lie.
    for queries in [1, 5]:
        case = Case()

        def repeated(case=case):
            cache = case.op("Cast", [case.input(2, 2, 35, 8, dtype=np.float16)], {"to": 1})
            copies = case.op(
                "Expand", [case.op("Unsqueeze", [cache, case.numbers(2)]), case.numbers(2, 2, 3, 35, 8)]
            )
            return case.op("Reshape", [copies, case.numbers(2, 6, 35, 8)])

        query = case.input(2, 6, queries, 8)
        scores = case.op("MatMul", [query, case.op("Transpose", [repeated()], {"perm": [0, 1, 3, 2]})])
        products = case.op("MatMul", [case.op("Softmax", [scores]), repeated()])
        case.agrees(
            products, case.op("Attention", [query, repeated(), repeated()]), kernel="attention", steps=2
        )


def attention_nodes():
    for index, (queries, keys, depth, width) in enumerate(PROBLEMS):
        # What is hidden may hold anything. The mask is short, and two heads of queries share the keys.
        case = Case()
        mask, values = visible(case, 2, 1, queries, max(keys - 1, 1)), case.values((2, 1, keys, width))
        values[:, :, -1 if keys > 1 else 1 :] = np.nan
        values[:, :, 1:2] = np.inf
        mask[..., 1:2] = False
        mask = mask if index % 2 else np.where(mask, case.values(mask.shape), np.float32(-np.inf))
        inputs = [
            case.input(2, 2, queries, depth),
            case.input(2, 1, keys, depth),
            case.given(values),
            case.given(mask),
        ]
        options = {"softcap": 2.0, "mask_before_softcap": index // 2 % 2}
        case.agrees(case.op("Attention", inputs, options), kernel="attention", steps=1)

        case = Case()
        inputs = [
            case.input(2, queries, 2 * depth),
            case.input(2, 2, keys, depth),
            case.input(2, 2, keys, width),
        ]
        options = {
            "q_num_heads": 2,
            "is_causal": index % 2,
            "left_window": 34,
            "ends_at_counts": 1,
            "scale": 0.2,
        }
        counts = case.given(np.int64([keys, keys // 3]))
        case.agrees(
            case.op("JoinedAttention", [*inputs, None, None, None, counts], options), kernel="attention"
        )

    for queries, past in [(1, 40), (10, 0), (35, 3)]:
        case = Case()
        inputs = [case.input(1, queries, 3 * 8), case.input(1, queries, 8), case.input(1, queries, 8), None]
        caches = [case.input(1, 1, past, 8) for _ in "kv"]
        options = {"q_num_heads": 3, "kv_num_heads": 1, "is_causal": 1}
        case.agrees(
            *case.net.op_with_outputs(3, "Attention", [*inputs, *caches], options),
            kernel=("attention", "copy"),
        )

    case = Case()
    no_keys = [case.input(1, 1, 2, 4), case.input(1, 1, 0, 4), case.input(1, 1, 0, 4)]
    case.agrees(case.op("Attention", no_keys), kernel="attention")


def group_query(case, tokens, past, lengths, cache=np.float32, pairs=0, more=(), rows=None, **options):
    fresh = [case.input(len(lengths), tokens, heads * 20) for heads in (6, 2, 2)]
    caches = [case.input(len(lengths), 2, past, 20, dtype=cache) for _ in "kv"]
    tables = [case.constant(80, pairs) if pairs else None for _ in "cs"]
    sizes = [case.given(np.int64(lengths)), case.numbers(rows or max(lengths))]
    heads = {"num_heads": 6, "kv_num_heads": 2}
    return case.net.op_with_outputs(
        3, "GroupQueryAttention", [*fresh, *sizes, *caches, *tables, *more], heads | options
    )


def caches():
    kernels = ("attention", "cache", "rotary")
    case = Case()
    case.agrees(*group_query(case, 1, 70, [66, 2], pairs=10), kernel=kernels)
    case = Case()
    case.agrees(
        *group_query(case, 12, 0, [12, 7], pairs=7, interleaved=1, window=5, softcap=1.5), kernel=kernels
    )
    case = Case()
    case.agrees(
        *group_query(case, 4, 40, [44], cache=np.float16, causal=0, rows=50), kernel=kernels, tolerance=1e-3
    )
    for tokens in [1, 5]:
        case = Case()
        more = [
            case.given(np.int64([range(9, 9 + tokens)] * 2)),
            case.input(2, 1, tokens, 45),
            case.constant(6),
        ]
        case.agrees(*group_query(case, tokens, 40, [41, 8], pairs=4, more=more, scale=0.1), kernel=kernels)

    for interleaved, shape in [(0, (2, 3, 5, 22)), (1, (2, 5, 66))]:
        case = Case()
        options = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 18}
        x, positions = case.input(*shape), case.given(np.int64([[0, 6, -7, -1, 2]]))
        looked_up = case.op(
            "RotaryEmbedding", [x, case.constant(7, 9), case.constant(7, 9), positions], options
        )
        given = case.op("RotaryEmbedding", [x, case.input(2, 5, 9), case.input(2, 5, 9)], options)
        case.agrees(looked_up, given, kernel="rotary")

    for shape in [(2, 3, 9, 10), (2, 9, 5)]:
        case = Case()
        starts = np.int64([6, 1])
        inputs = [case.input(*shape), case.input(*shape[:-2], 3, shape[-1]), case.given(starts)]
        case.agrees(case.op("TensorScatter", inputs), kernel="cache", tolerance=0)
        starts[0] = 7
        with pytest.raises(marquet.InvalidInput, match="don't fit a cache of 9"):
            case.load().run(case.inputs)

    for length, message in [
        (0, "doesn't fit"),
        (6, "doesn't fit"),
        (2**40, "doesn't fit"),
        (5, "outside the rotary"),
    ]:
        case = Case()
        more = [case.given(np.int64([[80]]))]
        model = case.load(*group_query(case, 1, 4, [length], pairs=2, more=more, rows=9))
        with pytest.raises(marquet.InvalidInput, match=message):
            model.run(case.inputs)


def halves_among(report):
    """The operators whose results have memory of their own, with two bytes for an element."""
    stored = {row["tensor"]: row["bytes"] for row in report["memory"]}
    return sorted(
        {
            node["op"]
            for node in report["nodes"]
            if stored.get(node["outputs"][0]) == 2 * np.prod(node["shape"])
        }
    )


def halves():
    def normalized(case, x, width):
        return case.op("RMSNormalization", [x, case.constant(width)])

    # Across views, copies, rotations and both forms of attention.
    for tokens in [2, 35]:
        case = Case()
        x = normalized(case, case.input(1, tokens, 60), 60)
        parts = case.net.op_with_outputs(
            3, "Split", [case.op("Mul", [x, case.op("Tanh", [x])]), case.numbers(20, 20, 20)], {"axis": 2}
        )
        tables = [case.constant(1, tokens, 5) for _ in "cs"]
        query = case.op("RotaryEmbedding", [parts[0], *tables], {"num_heads": 2})
        mixed = case.op("Attention", [query, *parts[1:]], {"q_num_heads": 2, "kv_num_heads": 2})
        y = normalized(case, case.op("Concat", [mixed, parts[1]], {"axis": 2}), 40)
        report = case.agrees(y, precision="f16", tolerance=4e-3)
        assert halves_among(report) == ["Concat", "RMSNormalization", "RotaryEmbedding"]

    # Each of these would be infinite or 0 in float16.
    def masked(case, x):
        mask = case.given(np.float32([[-1e6], [0], [0]]))
        return case.op("Add", [case.op("Relu", [x]), mask])

    for unsafe in [
        masked,
        lambda case, x: case.op("Mul", [case.op("Mul", [x, case.scalar(1000)])] * 2),
        lambda case, x: case.op("Mul", [x, case.scalar(1e6)]),
        lambda case, x: case.op("Exp", [case.op("Mul", [x, case.scalar(7)])]),
    ]:
        case = Case()
        y = normalized(case, unsafe(case, normalized(case, case.input(3, 9), 9)), 9)
        assert halves_among(case.agrees(y, precision="f16")) == []


FAMILIES = {
    family.__name__: family
    for family in [rows, runs, copies, exported_attention, attention_nodes, caches, halves]
}

if __name__ == "__main__":
    for family in sys.argv[1:] or FAMILIES:
        FAMILIES[family]()
    print("<kernels>", *sorted(SEEN), file=sys.stderr)
