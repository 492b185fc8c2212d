"""Lp norms of low powers, and their gradient, in the plain arithmetic of the working dtype.

Each checks what it has made. Where that may have left the dtype's range, the engine's general
method, `careful`, does the chunk again.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from poolgpu._engines.tensor.costs import BOUND_OP, PASS
from poolgpu._engines.tensor.direct.batches import Call, flat
from poolgpu._engines.tensor.direct.steps import Block, Step
from poolgpu._engines.tensor.direct.sums import summing
from poolgpu._engines.tensor.native.base import Native
from poolgpu._engines.tensor.norms.arithmetic import ROOM, least_magnitude
from poolgpu._engines.tensor.norms.powers import power
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Run
from poolgpu._ops.overflow import looks_finite


def is_plain(op: Norm) -> bool:
    return 1 <= op.p <= 6 and op.floor is None and op.min_count == 1


def _power(u: Tensor, p: float) -> Tensor:
    """`u ** p`, which may be `u`. A power that takes logarithms is in float64."""
    if p in (1, 2, 3):
        return u if p == 1 else u**p
    if p % 1 == 0:
        return power(u, p)
    if p == 0.25:
        return u.sqrt().sqrt_()
    if p % 0.5 == 0:
        return u.sqrt() if p == 0.5 else u.sqrt().mul_(_power(u, p - 0.5))
    return (
        power(u, p).contiguous() if u.dtype == torch.float64 else u.double().log_().mul_(p).exp_()
    )


def _passes(p: float) -> float:
    return 2 if p % 0.25 == 0 else 20


def forward(op: Norm, call: Call, careful: Run) -> Native | None:
    p, wide, least = op.p, call.wide, 2.0 ** -ROOM[call.wide]
    is_unsigned = op.absolute or p % 2 != 1  # Or else a negative cell gives NaN.

    def step_for(block: Block) -> Step | None:
        if (sums := summing(op.window, op.divisor, False, block, wide)) is None:
            return None

        def build() -> Callable[[Tensor], Tensor]:
            add_up = sums.build()

            def run(x: Tensor) -> Tensor:
                u = flat(x).to(wide)
                u = u.abs() if op.absolute and p % 2 else u
                is_copy = x.dtype != wide and p in (2, 3)
                powers = u.pow_(p) if is_copy else _power(u, p).to(wide)
                total = add_up(powers).as_strided_((block.windows,), (1,))
                low, high = map(float, torch.aminmax(total if is_unsigned else total.abs()))
                y = _power(total, 1 / p).to(wide)
                if high <= 1 / least and (low >= least or has_exact_zeros(flat(x))):
                    return y
                cells, _ = call.forms(block)
                again = careful(replace(op, is_precise=True), cells.over(x), None, None)
                is_held = (total.abs() >= least) & (total.abs() <= 1 / least)
                return torch.where(is_held, y, flat(again))

            return run

        passes = _passes(p) * block.cells + (1 + _passes(1 / p)) * block.windows
        return Step(sums.nanoseconds + PASS * passes + 6 * BOUND_OP, build)

    def has_exact_zeros(u: Tensor) -> bool:
        """Windows of zeros are common, and are exact unless a power underflows or terms cancel."""
        if not (is_unsigned or u.amin() >= 0):
            return False
        return (least_magnitude(u) or 1) >= (2 * least) ** (1 / p)

    return call.batched(step_for, [call.cells], [(call.windows, op.dtypes(call.dtype)[0])])


def backward(op: Norm, call: Call, careful: Run) -> Native | None:
    """From the gradient, `x` and `y`: `x ** (p - 1)` times the spread of `grad / y ** (p - 1)`."""
    p, wide, info = op.p, call.wide, torch.finfo(call.wide)
    # With `y` in this range, a share that underflows is off by less than the least normal number.
    least, most = 2 ** (-ROOM[wide] / p), info.eps ** (-1 / max(p - 1, 0.5))

    def shares_of(grad: Tensor, y: Tensor) -> Tensor | None:
        sizes = y.abs() if p == 1 else y
        nonzero = torch.threshold(sizes, 0, math.inf)
        if not (sizes.amax().item() <= most and nonzero.amin().item() >= least):
            return None
        return (grad * sizes.sign() if p == 1 else grad / _power(nonzero, p - 1)).to(wide)

    def times_slope(total: Tensor, u: Tensor) -> Tensor:
        """A factor at a time, so that no power of a small cell underflows by itself."""
        if op.absolute and p % 2:
            total, u = total.mul_(u.sign()), u.abs()
        if p % 0.5:
            return total.mul_(_power(u, p - 1))
        for _ in range(int(p) - 1):
            total.mul_(u)
        return total.mul_(u.sqrt()) if p % 1 else total

    def step_for(block: Block) -> Step | None:
        if (sums := summing(op.window, op.divisor, True, block, wide)) is None:
            return None

        def build() -> Callable[[Tensor, Tensor, Tensor], Tensor]:
            spread = sums.build()

            def run(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
                if (shares := shares_of(flat(grad), flat(y))) is not None:
                    total = spread(shares).as_strided_((block.cells,), (1,))
                    if p > 1 or op.absolute:
                        total = times_slope(total, flat(x).to(wide))
                    if looks_finite(total):
                        return total
                cells, windows = call.forms(block)
                saved = cells.over(x), windows.over(y), None, None
                return op.backward(careful, saved, [True, False, False], windows.over(grad))[0]

            return run

        passes = (1 + _passes(p)) * (block.cells + block.windows)
        return Step(sums.nanoseconds + PASS * passes + 10 * BOUND_OP, build)

    forms = [call.windows, call.cells, call.windows]
    return call.batched(step_for, forms, [(call.cells, call.dtype)])
