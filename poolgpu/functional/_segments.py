"""Pooling over segments of uneven length."""

from dataclasses import replace
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from poolgpu._arguments.bags import memory_order, pool_bags
from poolgpu._arguments.min_count import as_fill_value
from poolgpu._arguments.reducers import check_averaged
from poolgpu._checks.limits import is_known
from poolgpu._checks.operands import check_device, check_dtype, has_values, shape_of
from poolgpu._checks.values import as_int, bad_type, bad_value
from poolgpu._errors import ArgumentError
from poolgpu._ops.bags.ops import BagExtreme, BagSum
from poolgpu._ops.bags.segments import Index, Lengths, Segments, Spans
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX, MIN
from poolgpu._ops.reducer import ORDERED, SUMMABLE
from poolgpu._platform.recorders import exporting
from poolgpu._publish.functions import public

__all__ = ["segment_pool"]

INTEGERS = tuple(each for each in ORDERED if not each.is_floating_point and each != torch.bool)
_EXTREMES = {"max": MAX, "min": MIN}


def as_integers(name: str, value: Any, x: Tensor) -> Tensor:
    """`value`, which must be a 1-d tensor of integers beside `x`, as int64."""
    if len(shape_of(name, value)) != 1:
        raise bad_value(name, value, "must have one dimension")
    check_dtype(name, value, INTEGERS)
    check_device(name, value, x)
    return value.long()


def _segment_count(index: Tensor, size: Any) -> int:
    if size is not None:
        count = as_int("size", size)
        if is_known(count < 0):
            raise bad_value("size", size, "must be at least 0")
        return count
    if exporting() or torch.compiler.is_compiling() or not has_values(index):
        rule = "must be given where index cannot be read: in compile, export, explain and vmap"
        raise bad_value("size", size, rule)
    return max(int(index.max()) + 1, 0) if len(index) else 0


def _placed(
    x: Tensor, cells: int, lengths: Any, index: Any, size: Any
) -> tuple[Segments, Tensor, int]:
    """The placement, its operand and the number of segments."""
    if (lengths is None) == (index is None):
        given = "neither" if lengths is None else "both"
        raise ArgumentError(f"lengths, index: exactly one of them must be given, not {given}")
    if lengths is not None:
        places = as_integers("lengths", lengths, x)
        count = shape_of("lengths", places)[0]
        if size is not None and as_int("size", size) != count:
            raise bad_value("size", size, f"must be None or {count}, the number of lengths")
        return Lengths(), places, count
    places = as_integers("index", index, x)
    if shape_of("index", places)[0] != cells:
        raise bad_value("index", index, f"must have an entry for each of the axis's {cells} cells")
    return Index(), places, _segment_count(places, size)


def _pool(
    x: Tensor, reduce: Any, dim: int, placed: tuple[Segments, Tensor, int], name: str, fill: Any
) -> Tensor:
    if not isinstance(reduce, str) or reduce not in ("sum", "mean", *_EXTREMES):
        refusal = bad_value if isinstance(reduce, str) else bad_type
        raise refusal("reduce", reduce, "expected 'sum', 'mean', 'max' or 'min'")
    if reduce == "mean":
        check_averaged(x, SUMMABLE)
    check_dtype("input", x, ORDERED)
    shape, (placement, places, count) = shape_of("input", x), placed
    dims = (*range(dim), *range(dim + 1, len(shape)), dim)
    window = Window((Axis(shape[dim], count, shape[dim]),), "indexed")
    order, reducer = memory_order(x, shape, dims), _EXTREMES.get(reduce)
    op: BagSum | BagExtreme
    if reducer is None:
        op = BagSum(window, placement, order, is_mean=reduce == "mean")
    else:
        op = BagExtreme(window, placement, order, reducer, fill=reducer.empty(x.dtype))
    if fill is not None:
        op = replace(op, fill=as_fill_value(fill, op.dtypes(x.dtype)[0]))
    return pool_bags(op, x, places, dims, name)


def _jagged(x: Any, reduce: Any, dim: int, fill: Any) -> Tensor:
    """A row for each item of `x`."""
    values, offsets, lengths = x.values(), x.offsets(), x.lengths()
    # The values have each dimension but the first, with the items end to end along the ragged one.
    ragged = next(at for at in range(1, x.dim()) if x.shape[at] != values.shape[at - 1])
    if dim not in (0, ragged):
        raise bad_value(
            "dim", dim, f"a jagged tensor is pooled along its ragged dimension, {ragged}"
        )
    spans = torch.stack([offsets[:-1], offsets.diff() if lengths is None else lengths], 1).long()
    placed = Spans(), spans, spans.shape[0]
    return _pool(values.movedim(ragged - 1, 0), reduce, 0, placed, "input", fill)


@public()
def segment_pool(
    input: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    index: Tensor | None = None,
    size: SupportsIndex | None = None,
    dim: SupportsIndex = 0,
    fill_value: float | None = None,
) -> Tensor:
    """Pools segments of uneven length along one axis. Give either `lengths` or `index`.

    A jagged nested tensor needs neither, and gives a row for each item.

    Args:
        reduce: "sum", "mean", "max" or "min".
        lengths: The number of cells in each of the consecutive segments. They add up to the axis.
        index: The segment of each cell, in any order.
        size: The number of segments for `index`. None means its largest entry plus 1, which
            compile, export and `explain` cannot know.
        dim: The pooled axis.
        fill_value: What an empty segment gives. None means 0, or for max and min an infinity.

    Shape:
        The output has the input's shape, but with one cell along `dim` for each segment.

    >>> x = torch.tensor([1.0, 4, 3, 2, 8])
    >>> {name}(x, "max", lengths=torch.tensor([3, 0, 2]))
    tensor([4., -inf, 8.])
    >>> {name}(x, "mean", index=torch.tensor([1, 0, 1, 0, 2]))
    tensor([3., 2., 8.])
    """
    is_jagged = isinstance(input, Tensor) and input.layout is torch.jagged
    rank = input.dim() if is_jagged else len(shape_of("input", input))
    axis = as_int("dim", dim)
    if not -rank <= axis < rank:
        raise bad_value("dim", dim, f"must name one of the input's {rank} dimensions")
    axis %= rank
    if is_jagged:
        for name, value in ("lengths", lengths), ("index", index), ("size", size):
            if value is not None:
                raise bad_value(name, value, "must be None for a jagged tensor, which has its own")
        return _jagged(input, reduce, axis, fill_value)
    placed = _placed(input, shape_of("input", input)[axis], lengths, index, size)
    return _pool(input, reduce, axis, placed, "lengths" if index is None else "index", fill_value)
