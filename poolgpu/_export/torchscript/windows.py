"""Places the windows of a script's call."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._checks import limits, operands, values, windows
from poolgpu._checks.axes import global_dims, sliding_dims
from poolgpu._checks.operands import last_dims
from poolgpu._checks.padding import as_mode, sizing_of
from poolgpu._checks.values import as_int, entries, is_given, per_axis
from poolgpu._export import fractional, rules
from poolgpu._export.torchscript.arguments import as_value, opaque
from poolgpu._export.windows import Windows
from poolgpu._ops import reducer
from poolgpu._ops.fractional import of_axis
from poolgpu._ops.geometry import window
from poolgpu._ops.geometry.window import whole_axis
from poolgpu._platform.recorders import beside


class Placed(NamedTuple):
    """The input and the mask with the pooled axes last, and the windows over those."""

    x: Tensor
    w: Windows
    mask: Tensor | None
    order: list[int]
    """The input's axes, as `x` has them."""


def enforce(is_broken: Tensor, rule: str) -> None:
    """Checks one of `rules.py` at once. Unlike a recorded model, a script can raise an error."""
    if not is_broken.is_meta and bool(is_broken.any()):
        raise RuntimeError(rule)


def given_or(value: Any, default: Any) -> Any:
    return value if is_given(value) else default


def either(first: Any, second: Any) -> Any:
    if is_given(first) and is_given(second):
        raise RuntimeError("two spellings of one argument were given; give only one")
    return given_or(first, second)


def _placed(x: Tensor, w: Windows, mask: Tensor | None, dims: list[int], output: str) -> Placed:
    """`output` names the argument that sets the output's size."""
    operands.check_filled("input", x, [a.size for a in w.axes])
    operands.check_mask(mask, x)
    order = list(range(x.dim()))
    for each in dims:  # TorchScript has no `if` in a comprehension.
        order.remove(each)
    planes, has_mode = [x.size(each) for each in order], w.mode != ""
    limits.check_axes(("input", x), planes, w.axes, has_mode, ("kernel_size", x), (output, x))
    order += dims
    if mask is not None:
        if mask.is_floating_point():
            enforce(*rules.of_mask(mask))
        mask = mask.to(torch.bool).reshape([1] * (x.dim() - mask.dim()) + list(mask.shape))
        mask = mask.permute(order)
    return Placed(x if order == list(range(x.dim())) else x.permute(order), w, mask, order)


def check_bare_average(x: Tensor, rank: int, most_outs: int) -> None:
    """Refuses what only torch's adaptive average takes, in one branch, which ONNX export drops."""
    is_real, room = int(not x.is_complex()), (1 << 30) - most_outs
    if min([x.dim() - rank, x.size(-1), x.size(-rank), is_real, room]) < 1:
        rule = "must be real, with channels and pooled axes that are not empty"
        raise RuntimeError(f"input: {rule}, and output_size must be below 2**30")


def _one_window(x: Tensor, dims: list[int], mask: Tensor | None) -> Placed:
    axes = [whole_axis(x.size(each)) for each in dims]
    return _placed(x, Windows(axes, "global", "", None, None), mask, dims, "input")


def whole(x: Tensor, dim: Any, mask: Tensor | None, is_ordered: bool) -> Placed:
    """For the global functions. The order of the axes counts only if it `is_ordered`."""
    dims = global_dims(x, dim)
    return _one_window(x, dims if is_ordered else sorted(dims), mask)


def given_sizes(kernel: Any, stride: Any, padding: Any, dilation: Any) -> values.GivenSizes:
    steps = ("kernel_size", opaque(kernel)), ("stride", opaque(stride))
    return *steps, ("padding", opaque(padding)), ("dilation", opaque(dilation))


def _is_only(name: str, value: Any, default: int) -> bool:
    if isinstance(value, str | Tensor):
        return False
    return all([as_int(name, each) == default for each in entries(value)])  # noqa: C419


