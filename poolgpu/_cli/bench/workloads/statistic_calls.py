"""The calls of the `statistics` group, each as poolgpu and its peers spell it."""

import functools
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu import functional as P
from poolgpu._cli.bench.workloads import statistic_references as references
from poolgpu._cli.bench.workloads.calls import Call, Filter, Function, not_in_torch, sliding


def disk_max(diameter: int) -> Call:
    """A dilation, against those of scipy and OpenCV."""
    steps = torch.arange(diameter) - diameter // 2
    disk = steps[:, None] ** 2 + steps**2 <= (diameter // 2) ** 2
    return Call(
        f"max 2d over a disk of {diameter}",
        lambda x: P.max_pool(x, None, 1, "same", footprint=disk),
        not_in_torch,
        lambda x: references.disk_max(x, disk),
        filter=Filter("max", 2, diameter, diameter // 2, footprint=disk),
    )


def deviation(kernel: int, with_two_averages: bool) -> Call:
    """The standard deviation, against the root of `mean(x * x) - mean(x) ** 2`."""
    mean = sliding("avg", 2, kernel, 1, kernel // 2, count_include_pad=False)

    def from_moments(pool: Function) -> Function:
        return lambda x: (pool(x * x) - pool(x) ** 2).clamp_min(0).sqrt()

    def running_mean(x: Tensor) -> Tensor:
        return _window_sum(x, kernel) / _window_sum(torch.ones_like(x), kernel)

    rivals = {"torch": {"avg_pool2d, an axis at a time": from_moments(mean.reference)}}
    if with_two_averages:
        rivals["two avg_pool2d"] = {"torch.nn.functional": from_moments(mean.theirs)}
    return Call(
        f"std 2d {kernel}/1/same",
        lambda x: P.std_pool(x, kernel, 1, "same", correction=0),
        not_in_torch,
        from_moments(running_mean),
        rivals=rivals,
    )


def logsumexp(kernel: int) -> Call:
    return Call(
        f"logsumexp 2d {kernel}/1/same",
        lambda x: P.logsumexp_pool(x, kernel, 1, "same"),
        not_in_torch,
        lambda x: _window_sum(x.exp(), kernel).log(),
    )


def soft(kernel: int) -> Call:
    return Call(
        f"soft 2d {kernel}/1/same",
        lambda x: P.soft_pool(x, kernel, 1, "same"),
        not_in_torch,
        lambda x: _window_sum(x * x.exp(), kernel) / _window_sum(x.exp(), kernel),
    )


def _window_sum(x: Tensor, kernel: int) -> Tensor:
    """Differences of running sums, which are exact enough in float64 and on small values."""
    for axis in (2, 3):
        totals = F.pad(x, [0, 0] * (3 - axis) + [kernel // 2 + 1, kernel // 2]).cumsum(axis)
        x = totals.narrow(axis, kernel, x.shape[axis]) - totals.narrow(axis, 0, x.shape[axis])
    return x


def median(kernel: int, rank: int = 2) -> Call:
    """Image libraries cannot leave out what is past the edge, so they agree only away from it."""
    radius = kernel // 2
    return Call(
        f"median {rank}d {kernel}/1/same",
        lambda x: P.median_pool(x, kernel, 1, "same"),
        not_in_torch,
        lambda x: references.quantile(x, None, 0.5, [(radius, radius)] * rank, interpolates=False),
        filter=Filter("median", rank, kernel, radius),
        agreed=(..., *[slice(radius, -radius)] * rank),
    )


def quartile(kernel: int) -> Call:
    """scipy picks a cell, and in a whole odd square the lower quartile falls on that same cell."""
    radius = kernel // 2
    return replace(
        median(kernel),
        text=f"quantile 2d {kernel}/1/same, q=0.25",
        ours=lambda x: P.quantile_pool(x, 0.25, kernel, 1, "same"),
        reference=lambda x: references.quantile(x, None, 0.25, [(radius, radius)] * 2, True),
        filter=Filter("quantile", 2, kernel, radius, q=0.25),
    )


def rolling_quantile(kernel: int, q: float) -> Call:
    return Call(
        f"masked quantile 1d {kernel}/1/causal, q={q}",
        lambda x, mask: P.quantile_pool(x, q, kernel, 1, "causal", mask=mask),
        not_in_torch,
        lambda x, mask: references.quantile(x, mask, q, [(kernel - 1, 0)], interpolates=True),
        filter=Filter("rolling quantile", 1, kernel, kernel // 2, q=q),
    )


def blur() -> Call:
    """3x3 with stride 2, against a depthwise convolution of the padded input."""
    taps = torch.tensor([0.25, 0.5, 0.25])

    def padded(x: Tensor) -> Tensor:
        return F.pad(x, [1] * 4, "reflect")

    @functools.cache  # So that no timed call waits for a copy to the device.
    def placed(weight: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
        return weight.to(device, dtype)

    def depthwise(x: Tensor, weight: Tensor, stride: int | tuple[int, int] = 2) -> Tensor:
        weights = placed(weight, x.device, x.dtype).repeat(x.shape[1], 1, 1, 1)
        return F.conv2d(x, weights, None, stride, groups=x.shape[1])

    def shifted(x: Tensor) -> Tensor:
        x = padded(x)
        for _ in range(2):
            x = (x[..., :-2:2] / 4 + x[..., 1:-1:2] / 2 + x[..., 2::2] / 4).mT
        return x

    square, column, row = taps.outer(taps), taps[:, None], taps[None]
    return Call(
        "blur 2d 3/2/1",
        P.blur_pool,
        lambda x: depthwise(padded(x), square),
        shifted,
        rewrites={
            "an axis at a time": lambda x: depthwise(
                depthwise(padded(x), column, (2, 1)), row, (1, 2)
            ),
            "through channels_last": lambda x: depthwise(
                padded(x.contiguous(memory_format=torch.channels_last)), square
            ).contiguous(),
        },
    )


def mode(kernel: int) -> Call:
    """The commonest label of each tile, against `unfold` and `mode`, or a count of votes."""

    def tiles(x: Tensor) -> Tensor:
        return x.unfold(2, kernel, kernel).unfold(3, kernel, kernel).flatten(-2)

    def voted(x: Tensor) -> Tensor:
        labels = tiles(x)
        votes = labels.new_zeros((*labels.shape[:-1], int(x.max()) + 1), dtype=torch.uint8)
        return votes.scatter_add_(-1, labels, votes.new_ones(()).expand(labels.shape)).argmax(-1)

    return Call(
        f"mode 2d {kernel}/{kernel}/0",
        lambda x: P.mode_pool(x, kernel),
        lambda x: tiles(x).mode().values,
        voted,
        rewrites={"scatter_add and argmax": voted},
    )
