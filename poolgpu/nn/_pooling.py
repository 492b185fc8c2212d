"""Modules that pool over sliding windows."""

from typing import Unpack

import torch

from poolgpu import functional as F
from poolgpu._arguments.options import Options, is_default
from poolgpu._checks.values import Ints, Padding, per_axis
from poolgpu._publish.functions import rank_in
from poolgpu.nn._base import Masked, Weighted


class _Average(Weighted):
    @property
    def _scripts_as_torch(self) -> bool:
        # ONNX drops a fixed divisor, and in 3d torch refuses an axis shorter than the kernel.
        may_be_short = self.ceil_mode or not is_default(self.padding, 0)
        is_3d = rank_in(self._function.__name__) == 3
        has_divisor = getattr(self, "divisor_override", None) is not None
        return not (self._beyond_torch() or has_divisor or (is_3d and may_be_short))


class AvgPool1d(_Average, torch.nn.AvgPool1d, function=F.avg_pool1d): ...


class AvgPool2d(_Average, torch.nn.AvgPool2d, function=F.avg_pool2d): ...


class AvgPool3d(_Average, torch.nn.AvgPool3d, function=F.avg_pool3d): ...


class LPPool1d(Masked, torch.nn.LPPool1d, function=F.lp_pool1d): ...


class LPPool2d(Masked, torch.nn.LPPool2d, function=F.lp_pool2d): ...


class LPPool3d(Masked, torch.nn.LPPool3d, function=F.lp_pool3d): ...


class _Extreme(Masked):
    """Max or min pooling. As in torch, `return_indices` precedes `ceil_mode` only in the module."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        **options: Unpack[Options],
    ) -> None:
        step = kernel_size if stride is None else stride
        super().__init__(kernel_size, step, padding, dilation, return_indices, ceil_mode, **options)

    def _beyond_torch(self) -> list[str]:
        names, rank = super()._beyond_torch(), rank_in(self._function.__name__)
        if rank is not None and "padding" not in names:
            # torch allows at most half the kernel as padding, and ignores the dilation in this.
            kernel = per_axis("kernel_size", self.kernel_size, rank, 0)
            padding = per_axis("padding", self.padding, rank, 0)
            if any(2 * cells > size for cells, size in zip(padding, kernel, strict=True)):
                names.append("padding")
        return names


class _Max(_Extreme):
    @property
    def _scripts_as_torch(self) -> bool:
        # Dilation can empty a window, whose index torch gets wrong.
        return not self._beyond_torch() and is_default(self.dilation, 1)


class MaxPool1d(_Max, torch.nn.MaxPool1d, function=F.max_pool1d): ...


class MaxPool2d(_Max, torch.nn.MaxPool2d, function=F.max_pool2d): ...


class MaxPool3d(_Max, torch.nn.MaxPool3d, function=F.max_pool3d): ...


class MinPool1d(_Extreme, function=F.min_pool1d): ...


class MinPool2d(_Extreme, function=F.min_pool2d): ...


class MinPool3d(_Extreme, function=F.min_pool3d): ...


class SumPool1d(Weighted, function=F.sum_pool1d): ...


class SumPool2d(Weighted, function=F.sum_pool2d): ...


class SumPool3d(Weighted, function=F.sum_pool3d): ...


class MedianPool1d(Masked, function=F.median_pool1d): ...


class MedianPool2d(Masked, function=F.median_pool2d): ...


class MedianPool3d(Masked, function=F.median_pool3d): ...