def sliding(
    x: Tensor,
    rank: int,
    is_furnace: bool,
    given: values.GivenSizes,
    dim: Any,
    ceil_mode: bool,
    padding_mode: str | None,
    padding_value: Any,
    exact_fit: bool,
    footprint: Tensor | None,
    mask: Tensor | None,
) -> Placed:
    """A `rank` of 0 leaves the pooled axes to the other arguments."""
    (_, kernel), (_, stride), (_, padding), (_, dilation) = given
    if rank > 0:
        operands.batch_shape(x, rank)
        dims = last_dims(x, rank)
    elif footprint is None:
        dims = sliding_dims(x, dim, "kernel_size", kernel)
    else:
        dims = sliding_dims(x, dim, "footprint.shape", footprint.shape)
    mode = as_mode(padding_mode, padding_value)
    value = as_value("padding_value", padding_value, x) if mode == "constant" else None
    if footprint is not None and (rank == 0 or is_furnace):
        kernel = given_or(kernel, footprint.shape)
    if rank == 0 and not is_furnace and not is_given(kernel):
        is_plain = _is_only("dilation", dilation, 1) and _is_only("padding", padding, 0)
        if is_given(stride) or not is_plain:
            raise RuntimeError("stride, padding and dilation need a kernel_size or a footprint")
        return _one_window(x, dims, mask)
    given, sizing = given_sizes(kernel, stride, padding, dilation), sizing_of(padding, ceil_mode)
    axes = windows.sliding_axes(x.shape, dims, given, None, sizing, mode != "", exact_fit)
    if footprint is not None:
        operands.check_dtype("footprint", footprint, reducer.ORDERED)
        windows.check_footprint(footprint, operands.shape_of("footprint", footprint), axes)
        for rule in rules.of_footprint(footprint):
            enforce(*rule)
        footprint = beside(footprint.to(torch.bool), x)
    w = Windows(axes, "ceil" if sizing == "ceil" else "floor", mode, value, None, footprint)
    return _placed(x, w, mask, dims, "padding")


def blur(
    x: Tensor, kernel: Any, stride: Any, padding: Any, dim: Any, padding_mode: str | None
) -> Placed:
    dims, mode = sliding_dims(x, dim, "kernel_size", kernel), as_mode(padding_mode, 0)
    mode = "" if mode == "constant" else mode  # Plain padding adds nothing, just as zeros do.
    kernels = per_axis("kernel_size", kernel, len(dims), 1)
    strides = values.strides_or_kernel("stride", stride, kernels)
    halves = [(kernels[i] + strides[i] - 2) // 2 for i in range(len(dims))]
    pairs = None if is_given(padding) else [(half, half) for half in halves]
    given = given_sizes(kernel, stride, padding, 1)
    axes = windows.sliding_axes(
        x.shape, dims, given, pairs, sizing_of(padding, False), mode != "", False
    )
    at = _placed(x, Windows(axes, "floor", mode, None, None), None, dims, "padding")
    if max(kernels) > window.MAX_BINOMIAL:
        limits.check_long_blur(kernel, x.numel(), axes)
    return at


def adaptive(
    x: Tensor, rank: int, output_size: Any, mask: Tensor | None, is_average: bool
) -> Placed:
    w = Windows(windows.adaptive_axes(x, rank, output_size, is_average), "adaptive", "", None, None)
    return _placed(x, w, mask, last_dims(x, rank), "output_size")


def fractional_max(
    x: Tensor, rank: int, kernel: Any, output_size: Any, output_ratio: Any, samples: Tensor | None
) -> Placed:
    shape, name = operands.batch_shape(x, rank), "output_size"
    if is_given(output_size):
        outs = windows.fractional_ints(name, output_size, rank, 0)
    else:
        name, ratios = "output_ratio", windows.output_ratios(output_ratio, rank)
        outs = [int(min(shape[i - rank] * ratios[i], 2.0**62)) for i in range(rank)]
    axes = windows.fractional_axes(shape, kernel, outs, name, None)

    wanted = [shape[0] if x.dim() == rank + 2 else 1, shape[-rank - 1], rank]
    if samples is None:
        dtype = x.dtype if x.is_floating_point() else torch.float32
        samples = torch.rand(wanted, dtype=dtype, device=x.device)
    is_autocast = torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled()
    windows.check_samples(samples, x, wanted, is_autocast)
    drawn = fractional.of_planes(samples, x, rank)
    starts = [fractional.starts(of_axis(drawn, i, rank), axes[i]) for i in range(rank)]
    w = Windows(axes, "listed", "", None, torch.cat(starts, -1))
    return _placed(x, w, None, last_dims(x, rank), name)
