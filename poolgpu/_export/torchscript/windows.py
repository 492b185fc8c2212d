"""Places the windows of a script's call."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._checks import limits, operands, values
from poolgpu._checks.padding import as_mode, sizing_of
from poolgpu._checks.values import as_int, entries, is_given, is_sequence, per_axis, refuse
from poolgpu._checks.windows import check_footprint, sliding_axes
from poolgpu._export import fractional, rules
from poolgpu._export.torchscript.arguments import as_value, opaque
from poolgpu._export.windows import Windows
from poolgpu._ops import reducer
from poolgpu._ops.geometry.window import Axis, adaptive_axis, whole_axis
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
    limits.check_axis_count("input", x, len(dims))
    operands.check_filled("input", x, [a.size for a in w.axes], "a pooled axis cannot be empty")
    operands.check_mask(mask, x)
    order = list(range(x.dim()))
    for each in dims:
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


def _last(x: Tensor, rank: int) -> list[int]:
    if rank < 1 or rank > x.dim():
        refuse("input", x, f"has too few dimensions, {x.dim()}, or none to pool")
    return list(range(x.dim() - rank, x.dim()))


def _named(x: Tensor, dim: Any) -> list[int]:
    dims: list[int] = []
    given = [as_int("dim", each) for each in entries(dim)]
    for each in given:
        if -x.dim() <= each and each < x.dim() and each % x.dim() not in dims:
            dims.append(each % x.dim())
    if len(dims) == 0 or len(dims) != len(given):
        refuse("dim", dim, "expected one or more axes of the input, each once")
    return dims


def check_bare_average(x: Tensor, rank: int, most_outs: int) -> None:
    """Refuses what only torch's adaptive average takes, in one branch, which ONNX export drops."""
    is_real, room = int(not x.is_complex()), (1 << 30) - most_outs
    if min([x.dim() - rank, x.size(-1), x.size(-rank), is_real, room]) < 1:
        rule = "must be real, with channels and pooled axes that are not empty"
        raise RuntimeError(f"input: {rule}, and output_size must be below 2**30")


def _pooled_dims(
    x: Tensor, rank: int, dim: Any, kernel: Any, footprint: Tensor | None
) -> list[int]:
    """A `rank` of 0 leaves them to the other arguments."""
    if rank > 0:
        operands.batch_shape(x, rank)
    elif is_given(dim):
        return _named(x, dim)
    elif footprint is not None:
        rank = footprint.dim()
    elif is_sequence(kernel):
        rank = len(entries(kernel))
    else:
        rank = 1 if x.dim() == 1 else x.dim() - 2
    return _last(x, rank)


def _one_window(x: Tensor, dims: list[int], mask: Tensor | None) -> Placed:
    axes = [whole_axis(x.size(each)) for each in dims]
    return _placed(x, Windows(axes, "global", "", None, None), mask, dims, "input")


def whole(x: Tensor, dim: Any, mask: Tensor | None, is_ordered: bool) -> Placed:
    """For the global functions. The order of the axes counts only if it `is_ordered`."""
    dims = _named(x, dim) if is_given(dim) else _last(x, x.dim() - 2)
    return _one_window(x, dims if is_ordered else sorted(dims), mask)


def _given(kernel: Any, stride: Any, padding: Any, dilation: Any) -> values.GivenSizes:
    steps = ("kernel_size", opaque(kernel)), ("stride", opaque(stride))
    return *steps, ("padding", opaque(padding)), ("dilation", opaque(dilation))


def _is_only(name: str, value: Any, default: int) -> bool:
    if isinstance(value, str | Tensor):
        return False
    return all([as_int(name, each) == default for each in entries(value)])  # noqa: C419


def sliding(
    x: Tensor,
    rank: int,
    is_furnaces: bool,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    dim: Any,
    ceil_mode: bool,
    padding_mode: str | None,
    padding_value: Any,
    exact_fit: bool,
    footprint: Tensor | None,
    mask: Tensor | None,
) -> Placed:
    dims, mode = _pooled_dims(x, rank, dim, kernel, footprint), as_mode(padding_mode, padding_value)
    value = as_value("padding_value", padding_value, x) if mode == "constant" else None
    padding = given_or(padding, 0) if is_furnaces else padding
    if footprint is not None and (rank == 0 or is_furnaces):
        kernel = given_or(kernel, footprint.shape)
    if rank == 0 and not is_furnaces and not is_given(kernel):
        is_plain = _is_only("dilation", dilation, 1) and _is_only("padding", padding, 0)
        if is_given(stride) or not is_plain:
            raise RuntimeError("stride, padding and dilation need a kernel_size or a footprint")
        return _one_window(x, dims, mask)
    given, sizing = _given(kernel, stride, padding, dilation), sizing_of(padding, ceil_mode)
    axes = sliding_axes(x.shape, dims, given, None, sizing, mode != "", exact_fit)
    if footprint is not None:
        operands.check_dtype("footprint", footprint, reducer.ORDERED)
        check_footprint(footprint, operands.shape_of("footprint", footprint), axes)
        for rule in rules.of_footprint(footprint):
            enforce(*rule)
        footprint = beside(footprint.to(torch.bool), x)
    w = Windows(axes, "ceil" if sizing == "ceil" else "floor", mode, value, None, footprint)
    return _placed(x, w, mask, dims, "padding")


