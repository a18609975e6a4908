"""Matrix products and convolutions."""

from collections.abc import Iterator

from onnx import helper

from bench.operators.trial import (
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    U8,
    Trial,
    given,
    graph,
    integers,
    normal,
    numbers,
    op,
    uniform,
    weights,
)

EQUATIONS = {
    "bsnh,btnh->bnts": ((128, 12, 64), (128, 12, 64)),
    "bhid,bhjd->bhij": ((8, 196, 32), (8, 196, 32)),
    "bqc,bchw->bqhw": ((100, 64), (64, 32, 32)),
    "bmchw,bnmc->bmhwn": ((4, 32, 20, 20), (80, 4, 32)),
    "bi,bj->bij": ((512,), (512,)),
    "bij,bij->bi": ((512, 512), (512, 512)),
    "bij,bjk,bkl->bil": ((256, 256), (256, 256), (256, 8)),
    "bijk->bkj": ((64, 64, 64),),
    "bii->bi": ((512, 512),),
}


def matrices(n: int) -> Iterator[Trial]:
    for dtype in (F32, F16, F64, I32, I64):
        yield op("MatMul", numbers(dtype, n * 128, 256), numbers(dtype, 256, 256).constant)
        yield op("MatMul", numbers(dtype, n * 8, 64, 64), numbers(dtype, n * 8, 64, 64))
        yield op("MatMul", numbers(dtype, 1, 512), numbers(dtype, 512, n * 512).constant)
    yield op("MatMul", normal(n * 8192, 4, 4), normal(n * 8192, 4, 1))
    yield op("MatMul", normal(n * 32768, 3), weights(3, 3))
    yield op("MatMul", normal(n * 4096, 64), weights(64, 1))
    for dtype in (F32, F64):
        rows = normal(n * 128, 256, dtype=dtype)
        yield op("Gemm", rows, weights(256, 256, dtype=dtype), weights(256, dtype=dtype), transB=1)
        yield op(
            "Gemm", normal(256, n * 128, dtype=dtype), normal(256, 256, dtype=dtype), transA=1, alpha=0.5
        )
    codes, table = integers(0, 256, n * 128, 512, dtype=U8), integers(-60, 60, 512, 512, dtype=I8)
    zero, no_zero = given(128, U8), given(0, I8)
    yield op("MatMulInteger", codes, table.constant, zero)
    yield op("MatMulInteger", codes, table, zero)
    yield op("QLinearMatMul", codes, 0.02, zero, table.constant, 0.01, no_zero, 0.5, zero).within(0.01)
    for equation, shapes in EQUATIONS.items():
        yield op("Einsum", *(normal(n, *shape) for shape in shapes), equation=equation)
    yield op("Einsum", normal(n * 8, 14, 14, 64), weights(14, 14, 64), equation="bhwc,hkc->bhwk")
    yield op("Einsum", *[normal(n * 8, 64, 64, dtype=F64)] * 2, equation="bij,bkj->bik")
    yield op("Det", normal(n * 4096, 3, 3))
    yield op("Det", normal(n * 4, 64, 64, scale=0.2)).within(1e-2)


def convolutions(n: int) -> Iterator[Trial]:
    image, same = normal(n, 64, 32, 32), [1] * 4
    yield op("Conv", image, weights(64, 64, 3, 3), weights(64), pads=same)
    yield op("Conv", image, weights(128, 64, 1, 1))
    yield op("Conv", image, weights(64, 1, 3, 3), group=64, pads=same)
    yield op("Conv", image, normal(64, 64, 3, 3), pads=same)
    yield op("Conv", normal(n, 1, 256, 256), weights(1, 1, 5, 5))
    yield op("Conv", normal(n, 64, 1000), weights(64, 64, 7), dilations=[3])
    yield op("Conv", normal(n, 1, 16000), weights(64, 1, 400), strides=[160])
    yield op("Conv", normal(n, 16, 16, 16, 16), weights(16, 16, 3, 3, 3), pads=[1] * 6)
    yield op("Conv", normal(n, 16, 16, 16, 16), weights(16, 1, 3, 3, 3), group=16, pads=[1] * 6)
    yield op("Conv", normal(n, 64, 32, 32, dtype=F16), weights(64, 64, 3, 3, dtype=F16), pads=same)
    yield op("ConvTranspose", image, weights(64, 32, 4, 4), strides=[2, 2], pads=same)
    yield op("ConvTranspose", image, weights(64, 1, 4, 4), strides=[2, 2], pads=same)
    yield op("ConvTranspose", image, weights(64, 1, 4, 4), group=64, strides=[2, 2], pads=same)
    yield op("ConvTranspose", image, normal(64, 32, 3, 3), strides=[2, 2])
    yield op("ConvTranspose", normal(n, 128, 200), weights(128, 64, 16), strides=[8], pads=[4, 4])
    yield op("ConvTranspose", normal(n, 514, 100), weights(514, 1, 512), strides=[128])
    yield op("ConvTranspose", normal(n, 32, 16, 16, 16), weights(32, 16, 2, 2, 2), strides=[2] * 3)
    yield op("ConvTranspose", normal(n, 16, 8, 16, 16), weights(16, 16, 3, 3, 3), strides=[2] * 3)
    codes, zero, no_zero = integers(0, 256, n, 64, 32, 32, dtype=U8), given(128, U8), given(0, I8)
    filters = integers(-60, 60, 64, 64, 3, 3, dtype=I8).constant
    yield op("QLinearConv", codes, 0.02, zero, filters, 0.01, no_zero, 0.5, zero, pads=same).within(0.01)
    filters = integers(0, 256, 96, 64, 1, 1, dtype=U8).constant
    yield op("ConvInteger", codes, filters, zero, zero)
    nodes = [helper.make_node("ConvInteger", [*"xwzz"], ["s"]), helper.make_node("Add", [*"sb"], ["y"])]
    yield graph("ConvInteger with a bias", nodes, x=codes, w=filters, z=zero, b=numbers(I32, 1, 96, 1, 1))
    x, filters, offsets = normal(n, 32, 32, 32), weights(32, 32, 3, 3), normal(n, 18, 32, 32)
    yield op("DeformConv", x, filters, offsets, pads=same)
    yield op("DeformConv", x, filters, offsets, weights(32), uniform(0, 1, n, 9, 32, 32), pads=same)
    yield op("Col2Im", normal(n, 32 * 9, 32 * 32), [32, 32], [3, 3], pads=same)
    yield op("Col2Im", normal(n, 1024, 200), [1, 199 * 256 + 1024], [1, 1024], strides=[1, 256])


def trials(n: int) -> Iterator[Trial]:
    yield from matrices(n)
    yield from convolutions(n)
