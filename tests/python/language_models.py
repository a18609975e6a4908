"""Small language models in the styles that exporters write, and ONNX Runtime's logits for them."""

import functools
import re
import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_models import peer_session

VOCABULARY, WIDTH, HEADS, HEAD, LAYERS = 97, 32, 2, 16, 2
POSITIONS = 1200
ENCODED = np.random.default_rng(0).standard_normal((1, 5, WIDTH)).astype(np.float32)


def _rotations(function, base, rows=POSITIONS):
    return function(np.arange(rows)[:, None] * base ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)


def _constant(name):
    """By its name: w32x8_a is a matrix, i_1_m2 the integers 1 and -2, and s_m2 the scalar -2."""
    if name.startswith("w"):
        shape = [int(size) for size in name[1:].partition("_")[0].split("x")]
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
        return (values / (1 if "table" in name else np.sqrt(shape[0]))).astype(np.float32)
    numbers = np.array([int(number.replace("m", "-")) for number in name.split("_")[1:]], np.int64)
    return numbers if name.startswith("i") else numbers[0]


def parse(inputs, outputs, body, constants=None, opset=21):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
        f"decoder ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}"
    )
    names = set(re.findall(r"\b(?:w\d[\dx]*_\w+|[is](?:_m?\d+)+)\b", body))
    arrays = {name: _constant(name) for name in sorted(names)} | (constants or {})
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()
    )
    return model


def _each_cache(pattern):
    return [pattern.format(n=n, kind=kind) for n in range(LAYERS) for kind in ("key", "value")]


def _stack(attention, p=""):
    """From x0 to logits. `attention` makes a_N from q_N, k_N and v_N. `p` starts the names of values."""
    layers = [
        f"""
        {p}n{n} = LayerNormalization({p}x{n}, w32_table_norm{n})
        {p}q{n} = MatMul({p}n{n}, w32x32_q{n})
        {p}k{n} = MatMul({p}n{n}, w32x32_k{n})
        {p}v{n} = MatMul({p}n{n}, w32x32_v{n})
        {attention(n)}
        {p}o{n} = MatMul({p}a{n}, w32x32_o{n})
        {p}r{n} = Add({p}x{n}, {p}o{n})
        {p}flat{n} = Reshape({p}r{n}, i_m1_32)
        {p}up{n} = Gemm({p}flat{n}, w32x64_up{n}, w64_bias{n})
        {p}gate{n}, {p}value{n} = Split<axis = -1, num_outputs = 2>({p}up{n})
        {p}open{n} = Tanh({p}gate{n})
        {p}gated{n} = Mul({p}open{n}, {p}value{n})
        {p}target{n} = Concat<axis = 0>(i_1, {p}count, i_32)
        {p}m{n} = Reshape({p}gated{n}, {p}target{n})
        {p}x{n + 1} = Add({p}r{n}, {p}m{n})"""
        for n in range(LAYERS)
    ]
    return f"""
        {p}count = Shape<start = 1, end = 2>({p}x0)
        {"".join(layers)}
        {p}last = LayerNormalization({p}x{LAYERS}, w32_table_last)
        {p}logits = MatMul({p}last, w32x{VOCABULARY}_head)"""


def builder_style(window=-1, slides=False, long_rope_after=None):
    """GroupQueryAttention with rotations, as onnxruntime-genai's builder writes it."""
    shape = f"float[batch, {HEADS}, {{}}, kv_cache_dim]"
    tables = {"cos": _rotations(np.cos, 100), "sin": _rotations(np.sin, 100)}
    choice = ""
    if long_rope_after:
        tables = {
            f"{kind}_{function.__name__}": _rotations(function, base, rows)
            for kind, base, rows in (("short", 100, long_rope_after), ("long", 9000, 2 * long_rope_after))
            for function in (np.cos, np.sin)
        }
        branches = [
            f"{branch} = {kind} () => (float[?, 8] {kind}_c, float[?, 8] {kind}_s) "
            f"{{ {kind}_c = Identity({kind}_cos) {kind}_s = Identity({kind}_sin) }}"
            for branch, kind in (("then_branch", "long"), ("else_branch", "short"))
        ]
        choice = f"is_long = Greater(size, s_{long_rope_after}) cos, sin = If<{', '.join(branches)}>(is_long)"

    def attention(n):
        return f"""
        a{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {HEADS}, do_rotary = 1, local_window_size = {window}
            {", sliding_window_cache = 1" * slides}>
            (q{n}, k{n}, v{n}, "past_key_values.{n}.key", "past_key_values.{n}.value",
             lasts, total, cos, sin)"""

    return parse(
        [
            "int64[batch, sequence] input_ids",
            "int64[batch, total] attention_mask",
            *_each_cache(shape.format("past") + ' "past_key_values.{n}.{kind}"'),
        ],
        [
            f"float[batch, sequence, {VOCABULARY}] logits",
            *_each_cache(shape.format("total") + ' "present.{n}.{kind}"'),
        ],
        f"""
        sums = ReduceSum<keepdims = 0>(attention_mask, i_1)
        less = Sub(sums, s_1)
        lasts = Cast<to = 6>(less)
        sizes = Shape(attention_mask)
        size = Gather(sizes, s_1)
        total = Cast<to = 6>(size)
        {choice}
        x0 = Gather(w{VOCABULARY}x32_table, input_ids)
        {_stack(attention)}""",
        tables,
    )


