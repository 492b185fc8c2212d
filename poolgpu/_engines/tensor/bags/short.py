"""Sums and means of short segments on a CPU, by one of torch's kernels and with no lists."""

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor.native.base import MOST_CELLS
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import new_results
from poolgpu._ops.bags.ops import BagSum
from poolgpu._ops.bags.segments import Index, Lengths, Offsets
from poolgpu._ops.overflow import looks_finite
from poolgpu._ops.tensors import working_dtype


def sums(op: BagSum, x: Tensor, places: Tensor) -> list[Tensor] | None:
    """None unless each cell is a dense row, and few enough are added in sequence."""
    segments, (axis,) = op.placement, op.window.axes[-1:]
    if not (
        isinstance(segments, Index | Lengths)
        and strategy_of(x).has_costs
        and x.is_floating_point()
        and x.dtype == working_dtype(x.dtype)
        and op.order == (-1, -2)
        and x.dim() == 2
        and x.shape[0] > 1
        and axis.out <= 4 * axis.size
    ):
        return None
    rows, (edges, is_sorted) = x.detach().T, _edges(op, places)
    lengths = edges[1:] - edges[:-1]
    by = torch.from_numpy(np.maximum(lengths, 1)[:, None].astype(rows.numpy().dtype))
    if op.transposed:
        (result,), shares = new_results(op, x), rows / by if op.is_mean else rows
        if not isinstance(segments, Index):
            places = torch.repeat_interleave(torch.from_numpy(lengths), output_size=axis.size)
        torch.index_select(shares.contiguous(), 0, places, out=result.T)
        return [result]
    if lengths.max() > MOST_CELLS or not rows.is_contiguous():
        return None
    if is_sorted:
        cells = torch.arange(axis.size, device=x.device)
        total = torch.embedding_bag(rows, cells, torch.from_numpy(edges), include_last_offset=True)[
            0
        ]
    else:
        total = rows.new_zeros(axis.out, rows.shape[1])
        total.scatter_add_(0, places[:, None].expand_as(rows), rows)
    if op.is_mean and not looks_finite(total.div_(by)):
        return None
    if not lengths.all():
        total.index_fill_(0, torch.from_numpy(np.flatnonzero(lengths == 0)), op.fill)
    return [total.t_()]


def _edges(op: BagSum, places: Tensor) -> tuple[np.ndarray, bool]:
    """Where each segment would start among sorted cells, and then the end; and whether they are."""
    entries, (count,) = places.numpy(), op.window.outs
    if isinstance(op.placement, Offsets):
        return entries.copy(), True
    is_index = isinstance(op.placement, Index)
    if is_index and (entries[1:] >= entries[:-1]).all():
        return entries.searchsorted(np.arange(count + 1)), True
    lengths = np.bincount(entries, minlength=count) if is_index else entries
    return np.concatenate([[0], lengths.cumsum()]), not is_index
