"""Sums, averages and blurs, their transposes, and the counts of cells."""

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.divisors import Divisor, divisor_for
from poolgpu._engines.triton.frame import Frame, Tiles, given
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.reducers.base import Counting, Reducer
from poolgpu._engines.triton.reducers.sums import CellSum, Count, WindowSum
from poolgpu._engines.triton.traversals.plan import named, reduce
from poolgpu._ops import overflow
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.norms import Norm, Weighted
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import bits_of, new_result, working_dtype


def reduce_divided(
    op: Sum | Norm | Weighted,
    reducer: Reducer,
    divisor: Divisor,
    operands: dict[str, Tensor],
    results: list[Tensor],
) -> None:
    """`reduce`, with the counts that the reducer's `divisor` may need."""
    window = op.window
    if isinstance(op, Weighted) and window.padding_mode == "constant":
        window = window._replace(padding_mode=None)  # It has cells to count, but adds nothing.
    if divisor.is_counted and op.divisor == "real" and not op.transposed and window is op.window:
        reducer = Counting(reducer.dtype, reducer)
    elif divisor.is_counted:
        operands = operands | {"counts": _counts(op, operands.get("mask"), results[0])}
    reduce(reducer, window, operands, results, op.transposed)


def _counts(op: Sum | Norm | Weighted, mask: Tensor | None, like: Tensor) -> Tensor:
    """Planes that share their mask share their counts."""
    window = op.window._replace(channels_last=False)
    planes = like.shape[: -len(window.axes)]
    if op.divisor != "real":
        window, mask = window._replace(padding_mode=window.padding_mode or "constant"), None
    steps = [0] * len(planes) if mask is None else mask.stride()
    own = tuple([slice(None if step else 1) for step in steps[: len(planes)]])
    counts = new_result(like[own], window, window.outs, torch.int32)
    reduce(Count(torch.int32), window, {} if mask is None else {"mask": mask[own]}, [counts])
    return counts.expand(*planes, *window.outs)


@planned
def window_sum(op: Sum, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    dtype, results = working_dtype(x.dtype), op.new_results(x)
    divisor = divisor_for(op.window, op.divisor, mask is not None, dtype)
    room = overflow.room_for(op.window.trimmed().cells)
    scale = Given(1 / room, dtype) if overflow.needs_guard(op, x.dtype) else 1
    reducer = CellSum(dtype, divisor) if op.transposed else WindowSum(dtype, divisor, scale)
    reduce_divided(op, reducer, divisor, named(op.window, x=x, mask=mask), results)
    return results


@planned
def min_count_mask(op: MinCountMask, kept: Tensor) -> list[Tensor]:
    results = op.new_results(kept)
    reduce(Count(torch.int32, given(op.least)), op.window, {"mask": kept}, results)
    return results


def fill_where_empty(tiles: Tiles, bits: Number) -> None:
    site = tiles.site()
    x = site.read("x", as_bits=True)
    site.write("result", tl.where(site.is_kept(), x, bits.to(x.dtype)), as_bits=True)


@planned
def fill_empty(op: FillEmpty, x: Tensor, mask: Tensor) -> list[Tensor]:
    window, (result,) = op.window, op.new_results(x)
    frame = Frame(
        named(window, x=x, mask=mask, result=result), len(window.axes), window.channels_last
    )
    frame.launch(fill_where_empty, window.outs, Given(bits_of(op.value, x.dtype), torch.int64))
    return [result]
