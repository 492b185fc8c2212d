"""Padding that has a mode, where shaders do not read it: in pieces, and in transposes."""

from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._window import PaddingMode, Window


def cut(
    tensor: Tensor, dim: int, cells: range, mode: PaddingMode | None, fill: Tensor | None = None
) -> Tensor:
    """The `cells` of `tensor` along `dim`. Those outside it follow `mode`, or hold `fill`."""
    size = tensor.shape[dim]
    low, high = min(max(cells.start, 0), size), max(min(cells.stop, size), 0)
    inside = tensor.narrow(dim, low, max(high - low, 0))
    if inside.shape[dim] == len(cells):
        return inside

    def outside(start: int, stop: int) -> Tensor:
        stop = max(start, stop)
        if mode == "constant":
            assert fill is not None
            shape = list(tensor.shape)
            shape[dim] = stop - start
            return fill.to(tensor.device).expand(shape)
        at = torch.arange(start, stop, device=tensor.device)
        edge = at.clamp(0, size - 1)
        source = {"reflect": 2 * edge - at, "circular": at % size}.get(mode or "", edge)
        return tensor.movedim(dim, 0)[source].movedim(0, dim)

    before = outside(cells.start, min(cells.stop, 0))
    return torch.cat([before, inside, outside(max(cells.start, size), cells.stop)], dim)


def padded(tensor: Tensor, window: Window) -> Tensor:
    """An input-shaped tensor with the padding that repeats its cells."""
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        tensor = cut(tensor, dim, range(-axis.begin, axis.size + axis.end), window.padding_mode)
    return tensor


def unpadded(tensor: Tensor, window: Window, total: Callable[[Tensor], Tensor]) -> Tensor:
    """The transpose of `padded`: adds each padding cell to the cell that it repeats.

    `total` sums over the first dimension, in a shader. `tensor` is overwritten.
    """
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        size, begin, end = axis.size, axis.begin, axis.end
        before, cells, after = tensor.movedim(dim, 0).split([begin, size, end])
        if window.padding_mode == "replicate":
            pairs = [(cells[:1], before[:, None]), (cells[-1:], after[:, None])]
        elif window.padding_mode == "reflect":
            pairs = [
                (cells[1:], before.flip(0)[None]),
                (cells[size - 1 - end :], after.flip(0)[None]),
            ]
        else:
            pairs = [(cells[size - begin :], before[None]), (cells, after[None])]
        for target, terms in pairs:
            if terms.numel():
                target = target[: terms.shape[1]]
                target.copy_(total(torch.cat([target[None], terms])))
        tensor = cells.movedim(0, dim)
    return tensor
