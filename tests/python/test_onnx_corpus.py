"""The corpus's ONNX models, against ONNX Runtime and their known answers."""

import json

import marquet
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, info, normal, peer_session, run
from PIL import Image

MODELS = {
    "basic_pitch",
    "dtln_stage1",
    "fastestdet",
    "magika_v3_3",
    "mnist_opset1",
    "mnist_opset8",
    "shufflenet_v2_int8",
    "silero_vad",
    "yunet_n_dynamic",
}
TOLERANCE = 1e-4
# ONNX Runtime's sigmoid is this exact however small the result, which matters when all of an output is tiny.
PEER_SIGMOID_ERROR = 2**-22


class Checked:
    """A model whose every run is compared with ONNX Runtime's."""

    def __init__(self, corpus, name, options):
        path = corpus / "onnx" / f"{name}.onnx"
        self.model = marquet.load(path, **options)
        self.peer = peer_session(path, optimised=True)

    def run(self, *arrays):
        feeds = {port.name: array for port, array in zip(self.model.inputs, arrays, strict=True)}
        outputs = list(self.model.run(feeds).values())
        assert_close(outputs, self.peer.run(None, feeds), TOLERANCE, floor=PEER_SIGMOID_ERROR)
        return outputs


def picture(corpus, name, height, width, mode="RGB"):
    """1 x channels x height x width, from 0 to 255."""
    with Image.open(corpus / "inputs" / name) as image:
        pixels = np.asarray(image.convert(mode).resize((width, height)), np.float32)
    return np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1)[None])


def labels(corpus, name):
    return (corpus / "inputs" / name).read_text().splitlines()


def tone(hertz, samples, rate):
    return np.sin(2 * np.pi * hertz * np.arange(samples) / rate).astype(np.float32)


def test_every_model_is_covered(corpus):
    assert {path.stem for path in (corpus / "onnx").glob("*.onnx")} == MODELS


def test_mnist_opset8(corpus, load_options):
    model = Checked(corpus, "mnist_opset8", load_options)
    answers = [
        model.run(picture(corpus, f"digit{digit}.png", 28, 28, "L"))[0].argmax() for digit in range(10)
    ]
    assert answers == list(range(10))


def test_mnist_opset1(corpus, load_options):
    model = marquet.load(corpus / "onnx/mnist_opset1.onnx", **load_options)
    for index, answer in enumerate([5, 0, 4]):
        pixels = np.load(corpus / f"inputs/mnist_opset1_test_data_{index}.npz")["inputs"]
        (scores,) = model.run({"Input3": pixels.reshape(1, 1, 28, 28).astype(np.float32)}).values()
        assert scores.argmax() == answer


def test_yunet_finds_one_face_at_two_sizes(corpus, load_options):
    model = Checked(corpus, "yunet_n_dynamic", load_options)
    for height, width in [(160, 128), (256, 224), (160, 128)]:
        outputs = model.run(picture(corpus, "grace_hopper.bmp", height, width)[:, ::-1].copy())
        centres = []
        for level, stride in enumerate([8, 16, 32]):
            cells = np.flatnonzero(outputs[level] * outputs[3 + level] > 0.6)
            rows, columns = np.divmod(cells, width // stride)
            centres += list(
                (np.stack([columns, rows], 1) + outputs[6 + level][0, cells, :2]) * stride / [width, height]
            )
        assert centres
        assert np.ptp(centres, axis=0).max() < 0.05


@pytest.mark.parametrize(("image", "answer"), [("astronaut.png", "person"), ("cat_chelsea.png", "cat")])
def test_fastestdet(corpus, load_options, image, answer):
    pixels = picture(corpus, image, 352, 352)[:, ::-1] / 255
    cells = Checked(corpus, "fastestdet", load_options).run(pixels)[0].reshape(85, -1)
    assert labels(corpus, "coco80_labels.txt")[cells[5:, cells[0].argmax()].argmax()] == answer


def imagenet_portrait(corpus):
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)
    return {"input": (picture(corpus, "grace_hopper.bmp", 224, 224) / 255 - mean) / deviation}


