"""Modules that pool at any rank and along any axes."""

from typing import Unpack

from torch import Tensor

from poolgpu import functional as F
from poolgpu._arguments.options import DilatedOptions, LpOptions
from poolgpu._checks.values import Ints, Padding
from poolgpu.nn._base import Masked, Pool

__all__ = ["AvgPool", "BlurPool", "LPPool", "MaxPool", "MinPool", "SumPool"]
__all__ += ["MedianPool", "ModePool", "QuantilePool"]
__all__ += ["LogSumExpPool", "SoftPool", "StdPool", "VarPool"]


class _AnyRank(Masked):
    def __init__(
        self,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        *,
        dim: Ints | None = None,
        ceil_mode: bool = False,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dim = dim
        self.ceil_mode = ceil_mode
        self._store(**options)

    def extra_repr(self) -> str:
        names = [*self._positional, *(name for name, _ in self._keywords)]
        own = [name for name in names if name not in self._options]
        return ", ".join(self._shown([*own, *self._changed()]))


class SumPool(_AnyRank, function=F.sum_pool): ...


class LogSumExpPool(_AnyRank, function=F.logsumexp_pool): ...


class SoftPool(_AnyRank, function=F.soft_pool): ...


class AvgPool(_AnyRank, function=F.avg_pool):
    def __init__(
        self,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        *,
        dim: Ints | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__(kernel_size, stride, padding, dim=dim, ceil_mode=ceil_mode, **options)
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override


class LPPool(_AnyRank, function=F.lp_pool):
    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        *,
        dim: Ints | None = None,
        ceil_mode: bool = False,
        **options: Unpack[LpOptions],
    ) -> None:
        super().__init__(kernel_size, stride, padding, dim=dim, ceil_mode=ceil_mode, **options)  # type: ignore[misc]
        self.norm_type = norm_type


class _Picking(_AnyRank):
    def __init__(
        self,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        *,
        dim: Ints | None = None,
        ceil_mode: bool = False,
        return_indices: bool = False,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__(kernel_size, stride, padding, dim=dim, ceil_mode=ceil_mode, **options)
        self.return_indices = return_indices


class MaxPool(_Picking, function=F.max_pool): ...


class MinPool(_Picking, function=F.min_pool): ...


class MedianPool(_Picking, function=F.median_pool): ...


class ModePool(_Picking, function=F.mode_pool): ...


class QuantilePool(_AnyRank, function=F.quantile_pool):
    def __init__(
        self,
        q: float,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        *,
        dim: Ints | None = None,
        ceil_mode: bool = False,
        interpolation: str = "linear",
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__(kernel_size, stride, padding, dim=dim, ceil_mode=ceil_mode, **options)
        self.q = q
        self.interpolation = interpolation


class _Spread(_AnyRank):
    def __init__(
        self,
        kernel_size: Ints | None = None,
        stride: Ints | None = None,
        padding: Padding = 0,
        *,
        dim: Ints | None = None,
        ceil_mode: bool = False,
        correction: float = 1,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__(kernel_size, stride, padding, dim=dim, ceil_mode=ceil_mode, **options)
        self.correction = correction


class VarPool(_Spread, function=F.var_pool): ...


class StdPool(_Spread, function=F.std_pool): ...


class BlurPool(Pool, function=F.blur_pool):
    __constants__ = ("kernel_size", "stride", "padding", "dim", "padding_mode")

    def __init__(
        self,
        kernel_size: Ints = 3,
        stride: Ints | None = 2,
        padding: Padding | None = None,
        *,
        dim: Ints | None = None,
        padding_mode: str | None = "reflect",
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dim = dim
        self.padding_mode = padding_mode

    def forward(self, input: Tensor) -> Tensor:
        return F.blur_pool(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            dim=self.dim,
            padding_mode=self.padding_mode,
        )

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__constants__)
