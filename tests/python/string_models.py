"""Small models on strings, by name and with their inputs, that ONNX Runtime runs too."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx_models import Fed, graph, i64, info, model, node, one_node

# ONNX Runtime's default need not be installed.
LOCALE = "C.UTF-8"


def texts(*items):
    return np.array(items, object)


def numbered(*shape, stem="s"):
    """Distinct strings, some of them too long to lie inside a std::string."""
    return texts(*(f"{stem}{i}é" * (1 + i % 3 * 4) for i in range(np.prod(shape, dtype=int)))).reshape(shape)


X, OTHER = numbered(2, 3, 4), numbered(2, 3, 4, stem="t")
MASK = np.arange(12).reshape(3, 4) % 3 == 0
REPEATS = texts("b", "", "é", "a", "b", "ab", "", "B", "z", "a")
PROSE = texts(
    "The cat, the hat.  And: a_b c-d?",
    "",
    " one\ttwo\nthree ",
    "Émile aß naïve Привет, 世界! x",
    "   ",
    ",a,,bb,",
    "aaab ab b",
)


def moves():
    """Each is an operator, its operands and its attributes."""
    yield "Identity", [X], {}
    yield "Reshape", [X, i64(0, -1)], {}
    yield "Reshape", [X, Fed(i64(4, 6))], {}
    yield "Flatten", [X], {"axis": 2}
    yield "Squeeze", [X[:1]], {}
    yield "Unsqueeze", [X, i64(1)], {}
    yield "Concat", [X, Fed(OTHER), X[:, :1], X[:, :0]], {"axis": 1}
    yield "Split", [X, i64(1, 3)], {"axis": -1, "outputs": "y z"}
    yield "Slice", [X, Fed(i64(-1, 1)), i64(-9, 3), i64(2, 1), i64(-2, 1)], {}
    yield "Gather", [X, Fed(i64(-1, 0, 0))], {"axis": 2}
    yield "Gather", [REPEATS, Fed(i64(2, 1))], {"constant_first": True}
    yield "Gather", [X, i64()], {}
    yield "GatherElements", [X, Fed(np.arange(12).reshape(2, 3, 2) % 4)], {"axis": 2}
    yield "GatherND", [X, Fed([[1, 2], [0, 0]])], {}
    yield "ScatterElements", [X, np.full((2, 3, 1), 2), Fed(OTHER[..., :1])], {"axis": 2}
    yield "ScatterND", [X, Fed([[1, 2], [0, 0]]), OTHER[0, :2]], {}
    yield "Transpose", [X], {"perm": [2, 0, 1]}
    yield "Tile", [X, i64(1, 2, 3)], {}
    yield "Expand", [X[:, :1], Fed(i64(2, 1, 3, 4))], {}
    yield "Where", [MASK, Fed(X), texts("no")], {}
    yield "Compress", [X, Fed([True, False, True])], {"axis": 1}
    yield "OneHot", [i64(0, 3, -1, 9), np.int64(4), texts("off", "on")], {}
    yield "Unique", [REPEATS], {"outputs": "y a b c"}
    yield "Unique", [REPEATS], {"outputs": "y a b c", "sorted": 0}
    yield "Unique", [texts("b", "a", "a", "c", "b", "a").reshape(3, 2)], {"outputs": "y a b c", "axis": 0}
    yield "ReverseSequence", [X, Fed(i64(3, 2))], {"batch_axis": 0, "time_axis": 1}
    yield "Shape", [X], {"start": 1}
    yield "Size", [X], {}
    yield "Equal", [REPEATS, Fed(REPEATS[::-1])], {}
    yield "Equal", [REPEATS[:, None], Fed(REPEATS)], {}
    yield "Equal", [REPEATS, texts("a").reshape(())], {}


def casts():
    reals = [0, -0.0, 1, 0.1, -2.5, 1e-5, 123456789, 1e20, 1 / 3, np.nan, np.inf, -np.inf, -1.17549435e-38]
    for numbers in (np.float32(reals), np.float64([*reals, -2.3456789e-300]), np.float16([0.1, -3, 65504])):
        yield "Cast", [numbers], {"to": TensorProto.STRING}
    for dtype in (np.int8, np.uint8, np.int32, np.int64, np.uint64):
        limits = np.iinfo(dtype)
        yield "Cast", [np.array([limits.min, 0, 7, limits.max], dtype)], {"to": TensorProto.STRING}
    yield "Cast", [np.array([True, False])], {"to": TensorProto.STRING}
    written = texts("1", " -2.5", "+.5e1", "1E-3", "NaN", "-INF", "+inf", "infinity", "0x1.8p1", "3 m", "0x")
    for to in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16):
        yield "Cast", [written], {"to": to}
    whole = texts("0", "-7", "+300", " 12", "100.9", "1e3", "010", "-9223372036854775808")
    for to in (TensorProto.INT64, TensorProto.INT32, TensorProto.UINT8, TensorProto.UINT64, TensorProto.BOOL):
        yield "Cast", [whole], {"to": to}
    yield "Cast", [X], {"to": TensorProto.STRING}


def text_operators():
    yield "StringConcat", [X, Fed(OTHER)], {}
    yield "StringConcat", [X[:, :1], Fed(OTHER[0, :, :1])], {}
    yield "StringConcat", [texts("<").reshape(()), PROSE], {}
    for delimiter in ("", " ", ",", "aa", "é"):
        for limit in ({}, {"maxsplit": 0}, {"maxsplit": 2}):
            yield "StringSplit", [PROSE], {"outputs": "y n", "delimiter": delimiter, **limit}
    yield "StringSplit", [texts("", " ").reshape(2, 1)], {"outputs": "y n"}
    for pattern in ("", ".*", "(?s).*", r"\s*", r".*\p{Han}+.*", "(?i)THE.*", "a|aaab.*"):
        yield "RegexFullMatch", [PROSE], {"pattern": pattern}
    words = texts("The", "the", "ÉTÉ", "été", "Straße", "", "Ⱥ", "İı", "ǅ")
    for action in ("NONE", "LOWER", "UPPER"):
        for stop in ({}, {"is_case_sensitive": 1}):
            settings = {"case_change_action": action, "locale": LOCALE, "stopwords": ["the", "Été"], **stop}
            yield "StringNormalizer", [words], settings
        yield "StringNormalizer", [words], {"case_change_action": action, "locale": LOCALE}
    yield "StringNormalizer", [words], {"case_change_action": "UPPER", "locale": "C"}
    yield "StringNormalizer", [words[:2]], {"stopwords": ["THE"], "locale": LOCALE}
    numbers = [
        np.array([0, 1, 77, 2**31 - 1]).astype(dtype) for dtype in ["i4", "u4", "i8", "u8", "f4", "f8"]
    ]
    for keys in (PROSE, texts("a", "ab", "abc", "abcd", "ééé"), *numbers):
        yield "com.microsoft.MurmurHash3", [keys], {}
        yield "com.microsoft.MurmurHash3", [keys], {"positive": 0, "seed": -42}


def tokenizers():
    expressions = [
        "[a-zA-Z0-9_]+",
        r"\b\w\w+\b",
        r"\w",
        r"\S+",
        "[^ ]+",
        "[a-zé]+",
        r"[\pL\]]+",
        "a*",
        "a|ab",
        "^..",
        "aa",
        "[a-c][a-c]+",
        r"\b\w+\b",
    ]
    lists = [
        [" "],
        [" ", "[.]", r"\?", ","],
        [r"\s+", "a"],
        ["[^a-z]"],
        ["ï", "^a"],
        ["[]a]+"],
        ["aa"],
        [r"\b\w\w+\b"],
    ]
    for way in [*({"tokenexp": item} for item in expressions), *({"separators": item} for item in lists)]:
        for mark, least in ((0, 1), (1, 3)):
            settings = {"mark": mark, "mincharnum": least, "pad_value": "#pad", **way}
            yield "com.microsoft.Tokenizer", [PROSE[1:].reshape(2, 3) if mark else PROSE], settings
    for way in ({"tokenexp": "."}, {"separators": [""]}):
        for given in (PROSE, texts("", "")):
            yield "com.microsoft.Tokenizer", [given], {"mark": 1, "mincharnum": 1, "pad_value": "", **way}


def vectorizers():
    tokens = np.random.default_rng(0).integers(0, 5, (3, 30))
    pool = [0, 1, 3, *(1, 2), *(2, 2), *(0, 3), *(1, 2, 3), *(3, 3, 0)]
    lists = {"ngram_counts": [0, 3, 9], "ngram_indexes": [7, 0, 2, 1, 5, 6, 4, 3]}
    weights = {"weights": [0.5, 1.25, 2.0, 0.25, 3.0, 1.5, 0.75, 4.0]}
    for shortest, longest, skip in ((1, 1, 2), (1, 3, 0), (1, 2, 3), (2, 3, 1), (3, 3, 100)):
        settings = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skip, **lists}
        named = {"pool_strings": list(map(str, pool)), **settings}
        yield "TfIdfVectorizer", [tokens.astype(str).astype(object)], {"mode": "TFIDF", **named, **weights}
        yield "TfIdfVectorizer", [tokens[0].astype(str).astype(object)], {"mode": "IDF", **named}
        yield "TfIdfVectorizer", [tokens], {"mode": "IDF", "pool_int64s": pool, **settings, **weights}
        yield (
            "TfIdfVectorizer",
            [np.int32(tokens)],
            {"mode": "TF", "pool_int64s": pool, **settings, **weights},
        )
    yield "TfIdfVectorizer", [tokens[:, :0]], {"mode": "TF", "pool_int64s": pool, **settings}


def text_info(name):
    return helper.make_tensor_value_info(name, TensorProto.STRING, None)


def graphs(open_sizes):
    """In most, strings outlive the values that they came from."""
    row = X[0, 0]

    def of(name, nodes, outputs="y", constants=None, **feeds):
        inputs = [info(key, array, open_sizes) for key, array in feeds.items()]
        return name, model(nodes, inputs, outputs, constants), feeds

    doubled = node("StringConcat", "x x", "d")
    body = graph(
        [node("StringConcat", "s x", "t"), node("Identity", "c", "k"), node("StringConcat", "t t", "u")],
        [info("i", np.int64(0)), info("c", np.bool_(True)), text_info("s")],
        [info("k", np.bool_(True)), text_info("t"), text_info("u")],
    )
    for turns in (0, 5):
        loop = node("Loop", "n _ x", "y z", body=body)
        yield of(f"loop of {turns}", [loop], "y z" if turns else "y", x=row, n=np.array(turns))
    scanned = graph(
        [node("StringConcat", "s e", "t"), node("StringConcat", "e t", "u")],
        [text_info("s"), text_info("e")],
        [text_info("t"), text_info("u")],
    )
    yield of("scan", [node("Scan", "x m", "y z", body=scanned, num_scan_inputs=1)], "y z", x=row, m=X[1])
    branches = {
        "then_branch": graph([doubled], [], [text_info("d")]),
        "else_branch": graph([node("Constant", "", "e", value_strings=["é", ""])], [], [text_info("e")]),
    }
    for condition in (True, False):
        yield of(f"if {condition}", [node("If", "c", "y", **branches)], x=row, c=np.array(condition))
    pieces = [doubled, node("SplitToSequence", "d", "q", axis=2)]
    yield of("sequence", pieces, "q", x=X)
    edits = [
        node("SequenceErase", "q", "r"),
        node("SequenceAt", "q i", "a"),
        node("SequenceInsert", "r a", "s"),
    ]
    joined = [node("ConcatFromSequence", "s", "j", axis=1), node("StringConcat", "j j", "y")]
    yield of("sequence edits", pieces + edits + joined, constants={"i": 1}, x=X)
    yield of("optional", [doubled, node("Optional", "d", "o"), node("OptionalGetElement", "o", "y")], x=X)
    yield of("views", [doubled, node("Flatten", "d", "f"), node("Transpose", "f", "y")], "f y", x=X)
    sized = [node("Shape", "x", "s"), node("Reshape", "v s", "w"), node("Relu", "w", "r")]
    back = [node("Cast", "r", "t", to=TensorProto.STRING), node("StringConcat", "x t", "y")]
    yield of("numbers between", sized + back, x=X, v=np.float32(np.arange(24) - 9.5))
    constant = [
        node("Constant", "", "a", value_string="<"),
        node("Constant", "", "b", value=numpy_helper.from_array(row)),
    ]
    folded = [node("StringConcat", "a b", "c"), node("Equal", "c k", "e"), node("Where", "e x c", "y")]
    yield of("constants", constant + folded, "y c e", {"k": texts("<" + row[1])}, x=OTHER)
    turned = [node("Transpose", "x", "t"), node("Equal", "t k", "e"), node("Transpose", "e", "y")]
    yield of("transposes", turned, constants={"k": X[0, 0, :2]}, x=X)
    quantised = [node("DequantizeLinear", "x s", "r"), node("Cast", "r", "y", to=TensorProto.STRING)]
    yield of("quantised", quantised, constants={"s": np.float32(0.5)}, x=np.uint8([1, 200]))


def all_models(open_sizes=False):
    for family in (moves, casts, text_operators, tokenizers, vectorizers):
        for number, (op, operands, attributes) in enumerate(family()):
            yield f"{op}-{number}", *one_node(op, operands, open_sizes=open_sizes, **attributes)
    yield from graphs(open_sizes)
