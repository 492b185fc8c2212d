"""Makes the windows of fractional pooling, which have one size and pseudo-random starts."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments.request import Again, Request
from poolgpu._checks import windows
from poolgpu._checks.limits import check_window
from poolgpu._checks.operands import batch_shape, check_dtype, device_beside, is_channels_last
from poolgpu._checks.values import listed
from poolgpu._dispatch import autocast, sharded
from poolgpu._export import fractional, guards
from poolgpu._export.windows import counted
from poolgpu._ops.fractional import Fractional, of_axis
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX, Numbering, OrderStatistic
from poolgpu._ops.reducer import ORDERED
from poolgpu._platform.recorders import TracedSize, exporting, is_symbolic, live
from poolgpu._platform.torch_private import is_tracing

_FINEST = 2**20
"""A ratio that is a multiple of `1 / _FINEST` can scale a size exactly, in integers."""


def _is_exact(ratio: float) -> bool:
    return (ratio * _FINEST) % 1 == 0


def _scaled(size: int, ratio: float) -> int:
    """`floor(size * ratio)`, where the product is a float64."""
    if type(size) is TracedSize:
        return TracedSize(fractional.scaled(size.tensor.reshape(1), ratio).reshape(()))
    if exporting() and _is_exact(ratio):  # ONNX would multiply in float32.
        return size * int(ratio * _FINEST) // _FINEST
    return torch.sym_int(size * ratio)


def _sample_shape(planes: Sequence[int], rank: int) -> list[int]:
    return [planes[0] if len(planes) == 2 else 1, planes[-1], rank]


def _drawn(x: Tensor, planes: Sequence[int], rank: int) -> Tensor:
    """One number for each plane and axis, drawn as torch draws them."""
    batch, channels, _ = _sample_shape(planes, rank)
    dtype = x.dtype if x.is_floating_point() else torch.float32
    return torch.rand(live(batch), live(channels), rank, dtype=dtype, device=device_beside(x))


def _samples(x: Tensor, planes: Sequence[int], rank: int, given: Tensor | None) -> Tensor:
    if given is None:
        given = _drawn(x, planes, rank)
    else:
        # Autocast is asked only where it matters, since torch 2.11 cannot compile the question.
        is_cast = isinstance(given, Tensor) and given.dtype != x.dtype and autocast.is_enabled(x)
        windows.check_samples(given, x, _sample_shape(planes, rank), is_cast)
    return fractional.of_planes(sharded.whole(given), x, rank)


def _rules(x: Tensor, window: Window, ratios: list[float], drawn: Tensor) -> Iterator[guards.Rule]:
    """What a recorded model checks at each size. It has no `ratios` if it has an `output_size`."""
    rank = len(window.axes)
    if is_tracing():
        for size, out, kernel, *_ in window.axes:
            is_short = live(windows.fractional_need(out, kernel, rank)) > live(size)
            yield is_short, "output_size: an axis of the input is too short for it"
        for own, size in zip(drawn.shape, [*x.shape[: x.dim() - rank], rank], strict=True):
            yield own != size, "_random_samples: must be (batch, channels, axes)"
        return
    for (size, out, *_), ratio in zip(window.axes, ratios, strict=False):
        if (is_symbolic(size) or is_dynamo_compiling()) and not _is_exact(ratio):
            # If this program goes on to ONNX, `out` is scaled in float32, and may then be another.
            is_other = fractional.scaled(counted(size, x), ratio) != counted(out, x)
            yield is_other, "output_ratio: ONNX rounds it. Give output_size"


def fractional_max(
    x: Tensor,
    rank: int,
    kernel_size: object,
    output_size: object,
    output_ratio: object,
    return_indices: object,
    random_samples: Tensor | None,
) -> Request:
    shape = batch_shape(x, rank)
    check_dtype("input", x, ORDERED)
    outs: Sequence[int]
    if output_size is None:
        source = "output_ratio", output_ratio
        ratios = windows.output_ratios(listed(output_ratio), rank)
        outs = [_scaled(shape[i - rank], ratios[i]) for i in range(rank)]
    else:
        source, ratios = ("output_size", output_size), []
        outs = windows.fractional_ints(*source, rank, 0)
    axes = tuple(windows.fractional_axes(shape, kernel_size, outs, *source))
    window = Window(axes, "listed", channels_last=is_channels_last(x, shape, rank))
    check_window(("input", x), shape[:-rank], window, ("kernel_size", kernel_size), source)
    planes, numbering = shape[:-rank], Numbering() if return_indices else None
    drawn = _samples(x, planes, rank, random_samples)
    op = Fractional(window, numbering, is_drawn=random_samples is None)
    if exporting():
        live_axes = [Axis(live(axis.size), live(axis.out), live(axis.kernel)) for axis in axes]
        starts = [fractional.starts(of_axis(drawn, i, rank), live_axes[i]) for i in range(rank)]
        request = Request(OrderStatistic(window, MAX, numbering), (x, None, torch.cat(starts, -1)))
        return request.then(lambda y: guards.enforced(y, _rules(x, window, ratios, drawn)))
    if random_samples is not None and random_samples.dtype != x.dtype:  # Autocast allowed it.
        return Request(op, (x, drawn))

    def arrange(x: Tensor, given: Tensor | None) -> tuple[Tensor, Tensor]:
        given = _drawn(x, planes, rank) if given is None else given
        if given.shape[:2] != x.shape[:-rank] or given.requires_grad:
            return x, fractional.of_planes(given, x, rank)
        return x, given if given.itemsize > 2 else given.float()

    is_as_given = random_samples is not None and random_samples.shape == drawn.shape
    again = Again(x, random_samples, arrange, op if is_as_given and x.is_floating_point() else None)
    return Request(op, (x, drawn), again=again)
