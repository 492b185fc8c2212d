"""torch's own pooling ops, which runtimes fuse and quantize: which windows they take, and calls.

These call aten, since `override` replaces what `torch.nn.functional` holds. If an input
`is_padded`, it has come from `padded`, and the op adds no padding or overhang of its own.
"""

import torch
from torch import Tensor

from poolgpu._export.windows import Windows, may_be_empty, slides
from poolgpu._ops.geometry.window import Axis, span
from poolgpu._platform.recorders import is_fixed, is_for_onnx, is_symbolic


def takes_padded(w: Windows) -> bool:
    """Whether these are sliding boxes of a known shape, on as many axes as torch's ops take."""
    known = [is_fixed(a.kernel) and is_fixed(a.stride) and is_fixed(a.dilation) for a in w.axes]
    return slides(w) and w.footprint is None and len(w.axes) <= 3 and all(known)


def takes_sliding(w: Windows) -> bool:
    """Whether the sliding ops of torch and of ONNX have just these windows, padding included."""
    fits = takes_padded(w) and w.mode == "" and not w.kind.startswith("same")
    for a in w.axes:
        fits = fits and is_fixed(a.begin + a.end) and a.begin == a.end and 2 * a.begin <= a.kernel
        # Before opset 22, ONNX keeps a last window that starts past the input.
        fits = fits and (w.kind == "floor" or a.end + a.stride <= span(a.kernel, a.dilation))
    return fits and not may_be_empty(w)


def takes_adaptive(w: Windows) -> bool:
    """The same for the adaptive ops.

    With several windows ONNX has none, and torch's decompositions would fix a dynamic size.
    """
    fits, is_whole = not is_for_onnx(), True
    for a in w.axes:
        fits = fits and is_fixed(a.out) and not is_symbolic(a.size)
        is_whole = is_whole and is_fixed(a.out) and a.out == 1
    return w.kind == "adaptive" and (fits or is_whole)


def takes(w: Windows) -> bool:
    return takes_sliding(w) or takes_adaptive(w)


def has_kernel(x: Tensor, not_in_onnx: torch.dtype) -> bool:
    """Whether an op takes `x`. In ONNX the max lacks bfloat16, and the average float64."""
    is_refused = is_for_onnx() and x.dtype == not_in_onnx
    return x.is_quantized or (x.is_floating_point() and not is_refused)


def _batched(x: Tensor, rank: int) -> Tensor:
    """`x` with a batch and channels before its pooled axes, as ONNX's pooling ops need."""
    for _ in range(rank + 2 - x.dim()):
        x = x.unsqueeze(0)
    return x if x.dim() == rank + 2 else x.flatten(1, x.dim() - rank - 1)


def _unbatched(y: Tensor, x: Tensor, rank: int) -> Tensor:
    """The result `y` of `_batched(x)` with the planes of `x`, and without a row added to 1d."""
    y = y.squeeze(-2) if y.dim() > rank + 2 else y
    for _ in range(rank + 2 - x.dim()):
        y = y.squeeze(0)
    return y if x.dim() <= rank + 2 else y.reshape(list(x.shape[:-rank]) + list(y.shape[2:]))


def _at_least_2d(x: Tensor, axes: list[Axis]) -> tuple[Tensor, list[Axis]]:
    """`_batched(x)` and its axes, with 1d as one row. torch's 1d ops would fix a dynamic length."""
    x = _batched(x, len(axes))
    return (x.unsqueeze(-2), [Axis(1, 1, 1, 1, 1, 0, 0), axes[0]]) if len(axes) == 1 else (x, axes)


def maximum(x: Tensor, w: Windows, is_padded: bool, with_indices: bool) -> list[Tensor]:
    cells, axes = _at_least_2d(x, w.axes)
    kernel, stride = [a.kernel for a in axes], [a.stride for a in axes]
    padding, ceil = [0 if is_padded else a.begin for a in axes], w.kind == "ceil" and not is_padded
    sizes = kernel, stride, padding, [a.dilation for a in axes], ceil
    is_2d, outs = len(axes) == 2, [a.out for a in axes]
    if w.kind == "adaptive" and is_2d:
        found = list(torch.ops.aten.adaptive_max_pool2d(cells, outs))
    elif w.kind == "adaptive":
        found = list(torch.ops.aten.adaptive_max_pool3d(cells, outs))
    elif not with_indices:
        found = [torch.max_pool2d(cells, *sizes) if is_2d else torch.max_pool3d(cells, *sizes)]
    elif is_2d:
        found = list(torch.ops.aten.max_pool2d_with_indices(cells, *sizes))
    else:
        found = list(torch.ops.aten.max_pool3d_with_indices(cells, *sizes))
    return [_unbatched(y, x, len(w.axes)) for y in found[: 2 if with_indices else 1]]


def average(x: Tensor, w: Windows, is_padded: bool, counts_padding: bool) -> Tensor:
    rank, ceil = len(w.axes), w.kind == "ceil" and not is_padded
    kernel, stride = [a.kernel for a in w.axes], [a.stride for a in w.axes]
    padding = [0 if is_padded else a.begin for a in w.axes]
    arguments = _batched(x, rank), kernel, stride, padding, ceil, counts_padding and not ceil
    if rank == 1:
        y = torch.avg_pool1d(*arguments)
    elif rank == 2:
        y = torch.ops.aten.avg_pool2d(*arguments)
    else:
        y = torch.ops.aten.avg_pool3d(*arguments)
    return _unbatched(y, x, rank)


def adaptive_average(x: Tensor, w: Windows) -> Tensor:
    cells, axes = _at_least_2d(x, w.axes)
    if len(axes) == 2:
        y = torch.ops.aten.adaptive_avg_pool2d(cells, [a.out for a in axes])
    else:
        y = torch.ops.aten.adaptive_avg_pool3d(cells, [a.out for a in axes])
    return _unbatched(y, x, len(w.axes))
