"""From cells to keys, from a window's count to its ranks, and from the taps found to results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton import axes
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, Value, cast, constant
from poolgpu._engines.triton.frame import Divider, Frame, Site, divider, unravel
from poolgpu._engines.triton.traversals import plan
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.ranks import MIDDLE, Interpolation
from poolgpu._ops.tensors import working_dtype

_QUIET = {torch.int32: 1 << 22, torch.int64: 1 << 51}
"""The bit that marks a quiet NaN."""
_RESULTS = ("result", "lower", "upper", "weight")


def key_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype == torch.float64 else torch.int32


def nan_key(dtype: torch.dtype) -> Value:
    """One less than that of -inf."""
    return constant(torch.iinfo(dtype).min + 3 * _QUIET[dtype] - 2, dtype)


def absent_key(dtype: torch.dtype) -> Value:
    return constant(torch.iinfo(dtype).max, dtype)


def _flipped(bits: Number) -> Number:
    """Puts the bits of floats in the order of their values, and back."""
    return bits ^ (bits >> 8 * bits.dtype.itemsize - 1) & absent_key(bits.dtype)


def key_of(cell: Site) -> Number:
    """An integer in the order of the values, with 0 equal to -0, NaN first and no cell last.

    It compares nothing, since a GPU has only a few registers for the results of comparisons.
    """
    x = cell.read("x") + 0.0  # This makes a zero positive, and a NaN quiet.
    dtype = key_dtype(x.dtype)
    key = _flipped(x.view(dtype)) + constant(_QUIET[dtype], dtype)  # A positive NaN wraps around.
    return tl.maximum(key, tl.where(cell.is_kept(), nan_key(dtype), absent_key(dtype)))


def value_of(key: Number) -> Number:
    """The inverse of `key_of`, but for the sign of a zero and the bits of a NaN."""
    kind = torch.float64 if key.dtype == torch.int64 else torch.float32
    return _flipped(key - constant(_QUIET[key.dtype], key.dtype)).view(kind)


def in_any(condition: Number) -> Number:
    """1 if it holds in any of the program's threads, and otherwise 0."""
    return tl.over_tile("max", condition.to(torch.int32))


class Picker(NamedTuple):
    """What a kernel knows of the call."""

    lines: tuple[axes.Line, ...]
    kernel: tuple[Divider, ...]
    """Its sides but the first."""
    q: Number
    """None for a median."""
    interpolation: Interpolation
    dtype: torch.dtype
    """That of a blend."""

    @property
    def blends(self) -> bool:
        return self.interpolation in ("linear", "midpoint")

    def among(self, count: Number) -> tuple[Number, Number]:
        """`Rank.among`, in a kernel."""
        last = tl.maximum(cast(count, torch.int32) - 1, 0)
        if self.q is None:
            return last >> 1, 0
        # `minimum` changes no value. It keeps the product from being fused with what follows.
        place = tl.minimum(last * self.q, last)
        lower = place.to(torch.int32)
        fraction = place - lower
        if self.interpolation == "linear":
            weight = fraction.to(self.dtype)
            return lower, tl.minimum(weight, 1 - 2.0**-24) if self.dtype.itemsize == 4 else weight
        if self.interpolation == "midpoint":
            return lower, (fraction > 0).to(self.dtype) * 0.5
        if self.interpolation == "nearest":
            return lower + ((fraction > 0.5) | (fraction == 0.5) & (lower & 1 == 1)), 0
        return lower + (fraction > 0) if self.interpolation == "higher" else lower, 0

    def cell(self, window: Site, taps: Sequence[Number]) -> Site:
        triples = zip(self.lines, window.cells, taps, strict=True)
        return axes.reached(window, [line.walk(at)(tap) for line, at, tap in triples])

    def read(self, window: Site, tap: Number) -> Number:
        """The cell at a winner, or NaN for none."""
        cell = self.cell(window, unravel(tl.maximum(tap, 0), self.kernel))
        return tl.where(tap < 0, math.nan, cell.read("x"))

    def write(self, window: Site, values: Sequence, taps: Sequence, weight: Number) -> None:
        """From the winner's cell and its tap, and then those of a blend's upper cell."""
        fields = values[0], *taps
        if self.blends:
            low, high = values
            gap, weight = high - low, tl.where(low != low, 0, weight)
            huge = low * (1 - weight) + high * weight
            between = tl.where(tl.is_finite(gap), low + gap * weight, huge)
            fields = (tl.where((weight == 0) | (low == high), low, between),)
            fields += (taps[0], tl.where(weight > 0, taps[1], -1), weight) if taps else ()
        for name, field in zip(_RESULTS, fields, strict=False):
            if name in window.views:
                window.write(name, field)


def picker_for(op: OrderStatistic, dtype: torch.dtype, is_unrolled: bool) -> Picker:
    window, (q, interpolation) = op.window.trimmed(), op.rank
    line_of = axes.sliding_line if is_unrolled else axes.line_of
    # Float64 is slow on most GPUs, and a quartile's rank is exact without it.
    is_short = is_unrolled and (q * 2**16) % 1 == 0
    return Picker(
        tuple([line_of(window, axis) for axis in window.axes]),
        tuple(map(Divider if is_unrolled else divider, window.kernel[1:])),
        None
        if op.rank == MIDDLE
        else Given(float(q), torch.float32 if is_short else torch.float64),
        interpolation,
        working_dtype(dtype),
    )


def frame_for(
    op: OrderStatistic, x: Tensor, mask: Tensor | None, results: Sequence[Tensor], reach: int = 0
) -> Frame:
    window = op.window.trimmed()
    tensors = plan.named(window, x=x, mask=mask) | dict(zip(_RESULTS, results, strict=False))
    paddings = plan.paddings_for(window, x)
    reach += axes.reach_of(window)
    return Frame(tensors, len(window.axes), window.channels_last, 1, reach, paddings)
