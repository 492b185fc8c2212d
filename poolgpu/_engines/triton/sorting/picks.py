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
from poolgpu._ops.tensors import bits_of, working_dtype

_RESULTS = ("result", "lower", "upper", "weight")


def key_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype == torch.float64 else torch.int32


def nan_key(dtype: torch.dtype) -> Value:
    return constant(torch.iinfo(dtype).min, dtype)


def absent_key(dtype: torch.dtype) -> Value:
    return constant(torch.iinfo(dtype).max, dtype)


def key_of(cell: Site) -> Number:
    """An integer in the order of the values, with 0 equal to -0, NaN first and no cell last."""
    x = cell.read("x")
    bits = x.view(key_dtype(x.dtype))
    least = nan_key(bits.dtype)
    key = tl.where(x != x, least, tl.where(bits < 0, least - bits, bits))
    return tl.where(cell.is_kept(), key, absent_key(bits.dtype))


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

    def results(self, window: Site, taps: Sequence[Number], weight: Number) -> dict[str, Number]:
        """From the winner, which is -1 for none, and that of a blend's upper cell."""
        found = window._replace(is_item=window.is_item & window.is_real & (taps[0] >= 0))
        cells = [self.cell(found, unravel(tl.maximum(tap, 0), self.kernel)) for tap in taps]
        if not self.blends:
            nan = bits_of(math.nan, window.views["bits"].pointer.dtype)
            bits = tl.where(taps[0] < 0, nan, cells[0].read("bits", as_bits=True))
            return {"result": bits, "lower": taps[0]}
        low, high = (cell.read("x") for cell in cells)
        weight = tl.where(low != low, 0, weight)
        gap = high - low
        between = tl.where(
            tl.is_finite(gap), low + gap * weight, low * (1 - weight) + high * weight
        )
        value = tl.where(
            taps[0] < 0, math.nan, tl.where((weight == 0) | (low == high), low, between)
        )
        fields = value, taps[0], tl.where(weight > 0, taps[1], -1), weight
        return dict(zip(_RESULTS, fields, strict=True))

    def write(self, window: Site, results: dict[str, Number]) -> None:
        for name, value in results.items():
            if name in window.views:
                window.write(name, value, as_bits=name == "result" and not self.blends)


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
    """`bits` is `x` again, for copying a cell as it is."""
    window = op.window.trimmed()
    tensors = plan.named(window, x=x, bits=x, mask=mask) | dict(zip(_RESULTS, results))  # noqa: B905
    padding = Given(bits_of(window.padding_value, x.dtype), key_dtype(x.dtype))
    paddings = plan.paddings_for(window, x) | {"bits": padding}
    reach += axes.reach_of(window)
    return Frame(tensors, len(window.axes), window.channels_last, 1, reach, paddings)
