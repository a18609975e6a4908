"""Models with strings, maps and an input for each column, for the tests of the front ends."""

import onnx.parser


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>' + graph)


def echoes(**inputs):
    """Gives back each input, whose type is such as "float[N, 1]", with "out_" before its name."""
    taken = ", ".join(f'{kind} "{name}"' for name, kind in inputs.items())
    given = ", ".join(f'{kind} "out_{name}"' for name, kind in inputs.items())
    nodes = " ".join(f'"out_{name}" = Identity("{name}")' for name in inputs)
    return parse(f"g ({taken}) => ({given}) {{ {nodes} }}")


PASSENGERS = echoes(age="float[N, 1]", home_port="string[N, 1]", children="int64[N]")
GREETING = parse("""g (string[N] x) => (string[N] y) {
    tail = Constant<value_string = "!">()
    y = StringConcat(x, tail)
}""")
ZIPPED = parse("""g (float[N, 2] x) => (seq(map(string, float)) y) {
    y = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(x)
}""")
NUMBERED = parse("""g (float[N, 2] x) => (seq(map(int64, float)) y) {
    y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, -1]>(x)
}""")
VECTORIZED = parse("""g (map(string, float) x) => (float[1, 3] y) {
    y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x)
}""")
