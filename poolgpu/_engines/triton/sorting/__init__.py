"""Medians and quantiles.

| file | for | cost of a window of `n` cells |
|---|---|---|
| `network.py` | small windows: one kernel, with `merges.py` in registers | `n * log(n)` |
| `tiles.py` | all others: torch sorts the cells that windows share | a few cells of a sort |
| `bins.py` | then finds each window's cell among them, unless a tile is one window | `sqrt(n)` |
"""

from torch import Tensor

from poolgpu._engines.triton.sorting import network, tiles
from poolgpu._engines.triton.sorting.tiling import tiling_for
from poolgpu._ops.geometry.tiles import check_footprint
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.networks import MAX_TAPS
from poolgpu._ops.order import OrderStatistic


def refusal(window: Window) -> str | None:
    window = window.trimmed()
    if window.taps <= MAX_TAPS or tiling_for(window):
        return None
    return "a median or a quantile has windows of 2**31 cells, or of about 2**21 that overlap"


def statistic(op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: None) -> list[Tensor]:
    check_footprint(op.window, x.shape)
    is_small = network.takes(op.window.trimmed(), x.dtype, mask is not None)
    return (network.pool if is_small else tiles.pool)(op, x, mask)
