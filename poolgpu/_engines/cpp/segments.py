"""Binds the sums, means and extremes of segments. A tensor has the shape `(channels, cells)`."""

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import MOST_COPIED, Form
from poolgpu._engines.cpp.library import Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagSum
from poolgpu._ops.bags.segments import Index, Lengths, Offsets
from poolgpu._ops.op import Results, Run
from poolgpu._ops.order import MIN


def kernel(op: BagOp, planes: tuple[int, ...], dtype: torch.dtype, careful: Run) -> Kernel | None:
    ((cells, count, *_),), spelling = op.window.axes, type(op.placement)
    entries = {Lengths: count, Offsets: count + 1, Index: cells}
    # Each cell's channels must be innermost, and so must those of the results.
    if spelling not in entries or len(planes) > 1 or (planes and op.order != (-1, -2)):
        return None
    channels = planes[0] if planes else 1

    def form(length: int, dtype: torch.dtype) -> Form:
        return Form((*planes, length), (1, channels)[-len(planes) - 1 :], dtype)

    rows, pooled, winners = form(cells, dtype), form(count, dtype), form(count, torch.int32)
    places, is_mean = Form((entries[spelling],), (1,), torch.int64), op.is_average
    plan = cells, count, channels, list(entries).index(spelling), int(is_mean), float(op.fill)
    time = VISIT * (cells + count) * (4 + channels / 4)
    macros = {"IS_MAX": not isinstance(op, BagSum), "LEAST": op.reducer is MIN}
    pool = library.bound(
        "segments.cpp", plan, 4, time, DTYPE=dtype, TRANSPOSED=op.transposed, **macros
    )
    keeps_winners = isinstance(op, BagExtreme) and op.keeps_winners

    def forward(x: Tensor, given: Tensor) -> Results:
        x, given, y = rows.dense(x, MOST_COPIED), places.dense(given), pooled.new()
        won = winners.new() if keeps_winners else None
        if pool(x.data_ptr(), given.data_ptr(), y.data_ptr(), 0 if won is None else won.data_ptr()):
            torch.where(y.isfinite(), y, careful(op, x, given), out=y)
        return y if won is None else (y, won)

    def backward(y: Tensor, given: Tensor, won: Tensor | None = None, *others: None) -> Tensor:
        y, given, out = pooled.dense(y), places.dense(given), rows.new()
        at = 0 if won is None else (won := winners.dense(won)).data_ptr()
        pool(y.data_ptr(), given.data_ptr(), at, out.data_ptr())
        return out

    return Kernel(backward if op.transposed else forward, time)
