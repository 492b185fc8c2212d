"""What boxes and segments share: an op has its pooled axes last, and a user's tensor does not."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._arguments.request import Again, Finisher, Request, unviewed
from poolgpu._checks.bounds import AXIS_LIMIT
from poolgpu._checks.limits import check_below, check_output, product
from poolgpu._checks.operands import check_device, check_dtype, is_channels_last, shape_of
from poolgpu._checks.values import bad_value
from poolgpu._dispatch import sharded
from poolgpu._ops.bags.ops import BagOp, Swapped
from poolgpu._ops.op import packed, unpacked
from poolgpu._ops.reducer import ORDERED

REALS = tuple(dtype for dtype in ORDERED if dtype != torch.bool)
_INTEGERS = tuple(dtype for dtype in REALS if not dtype.is_floating_point)


def as_integers(name: str, value: Tensor, x: Tensor) -> Tensor:
    """`value`, which must be a 1-d tensor of integers on the device of `x`, as int64."""
    if len(shape_of(name, value)) != 1:
        raise bad_value(name, value, "must have one dimension")
    check_dtype(name, value, _INTEGERS)
    check_device(name, value, x)
    return value.long()


def memory_order(x: Tensor, shape: Sequence[int], dims: Sequence[int]) -> tuple[int, ...]:
    """The `order` of an op on `x.permute(dims)`, whose result is to have the format of `x`."""
    order = list(range(len(dims)))
    if len(dims) in (4, 5) and is_channels_last(x, shape, len(dims) - 2):
        order.append(order.pop(1))
    return tuple([dims.index(dim) - len(dims) for dim in order])


def each(finisher: Finisher) -> Finisher:
    """`finisher`, for the values and for any indices."""
    return lambda results: packed([finisher(y) for y in unpacked(results)])


def pool_bags(op: BagOp, x: Tensor, places: Tensor, dims: Sequence[int], name: str) -> Request:
    """Asks for `op` on `x.permute(dims)`, permuted back. Errors call `places` by `name`."""
    if (mesh := sharded.mesh_of((x, places))) is not None:
        from torch.distributed.tensor import DTensor

        # A window may hold any cell, so each rank computes the whole result.
        request = pool_bags(op, sharded.whole(x), sharded.whole(places), dims, name)
        return request.then(each(lambda y: DTensor.from_local(y, mesh)))
    cells, bags = product(op.window.sizes), product(op.window.outs)
    shape, back = shape_of("input", x), [dims.index(dim) for dim in range(len(dims))]
    check_below("input", x, "the number of cells over the pooled axes", cells, AXIS_LIMIT)
    check_output(name, places, [shape[dim] for dim in dims[: -len(op.window.axes)]], [bags])

    def arrange(x: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        return x.permute(*dims), places.detach()

    restore = each(lambda y: unviewed(y.permute(*back)))
    is_swap = list(dims) == [1, 0, *range(2, len(dims))]
    again = Again(x, places, arrange, Swapped(op.window, op) if is_swap else None)
    return Request(op, arrange(x, places), (restore,), again=again)
