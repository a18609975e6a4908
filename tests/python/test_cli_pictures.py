"""The pictures that the program reads. Pillow is the peer."""

import io
import struct
import zlib

import numpy as np
import pytest
from command_line import saved
from numpy.testing import assert_allclose, assert_array_equal
from picture_files import bmp, exif, png, png_of_chunks, with_segments, without_huffman_tables
from PIL import Image, ImageOps
from small_models import echo

from bench import tflite_writer as tflite

DEEP = np.random.default_rng(0).integers(0, 65536, (13, 20, 4), np.uint16)
PIXELS = DEEP.astype(np.uint8)
PALETTE = PIXELS.reshape(-1, 4)[:256, :3]
APP1, APP2, COMMENT = 0xE1, 0xE2, 0xFE


def written(mode, kind, **options):
    return saved(Image.fromarray(PIXELS[..., : 4 if "A" in mode else 3]).convert(mode).save, kind, **options)


def upright(content):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(content)))


def over_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def read(cli, content, dtype, shape, *flags):
    cli.model(echo(dtype, shape))
    return cli.result("-i", cli.write("picture", content), *flags)


def refusal(cli, content, *flags, dtype="float", shape=(3, 8, 8)):
    return cli.error("run", cli.model(echo(dtype, shape)), "-i", cli.write("picture", content), *flags)


