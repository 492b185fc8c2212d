"""Binds the sums, means and extremes of segments."""

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.bags import Forms, over_bags
from poolgpu._engines.cpp.layout import Form
from poolgpu._engines.cpp.library import Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.bags.ops import BagOp, BagSum
from poolgpu._ops.bags.segments import Index, Lengths, Offsets
from poolgpu._ops.op import Run
from poolgpu._ops.order import MIN


def kernel(
    op: BagOp, planes: tuple[int, ...], dtype: torch.dtype, is_swapped: bool, careful: Run
) -> Kernel | None:
    ((cells, count, *_),), spelling = op.window.axes, type(op.placement)
    entries = {Lengths: count, Offsets: count + 1, Index: cells}
    # Each cell's channels must be innermost, and so must those of the results.
    if spelling not in entries or len(planes) > 1 or (planes and op.order != (-1, -2)):
        return None
    channels = planes[0] if planes else 1

    def form(length: int, dtype: torch.dtype) -> Form:
        own = Form((*planes, length), (1, channels)[-len(planes) - 1 :], dtype)
        return own.swapped() if is_swapped else own

    rows, pooled, winners = form(cells, dtype), form(count, dtype), form(count, torch.int32)
    places, is_mean = Form((entries[spelling],), (1,), torch.int64), op.is_average
    plan = cells, count, channels, list(entries).index(spelling), int(is_mean), float(op.fill)
    time = VISIT * (cells + count) * (4 + channels / 4)
    macros = {"IS_MAX": not isinstance(op, BagSum), "LEAST": op.reducer is MIN}
    pool = library.bound(
        "segments.cpp", plan, 4, time, DTYPE=dtype, TRANSPOSED=op.transposed, **macros
    )

    def mend(y: Tensor, x: Tensor, places: Tensor) -> None:
        y, x = (y.T, x.T) if is_swapped else (y, x)
        y.copy_(torch.where(y.isfinite(), y, careful(op, x, places)))

    return Kernel(over_bags(op, pool, Forms(rows, pooled, winners, places), mend), time)
