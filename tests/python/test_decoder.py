"""`model.decoder()` on each kind of cache, against ONNX Runtime."""

import concurrent.futures
import copy
import functools
import gc
import pickle
import signal
from dataclasses import dataclass, field

import language_models as models
import marquet
import numpy as np
import onnx
import pytest
from language_models import ENCODED, POSITIONS, VOCABULARY, peer_logits
from numpy.testing import assert_allclose, assert_array_equal

CARRY = {"present.*": "past_key_values.*"}
ENCODER = {"encoder_hidden_states": ENCODED}


@dataclass
class Case:
    """`peer` makes a model that computes the same in one run, if ONNX Runtime can't do that with `make`'s."""

    make: object
    peer: object = None
    inputs: dict = field(default_factory=dict)
    peer_inputs: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    limit: int | None = POSITIONS
    tolerance: float = 2e-4

    @functools.cached_property
    def model(self):
        return marquet.load(self.make().SerializeToString(), **self.options)

    @functools.cached_property
    def peer_model(self):
        return (self.peer or self.make)()

    def decoder(self, **options):
        return self.model.decoder(inputs=self.inputs, **options)

    def expect(self, logits, tokens):
        assert logits.dtype == np.float32
        expected = peer_logits(self.peer_model, tokens, self.peer_inputs)[-1]
        assert_allclose(logits, expected, atol=self.tolerance, strict=True)

    def expect_greedy(self, prompt, generated):
        expected = peer_logits(self.peer_model, prompt + generated, self.peer_inputs)
        expected = expected[len(prompt) - 1 : -1]
        # Only rounding to float16 may swap the two likeliest tokens.
        slack = self.tolerance if "precision" in self.options else 0
        assert (expected[range(len(generated)), generated] >= expected.max(-1) - slack).all()


def with_encoder(make, inputs=ENCODER, **others):
    return Case(make, lambda: models.uncached(encoder=True), inputs, ENCODER, **others)