def _by_head(name, result):
    return f"""
        {result}_split = Reshape({name}, i_0_0_{HEADS}_{HEAD})
        {result} = Transpose<perm = [0, 2, 1, 3]>({result}_split)"""


def _attend(result, query, keys, values, bias=None):
    return f"""
        {_by_head(query, f"{result}_query")}
        {result}_turned = Transpose<perm = [0, 1, 3, 2]>({keys})
        {result}_scores = MatMul({result}_query, {result}_turned)
        {result}_biased = {f"Add({result}_scores, {bias})" if bias else f"Identity({result}_scores)"}
        {result}_weights = Softmax({result}_biased)
        {result}_heads = MatMul({result}_weights, {values})
        {result}_rows = Transpose<perm = [0, 2, 1, 3]>({result}_heads)
        {result} = Reshape({result}_rows, i_0_0_32)"""


def _exported_attention(update, bias, p="", cross=None):
    """`update` gives a cache's name and the nodes that make it from the new entries."""

    def attention(n):
        (keys, of_keys), (values, of_values) = (
            update(n, kind, f"{p}new_{kind}{n}") for kind in ("key", "value")
        )
        text = f"""
        {_by_head(f"{p}k{n}", f"{p}new_key{n}")} {_by_head(f"{p}v{n}", f"{p}new_value{n}")}
        {of_keys} {of_values}
        {_attend(f"{p}own{n}" if cross else f"{p}a{n}", f"{p}q{n}", keys, values, bias)}"""
        if not cross:
            return text
        (keys, of_keys), (values, of_values) = (cross(n, kind) for kind in ("key", "value"))
        return f"{text} {of_keys} {of_values} {_attend(f'{p}a{n}', f'{p}own{n}', keys, values)}"

    return attention


def _embed(ids, positions, p=""):
    return f"""
        {p}words = Gather(w{VOCABULARY}x32_table, {ids})
        {p}places = Gather(w{POSITIONS}x32_table_places, {positions})
        {p}x0 = Add({p}words, {p}places)"""


def _count_from(start, ids, result):
    return f"""
        {result}_sizes = Shape({ids})
        {result}_count = Gather({result}_sizes, s_1)
        {result}_end = Add({start}, {result}_count)
        {result} = Range({start}, {result}_end, s_1)"""


def _causal(positions, columns, mask=None, p=""):
    """Makes `bias`."""
    return f"""
        {p}columns = Range(s_0, {columns}, s_1)
        {p}rows = Reshape({positions}, i_m1_1)
        {p}is_before = LessOrEqual({p}columns, {p}rows)
        {f"is_real = Cast<to = 9>({mask}) seen = And(is_before, is_real)" if mask else ""}
        {p}zero = Constant<value_float = 0.0>()
        {p}far = Constant<value_float = -1e9>()
        {p}bias = Where({"seen" if mask else f"{p}is_before"}, {p}zero, {p}far)"""


def _uncached(_n, _kind, new):
    return new, ""


def _project_encoded(p=""):
    def cross(n, kind):
        name = f"{p}cross_{kind}{n}"
        return name, f"{name}_flat = MatMul(encoder_hidden_states, w32x32_cross_{kind}{n})" + _by_head(
            f"{name}_flat", name
        )

    return cross


LOGITS = f"float[1, ?, {VOCABULARY}] logits"
ENCODER_INPUT = f"float[1, frames, {WIDTH}] encoder_hidden_states"


def uncached(length="sequence", encoder=False):
    """The other exported models compute what this one does."""
    attention = _exported_attention(_uncached, "bias", cross=_project_encoded() if encoder else None)
    return parse(
        [f"int64[1, {length}] input_ids", *[ENCODER_INPUT] * encoder],
        [LOGITS],
        _count_from("s_0", "input_ids", "positions")
        + _embed("input_ids", "positions")
        + _causal("positions", "positions_end")
        + _stack(attention),
    )


