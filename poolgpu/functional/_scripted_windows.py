"""Places a twin's windows, in the Python that TorchScript compiles. See `_script.py`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._core.window import Axis
from poolgpu._torch.export import fractional
from poolgpu._torch.export.guards import not_binary
from poolgpu._torch.export.windows import Windows, sliding, span
from poolgpu.functional._scripted_arguments import (
    as_float,
    as_int,
    as_value,
    each_axis,
    entries,
    ints,
    is_given,
    kept,
    per_axis,
    steps,
)


class Placed(NamedTuple):
    """The input and the mask with the pooled axes last, and the windows over those."""

    x: Tensor
    w: Windows
    mask: Tensor | None
    order: list[int]
    """The input's axes, as `x` has them."""


def _placed(x: Tensor, w: Windows, mask: Tensor | None, dims: list[int]) -> Placed:
    order: list[int] = []
    for each in range(x.dim()):
        if each not in dims:
            order.append(each)
    order += dims
    if mask is not None:
        mask.expand_as(x)  # It raises unless the mask broadcasts.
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


def _check_batch(x: Tensor, rank: int) -> None:
    if x.dim() - rank not in [1, 2]:
        raise RuntimeError(f"input: {rank}d pooling needs {rank + 2} or {rank + 1} dimensions")


def _pooled_dims(
    x: Tensor, rank: int, dim: Any, kernel: Any, footprint: Tensor | None
) -> list[int]:
    """A `rank` of 0 leaves them to the other arguments."""
    if rank > 0:
        _check_batch(x, rank)
    elif is_given(dim):
        return _named(x, dim)
    elif footprint is not None:
        rank = footprint.dim()
    elif is_given(kernel) and not isinstance(kernel, int | Tensor):
        rank = len(entries(kernel))
    else:
        rank = 1 if x.dim() == 1 else x.dim() - 2
    return _last(x, rank)


def _one_window(x: Tensor, dims: list[int], mask: Tensor | None) -> Placed:
    axes = [Axis(x.size(each), 1, x.size(each), 1, 1, 0, 0) for each in dims]
    if min([a.size for a in axes]) == 0:
        raise RuntimeError("input: a pooled axis cannot be empty")
    return _placed(x, Windows(axes, "global", "", None, None), mask, dims)


def whole(x: Tensor, dim: Any, mask: Tensor | None, is_ordered: bool) -> Placed:
    """For the global functions. The order of the axes counts only if it `is_ordered`."""
    dims = _named(x, dim) if is_given(dim) else _last(x, x.dim() - 2)
    return _one_window(x, dims if is_ordered else sorted(dims), mask)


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
    axes: list[Axis] = []
    for i in range(rank):
        reach = (kernels[i] - 1) * dilations[i]
        begin, end = [reach, 0] if is_causal else per_axis("padding", pads[i], 2, 0)
        if max(begin, end) > reach:
            raise RuntimeError("padding: must be less than the dilated kernel")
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


def _check_axes(w: Windows, exact_fit: bool) -> None:
    for a in w.axes:
        if a.size < 1 or a.out < 1:
            raise RuntimeError(f"kernel_size: an axis of {a.size} cells leaves no output")
        most = a.size - int(w.mode == "reflect")
        if w.mode in ["reflect", "circular"] and max(a.begin, a.end) > most:
            raise RuntimeError(f"padding: too much for {w.mode} padding of {a.size} cells")
        if exact_fit and (a.size + a.begin + a.end - span(a)) % a.stride != 0:
            raise RuntimeError(f"exact_fit: the windows do not tile an axis of {a.size} cells")


def _kernels(kernel: Any, footprint: Tensor | None, rank: int) -> list[int]:
    if footprint is None:
        return per_axis("kernel_size", kernel, rank, 1)
    shape = list(footprint.shape)
    if len(shape) != rank or (
        is_given(kernel) and per_axis("kernel_size", kernel, rank, 1) != shape
    ):
        raise RuntimeError("footprint: must have the kernel's shape")
    if (
        footprint.is_complex()
        or bool(not_binary(footprint).any())
        or not bool(footprint.float().any())
    ):
        raise RuntimeError("footprint: must hold only 0 and 1, with at least one true cell")
    return shape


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
    if may_be_whole and footprint is None and not is_given(kernel):
        has_steps = is_given(stride) or max(ints("dilation", dilation)) != 1
        if has_steps or isinstance(padding, str) or max(ints("padding", padding)) != 0:
            raise RuntimeError("stride, padding and dilation need a kernel_size or a footprint")
        return _one_window(x, dims, mask)
    takes_value = padding_mode is not None and padding_mode == "constant"
    if not takes_value and as_float("padding_value", padding_value) != 0:
        raise RuntimeError("padding_value: needs padding_mode='constant'")
    axes = _axes(x, dims, _kernels(kernel, footprint, len(dims)), stride, padding, dilation)
    sizing = "same" if _is_same(padding) else "ceil" if ceil_mode else "floor"
    value = as_value("padding_value", padding_value, x) if mode == "constant" else None
    taps = None if footprint is None else footprint.to(torch.bool).to(x.device)
    w = sliding(axes, sizing, mode, value, taps)
    _check_axes(w, exact_fit)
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
    w = sliding(axes, "same" if _is_same(padding) else "floor", _mode(padding_mode), None, None)
    _check_axes(w, False)
    return _placed(x, w, None, dims)


def adaptive_windows(x: Tensor, rank: int, output_size: Any, mask: Tensor | None) -> Placed:
    axes: list[Axis] = []
    for i, given in enumerate(each_axis("output_size", output_size, rank)):
        size = x.size(i - rank)
        out = as_int("output_size", given) if is_given(given) else size
        axes.append(Axis(size, out, size // max(out, 1) + 2, 1, 1, 0, 0))
    return _placed(x, Windows(axes, "adaptive", "", None, None), mask, _last(x, rank))


def fractional_windows(
    x: Tensor, rank: int, kernel: Any, output_size: Any, output_ratio: Any, samples: Tensor | None
) -> Placed:
    _check_batch(x, rank)
    kernels, sizes = per_axis("kernel_size", kernel, rank, 1), x.shape[-rank:]
    if is_given(output_size):
        outs = per_axis("output_size", output_size, rank, 0)
    else:
        ratios = each_axis("output_ratio", output_ratio, rank)
        outs = [int(sizes[i] * as_float("output_ratio", ratios[i])) for i in range(rank)]
    is_batch = x.dim() == rank + 2
    if samples is None:
        shape = [x.size(0) if is_batch else 1, x.size(-rank - 1), rank]
        dtype = x.dtype if x.is_floating_point() else torch.float32
        samples = torch.rand(shape, dtype=dtype, device=x.device)
    drawn = (samples[: x.size(0)] if is_batch else samples[0]).detach()
    drawn = drawn if drawn.dtype == torch.float64 else drawn.float()

    axes: list[Axis] = []
    starts: list[Tensor] = []
    for i, column in enumerate(fractional.columns(rank)):
        if outs[i] + kernels[i] - 1 > sizes[i]:
            raise RuntimeError(f"output_size: an axis of {sizes[i]} cells is too short for it")
        axes.append(Axis(sizes[i], outs[i], kernels[i], 1, 1, 0, 0))
        starts.append(fractional.starts(drawn[..., column, None], axes[i]))
    return _placed(
        x, Windows(axes, "listed", "", None, torch.cat(starts, -1)), None, _last(x, rank)
    )
