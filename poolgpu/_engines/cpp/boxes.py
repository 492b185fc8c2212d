"""Binds `roi_align`, `roi_pool` and their gradients."""

import math
from collections.abc import Sequence

import torch

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.bags import Forms, over_bags
from poolgpu._engines.cpp.layout import Form
from poolgpu._engines.cpp.library import Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.bags.boxes import SampledBins, WholeBins
from poolgpu._ops.bags.ops import BagOp, BagSum
from poolgpu._ops.tensors import result_strides


def kernel(
    op: BagOp, planes: tuple[int, ...], dtype: torch.dtype, is_swapped: bool
) -> Kernel | None:
    bins, (images, *sizes), (count, *outs) = op.placement, op.window.sizes, op.window.outs
    if isinstance(op, BagSum) and isinstance(bins, SampledBins):
        options = max(bins.sampling_ratio, 0), int(bins.aligned), float(bins.scale)
    elif not isinstance(op, BagSum) and isinstance(bins, WholeBins):
        options = 0, 0, float(bins.scale)
    else:
        return None
    if len(planes) != 1:
        return None
    (channels,), rank, is_last = planes, len(sizes), op.order[-1] == -len(op.order)

    def form(first: int, others: Sequence[int], is_last: bool, dtype: torch.dtype) -> Form:
        shape = first, channels, *others
        users = Form(shape, result_strides(shape, rank, is_last), dtype)
        return users if is_swapped else users.swapped()

    cells, pooled = form(images, sizes, is_last, dtype), form(count, outs, is_last, dtype)
    boxes = Form((count, 1 + 2 * rank), (1 + 2 * rank, 1), torch.float64)
    time = VISIT * (
        4 * math.prod(pooled.shape) + 100 * count + math.prod(cells.shape) / 8 * op.transposed
    )
    unused, source = [1] * (3 - rank), "box_gradients.cpp" if op.transposed else "boxes.cpp"
    plan = channels, images, count, rank, *unused, *sizes, *unused, *outs, int(is_last), *options
    pool = library.bound(source, plan, 4, time, DTYPE=dtype, IS_MAX=isinstance(bins, WholeBins))
    forms = Forms(cells, pooled, form(count, outs, True, torch.int32), boxes)
    return Kernel(over_bags(op, pool, forms), time)
