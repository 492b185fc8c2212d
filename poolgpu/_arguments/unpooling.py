"""Checks the arguments of max unpooling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._arguments.request import Request, reshaped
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
    Sizes,
    as_int,
    bad_type,
    bad_value,
    per_axis,
    strides_or_kernel,
)
from poolgpu._dispatch.sharded import flattened
from poolgpu._export import guards
from poolgpu._ops.geometry.window import indexed_window
from poolgpu._ops.reducer import ORDERED
from poolgpu._ops.unpooling import Unpool
from poolgpu._platform.recorders import live, with_fixed_rank
from poolgpu._platform.torch_private import is_tracing

INDEX_DTYPES = (torch.int64, torch.int32)


def check_indices(
    indices: Tensor, x: Tensor, shape: Sequence[int], dtypes: Sequence[torch.dtype]
) -> None:
    if list(shape_of("indices", indices)) != list(shape):
        raise bad_value("indices", indices, f"must have the input's shape, {tuple(shape)}")
    check_dtype("indices", indices, dtypes)
    check_device("indices", indices, x)


def with_traced_shape(x: Tensor, indices: Tensor, others: Sequence[guards.Rule] = ()) -> Tensor:
    """`x`, by ops that make a trace check the shape of `indices`, and the `others` of its rules."""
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


def unpool(
    x: Tensor,
    indices: Tensor,
    index_dtypes: Sequence[torch.dtype],
    rank: int,
    sizes: Sizes,
    name: str,
    output_size: object,
) -> Request:
    """Unpools each plane by its own indices. `name` is the caller's for `output_size`."""
    shape = batch_shape(x, rank)
    check_dtype("input", x, ORDERED)
    check_indices(indices, x, shape, index_dtypes)
    outs, rules = _output_sizes(shape, rank, sizes, name, output_size)
    x, cells, values = with_traced_shape(x, indices, rules), 1, 1
    for i in range(rank):
        cells, values = cells * outs[i], values * shape[i - rank]
    check_below("input", x, "the size of one plane", values, CELL_LIMIT)
    op = Unpool(indexed_window(cells, values, rank > 1 and is_channels_last(x, shape, rank)))
    flat = Request(op, (flattened(x, -rank), flattened(indices, -rank)))
    return flat if rank == 1 else flat.then(lambda y: reshaped(y, [*shape[:-rank], *outs]))
