"""Max unpooling, in torch's spelling and in Furnace's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._arguments.furnace import check_plurals, furnace_sizes
from poolgpu._arguments.request import Request
from poolgpu._arguments.unpooling import INDEX_DTYPES, unpool
from poolgpu._checks.operands import shape_of
from poolgpu._checks.values import Ints, Sizes, as_int, bad_value
from poolgpu._publish.functions import at_each_rank

_DOC = """
Args:
    input: The values that max pooling gave.
    indices: The indices that came with them. Where one repeats, its last value wins.
    padding: The padding that the pooling had: an int, or one for each pooled axis.
    output_size: The shape before pooling, or just the sizes of its pooled axes.
    outputSize: The shape before pooling, or just the sizes of its pooled axes.

Shape:
    The input and the indices are {input}. Unless the output's size is given, a pooled axis of `L`
    cells grows to `(L - 1) * stride + kernel - 2 * padding`.
"""


def _max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Request:
    """Undoes max pooling over {axes}: zeros, with each value put back at its index.

    >>> y, indices = poolgpu.functional.max_pool{rank}d(x, {kernel}, return_indices=True)
    >>> {name}(y, indices, {kernel}).flatten()
    tensor([0., 4., 0., 0., 8., 0., 0., 0.])
    """
    sizes = Sizes(kernel_size, stride, padding)
    return unpool(input, indices, (torch.int64,), rank, sizes, "output_size", output_size)


max_unpool1d, max_unpool2d, max_unpool3d = at_each_rank(_max_unpool, "max_unpool{}d", _DOC)


def _maxunpool(
    rank: int,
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
) -> Request:
    """Undoes `maxpool{rank}di`: zeros, with each value put back at its index.

    >>> y, indices = poolgpu.functional.maxpool{rank}di(x, kernelSize={kernel})
    >>> {name}(y, indices, kernelSize={kernel}).flatten()
    tensor([0., 4., 0., 0., 8., 0., 0., 0.])
    """
    given = {"kernelSize": kernelSize, "kernelSizes": kernelSizes, "kernel_size": kernel_size}
    given |= {"stride": stride, "strides": strides, "padding": padding, "paddings": paddings}
    sizes = furnace_sizes(given)
    check_plurals(given, rank)
    request = unpool(input, indices, INDEX_DTYPES, rank, sizes, "outputSize", outputSize)
    if outputSize is not None and len(outputSize) > rank:
        planes = tuple(shape_of("input", input)[:-rank])
        if tuple([as_int("outputSize", size, outputSize) for size in outputSize[:-rank]]) != planes:
            rule = f"must start with the input's batch and channels, {planes}"
            raise bad_value("outputSize", outputSize, rule)
    return request


maxunpool1d, maxunpool2d, maxunpool3d = at_each_rank(_maxunpool, "maxunpool{}d", _DOC)
