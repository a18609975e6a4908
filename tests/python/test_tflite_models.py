"""The corpus's TFLite models against LiteRT, and against their inputs' known answers."""

import marquet
import numpy as np
import pytest
from PIL import Image

from bench.tflite_writer import LiteRT, run

BACKENDS = ["cpu", "reference"]


def load(corpus, name, backend="cpu"):
    return marquet.load(corpus / "tflite" / f"{name}.tflite", backends=[backend])


def peer(corpus, name, kernels):
    return LiteRT((corpus / "tflite" / f"{name}.tflite").read_bytes(), kernels)


def picture(corpus, name, size, mode="RGB"):
    return np.asarray(
        Image.open(corpus / "inputs" / name).convert(mode).resize((size, size), Image.BILINEAR)
    )[None]


def stored(info, real):
    if info.scale is None:
        return real.astype(info.dtype)
    limits = np.iinfo(info.dtype)
    return np.clip(np.round(real / info.scale) + info.zero_point, limits.min, limits.max).astype(info.dtype)


def photo(name, size, low=0, high=255):
    def inputs(corpus, model):
        pixels = picture(corpus, name, size)
        first = model.inputs[0]
        image = pixels if first.dtype == np.uint8 else stored(first, pixels / 255 * (high - low) + low)
        return [[image, *(np.zeros(info.shape, info.dtype) for info in model.inputs[1:])]]

    return inputs


def digits(corpus, model):
    return [[stored(model.inputs[0], picture(corpus, f"digit{n}.png", 28, "L") / 255)] for n in range(10)]


def features(steps, low, high):
    """The corpus has no sound, so a photograph's rows stand in for frames: they too change smoothly."""

    def inputs(corpus, model):
        rows = picture(corpus, "astronaut.png", 128, "L")[0] / 255 * (high - low) + low
        shapes = [[size or 1 for size in info.shape] for info in model.inputs]
        return [
            [
                stored(info, np.resize(np.roll(rows, -step, 0), shape))
                for info, shape in zip(model.inputs, shapes, strict=True)
            ]
            for step in range(steps)
        ]

    return inputs


FLOAT = {
    "resnet8_cifar10_f32": photo("cat_chelsea.png", 32),
    "blazeface_short_f16": photo("grace_hopper.bmp", 128, -1, 1),
    "blazeface_full_sparse_f16": photo("grace_hopper.bmp", 192, -1, 1),
    "selfie_segmentation_f16": photo("astronaut.png", 256, 0, 1),
    "mnist_lstm_f32": digits,
    "dtln_stage1_f32": features(30, 0, 2),
}
QUANTIZED = {
    "resnet8_cifar10_int8": photo("cat_chelsea.png", 32),
    "mobilenet_v1_025_128_uint8": photo("grace_hopper.bmp", 128),
    "mobilenet_v2_224_int8": photo("grace_hopper.bmp", 224),
    "traffic_ssd_postprocess_uint8": photo("traffic_0001.bmp", 256),
    "mnist_lstm_int8": digits,
    "anomaly_toycar_int8": features(5, -50, 0),
    "kws_dscnn_dynrange": features(5, -10, 10),
    "wakeword_okay_nabu_int8": features(120, 0, 26),
    "deepfilternet2_int16x8": features(40, -1, 1),
}
OTHERS = {"person_detect_int8", "deeplabv3_dm05_uint8", "unsupported_edgetpu_mobilenet_v1"}


def test_every_model_is_tested(corpus):
    assert {path.stem for path in (corpus / "tflite").iterdir()} == {*FLOAT, *QUANTIZED, *OTHERS}


def by_output(results):
    return [np.array(output, np.float64) for output in zip(*results, strict=True)]


def stream(name, runner, steps):
    """Each output over all steps. DTLN takes its state back as an input."""
    results = []
    for inputs in steps:
        results.append(runner([inputs[0], results[-1][1]] if "dtln" in name and results else inputs))
    return by_output(results)


def assert_agrees_with_litert(corpus, name, steps, outputs):
    # Only XNNPACK has MediaPipe's custom operator.
    expected = stream(name, peer(corpus, name, "xnnpack" if "selfie" in name else "optimized").run, steps)
    for ours, theirs in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


