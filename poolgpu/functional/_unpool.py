"""Max unpooling, in torch's spelling and in Furnace's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.reducer import ORDERED
from poolgpu._core.unpooling import Unpool
from poolgpu._core.window import indexed_window
from poolgpu._ops.call import call
from poolgpu.functional._arguments import (
    SEQUENCES,
    Ints,
    Sizes,
    as_int,
    bad_type,
    bad_value,
    per_axis,
    strides_or_kernel,
)
from poolgpu.functional._bounds import CELL_LIMIT, check_below, check_output
from poolgpu.functional._operands import (
    batch_shape,
    check_device,
    check_dtype,
    is_channels_last,
    shape_of,
)
from poolgpu.functional._public import public
from poolgpu.functional._reduce import unviewed
from poolgpu.functional._spelling import check_plurals, furnace_sizes
from poolgpu.functional._tracing import warn_if_traced

INDEX_DTYPES = (torch.int64, torch.int32)


def check_operands(
    name: str, x: Tensor, shape: Sequence[int], indices: Any, dtypes: Sequence[torch.dtype]
) -> None:
    check_dtype(name, x, ORDERED)
    if list(shape_of("indices", indices)) != list(shape):
        raise bad_value("indices", indices, f"must have the input's shape, {tuple(shape)}")
    check_dtype("indices", indices, dtypes)
    check_device("indices", indices, x)


def unpooled_length(size: int, kernel: int, stride: int, padding: int) -> int:
    """The shortest axis that pools to `size` cells, with `padding` cells at both ends together."""
    return (size - 1) * stride + kernel - padding


def _outs(shape: Sequence[int], rank: int, sizes: Sizes, name: str, output_size: Any) -> list[int]:
    names = sizes.names
    kernels = per_axis(names.kernel, sizes.kernel, rank, 1)
    strides = strides_or_kernel(names.stride, sizes.stride, kernels)
    pads = per_axis(names.padding, sizes.padding, rank, 0)
    outs = [
        unpooled_length(shape[i - rank], kernels[i], strides[i], 2 * pads[i]) for i in range(rank)
    ]
    blame = (names.kernel, sizes.kernel) if output_size is None else (name, output_size)
    if output_size is not None:
        if not isinstance(output_size, SEQUENCES):
            raise bad_type(name, output_size, "expected a sequence of ints")
        if len(output_size) not in (rank, len(shape), rank + 2):
            raise bad_value(name, output_size, f"expected the full shape or its last {rank} sizes")
        for i in range(rank):
            out = as_int(name, output_size[i - rank], output_size)
            low, high = outs[i] - strides[i] + 1, outs[i] + strides[i] - 1
            if not low <= out <= high:
                rule = f"pooled axis {i} must have from {low} to {high} cells"
                raise bad_value(name, output_size, rule)
            outs[i] = out
    if any(out < 1 for out in outs):
        culprit = (names.padding, sizes.padding) if output_size is None else blame
        raise bad_value(*culprit, f"leaves no output: its axes would be {tuple(outs)}")
    check_output(*blame, shape[:-rank], outs)
    return outs


def _unpool(x: Tensor, indices: Tensor, shape: Sequence[int], outs: list[int]) -> Tensor:
    rank, cells, values = len(outs), 1, 1
    for i in range(rank):
        cells, values = cells * outs[i], values * shape[i - rank]
    check_below("input", x, "the size of one plane", values, CELL_LIMIT)
    warn_if_traced("the unpooled size")
    channels_last = rank > 1 and is_channels_last(x, shape, rank)
    op = Unpool(indexed_window(cells, values, channels_last))
    flat = call(op, x.flatten(-rank), indices.flatten(-rank))
    return flat if rank == 1 else unviewed(flat.view(*shape[:-rank], *outs))


def _torch_unpool(x: Tensor, indices: Tensor, rank: int, sizes: Sizes, output_size: Any) -> Tensor:
    shape = batch_shape(x, rank)
    check_operands("input", x, shape, indices, (torch.int64,))
    return _unpool(x, indices, shape, _outs(shape, rank, sizes, "output_size", output_size))


def _furnace_unpool(
    x: Tensor, indices: Tensor, rank: int, sizes: Sizes, output_size: Any
) -> Tensor:
    shape = batch_shape(x, rank)
    check_operands("input", x, shape, indices, INDEX_DTYPES)
    check_plurals(sizes, rank)
    outs = _outs(shape, rank, sizes, "outputSize", output_size)
    if output_size is not None and len(output_size) > rank:
        planes = [as_int("outputSize", size, output_size) for size in output_size[:-rank]]
        if planes != list(shape[:-rank]):
            rule = f"must start with the input's batch and channels, {tuple(shape[:-rank])}"
            raise bad_value("outputSize", output_size, rule)
    return _unpool(x, indices, shape, outs)


@public
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value put back at its index from `max_pool1d`.

    >>> import torch
    >>> x, indices = torch.tensor([[[4.0]]]), torch.tensor([[[1]]])
    >>> max_unpool1d(x, indices, 2).flatten()
    tensor([0., 4.])
    """
    return _torch_unpool(input, indices, 1, Sizes(kernel_size, stride, padding), output_size)