def optimum_style(
    ids="input_ids",
    mask="attention_mask",
    positions="position_ids",
    past='"past_key_values.{n}.{kind}"',
    present='"present.{n}.{kind}"',
    integers="int64",
    length="sequence",
    halves=False,
):
    """Caches that grow by Concat."""

    def update(n, kind, new):
        old, joined = (name.format(n=n, kind=kind) for name in (past, present))
        if not halves:
            return joined, f"{joined} = Concat<axis = -2>({old}, {new})"
        return f"{new}_all", (
            f"{new}_half = Cast<to = 10>({new}) {joined} = Concat<axis = -2>({old}, {new}_half) "
            f"{new}_all = Cast<to = 1>({joined})"
        )

    shape = f"{'float16' if halves else 'float'}[batch, {HEADS}, {{}}, {HEAD}] "
    return parse(
        [
            f"{integers}[batch, {length}] {ids}",
            f"{integers}[batch, total] {mask}",
            f"{integers}[batch, {length}] {positions}",
            *_each_cache(shape.format("past") + past),
        ],
        [LOGITS, *_each_cache(shape.format("total") + present)],
        f"sizes = Shape({mask}) size = Gather(sizes, s_1) wide = Cast<to = 7>({positions})"
        + _embed(ids, positions)
        + _causal("wide", "size", mask)
        + _stack(_exported_attention(update, "bias")),
    )


def slotted(slots, mask="float"):
    """Caches of a fixed size, a causal mask of 4 axes, `cache_position` and `num_logits_to_keep`."""

    def update(n, kind, new):
        return f"new_{kind}_cache_{n}", (
            f"new_{kind}_cache_{n} = TensorScatter({kind}_cache_{n}, {new}, start)"
        )

    shape = f"float[1, {HEADS}, {slots}, {HEAD}] "
    bias = {
        "float": "bias = Identity(attention_mask)",
        "bool": "zero = Constant<value_float = 0.0>() far = Constant<value_float = -1e9>() "
        "bias = Where(attention_mask, zero, far)",
    }[mask]
    return parse(
        [
            "int64[1, sequence] input_ids",
            f"{mask}[1, 1, sequence, columns] attention_mask",
            "int64[sequence] cache_position",
            "int64 num_logits_to_keep",
            *_each_cache(shape + "{kind}_cache_{n}"),
        ],
        [f"float[1, ?, {VOCABULARY}] kept_logits", *_each_cache(shape + "new_{kind}_cache_{n}")],
        f"""start = Slice(cache_position, i_0, i_1) {bias}
        {_embed("input_ids", "cache_position")}
        {_stack(_exported_attention(update, "bias"))}
        first_kept = Mul(num_logits_to_keep, i_m1)
        kept_logits = Slice(logits, first_kept, i_99999, i_1)""",
        opset=24,
    )


def shifting(width):
    """One token a step, into caches that keep their size by dropping their first entry."""

    def update(n, kind, new):
        return f"{new}_all", (
            f"{new}_all = Concat<axis = 2>(past_{kind}_{n}, {new}) "
            f"present_{kind}_{n} = Slice({new}_all, i_1, i_{width}, i_2)"
        )

    shape = f"float[1, {HEADS}, {width - 1}, {HEAD}] "
    return parse(
        [
            "int64[1, 1] input_ids",
            f"int64[1, {width}] attention_mask",
            "int64[1, 1] position_ids",
            *_each_cache(shape + "past_{kind}_{n}"),
        ],
        [LOGITS, *_each_cache(shape + "present_{kind}_{n}")],
        _embed("input_ids", "position_ids")
        + _causal(f"i_{width}", f"s_{width}", "attention_mask")
        + _stack(_exported_attention(update, "bias")),
    )


def _with_past(p):
    """Like Optimum's, it has no causal mask, so it is right only for one token."""

    def update(n, kind, new):
        return f"{new}_all", f'{new}_all = Concat<axis = 2>("past_key_values.{n}.decoder.{kind}", {new})'

    def cross(n, kind):
        return f'"past_key_values.{n}.encoder.{kind}"', ""

    return (
        f'{p}held = Shape("past_key_values.0.decoder.key") {p}past = Gather({p}held, s_2)'
        + _count_from(f"{p}past", "input_ids", f"{p}positions")
        + _embed("input_ids", f"{p}positions", p)
        + _stack(_exported_attention(update, None, p, cross), p)
    )


