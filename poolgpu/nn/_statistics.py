"""Modules that pool at any rank and along any axes."""

from torch import Tensor

from poolgpu import functional as F
from poolgpu.nn._base import Masked, Pool, Weighted


class AvgPool(Weighted, function=F.avg_pool): ...


class SumPool(Weighted, function=F.sum_pool): ...


class LPPool(Masked, function=F.lp_pool): ...


class MaxPool(Masked, function=F.max_pool): ...


class MinPool(Masked, function=F.min_pool): ...


class MedianPool(Masked, function=F.median_pool): ...


class ModePool(Masked, function=F.mode_pool): ...


class QuantilePool(Masked, function=F.quantile_pool): ...


class VarPool(Masked, function=F.var_pool): ...


class StdPool(Masked, function=F.std_pool): ...


class LogSumExpPool(Masked, function=F.logsumexp_pool): ...


class SoftPool(Masked, function=F.soft_pool): ...


class BlurPool(Pool, function=F.blur_pool):
    __constants__ = ("kernel_size", "stride", "padding", "dim", "padding_mode")

    def forward(self, input: Tensor) -> Tensor:
        return F.blur_pool(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            dim=self.dim,
            padding_mode=self.padding_mode,
        )