@public
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value put back at its index from `max_pool2d`.

    >>> import torch
    >>> x, indices = torch.tensor([[[[4.0]]]]), torch.tensor([[[[1]]]])
    >>> max_unpool2d(x, indices, 2).flatten()
    tensor([0., 4., 0., 0.])
    """
    return _torch_unpool(input, indices, 2, Sizes(kernel_size, stride, padding), output_size)


@public
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value put back at its index from `max_pool3d`.

    >>> import torch
    >>> x, indices = torch.tensor([[[[[4.0]]]]]), torch.tensor([[[[[1]]]]])
    >>> max_unpool3d(x, indices, 2).flatten()
    tensor([0., 4., 0., 0., 0., 0., 0., 0.])
    """
    return _torch_unpool(input, indices, 3, Sizes(kernel_size, stride, padding), output_size)


@public
def maxunpool1d(
    input: Tensor,
    indices: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Ints | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Ints | None = None,
    outputSize: Sequence[int] | None = None,
    *,
    kernel_size: Ints | None = None,
) -> Tensor:
    """Zeros, with each value put back at its index from `maxpool1di`.

    >>> import torch
    >>> x, indices = torch.tensor([[[4.0]]]), torch.tensor([[[1]]])
    >>> maxunpool1d(x, indices, kernelSize=2).flatten()
    tensor([0., 4.])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, 1
    )
    return _furnace_unpool(input, indices, 1, sizes, outputSize)


@public
def maxunpool2d(
    input: Tensor,
    indices: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Ints | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Ints | None = None,
    outputSize: Sequence[int] | None = None,
    *,
    kernel_size: Ints | None = None,
) -> Tensor:
    """Zeros, with each value put back at its index from `maxpool2di`.

    >>> import torch
    >>> x, indices = torch.tensor([[[[4.0]]]]), torch.tensor([[[[1]]]])
    >>> maxunpool2d(x, indices, kernelSize=2).flatten()
    tensor([0., 4., 0., 0.])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, 1
    )
    return _furnace_unpool(input, indices, 2, sizes, outputSize)


@public
def maxunpool3d(
    input: Tensor,
    indices: Tensor,
    kernelSize: Ints | None = None,
    stride: Ints | None = None,
    padding: Ints | None = None,
    kernelSizes: Ints | None = None,
    strides: Ints | None = None,
    paddings: Ints | None = None,
    outputSize: Sequence[int] | None = None,
    *,
    kernel_size: Ints | None = None,
) -> Tensor:
    """Zeros, with each value put back at its index from `maxpool3di`.

    >>> import torch
    >>> x, indices = torch.tensor([[[[[4.0]]]]]), torch.tensor([[[[[1]]]]])
    >>> maxunpool3d(x, indices, kernelSize=2).flatten()
    tensor([0., 4., 0., 0., 0., 0., 0., 0.])
    """
    sizes = furnace_sizes(
        (kernelSize, stride, padding), (kernelSizes, strides, paddings), kernel_size, 1
    )
    return _furnace_unpool(input, indices, 3, sizes, outputSize)
