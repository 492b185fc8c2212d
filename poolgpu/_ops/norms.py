"""Lp norms, and the weighted sums that make up their derivatives of every order."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._ops.divisor import Divisor
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.window import Window, cell_by_cell
from poolgpu._ops.op import Op, OpCall, Operands, Run
from poolgpu._ops.records import record
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.sums import Sum, linear_sum
from poolgpu._ops.tensors import along, working_dtype

NORM = Reducer("norm", state_values=2)
WEIGHTED = Reducer("weighted", state_values=2, is_linear=True)

Sign = Literal["plain", "even", "odd"]
Side = Literal["of_input", "of_output"]
_SIDES: tuple[Side, Side] = ("of_input", "of_output")
_SIGN_OF_SLOPE: dict[Sign, Sign] = {"plain": "plain", "even": "odd", "odd": "even"}
MAX_POWER = 1e30
"""Above this and below its inverse, a norm no longer depends on the size of its power."""
_POWER_LIMITS = {torch.float32: (1e-3, 1e4), torch.float64: (1e-11, 1e12)}
"""The least and the greatest size of `p` for those results that raise a rounding error to the power
`1 / p` or `p`. At these limits, their relative error is about 1e-3."""


@record
class Power(NamedTuple):
    """The map `u ** (slope * p + shift) * log(abs(u)) ** logs`, a factor of a norm's derivatives.

    `sign` says what a negative `u` gives: `plain` is `torch.pow`, `even` takes `abs(u)`, and `odd`
    takes `abs(u)` and restores the sign. `u` is first raised to at least `floor`.

    At `u == 0` the map is 0, except that an ungated `u ** 0` that is not `odd` and has no
    logarithm is 1. A `gated` map is also 0 wherever `u` was below `floor`.
    """

    slope: int
    shift: int
    sign: Sign = "plain"
    logs: int = 0
    floor: float | None = None
    gated: bool = False


def per_cell(exponent: Tensor, window: Window, like: Tensor) -> Tensor:
    """Shapes one value per plane to broadcast over the cells of `like`."""
    return along(exponent.to(like.device, like.dtype), -len(window.axes) - 1)


def power_limits(op: "Norm | Weighted", dtype: torch.dtype) -> tuple[float, float, str]:
    """The least and the greatest size of `p` at which `op` is right, and `op` in words."""
    least, most = _POWER_LIMITS[working_dtype(dtype)]
    if isinstance(op, Norm):  # A mean is right at any power.
        return least if op.floor is None else 0, math.inf, "an Lp norm"
    if op.is_by_exponent:
        return least, most, "the derivative in p"
    return 0, most, "the derivative of a norm"


def checked_exponent(
    op: "Norm | Weighted", exponent: Tensor | None, dtype: torch.dtype
) -> Tensor | None:
    """Refuses a power with which `op` would give a wrong result in `dtype`. Engines call it.

    Reading an `exponent` on an accelerator would make the host wait, so there a bad power becomes
    NaN in the tensor that is returned.
    """
    least, most, what = power_limits(op, dtype)
    if (least, most) == (0, math.inf):
        return exponent
    if exponent is None:
        powers = [op.p]
    elif exponent.is_cpu:
        powers = exponent.flatten().tolist()
    else:
        return exponent.masked_fill((exponent.abs() < least) | (exponent.abs() > most), math.nan)
    for p in powers:
        if abs(p) < least or abs(p) > most:
            rule = f"at least {least:g}" if abs(p) < least else f"at most {most:g}"
            hint = "" if dtype == torch.float64 else ". float64 takes a wider range"
            raise ArgumentError(f"p={p:g}: in {dtype}, {what} needs abs(p) of {rule}{hint}")
    return exponent


def kernel_exponent(op: "Norm | Weighted", exponent: Tensor | None, x: Tensor) -> Tensor | None:
    """`checked_exponent` on the device of `x`, for a kernel that makes a bad power NaN itself."""
    if exponent is None or exponent.is_cpu:
        checked_exponent(op, exponent, x.dtype)
    return exponent if exponent is None else exponent.to(x.device)


def _per_plane(cells: Tensor, window: Window, exponent: Tensor) -> Tensor:
    """The transpose of `per_cell`."""
    planes = cells.sum(list(range(-len(window.axes), 0)))
    return planes.sum_to_size(exponent.shape).to(exponent.device, exponent.dtype)


def log_ratios(x: Tensor, y: Tensor, mask: Tensor | None, floor: float | None) -> Tensor:
    """`log(abs(x / y))`, kept finite, so that a cell whose power is 0 adds nothing."""
    x = x if mask is None else torch.where(mask.bool(), x, 1)
    ratios = (x / y).abs_() if floor is None else x / y
    least = ((floor or 0) / y).clamp(min=torch.finfo(y.dtype).tiny)
    return ratios.clamp_min_(least).log_().nan_to_num_(0, 0)


def _sum(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _times(a: Tensor | None, b: Tensor) -> Tensor:
    return b if a is None else a * b


class Norm(Op):
    """`(sum(x ** p) / divisor) ** (1 / p)` for a finite `p` other than 0.

    `x` is first raised to at least `floor`, and made `abs(x)` if `absolute`. An `exponent` stands
    in for `p`, and gets a gradient.
    """

    p: float
    absolute: bool = False
    divisor: Divisor = 1
    floor: float | None = None
    is_precise: bool = False
    """Whether a half type gives float32. The derivatives read the result, and need its digits."""
    min_count: int = 1
    """Windows of fewer cells pass no gradient, not even a NaN. The caller replaces their values."""

    operands = ("x", "mask", "exponent")
    reducer = NORM

    def bound(self, magnitude: float) -> float:
        is_below_sum = self.p >= 1 and self.floor is None
        return magnitude * (self.window.cells if is_below_sum else torch.finfo(torch.float64).max)

    @property
    def power(self) -> Power:
        """What each cell adds to the sum."""
        return Power(1, 0, "even" if self.absolute else "plain", floor=self.floor)

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (working_dtype(dtype) if self.is_precise else dtype,)

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        return replace(self, is_precise=True) if is_differentiated else self, operands

    def finish(self, run: Run, operands: Operands, results: Any) -> Tensor:
        return results.to(operands[0].dtype, copy=True) if self.is_precise else results

    def saves(self, operands: Operands, results: Operands) -> Operands:
        x, mask, exponent = operands
        return x, results[0], mask, exponent

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        saved = self._without_short_windows(run, saved)
        x, _, _, exponent = saved
        of_exponent = None
        if exponent is not None and needs[2]:  # It comes first, to free its workspace for `of_x`.
            of_exponent = _per_plane(grad * self._by_exponent(run, saved), self.window, exponent)
        of_x = run(self._by_input(True, x.dtype), *saved, grad) if needs[0] else None
        return of_x, None, of_exponent

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        (of_x, _, of_exponent), y = tangents, saved[1]
        terms = []
        if of_x is not None:
            terms.append(run(self._by_input(False, y.dtype), *saved, of_x))
        if of_exponent is not None:
            terms.append(self._by_exponent(run, saved) * per_cell(of_exponent, self.window, y))
        return _sum(terms)

    def aten_names(self) -> tuple[str, ...]:
        return "pow.Tensor_Scalar", self.window.aten_name("avg")

    def _without_short_windows(self, run: Run, saved: Operands) -> Operands:
        """Cuts windows below `min_count` out of backward: zeroes their norms, masks their cells."""
        if self.min_count == 1:
            return saved
        (x, y, mask, exponent), window = saved, self.window
        kept = x.new_ones((), dtype=torch.bool) if mask is None else mask
        is_full = run(MinCountMask(window, self.min_count), kept.expand(x.shape))
        y = run(FillEmpty(cell_by_cell(window.outs, window.channels_last), 0), y, is_full)
        return x, y, run(linear_sum(window, transposed=True), is_full.float(), mask), exponent

    def _weighted(self, of_input: Power, transposed: bool, dtype: torch.dtype) -> "Weighted":
        of_output = Power(-1, 1, gated=True)
        return Weighted(self.window, self.p, of_input, of_output, dtype, self.divisor, transposed)

    def _by_input(self, transposed: bool, dtype: torch.dtype) -> "Weighted":
        """`dy/dx = y ** (1 - p) * x ** (p - 1) / divisor`"""
        sign = _SIGN_OF_SLOPE[self.power.sign]
        slope = Power(1, -1, sign, 0, self.floor, gated=self.floor is not None)
        return self._weighted(slope, transposed, dtype)

    def _by_exponent(self, run: Run, saved: Operands) -> Tensor:
        """`dy/dp = y ** (1 - p) * sum(x ** p * log(x / y)) / divisor / p`"""
        x, y, mask, exponent = saved
        p, nonzero = per_cell(exponent, self.window, y), torch.where(y == 0, 1, y)
        terms = replace(self._weighted(self.power, False, y.dtype), is_by_exponent=True)
        if self.window.is_whole():  # Each cell has one `y`, so a single sum will do.
            return run(terms, *saved, log_ratios(x, nonzero, mask, self.floor)) / p
        # The sum without logarithms is `y` too, but has the same rounding errors as the other.
        logs = run(replace(terms, of_input=self.power._replace(logs=1)), *saved, None)
        logs = logs - run(terms, *saved, None) * nonzero.abs().log()
        if self.window.padding_mode == "constant" and self.window.padding_value != 0:
            logs = logs + y * self._padding_logs(run, saved, nonzero, p)
        return logs / p

    def _padding_logs(self, run: Run, saved: Operands, y: Tensor, p: Tensor) -> Tensor:
        """`sum((c / y) ** p * log(c / y)) / divisor` over constant padding. `Weighted` skips it."""
        x, _, mask, _ = saved
        value = abs(self.window.padding_value) if self.absolute else self.window.padding_value
        padded_with_ones = self.window._replace(padding_value=1)
        share = run(Sum(padded_with_ones, self.divisor), y.new_zeros(x.shape), mask)
        ratio = torch.where(share == 0, 1, value / y)
        return share * ratio**p * (math.log(abs(value)) - y.abs().log())


class Weighted(Op):
    """The linear map `a -> of_output(y) * sum(a * of_input(x)) / divisor`, or its transpose.

    Every derivative of a `Norm`, and of this map itself, is a sum of such maps. `a=None` is all
    ones, and constant padding adds nothing. Half types and float32 may mix.
    """

    p: float
    of_input: Power
    of_output: Power
    dtype: torch.dtype
    divisor: Divisor = 1
    transposed: bool = False
    is_by_exponent: bool = False
    """Whether it is part of a derivative in `p`, whose terms cancel if `p` is near 0."""

    operands = ("x", "y", "mask", "exponent", "a")
    reducer = WEIGHTED

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (self.dtype,)

    def saves(self, operands: Operands, results: Operands) -> Operands:
        return operands

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        *point, a = saved
        x, y, _, exponent = point
        # The result times `grad` is bilinear in one input-shaped and one output-shaped tensor.
        cells, windows = (grad, a) if self.transposed else (a, grad)
        to_cells, to_windows = replace(self, transposed=True), replace(self, transposed=False)
        grads: list[Tensor | None] = [None] * 5
        if needs[0]:
            grads[0] = _times(cells, to_cells._slope(run, "of_input", point, windows)).to(x.dtype)
        if needs[1]:
            slopes = to_windows._slope(run, "of_output", point, cells)
            grads[1] = _times(windows, slopes).to(y.dtype)
        if exponent is not None and needs[3]:
            slopes = to_windows._by_exponent(run, point, cells)
            grads[3] = _per_plane(_times(windows, slopes), self.window, exponent)
        if needs[4]:
            transpose = replace(self, transposed=not self.transposed, dtype=a.dtype)
            grads[4] = run(transpose, *point, grad)
        return grads

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        *point, a = saved
        of_x, of_y, _, of_exponent, of_a = tangents
        terms = [] if of_a is None else [run(self, *point, of_a)]
        for side, tangent in zip(_SIDES, (of_x, of_y), strict=True):
            if tangent is None:
                continue
            if (side == "of_input") == self.transposed:  # The tangent has the result's shape.
                terms.append(self._slope(run, side, point, a) * tangent)
            else:
                terms.append(self._slope(run, side, point, _times(a, tangent)))
        if of_exponent is not None:
            slopes = self._by_exponent(run, point, a)
            terms.append(slopes * per_cell(of_exponent, self.window, slopes))
        return _sum(terms).to(self.dtype)

    def _with(
        self, run: Run, side: Side, power: Power, point: Operands, a: Tensor | None
    ) -> Tensor:
        """Applies this map with `power` on one side, in the dtype of the norm."""
        changes: dict[str, Any] = {side: power, "dtype": point[1].dtype}
        return run(replace(self, **changes), *point, a)

    def _slope(self, run: Run, side: Side, point: Operands, a: Tensor | None) -> Tensor:
        """Applies this map with one side's power replaced by its derivative."""
        power: Power = getattr(self, side)
        _, y, _, exponent = point
        p = self.p if exponent is None else per_cell(exponent, self.window, y)
        lower = power._replace(
            shift=power.shift - 1,
            sign=_SIGN_OF_SLOPE[power.sign],
            gated=power.gated or power.floor is not None,
        )
        factor = power.slope * p + power.shift
        slope = self._with(run, side, lower, point, a)
        # The slope of `u ** 0` is 0 even where `1 / u` overflows.
        slope = torch.zeros_like(slope) if exponent is None and factor == 0 else slope * factor
        if not power.logs:
            return slope
        fewer_logs = lower._replace(logs=power.logs - 1)
        return slope + power.logs * self._with(run, side, fewer_logs, point, a)

    def _by_exponent(self, run: Run, point: Operands, a: Tensor | None) -> Tensor:
        """Applies the derivative of this map in `p`."""
        return _sum(
            power.slope * self._with(run, side, power._replace(logs=power.logs + 1), point, a)
            for side, power in zip(_SIDES, (self.of_input, self.of_output), strict=True)
        )