CASES = {
    "builder": Case(models.builder_style),
    "builder, carried": Case(models.builder_style, options={"carry": CARRY}),
    "builder, window": Case(lambda: models.builder_style(window=8)),
    "builder, sliding": Case(
        lambda: models.builder_style(window=8, slides=True), lambda: models.builder_style(window=8)
    ),
    "builder, float16 allowed": Case(models.builder_style, options={"precision": "f16"}, tolerance=2e-2),
    "merged, float16 allowed": with_encoder(models.merged, options={"precision": "f16"}, tolerance=5e-2),
    "optimum": Case(models.optimum_style),
    "optimum, carried": Case(models.optimum_style, options={"carry": CARRY}),
    "optimum, reference": Case(models.optimum_style, options={"backends": ["reference"]}),
    "builder, plugin": Case(models.builder_style, options={"backends": ["sample", "cpu"]}),
    "int32, one token": Case(lambda: models.optimum_style(integers="int32", length=1), models.uncached),
    "float16 cache": Case(lambda: models.optimum_style(halves=True), tolerance=2e-2),
    "unknown names": Case(
        lambda: models.optimum_style("a", "b", "c", past="d_{kind}{n}", present="e_{kind}{n}"),
        models.uncached,
    ),
    "slots": Case(lambda: models.slotted(1100), models.uncached, limit=1100),
    "open slots": Case(lambda: models.slotted("slots", "bool"), models.uncached),
    "shifting": Case(lambda: models.shifting(1100), models.uncached, limit=1100),
    "no cache": Case(models.uncached),
    "padded": Case(lambda: models.uncached(150), models.uncached, limit=150),
    "recurrent": Case(models.recurrent, limit=None),
    "merged": with_encoder(models.merged),
    "merged, carried": with_encoder(models.merged, options={"carry": CARRY}),
    "with past": with_encoder(models.decoder_with_past, models.cross_caches(ENCODED)),
    "encoder, no cache": with_encoder(lambda: models.uncached(encoder=True)),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def text(count, seed=0):
    return np.random.default_rng([count, seed]).integers(0, VOCABULARY, count).tolist()


def test_greedy_tokens_are_onnx_runtimes(case):
    decoder, prompt = case.decoder(), text(7)
    generated = list(decoder.generate(prompt, max_tokens=100))
    assert (len(generated), decoder.length, decoder.max_length) == (100, 107, case.limit)
    case.expect_greedy(prompt, generated)
    case.expect(decoder.feed([3, 4, 5]), [*prompt, *generated, 3, 4, 5])


def test_rewinding(case):
    decoder, tokens = case.decoder(), []
    # A sliding cache drops its first entries after 264 tokens.
    long = 100 if case.limit == 150 else 300
    for fed, kept in ((1, 1), (20, 12), (1, 13), (2, 1), (long, long - 5), (3, 4), (5, 0), (2, 2), (1, 3)):
        tokens += text(fed, kept)
        case.expect(decoder.feed(tokens[-fed:]), tokens)
        decoder.rewind(kept)
        del tokens[kept:]
        assert decoder.length == kept
    decoder.reset()
    case.expect(decoder.feed([1, 2]), [1, 2])


@pytest.mark.parametrize("name", [name for name in CASES if "reference" not in name and CASES[name].limit])
def test_a_long_prompt_and_decoding_to_the_end_of_the_cache(name):
    case = CASES[name]
    decoder, prompt = case.decoder(max_length=10**6), text(case.limit - 3)
    generated = []
    with pytest.raises(marquet.LimitExceeded, match=f"cache is full.*model's max_length of {case.limit}"):
        generated.extend(decoder.generate(prompt))
    assert decoder.length == case.limit
    case.expect_greedy(prompt, generated)
    decoder.rewind(case.limit - 1)
    case.expect(decoder.feed([9]), prompt + generated[:-1] + [9])


def test_two_conversations_at_once(case):
    prompts = [text(3), text(11)]
    streams = [case.decoder().generate(prompt, max_tokens=20) for prompt in prompts]
    for prompt, generated in zip(prompts, zip(*zip(*streams, strict=True), strict=True), strict=True):
        case.expect_greedy(prompt, list(generated))


@pytest.mark.parametrize("name", ["builder", "optimum", "merged"])
def test_conversations_on_threads(name):
    case = CASES[name]
    model = marquet.load(case.make().SerializeToString())
    prompts = [text(count) for count in range(1, 9)]

    def talk(prompt):
        return list(model.decoder(inputs=case.inputs).generate(prompt, max_tokens=40))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for prompt, generated in zip(prompts, pool.map(talk, prompts), strict=True):
            case.expect_greedy(prompt, generated)


def test_all_chunks_of_a_long_prompt_get_the_long_rotations():
    case = Case(lambda: models.builder_style(long_rope_after=700))
    for count in (600, 1000):
        case.expect(case.decoder().feed(text(count)), text(count))
    assert case.decoder().max_length == 1400


def test_keys_are_rotated_again_when_the_length_crosses_long_ropes_threshold():
    case, tokens = Case(lambda: models.builder_style(window=16, long_rope_after=4096)), text(4097)
    decoder = case.decoder()
    decoder.feed(tokens[:4095])
    decoder.feed(tokens[4095:4096])
    case.expect(decoder.feed(tokens[4096:]), tokens)
    decoder.rewind(20)
    case.expect(decoder.feed(tokens[20:21]), tokens[:21])


def test_the_conversation_holds_what_was_yielded():
    case, prompt = CASES["builder"], text(5)
    answer = list(case.decoder().generate(prompt, max_tokens=30))
    stop = next(token for token in answer[3:] if token not in answer[:3])
    before_stop = answer[: answer.index(stop)]

    decoder = case.decoder()
    assert list(decoder.generate(prompt, stop=[stop])) == before_stop
    case.expect(decoder.feed([stop, 1]), [*prompt, *before_stop, stop, 1])

    decoder.reset()
    abandoned = decoder.generate(prompt)
    assert [next(abandoned), next(abandoned), decoder.length] == [*answer[:2], 7]
    case.expect(decoder.feed([1]), [*prompt, *answer[:2], 1])
    with pytest.raises(marquet.InvalidInput, match="conversation has changed"):
        next(abandoned)

    assert list(decoder.generate([2], max_tokens=0)) == []
    assert decoder.length == 9


def test_an_empty_prompt_goes_on_from_the_conversation(case):
    decoder, prompt = case.decoder(), text(4)
    with pytest.raises(marquet.InvalidInput, match="prompt is empty"):
        decoder.generate([])
    decoder.feed(prompt)
    case.expect_greedy(prompt, [*decoder.generate([], max_tokens=3), *decoder.generate([], max_tokens=3)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: d.feed([1, VOCABULARY]), marquet.InvalidInput, "id 97, at index 1, is outside the vocab"),
        (lambda d: d.feed([-1]), marquet.InvalidInput, "id -1, at index 0, is outside the vocabulary"),
        (lambda d: d.feed([2**70]), marquet.InvalidInput, "outside the vocabulary"),
        (lambda d: d.feed([]), marquet.InvalidInput, "prompt is empty"),
        (lambda d: d.feed([1.0]), marquet.InvalidInput, "flat list of integer"),
        (lambda d: d.feed([[1, 2]]), marquet.InvalidInput, "flat list of integer"),
        (lambda d: d.feed("hello"), marquet.InvalidInput, "flat list of integer"),
        (lambda d: d.feed([1] * 7), marquet.LimitExceeded, "has 4 tokens, and 7 more .* max_length of 10"),
        (lambda d: d.generate([1] * 6), marquet.LimitExceeded, "cache is full"),
        (lambda d: d.feed(b"hello"), marquet.InvalidInput, "tokenise the text"),
        (lambda d: d.generate([1], -1), marquet.InvalidInput, "max_tokens"),
        (lambda d: d.generate([1], 1.5), marquet.InvalidInput, "max_tokens must be an integer"),
        (lambda d: d.generate([1], temperature=-1), marquet.InvalidInput, "temperature"),
        (lambda d: d.generate([1], temperature=np.nan), marquet.InvalidInput, "temperature"),
        (lambda d: d.generate([1], temperature="1"), marquet.InvalidInput, "temperature"),
        (lambda d: d.generate([1], top_k=-1), marquet.InvalidInput, "top_k"),
        (lambda d: d.generate([1], top_p=0), marquet.InvalidInput, "top_p"),
        (lambda d: d.generate([1], top_p=1.1), marquet.InvalidInput, "top_p"),
        (lambda d: d.generate([1], seed=-1), marquet.InvalidInput, "seed"),
        (lambda d: d.generate([1], stop=[VOCABULARY]), marquet.InvalidInput, "stop token 97"),
        (lambda d: d.rewind(5), marquet.InvalidInput, "4 tokens can't be rewound to 5"),
        (lambda d: d.rewind(-1), marquet.InvalidInput, "can't be rewound"),
        (pickle.dumps, TypeError, "can't be pickled"),
    ],
)
def test_a_bad_call_changes_nothing(call, error, message):
    case = CASES["builder"]
    decoder = case.decoder(max_length=10)
    decoder.feed(np.array([1, 2, 3, 4], np.int32))
    with pytest.raises(error, match=message):
        call(decoder)
    assert decoder.length == 4
    case.expect(decoder.feed([5]), [1, 2, 3, 4, 5])


