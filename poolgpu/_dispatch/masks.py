"""Refuses a float mask that holds anything but 0 and 1, such as weights or an additive mask."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._dispatch import sharded
from poolgpu._errors import ArgumentError
from poolgpu._export import guards
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import needs_dispatcher


def checked(mask: Tensor) -> Tensor:
    """Checks a float `mask`, and returns the mask to give the op, which has no derivative."""
    mask = mask.detach()
    if mask.is_meta or exporting():  # An export records a guard of its own.
        return mask
    is_compiled, is_distributed = is_dynamo_compiling(), sharded.is_distributed(mask)
    if not (is_compiled or is_distributed or needs_dispatcher(mask)):
        _check(mask, is_compiled)
        return mask
    kept = mask != 0
    if is_distributed:
        mask = _stray_of_each_rank(mask)
    # The result depends on the check, so that the compiler keeps it.
    return kept & _CHECK(mask, is_compiled)


def _stray_of_each_rank(mask: Any) -> Tensor:
    """Gathers a bad value, or else 0, from each rank, so that all ranks raise together."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    mesh = mask.device_mesh
    placements = [each if each.is_shard() else Replicate() for each in mask.placements]
    cells = mask.redistribute(mesh, placements).to_local().flatten()
    strays = torch.cat([torch.where(cells == 1, 0, cells), cells.new_zeros(1)])
    stray = strays.gather(0, strays.abs().argmax(0, keepdim=True))
    spread = [Shard(0) if each.is_shard() else each for each in placements]
    return DTensor.from_local(stray, mesh, spread).full_tensor()


def _check(mask: Tensor, is_compiled: bool) -> None:
    if 0 in mask.stride():  # An expanded mask repeats its cells.
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    # `mask - mask**2` is 0 only for 0 and 1, and takes a third of the time of two comparisons.
    strays = torch.addcmul(mask, mask, mask, value=-1)
    if mask.is_cuda and (is_compiled or torch.cuda.is_current_stream_capturing()):
        guards.holds(strays != 0, guards.mask_rule())  # The host must not wait for the device.
    elif strays.count_nonzero():
        value = mask[strays != 0][0].item()
        raise ArgumentError(f"mask holds {value}: {guards.mask_rule()}")


# As a custom op, the check runs where the values are: below `vmap`, and when a graph runs.

_LIBRARY = torch.library.Library("poolgpu", "FRAGMENT")
_LIBRARY.define("check_mask(Tensor mask, bool is_compiled) -> Tensor")
_CHECK = torch.ops.poolgpu.check_mask.default


def _passed(mask: Tensor, is_compiled: bool) -> Tensor:
    return mask.new_ones((), dtype=torch.bool)


def _real(mask: Tensor, is_compiled: bool) -> Tensor:
    _check(mask, is_compiled)
    return _passed(mask, is_compiled)


def _batched(
    info: object, dims: Sequence[int | None], mask: Tensor, is_compiled: bool
) -> tuple[Tensor, None]:
    return _CHECK(mask, is_compiled), None


_LIBRARY.impl("check_mask", _real, "CompositeExplicitAutograd")
torch.library.register_fake(_CHECK, _passed, lib=_LIBRARY)
torch.library.register_vmap(_CHECK, _batched, lib=_LIBRARY)
