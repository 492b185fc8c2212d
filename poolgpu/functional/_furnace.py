"""Pooling over sliding windows, in the spelling of Furnace, the F# tensor library."""

from typing import Unpack

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.furnace import furnace_placed, furnace_window
from poolgpu._arguments.options import DilatedOptions, LpOptions
from poolgpu._arguments.reducers import FURNACE_INDICES, Pooled
from poolgpu._checks.values import Ints, Padding
from poolgpu._ops.order import MAX
from poolgpu._publish.functions import at_each_rank, public

__all__ = ["avgpool", "avgpool1d", "avgpool2d", "avgpool3d"]
__all__ += ["lppool", "lppool1d", "lppool2d", "lppool3d"]
__all__ += ["maxpool", "maxpool1d", "maxpool2d", "maxpool3d"]
__all__ += ["maxpool1di", "maxpool2di", "maxpool3di"]


def _avgpool(
    rank: int,
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The mean of each window over {axes}.

    >>> {name}(x, kernelSize={kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    window = furnace_window(input, rank, spellings, ceil_mode, options)
    return reducers.average(input, window, options, count_include_pad, divisor_override)


avgpool1d, avgpool2d, avgpool3d = at_each_rank(_avgpool, "avgpool{}d")


@public(_avgpool.__doc__ or "")
def avgpool(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    **options: Unpack[DilatedOptions],
) -> Tensor:
    """The mean of each window over any axes."""
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    x, window, options, view = furnace_placed(input, spellings, dim, ceil_mode, options)
    return view.restore(reducers.average(x, window, options, count_include_pad, divisor_override))


def _lppool(
    rank: int,
    input: Tensor,
    p: float,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[LpOptions],
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window over {axes}.

    >>> {name}(x, 2, kernelSize={kernel}).flatten()
    tensor([ 5.4772, 13.1909])
    """
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    window = furnace_window(input, rank, spellings, ceil_mode, options)
    return reducers.norm(input, window, "p", p, options, options["absolute"])


lppool1d, lppool2d, lppool3d = at_each_rank(_lppool, "lppool{}d")


@public(_lppool.__doc__ or "")
def lppool(
    input: Tensor,
    p: float,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[LpOptions],
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window over any axes."""
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    x, window, options, view = furnace_placed(input, spellings, dim, ceil_mode, options)
    return view.restore(reducers.norm(x, window, "p", p, options, options["absolute"]))


def _maxpool(
    rank: int,
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[DilatedOptions],
) -> Pooled:
    """The largest cell of each window over {axes}. Its indices are int32.

    >>> {name}(x, kernelSize={kernel}).flatten()
    tensor([4., 8.])
    """
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    window = furnace_window(input, rank, spellings, ceil_mode, options)
    return reducers.order_statistic(input, window, MAX, options, return_indices, FURNACE_INDICES)


maxpool1d, maxpool2d, maxpool3d = at_each_rank(_maxpool, "maxpool{}d")


@public(_maxpool.__doc__ or "")
def maxpool(
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    dim: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[DilatedOptions],
) -> Pooled:
    """The largest cell of each window over any axes. Its indices are int32."""
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    x, window, options, view = furnace_placed(input, spellings, dim, ceil_mode, options)
    return view.restore(
        reducers.order_statistic(x, window, MAX, options, return_indices, FURNACE_INDICES)
    )


def _maxpooli(
    rank: int,
    input: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Padding | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Padding | None = None,
    *,
    kernel_size: Ints | None = None,
    ceil_mode: bool = False,
    **options: Unpack[DilatedOptions],
) -> tuple[Tensor, Tensor]:
    """The largest cell of each window over {axes}, and its int32 index.

    >>> {name}(x, kernelSize={kernel})[1].flatten()
    tensor([1, 4], dtype=torch.int32)
    """
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    window = furnace_window(input, rank, spellings, ceil_mode, options)
    return reducers.order_statistic(input, window, MAX, options, True, FURNACE_INDICES)


maxpool1di, maxpool2di, maxpool3di = at_each_rank(_maxpooli, "maxpool{}di")