@pytest.mark.parametrize("make", [models.builder_style, models.recurrent])
def test_a_prompt_whose_last_chunk_fails_changes_nothing(make):
    model = make()
    # The last id passes the decoder's check, and then names no row of the table.
    rows = np.append(np.arange(VOCABULARY - 1), 1000)
    model.graph.initializer.append(onnx.numpy_helper.from_array(rows, "row_of_id"))
    lookup = next(node for node in model.graph.node if node.input[0] == f"w{VOCABULARY}x32_table")
    model.graph.node.insert(0, onnx.helper.make_node("Gather", ["row_of_id", lookup.input[1]], ["row"]))
    lookup.input[1], model.graph.input[0].name = "row", "input_ids"
    model.graph.node[0].input[1] = "input_ids"
    case = Case(lambda: model, make)
    decoder = case.decoder()
    decoder.feed([1, 2, 3])
    with pytest.raises(marquet.InvalidInput, match="1000"):
        decoder.feed([*[4] * 1100, VOCABULARY - 1])
    assert decoder.length == 3
    case.expect(decoder.feed([5]), [1, 2, 3, 5])


def test_a_signal_ends_a_long_prompt():
    class AlarmError(Exception):
        pass

    def ring(*_):
        raise AlarmError

    case = Case(models.recurrent, options={"backends": ["reference"]})
    decoder, endless = case.decoder(), [4] * 10**6
    decoder.feed([1, 2, 3])
    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.4)
        with pytest.raises(AlarmError):
            decoder.feed(endless)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert decoder.length == 3
    case.expect(decoder.feed([5]), [1, 2, 3, 5])