JPEG = written("RGB", "JPEG")
PROGRESSIVE = written("RGB", "JPEG", progressive=True)
PNG = written("RGB", "PNG")
BMP = written("RGB", "BMP")
FORMS = {
    **{f"{mode}.png": written(mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    **{f"{mode}.bmp": written(mode, "BMP") for mode in ("RGB", "RGBA", "L", "P", "1")},
    **{f"{mode}.jpg": written(mode, "JPEG") for mode in ("RGB", "L", "CMYK")},
    **{f"grey{bits}.png": png(PIXELS[..., :1] >> (8 - bits), bits, interlaced=True) for bits in (1, 2, 4)},
    "interlaced.png": png(PIXELS, interlaced=True),
    "interlaced_row.png": png(PIXELS[:1, :3], interlaced=True),
    "palette_alpha.png": png(
        PIXELS[..., :1] % 4, 2, before=[(b"PLTE", PALETTE[:4].tobytes()), (b"tRNS", b"\0\x80")]
    ),
    "grey_key.png": written("L", "PNG", transparency=int(upright(written("L", "PNG")).getpixel((0, 0)))),
    "colour_key.png": written("RGB", "PNG", transparency=tuple(PIXELS[0, 0, :3].tolist())),
    "gamma.png": png(PIXELS, before=[(b"gAMA", struct.pack(">I", 100_000))]),
    "progressive.jpg": PROGRESSIVE,
    "unconverted.jpg": written("RGB", "JPEG", keep_rgb=True, restart_marker_blocks=1),
    "webcam.jpg": without_huffman_tables(JPEG),
    "padded.jpg": JPEG[:-2] + bytes(100) + JPEG[-2:],
    "stray_bytes.jpg": JPEG.replace(b"\xff\xdb", b"not a marker\xff\xdb", 1),
    "4.bmp": bmp(PIXELS[:, :19, 0] % 16, 4, PALETTE[:16], top_down=True),
    "core.bmp": bmp(PIXELS[..., 0], 8, PALETTE, core=True),
    "555.bmp": bmp(DEEP[..., 0], 16),
    "565.bmp": bmp(DEEP[..., 0], 16, masks=(0xF800, 0x7E0, 0x1F)),
    "alpha.bmp": bmp(PIXELS.view("<u4")[..., 0], 32, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_pillows_pixels_over_white_or_with_alpha(cli, name):
    image = upright(FORMS[name])
    for expected in (over_white(image).convert("L"), over_white(image).convert("RGB"), image.convert("RGBA")):
        shape = [1, "H", "W", len(expected.mode)]
        assert_array_equal(read(cli, FORMS[name], "uint8", shape)[0], np.atleast_3d(expected))


def test_the_decoders_print_nothing(cli):
    cli.model(echo("uint8", [1, "H", "W", 3]))
    for content in (FORMS["padded.jpg"], png(PIXELS, before=[(b"tRNS", bytes(6))])):
        assert cli("run", "model.onnx", "-i", cli.write("picture", content)).stderr == ""


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright_before_they_are_cropped(cli, orientation):
    for content in (
        with_segments(JPEG, (APP1, b"Exif\0\0" + exif(orientation, order="<"))),
        png(PIXELS[..., :3], before=[(b"eXIf", exif(orientation))]),
        png(PIXELS[..., :3], after=[(b"eXIf", exif(orientation))]),
    ):
        expected = np.asarray(upright(content))
        assert_array_equal(read(cli, content, "float", [3, "H", "W"]), expected.transpose(2, 0, 1))
    middle = expected[3:16] if orientation >= 5 else expected[:, 3:16]
    assert_array_equal(read(cli, content, "uint8", [13, 13, 3], "--resize", "crop"), middle)


TURN = b"Exif\0\0" + exif(6)
EXIF_PLACES = {
    "late": (with_segments(JPEG, *[(APP2, bytes(65000))] * 2, (APP1, TURN)), True),
    "after_xmp": (with_segments(JPEG, (APP1, b"http://ns.adobe.com/xap/1.0/\0<x/>"), (APP1, TURN)), True),
    "in_a_comment": (with_segments(JPEG, (COMMENT, TURN)), False),
    "of_the_thumbnail": (with_segments(JPEG, (APP1, b"Exif\0\0" + exif(None, thumbnail=6))), False),
    "of_an_appended_file": (JPEG + with_segments(JPEG, (APP1, TURN)), False),
    "out_of_range": (with_segments(JPEG, (APP1, b"Exif\0\0" + exif(9))), False),
}


@pytest.mark.parametrize("place", EXIF_PLACES)
def test_only_the_main_pictures_orientation_counts(cli, place):
    content, is_turned = EXIF_PLACES[place]
    assert_array_equal(read(cli, content, "uint8", ["H", "W", 3]), np.rot90(upright(JPEG), -is_turned))


@pytest.mark.parametrize(
    ("resize", "box", "size"),
    [
        ("stretch", (0, 0, 20, 13), (5, 5)),
        ("stretch", (0, 0, 20, 13), (47, 30)),
        ("stretch", (0, 0, 20, 13), (20, 1)),
        ("stretch", (0, 0, 20, 13), (700, 300)),
        ("crop", (3, 0, 16, 13), (5, 5)),
        ("crop", (0, 4, 20, 9), (8, 2)),
    ],
)
def test_pictures_are_resized_and_scaled(cli, resize, box, size):
    flags = "--resize", resize, "--bgr", "--mean", "10,20,30", "--scale", "1/4"
    got = read(cli, PNG, "float", ["N", 3, *size[::-1]], *flags)
    planes = [
        Image.fromarray(PIXELS[..., c].astype(np.float32)).crop(box).resize(size, Image.BILINEAR)
        for c in (2, 1, 0)
    ]
    assert_allclose(got[0], (np.stack(planes) - np.reshape([10, 20, 30], (3, 1, 1))) / 4, atol=1e-4)


def test_the_colour_of_a_transparent_pixel_tints_no_other(cli):
    content = png(np.uint8([[[255, 0, 0, 0], [0, 0, 200, 255]]]))
    got = read(cli, content, "uint8", [1, 1, 4], "--layout", "nhwc")
    assert_allclose(got, upright(content).resize((1, 1), Image.BILINEAR), atol=1)


@pytest.mark.parametrize(
    ("channels", "dtype", "flags", "factor"),
    [
        (1, "float", [], 1),
        (1, "int32", [], 1),
        (1, "uint8", [], 1 / 257),
        (1, "float", ["--scale", "1/1000"], 1 / 1000),
        (1, "float", ["--scale", "1/256", "--pixel-range", 65535], 1 / 256),
        (1, "float", ["--scale", "1/255", "--pixel-range", 255], 1 / 65535),
        (3, "float", [], 1 / 257),
        (3, "int32", [], 1 / 257),
        (3, "uint16", [], 1),
        (3, "float", ["--scale", "1/255"], 1 / 65535),
        (3, "float", ["--scale", "1/65535"], 1 / 65535),
        (4, "float", ["--pixel-range", 65535], 1),
    ],
)
def test_16_bit_pictures_keep_all_the_bits_that_the_input_can_hold(cli, channels, dtype, flags, factor):
    samples = DEEP[..., :channels]
    got = read(cli, png(samples, 16, interlaced=True), dtype, ["H", "W", channels], *flags)
    assert_allclose(got, samples * factor if dtype == "float" else np.round(samples * factor), rtol=1e-7)


def test_16_bit_transparency_is_laid_over_white(cli):
    grey, alpha = DEEP[..., 0], DEEP[..., 1] / 65535
    expected = np.round(grey * alpha + 65535 * (1 - alpha))
    assert_array_equal(read(cli, png(DEEP[..., :2], 16), "float", ["H", "W"]), expected)


def test_16_bit_values_that_are_in_doubt_or_do_not_fit_are_refused(cli):
    content = png(np.uint16([[[7], [40000]]]), 16)
    assert "--pixel-range 255 or" in refusal(cli, content, "--scale", "1/255", shape=[1, 2])
    assert "40000 doesn't fit int16" in refusal(cli, content, dtype="int16", shape=[1, 2])


@pytest.mark.parametrize(
    ("scaling", "flags", "expected"),
    [
        ((0.5, -10), [], [-128, -28, 127]),
        ((0.5, -10), ["--scale", "1/10"], [-10, 10, 41]),
        (([1, 2, 5], 0, 2), ["--quantize"], [0, 50, 51]),
    ],
)
def test_a_quantised_input_gets_the_same_from_8_bits_as_from_16(cli, scaling, flags, expected):
    x = tflite.fed(np.zeros((1, 1, 3)), np.int8, scaling, name="x")
    y = tflite.Tensor(np.int8, (1, 1, 3), scaling, name="y")
    model = cli.write("model.tflite", tflite.write(tflite.graph_of(tflite.Op("QUANTIZE", [x], [y]))))
    pixel = np.uint16([[[0, 100, 255]]])
    for content in (png(pixel), png(pixel * 257, 16)):
        report = cli.json("run", model, "-i", cli.write("picture", content), "--layout", "nhwc", *flags)
        assert report["outputs"][0]["values"] == expected


def changed(content, start, new):
    return content[:start] + new + content[start + len(new) :]


BAD = {
    "cut.png": (PNG[:-60], "cut off"),
    "cut.jpg": (JPEG[:-60], "cut off"),
    "cut_progressive.jpg": (PROGRESSIVE[:-60], "cut off"),
    "cut.bmp": (BMP[:-60], "cut off"),
    "cut_and_closed.jpg": (JPEG[:-60] + JPEG[-2:], "premature end"),
    "left_over.jpg": (JPEG[:-2] + b"data that no block has used" + JPEG[-2:], "extraneous bytes"),
    "table.jpg": (changed(JPEG, JPEG.rindex(b"\xff\xc4") + 5, b"d" * 16), "Huffman table"),
    "flipped_bit.png": (changed(PNG, 200, bytes([PNG[200] ^ 1])), "damaged"),
    "flipped_key.png": (FORMS["palette_alpha.png"].replace(b"tRNS\0", b"tRNS\1"), "tRNS: CRC"),
    "few_rows.png": (png_of_chunks(4, 4, 8, 0, [(b"IDAT", zlib.compress(bytes(10)))]), "damaged"),
    "palette.bmp": (bmp(np.uint8([[1, 2]]), 8, PALETTE[:2]), "no colour 2"),
    "run_lengths.bmp": (changed(FORMS["P.bmp"], 30, b"\1"), "compressed BMP"),
    "empty.bmp": (changed(BMP, 18, bytes(4)), "0x13 pixels"),
    "huge.png": (png_of_chunks(20000, 20000, 8, 2, [(b"IDAT", b"")]), "20000x20000 pixels, more than"),
    "huge.jpg": (
        changed(JPEG, JPEG.index(b"\xff\xc0") + 5, b"\xea\x60" * 2),
        "60000x60000 pixels, more than",
    ),
    "huge.bmp": (changed(BMP, 18, struct.pack("<ii", 2_000_000, 1)), "no side may be longer"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_picture_is_refused_in_one_message(cli, name):
    content, cause = BAD[name]
    (message,) = (line for line in refusal(cli, content).splitlines() if not line.startswith("note: "))
    assert message.startswith("error: picture: ")
    assert cause in message


def test_the_limit_on_pixels_can_be_set(cli):
    assert "picture_pixels" in refusal(cli, PNG, "--limit", "picture_pixels=259")
    assert read(cli, PNG, "uint8", ["H", "W", 3], "--limit", "picture_pixels=260").shape == (13, 20, 3)


@pytest.mark.parametrize(("shape", "share"), [([3, 224, 224], 0.25), (["H", "W", 3], 1.25)])
def test_a_large_photo_takes_little_memory_beyond_the_tensor(cli, shape, share):
    sizes = ", ".join(map(str, shape))
    cli.model(f"g (uint8[{sizes}] x) => (int64[3] y) {{ y = Shape(x) }}")
    large = Image.new("RGB", (5000, 4000), "teal")

    def peak(content):
        file = cli.write("picture", content)
        report = cli.json("bench", "model.onnx", "-i", file, "--runs", 1, "--threads", 1)
        return report["peak_memory_bytes"]

    assert peak(saved(large.save, "JPEG", exif=TURN)) - peak(JPEG) < share * 5000 * 4000 * 3


def test_a_pictures_layout_is_asked_for_when_the_shape_does_not_tell(cli):
    content = png(PIXELS[:3, :3, :3])
    assert "--layout" in refusal(cli, content, shape=[1, 3, "H", 3])
    got = read(cli, content, "float", [1, 3, "H", 3], "--layout", "nchw")
    assert_array_equal(got[0], PIXELS[:3, :3, :3].transpose(2, 0, 1))
