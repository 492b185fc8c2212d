"""The calls on windows that torch has no function for: the groups `beyond` and `statistics`."""

from dataclasses import replace
from functools import cache, partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu import functional as P
from poolgpu._cli.bench.workloads import by_hand, references
from poolgpu._cli.bench.workloads.calls import Call, Filter, Function, sliding


def _windows(x: Tensor, kernel: int, stride: int) -> Tensor:
    """The cells of each square window, along a new last axis."""
    return x.unfold(2, kernel, stride).unfold(3, kernel, stride).flatten(-2)


def _average(kernel: int, **options: int) -> Call:
    """The average that keeps an image's size, from which several statistics can be made."""
    return sliding("avg", 2, kernel, 1, kernel // 2, **options)


def _same(op: str, rank: int, kernel: int, reference: Function, **options: int) -> Call:
    """poolgpu's statistic `op` at stride 1, with `"same"` padding."""
    pool, text = getattr(P, f"{op}_pool"), f"{op} {rank}d {kernel}/1/same"
    return Call(text, lambda x: pool(x, kernel, 1, "same", **options), reference)


def erosion(kernel: int) -> Call:
    """Min pooling of a bool mask, which torch can only max pool, and only as floats."""
    padding = kernel // 2
    largest = sliding("max", 2, kernel, 1, padding).reference

    def shifted(x: Tensor) -> Tensor:
        x = F.pad(x, [padding] * 4, value=True)
        for axis in (2, 3):
            x = reduce(Tensor.logical_and, x.unfold(axis, kernel, 1).unbind(-1))
        return x

    return Call(
        f"min 2d {kernel}/1/{padding}",
        lambda x: P.min_pool2d(x, kernel, 1, padding),
        reference=lambda x: -largest(-x.double()),
        theirs=lambda x: -F.max_pool2d(-x.float(), kernel, 1, padding),
        rewrites={
            "max_pool2d, an axis at a time": lambda x: -largest(-x.float()),
            "logical_and of shifted slices": shifted,
        },
        filter=Filter("min", 2, kernel, padding),
    )


def unpadded_median(kernel: int) -> Call:
    def unfolded(x: Tensor) -> Tensor:
        return _windows(x, kernel, 1).median(-1).values

    return Call(
        f"median 2d {kernel}/1/0",
        lambda x: P.median_pool2d(x, kernel, 1),
        reference=unfolded,
        theirs=unfolded,
        rewrites={"kthvalue": lambda x: _windows(x, kernel, 1).kthvalue(kernel**2 // 2 + 1).values},
        filter=Filter("median", 2, kernel, 0),
    )


def masked_average(kernel: int, keyword: str = "mask") -> Call:
    """The mean of the cells under a mask or a weight, against two averages and a division."""
    padding, mean = kernel // 2, _average(kernel)

    def quotient(pool: Function) -> Function:
        return lambda x, mask: pool(x * mask) / pool(mask.to(x.dtype))

    def unfolded_sum(x: Tensor) -> Tensor:
        return F.pad(x, [padding] * 4).unfold(2, kernel, 1).sum(-1).unfold(3, kernel, 1).sum(-1)

    two_averages = quotient(lambda x: F.avg_pool2d(x, kernel, 1, padding))
    peers = {"two avg_pool2d": {"torch.nn.functional": two_averages}}
    return Call(
        f"{keyword}ed {mean.text}",
        lambda x, mask: P.avg_pool2d(x, kernel, 1, padding, **{keyword: mask}),
        reference=quotient(mean.reference),
        theirs=two_averages,
        rewrites={
            "avg_pool2d, an axis at a time": quotient(mean.reference),
            "unfold and sum, an axis at a time": quotient(unfolded_sum),
        },
        other_peers=peers if keyword == "weight" else {},
    )


def same_max() -> Call:
    """Max 3/2 with `"same"` padding on even sides, against `pad` and `max_pool2d`."""

    def padded(x: Tensor) -> Tensor:
        return F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 3, 2)

    return Call(
        "max 2d 3/2/same",
        lambda x: P.max_pool2d(x, 3, 2, "same"),
        reference=padded,
        theirs=padded,
        rewrites={"ceil_mode": lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True)},
    )


def disk_max(diameter: int) -> Call:
    """A dilation, against those of scipy and OpenCV, or a row of the disk at a time."""
    steps = torch.arange(diameter) - diameter // 2
    disk = steps[:, None] ** 2 + steps**2 <= (diameter // 2) ** 2
    widths = disk.sum(1).tolist()
    return Call(
        f"max 2d over a disk of {diameter}",
        lambda x: P.max_pool(x, None, 1, "same", footprint=disk),
        reference=lambda x: references.disk_max(x, widths),
        by_hand={"max_pool2d, a row at a time": lambda x: by_hand.disk_max(x, widths)},
        filter=Filter("max", 2, diameter, diameter // 2, footprint=disk),
    )


def deviation(kernel: int, with_two_averages: bool = True) -> Call:
    """The standard deviation, against the root of `mean(x * x) - mean(x) ** 2`."""
    mean = _average(kernel, count_include_pad=False)

    def from_moments(pool: Function) -> Function:
        return lambda x: (pool(x * x) - pool(x) ** 2).clamp_min(0).sqrt()

    peers = {"torch": {"avg_pool2d, an axis at a time": from_moments(mean.reference)}}
    if with_two_averages and mean.theirs:
        peers["two avg_pool2d"] = {"torch.nn.functional": from_moments(mean.theirs)}
    call = _same("std", 2, kernel, from_moments(mean.reference), correction=0)
    return replace(call, other_peers=peers)


def _from_averages(op: str, kernel: int, formula: Function) -> Call:
    """A statistic that is `formula(mean, x)`, where `mean` averages each window."""
    by_axis = partial(formula, _average(kernel).reference)
    at_once = partial(formula, lambda x: F.avg_pool2d(x, kernel, 1, kernel // 2))
    ways: dict[str, Function] = {"avg_pool2d": at_once, "avg_pool2d, an axis at a time": by_axis}
    return replace(_same(op, 2, kernel, by_axis), by_hand=ways)


def logsumexp(kernel: int) -> Call:
    return _from_averages("logsumexp", kernel, lambda mean, x: (kernel**2 * mean(x.exp())).log())


def soft(kernel: int) -> Call:
    return _from_averages("soft", kernel, lambda mean, x: mean(x * (e := x.exp())) / mean(e))


def median(kernel: int, rank: int = 2) -> Call:
    """Image libraries cannot leave out what is past the edge, so they agree only away from it."""
    radius = kernel // 2
    padding = [(radius, radius)] * rank
    reference = partial(references.quantile, q=0.5, padding=padding, lower=True)
    return replace(
        _same("median", rank, kernel, reference),
        by_hand=by_hand.median(padding),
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
        reference=lambda x: references.quantile(x, 0.25, [(radius, radius)] * 2),
        by_hand=by_hand.quantile(0.25, [(radius, radius)] * 2),
        filter=Filter("quantile", 2, kernel, radius, q=0.25),
    )


def rolling_quantile(kernel: int, q: float) -> Call:
    return Call(
        f"masked quantile 1d {kernel}/1/causal, q={q}",
        lambda x, mask: P.quantile_pool(x, q, kernel, 1, "causal", mask=mask),
        reference=lambda x, mask: references.quantile(x, q, [(kernel - 1, 0)], mask),
        by_hand=by_hand.quantile(q, [(kernel - 1, 0)]),
        filter=Filter("rolling quantile", 1, kernel, kernel // 2, q=q),
    )


def blur() -> Call:
    """3x3 with stride 2, against a depthwise convolution of the padded input."""
    taps = torch.tensor([0.25, 0.5, 0.25])
    square, column, row = taps.outer(taps), taps[:, None], taps[None]
    placed = cache(Tensor.to)  # So that no timed call waits for a copy to the device.

    def depthwise(x: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        weights = placed(weight, x.device, x.dtype).repeat(x.shape[1], 1, 1, 1)
        return F.conv2d(x, weights, None, stride, groups=x.shape[1])

    def in_one_pass(x: Tensor) -> Tensor:
        return depthwise(F.pad(x, [1] * 4, "reflect"), square, (2, 2))

    def by_axis(x: Tensor) -> Tensor:
        return depthwise(depthwise(F.pad(x, [1] * 4, "reflect"), column, (2, 1)), row, (1, 2))

    def channels_last(x: Tensor) -> Tensor:
        return in_one_pass(x.contiguous(memory_format=torch.channels_last)).contiguous()

    return Call(
        "blur 2d 3/2/1",
        P.blur_pool,
        reference=in_one_pass,
        theirs=in_one_pass,
        rewrites={"an axis at a time": by_axis, "through channels_last": channels_last},
    )


def mode(kernel: int) -> Call:
    """The commonest label of each tile, against `unfold` and `mode`, or a count of votes."""

    def voted(x: Tensor) -> Tensor:
        labels = _windows(x, kernel, kernel)
        votes = labels.new_zeros((*labels.shape[:-1], int(x.max()) + 1), dtype=torch.uint8)
        return votes.scatter_add_(-1, labels, votes.new_ones(()).expand(labels.shape)).argmax(-1)

    return Call(
        f"mode 2d {kernel}/{kernel}/0",
        lambda x: P.mode_pool(x, kernel),
        reference=voted,
        theirs=lambda x: _windows(x, kernel, kernel).mode().values,
        rewrites={"scatter_add and argmax": voted},
    )
