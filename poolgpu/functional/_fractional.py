"""Fractional max pooling: windows of one size at pseudo-random starts."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.order import MAX
from poolgpu._core.reducer import FLOATS, ORDERED
from poolgpu._core.window import Axis, Window
from poolgpu._ops import autocast
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import (
    SEQUENCES,
    Ints,
    as_real,
    bad_type,
    bad_value,
    check_length,
    listed,
    per_axis,
)
from poolgpu.functional._bounds import Blame, check_window
from poolgpu.functional._operands import (
    batch_shape,
    check_device,
    check_dtype,
    device_beside,
    is_channels_last,
    shape_of,
)
from poolgpu.functional._public import public
from poolgpu.functional._reduce import Pooled


def _outs_of_ratio(ratio: Any, sizes: Sequence[int]) -> tuple[int, ...]:
    if ratio is None:
        raise bad_value("output_size", None, "give either output_size or output_ratio")
    ratio = listed(ratio)
    ratios = ratio if isinstance(ratio, SEQUENCES) else [ratio] * len(sizes)
    check_length("output_ratio", ratios, len(sizes))
    shares = [as_real("output_ratio", share) for share in ratios]
    if not all(0 <= share < math.inf for share in shares):
        raise bad_value("output_ratio", ratio, "must be finite and at least 0")
    return tuple(torch.sym_int(size * share) for size, share in zip(sizes, shares, strict=True))


def _window(
    x: Tensor, shape: Sequence[int], rank: int, kernel_size: Any, output_size: Any, ratio: Any
) -> Window:
    for name, value in (("kernel_size", kernel_size), ("output_size", output_size)):
        if isinstance(value, SEQUENCES):
            check_length(name, value, rank)
    sizes, kernels = shape[-rank:], per_axis("kernel_size", kernel_size, rank, 1)
    if output_size is None:
        source, outs = ("output_ratio", ratio), _outs_of_ratio(ratio, sizes)
    else:
        source, outs = ("output_size", output_size), per_axis("output_size", output_size, rank, 0)
    spare = 1 if rank == 3 else 0  # torch asks for one cell more in 3d.
    axes = tuple(Axis(sizes[i], outs[i], kernels[i]) for i in range(rank))
    for axis in axes:
        needed = axis.out + axis.kernel - 1 + spare
        if needed > axis.size:
            rule = (
                f"{axis.out} windows of kernel_size={kernel_size!r} need an axis of {needed} "
                f"cells, but one of the input {tuple(shape)} has {axis.size}"
            )
            raise bad_value(*source, rule)
    window = Window(axes, "listed", channels_last=is_channels_last(x, shape, rank))
    check_window("input", x, shape, window, Blame(("kernel_size", kernel_size), source))
    return window


def _samples(x: Tensor, planes: Sequence[int], rank: int, given: Any) -> Tensor:
    """One number for each plane and axis, drawn as torch draws them unless they are given."""
    batch, channels = planes[0] if len(planes) == 2 else 1, planes[-1]
    if given is None:
        dtype = x.dtype if x.is_floating_point() else torch.float32
        given = torch.rand(batch, channels, rank, dtype=dtype, device=device_beside(x))
    else:
        shape = shape_of("_random_samples", given)
        check_dtype("_random_samples", given, FLOATS)
        check_device("_random_samples", given, x)
        if given.dtype != x.dtype and x.is_floating_point() and not autocast.is_enabled(x):
            raise bad_type("_random_samples", given, f"must have the input's dtype, {x.dtype}")
        if len(shape) != 3 or shape[0] < batch or shape[1] != channels or shape[2] != rank:
            rule = f"must have the shape (batch, channels, axes) = {(batch, channels, rank)}"
            raise bad_value("_random_samples", given, rule)
    return given


def _starts(sample: Tensor, axis: Axis) -> Tensor:
    """Where each plane's windows start on `axis`, from its `sample` of shape (*planes, 1)."""
    last = axis.size - axis.kernel
    final = torch.full_like(sample, last, dtype=torch.int32)
    if axis.out <= 1:
        return final[..., : axis.out]
    step = last / (axis.out - 1)
    counts = torch.arange(axis.out - 1, dtype=sample.dtype, device=sample.device)
    # A sample outside [0, 1), or NaN, must still give starts that lie within the axis.
    sample = sample.nan_to_num(0.0).clamp(-(2**30), 2**30)
    starts = ((counts + sample) * step).long() - (sample * step).long()
    return torch.cat([starts.clamp(0, last).int(), final], -1)


def _pool(
    x: Tensor,
    rank: int,
    kernel_size: Any,
    output_size: Any,
    ratio: Any,
    return_indices: object,
    given: Any,
) -> Pooled:
    shape = batch_shape(x, rank)
    check_dtype("input", x, ORDERED)
    window = _window(x, shape, rank, kernel_size, output_size, ratio)
    drawn = _samples(x, shape[:-rank], rank, given)
    samples = (drawn[: shape[0]] if len(shape) == rank + 2 else drawn[0]).detach()
    # Half types cannot count the cells of a long axis.
    samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
    columns = (1, 0) if rank == 2 else (0, 1, 2)  # torch's order: (W, H), but (D, H, W).
    starts = [_starts(samples[..., columns[i], None], window.axes[i]) for i in range(rank)]
    return _reduce.order_statistic(
        x, window, MAX, None, return_indices, starts=torch.cat(starts, -1)
    )


@public
def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Pooled:
    """The largest cells of windows at pseudo-random steps over the last two axes.

    >>> import torch
    >>> x = torch.rand(1, 1, 9, 9)
    >>> fractional_max_pool2d(x, 2, output_size=6).shape
    torch.Size([1, 1, 6, 6])
    """
    return _pool(input, 2, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@public
def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Pooled:
    """The largest cells of windows at pseudo-random steps over the last three axes.

    >>> import torch
    >>> x = torch.rand(1, 1, 9, 9, 9)
    >>> fractional_max_pool3d(x, 2, output_size=6).shape
    torch.Size([1, 1, 6, 6, 6])
    """
    return _pool(input, 3, kernel_size, output_size, output_ratio, return_indices, _random_samples)


@public
def fractional_max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fractional_max_pool2d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.rand(1, 1, 9, 9)
    >>> values, indices = fractional_max_pool2d_with_indices(x, 2, output_size=6)
    >>> torch.equal(x.take(indices), values)
    True
    """
    return _pool(input, 2, kernel_size, output_size, output_ratio, True, _random_samples)


@public
def fractional_max_pool3d_with_indices(
    input: Tensor,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fractional_max_pool3d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.rand(1, 1, 9, 9, 9)
    >>> values, indices = fractional_max_pool3d_with_indices(x, 2, output_size=6)
    >>> torch.equal(x.take(indices), values)
    True
    """
    return _pool(input, 3, kernel_size, output_size, output_ratio, True, _random_samples)
