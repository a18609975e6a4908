"""ONNX Runtime's generation loops, against its own."""

import marquet
import numpy as np
import pytest
from onnx_models import Fed, assert_agrees, assert_close, integers, load, normal, one_node, peer_session, run

from bench.generation_models import PAD, START, Sizes, generation_attributes

SIZES = Sizes(vocabulary=12)


def one(value):
    return Fed(np.array([value], np.int32 if isinstance(value, int) else np.float32))


def prompts(batch):
    ids = integers(np.int32, batch, 4, low=3, high=SIZES.vocabulary - 1)
    ids[0, :2] = PAD
    return ids


def search(op, operands, attributes, **more):
    outputs = "ids scores" if "Beam" in op else "ids"
    return one_node(f"com.microsoft.{op}", operands, outputs, open_sizes=True, **attributes, **more)


def masks(batch):
    vocabulary, first = (np.ones(shape, np.int32) for shape in ((12,), (batch, 12)))
    vocabulary[5] = first[:, ::3] = 0
    return Fed(vocabulary), Fed(first)


def assert_agrees_up_to_the_end(proto, feeds):
    (actual,), (expected,) = run(proto, feeds), peer_session(proto).run(None, feeds)
    # The peer writes nothing after the turn in which the last sequence ends, and its end is padding.
    written = np.flatnonzero((actual != PAD).any(0))[-1] + 2
    assert actual.shape == expected.shape
    assert_close(actual[:, :written], expected[:, :written])


@pytest.mark.parametrize("restricted", [False, True])
def test_greedy_search(restricted):
    operands = [prompts(3), one(16), *([one(9), one(1.5), *masks(3)] if restricted else [])]
    attributes = generation_attributes("gpt", SIZES)
    more = {"no_repeat_ngram_size": 2, "init_decoder": attributes["decoder"]} if restricted else {}
    proto, feeds = search("GreedySearch", operands, attributes, **more)
    assert_agrees_up_to_the_end(proto, feeds)


@pytest.mark.parametrize(
    "settings", [{"top_p": 1.0}, {"top_p": 0.7, "temperature": 1.5}, {"top_p": 0.1, "min_tokens_to_keep": 3}]
)
def test_sampling(settings):
    operands = [prompts(3), one(16), one(12), one(1.1), None, None, None, None, one(5)]
    proto, feeds = search("Sampling", operands, generation_attributes("gpt", SIZES), **settings)
    for seed in (0, 123456):
        assert_agrees_up_to_the_end(proto, {**feeds, "x8": np.int32([seed])})


@pytest.mark.parametrize(
    ("kind", "options"), [("gpt", {}), ("t5", {}), ("t5", {"encoder_decodes": False})], ids=str
)
@pytest.mark.parametrize("early", [0, 1])
def test_beam_search(kind, options, early):
    """Unless it stops early, the peer judges later items of a batch by the scores of earlier ones."""
    batch = 3 if early else 1
    operands = [prompts(batch), one(15), one(6), one(3), one(2), one(0.8), one(1.2), *masks(batch)]
    attributes = generation_attributes(kind, SIZES, **options)
    proto, feeds = search("BeamSearch", operands, attributes, early_stopping=early, no_repeat_ngram_size=3)
    other = {**feeds, "x0": prompts(batch), "x1": np.int32([7]), "x3": np.int32([5])}
    assert_agrees(proto, feeds, other)


def test_whisper():
    sizes = Sizes(vocabulary=80)
    operands = [
        normal(2, 7, sizes.width),
        one(14),
        one(0),
        one(3),
        one(3),
        one(1.0),
        one(1.0),
        None,
        None,
        None,
    ]
    operands += [Fed(np.int32([[START, 9, 4]] * 2)), one(0), None, None, one(0.7)]
    names = ["translate", "transcribe", "start_of_lm", "no_speech", "no_timestamps", "beginning_timestamp"]
    tokens = {f"{name}_token_id": 3 + index for index, name in enumerate(names)}
    tokens["beginning_timestamp_token_id"] = 20
    (proto, feeds), (sharing, _) = (
        search("WhisperBeamSearch", operands, attributes, early_stopping=1, **tokens)
        for attributes in (
            generation_attributes("whisper", sizes, shares_buffers=flag) for flag in (False, True)
        )
    )
    assert_agrees(proto, feeds, {**feeds, "x11": np.int32([1])})
    # On the CPU, the peer fails on a decoder whose caches are of a fixed size.
    assert_close(run(sharing, feeds), peer_session(proto).run(None, feeds))


def test_what_a_search_refuses():
    attributes = generation_attributes("gpt", SIZES)
    operands = [prompts(1), one(8), None, one(2), one(3)]
    with pytest.raises(marquet.InvalidInput, match="index 2"):
        run(*search("BeamSearch", operands, attributes))
    with pytest.raises(marquet.Unsupported, match="output 2"):
        load(one_node("com.microsoft.BeamSearch", operands, "ids scores each", **attributes)[0])
    with pytest.raises(marquet.InvalidModel, match='"encoder"'):
        load(search("BeamSearch", operands, attributes | {"model_type": 1})[0])
