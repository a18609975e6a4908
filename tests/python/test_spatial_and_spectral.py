"""The tuned kernels of pools, resizes, samplers and Fourier transforms, at every instruction set."""

import platform

import marquet
import numpy as np
import pytest
from onnx_models import assert_close, generator, i64, load, normal, one_node, peer_session

ISAS = ["scalar", "neon"] if platform.machine() == "aarch64" else ["scalar", "avx2", "avx512"]


def expect(kernel, proto, feeds, expected=None, **tolerances):
    """Against the reference backend, unless told what to expect."""
    expected = expected or load(proto, backends=["reference"]).run(feeds).values()
    for threads, isa in enumerate(ISAS, 1):
        model = load(proto, threads=threads, backend_options={"cpu": {"isa": isa}})
        for actual, wanted in zip(model.run(feeds).values(), expected, strict=True):
            assert_close(actual, wanted, **tolerances)
        assert any(step["kernel"].startswith(kernel) for step in model.profile(feeds))


def random_window(rank, widest=5):
    random = generator()
    kernel = random.integers(1, widest + 1, rank)
    dilations = random.choice([1, 1, 1, 2], rank)
    sizes = (kernel - 1) * dilations + random.integers(2, 6, rank)
    sizes[-1] += random.choice([3, 30, 70])
    return sizes.tolist(), {
        "kernel_shape": kernel.tolist(),
        "strides": random.choice([1, 1, 2, 3, 4], rank).tolist(),
        "dilations": dilations.tolist(),
        "pads": random.integers(0, np.tile(kernel // 2 + 1, 2)).tolist(),
        "ceil_mode": int(random.integers(2)),
    }


@pytest.mark.parametrize(
    ("op", "kernel", "more"),
    [
        ("MaxPool", "max_pool_f32", {}),
        ("AveragePool", "average_pool_f32", {}),
        ("AveragePool", "average_pool_f32", {"count_include_pad": 1}),
        *(("LpPool", "lp_pool_f32", {"p": p}) for p in (1, 2, 3)),
    ],
)
def test_pools_of_planes(op, kernel, more):
    for rank, widest in [(1, 5), (2, 5), (3, 3), (1, 60), (2, 30)] * 5:
        sizes, window = random_window(rank, widest)
        expect(kernel, *one_node(op, [normal(2, generator().choice([1, 3, 5]), *sizes)], **window, **more))
    expect(kernel, *one_node(op, [normal(1, 1, 3, 9000)], kernel_shape=[2, 37], pads=[1, 18] * 2, **more))


def test_an_infinity_reaches_only_the_wide_windows_that_hold_it():
    x = np.ones((1, 1, 300), np.float32)
    x[..., 100] = np.inf
    expected = np.ones((1, 1, 274), np.float32)
    expected[..., 74:101] = np.inf
    proto, feeds = one_node("AveragePool", [x], kernel_shape=[27])
    np.testing.assert_array_equal(load(proto).run(feeds)["y"], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int8])
def test_max_pool_gives_the_first_of_equal_maxima(dtype):
    for rank in (1, 2, 3) * 3:
        sizes, window = random_window(rank, 3)
        x = generator().integers(0, 4, (2, 3, *sizes)).astype(dtype)
        proto, feeds = one_node("MaxPool", [x], outputs="y i", **window | {"ceil_mode": 0})
        expect("max_pool_indexed", proto, feeds, peer_session(proto).run(None, feeds))


def test_unpooling_takes_indices_in_any_order_and_names_a_bad_one():
    x, indices = normal(1, 2, 40, 40), generator().permutation(12800)[:3200].reshape(1, 2, 40, 40)
    expected = np.zeros((1, 2, 80, 80), np.float32)
    expected.flat[indices] = x
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    expect("max_unpool", *one_node("MaxUnpool", [x, indices], **window), [expected])
    for bad in (-1, 12800):
        indices.flat[7] = bad
        proto, feeds = one_node("MaxUnpool", [x, indices], **window)
        with pytest.raises(marquet.InvalidInput, match=f"index {bad} is outside"):
            load(proto).run(feeds)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("mode", "antialias"), [("linear", 0), ("linear", 1), ("cubic", 0)])