def test_a_decoder_depends_on_nothing_of_the_callers():
    case, encoded = CASES["merged"], ENCODED.copy()
    model = copy.copy(marquet.load(models.merged().SerializeToString()))
    decoder = model.decoder(inputs={"encoder_hidden_states": encoded})
    encoded[:] = 0
    logits = decoder.feed([1, 2])
    stream, kept = decoder.generate([3], max_tokens=5), logits.copy()
    del model, decoder
    gc.collect()
    case.expect_greedy([1, 2, 3], list(stream))
    assert_array_equal(logits, kept)


def test_only_the_last_token_reaches_the_head():
    # All rows of a chunk's logits would take 512 x 40,000 x 4 bytes, which is 82 MB.
    model = models.optimum_style()
    head = next(tensor for tensor in model.graph.initializer if tensor.name.endswith("head"))
    wide = np.resize(onnx.numpy_helper.to_array(head).T, (40_000, models.WIDTH)).T
    head.CopyFrom(onnx.numpy_helper.from_array(wide, head.name))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 40_000
    decoder = marquet.load(model.SerializeToString(), limits={"memory_bytes": 50 << 20}).decoder()
    CASES["optimum"].expect(decoder.feed(text(1024))[:VOCABULARY], text(1024))
    assert max(decoder.generate([1], max_tokens=50, temperature=5, seed=0)) < VOCABULARY


def parsed(inputs, outputs, body):
    return marquet.load(models.parse(inputs, outputs, body).SerializeToString())


def test_a_model_of_one_input_and_one_output():
    body = "words = Gather(w97x32_table, input) output = MatMul(words, w32x97_head)"
    case = Case(lambda: models.parse(["int64[1, n] input"], ["float[1, n, 97] output"], body))
    case.expect(case.decoder().feed([1, 2]), [1, 2])


def test_models_that_are_no_decoders_are_refused():
    with pytest.raises(marquet.Unsupported, match='takes token ids.*the inputs are "image"'):
        parsed(["float[1, 3] image"], ["float[1, 3] y"], "y = Relu(image)").decoder()
    with pytest.raises(marquet.Unsupported, match='97 tokens, but output "hidden" has 32 columns'):
        parsed(
            ["int64[1, n] input_ids"], ["float[1, n, 32] hidden"], "hidden = Gather(w97x32_table, input_ids)"
        ).decoder()
    with pytest.raises(marquet.Unsupported, match=r'one sequence .* "input_ids" \(int64 2x\?\)'):
        parsed(
            ["int64[2, n] input_ids"], [models.LOGITS], "logits = Gather(w97x97_table, input_ids)"
        ).decoder()
    with pytest.raises(marquet.Unsupported, match="exactly 8 tokens a run"):
        marquet.load(models.optimum_style(length=8).SerializeToString()).decoder()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("merged", {}, 'doesn\'t recognise "encoder_hidden_states" .* must be given in its inputs'),
        ("with past", {}, 'doesn\'t recognise "past_key_values.0.encoder.key"'),
        ("merged", {"inputs": {"encoded": ENCODED}}, 'there is no input "encoded"'),
        ("merged", {"inputs": {"encoder_hidden_states": ENCODED[0]}}, "takes shape"),
        ("merged", {"inputs": ENCODER | {"use_cache_branch": [True]}}, "sets input .* itself"),
        ("optimum", {"inputs": {"past_key_values.0.key": np.zeros((1, 2, 3, 16), "f")}}, "is a cache"),
        ("optimum", {"inputs": {"input_ids": [[1]], "position_ids": [[0]]}}, 'feeds "input_ids" itself'),
        ("with past", {"inputs": models.cross_caches(np.tile(ENCODED, (2, 1, 1)))}, "has a batch of 2"),
        ("optimum", {"max_length": 0}, "max_length must be at least 1"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(marquet.InvalidInput, match=message):
        CASES[name].model.decoder(**options)
