"""Sum and median pooling modules, which torch lacks."""

from typing import Any

from torch import Tensor

from poolgpu import functional
from poolgpu._torch_private import is_scripting
from poolgpu.functional._arguments import Ints, Padding
from poolgpu.nn._base import Sliding, public, refuse_scripted_mask


class _Plain(Sliding):
    __constants__ = ("kernel_size", "stride", "padding", "ceil_mode")
    _options = ("dilation", *Sliding._options)
    dilation = 1

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        *,
        dilation: Ints = 1,
        padding_mode: str | None = None,
        padding_value: float = 0,
        mask: Tensor | None = None,
        exact_fit: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.ceil_mode = ceil_mode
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
        return self._function(input, self.kernel_size, self.stride, self.padding, self.ceil_mode)

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            **self._keywords(mask),
        )

    def extra_repr(self) -> str:
        return ", ".join(self._shown([*self.__constants__, *self._changed()]))


@public
class SumPool1d(_Plain):
    """`poolgpu.functional.sum_pool1d` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> SumPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.sum_pool1d)


@public
class SumPool2d(_Plain):
    """`poolgpu.functional.sum_pool2d` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> SumPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.sum_pool2d)


@public
class SumPool3d(_Plain):
    """`poolgpu.functional.sum_pool3d` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> SumPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.sum_pool3d)


@public
class MedianPool1d(_Plain):
    """`poolgpu.functional.median_pool1d` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> MedianPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.median_pool1d)
    _scriptable = False


@public
class MedianPool2d(_Plain):
    """`poolgpu.functional.median_pool2d` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> MedianPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.median_pool2d)
    _scriptable = False


@public
class MedianPool3d(_Plain):
    """`poolgpu.functional.median_pool3d` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> MedianPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.median_pool3d)
    _scriptable = False
