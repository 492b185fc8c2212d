"""Places a twin's windows, in the Python that TorchScript compiles. See `_script.py`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._export import fractional
from poolgpu._export.guards import not_binary
from poolgpu._export.torchscript.arguments import (
    as_float,
    as_int,
    as_value,
    check_length,
    check_tensor,
    each_axis,
    entries,
    ints,
    is_given,
    is_sequence,
    kept,
    per_axis,
    steps,
)
from poolgpu._export.windows import Windows, sliding, span
from poolgpu._ops.geometry.window import Axis


class Placed(NamedTuple):
    """The input and the mask with the pooled axes last, and the windows over those."""

    x: Tensor
    w: Windows
    mask: Tensor | None
    order: list[int]
    """The input's axes, as `x` has them."""


def _check_mask(mask: Tensor, x: Tensor) -> None:
    check_tensor("mask", mask, False)
    for dim in range(-mask.dim(), 0):
        if mask.dim() > x.dim() or mask.size(dim) not in [1, x.size(dim)]:
            raise RuntimeError("mask: must broadcast to the input's shape")


def _check_plane(w: Windows) -> None:
    """The limits of `_bounds.py` on one plane. Products are floats, which do not wrap around."""
    cells, outs, most, stretched = 1.0, 1.0, 1.0, 1.0
    for a in w.axes:
        cells, outs, most = cells * a.size, outs * a.out, most * max(a.size, a.out)
        stretched *= a.out if a.out > 4 * a.size else 1
    if max(cells, outs) >= 2.0**31:
        raise RuntimeError("input: a plane, here or in the output, must be below 2**31 cells")
    if stretched > 4096 and most - 4 * (cells + outs) >= 2.0**25:
        raise RuntimeError("output_size, padding: stretches one axis and shrinks another too far")


def _placed(x: Tensor, w: Windows, mask: Tensor | None, dims: list[int]) -> Placed:
    if len(dims) > 8:
        raise RuntimeError(f"input: pools {len(dims)} axes, and the limit is 8")
    for a in w.axes:
        if a.size < 1:
            raise RuntimeError("input: a pooled axis cannot be empty")
        if max(a.size + a.begin + a.end, a.out) >= 1 << 30:
            raise RuntimeError("input: a pooled axis, padded or in the output, must be below 2**30")
    _check_plane(w)
    order: list[int] = []
    for each in range(x.dim()):
        if each not in dims:
            order.append(each)
    order += dims
    if mask is not None:
        _check_mask(mask, x)
    if order == list(range(x.dim())):
        return Placed(x, w, kept(mask), order)
    if mask is not None:
        mask = mask.reshape([1] * (x.dim() - mask.dim()) + list(mask.shape)).permute(order)
    return Placed(x.permute(order), w, kept(mask), order)


def _last(x: Tensor, rank: int) -> list[int]:
    if rank < 1 or rank > x.dim():
        raise RuntimeError(f"input: has too few dimensions, {x.dim()}, or none to pool")
    return list(range(x.dim() - rank, x.dim()))


def _named(x: Tensor, dim: Any) -> list[int]:
    dims: list[int] = []
    given = ints("dim", dim)
    for each in given:
        if -x.dim() <= each and each < x.dim() and each % x.dim() not in dims:
            dims.append(each % x.dim())
    if len(dims) == 0 or len(dims) != len(given):
        raise RuntimeError("dim: expected one or more axes of the input, each once")
    return dims


def check_batch(x: Tensor, rank: int, empty_channels: bool = False) -> None:
    if x.dim() - rank not in [1, 2]:
        raise RuntimeError(f"input: {rank}d pooling needs {rank + 2} or {rank + 1} dimensions")
    if 0 in x.shape[-(rank if empty_channels else rank + 1) :]:
        raise RuntimeError("input: only the batch dimension may be empty")


def check_bare_average(x: Tensor, rank: int, most_outs: int) -> None:
    """Refuses what only torch's adaptive average takes. It adds just one branch."""
    is_real, room = int(not x.is_complex()), (1 << 30) - most_outs
    if min([x.dim() - rank, x.size(-1), x.size(-rank), is_real, room]) < 1:
        rule = "must be real, with channels and pooled axes that are not empty"
        raise RuntimeError(f"input: {rule}, and output_size must be below 2**30")


def _pooled_dims(
    x: Tensor, rank: int, dim: Any, kernel: Any, footprint: Tensor | None
) -> list[int]:
    """A `rank` of 0 leaves them to the other arguments."""
    if rank > 0:
        check_batch(x, rank)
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
    axes = [Axis(x.size(each), 1, x.size(each), 1, 1, 0, 0) for each in dims]
    return _placed(x, Windows(axes, "global", "", None, None), mask, dims)


def whole(x: Tensor, dim: Any, mask: Tensor | None, is_ordered: bool) -> Placed:
    """For the global functions. The order of the axes counts only if it `is_ordered`."""
    dims = _named(x, dim) if is_given(dim) else _last(x, x.dim() - 2)
    return _one_window(x, dims if is_ordered else sorted(dims), mask)


