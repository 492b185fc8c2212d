"""Adaptive, fractional and unpooling modules, which take torch's arguments and no others."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from poolgpu import functional
from poolgpu._errors import ArgumentError
from poolgpu.functional._arguments import Ints
from poolgpu.nn._base import public


class _Twin(torch.nn.Module):
    _function: ClassVar[Callable[..., Any]]


class _AdaptiveAvg(_Twin):
    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.output_size)


class _AdaptiveMax(_Twin):
    # No return annotation: TorchScript infers a tensor or a pair from `return_indices`.
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        return self._function(input, self.output_size, self.return_indices)


class _Fractional(_Twin):
    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        try:
            super().__init__(
                kernel_size, output_size, output_ratio, return_indices, _random_samples
            )
        except ValueError as error:
            raise ArgumentError(str(error)) from None

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        return self._function(
            input,
            self.kernel_size,
            self.output_size,
            self.output_ratio,
            self.return_indices,
            self._random_samples,
        )


class _Unpool(_Twin):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: list[int] | None = None
    ) -> Tensor:
        return self._function(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


@public
class AdaptiveAvgPool1d(_AdaptiveAvg, torch.nn.AdaptiveAvgPool1d):
    """`torch.nn.AdaptiveAvgPool1d` through `poolgpu.functional.adaptive_avg_pool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> AdaptiveAvgPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.adaptive_avg_pool1d)


@public
class AdaptiveAvgPool2d(_AdaptiveAvg, torch.nn.AdaptiveAvgPool2d):
    """`torch.nn.AdaptiveAvgPool2d` through `poolgpu.functional.adaptive_avg_pool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> AdaptiveAvgPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.adaptive_avg_pool2d)


@public
class AdaptiveAvgPool3d(_AdaptiveAvg, torch.nn.AdaptiveAvgPool3d):
    """`torch.nn.AdaptiveAvgPool3d` through `poolgpu.functional.adaptive_avg_pool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> AdaptiveAvgPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.adaptive_avg_pool3d)


@public
class AdaptiveMaxPool1d(_AdaptiveMax, torch.nn.AdaptiveMaxPool1d):
    """`torch.nn.AdaptiveMaxPool1d` through `poolgpu.functional.adaptive_max_pool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> AdaptiveMaxPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.adaptive_max_pool1d)


@public
class AdaptiveMaxPool2d(_AdaptiveMax, torch.nn.AdaptiveMaxPool2d):
    """`torch.nn.AdaptiveMaxPool2d` through `poolgpu.functional.adaptive_max_pool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> AdaptiveMaxPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.adaptive_max_pool2d)


@public
class AdaptiveMaxPool3d(_AdaptiveMax, torch.nn.AdaptiveMaxPool3d):
    """`torch.nn.AdaptiveMaxPool3d` through `poolgpu.functional.adaptive_max_pool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> AdaptiveMaxPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.adaptive_max_pool3d)


@public
class FractionalMaxPool2d(_Fractional, torch.nn.FractionalMaxPool2d):
    """`torch.nn.FractionalMaxPool2d` through `poolgpu.functional.fractional_max_pool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> FractionalMaxPool2d(2, output_size=2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.fractional_max_pool2d)


@public
class FractionalMaxPool3d(_Fractional, torch.nn.FractionalMaxPool3d):
    """`torch.nn.FractionalMaxPool3d` through `poolgpu.functional.fractional_max_pool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> FractionalMaxPool3d(2, output_size=2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.fractional_max_pool3d)


@public
class MaxUnpool1d(_Unpool, torch.nn.MaxUnpool1d):
    """`torch.nn.MaxUnpool1d` through `poolgpu.functional.max_unpool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> MaxUnpool1d(2)(*torch.nn.MaxPool1d(2, return_indices=True)(x)).shape
    torch.Size([1, 3, 4])
    """

    _function = staticmethod(functional.max_unpool1d)


@public
class MaxUnpool2d(_Unpool, torch.nn.MaxUnpool2d):
    """`torch.nn.MaxUnpool2d` through `poolgpu.functional.max_unpool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> MaxUnpool2d(2)(*torch.nn.MaxPool2d(2, return_indices=True)(x)).shape
    torch.Size([1, 3, 4, 4])
    """

    _function = staticmethod(functional.max_unpool2d)


@public
class MaxUnpool3d(_Unpool, torch.nn.MaxUnpool3d):
    """`torch.nn.MaxUnpool3d` through `poolgpu.functional.max_unpool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> MaxUnpool3d(2)(*torch.nn.MaxPool3d(2, return_indices=True)(x)).shape
    torch.Size([1, 3, 4, 4, 4])
    """

    _function = staticmethod(functional.max_unpool3d)
