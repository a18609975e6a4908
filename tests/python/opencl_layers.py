"""The large layers of ResNet-50, MiniLM and a decoder. As a program, it runs each on opencl between marks."""

import sys

import marquet
import ml_dtypes
import numpy as np

BYTES = marquet.Quantization(0.1)


def zeros(net, name, shape, dtype=np.float32):
    return net.input(name, dtype, shape, BYTES if dtype == np.int8 else None)


def convolution(net, channels, filters, size, kernel, stride=1, groups=1, dtype=np.float32):
    quantization = BYTES if dtype == np.int8 else None
    weights = net.constant(np.ones((filters, channels // groups, kernel, kernel), dtype), quantization)
    geometry = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": groups, "channels_last": 1}
    x = zeros(net, "x", (1, size, size, channels), dtype)
    return net.op("Conv", [x, weights], geometry, dtype=quantization and dtype, quantization=quantization)


def product(net, rows, depth, columns):
    return net.op(
        "MatMul", [zeros(net, "x", (1, rows, depth)), net.constant(np.ones((depth, columns), np.float32))]
    )


def codes(net, rows, depth):
    blocks = marquet.Quantization(np.ones((rows, depth // 32)), 8, axis=1, block_size=32)
    return net.constant(np.ones((rows, depth), ml_dtypes.uint4), blocks)


def product_in_4_bits(net, rows, depth, columns):
    return net.op(
        "MatMul", [zeros(net, "x", (1, rows, depth)), codes(net, columns, depth)], {"transpose_b": 1}
    )


def embedding_in_4_bits(net, tokens, width):
    return net.op("Gather", [codes(net, 100, width), zeros(net, "ids", (1, tokens), np.int64)])


def max_pool(net, channels, size):
    geometry = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2], "channels_last": 1}
    return net.op("MaxPool", [zeros(net, "x", (1, size, size, channels))], geometry)


def of_inputs(net, op, *shapes, **attributes):
    return net.op(op, [zeros(net, f"x{index}", shape) for index, shape in enumerate(shapes)], attributes)


def mean(net, shape, *axes):
    return net.op("ReduceMean", [zeros(net, "x", shape), net.constant(np.int64(axes))])


def exported_attention(net, heads, tokens, size):
    query, key, value = (zeros(net, name, (1, heads, tokens, size)) for name in "qkv")
    scores = net.op(
        "Add", [net.op("MatMul", [query, key], {"transpose_b": 1}), zeros(net, "mask", (tokens,))]
    )
    return net.op("MatMul", [net.op("Softmax", [scores]), value])


def cached_attention(net, tokens, keys, heads, key_heads, size):
    return of_inputs(net, "Attention", (1, heads, tokens, size), *[(1, key_heads, keys, size)] * 2)


def layer(build, *sizes, **options):
    return lambda net: build(net, *sizes, **options)


def resnet_50():
    """Channels, filters, the input's size, the kernel's and the stride."""
    yield 3, 64, 224, 7, 2
    yield 64, 64, 56, 1, 1
    for width, size in [(64, 56), (128, 28), (256, 14), (512, 7)]:
        yield from [
            (4 * width, width, size, 1, 1),
            (width, width, size, 3, 1),
            (width, 4 * width, size, 1, 1),
        ]
        if width > 64:
            yield 2 * width, width, 2 * size, 1, 1
            yield width, width, 2 * size, 3, 2
            yield 2 * width, 4 * width, 2 * size, 1, 2


# Depth and columns, for decoders that are 576, 1024 and 2048 wide.
DECODER = [(576, 576), (576, 1536), (1536, 576), (1024, 4096), (4096, 1024), (2048, 512), (576, 8000)]

# Each makes the output of a graph.
LAYERS = {
    **{f"ResNet-50 conv {sizes}": layer(convolution, *sizes) for sizes in resnet_50()},
    **{f"ResNet-50 int8 conv {sizes}": layer(convolution, *sizes, dtype=np.int8) for sizes in resnet_50()},
    "ResNet-50 max pool": layer(max_pool, 64, 112),
    "ResNet-50 classifier": layer(product, 1, 2048, 1000),
    "MobileNetV2 depthwise": layer(convolution, 960, 960, 7, 3, groups=960),
    **{
        f"MiniLM product {(tokens, *sizes)}": layer(product, tokens, *sizes)
        for tokens in [16, 128]
        for sizes in [(384, 384), (384, 1536), (1536, 384)]
    },
    **{
        f"decoder {build.__name__} {(tokens, *sizes)}": layer(build, tokens, *sizes)
        for build in [product, product_in_4_bits]
        for tokens in [1, 4, 64]
        for sizes in DECODER
    },
    "ResNet-50 mean": layer(mean, (1, 7, 7, 2048), 1, 2),
    "ResNet-50 mean, channels first": layer(mean, (1, 2048, 7, 7), 2, 3),
    "ResNet-50 pool": layer(of_inputs, "AveragePool", (1, 7, 7, 2048), kernel_shape=[7, 7], channels_last=1),
    "EfficientNet squeeze": layer(mean, (1, 112, 112, 32), 1, 2),
    "MiniLM attention": layer(exported_attention, 12, 128, 32),
    "MiniLM normalisation": layer(of_inputs, "LayerNormalization", (1, 128, 384), (384,)),
    "MiniLM sum": layer(of_inputs, "Add", (1, 128, 384), (1, 128, 384)),
    "MiniLM mean": layer(mean, (1, 128, 384), 1),
    **{f"decoder softmax {size}": layer(of_inputs, "Softmax", (1, size)) for size in [32000, 49152, 151936]},
    **{
        f"decoder attention {sizes}": layer(cached_attention, *sizes)
        for sizes in [(1, 2048, 9, 3, 64), (1, 512, 32, 8, 128), (4, 2048, 14, 2, 64), (64, 512, 9, 3, 64)]
    },
    "decoder embedding": layer(embedding_in_4_bits, 64, 576),
}


def run_each():
    for name, build in LAYERS.items():
        net = marquet.Builder()
        net.output("y", build(net))
        model = marquet.load(net, backends=["opencl"], cache="", threads=1)
        inputs = {port.name: np.zeros(port.shape, port.dtype) for port in model.inputs}
        # Weights are packed before the mark.
        model.explain()
        print("<layer>", name, file=sys.stderr, flush=True)
        model.run(inputs)
        print("<end>", file=sys.stderr, flush=True)


if __name__ == "__main__":
    run_each()
