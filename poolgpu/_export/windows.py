"""Where windows lie at any size of the input, and how their cells are fetched.

Cells are fetched through tables of indices. A slice or a pad of a symbolic length would tie the
program to sizes that are odd or even as the example's.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._checks.limits import product
from poolgpu._ops.geometry.sliding import same_padding
from poolgpu._ops.geometry.window import Axis, span
from poolgpu._platform.recorders import is_fixed, is_for_program


class Windows(NamedTuple):
    """A `Window` in the types that TorchScript has."""

    axes: list[Axis]
    kind: str
    """The `Sizing` of sliding windows, and otherwise the `WindowKind`. It is "same" or
    "same_lower" only while the padding depends on a size that is not fixed."""
    mode: str
    """The padding mode, or "" for plain padding."""
    value: Tensor | None
    """What the padding holds, under the mode "constant"."""
    starts: Tensor | None
    """Where listed windows start."""
    footprint: Tensor | None = None
    """Which taps count: bool, of the kernel's shape and on the input's device."""


def kernel_cells(w: Windows) -> int:
    return product([a.kernel for a in w.axes])


def slides(w: Windows) -> bool:
    return w.kind in ["floor", "ceil", "same", "same_lower"]


def may_be_empty(w: Windows) -> bool:
    """Whether a window may hold no cell even without a mask, at some size of the input."""
    if w.footprint is not None:
        return w.mode == "" or w.kind == "ceil"
    if w.mode != "" or not slides(w):
        return False
    found = False
    for a in w.axes:
        cells = span(a.kernel, a.dilation)
        if not is_fixed(cells + a.begin + a.end):
            found = True
        else:
            may_straddle = a.dilation > (a.size if is_fixed(a.size) else 1)
            starts_outside = a.begin > 0 or w.kind.startswith("same")
            found = found or max(a.begin, a.end) >= cells or (may_straddle and starts_outside)
    return found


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
    """`values`, followed by `later_dims` dimensions of size 1."""
    for _ in range(later_dims):
        values = values.unsqueeze(-1)
    return values


def _repeated_cell(place: Tensor, size: Tensor, mode: str) -> Tensor:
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

    `nothing` is a value that the reducer ignores. It fills the overhang, and also plain or constant
    padding unless `padding` gives that a value.
    """
    if not slides(w):
        return x
    rank = len(w.axes)
    is_input: Tensor | None = None
    is_reached: Tensor | None = None
    for i, a in enumerate(w.axes):
        if w.kind != "floor" or not is_fixed(a.begin + a.end) or a.begin + a.end > 0:
            cells, size, begin = span(a.kernel, a.dilation), counted(a.size, x), a.begin
            place = torch.arange((a.out - 1) * a.stride + cells, device=x.device)
            if w.kind.startswith("same"):
                # From a tensor, the padding puts no condition on a symbolic size.
                begin = same_padding(size, cells, a.stride, w.kind)[0]  # type: ignore[arg-type]
            place = place - begin
            x = x.index_select(x.dim() - rank + i, _repeated_cell(place, size, w.mode))
            if w.mode in ["", "constant"]:
                real = along((place >= 0) & (place < size), rank - 1 - i)
                is_input = real if is_input is None else is_input & real
            if w.kind == "ceil":
                reached = along(place < size + a.end, rank - 1 - i)
                is_reached = reached if is_reached is None else is_reached & reached
    if is_input is not None:
        x = torch.where(is_input, x, nothing if padding is None else padding.to(x.dtype))
    if is_reached is not None:
        x = torch.where(is_reached, x, nothing)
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
    """`x` at `places`. `index_select` is faster, but a reshape cannot split a symbolic product."""
    new = list(range(places.dim()))
    return x.movedim(dim, 0)[places].movedim(new, [dim + each for each in new])
