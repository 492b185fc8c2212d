"""Modules that pool over sliding windows."""

from typing import Unpack

import torch

from poolgpu import functional as F
from poolgpu._arguments.options import DilatedOptions, Options, TorchLpOptions, is_default
from poolgpu._checks.values import Ints, Padding, per_axis
from poolgpu._publish.functions import rank_in
from poolgpu.nn._base import Masked

__all__ = ["AvgPool1d", "AvgPool2d", "AvgPool3d"]
__all__ += ["LPPool1d", "LPPool2d", "LPPool3d"]
__all__ += ["MaxPool1d", "MaxPool2d", "MaxPool3d"]
__all__ += ["MinPool1d", "MinPool2d", "MinPool3d"]
__all__ += ["SumPool1d", "SumPool2d", "SumPool3d"]
__all__ += ["MedianPool1d", "MedianPool2d", "MedianPool3d"]


class _Average(Masked):
    @property
    def _scripts_as_torch(self) -> bool:
        # ONNX drops a fixed divisor, and in 3d torch refuses an axis shorter than the kernel.
        may_be_short = self.ceil_mode or not is_default(self.padding, 0)
        is_3d = rank_in(self._function.__name__) == 3
        has_divisor = getattr(self, "divisor_override", None) is not None
        return not (self._beyond_torch() or has_divisor or (is_3d and may_be_short))


class AvgPool1d(_Average, torch.nn.AvgPool1d, function=F.avg_pool1d):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)  # type: ignore[arg-type]
        if isinstance(padding, str):  # torch has split it into a tuple of letters.
            self.padding = padding  # type: ignore[assignment]
        self._store(**options)


class _Avg(_Average):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__(
            kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )
        self._store(**options)


class AvgPool2d(_Avg, torch.nn.AvgPool2d, function=F.avg_pool2d): ...


class AvgPool3d(_Avg, torch.nn.AvgPool3d, function=F.avg_pool3d): ...


class _Lp(Masked):
    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
        **options: Unpack[TorchLpOptions],
    ) -> None:
        super().__init__(norm_type, kernel_size, stride, ceil_mode)
        self._store(**options)


class LPPool1d(_Lp, torch.nn.LPPool1d, function=F.lp_pool1d): ...


class LPPool2d(_Lp, torch.nn.LPPool2d, function=F.lp_pool2d): ...


class LPPool3d(_Lp, torch.nn.LPPool3d, function=F.lp_pool3d): ...


class _Extreme(Masked):
    """Max or min pooling."""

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
        super().__init__(kernel_size, stride, padding, dilation, return_indices, ceil_mode)
        self._store(**options)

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


class _MaxArguments(torch.nn.Module):
    """Stores and prints what torch's max pooling does. A min pooling must not be its subclass."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None,
        padding: Padding,
        dilation: Ints,
        return_indices: bool,
        ceil_mode: bool,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class MinPool1d(_Extreme, _MaxArguments, function=F.min_pool1d): ...


class MinPool2d(_Extreme, _MaxArguments, function=F.min_pool2d): ...


class MinPool3d(_Extreme, _MaxArguments, function=F.min_pool3d): ...


class _Plain(Masked):
    """A pooling that torch lacks, and whose reducer has no arguments of its own."""

    _printed = ("kernel_size", "stride", "padding", "ceil_mode")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        **options: Unpack[DilatedOptions],
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self._store(**options)

    def extra_repr(self) -> str:
        return ", ".join(self._shown([*self._printed, *self._changed()]))


class SumPool1d(_Plain, function=F.sum_pool1d): ...


class SumPool2d(_Plain, function=F.sum_pool2d): ...


class SumPool3d(_Plain, function=F.sum_pool3d): ...


class MedianPool1d(_Plain, function=F.median_pool1d): ...


class MedianPool2d(_Plain, function=F.median_pool2d): ...


class MedianPool3d(_Plain, function=F.median_pool3d): ...
