"""Adaptive pooling: the caller gives the output's size, and the windows follow from it."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from torch import Tensor

from poolgpu._core.order import MAX
from poolgpu._core.reducer import FLOATS
from poolgpu._core.window import Window, adaptive_axis
from poolgpu.functional import _reduce
from poolgpu.functional._arguments import SEQUENCES, as_int, bad_value, check_length, listed
from poolgpu.functional._bounds import Blame, check_window
from poolgpu.functional._operands import (
    batch_shape,
    check_dtype,
    check_filled,
    is_channels_last,
    shape_of,
)
from poolgpu.functional._public import public
from poolgpu.functional._reduce import Pooled

OutputSize = SupportsIndex | Sequence[SupportsIndex | None]


def _outs(output_size: Any, rank: int) -> list[int | None]:
    output_size = listed(output_size)
    if not isinstance(output_size, SEQUENCES):
        return [as_int("output_size", output_size)] * rank
    check_length("output_size", output_size, rank)
    return [None if out is None else as_int("output_size", out, output_size) for out in output_size]


def _window(x: Tensor, shape: Sequence[int], rank: int, output_size: Any) -> Window:
    axes = []
    for size, out in zip(shape[-rank:], _outs(output_size, rank), strict=True):
        if out is not None and out < 0:
            raise bad_value("output_size", output_size, "must be at least 0")
        axes.append(adaptive_axis(size, size if out is None else out))
    window = Window(tuple(axes), "adaptive", channels_last=is_channels_last(x, shape, rank))
    check_window("input", x, shape, window, Blame(("input", x), ("output_size", output_size)))
    return window


def _average(x: Tensor, rank: int, output_size: Any) -> Tensor:
    shape = shape_of("input", x)
    if rank > 1 and len(shape) > rank + 2 and _outs(output_size, rank) == [1] * rank:
        # torch takes this as a plain mean at any rank, and models rely on it.
        check_filled("input", x, shape[-rank:], "a pooled axis cannot be empty")
    else:
        batch_shape(x, rank, empty_channels=rank < 3 or len(shape) == rank + 1)
    check_dtype("input", x, FLOATS)
    return _reduce.average(x, _window(x, shape, rank, output_size))


def _max(x: Tensor, rank: int, output_size: Any, return_indices: object) -> Pooled:
    shape = batch_shape(x, rank, empty_channels=len(shape_of("input", x)) == rank + 1)
    return _reduce.order_statistic(
        x, _window(x, shape, rank, output_size), MAX, None, return_indices
    )


@public
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover the last axis.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> adaptive_avg_pool1d(x, 2)
    tensor([[[2.5000, 2.5000]]])
    """
    return _average(input, 1, output_size)


@public
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover the last two axes.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> adaptive_avg_pool2d(x, 1)
    tensor([[[[2.5000]]]])
    """
    return _average(input, 2, output_size)


@public
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` windows that cover the last three axes.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> adaptive_avg_pool3d(x, 1)
    tensor([[[[[4.5000]]]]])
    """
    return _average(input, 3, output_size)


@public
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """The largest cells of `output_size` windows that cover the last axis.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> adaptive_max_pool1d(x, 2)
    tensor([[[4., 3.]]])
    """
    return _max(input, 1, output_size, return_indices)


@public
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """The largest cells of `output_size` windows that cover the last two axes.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> adaptive_max_pool2d(x, 1)
    tensor([[[[4.]]]])
    """
    return _max(input, 2, output_size, return_indices)


@public
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """The largest cells of `output_size` windows that cover the last three axes.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> adaptive_max_pool3d(x, 1)
    tensor([[[[[8.]]]]])
    """
    return _max(input, 3, output_size, return_indices)


@public
def adaptive_max_pool1d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool1d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.tensor([[[1.0, 4.0, 3.0, 2.0]]])
    >>> adaptive_max_pool1d_with_indices(x, 2)[1]
    tensor([[[1, 2]]])
    """
    return _max(input, 1, output_size, True)


@public
def adaptive_max_pool2d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool2d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]])
    >>> adaptive_max_pool2d_with_indices(x, 1)[1]
    tensor([[[[1]]]])
    """
    return _max(input, 2, output_size, True)


@public
def adaptive_max_pool3d_with_indices(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`adaptive_max_pool3d` with its int64 indices, whatever `return_indices` says.

    >>> import torch
    >>> x = torch.arange(1.0, 9.0).view(1, 1, 2, 2, 2)
    >>> adaptive_max_pool3d_with_indices(x, 1)[1]
    tensor([[[[[7]]]]])
    """
    return _max(input, 3, output_size, True)