def _begin_and_end(entry: Any, cells: int) -> tuple[int, int]:
    """One axis's padding, from an int or a pair. The dilated kernel spans so many `cells`."""
    pair = per_axis("padding", entry, 2, 0)
    if not is_sequence(entry):
        if pair[0] > cells // 2:
            raise RuntimeError("padding: must be at most half the dilated kernel")
    elif len(entries(entry)) != 2 or max(pair) >= cells:
        raise RuntimeError("padding: a pair is (begin, end), each less than the dilated kernel")
    return pair[0], pair[1]


def _axes(
    x: Tensor, dims: list[int], kernels: list[int], stride: Any, padding: Any, dilation: Any
) -> list[Axis]:
    """The axes without their `out`, and without the padding "same"."""
    rank = len(dims)
    strides, dilations = steps(kernels, stride, rank)[1], per_axis("dilation", dilation, rank, 1)
    pads, is_causal = each_axis("padding", 0, rank), False
    if isinstance(padding, str):
        if padding not in ["same", "valid", "causal"]:
            raise RuntimeError("padding: the named paddings are 'same', 'valid' and 'causal'")
        is_causal = padding == "causal"
    elif is_given(padding):
        pads = each_axis("padding", padding, rank)
        if is_sequence(pads[0]):  # One pair does not stand for all the axes.
            check_length("padding", padding, rank)
    axes: list[Axis] = []
    for i in range(rank):
        reach = (kernels[i] - 1) * dilations[i]
        if max(dilations[i], reach + 1) >= 1 << 30:
            raise RuntimeError("kernel_size: with its dilation, it must be below 2**30")
        begin, end = (reach, 0) if is_causal else _begin_and_end(pads[i], reach + 1)
        axes.append(Axis(x.size(dims[i]), 0, kernels[i], strides[i], dilations[i], begin, end))
    return axes


def _is_same(padding: Any) -> bool:
    if isinstance(padding, str):
        return padding == "same"
    return False


def _mode(padding_mode: str | None) -> str:
    if padding_mode is None:
        return ""
    if padding_mode not in ["constant", "reflect", "replicate", "circular", "symmetric", "zeros"]:
        raise RuntimeError(f"padding_mode: there is no mode '{padding_mode}'")
    return "constant" if padding_mode == "zeros" else padding_mode


def _check_axes(x: Tensor, w: Windows, exact_fit: bool) -> None:
    cells, padded = 1.0, 1.0
    for a in w.axes:
        cells, padded = cells * max(a.size, 1), padded * (a.begin + a.size + a.end)
        if a.out < 1:
            raise RuntimeError(f"kernel_size: an axis of {a.size} cells leaves no output")
        if exact_fit and (a.size + a.begin + a.end - span(a)) % a.stride != 0:
            raise RuntimeError(f"exact_fit: the windows do not tile an axis of {a.size} cells")
    # This is the limit of `_bounds._check_padding`.
    extra = padded - max(32 * cells, min(1024 * cells, 2.0**20))
    if w.mode != "" and extra * x.numel() / cells >= 2.0**22:
        raise RuntimeError("kernel_size: under a padding_mode, its padding dwarfs the input")


def _kernels(kernel: Any, footprint: Tensor | None, rank: int) -> list[int]:
    if footprint is None:
        return per_axis("kernel_size", kernel, rank, 1)
    check_tensor("footprint", footprint, False)
    shape = list(footprint.shape)
    if len(shape) != rank or (
        is_given(kernel) and per_axis("kernel_size", kernel, rank, 1) != shape
    ):
        raise RuntimeError("footprint: must have the kernel's shape")
    if bool(not_binary(footprint).any()) or not bool(footprint.float().any()):
        raise RuntimeError("footprint: must hold only 0 and 1, with at least one true cell")
    return shape


def _is_only(name: str, value: Any, default: int) -> bool:
    if isinstance(value, str | Tensor) or not is_given(value):
        return False
    return all([each == default for each in ints(name, value)])  # noqa: C419