def blur(
    x: Tensor, kernel: Any, stride: Any, padding: Any, dim: Any, padding_mode: str | None
) -> Placed:
    dims, mode = _pooled_dims(x, 0, dim, kernel, None), as_mode(padding_mode, 0)
    mode = "" if mode == "constant" else mode  # Plain padding adds nothing, just as zeros do.
    kernels = per_axis("kernel_size", kernel, len(dims), 1)
    strides = values.strides_or_kernel("stride", stride, kernels)
    halves = [(kernels[i] + strides[i] - 2) // 2 for i in range(len(dims))]
    pairs = None if is_given(padding) else [(half, half) for half in halves]
    given = _given(kernel, stride, padding, 1)
    axes = sliding_axes(x.shape, dims, given, pairs, sizing_of(padding, False), mode != "", False)
    at = _placed(x, Windows(axes, "floor", mode, None, None), None, dims, "padding")
    limits.check_below("kernel_size", kernel, "a blur's kernel", max(kernels), 1 << 14)
    cells = x.numel()
    for a in axes:  # This is the limit of `_blur._check_long`.
        lines = cells // a.size
        if max(kernels) > 256 and float(lines) * (a.begin + a.end - 2 * a.size) * a.kernel >= 2**29:
            refuse("kernel_size", kernel, "the padding of so long a blur dwarfs the input")
        cells = lines * a.out
    return at


def _each_axis(name: str, value: Any, rank: int) -> list[Any]:
    """For the arguments in which a sequence of one value does not stand for all the axes."""
    if not is_sequence(value):
        return entries(value) * rank
    values.check_length(name, value, rank)
    return entries(value)


def adaptive(
    x: Tensor, rank: int, output_size: Any, mask: Tensor | None, is_average: bool
) -> Placed:
    axes: list[Axis] = []
    is_whole = True
    for i, given in enumerate(_each_axis("output_size", output_size, rank)):
        size = x.size(i - rank)
        out = (
            size
            if is_sequence(output_size) and not is_given(given)
            else as_int("output_size", given)
        )
        if out < 0:
            refuse("output_size", output_size, "must be at least 0")
        is_whole = is_whole and is_given(given) and out == 1
        axes.append(adaptive_axis(size, out))
    # Like torch, an average to size 1 takes extra leading dimensions.
    if not (is_average and is_whole and rank > 1 and x.dim() > rank + 2):
        operands.batch_shape(x, rank, x.dim() == rank + 1 or (is_average and rank < 3))
    w = Windows(axes, "adaptive", "", None, None)
    return _placed(x, w, mask, _last(x, rank), "output_size")


def _samples(x: Tensor, rank: int, given: Tensor | None) -> Tensor:
    shape = [x.size(0) if x.dim() == rank + 2 else 1, x.size(-rank - 1), rank]
    dtype = x.dtype if x.is_floating_point() else torch.float32
    if given is None:
        return torch.rand(shape, dtype=dtype, device=x.device)
    sizes = operands.shape_of("_random_samples", given)
    operands.check_dtype("_random_samples", given, reducer.FLOATS)
    is_autocast = torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled()
    if given.dtype != dtype and x.is_floating_point() and not is_autocast:
        refuse("_random_samples", given, "must have the input's dtype")
    if len(sizes) != 3 or sizes[0] < shape[0] or sizes[1:] != shape[1:]:
        refuse("_random_samples", given, "must have the shape (batch, channels, axes)")
    return given


def fractional_max(
    x: Tensor, rank: int, kernel: Any, output_size: Any, output_ratio: Any, samples: Tensor | None
) -> Placed:
    sizes = operands.batch_shape(x, rank)[-rank:]
    _each_axis("kernel_size", kernel, rank)
    _each_axis("output_size", output_size, rank)
    kernels = per_axis("kernel_size", kernel, rank, 1)
    outs: list[int] = []
    if is_given(output_size):
        outs += per_axis("output_size", output_size, rank, 0)
    else:
        for i, given in enumerate(_each_axis("output_ratio", output_ratio, rank)):
            ratio = values.as_real("output_ratio", given)
            if not (ratio >= 0 and ratio < 1 << 30):
                refuse("output_ratio", output_ratio, "must be finite and at least 0")
            outs.append(int(sizes[i] * ratio))
    drawn = _samples(x, rank, samples)
    drawn = (drawn[: x.size(0)] if x.dim() == rank + 2 else drawn[0]).detach()
    drawn = drawn if drawn.dtype == torch.float64 else drawn.float()

    axes = [Axis(sizes[i], outs[i], kernels[i], 1, 1, 0, 0) for i in range(rank)]
    starts: list[Tensor] = []
    for i, column in enumerate(fractional.columns(rank)):
        if max(outs[i], kernels[i] - 1, fractional.needed(outs[i], kernels[i], rank)) > sizes[i]:
            refuse("output_size", output_size, f"an axis of {sizes[i]} cells is too short for it")
        starts.append(fractional.starts(drawn[..., column, None], axes[i]))
    w = Windows(axes, "listed", "", None, torch.cat(starts, -1))
    return _placed(x, w, None, _last(x, rank), "output_size")