_ANY_CACHE = f"float[batch, {HEADS}, ?, {HEAD}] "
_WITH_PAST_INPUTS = [
    "int64[batch, sequence] input_ids",
    *_each_cache(_ANY_CACHE + '"past_key_values.{n}.decoder.{kind}"'),
    *_each_cache(_ANY_CACHE + '"past_key_values.{n}.encoder.{kind}"'),
]


def decoder_with_past():
    presents = _each_cache('"present.{n}.decoder.{kind}" = Identity(new_{kind}{n}_all)')
    return parse(
        _WITH_PAST_INPUTS,
        [LOGITS, *_each_cache(_ANY_CACHE + '"present.{n}.decoder.{kind}"')],
        _with_past("") + " " + " ".join(presents),
    )


def cross_caches(encoded):
    """What decoder_with_past takes of the encoder."""
    return {
        f"past_key_values.{n}.encoder.{kind}": (encoded @ _constant(f"w32x32_cross_{kind}{n}"))
        .reshape(len(encoded), -1, HEADS, HEAD)
        .transpose(0, 2, 1, 3)
        for n in range(LAYERS)
        for kind in ("key", "value")
    }


def merged():
    """Optimum's merged decoder: an If between the models with and without a past."""

    def branch(p, own, cross, body):
        outputs = [
            f"float[1, ?, {VOCABULARY}] {p}logits",
            *_each_cache(f"float[?, ?, ?, ?] {p}{own}"),
            *_each_cache(f"float[?, ?, ?, ?] {p}{cross}"),
        ]
        return f"{p}branch ()  => ({', '.join(outputs)}) {{ {body} }}"

    first = (
        _count_from("s_0", "input_ids", "f_positions")
        + _embed("input_ids", "f_positions", "f_")
        + _causal("f_positions", "f_positions_end", p="f_")
        + _stack(_exported_attention(_uncached, "f_bias", "f_", _project_encoded("f_")), "f_")
    )
    later = _with_past("l_") + " " + " ".join(_each_cache("l_none_{kind}{n} = Identity(nothing)"))
    presents = [
        *_each_cache('"present.{n}.decoder.{kind}"'),
        *_each_cache('"present.{n}.encoder.{kind}"'),
    ]
    return parse(
        [*_WITH_PAST_INPUTS, ENCODER_INPUT, "bool[1] use_cache_branch"],
        [LOGITS, *(_ANY_CACHE + name for name in presents)],
        f"""logits, {", ".join(presents)} = If<
            then_branch = {branch("l_", "new_{kind}{n}_all", "none_{kind}{n}", later)},
            else_branch = {branch("f_", "new_{kind}{n}", "cross_{kind}{n}", first)}>(use_cache_branch)""",
        {"nothing": np.zeros((0, HEADS, 1, HEAD), np.float32)},
    )


def recurrent():
    """A convolution's state and a GRU's, under names that tell nothing."""
    return parse(
        ["int64[1, sequence] text", "float[1, 32, 2] recent", "float[1, 1, 32] memory"],
        [f"float[1, sequence, {VOCABULARY}] scores", "float[1, 1, 32] summary", "float[1, 32, 2] tail"],
        f"""
        words = Gather(w{VOCABULARY}x32_table, text)
        channels = Transpose<perm = [0, 2, 1]>(words)
        joined = Concat<axis = 2>(recent, channels)
        tail = Slice(joined, i_m2, i_99999, i_2)
        mixed = Conv(joined, w32x32x3_conv)
        steps = Transpose<perm = [2, 0, 1]>(mixed)
        all, summary = GRU<hidden_size = 32>(steps, inner, outer, "", "", memory)
        rows = Reshape(all, i_1_m1_32)
        scores = MatMul(rows, w32x{VOCABULARY}_head)""",
        {name: _constant(f"w32x96_{name}").T[None] for name in ("inner", "outer")},
    )


@functools.cache
def _session(content):
    return peer_session(content)


def peer_logits(model, tokens, inputs=None):
    """ONNX Runtime's for each of the tokens, from one run on empty caches."""
    session = _session(model.SerializeToString())
    feeds = {}
    for tensor in model.graph.input:
        kind = tensor.type.tensor_type
        sizes = {"batch": 1, "past": 0, "kv_cache_dim": HEAD}
        shape = [size.dim_value or sizes.get(size.dim_param, len(tokens)) for size in kind.shape.dim]
        feeds[tensor.name] = np.zeros(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))
    feeds[model.graph.input[0].name][:] = tokens
    for name, values in (("attention_mask", 1), ("position_ids", range(len(tokens)))):
        if name in feeds:
            feeds[name][:] = values
    return session.run(None, feeds | (inputs or {}))[0][0]