def assert_as_close_as_litert(corpus, name, model, steps, ours):
    reference, *others = (stream(name, peer(corpus, name, kernels).run, steps) for kernels in LiteRT.KERNELS)
    if model.inputs[0].dtype == np.int16:
        # LiteRT's three sets share their int16 kernels, so the spread is what one step in one input does.
        for inputs in steps:
            inputs[-1].flat[0] += 1
        others.append(stream(name, peer(corpus, name, "reference").run, steps))
    for index, info in enumerate(model.outputs):
        spread = max(np.abs(other[index] - reference[index]).max() for other in others)
        least = 1 if info.scale else 1e-4 * np.abs(reference[index]).max()
        assert np.abs(ours[index] - reference[index]).max() <= max(spread, least), info.name


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", FLOAT)
def test_float_model_agrees_with_litert(corpus, name, backend):
    model = load(corpus, name, backend)
    steps = FLOAT[name](corpus, model)
    assert_agrees_with_litert(corpus, name, steps, stream(name, lambda inputs: run(model, inputs), steps))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_model_is_as_close_as_litert_is_to_itself(corpus, name, backend):
    model = load(corpus, name, backend)
    steps = QUANTIZED[name](corpus, model)
    ours = stream(name, lambda inputs: run(model, inputs), steps)
    assert_as_close_as_litert(corpus, name, model, steps, ours)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("name", "answer"), [("no_person.bmp", 0), ("person.bmp", 1)])
def test_person_detection(corpus, backend, name, answer):
    # The file's pixel bytes, last row first, are the model's int8 numbers.
    pixels = np.frombuffer((corpus / "inputs" / name).read_bytes()[-96 * 96 :], np.int8).reshape(
        1, 96, 96, 1
    )[:, ::-1]
    assert run(load(corpus, "person_detect_int8", backend), [pixels])[0].argmax() == answer


@pytest.mark.parametrize("name", ["mnist_lstm_f32", "mnist_lstm_int8"])
def test_digits(corpus, name):
    model = load(corpus, name)
    assert [run(model, inputs, model.context())[0].argmax() for inputs in digits(corpus, model)] == list(
        range(10)
    )


def test_imagenet_answer(corpus):
    """The small MobileNetV1 sees an academic gown, on LiteRT too."""
    name = "mobilenet_v2_224_int8"
    model = load(corpus, name)
    labels = (corpus / "inputs" / "imagenet_labels.txt").read_text().splitlines()
    assert "military uniform" in labels[run(model, QUANTIZED[name](corpus, model)[0])[0].argmax()]


def test_a_batch_gives_what_its_items_give(corpus):
    model = load(corpus, "resnet8_cifar10_int8")
    images = [
        photo(name, 32)(corpus, model)[0][0] for name in ["cat_chelsea.png", "coffee.png", "astronaut.png"]
    ]
    singly = np.concatenate([run(model, [image])[0] for image in images])
    np.testing.assert_array_equal(run(model, [np.concatenate(images)])[0], singly)


@pytest.mark.parametrize("backend", BACKENDS)
def test_bird_segmentation(corpus, backend):
    name, image = "deeplabv3_dm05_uint8", picture(corpus, "bird_segmentation.bmp", 513)
    (classes,) = run(load(corpus, name, backend), [image])
    ours, known = (
        classes[0] == 3,
        np.asarray(Image.open(corpus / "inputs" / "bird_segmentation_mask.bmp")) == 3,
    )
    assert (ours & known).sum() / (ours | known).sum() > 0.8  # LiteRT reaches 0.82.
    reference, *others = (peer(corpus, name, kernels).run([image])[0] for kernels in LiteRT.KERNELS)
    assert (classes != reference).sum() <= max((other != reference).sum() for other in others)


def test_edge_tpu_file_is_refused_with_the_reason(corpus):
    with pytest.raises(marquet.Unsupported, match="compiled for an Edge TPU"):
        load(corpus, "unsupported_edgetpu_mobilenet_v1")
