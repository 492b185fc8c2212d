"""The variance and the logsumexp of whole axes, in the plain arithmetic of the working dtype.

Each checks what it has made. Where that may have lost digits or range, the engine's general
method, `careful`, does the chunk again.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor.costs import BOUND_OP, PASS
from poolgpu._engines.tensor.direct.batches import Call, flat
from poolgpu._engines.tensor.direct.steps import Block, Step, reduced
from poolgpu._engines.tensor.native.base import Native
from poolgpu._ops.op import Run
from poolgpu._ops.overflow import looks_finite
from poolgpu._ops.smooth import LOGSUMEXP, STD, Smooth, Variance

_MOST_LOG, _LEAST_LOG = 15, 0.5
"""Beyond these sizes, a logsumexp's gradient may underflow, or its value lose digits."""
_LEAST_SPREAD = 2.0**-20
"""Of the squared mean. Below this, the mean's rounding would show in the deviations."""


class _Found(NamedTuple):
    values: Tensor
    sizes: Tensor
    bounds: tuple[float, float]
    """A value can be trusted if its size lies within these."""
    terms: Tensor
    """The gradient is these, which may be overwritten, times the windows' over `by`."""
    by: Tensor | float

    def is_trusted(self) -> bool:
        least, most = torch.aminmax(self.sizes)
        return self.bounds[0] <= least.item() and most.item() <= self.bounds[1]


def suits(op: Smooth) -> bool:
    is_known = (
        op.window.cells > max(op.correction, 1)
        if isinstance(op, Variance)
        else op.reducer is LOGSUMEXP
    )
    return is_known and op.window.is_whole()


def _logsumexp(op: Smooth, u: Tensor) -> _Found:
    terms = u.exp()
    total = reduced("sum", terms)
    values = total.log()
    return _Found(values, values.abs(), (_LEAST_LOG, _MOST_LOG), terms, total)


def _variance(op: Smooth, u: Tensor) -> _Found:
    assert isinstance(op, Variance)
    count, limit = u.shape[1], math.sqrt(torch.finfo(u.dtype).tiny)
    freedom, mean = count - op.correction, reduced("sum", u).div_(count)
    terms = u - mean[:, None]
    values = reduced("sum", terms * terms).div_(freedom)
    sizes = torch.sub(values, mean.square_(), alpha=_LEAST_SPREAD * count / freedom)
    if op.reducer is STD:
        return _Found(values.sqrt_(), sizes, (limit, 1 / limit), terms, values * freedom)
    return _Found(values, sizes, (limit, 1 / limit), terms, freedom / 2)


def kernel(op: Smooth, call: Call, careful: Run, is_backward: bool) -> Native | None:
    find = _variance if isinstance(op, Variance) else _logsumexp

    def step_for(block: Block) -> Step:
        shape = block.outer, op.window.cells, block.inner

        def found_in(x: Tensor) -> _Found:
            return find(op, flat(x).view(shape).to(call.wide))

        def forward(x: Tensor) -> Tensor:
            values, sizes, (least, most), *_ = found = found_in(x)
            if found.is_trusted():
                return values.contiguous()
            again = flat(careful(op, call.forms(block)[0].over(x), None)).view(values.shape)
            return torch.where((sizes >= least) & (sizes <= most), values, again).contiguous()

        def backward(grad: Tensor, x: Tensor) -> Tensor:
            found = found_in(x)
            shares = flat(grad).view(block.outer, block.inner).to(call.wide) / found.by
            if found.is_trusted() and looks_finite(shares):
                return found.terms.mul_(shares[:, None])
            cells, windows = call.forms(block)
            return op.backward(careful, (cells.over(x), None), [True, False], windows.over(grad))[0]

        run: Callable[..., Tensor] = backward if is_backward else forward
        return Step(4 * PASS * block.cells + 12 * BOUND_OP, lambda: run)

    if is_backward:
        return call.batched(step_for, [call.windows, call.cells], [(call.cells, call.dtype)])
    return call.batched(step_for, [call.cells], [(call.windows, call.dtype)])
