"""Max unpooling, in torch's spelling and in Furnace's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._arguments.furnace import check_plurals, furnace_sizes
from poolgpu._arguments.reducers import reshaped
from poolgpu._checks.bounds import CELL_LIMIT
from poolgpu._checks.limits import check_below, check_output
from poolgpu._checks.operands import (
    batch_shape,
    check_device,
    check_dtype,
    is_channels_last,
    shape_of,
)
from poolgpu._checks.values import (
    SEQUENCES,
    Ints,
    Sizes,
    as_int,
    bad_type,
    bad_value,
    per_axis,
    strides_or_kernel,
)
from poolgpu._dispatch.call import call
from poolgpu._dispatch.sharded import flattened
from poolgpu._export import guards
from poolgpu._ops.geometry.window import indexed_window
from poolgpu._ops.reducer import ORDERED
from poolgpu._ops.unpooling import Unpool
from poolgpu._platform.recorders import live, with_fixed_rank
from poolgpu._platform.torch_private import is_tracing
from poolgpu._publish.functions import at_each_rank

__all__ = ["max_unpool1d", "max_unpool2d", "max_unpool3d"]
__all__ += ["maxunpool1d", "maxunpool2d", "maxunpool3d"]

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

INDEX_DTYPES = (torch.int64, torch.int32)


def check_operands(
    name: str, x: Tensor, shape: Sequence[int], indices: Any, dtypes: Sequence[torch.dtype]
) -> None:
    check_dtype(name, x, ORDERED)
    if list(shape_of("indices", indices)) != list(shape):
        raise bad_value("indices", indices, f"must have the input's shape, {tuple(shape)}")
    check_dtype("indices", indices, dtypes)
    check_device("indices", indices, x)


def with_traced_shape(x: Tensor, indices: Tensor, others: Sequence[guards.Rule] = ()) -> Tensor:
    """`x`, which makes a trace check the shape of `indices`, and any `others` of the rules."""
    if not is_tracing():
        return x
    x, indices = with_fixed_rank(x), with_fixed_rank(indices)
    sizes = zip(x.shape, indices.shape, strict=True)
    own = [(a != b, "indices: must have the input's shape") for a, b in sizes]
    return guards.enforced(x, [*own, *others])


def unpooled_length(size: int, kernel: int, stride: int, padding: int) -> int:
    """The shortest axis that pools to `size` cells, with `padding` cells at both ends together."""
    return (size - 1) * stride + kernel - padding


def _output_sizes(
    shape: Sequence[int], rank: int, sizes: Sizes, name: str, output_size: Any
) -> tuple[list[int], list[guards.Rule]]:
    """The pooled axes of the output, and the rules for them that a trace must check again."""
    names, rules = sizes.names, []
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
            if is_tracing():
                is_unfit = (live(out) < live(low)) | (live(out) > live(high))
                rules.append((is_unfit, f"{name}: no input of this size pools to the one given"))
            outs[i] = out
    if any(out < 1 for out in outs):
        culprit = (names.padding, sizes.padding) if output_size is None else blame
        raise bad_value(*culprit, f"leaves no output: its axes would be {tuple(outs)}")
    check_output(*blame, shape[:-rank], outs)
    return outs, rules


def _unpool(x: Tensor, indices: Tensor, shape: Sequence[int], outs: list[int]) -> Tensor:
    rank, cells, values = len(outs), 1, 1
    for i in range(rank):
        cells, values = cells * outs[i], values * shape[i - rank]
    check_below("input", x, "the size of one plane", values, CELL_LIMIT)
    channels_last = rank > 1 and is_channels_last(x, shape, rank)
    op = Unpool(indexed_window(cells, values, channels_last))
    flat = call(op, flattened(x, -rank), flattened(indices, -rank))
    return flat if rank == 1 else reshaped(flat, [*shape[:-rank], *outs])


def _max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Undoes max pooling over {axes}: zeros, with each value put back at its index.

    >>> y, indices = poolgpu.functional.max_pool{rank}d(x, {kernel}, return_indices=True)
    >>> {name}(y, indices, {kernel}).flatten()
    tensor([0., 4., 0., 0., 8., 0., 0., 0.])
    """
    shape, sizes = batch_shape(input, rank), Sizes(kernel_size, stride, padding)
    check_operands("input", input, shape, indices, (torch.int64,))
    outs, rules = _output_sizes(shape, rank, sizes, "output_size", output_size)
    return _unpool(with_traced_shape(input, indices, rules), indices, shape, outs)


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
) -> Tensor:
    """Undoes `maxpool{rank}di`: zeros, with each value put back at its index.

    >>> y, indices = poolgpu.functional.maxpool{rank}di(x, kernelSize={kernel})
    >>> {name}(y, indices, kernelSize={kernel}).flatten()
    tensor([0., 4., 0., 0., 8., 0., 0., 0.])
    """
    spellings = kernelSize, stride, padding, kernelSizes, strides, paddings, kernel_size
    sizes, shape = furnace_sizes(spellings), batch_shape(input, rank)
    check_operands("input", input, shape, indices, INDEX_DTYPES)
    check_plurals(sizes, rank)
    outs, rules = _output_sizes(shape, rank, sizes, "outputSize", outputSize)
    if outputSize is not None and len(outputSize) > rank:
        planes = [as_int("outputSize", size, outputSize) for size in outputSize[:-rank]]
        if planes != list(shape[:-rank]):
            rule = f"must start with the input's batch and channels, {tuple(shape[:-rank])}"
            raise bad_value("outputSize", outputSize, rule)
    return _unpool(with_traced_shape(input, indices, rules), indices, shape, outs)


maxunpool1d, maxunpool2d, maxunpool3d = at_each_rank(_maxunpool, "maxunpool{}d", _DOC)
