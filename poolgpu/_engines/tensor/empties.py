"""Finds the windows that have too few cells, and fills them in."""

import torch
from torch import Tensor

from poolgpu._engines.tensor.sums import count
from poolgpu._engines.tensor.tensors import keep, new_results
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.sweep import sweep_for
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.tensors import bits


def min_count_mask(op: MinCountMask, kept: Tensor) -> list[Tensor]:
    (result,) = new_results(op, kept)
    for chunk in sweep_for(op.window, kept, 4).chunks(kept):
        counts = count(op.window, kept, chunk, torch.int32, kept.device)
        torch.gt(counts, op.least - 1, out=chunk.of(result))
    return [result]


def fill(op: FillEmpty, x: Tensor, mask: Tensor) -> list[Tensor]:
    (result,) = new_results(op, x)
    for planes, cells in sweep_for(op.window, x, x.element_size()).chunks(x):
        patch = Patch(op.window, planes, cells, cells)
        bits(patch.of(result)).copy_(bits(keep(patch.of(x), patch.kept(mask), op.value)))
    return [result]
