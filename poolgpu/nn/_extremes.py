"""Max and min pooling modules."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from poolgpu import functional
from poolgpu._torch_private import is_scripting
from poolgpu.functional._arguments import Ints, Padding, per_axis
from poolgpu.nn._base import Sliding, public, refuse_scripted_mask


class _Extreme(Sliding):
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        padding_mode: str | None = None,
        padding_value: float = 0,
        mask: Tensor | None = None,
        exact_fit: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, return_indices, ceil_mode)
        self._store(
            mask, padding_mode=padding_mode, padding_value=padding_value, exact_fit=exact_fit
        )

    def forward(self, input: Tensor, mask: Tensor | None = None):  # type: ignore[no-untyped-def]
        # No return annotation: TorchScript infers a tensor or a pair from `return_indices`.
        if not is_scripting():
            return self._pool(input, mask)
        refuse_scripted_mask(mask)
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
            **self._keywords(mask),
        )

    def _beyond_torch(self) -> list[str]:
        names = super()._beyond_torch()
        if "padding" not in names:
            # torch measures padding against the kernel without its dilation.
            kernel, padding = (
                per_axis(name, getattr(self, name), self._rank, 0)
                for name in ("kernel_size", "padding")
            )
            if any(2 * cells > size for cells, size in zip(padding, kernel, strict=True)):
                names.append("padding")
        return names


@public
class MaxPool1d(_Extreme, torch.nn.MaxPool1d):
    """`torch.nn.MaxPool1d` through `poolgpu.functional.max_pool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> MaxPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.max_pool1d)
    _rank = 1


@public
class MaxPool2d(_Extreme, torch.nn.MaxPool2d):
    """`torch.nn.MaxPool2d` through `poolgpu.functional.max_pool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> MaxPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.max_pool2d)
    _rank = 2


@public
class MaxPool3d(_Extreme, torch.nn.MaxPool3d):
    """`torch.nn.MaxPool3d` through `poolgpu.functional.max_pool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> MaxPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.max_pool3d)
    _rank = 3


class _MaxArguments(torch.nn.Module):
    """Stores and shows what torch's max pooling modules do, without being one."""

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


class _Min(_Extreme, _MaxArguments):
    _scriptable = False


@public
class MinPool1d(_Min):
    """`poolgpu.functional.min_pool1d` as a module, with the arguments of `MaxPool1d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4)
    >>> MinPool1d(2)(x).shape
    torch.Size([1, 3, 2])
    """

    _function = staticmethod(functional.min_pool1d)
    _rank = 1


@public
class MinPool2d(_Min):
    """`poolgpu.functional.min_pool2d` as a module, with the arguments of `MaxPool2d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> MinPool2d(2)(x).shape
    torch.Size([1, 3, 2, 2])
    """

    _function = staticmethod(functional.min_pool2d)
    _rank = 2


@public
class MinPool3d(_Min):
    """`poolgpu.functional.min_pool3d` as a module, with the arguments of `MaxPool3d`.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4, 4)
    >>> MinPool3d(2)(x).shape
    torch.Size([1, 3, 2, 2, 2])
    """

    _function = staticmethod(functional.min_pool3d)
    _rank = 3
