"""Where windows lie at any size of the input, and how their cells are fetched.

Cells are fetched through tables of indices. A slice or a pad of a symbolic length would tie the
program to sizes that are odd or even as the example's.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._ops.aten import Geometry
from poolgpu._ops.geometry.window import Axis
from poolgpu._platform.recorders import is_fixed, is_for_onnx, is_for_program, is_symbolic


class Windows(NamedTuple):
    """A `Window` in the types that TorchScript has."""

    axes: list[Axis]
    kind: str
    """The `Sizing` of sliding windows, and otherwise the `Placement`."""
    mode: str
    """The padding mode, or "" for plain padding."""
    value: Tensor | None
    """What the padding holds, under the mode "constant"."""
    starts: Tensor | None
    """Where listed windows start."""
    footprint: Tensor | None = None
    """Which taps count: bool, of the kernel's shape and on the input's device."""


def span(axis: Axis) -> int:
    return (axis.kernel - 1) * axis.dilation + 1


def kernel_cells(w: Windows) -> int:
    cells = 1
    for a in w.axes:
        cells = cells * a.kernel
    return cells


def _least(a: int, b: int) -> int:
    return min(a, b) if is_fixed(a) and is_fixed(b) else (a + b - abs(a - b)) // 2


def sliding(
    given: list[Axis], sizing: str, mode: str, value: Tensor | None, footprint: Tensor | None
) -> Windows:
    """Sliding windows. It works out each `out`, and the padding "same" where that is fixed."""
    axes: list[Axis] = []
    kind = sizing
    if sizing.startswith("same"):
        known = [
            is_fixed(span(a) + a.stride) and (is_fixed(a.size) or a.stride == 1) for a in given
        ]
        kind = "floor" if all(known) else sizing
    for a in given:
        begin, end = a.begin, a.end
        if sizing.startswith("same"):
            begin, end, reach = 0, 0, -1
            if kind == "floor":
                rest = 0 if a.stride == 1 else (a.size - 1) % a.stride
                total = max(span(a) - 1 - rest, 0)
                begin = (total + int(sizing == "same_lower")) // 2
                end = total - begin
        else:
            reach = begin + end - span(a)
            if sizing == "ceil":
                # Of the windows that start in plain end padding, the last is dropped.
                last_start = begin - 1 + (0 if mode == "" else end)
                reach = _least(reach + a.stride - 1, -_least(-last_start, 1 - reach))
        out = (a.size + (reach + a.stride)) // a.stride
        axes.append(Axis(a.size, out, a.kernel, a.stride, a.dilation, begin, end))
    return Windows(axes, kind, mode, value, None, footprint)


def slides(w: Windows) -> bool:
    return w.kind in ["floor", "ceil", "same", "same_lower"]


def has_fixed_steps(w: Windows) -> bool:
    """Whether these are sliding boxes of a known shape, on as many axes as torch's ops take."""
    known = [is_fixed(a.kernel) and is_fixed(a.stride) and is_fixed(a.dilation) for a in w.axes]
    return slides(w) and w.footprint is None and len(w.axes) <= 3 and all(known)


def may_be_empty(w: Windows) -> bool:
    """Whether a window may hold no cell even without a mask, at some size of the input."""
    if w.footprint is not None:
        return w.mode == "" or w.kind == "ceil"
    if w.mode != "" or not slides(w):
        return False
    found = False
    for a in w.axes:
        if not is_fixed(span(a) + a.begin + a.end):
            found = True
        else:
            may_straddle = a.dilation > (a.size if is_fixed(a.size) else 1)
            starts_outside = a.begin > 0 or w.kind.startswith("same")
            found = found or max(a.begin, a.end) >= span(a) or (may_straddle and starts_outside)
    return found


def is_torchs(w: Windows) -> bool:
    """Whether the sliding ops of torch and of ONNX have just these windows, padding included."""
    if not has_fixed_steps(w) or w.mode != "" or w.kind.startswith("same"):
        return False
    fits = True
    for a in w.axes:
        fits = fits and is_fixed(a.begin + a.end) and a.begin == a.end and 2 * a.begin <= a.kernel
        # Before opset 22, ONNX keeps a last window that starts past the input.
        fits = fits and (w.kind == "floor" or a.end + a.stride <= span(a))
    return fits and not may_be_empty(w)


def is_torchs_adaptive(w: Windows) -> bool:
    """The same for the adaptive ops.

    With several windows ONNX has none, and torch's decompositions would fix a dynamic size.
    """
    fits, is_whole = not is_for_onnx(), True
    for a in w.axes:
        fits = fits and is_fixed(a.out) and not is_symbolic(a.size)
        is_whole = is_whole and is_fixed(a.out) and a.out == 1
    return w.kind == "adaptive" and (fits or is_whole)


def geometry(w: Windows, with_padding: bool) -> Geometry:
    padding = [a.begin if with_padding else 0 for a in w.axes]
    return [a.kernel for a in w.axes], [a.stride for a in w.axes], padding


def batched(x: Tensor, rank: int) -> Tensor:
    """`x` with a batch and channels before its pooled axes, as ONNX's pooling ops need."""
    for _ in range(rank + 2 - x.dim()):
        x = x.unsqueeze(0)
    return x if x.dim() == rank + 2 else x.flatten(1, x.dim() - rank - 1)


def unbatched(y: Tensor, x: Tensor, rank: int) -> Tensor:
    """The result `y` of `batched(x)`, with the planes of `x`."""
    for _ in range(rank + 2 - x.dim()):
        y = y.squeeze(0)
    return y if x.dim() <= rank + 2 else y.reshape(list(x.shape[:-rank]) + list(y.shape[2:]))


