"""A U-Net for segmentation, with padded convolutions and batch norm, from 32 channels up to 512."""
# mypy: disable-error-code="import-not-found", allow-subclassing-any

import torch
from torch import Tensor, nn

WIDTH, HALVINGS, CLASSES = 32, 4, 2


def two_convolutions(source: int, target: int) -> nn.Sequential:
    layers = []
    for channels in (source, target):
        layers += [nn.Conv2d(channels, target, 3, padding=1, bias=False), nn.BatchNorm2d(target), nn.ReLU()]
    return nn.Sequential(*layers)


class Level(nn.Module):
    """One resolution, with all the coarser ones inside it."""

    def __init__(self, source: int, width: int, halvings: int) -> None:
        super().__init__()
        self.encode = two_convolutions(source, width)
        inner = Level(width, 2 * width, halvings - 1) if halvings > 1 else two_convolutions(width, 2 * width)
        self.coarser = nn.Sequential(
            nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        )
        self.decode = two_convolutions(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.encode(x)
        return self.decode(torch.cat([skip, self.coarser(skip)], 1))


def unet() -> nn.Module:
    return nn.Sequential(Level(3, WIDTH, HALVINGS), nn.Conv2d(WIDTH, CLASSES, 1))
