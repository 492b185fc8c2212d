"""The benchmark's whole models, in plain torch, so that it needs no model library."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Model:
    """A network and its input."""

    group: ClassVar[str] = "models"
    name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    layout: torch.memory_format = torch.contiguous_format
    is_inner: bool = True
    """Whether it follows other layers, so that training needs its input's gradient."""
    takes_mask: bool = False
    is_compiled: bool = False
    """Whether the plain model, and each with poolgpu, runs under `torch.compile`."""

    @property
    def label(self) -> str:
        return f"{self.group}/{self.name}"

    def made(self) -> tuple[nn.Module, list[Tensor]]:
        """The network and its inputs, with the same random numbers on every call."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network, inputs = self.build(), [torch.randn(self.shape)]
            if self.takes_mask:
                inputs.append((torch.rand(self.shape) > 0.5).float())
        network.to(memory_format=self.layout)  # type: ignore[call-overload]
        return network, [x.contiguous(memory_format=self.layout) for x in inputs]


def _conv(
    inputs: int, outputs: int, kernel: int, stride: int = 1, act: type[nn.Module] = nn.ReLU
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act())


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            _conv(inputs, outputs, 3, stride), _conv(outputs, outputs, 3, act=nn.Identity)
        )
        self.shortcut = _conv(inputs, outputs, 1, 2, nn.Identity) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def _resnet18() -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    return nn.Sequential(
        _conv(3, 64, 7, 2),
        nn.MaxPool2d(3, 2, 1),
        *map(_Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )


class _Inception(nn.Module):
    """The first block of Inception v3. Its average is a function, which `convert` cannot reach."""

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [
                _conv(192, 64, 1),
                nn.Sequential(_conv(192, 48, 1), _conv(48, 64, 5)),
                nn.Sequential(_conv(192, 64, 1), _conv(64, 96, 3), _conv(96, 96, 3)),
            ]
        )
        self.pooled = _conv(192, 32, 1)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pooled(F.avg_pool2d(x, 3, 1, 1))
        return torch.cat([*(branch(x) for branch in self.branches), pooled], dim=1)


class _SqueezeExcite(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(64, 4, 1), nn.ReLU(), nn.Conv2d(4, 64, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x).sigmoid()


class _Spp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.narrow, self.mix = _conv(512, 256, 1, act=nn.SiLU), _conv(1024, 512, 1, act=nn.SiLU)
        self.pools = nn.ModuleList(nn.MaxPool2d(k, 1, k // 2) for k in (5, 9, 13))

    def forward(self, x: Tensor) -> Tensor:
        x = self.narrow(x)
        return self.mix(torch.cat([x, *(pool(x) for pool in self.pools)], dim=1))


class _StructureLoss(nn.Module):
    """PraNet's loss for each image. A functional average finds the edges, which weigh more."""

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        weight = 1 + 5 * (F.avg_pool2d(mask, 31, 1, 15) - mask).abs()

        def weighted(x: Tensor) -> Tensor:
            return (weight * x).sum((2, 3))

        entropy = F.binary_cross_entropy_with_logits(logits, mask, reduction="none")
        guess = logits.sigmoid()
        both, either = weighted(guess * mask), weighted(guess + mask)
        return weighted(entropy) / weight.sum((2, 3)) + 1 - (both + 1) / (either - both + 1)


def _variants(model: Model) -> Iterator[Model]:
    """In each layout, unless it has one channel, and each of those eager and compiled."""
    last = replace(model, name=f"{model.name}, channels_last", layout=torch.channels_last)
    for each in (model, last) if model.shape[1] > 1 else (model,):
        yield from (each, replace(each, name=f"{each.name}, compiled", is_compiled=True))


_PLAIN = (
    Model("ResNet-18", _resnet18, (16, 3, 224, 224), is_inner=False),
    Model("Inception block", _Inception, (16, 192, 35, 35)),
    Model("squeeze-excite block", _SqueezeExcite, (16, 64, 112, 112)),
    Model("SPP block", _Spp, (16, 512, 20, 20)),
    Model("structure loss", _StructureLoss, (16, 1, 352, 352), takes_mask=True),
)
MODELS = [variant for model in _PLAIN for variant in _variants(model)]
