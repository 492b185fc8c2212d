"""Checks the arguments of max unpooling."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._arguments.request import Again, Request, reshaped
from poolgpu._checks.bounds import CELL_LIMIT
from poolgpu._checks.limits import check_below, product
from poolgpu._checks.operands import (
    batch_shape,
    check_device,
    check_dtype,
    is_channels_last,
    shape_of,
)
from poolgpu._checks.values import Sizes, bad_value
from poolgpu._checks.windows import unpooled_sizes
from poolgpu._dispatch.sharded import flattened
from poolgpu._export import guards
from poolgpu._ops.geometry.window import Axis, indexed_window
from poolgpu._ops.reducer import ORDERED
from poolgpu._ops.unpooling import Unpool, UnpoolAxes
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


def unpool(
    x: Tensor,
    indices: Tensor,
    index_dtypes: Sequence[torch.dtype],
    rank: int,
    sizes: Sizes,
    name: str,
    output_size: object,
) -> Request:
    """Unpools each plane by its own indices. `name` is the caller's name for `output_size`."""
    shape = batch_shape(x, rank)
    check_dtype("input", x, ORDERED)
    check_indices(indices, x, shape, index_dtypes)
    outs, ranges = unpooled_sizes(shape, rank, sizes.given(), name, output_size)
    rules = []
    if is_tracing() and output_size is not None:
        for out, (low, high) in zip(outs, ranges, strict=True):
            is_unfit = (live(out) < live(low)) | (live(out) > live(high))
            rules.append((is_unfit, f"{name}: no input of this size pools to the one given"))
    x, cells, values = with_traced_shape(x, indices, rules), product(outs), product(shape[-rank:])
    check_below("input", x, "the size of one plane", values, CELL_LIMIT)
    op = Unpool(indexed_window(cells, values, rank > 1 and is_channels_last(x, shape, rank)))
    whole = [*shape[:-rank], *outs]

    def arrange(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        return (x, indices) if rank == 1 else (flattened(x, -rank), flattened(indices, -rank))

    finishers = () if rank == 1 else (lambda y: reshaped(y, whole),)
    axes = tuple([Axis(size, out, 1) for size, out in zip(outs, shape[-rank:], strict=True)])
    again = Again(x, indices, arrange, UnpoolAxes(op.window._replace(axes=axes)))
    return Request(op, arrange(x, indices), finishers, again=again)
