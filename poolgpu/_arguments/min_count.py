"""Applies `min_count` and `fill_value` to the results of any reducer."""

import torch
from torch import Tensor

from poolgpu._arguments.request import Finisher, Windowed
from poolgpu._checks.bounds import CELL_LIMIT
from poolgpu._checks.operands import device_beside
from poolgpu._checks.reducers import as_min_count
from poolgpu._checks.values import as_value
from poolgpu._dispatch.call import call
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.window import Window, cell_by_cell
from poolgpu._ops.op import Op, Results, packed, unpacked
from poolgpu._platform.recorders import exporting, is_fixed, live


def least_cells(at: Windowed) -> int:
    least = as_min_count(at.options["min_count"])
    return least if exporting() else min(least, CELL_LIMIT)  # No window has as many.


def has_enough(window: Window, kept: Tensor, least: int) -> Tensor:
    """Which windows have `least` or more real cells that the mask `kept` keeps."""
    # Planes that share their mask share their counts.
    kept = kept.expand(*kept.shape[: -len(window.axes)], *map(live, window.sizes))
    return call(MinCountMask(window._replace(channels_last=False), least), kept)


def filler(op: Op, at: Windowed, mask: Tensor | None) -> Finisher | None:
    """Gives each empty window its value and the index -1. None if the op's own results will do."""
    least, window, given = least_cells(at), op.window, at.options["fill_value"]
    if given is None and is_fixed(least) and least == 1:
        return None
    dtype = op.dtypes(at.x.dtype)[0]
    value = op.reducer.empty(dtype) if given is None else as_value("fill_value", given, dtype)
    if mask is None and window.footprint is None and not exporting():
        is_safe = not window.may_be_empty() if least == 1 else window.is_inside()
        if is_safe and least <= window.cells:
            return None

    def fill(results: Results) -> Results:
        device = device_beside(at.x)
        kept = torch.ones((), dtype=torch.bool, device=device) if mask is None else mask
        is_full = has_enough(window, kept, least)
        cells = cell_by_cell(window.outs, window.channels_last)
        pairs = zip(unpacked(results), (value, -1), strict=False)
        return packed([call(FillEmpty(cells, empty), y, is_full) for y, empty in pairs])

    return fill
