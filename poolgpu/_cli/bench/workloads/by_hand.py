"""Statistics as a user would write them in torch, at stride 1 with `"same"` or causal padding."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Function = Callable[..., Tensor]
Padding = Sequence[tuple[int, int]]
"""The cells before and after each pooled axis. A window is one cell longer than both."""

_SLAB_CELLS = 1 << 28
"""About how many cells are unfolded at once. A whole batch's 31x31 windows would take 100 GB."""
_SORTED_TAPS = 49
"""Up to here, sorting a window may be quicker than selecting its median."""
_checkpointed = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)


def median(padding: Padding) -> dict[str, Function]:
    selected = partial(_unfolded, lambda cells: cells.nanmedian(-1).values, padding)
    ways: dict[str, Function] = {"unfold and nanmedian": selected}
    if _taps(padding) <= _SORTED_TAPS:
        lower = partial(torch.nanquantile, q=0.5, dim=-1, interpolation="lower")
        ways["unfold and nanquantile"] = partial(_unfolded, lower, padding)
    return ways


def quantile(q: float, padding: Padding) -> dict[str, Function]:
    """Autograd keeps every sorted window, so the second way serves where those do not fit."""
    pick = partial(torch.nanquantile, q=q, dim=-1)
    return {
        "unfold and nanquantile": partial(_unfolded, pick, padding),
        "the same, checkpointed": partial(_unfolded, pick, padding, is_checkpointed=True),
    }


def _taps(padding: Padding) -> int:
    return math.prod(sum(pair) + 1 for pair in padding)


def _unfolded(
    pick: Function,
    padding: Padding,
    x: Tensor,
    mask: Tensor | None = None,
    is_checkpointed: bool = False,
) -> Tensor:
    """`pick` of each window's cells, some planes at a time. A cell that is absent is NaN."""

    def pooled(planes: Tensor) -> Tensor:
        for axis, pair in enumerate(padding, 1):
            planes = planes.unfold(axis, sum(pair) + 1, 1)
        return pick(planes.flatten(-len(padding)))

    pool = partial(_checkpointed, pooled) if is_checkpointed else pooled
    planes = (x if mask is None else x.where(mask, torch.nan)).flatten(0, -len(padding) - 1)
    step = max(1, _SLAB_CELLS // (planes[0].numel() * _taps(padding)))
    padded = F.pad(planes, [side for pair in reversed(padding) for side in pair], value=torch.nan)
    slabs = [pool(slab) for slab in padded.split(step)]
    return (torch.cat(slabs) if len(slabs) > 1 else slabs[0]).view(x.shape)


def disk_max(x: Tensor, widths: list[int]) -> Tensor:
    """The maximum over a footprint whose rows are centred runs of those `widths`."""
    radius, height = len(widths) // 2, x.shape[2]
    padded = F.pad(x, [0, 0, radius, radius], value=-torch.inf)
    runs = cache(lambda width: F.max_pool2d(padded, (1, width), 1, (0, width // 2)))
    rows = (runs(width).narrow(2, row, height) for row, width in enumerate(widths))
    return reduce(torch.maximum, rows)
