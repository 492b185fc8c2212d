"""A masked sum over a whole axis whose cells are dense rows, as a sentence's tokens are.

The mask keeps or drops whole rows, so `embedding_bag` need read only those that it keeps.
"""

import math

import torch
from torch import Tensor

from poolgpu._engines.tensor.costs import LANES
from poolgpu._engines.tensor.direct.steps import reduced
from poolgpu._engines.tensor.native.base import MOST_CELLS
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import new_results
from poolgpu._engines.tensor.traversal.patches import spread_mask
from poolgpu._ops.sums import Sum


def sums(op: Sum, x: Tensor, mask: Tensor | None) -> list[Tensor] | None:
    window, rank = op.window, len(op.window.axes)
    if not (
        mask is not None
        and strategy_of(x).has_costs
        and x.dtype in (torch.float32, torch.float64)
        and window.is_whole()
        and window.channels_last
        and (op.divisor == "real" or not isinstance(op.divisor, str))
    ):
        return None
    *outer, channels = x.shape[:-rank]
    kept, rows = spread_mask(mask, window, len(outer) + 1), x.detach().movedim(-rank - 1, -1)
    if (
        kept.shape[-rank - 1] > 1
        or channels < 2 * LANES
        or not (op.transposed or rows.is_contiguous())
    ):
        return None
    count, length, (result,) = math.prod(outer), window.cells, new_results(op, x)
    kept = kept.bool().expand(*outer, 1, *window.sizes).reshape(count, length)
    by = kept.sum(1, True).clamp_(min=1).to(x.dtype) if op.divisor == "real" else op.divisor
    rows, target = rows.reshape(-1, channels), result.movedim(-rank - 1, -1).view(-1, channels)
    if op.transposed:  # A dropped cell takes a row of zeros, the first.
        shares = torch.cat([rows.new_zeros(1, channels), rows / by])
        owners = torch.arange(1, count + 1, device=x.device)[:, None] * kept
        torch.index_select(shares, 0, owners.view(-1), out=target)
        return [result]
    # Each bag is a stretch of the axis that is short enough to add in sequence.
    cells, stretches = (
        kept.reshape(-1).nonzero()[:, 0],
        torch.arange(0, length, MOST_CELLS, device=x.device),
    )
    firsts = torch.arange(0, count * length, length, device=x.device)[:, None] + stretches
    totals = torch.embedding_bag(rows, cells, torch.searchsorted(cells, firsts.view(-1)))[0]
    torch.div(reduced("sum", totals.view(count, -1, channels)), by, out=target)
    return [result]