def windows(
    x: Tensor,
    rank: int,
    may_be_whole: bool,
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
    """Sliding windows."""
    dims, mode = _pooled_dims(x, rank, dim, kernel, footprint), _mode(padding_mode)
    takes_value = padding_mode is not None and padding_mode == "constant"
    if not takes_value and as_float("padding_value", padding_value) != 0:
        raise RuntimeError("padding_value: needs padding_mode='constant'")
    value = as_value("padding_value", padding_value, x) if mode == "constant" else None
    if may_be_whole and footprint is None and not is_given(kernel):
        is_plain = _is_only("dilation", dilation, 1) and _is_only("padding", padding, 0)
        if is_given(stride) or not is_plain:
            raise RuntimeError("stride, padding and dilation need a kernel_size or a footprint")
        return _one_window(x, dims, mask)
    axes = _axes(x, dims, _kernels(kernel, footprint, len(dims)), stride, padding, dilation)
    sizing = "same" if _is_same(padding) else "ceil" if ceil_mode else "floor"
    taps = None if footprint is None else footprint.to(torch.bool).to(x.device)
    w = sliding(axes, sizing, mode, value, taps)
    _check_axes(x, w, exact_fit)
    return _placed(x, w, mask, dims)


def blur_windows(
    x: Tensor, kernel: Any, stride: Any, padding: Any, dim: Any, padding_mode: str | None
) -> Placed:
    dims = _pooled_dims(x, 0, dim, kernel, None)
    axes = _axes(x, dims, _kernels(kernel, None, len(dims)), stride, padding, 1)
    if not is_given(padding):
        for i, a in enumerate(axes):
            cells = (a.kernel + a.stride - 2) // 2
            axes[i] = Axis(a.size, 0, a.kernel, a.stride, 1, cells, cells)
    mode = _mode(padding_mode)
    mode = "" if mode == "constant" else mode  # Plain padding adds nothing, just as zeros do.
    w = sliding(axes, "same" if _is_same(padding) else "floor", mode, None, None)
    _check_axes(x, w, False)
    kernels = [a.kernel for a in axes]
    if max(kernels) >= 1 << 14:
        raise RuntimeError("kernel_size: a blur's must be below 2**14")
    count = float(x.numel())
    for a in w.axes:  # This is the limit of `_blur._check_long`.
        lines = count / max(a.size, 1)
        if max(kernels) > 256 and lines * (a.begin + a.end - 2 * a.size) * a.kernel >= 2.0**29:
            raise RuntimeError("kernel_size: the padding of so long a blur dwarfs the input")
        count = lines * a.out
    return _placed(x, w, None, dims)


def adaptive_windows(
    x: Tensor, rank: int, output_size: Any, mask: Tensor | None, is_average: bool
) -> Placed:
    check_length("output_size", output_size, rank)
    axes: list[Axis] = []
    is_whole = True
    for i, given in enumerate(each_axis("output_size", output_size, rank)):
        size = x.size(i - rank)
        out = as_int("output_size", given) if is_given(given) else size
        if out < 0:
            raise RuntimeError("output_size: must be at least 0")
        is_whole = is_whole and is_given(given) and out == 1
        axes.append(Axis(size, out, size // max(out, 1) + 2, 1, 1, 0, 0))
    # Like torch, an average to size 1 takes extra leading dimensions.
    if not (is_average and is_whole and rank > 1 and x.dim() > rank + 2):
        check_batch(x, rank, x.dim() == rank + 1 or (is_average and rank < 3))
    return _placed(x, Windows(axes, "adaptive", "", None, None), mask, _last(x, rank))


def _scaled(sizes: list[int], ratio: Any) -> list[int]:
    check_length("output_ratio", ratio, len(sizes))
    outs: list[int] = []
    for i, given in enumerate(each_axis("output_ratio", ratio, len(sizes))):
        share = as_float("output_ratio", given)
        if not (share >= 0 and share < 1 << 30):
            raise RuntimeError("output_ratio: must be finite and at least 0")
        outs.append(int(sizes[i] * share))
    return outs


def _samples(x: Tensor, rank: int, given: Tensor | None) -> Tensor:
    shape = [x.size(0) if x.dim() == rank + 2 else 1, x.size(-rank - 1), rank]
    dtype = x.dtype if x.is_floating_point() else torch.float32
    if given is None:
        return torch.rand(shape, dtype=dtype, device=x.device)
    check_tensor("_random_samples", given, False)
    is_autocast = torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled()
    may_differ = is_autocast or not x.is_floating_point()
    if not given.is_floating_point() or (given.dtype != dtype and not may_differ):
        raise RuntimeError("_random_samples: must be floats, of the input's dtype")
    if given.dim() != 3 or given.size(0) < shape[0] or list(given.shape[1:]) != shape[1:]:
        raise RuntimeError("_random_samples: must have the shape (batch, channels, axes)")
    return given


def fractional_windows(
    x: Tensor, rank: int, kernel: Any, output_size: Any, output_ratio: Any, samples: Tensor | None
) -> Placed:
    check_batch(x, rank)
    check_length("kernel_size", kernel, rank)
    check_length("output_size", output_size, rank)
    kernels, sizes = per_axis("kernel_size", kernel, rank, 1), x.shape[-rank:]
    if is_given(output_size):
        outs = per_axis("output_size", output_size, rank, 0)
    else:
        outs = _scaled(list(sizes), output_ratio)
    drawn = _samples(x, rank, samples)
    drawn = (drawn[: x.size(0)] if x.dim() == rank + 2 else drawn[0]).detach()
    drawn = drawn if drawn.dtype == torch.float64 else drawn.float()

    axes: list[Axis] = []
    starts: list[Tensor] = []
    for i, column in enumerate(fractional.columns(rank)):
        if fractional.needed(outs[i], kernels[i], rank) > sizes[i]:
            raise RuntimeError(f"output_size: an axis of {sizes[i]} cells is too short for it")
        axes.append(Axis(sizes[i], outs[i], kernels[i], 1, 1, 0, 0))
        starts.append(fractional.starts(drawn[..., column, None], axes[i]))
    return _placed(
        x, Windows(axes, "listed", "", None, torch.cat(starts, -1)), None, _last(x, rank)
    )
