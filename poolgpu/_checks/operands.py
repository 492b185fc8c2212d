"""The rules for tensor arguments: layout, dtype, rank, broadcasting and memory format."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._checks.limits import check_axis_count, check_rank
from poolgpu._checks.values import ListLike, bad_type, refuse, shown
from poolgpu._ops import reducer
from poolgpu._platform.recorders import TracedSize
from poolgpu._platform.torch_private import is_tracing


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise bad_type(name, value, f"expected a torch.Tensor, not {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested:
        layout = "nested" if value.is_nested else value.layout
        raise bad_type(name, value, f"the supported layout is torch.strided (dense), not {layout}")


def check_dtype(name: str, x: Tensor, supported: Sequence[torch.dtype], hint: str = "") -> None:
    if x.dtype not in supported:
        listed = ", ".join(str(dtype).removeprefix("torch.") for dtype in supported)
        raise bad_type(name, x, f"the supported dtypes are {listed}, not {x.dtype}{hint}")


def device_beside(x: Tensor) -> torch.device:
    """The device for a new tensor that goes with `x`. The CPU stands in for the meta device."""
    return torch.device("cpu") if x.is_meta else x.device


def check_device(name: str, value: Tensor, x: Tensor) -> None:
    if value.device != x.device and not x.is_meta:
        refuse(name, value, f"must be on the input's {x.device}, not on {value.device}")


def has_values(x: Tensor) -> bool:
    """Whether the host can read `x`: it is no meta tensor, and `vmap` does not map over it."""
    plain = torch.func.debug_unwrap(x)
    return not plain.is_meta and plain.dim() == x.dim()


def shape_of(name: str, x: Any) -> Sequence[int]:
    """The shape of `x`, which must be a dense tensor."""
    check_tensor(name, x)
    shape = x.shape
    check_rank(name, x, len(shape))
    # torch.jit.trace gives each size as a tensor.
    return [TracedSize(size) for size in shape] if is_tracing() else shape


def check_filled(name: str, x: Tensor, sizes: ListLike[int], rule: str = "") -> None:
    """Refuse `x` if one of these `sizes` is 0. Without a `rule`, they are its pooled axes."""
    for size in sizes:
        if size == 0:
            refuse(name, x, rule if rule != "" else "a pooled axis cannot be empty")


def batch_shape(x: Tensor, rank: int, empty_channels: bool = False) -> ListLike[int]:
    """The shape of an input of torch's form: an optional batch, channels and `rank` axes."""
    shape = shape_of("input", x)
    if len(shape) - rank not in [1, 2]:
        rule = f"{rank}d pooling needs {rank + 2} dimensions, or {rank + 1} without a batch"
        refuse("input", x, rule)
    filled = rank if empty_channels else rank + 1
    check_filled("input", x, shape[-filled:], "only the batch dimension may be empty")
    return shape


def last_dims(x: Tensor, rank: int) -> list[int]:
    return list(range(x.dim() - rank, x.dim()))


def spatial_dims(name: str, x: Tensor) -> list[int]:
    """The axes that follow the batch and the channels."""
    ndim = len(shape_of(name, x))
    if ndim < 3:
        refuse(name, x, "needs at least 3 dimensions: batch, channels and pooled axes")
    check_axis_count(name, x, ndim - 2)
    return list(range(2, ndim))


def _check_by_cell(name: str, value: Tensor, x: Tensor, supported: ListLike[torch.dtype]) -> None:
    sizes, shape = shape_of(name, value), shape_of("input", x)
    check_dtype(name, value, supported)
    check_device(name, value, x)
    for dim in range(-len(sizes), 0):
        if len(sizes) > len(shape) or (sizes[dim] != 1 and sizes[dim] != shape[dim]):
            refuse(name, value, f"must broadcast to the input's shape {shown(shape)}")


def check_mask(mask: Tensor | None, x: Tensor) -> None:
    if mask is not None:
        _check_by_cell("mask", mask, x, reducer.ORDERED)


def check_weight(weight: Tensor | None, x: Tensor) -> None:
    if weight is not None:
        _check_by_cell("weight", weight, x, reducer.FLOATS)
        if not x.is_floating_point():
            refuse("input", x, "must hold floats if a weight is given. Use .float()", True)


def is_channels_last(x: Tensor, shape: Sequence[int], rank: int) -> bool:
    """Whether the channels are innermost in memory, then the pooled axes, then the batch.

    This is how torch picks a result's format, so a slice of a channels_last tensor counts too.
    """
    if len(shape) != rank + 2:
        return False
    strides = x.stride()
    if strides[1] > strides[-1] or strides[1] == 0:
        return False
    reach = strides[1] * shape[1]
    for dim in range(rank + 1, 1, -1):
        if strides[dim] < reach:
            return False
        reach = strides[dim] * shape[dim]
    # With one cell per image the strides say nothing, and torch takes it as contiguous.
    return strides[0] >= reach and reach != strides[1] and shape[0] != 0 and shape[1] != 0
