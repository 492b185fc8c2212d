"""Checks the `footprint` option."""

import operator
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._checks.operands import check_tensor, has_values
from poolgpu._checks.values import bad_type, bad_value
from poolgpu._checks.windows import check_footprint
from poolgpu._ops.geometry.footprint import as_bools, as_text
from poolgpu._ops.geometry.window import Axis
from poolgpu._ops.reducer import ORDERED
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import is_tracing


def shape_of_footprint(footprint: Tensor | np.ndarray) -> tuple[int, ...]:
    """Checks the footprint's type, and gives its shape."""
    if not isinstance(footprint, (Tensor, np.ndarray)):
        rule = f"expected a tensor or an array, not {type(footprint).__name__}"
        raise bad_type("footprint", footprint, rule)
    if isinstance(footprint, Tensor):
        check_tensor("footprint", footprint)
    elif is_dynamo_compiling():  # torch.compile cannot read an array's dtype.
        footprint = torch.as_tensor(footprint)
    dtype = footprint.dtype
    if not (dtype in ORDERED if isinstance(dtype, torch.dtype) else dtype.kind in "biuf"):
        raise bad_type("footprint", footprint, "must be bool, or real numbers that are 0 or 1")
    # A trace gives sizes as tensors, and warns of `int`.
    shape = tuple([(operator.index if is_tracing() else int)(size) for size in footprint.shape])
    if not shape or 0 in shape:
        raise bad_value("footprint", footprint, "needs one or more axes, and a true cell")
    return shape


def footprint_for(
    footprint: Tensor | np.ndarray | None, axes: Sequence[Axis]
) -> Tensor | str | None:
    """The footprint as a `Window` with these `axes` holds it."""
    if footprint is None:
        return None
    check_footprint(footprint, shape_of_footprint(footprint), axes)
    if isinstance(footprint, Tensor) and footprint.requires_grad:
        footprint = footprint.detach()
    if is_dynamo_compiling():
        if exporting() and isinstance(footprint, np.ndarray):
            from poolgpu._export import arrays  # It imports the compiler.

            return arrays.footprint_text(footprint)
        # The custom op reads it, which it could not do on a device inside a CUDA graph.
        return torch.as_tensor(footprint) if exporting() else torch.as_tensor(footprint).cpu()
    if isinstance(footprint, Tensor):
        if exporting() or type(footprint) not in (Tensor, torch.nn.Parameter):
            return footprint
        if not has_values(footprint):
            rule = "is part of the window, so it needs values, and vmap cannot map over it"
            raise bad_value("footprint", footprint, rule)
        return as_text(torch.func.debug_unwrap(footprint))
    return as_text(footprint)


def on_host(footprint: Tensor | np.ndarray) -> Tensor:
    """A checked copy in bool, for a module to keep."""
    shape_of_footprint(footprint)
    if isinstance(footprint, Tensor) and footprint.is_meta:
        rule = 'needs values, which no state dict brings later. Make it with device="cpu"'
        raise bad_value("footprint", footprint, rule)
    if isinstance(footprint, Tensor) and footprint.dtype == torch.bool:
        return footprint.to("cpu", copy=True)
    return torch.from_numpy(as_bools(footprint))
