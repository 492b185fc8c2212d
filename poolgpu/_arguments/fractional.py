"""Makes the windows of fractional pooling, which have one size and pseudo-random starts."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments import reducers
from poolgpu._arguments.request import Request, Windowed
from poolgpu._checks.limits import Blame, check_window
from poolgpu._checks.operands import (
    batch_shape,
    check_device,
    check_dtype,
    device_beside,
    is_channels_last,
    shape_of,
)
from poolgpu._checks.values import (
    SEQUENCES,
    as_real,
    bad_type,
    bad_value,
    check_length,
    listed,
    per_axis,
)
from poolgpu._dispatch import autocast, sharded
from poolgpu._export import fractional, guards
from poolgpu._export.windows import counted
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX
from poolgpu._ops.reducer import FLOATS, ORDERED
from poolgpu._platform.recorders import TracedSize, exporting, is_symbolic, live
from poolgpu._platform.torch_private import is_tracing

_FINEST = 2**20
"""A ratio that is a multiple of `1 / _FINEST` can scale a size exactly, in integers."""


def _fractions(ratio: object, rank: int) -> list[float]:
    if ratio is None:
        raise bad_value("output_size", None, "give either output_size or output_ratio")
    ratio = listed(ratio)
    ratios = ratio if isinstance(ratio, SEQUENCES) else [ratio] * rank
    check_length("output_ratio", ratios, rank)
    fractions = [as_real("output_ratio", each) for each in ratios]
    if not all(0 <= each < math.inf for each in fractions):
        raise bad_value("output_ratio", ratio, "must be finite and at least 0")
    return fractions


def _is_exact(ratio: float) -> bool:
    return (ratio * _FINEST) % 1 == 0


def _scaled(size: int, ratio: float) -> int:
    """`floor(size * ratio)`, where the product is a float64."""
    if type(size) is TracedSize:
        return TracedSize(fractional.scaled(size.tensor.reshape(1), ratio).reshape(()))
    if exporting() and _is_exact(ratio):  # ONNX would multiply in float32.
        return size * int(ratio * _FINEST) // _FINEST
    return torch.sym_int(size * ratio)


def _window(
    x: Tensor,
    shape: Sequence[int],
    rank: int,
    kernel_size: object,
    output_size: object,
    ratio: object,
) -> Window:
    for name, value in (("kernel_size", kernel_size), ("output_size", output_size)):
        if isinstance(value, SEQUENCES):
            check_length(name, value, rank)
    sizes, kernels = shape[-rank:], per_axis("kernel_size", kernel_size, rank, 1)
    if output_size is None:
        source, fractions = ("output_ratio", ratio), _fractions(ratio, rank)
        outs = tuple([_scaled(sizes[i], fractions[i]) for i in range(rank)])
    else:
        source, outs = ("output_size", output_size), per_axis("output_size", output_size, rank, 0)
    axes = tuple(Axis(sizes[i], outs[i], kernels[i]) for i in range(rank))
    for axis in axes:
        needed = fractional.needed(axis.out, axis.kernel, rank)
        if needed > axis.size:
            rule = (
                f"{axis.out} windows of kernel_size={kernel_size!r} need an axis of {needed} "
                f"cells, but one of the input {tuple(shape)} has {axis.size}"
            )
            raise bad_value(*source, rule)
    window = Window(axes, "listed", channels_last=is_channels_last(x, shape, rank))
    check_window("input", x, shape, window, Blame(("kernel_size", kernel_size), source))
    return window


def _samples(x: Tensor, planes: Sequence[int], rank: int, given: Tensor | None) -> Tensor:
    """One number for each plane and axis, drawn as torch draws them unless they are given."""
    batch, channels = planes[0] if len(planes) == 2 else 1, planes[-1]
    if given is None:
        dtype = x.dtype if x.is_floating_point() else torch.float32
        given = torch.rand(live(batch), live(channels), rank, dtype=dtype, device=device_beside(x))
    else:
        shape = shape_of("_random_samples", given)
        check_dtype("_random_samples", given, FLOATS)
        check_device("_random_samples", given, x)
        if given.dtype != x.dtype and x.is_floating_point() and not autocast.is_enabled(x):
            raise bad_type("_random_samples", given, f"must have the input's dtype, {x.dtype}")
        if len(shape) != 3 or shape[0] < batch or shape[1] != channels or shape[2] != rank:
            rule = f"must have the shape (batch, channels, axes) = {(batch, channels, rank)}"
            raise bad_value("_random_samples", given, rule)
    return sharded.whole(given)


def _starts(sample: Tensor, axis: Axis) -> Tensor:
    """Where each plane's windows start on `axis`, from its `sample` of shape (*planes, 1)."""
    if exporting():
        return fractional.starts(sample, Axis(live(axis.size), live(axis.out), live(axis.kernel)))
    last = axis.size - axis.kernel
    final = torch.full_like(sample, last, dtype=torch.int32)
    if axis.out <= 1:
        return final[..., : axis.out]
    counts = torch.arange(axis.out - 1, dtype=sample.dtype, device=sample.device)
    step: Any = last / (axis.out - 1)
    starts = fractional.offsets(sample, counts, step)
    return torch.cat([starts.clamp(0, last).int(), final], -1)


def _recorded_rules(x: Tensor, window: Window, ratio: object, samples: Tensor) -> list[guards.Rule]:
    """What a recorded model checks at each size. `ratio` is None if the call does not use it."""
    rank, rules = len(window.axes), []
    fractions = _fractions(1 if ratio is None else ratio, rank)
    for i, (size, out, kernel, *_) in enumerate(window.axes):
        if is_tracing():
            is_short = live(fractional.needed(out, kernel, rank)) > live(size)
            rules.append((is_short, "output_size: an axis of the input is too short for it"))
        elif (is_symbolic(size) or is_dynamo_compiling()) and not _is_exact(fractions[i]):
            # If this program goes on to ONNX, `out` is scaled in float32, and may then be another.
            is_other = fractional.scaled(counted(size, x), fractions[i]) != counted(out, x)
            rules.append((is_other, "output_ratio: ONNX rounds it. Give output_size"))
    if is_tracing():
        planes = x.shape[: x.dim() - rank]
        for own, size in zip(samples.shape, [*planes, rank], strict=True):
            rules.append((own != size, "_random_samples: must be (batch, channels, axes)"))
    return rules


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
    window = _window(x, shape, rank, kernel_size, output_size, output_ratio)
    drawn = _samples(x, shape[:-rank], rank, random_samples)
    samples = (drawn[: live(shape[0])] if len(shape) == rank + 2 else drawn[0]).detach()
    # In a half type, the positions along a long axis would be rounded.
    samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
    columns = fractional.columns(rank)
    starts = [_starts(samples[..., columns[i], None], window.axes[i]) for i in range(rank)]
    request = reducers.order_statistic(
        Windowed(x, window), MAX, return_indices, starts=torch.cat(starts, -1)
    )
    if not exporting():
        return request
    ratio = output_ratio if output_size is None else None
    return request.then(lambda y: guards.enforced(y, _recorded_rules(x, window, ratio, samples)))
