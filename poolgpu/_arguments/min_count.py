"""Applies `min_count` and `fill_value` to the results of any reducer."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._checks.bounds import CELL_LIMIT
from poolgpu._checks.operands import device_beside
from poolgpu._checks.values import as_int, as_value, bad_value
from poolgpu._dispatch.call import call
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.window import cell_by_cell
from poolgpu._ops.op import Op
from poolgpu._platform.recorders import exporting, is_fixed, live


class Empty(NamedTuple):
    """A window of fewer than `least` real cells gives `value`."""

    least: int
    value: float


def as_min_count(min_count: Any) -> int:
    least = as_int("min_count", min_count)
    if least < 1:
        raise bad_value("min_count", min_count, "must be at least 1")
    return least if exporting() else min(least, CELL_LIMIT)  # No window has as many.


def as_fill_value(fill_value: Any, dtype: torch.dtype) -> float:
    return as_value("fill_value", fill_value, dtype)


def rule_for(op: Op, x: Tensor, min_count: Any, fill_value: Any) -> Empty | None:
    """None if the op's own results will do."""
    least, dtype = as_min_count(min_count), op.dtypes(x.dtype)[0]
    if fill_value is None:
        return None if is_fixed(least) and least == 1 else Empty(least, op.reducer.empty(dtype))
    return Empty(least, as_fill_value(fill_value, dtype))


def filled(results: Any, op: Op, x: Tensor, mask: Tensor | None, rule: Empty) -> Any:
    """The `results` of `op` on `x`, with the rule's value, and the index -1, for empty windows."""
    window = op.window
    if mask is None and window.footprint is None and not exporting():
        is_safe = not window.may_be_empty() if rule.least == 1 else window.is_inside()
        if is_safe and rule.least <= window.cells:
            return results
    kept = torch.ones((), dtype=torch.bool, device=device_beside(x)) if mask is None else mask
    # Planes that share their mask share their counts.
    kept = kept.expand(*kept.shape[: -len(window.axes)], *map(live, window.sizes))
    is_full = call(MinCountMask(window._replace(channels_last=False), rule.least), kept)
    cells = cell_by_cell(window.outs, window.channels_last)
    if isinstance(results, Tensor):
        return call(FillEmpty(cells, rule.value), results, is_full)
    values, indices = results
    return call(FillEmpty(cells, rule.value), values, is_full), call(
        FillEmpty(cells, -1), indices, is_full
    )
