"""Variance, logsumexp and soft pooling.

Each works on the cells' distances from the largest of them. No result depends on that choice, so no
gradient passes through it: a cell's own distance, `x - x.detach()`, is 0 and carries the gradient.
Infinities and NaN are kept out of every product, where they would reach the gradient of a window
that has none.
"""

import math

import torch
from torch import Tensor

from poolgpu._export.order import unless_empty
from poolgpu._export.sums import narrowed, widened
from poolgpu._export.traversal import State, traversal
from poolgpu._export.windows import Windows, number, padded, presence


def _cells(x: Tensor, w: Windows, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Three tensors of the `padded` cells: the finite ones that count, with 0 for the rest; where
    those lie; and the infinities and NaN that count, again with 0 for the rest.
    """
    u = widened(x)
    zero, is_real = number(0, u), presence(u, w, mask, False) > 0
    u = padded(u, w, zero, w.value)
    is_finite = u.abs() < math.inf
    is_plain = is_real & is_finite
    odd = torch.where(is_real & ~is_finite, u.detach(), zero)
    return torch.where(is_plain, u, zero), is_plain, odd


def _unit(width: Tensor) -> Tensor:
    """What distances are measured in, so that their squares neither overflow nor underflow."""
    least = number(1e-300 if width.dtype == torch.float64 else 1e-36, width)
    return torch.where(width > 0, torch.where(width > least, width, least), number(1, width))


def _merged_moments(state: State, dim: int) -> State:
    """Chan's merge. A state is the count, the largest cell, its distance from the least, and in
    that `_unit` the mean's offset from the largest and the sum of the squared deviations.
    """
    count, top, width, offset, squares = state
    total, new_top = count.sum(dim, keepdim=True), top.amax(dim, keepdim=True)
    gap = torch.where(count > 0, top - new_top, number(0, top))
    new_width = (width - gap).amax(dim, keepdim=True)
    unit = _unit(new_width)
    ratio = _unit(width) / unit
    means = gap / unit + offset * ratio
    mean = (count * means).sum(dim, keepdim=True) / torch.where(total > 0, total, number(1, total))
    deviation = means - mean
    squares = (squares * ratio * ratio + count * deviation * deviation).sum(dim)
    return [each.squeeze(dim) for each in [total, new_top, new_width, mean]] + [squares]


_moments = traversal(_merged_moments)


def variance(x: Tensor, w: Windows, mask: Tensor | None, correction: float, root: bool) -> Tensor:
    """The variance of each window, or its `root`."""
    u, is_plain, odd = _cells(x, w, mask)
    zero, one, lowest = number(0, u), number(1, u), number(-math.inf, u)
    u = u / 2  # No difference of halves overflows.
    top, nan = torch.where(is_plain, u.detach(), lowest), number(math.nan, u)
    state = [is_plain.to(u.dtype), top, torch.zeros_like(u), u - u.detach()]
    state.append(torch.where(odd == 0, zero, nan))
    count, _, width, _, squares = _moments(state, [zero, lowest, zero, zero, zero], w)

    freedom = count - number(correction, u)
    is_defined = (count > 0) & (freedom > 0) & ~squares.isnan()
    y, unit = squares / torch.where(is_defined, freedom, one), _unit(width)
    if root:
        y = torch.where(y > 0, torch.where(y > 0, y, one).sqrt(), zero) * 2 * unit
    else:
        y = y * 4 * unit * unit
    return narrowed(torch.where(is_defined, y, nan), x)


def _merged_exponentials(state: State, dim: int) -> State:
    """A state is the largest finite cell, the sum of the cells that are +inf or NaN, the sum of
    `exp(x - largest)`, and for soft pooling the same with each term times `x - largest`.
    """
    top = state[0].amax(dim, keepdim=True)
    gap, far = state[0] - top, number(-1000, top)
    gap = torch.where(gap > far, gap, far)  # It is NaN where no cell is finite.
    factor = gap.exp()
    merged = [top.squeeze(dim), state[1].sum(dim), (state[2] * factor).sum(dim)]
    if len(state) > 3:
        merged.append(((state[3] + gap * state[2]) * factor).sum(dim))
    return merged


_exponentials = traversal(_merged_exponentials)


def exponential(x: Tensor, w: Windows, mask: Tensor | None, is_soft: bool) -> Tensor:
    """The logsumexp of each window, or if it `is_soft` its mean under the softmax."""
    u, is_plain, odd = _cells(x, w, mask)
    zero, lowest, distance = number(0, u), number(-math.inf, u), u - u.detach()
    weight = torch.where(is_plain, distance.exp(), zero)
    state = [torch.where(is_plain, u.detach(), lowest), torch.where(odd < 0, zero, odd), weight]
    if is_soft:
        state.append(distance * weight)
    state = _exponentials(state, [lowest, zero, zero, zero][: len(state)], w)

    total = torch.where(state[2] > 0, state[2], number(1, u))
    y = state[0] + (state[3] / total if is_soft else total.log())
    y = torch.where(state[1] == 0, y, state[1])
    return narrowed(unless_empty(y, zero, w, mask) if is_soft else y, x)