def test_bytes_are_resized_to_within_a_step(dtype, mode, antialias):
    for before, after in [
        ((1, 41, 50, 3), (1, 17, 23, 3)),
        ((2, 3, 9, 11), (2, 3, 20, 37)),
        ((1, 5, 6, 19), (1, 7, 4, 19)),
        ((2, 3, 5, 2), (2, 3, 5, 7)),
    ]:
        x = generator().integers(0, 256, before).astype(dtype)
        proto, feeds = one_node("Resize", [x, None, None, i64(*after)], mode=mode, antialias=antialias)
        expect("resize_bytes", proto, feeds, steps=1)


@pytest.mark.parametrize("width", [3, 16, 21])
def test_nearest_resize_keeps_every_bit(width):
    x = generator().integers(-(2**31), 2**31, (2, 3, 5, width), np.int32)
    for times in (2, 3):
        proto, feeds = one_node("Resize", [x, None, np.float32([1, 1, times, times])])
        expect("resize_nearest", proto, feeds, [x.repeat(times, 2).repeat(times, 3)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(dtype, mode, padding):
    for corners, shape in enumerate([(2, 9, 4, 5, 6), (2, 2, 4, 5, 6), (1, 3, 7, 9), (2, 8, 11)]):
        rank = len(shape) - 2
        grid = generator().uniform(-1.3, 1.3, (shape[0], *[7] * rank, rank)).astype(dtype)
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": corners % 2}
        expect("grid_sample", *one_node("GridSample", [normal(*shape, dtype=dtype), grid], **attributes))


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 3, 5, 9), (2, 1, 3, 4, 5)])
def test_affine_grid(corners, size):
    theta = normal(2, len(size) - 2, len(size) - 1)
    proto, feeds = one_node("AffineGrid", [theta, i64(*size)], align_corners=corners)
    expect("affine_grid", proto, feeds, peer_session(proto).run(None, feeds))


def test_maxima_of_regions():
    x, boxes = normal(2, 11, 12, 14), generator().uniform(-6, 34, (20, 4)).astype(np.float32)
    items = generator().integers(0, 2, 20)
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    for ratio in (0, 2):
        expect(
            "roi_align", *one_node("RoiAlign", [x, boxes, items], mode="max", sampling_ratio=ratio, **sizes)
        )
    regions = np.column_stack([items, boxes]).astype(np.float32)
    expect("roi_pool", *one_node("MaxRoiPool", [x, regions], pooled_shape=[3, 2], spatial_scale=0.5))


def pairs(spectrum, dtype):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(dtype)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 20, 31, 32, 37, 74, 77, 400, 401])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-7), (np.float64, 1e-13)])
def test_dft_agrees_with_numpy(length, dtype, tolerance):
    for given in (length, length + 3, length // 2 + 1):
        x = normal(3, given, 3, 2, dtype=dtype)
        signal = np.float64(x[..., 0]) + 1j * np.float64(x[..., 1])
        for operand, attributes, expected in [
            (x, {}, pairs(np.fft.fft(signal, length, 1), dtype)),
            (x, {"inverse": 1}, pairs(np.fft.ifft(signal, length, 1), dtype)),
            (x[..., :1].copy(), {"onesided": 1}, pairs(np.fft.rfft(signal.real, length, 1), dtype)),
            (x, {"onesided": 1, "inverse": 1}, np.fft.irfft(signal, length, 1).astype(dtype)[..., None]),
        ]:
            proto, feeds = one_node("DFT", [operand, np.int64(length), np.int64(1)], **attributes)
            expect("fft", proto, feeds, [expected], tolerance=tolerance)


@pytest.mark.parametrize(("length", "hop"), [(20, 5), (37, 40), (64, 16)])
def test_stft_agrees_with_numpy_and_keeps_a_bad_frame_to_itself(length, hop):
    x, window = normal(2, 300, 1), normal(length)
    frames = np.lib.stride_tricks.sliding_window_view(np.float64(x[..., 0]), length, 1)[:, ::hop]
    expected = pairs(np.fft.rfft(frames * window), np.float32)
    proto, feeds = one_node("STFT", [x, np.int64(hop), window])
    expect("fft", proto, feeds, [expected], tolerance=2e-7)
    x[0, 0] = np.nan
    actual = load(proto).run(feeds)["y"]
    assert np.isnan(actual[0, 0]).any()
    assert_close(actual[:, 1:], expected[:, 1:], 2e-7)
    assert not actual[:, :, 0, 1].any()
