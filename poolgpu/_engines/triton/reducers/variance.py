"""A variance or its root, by Chan's pairwise merge, and its derivatives.

Cells are quartered, so that no difference overflows. A mean is kept as an *anchor*, which is the
cell of the greatest magnitude, and an *offset* from it. Close anchors have an exact difference,
unlike rounded means. Squared deviations are summed in the `unit_of` the anchor, where they neither
overflow nor underflow.
"""

import math
from dataclasses import dataclass

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import Site
from poolgpu._engines.triton.reducers.floats import Scaling, inverse, unit_of


def _joined_means(a: State, b: State, shares: State) -> State:
    """The anchor and the offset of both, and the step from the mean of `a` to that of `b`."""
    step = (b[0] - a[0]) + (b[1] - a[1])
    from_a, from_b = (a[0], a[1] + step * shares[1]), (b[0], b[1] - step * shares[0])
    return *tl.either(abs(a[0]) >= abs(b[0]), from_a, from_b), step


@dataclass(frozen=True)
class Moments(Scaling):
    """The state is the count, the anchor, the offset and the squares."""

    is_root: bool
    correction: Number

    float32_cost = 40

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,) * 4

    def enter(self, source: Site) -> State:
        x = source.read("x")
        return 1, x * 0.25, 0, x * 0  # A cell that is not finite makes the squares NaN.

    def combine(self, a: State, b: State) -> State:
        count = a[0] + b[0]
        per_cell = 1 / tl.maximum(count, 1)
        shares = a[0] * per_cell, b[0] * per_cell
        anchor, offset, step = _joined_means(a[1:3], b[1:3], shares)
        per_unit, pairs = inverse(unit_of(anchor)), a[0] * shares[1]
        of_a, of_b, step = unit_of(a[1]) * per_unit, unit_of(b[1]) * per_unit, step * per_unit
        squares = step * pairs * step + a[3] * of_a * of_a + b[3] * of_b * of_b
        if len(a) == 4:
            return count, anchor, offset, squares
        *mean, other_step = _joined_means(a[4:6], b[4:6], shares)
        products = step * pairs * other_step + a[6] * of_a + b[6] * of_b
        return count, anchor, offset, squares, *mean, products

    def _freedom(self, count: Number) -> tuple[Number, Number]:
        """`count - correction`, and whether there are enough cells."""
        return count - self.correction, count > tl.maximum(self.correction, 0)

    def finish(self, state: State, target: Site) -> State:
        freedom, is_defined = self._freedom(state[0])
        ratio, unit = state[3] / freedom, unit_of(state[1])
        value = tl.call("sqrt", ratio) * 4 * unit if self.is_root else ratio * 16 * unit * unit
        return (tl.where(is_defined, value, math.nan),)

    def _slope(self, state: State) -> tuple[Number, Number]:
        """The derivative by a cell that lies one unit above the mean, and whether there is one."""
        (freedom, is_defined), squares = self._freedom(state[0]), state[3]
        of_root, of_variance = tl.call("rsqrt", squares * freedom), (squares * 0 + 8) / freedom
        return of_root if self.is_root else of_variance, is_defined & (squares != 0)

    def _in_units(self, value: Number, state: State) -> Number:
        """The last factor of a variance's `_slope`, which on its own might overflow."""
        return value if self.is_root else value * unit_of(state[1])


@dataclass(frozen=True)
class VarianceTangent(Moments):
    """The state goes on with the anchor and the offset of the tangents `a`.

    Last comes the sum of the products of a cell's two deviations.
    """

    float32_cost = 66

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,) * 7

    def enter(self, source: Site) -> State:
        return *super().enter(source), source.read("a") * 0.25, 0, 0

    def finish(self, state: State, target: Site) -> State:
        slope, has_slope = self._slope(state)
        return (tl.where(has_slope, self._in_units(state[6] * slope, state) * 4, 0),)


@dataclass(frozen=True)
class VarianceSeeds(Moments):
    """Gives the line along which each window hands its `grad` to its cells. See `Lines`."""

    def finish(self, state: State, target: Site) -> State:
        (count, anchor, offset, squares), grad = state, target.read("grad")
        slope, has_slope = self._slope(state)
        # From the anchor's unit to that of the deviations.
        unit = unit_of(anchor)
        steepness = inverse(unit_of(tl.call("sqrt", squares / count) * unit))
        slope = self._in_units(slope * inverse(steepness * unit) * grad, state)
        place = tl.either(squares == squares, (steepness, anchor), (0, 0))
        line = *place, slope, slope * (offset * -steepness)
        return tl.either(has_slope & (grad != 0), line, self.empty)


@dataclass(frozen=True)
class Lines(Scaling):
    """Adds lines `(cell / 4 - anchor) * steepness * slope + height`, and reads off a cell's sum.

    The steepness is the inverse of a power of two near the window's deviations. A sum takes the
    anchor of the steeper line, which would magnify any rounding.
    """

    float32_cost = 48

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,) * 4

    def combine(self, a: State, b: State) -> State:
        steepness, anchor = tl.either(a[0] >= b[0], a[:2], b[:2])
        width = inverse(steepness)
        slope = a[0] * width * a[2] + b[0] * width * b[2]
        return steepness, anchor, slope, _height(a, anchor) + _height(b, anchor)

    def finish(self, state: State, target: Site) -> State:
        x = target.read("x")  # If it is not finite, each of its windows has a NaN line or none.
        return (_height(state, tl.where(tl.is_finite(x), x * 0.25, 0)),)


def _height(line: State, quarter: Number) -> Number:
    steepness, anchor, slope, height = line
    return (quarter - anchor) * steepness * slope + height
