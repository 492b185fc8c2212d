"""Whole planes on a CPU, whose keys numpy selects or sorts in place."""

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.sorting.picks import Pick, ranks_for, results_of, sort_keys
from poolgpu._engines.tensor.strategy import HOST, strategy_of
from poolgpu._engines.tensor.tensors import part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.winners.keys import values_of
from poolgpu._ops.order import MODE, OrderStatistic
from poolgpu._ops.tensors import bits


def pool(op: OrderStatistic, x: Tensor, mask: Tensor | None, results: list[Tensor]) -> None:
    window = op.window
    planes, cells = tuple(map(range, x.shape[: -len(window.axes)])), tuple(map(range, window.sizes))
    room = strategy_of(x).thread_bytes // (window.cells * x.element_size())
    for some in chunks.cut(planes, room):
        patch = Patch(window, some, cells, cells)
        own, kept = patch.of(x), patch.kept(mask)
        kept = None if kept is None else kept.expand(own.shape).reshape(-1, window.cells)
        found = _of_rows(op, own.reshape(-1, window.cells), kept)
        for result, values in zip(results, found, strict=True):
            target = part(result, *some, *map(range, window.outs))
            target.copy_(values.expand(target.numel(), 1).view(target.shape))


def _of_rows(op: OrderStatistic, rows: Tensor, kept: Tensor | None) -> list[Tensor]:
    (keys, is_nan, is_exact), size = sort_keys(rows, op, kept), rows.shape[1]
    has_nan = None if is_nan is None else is_nan.any(-1, keepdim=True)
    count = torch.tensor([[size]], device=HOST) if kept is None else kept.sum(-1, keepdim=True)

    # numpy's vector instructions take 32 bits or more, and select only one rank.
    wide = torch.promote_types(keys.dtype, torch.int32)
    ordered = scratch.dense(keys, keys.shape, wide).copy_(keys)
    if op.reducer is MODE:
        ordered.numpy().sort()
        ranks, weight = _longest_runs(ordered.numpy(), count.expand(len(rows), 1).numpy()), None
        ranks = (ranks if has_nan is None else ranks * ~has_nan)[None]
    else:
        ranks, weight = ranks_for(op, count, size, has_nan, rows.dtype)
        if ranks.numel() == 1:
            ordered.numpy().partition(int(ranks))
        else:
            ordered.numpy().sort()

    def picked(rank: Tensor) -> Pick:
        key = ordered.gather(-1, rank.expand(len(rows), 1)).to(keys.dtype)
        if is_exact and not op.keeps_winners:
            return values_of(key, op.reducer, rows.dtype), None
        holds = keys.numpy() == key.numpy()
        holds = holds if kept is None else holds & kept.numpy()
        tap = torch.from_numpy(holds.argmax(-1)[:, None])
        return bits(rows).gather(-1, tap).view(rows.dtype), tap if op.keeps_winners else None

    return results_of(op, [picked(rank) for rank in ranks], weight, count > 0, is_exact)


def _longest_runs(ordered: np.ndarray, count: np.ndarray) -> Tensor:
    """Where the first longest run of equal keys starts, among the first `count` of each row."""
    size, is_start = ordered.shape[1], np.ones(ordered.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_start[:, 1:])
    starts = np.flatnonzero(is_start)
    firsts = np.searchsorted(starts, np.arange(len(ordered)) * size)
    lengths = np.diff(starts, append=ordered.size)
    # Cells that do not count have the highest key, and so end a row's last run.
    lengths[np.append(firsts[1:], len(starts)) - 1] -= size - count[:, 0]
    lengths *= size
    lengths -= np.remainder(starts, size, out=starts)
    return torch.from_numpy(-np.maximum.reduceat(lengths, firsts) % size)[:, None]