def test_shufflenet_v2_int8_knows_the_portrait(corpus, load_options):
    model = marquet.load(corpus / "onnx/shufflenet_v2_int8.onnx", **load_options)
    scores = model.run(imagenet_portrait(corpus))["output"][0]
    names = labels(corpus, "imagenet_labels.txt")[1:]
    # ONNX Runtime gives the first two the same score.
    best = {"military uniform", "suit, suit of clothes", "bow tie, bow-tie, bowtie"}
    assert {names[index] for index in np.argsort(scores)[-3:]} == best


def test_shufflenet_v2_int8_node_by_node(corpus, load_options):
    """A tie that rounds the other way spreads through later layers, so each gets the peer's inputs."""
    proto = onnx.load(corpus / "onnx/shufflenet_v2_int8.onnx")
    graph = proto.graph
    names = [name for node in graph.node if node.op_type != "Constant" for name in node.output]
    del graph.output[:]
    graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    feeds = imagenet_portrait(corpus)
    expected = peer_session(proto, optimised=True).run(None, feeds)

    given = {f"peer/{name}": array for name, array in zip(names, expected, strict=True)}
    graph.input.extend(info(name, array) for name, array in given.items())
    for node in graph.node:
        node.input[:] = [f"peer/{name}" if name in names else name for name in node.input]
    assert_close(run(proto, feeds | given, **load_options), expected, steps=1)


def test_basic_pitch_hears_concert_a(corpus, load_options):
    model = Checked(corpus, "basic_pitch", load_options)
    # The model takes the logarithm of a spectrum, so without noise the empty bins would hold rounding errors.
    notes = model.run((tone(440, 43844, 22050) / 2 + normal(43844) / 4).reshape(1, -1, 1))[1]
    keys_below_a4 = 48
    assert notes.mean((0, 1)).argmax() == keys_below_a4


def test_magika_tells_a_bitmap_from_json(corpus, load_options):
    names = json.loads((corpus / "inputs/magika_config.json").read_text())["target_labels_space"]
    files = [
        (corpus / "inputs" / name).read_bytes().strip() for name in ("grace_hopper.bmp", "magika_config.json")
    ]
    ends = np.array([list(content[:1024] + content[-1024:]) for content in files], np.int32)
    (scores,) = Checked(corpus, "magika_v3_3", load_options).run(ends)
    assert [names[row.argmax()] for row in scores] == ["bmp", "json"]


def assert_streams(model, state, steps):
    """Each engine carries its own state, the second input, so that any drift adds up."""
    names = [port.name for port in model.model.inputs]
    ours = theirs = state
    for first, *rest in steps:
        result, ours = model.model.run(dict(zip(names, [first, ours, *rest], strict=True))).values()
        expected, theirs = model.peer.run(None, dict(zip(names, [first, theirs, *rest], strict=True)))
        assert_close([result, ours], [expected, theirs], TOLERANCE)


def test_dtln_over_many_steps(corpus, load_options):
    steps = ([np.abs(normal(1, 1, 257)) * (1 + step % 7)] for step in range(60))
    assert_streams(Checked(corpus, "dtln_stage1", load_options), np.zeros((1, 2, 128, 2), np.float32), steps)


def test_silero_over_many_steps_at_both_rates(corpus, load_options):
    model = Checked(corpus, "silero_vad", load_options)
    for rate, samples, batch in [(16000, 576, 1), (8000, 288, 2)]:
        sounds = (tone(100 + 9 * step, samples, rate) / 3 + normal(batch, samples) / 20 for step in range(40))
        assert_streams(
            model, np.zeros((2, batch, 128), np.float32), ([sound, np.array(rate)] for sound in sounds)
        )
