"""A detector with the layers of YOLO11n: 2.6 million weights, and 6.5 GFLOP at 640x640."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import torch
from torch import Tensor, nn

CLASSES = 80
DISTANCE_BINS = 16
"""Each side of a box is predicted as a distribution over this many distances, in cells."""
STRIDES = (8, 16, 32)


def conv(source: int, target: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(*linear_conv(source, target, size, stride, groups), nn.SiLU())


def linear_conv(source: int, target: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    weights = nn.Conv2d(source, target, size, stride, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(weights, nn.BatchNorm2d(target))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def bottleneck(width: int, hidden: int) -> Residual:
    return Residual(conv(width, hidden, 3), conv(hidden, width, 3))


class CrossStage(nn.Module):
    """Two bottlenecks at half the width, and a path that goes round them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.long = nn.Sequential(conv(width, half), bottleneck(half, half), bottleneck(half, half))
        self.short = conv(width, half)
        self.join = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.long(x), self.short(x)], 1))


class Stage(nn.Module):
    """Splits its channels in two, and joins both parts with what a block makes of the second."""

    def __init__(self, source: int, part: int, target: int, *, deep: bool = False) -> None:
        super().__init__()
        self.part = part
        self.enter = conv(source, 2 * part)
        self.block = CrossStage(part) if deep else bottleneck(part, part // 2)
        self.join = conv(3 * part, target)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.enter(x).split(self.part, 1)
        return self.join(torch.cat([first, second, self.block(second)], 1))


class PoolPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = conv(width, width // 2)
        self.join = conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(nn.functional.max_pool2d(levels[-1], 5, stride=1, padding=2))
        return self.join(torch.cat(levels, 1))


class PixelAttention(nn.Module):
    """Attention between all pixels. A depthwise convolution of the values stands in for positions."""

    KEY, VALUE = 32, 64

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // self.VALUE
        self.project = linear_conv(width, self.heads * (2 * self.KEY + self.VALUE))
        self.positions = linear_conv(width, width, 3, groups=width)
        self.output = linear_conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        shape = [int(size) for size in x.shape]
        projected = self.project(x).reshape(shape[0], self.heads, -1, shape[2] * shape[3])
        queries, keys, values = projected.split([self.KEY, self.KEY, self.VALUE], 2)
        weights = (queries.transpose(2, 3) @ keys * self.KEY**-0.5).softmax(3)
        mixed = values @ weights.transpose(2, 3)
        return self.output(mixed.reshape(shape) + self.positions(values.reshape(shape)))


class AttentionStage(nn.Module):
    """A transformer block on half of the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.part = width // 2
        self.enter = conv(width, width)
        self.block = nn.Sequential(
            Residual(PixelAttention(self.part)),
            Residual(conv(self.part, width), linear_conv(width, self.part)),
        )
        self.join = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.enter(x).split(self.part, 1)
        return self.join(torch.cat([first, self.block(second)], 1))


class Head(nn.Module):
    """For each cell of one scale, the logits of four distances and then of the classes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        bins = 4 * DISTANCE_BINS
        self.distances = nn.Sequential(conv(width, bins, 3), conv(bins, bins, 3), nn.Conv2d(bins, bins, 1))
        self.classes = nn.Sequential(
            conv(width, width, 3, groups=width),
            conv(width, CLASSES),
            conv(CLASSES, CLASSES, 3, groups=CLASSES),
            conv(CLASSES, CLASSES),
            nn.Conv2d(CLASSES, CLASSES, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        logits = torch.cat([self.distances(x), self.classes(x)], 1)
        return logits.reshape(int(x.shape[0]), int(logits.shape[1]), -1)


def cells(height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each cell's centre, x over y and in cells, and its stride, for all scales in turn."""
    rows = [
        (x + 0.5, y + 0.5, stride)
        for stride in STRIDES
        for y in range(height // stride)
        for x in range(width // stride)
    ]
    xs, ys, strides = zip(*rows, strict=True)
    return torch.tensor([[xs, ys]]), torch.tensor([strides], dtype=torch.float32)


def doubled(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=2.0)


class Yolo11n(nn.Module):
    """Returns each cell's box, as centre and size in pixels, and its class scores."""

    def __init__(self) -> None:
        super().__init__()
        self.to_8 = nn.Sequential(
            conv(3, 16, 3, 2), conv(16, 32, 3, 2), Stage(32, 16, 64), conv(64, 64, 3, 2), Stage(64, 32, 128)
        )
        self.to_16 = nn.Sequential(conv(128, 128, 3, 2), Stage(128, 64, 128, deep=True))
        self.to_32 = nn.Sequential(
            conv(128, 256, 3, 2), Stage(256, 128, 256, deep=True), PoolPyramid(256), AttentionStage(256)
        )
        self.up_16, self.up_8 = Stage(384, 64, 128), Stage(256, 32, 64)
        self.halve_8, self.down_16 = conv(64, 64, 3, 2), Stage(192, 64, 128)
        self.halve_16, self.down_32 = conv(128, 128, 3, 2), Stage(384, 128, 256, deep=True)
        self.heads = nn.ModuleList(Head(width) for width in (64, 128, 256))

    def scales(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        at_8 = self.to_8(image)
        at_16 = self.to_16(at_8)
        at_32 = self.to_32(at_16)
        at_16 = self.up_16(torch.cat([doubled(at_32), at_16], 1))
        at_8 = self.up_8(torch.cat([doubled(at_16), at_8], 1))
        at_16 = self.down_16(torch.cat([self.halve_8(at_8), at_16], 1))
        return at_8, at_16, self.down_32(torch.cat([self.halve_16(at_16), at_32], 1))

    def forward(self, image: Tensor) -> Tensor:
        batch, _, height, width = map(int, image.shape)
        logits = torch.cat([head(x) for head, x in zip(self.heads, self.scales(image), strict=True)], 2)
        sides, classes = logits.split([4 * DISTANCE_BINS, CLASSES], 1)
        chances = sides.reshape(batch, 4, DISTANCE_BINS, -1).transpose(1, 2).softmax(1)
        bins = torch.arange(DISTANCE_BINS, dtype=torch.float32).reshape(1, -1, 1, 1)
        before, after = nn.functional.conv2d(chances, bins).reshape(batch, 4, -1).split(2, 1)
        centres, strides = cells(height, width)
        low, high = centres - before, centres + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * strides
        return torch.cat([boxes, classes.sigmoid()], 1)