def number(value: int | float, like: Tensor) -> Tensor:
    """`value` as a tensor of the dtype and device of `like`.

    It has one dimension, since the older ONNX exporter computes on 0-d tensors in float32.
    """
    if isinstance(value, float):
        if is_for_program() and like.dtype == torch.float64:
            # The newer ONNX exporter would round the argument of `full` to float32.
            return torch.tensor([value], dtype=like.dtype, device=like.device)
        return torch.full([1], value, dtype=like.dtype, device=like.device)
    return torch.full([1], value, dtype=like.dtype, device=like.device)


def counted(size: int, like: Tensor) -> Tensor:
    """A `size` that need not be fixed, as an int64 `number`."""
    return torch.zeros([1], dtype=torch.int64, device=like.device) + size


def _replaced(x: Tensor, dim: int, sizes: list[int]) -> list[int]:
    """The shape of `x`, with `sizes` in place of its `dim`."""
    return list(x.shape[:dim]) + sizes + list(x.shape[dim + 1 :])


def resized(x: Tensor, last: int) -> list[int]:
    """The shape of `x`, with another `last` size."""
    return _replaced(x, x.dim() - 1, [last])


def along(values: Tensor, later_dims: int) -> Tensor:
    for _ in range(later_dims):
        values = values.unsqueeze(-1)
    return values


def _source(place: Tensor, size: Tensor, mode: str) -> Tensor:
    """The cell that each `place` repeats. A place that repeats none gets the nearest."""
    if mode == "circular":
        return (place + place.abs() * size) % size
    if mode == "symmetric":
        place = torch.where(place < 0, -1 - place, place) % (2 * size)
        return torch.where(place < size, place, 2 * size - 1 - place)
    if mode == "reflect":
        period = 2 * size - 2 + (size == 1).long()
        place = place.abs() % period
        return torch.where(place < size, place, period - place)
    place = torch.where(place < size, place, size - 1)
    return torch.where(place < 0, 0, place)


def padded(x: Tensor, w: Windows, nothing: Tensor, padding: Tensor | None) -> Tensor:
    """`x` with all the cells that sliding windows reach, so that they need no padding.

    Padding that repeats no cell holds `padding`, if that is given. It otherwise holds `nothing`,
    as does what overhangs it.
    """
    if not slides(w):
        return x
    rank = len(w.axes)
    inside: Tensor | None = None
    within: Tensor | None = None
    for i, a in enumerate(w.axes):
        if w.kind != "floor" or not is_fixed(a.begin + a.end) or a.begin + a.end > 0:
            length = (a.out - 1) * a.stride + span(a)
            size, place = counted(a.size, x), torch.arange(length, device=x.device)
            if w.kind.startswith("same"):
                total = (counted(length, x) - size).clamp(min=0) + int(w.kind == "same_lower")
                place = place - total // 2
            else:
                place = place - a.begin
            x = x.index_select(x.dim() - rank + i, _source(place, size, w.mode))
            if w.mode in ["", "constant"]:
                real = along((place >= 0) & (place < size), rank - 1 - i)
                inside = real if inside is None else inside & real
            if w.kind == "ceil":
                reached = along(place < size + a.end, rank - 1 - i)
                within = reached if within is None else within & reached
    if inside is not None:
        x = torch.where(inside, x, nothing if padding is None else padding.to(x.dtype))
    if within is not None:
        x = torch.where(within, x, nothing)
    return x


def presence(x: Tensor, w: Windows, mask: Tensor | None, counts_padding: bool) -> Tensor:
    """1 at each cell of `padded(x)` that counts and 0 elsewhere. It broadcasts to the planes."""
    ones = torch.ones([a.size for a in w.axes], dtype=x.dtype, device=x.device)
    zero = number(0, x)
    ones = ones if mask is None else torch.where(mask, ones, zero)
    return padded(ones, w, zero, number(1, x) if counts_padding or w.mode != "" else None)


def taps(x: Tensor, w: Windows, i: int, dim: int, nothing: Tensor) -> Tensor:
    """A `padded` tensor whose `dim`, which is axis `i`, is split into the taps and the windows.

    The taps that a short adaptive window lacks hold `nothing`.
    """
    if w.kind == "global":
        return x.unsqueeze(dim + 1)
    a, starts, later = w.axes[i], w.starts, x.dim() - 1 - dim
    tap = torch.arange(a.kernel, device=x.device).unsqueeze(1)
    window = torch.arange(a.out, device=x.device)
    split = _replaced(x, dim, [a.kernel, a.out])
    if starts is not None:
        for earlier in w.axes[:i]:
            window = window + earlier.out
        places = (starts.index_select(starts.dim() - 1, window).unsqueeze(-2) + tap).flatten(-2)
        for _ in range(i):
            places = places.unsqueeze(-2)
        places = along(places, later).expand(_replaced(x, dim, [a.kernel * a.out]))
        return x.gather(dim, places).reshape(split)
    if w.kind == "adaptive":
        places = window * a.size // a.out + tap
        is_real = places * a.out < (window + 1) * a.size
        cells = indexed(x, dim, torch.where(is_real, places, 0))
        return torch.where(along(is_real, later), cells, nothing)
    places = window * a.stride + tap * a.dilation
    if not is_fixed(a.kernel):
        return indexed(x, dim, places)
    return x.index_select(dim, places.flatten()).reshape(split)


def indexed(x: Tensor, dim: int, places: Tensor) -> Tensor:
    """Slower than `index_select` and a reshape, but that cannot split a symbolic product."""
    new = list(range(places.dim()))
    return x.movedim(dim, 0)[places].movedim(new, [dim + each for each in new])
