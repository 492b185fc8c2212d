"""Trains three kinds of network twice, with torch's pooling and after `poolgpu.convert`.

    python examples/convert_networks.py

Both runs reach the same losses and weights. The data is made up, so nothing is downloaded.
"""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import poolgpu

CLASSES = 3


def block(inputs: int, outputs: int, kernel: int = 3) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class ResNet(nn.Module):
    """A classifier with a max-pooled stem, an average-pooled shortcut and a global average."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(block(3, 8), nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(block(8, 16), nn.Conv2d(16, 16, 3, 2, 1))
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True, count_include_pad=False), nn.Conv2d(8, 16, 1)
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images)
        return self.head(F.silu(self.body(x) + self.shortcut(x)))

    @staticmethod
    def targets(labels: Tensor) -> Tensor:
        return labels.amax((1, 2))


class YoloSpp(nn.Module):
    """Scores each cell of a grid, from max pools of three sizes side by side."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(block(3, 8), nn.MaxPool2d(2), block(8, 8))
        self.pyramid = nn.ModuleList(nn.MaxPool2d(k, 1, k // 2) for k in (5, 9, 13))
        self.head = nn.Sequential(block(32, 16, kernel=1), nn.Conv2d(16, CLASSES, 1))

    def forward(self, images: Tensor) -> Tensor:
        x = self.backbone(images)
        return self.head(torch.cat([x, *(pool(x) for pool in self.pyramid)], dim=1))

    @staticmethod
    def targets(labels: Tensor) -> Tensor:
        return labels[:, ::2, ::2]


class SegNet(nn.Module):
    """Labels each pixel. The decoder puts values back where the encoder found its maxima."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList([block(3, 8), block(8, 16)])
        self.decoder = nn.ModuleList([block(16, 8), nn.Conv2d(8, CLASSES, 3, padding=1)])
        self.pool = nn.MaxPool2d(2, return_indices=True)
        self.unpool = nn.MaxUnpool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        places = []
        for layer in self.encoder:
            size = x.shape[2:]
            x, indices = self.pool(layer(x))
            places.append((indices, size))
        for layer in self.decoder:
            indices, size = places.pop()
            x = layer(self.unpool(x, indices, output_size=size))
        return x

    @staticmethod
    def targets(labels: Tensor) -> Tensor:
        return labels


NETWORKS = (ResNet, YoloSpp, SegNet)


def scenes(count: int = 8, side: int = 34) -> tuple[Tensor, Tensor]:
    """Noisy images that each hold one green or blue square, and the class of every pixel."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.zeros(count, side, side, dtype=torch.int64)
    corners = torch.randint(side // 2, (count, 2), generator=generator)
    for i, (top, left) in enumerate(corners.tolist()):
        labels[i, top : top + side // 2, left : left + side // 2] = 1 + i % 2
    colours = F.one_hot(labels, CLASSES).permute(0, 3, 1, 2).contiguous()
    return colours + torch.randn(colours.shape, generator=generator), labels


def train(model: nn.Module, targets: Callable[[Tensor], Tensor], steps: int = 10) -> list[float]:
    """Trains `model` in place, and returns each step's loss."""
    images, labels = scenes()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), targets(labels))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    torch.manual_seed(0)
    for network in NETWORKS:
        plain = network()
        converted = poolgpu.convert(copy.deepcopy(plain))  # The only line that changes.
        print(network.__name__)
        for name, model in (("torch", plain), ("poolgpu", converted)):
            losses = train(model, network.targets)
            print(f"  {name:8} loss {losses[0]:.6f} -> {losses[-1]:.6f}")
        pairs = zip(plain.parameters(), converted.parameters(), strict=True)
        print(f"  weights differ by at most {max((a - b).abs().max() for a, b in pairs):.1e}")


if __name__ == "__main__":
    main()
