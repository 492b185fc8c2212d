"""Each kind of pooling as the primitives that make it up."""

import torch
from torch import Tensor

from poolgpu._ops.norms import Lp
from poolgpu._ops.picks import Indices, Select
from poolgpu._ops.primitive import differentiated
from poolgpu._ops.sums import Total
from poolgpu._ops.unpooling import Gather, Invert
from poolgpu._reducers import Divisor, Norm, Numbering, Pick
from poolgpu._window import Window


def select(
    backend: str,
    x: Tensor,
    window: Window,
    pick: Pick,
    mask: Tensor | None,
    starts: Tensor | None,
    numbering: Numbering | None,
) -> tuple[Tensor, Tensor | None]:
    keep_winners = numbering is not None or differentiated(x)
    values, winners = Select(backend, window, pick, keep_winners)(x, _constant(mask), starts)
    if numbering is None:
        return values, None
    return values, Indices(backend, window, numbering)(winners, starts)


def total(backend: str, x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
    return Total(backend, window, divisor)(x, _constant(mask))


def norm(
    backend: str,
    x: Tensor,
    window: Window,
    norm: Norm,
    mask: Tensor | None,
    exponent: Tensor | None,
) -> Tensor:
    if not differentiated(x, exponent):
        return Lp(backend, window, norm, x.dtype)(x, _constant(mask), exponent)
    precise = torch.promote_types(x.dtype, torch.float32)
    y = Lp(backend, window, norm, precise)(x, _constant(mask), exponent)
    return y.to(x.dtype, copy=True)  # backward reads `y`, and the caller may write to the result


def unpool(backend: str, x: Tensor, indices: Tensor, size: int, channels_last: bool) -> Tensor:
    writers = Invert(backend, size, channels_last, checked=True)(indices)
    return Gather(backend, x.shape[-1], channels_last)(x, writers)


def _constant(mask: Tensor | None) -> Tensor | None:
    """A mask is not a weight, so no derivative passes through it."""
    return mask.detach() if mask is not None and mask.is_floating_point() else mask
