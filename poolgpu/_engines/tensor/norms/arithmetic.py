"""Chooses the cheapest arithmetic in which a norm's powers neither overflow nor underflow."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor.norms.powers import Exponent
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import Ranges, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.norms import Norm, Power, Weighted, checked_exponent, per_cell
from poolgpu._ops.overflow import magnitude
from poolgpu._ops.tensors import bits, working_dtype
from poolgpu._platform.devices import has_float64

ROOM = {torch.float32: 90, torch.float64: 900}
"""The binary exponent, up or down, that a term may reach and leave room for sums and divisors."""
MANY_CELLS = 1 << 16
"""From here on, a CPU gains more by float32 than it pays to check that float32 will do."""

Factor = tuple[Tensor | None, Power]
"""An operand, and the power of it that is a factor of each term."""


class Arithmetic(NamedTuple):
    dtype: torch.dtype
    scaled: bool
    """Whether powers need a scale to stay in range. That costs far more than a wider dtype."""
    by_logs: bool
    exponent: Exponent
    rank: int

    @property
    def cell_bytes(self) -> int:
        return self.dtype.itemsize * (6 if self.scaled else 1)

    def p(self, planes: Ranges) -> Exponent:
        """The exponent in some planes."""
        p = self.exponent
        return part(p, *planes, *[range(1)] * self.rank) if isinstance(p, Tensor) else p


def arithmetic_for(
    op: Norm | Weighted, exponent: Tensor | None, factors: list[Factor]
) -> Arithmetic:
    """For a sum of products of these `factors`, of which the first is the input."""
    (x, of_input), window = factors[0], op.window
    assert x is not None
    may_read = strategy_of(x).reads_values
    dtype = torch.float64 if has_float64(x.device) else working_dtype(x.dtype)
    exponent = checked_exponent(op, exponent, x.dtype)
    p: Exponent = op.p
    ends = [op.p]
    if exponent is not None:
        p = per_cell(exponent, window, x.new_empty((), dtype=dtype))
        ends = [float(end) for end in torch.aminmax(p)] if may_read else [math.inf]
        if ends[0] == ends[-1] and math.isfinite(ends[0]) and ends[0]:
            p = ends[0]

    def fits(dtype: torch.dtype, reach: Callable[[Tensor], float], factors: list[Factor]) -> bool:
        terms = [
            max(abs(power.slope * end + power.shift) for end in ends)
            * max(reach(operand), _reach([power.floor or 0, abs(window.padding_value)]))
            for operand, power in factors
            if operand is not None
        ]
        return sum(terms) <= ROOM[dtype]

    scaled = dtype != torch.float64 or not (
        fits(dtype, lambda operand: _reach_of(operand.dtype), factors)
        or (may_read and fits(dtype, _measured_reach, factors))
    )
    # In the gradient of an L1 or L2 norm, the input is only a last factor, and needs no room.
    if (
        op.transposed
        and tries_float32(x, p)
        and 0 <= (of_x := of_input.slope * ends[0] + of_input.shift) <= 3
        and not any(power.logs for _, power in factors)
        and 2 * math.prod(window.outs) <= math.prod(window.sizes)
        and fits(torch.float32, _measured_reach, factors[1:] if of_x <= 1 else factors)
    ):
        dtype, scaled = torch.float32, False
    is_unsigned = of_input.floor is not None or of_input.sign != "plain"
    by_logs = dtype != x.dtype != torch.float64 and (is_unsigned or not isinstance(p, Tensor))
    return Arithmetic(dtype, scaled, by_logs and dtype == torch.float64, p, len(window.axes))


def tries_float32(x: Tensor, p: Exponent) -> bool:
    """Whether float32 is worth a try: its products are precise enough, but not its logarithms."""
    is_large = strategy_of(x).reads_values and x.numel() >= MANY_CELLS and x.dtype != torch.float64
    return is_large and not isinstance(p, Tensor) and p in (1, 2, 3, 4)


def least_magnitude(x: Tensor) -> float:
    """The least absolute value in `x` other than 0, or 0 if there is no other."""
    words = bits(x)
    top = torch.iinfo(words.dtype).max
    # Less 1 and without the sign, a zero is the largest of all.
    return abs(float((words - 1).bitwise_and_(top).amin().add_(1).view(x.dtype)))


def _reach(magnitudes: list[float]) -> float:
    """The largest binary exponent, up or down, among the finite `magnitudes`."""
    return max([1, *[abs(math.log2(each)) for each in magnitudes if 0 < each < math.inf]])


@functools.cache
def _reach_of(dtype: torch.dtype) -> float:
    info = torch.finfo(dtype)
    return _reach([info.max, info.tiny * info.eps])


def _measured_reach(x: Tensor) -> float:
    """Infinities and NaN stay what they are in any arithmetic, and do not count."""
    boxes = chunks.groups(strategy_of(x), tuple(map(range, x.shape)), x.element_size())
    ends = [end(part(x, *box)) for box in boxes for end in (least_magnitude, magnitude)]
    return _reach(ends)
