"""Binds `roi_align`, `roi_pool` and their gradients. Their tensors have the channels first."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.cpp import library
from poolgpu._engines.cpp.layout import Form
from poolgpu._engines.cpp.library import Function, Kernel
from poolgpu._engines.cpp.walks import VISIT
from poolgpu._ops.bags.boxes import SampledBins, WholeBins
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagScatterAdd, BagSum
from poolgpu._ops.op import Run
from poolgpu._ops.tensors import result_strides


class _Call:
    def __init__(self, op: BagOp, channels: int, dtype: torch.dtype) -> None:
        self._op, self._channels, self._dtype = op, channels, dtype
        window, self._is_last = op.window, op.order[-1] == -len(op.order)
        self.cells, self.bins = (
            self._form(n, self._is_last, dtype) for n in (window.sizes, window.outs)
        )
        self.winners = self._form(window.outs, True, torch.int32)
        columns = 2 * len(window.axes) - 1
        self.boxes = Form((window.outs[0], columns), (columns, 1), torch.float64)
        self.nanoseconds = VISIT * (4 * math.prod(self.bins.shape) + 100 * window.outs[0])
        self.nanoseconds += VISIT / 8 * math.prod(self.cells.shape) * op.transposed

    def _form(self, sizes: Sequence[int], is_last: bool, dtype: torch.dtype) -> Form:
        count, *others = sizes
        first, second, *rest = result_strides(
            (count, self._channels, *others), len(others), is_last
        )
        return Form((self._channels, *sizes), (second, first, *rest), dtype)

    def bound(self, source: str) -> Function:
        bins, (images, *sizes), (boxes, *outs) = (
            self._op.placement,
            self._op.window.sizes,
            self._op.window.outs,
        )
        assert isinstance(bins, SampledBins | WholeBins)
        unused, is_max = [1] * (3 - len(sizes)), isinstance(bins, WholeBins)
        options = (
            (0, 0) if isinstance(bins, WholeBins) else (bins.sampling_ratio, int(bins.aligned))
        )
        plan = self._channels, images, boxes, len(sizes), *unused, *sizes, *unused, *outs
        plan += int(self._is_last), *options, float(bins.scale)
        return library.bound(source, plan, 4, self.nanoseconds, DTYPE=self._dtype, IS_MAX=is_max)


def kernel(op: BagOp, planes: tuple[int, ...], dtype: torch.dtype, careful: Run) -> Kernel | None:
    is_linear = isinstance(op, BagSum) and isinstance(op.placement, SampledBins)
    is_whole = isinstance(op, BagExtreme | BagScatterAdd) and isinstance(op.placement, WholeBins)
    if not (is_linear or is_whole) or len(planes) != 1:
        return None
    call = _Call(op, planes[0], dtype)
    cells, bins, taps, table = call.cells, call.bins, call.winners, call.boxes
    pool = call.bound("box_gradients.cpp" if op.transposed else "boxes.cpp")
    keeps_winners = len(op.dtypes(dtype)) > 1

    def forward(x: Tensor, boxes: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        x, boxes, y = cells.dense(x), table.dense(boxes), bins.new()
        won = taps.new() if keeps_winners else None
        pool(x.data_ptr(), boxes.data_ptr(), y.data_ptr(), 0 if won is None else won.data_ptr())
        return y if won is None else (y, won)

    def backward(y: Tensor, boxes: Tensor, winners: Tensor | None = None, *others: None) -> Tensor:
        y, boxes, out = bins.dense(y), table.dense(boxes), cells.new()
        won = 0 if winners is None else (winners := taps.dense(winners)).data_ptr()
        pool(y.data_ptr(), boxes.data_ptr(), won, out.data_ptr())
        return out

    return Kernel(backward if op.transposed else forward, call.nanoseconds)
