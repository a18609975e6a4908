import struct
from itertools import product

from flatbuffers import flexbuffers

from bench.tflite_writer import Op, Tensor, fed, graph_of, ints

from .case import F32, I8, I16, I32, U8, Case, case, given, result


def audio_cases():
    for (samples, channels, size, stride), squared in product(
        [(400, 1, 64, 16), (333, 2, 100, 37), (48, 1, 48, 5), (40, 1, 48, 5)], [False, True]
    ):
        settings = flexbuffers.Dumps({"window_size": size, "stride": stride, "magnitude_squared": squared})
        yield case("AudioSpectrogram", [given((samples, channels))], result(), settings)
    for rate, (bins, low, high, bands, kept) in product(
        [ints([16000]), fed(22050, I32)],
        [(257, 20, 4000, 40, 13), (129, 300.7, 7600.2, 10, 10), (33, 0, 8000, 30, 4)],
    ):
        settings = {"lower_frequency_limit": low, "upper_frequency_limit": high}
        settings |= {"filterbank_channel_count": bands, "dct_coefficient_count": kept}
        yield case("Mfcc", [given((2, 5, bins), F32, 0, 9), rate], result(), flexbuffers.Dumps(settings))


def quantizer_cases():
    for dtype, checked in product([I8, U8, I16], [False, True]):
        settings = flexbuffers.Dumps({"tolerance": 1e6, "log_if_failed": checked})
        yield case("NumericVerify", [given((3, 4), dtype), given((3, 4))], result(), settings)
    for shape, size in [((3, 8), 1), ((3, 8), 4), ((2, 3, 256), 128), ((1, 2, 2048), 2048)]:
        settings = flexbuffers.Dumps({"hadamard_size": size})
        yield case("aeq.hadamard_rotation", [given(shape)], Tensor(F32, shape), settings, kernels="optimized")


def pool_options(padding, window, strides=None):
    """MediaPipe's struct, in which SAME is 1."""
    return struct.pack("10i", padding, *(strides or window)[::-1], *window[::-1], *[0] * 5)


def unpooling_cases():
    """XNNPACK alone runs these in LiteRT, and its places mean nothing to others."""
    for padding, (height, width) in [(1, (2, 2)), (2, (2, 2)), (2, (3, 2))]:
        x, settings = given((2, 12, 8, 5)), pool_options(padding, (height, width))
        pooled, places, scaled = (Tensor(F32, (2, 12 // height, 8 // width, 5)) for _ in range(3))
        graph = graph_of(
            Op("MaxPoolingWithArgmax2D", [x], [pooled, places], settings),
            Op("NEG", [pooled], [scaled]),
            Op("MaxUnpooling2D", [scaled, places], [Tensor(F32, x.shape)], pool_options(2, (height, width))),
        )
        yield Case([graph], kernels="xnnpack")
