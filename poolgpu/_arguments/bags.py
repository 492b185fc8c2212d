"""What regions and segments share: an op has its pooled axes last, and a user's tensor does not."""

from collections.abc import Sequence

from torch import Tensor

from poolgpu._arguments.reducers import unviewed
from poolgpu._checks.bounds import AXIS_LIMIT
from poolgpu._checks.limits import check_below, check_output
from poolgpu._checks.operands import is_channels_last, shape_of
from poolgpu._dispatch import sharded
from poolgpu._dispatch.call import call
from poolgpu._ops.bags.ops import BagOp


def memory_order(x: Tensor, shape: Sequence[int], dims: Sequence[int]) -> tuple[int, ...]:
    """The `order` of an op on `x.permute(dims)`, whose result is to have the format of `x`."""
    order = list(range(len(dims)))
    if len(dims) in (4, 5) and is_channels_last(x, shape, len(dims) - 2):
        order.append(order.pop(1))
    return tuple([dims.index(dim) - len(dims) for dim in order])


def pool_bags(op: BagOp, x: Tensor, places: Tensor, dims: Sequence[int], name: str) -> Tensor:
    """Runs `op` on `x.permute(dims)`, and permutes back. `name` is the caller's for `places`."""
    if sharded.mesh_of((x, places)) is not None:
        from torch.distributed.tensor import DTensor

        # A window may hold any cell, so each rank computes the whole result.
        result = pool_bags(op, sharded.whole(x), sharded.whole(places), dims, name)
        return DTensor.from_local(result, sharded.mesh_of((x, places)))
    cells = bags = 1
    for axis in op.window.axes:
        cells, bags = cells * axis.size, bags * axis.out
    moved = x.permute(*dims)
    check_below("input", x, "the number of cells over the pooled axes", cells, AXIS_LIMIT)
    check_output(name, places, shape_of("input", moved)[: -len(op.window.axes)], [bags])
    result = call(op, moved, places.detach())
    return unviewed(result.permute(*[dims.index(dim) for dim in range(len(dims))]))
