"""Finds the windows that have too few cells, and fills them in."""

import torch
from torch import Tensor

from poolgpu._engines.tensor.sums import count
from poolgpu._engines.tensor.tensors import keep, new_results, part
from poolgpu._engines.tensor.traversal.regions import Region
from poolgpu._engines.tensor.traversal.sweep import sweep_for
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.tensors import bits


def enough(op: MinCountMask, kept: Tensor) -> list[Tensor]:
    (result,) = new_results(op, kept)
    for planes, outs in sweep_for(op.window, kept, 4).chunks(kept):
        counts = count(op.window, kept, planes, outs, torch.int32, kept.device)
        torch.gt(counts, op.least - 1, out=part(result, *planes, *outs))
    return [result]


def fill(op: FillEmpty, x: Tensor, mask: Tensor) -> list[Tensor]:
    (result,) = new_results(op, x)
    for planes, cells in sweep_for(op.window, x, x.element_size()).chunks(x):
        region = Region(op.window, planes, cells, cells)
        bits(region.of(result)).copy_(bits(keep(region.of(x), region.kept(mask), op.value)))
    return [result]
