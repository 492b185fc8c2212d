"""Average and Lp pooling modules."""

from typing import Any

import torch
from torch import Tensor

from poolgpu import functional
from poolgpu._torch_private import is_scripting
from poolgpu.functional._arguments import Ints, Padding
from poolgpu.nn._base import Sliding, public, refuse_scripted_mask


class _Avg(Sliding):
    _options = ("dilation", *Sliding._options)
    dilation = 1


class _AvgNd(_Avg):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Ints = 1,
        padding_mode: str | None = None,
        padding_value: float = 0,
        mask: Tensor | None = None,
        exact_fit: bool = False,
    ) -> None:
        super().__init__(
            kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )
        self._store(
            mask,
            dilation=dilation,
            padding_mode=padding_mode,
            padding_value=padding_value,
            exact_fit=exact_fit,
        )

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._pool(input, mask)
        refuse_scripted_mask(mask)
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
            **self._keywords(mask),
        )


@public
class AvgPool1d(_Avg, torch.nn.AvgPool1d):
    """`torch.nn.AvgPool1d` through `poolgpu.functional.avg_pool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> AvgPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.avg_pool1d)

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        dilation: Ints = 1,
        padding_mode: str | None = None,
        padding_value: float = 0,
        mask: Tensor | None = None,
        exact_fit: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)  # type: ignore[arg-type]
        if isinstance(padding, str):  # torch has split it into a tuple of letters.
            self.padding = padding  # type: ignore[assignment]
        self._store(
            mask,
            dilation=dilation,
            padding_mode=padding_mode,
            padding_value=padding_value,
            exact_fit=exact_fit,
        )

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._pool(input, mask)
        refuse_scripted_mask(mask)
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            **self._keywords(mask),
        )


@public
class AvgPool2d(_AvgNd, torch.nn.AvgPool2d):
    """`torch.nn.AvgPool2d` through `poolgpu.functional.avg_pool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> AvgPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.avg_pool2d)


@public
class AvgPool3d(_AvgNd, torch.nn.AvgPool3d):
    """`torch.nn.AvgPool3d` through `poolgpu.functional.avg_pool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> AvgPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.avg_pool3d)


class _Lp(Sliding):
    _options = ("padding", "dilation", *Sliding._options, "absolute")
    norm_type: float
    padding = 0
    dilation = 1
    absolute: bool = False

    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
        *,
        padding: Padding = 0,
        dilation: Ints = 1,
        padding_mode: str | None = None,
        padding_value: float = 0,
        mask: Tensor | None = None,
        exact_fit: bool = False,
        absolute: bool = False,
    ) -> None:
        super().__init__(norm_type, kernel_size, stride, ceil_mode)
        self._store(
            mask,
            padding=padding,
            dilation=dilation,
            padding_mode=padding_mode,
            padding_value=padding_value,
            exact_fit=exact_fit,
            absolute=absolute,
        )

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._pool(input, mask)
        refuse_scripted_mask(mask)
        return self._function(
            input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode
        )

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.norm_type,
            self.kernel_size,
            self.stride,
            self.ceil_mode,
            **self._keywords(mask),
        )


@public
class LPPool1d(_Lp, torch.nn.LPPool1d):
    """`torch.nn.LPPool1d` through `poolgpu.functional.lp_pool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> LPPool1d(2, 2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.lp_pool1d)


@public
class LPPool2d(_Lp, torch.nn.LPPool2d):
    """`torch.nn.LPPool2d` through `poolgpu.functional.lp_pool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> LPPool2d(2, 2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.lp_pool2d)


@public
class LPPool3d(_Lp, torch.nn.LPPool3d):
    """`torch.nn.LPPool3d` through `poolgpu.functional.lp_pool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> LPPool3d(2, 2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.lp_pool3d)
