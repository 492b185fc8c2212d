"""Runs an `Op` on a `DTensor`. Planes are independent, so each rank pools those that it holds.

`torch.distributed.tensor` takes a second to import, so only a call on a `DTensor` imports it.
"""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from poolgpu._ops.op import Op, Operands, Results, packed, unpacked
from poolgpu._ops.tensors import result_strides

if TYPE_CHECKING:
    from torch.distributed.tensor import DeviceMesh, Placement


def is_distributed(x: object) -> bool:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return dtensor is not None and isinstance(x, dtensor)


def mesh_of(operands: Operands) -> "DeviceMesh | None":
    """The device mesh of the first `DTensor` among `operands`, or None if there is none."""
    for operand in operands:
        if operand is not None and is_distributed(operand):
            return operand.device_mesh
    return None


def whole(x: Any) -> Tensor:
    """`x` as a plain tensor, for a small operand that is reshaped or mixed with plain ones."""
    return x.full_tensor() if is_distributed(x) else x


def alike(*operands: Any) -> Operands:
    """The `operands` for an elementwise op: beside a `DTensor`, a plain one is replicated."""
    if (mesh := mesh_of(operands)) is None:
        return operands
    from torch.distributed.tensor import DTensor

    return [x if x is None or is_distributed(x) else DTensor.from_local(x, mesh) for x in operands]


def flattened(x: Any, dim: int) -> Tensor:
    """`x.flatten(dim)`, which a `DTensor` may refuse while it is sharded on those dimensions."""
    if is_distributed(x):
        x = x.redistribute(x.device_mesh, _sharded_before(x.placements, dim % x.dim()))
    return x.flatten(dim)


def _sharded_before(placements: Sequence["Placement"], dim: int) -> list["Placement"]:
    from torch.distributed.tensor import Replicate, Shard

    return [p if type(p) is Shard and p.dim < dim else Replicate() for p in placements]


def call(
    local_call: Callable[[Op, Operands], Results], mesh: "DeviceMesh", op: Op, operands: Operands
) -> Results:
    """The results, sharded on the planes as the input is, and otherwise replicated.

    A sharded pooled axis is gathered first, and a partial sum is added up. An operand that is a
    plain tensor counts as replicated.
    """
    from torch.distributed.tensor import DTensor, Replicate

    x, rank = operands[0], len(op.window.axes)
    planes = x.shape[:-rank]
    given = x.placements if isinstance(x, DTensor) else [Replicate()] * mesh.ndim
    kept = _sharded_before(given, len(planes))
    # ONNX's indices count through the planes, so a rank must have them all.
    counts_planes = getattr(getattr(op, "numbering", None), "whole_tensor", False)
    placements = [Replicate()] * mesh.ndim if counts_planes else kept

    shards = [
        None if each is None else _shard(op, role, each, x, mesh, placements)
        for role, each in zip(op.operands, operands, strict=True)
    ]
    shape = type(planes)((*planes, *op.sizes))
    stride = tuple(result_strides(shape, rank, op.window.channels_last))
    results = [
        DTensor.from_local(local, mesh, placements, shape=shape, stride=stride)
        for local in unpacked(local_call(op, shards))
    ]
    return packed([y.redistribute(mesh, kept) for y in results] if counts_planes else results)


def _shard(
    op: Op,
    role: str,
    operand: Tensor,
    x: Tensor,
    mesh: "DeviceMesh",
    placements: Sequence["Placement"],
) -> Tensor:
    """This rank's part of `operand`, where the input `x` has those `placements`."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    if role == "samples" and not isinstance(operand, DTensor):
        # Each rank drew random windows of its own. They all take the first rank's.
        operand = operand * (not any(mesh.get_coordinate() or ()))
        operand = DTensor.from_local(operand, mesh, [Partial()] * mesh.ndim)
        operand = operand.redistribute(mesh, [Replicate()] * mesh.ndim)
    if not isinstance(operand, DTensor):
        operand = DTensor.from_local(operand, mesh, [Replicate()] * mesh.ndim)

    missing = op.broadcast_ranks(x.dim()).get(role, operand.dim()) - operand.dim()
    own: list[Placement] = []
    of_gradient: list[Placement] = []
    for placement in placements:
        dim = placement.dim - missing if isinstance(placement, Shard) else -1
        is_cut = dim >= 0 and operand.shape[dim] == x.shape[dim + missing]
        own.append(Shard(dim) if is_cut else Replicate())
        # An operand that serves the planes of several ranks gets a share of its gradient from each.
        of_gradient.append(Partial() if placement.is_shard() and not is_cut else own[-1])
    return operand.redistribute(mesh, own).to_local(grad_placements=of_gradient)
