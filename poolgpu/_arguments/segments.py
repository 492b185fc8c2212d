"""Checks the segments of `segment_pool`, and its reducer."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from poolgpu._arguments.bags import as_integers, memory_order, pool_bags
from poolgpu._arguments.reducers import check_averaged
from poolgpu._arguments.request import Request
from poolgpu._checks.limits import is_known
from poolgpu._checks.operands import check_dtype, has_values, shape_of
from poolgpu._checks.values import as_choice, as_int, as_value, bad_value
from poolgpu._errors import ArgumentError
from poolgpu._ops.bags.ops import BagExtreme, BagSum
from poolgpu._ops.bags.segments import Index, Lengths, Segments, Spans
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX, MIN
from poolgpu._ops.reducer import ORDERED, SUMMABLE
from poolgpu._platform.devices import is_captured
from poolgpu._platform.recorders import exporting

Reduce = Literal["sum", "mean", "max", "min"]
_REDUCES = get_args(Reduce)


class Segmented(NamedTuple):
    """A dense input whose axis `dim` is cut into `number` segments."""

    x: Tensor
    dim: int
    number: int
    segments: Segments
    """How to read `places`."""
    places: Tensor
    name: str
    """The caller's name for `places`."""


def segmented(
    x: Tensor, lengths: Tensor | None, index: Tensor | None, size: object, dim: object
) -> Segmented:
    is_jagged = isinstance(x, Tensor) and x.layout is torch.jagged
    rank = x.dim() if is_jagged else len(shape_of("input", x))
    axis = as_int("dim", dim)
    if not -rank <= axis < rank:
        raise bad_value("dim", dim, f"must name one of the input's {rank} dimensions")
    axis %= rank
    if is_jagged:
        for name, value in ("lengths", lengths), ("index", index), ("size", size):
            if value is not None:
                raise bad_value(name, value, "must be None for a jagged tensor, which has its own")
        return _items(x, axis)
    if lengths is not None and index is None:
        places = as_integers("lengths", lengths, x)
        number = shape_of("lengths", places)[0]
        if size is not None and as_int("size", size) != number:
            raise bad_value("size", size, f"must be None or {number}, the number of lengths")
        return Segmented(x, axis, number, Lengths(), places, "lengths")
    if index is not None and lengths is None:
        places, cells = as_integers("index", index, x), shape_of("input", x)[axis]
        if shape_of("index", places)[0] != cells:
            rule = f"must have an entry for each of the axis's {cells} cells"
            raise bad_value("index", index, rule)
        return Segmented(x, axis, _segment_count(places, size), Index(), places, "index")
    given = "neither" if lengths is None else "both"
    raise ArgumentError(f"lengths, index: exactly one of them must be given, not {given}")


def _segment_count(index: Tensor, size: object) -> int:
    if size is not None:
        count = as_int("size", size)
        if is_known(count < 0):
            raise bad_value("size", size, "must be at least 0")
        return count
    if exporting() or torch.compiler.is_compiling() or not has_values(index) or is_captured(index):
        rule = (
            "must be given where index cannot be read: in compile, export, explain, vmap and a "
            "CUDA graph"
        )
        raise bad_value("size", size, rule)
    return max(int(index.max()) + 1, 0) if len(index) else 0


def _items(x: Any, dim: int) -> Segmented:
    """A segment for each item of the jagged `x`."""
    values, offsets, lengths = x.values(), x.offsets(), x.lengths()
    # The values have each dimension but the first, with the items end to end along the ragged one.
    ragged = next(at for at in range(1, x.dim()) if x.shape[at] != values.shape[at - 1])
    if dim not in (0, ragged):
        rule = f"a jagged tensor is pooled along its ragged dimension, {ragged}"
        raise bad_value("dim", dim, rule)
    spans = torch.stack([offsets[:-1], offsets.diff() if lengths is None else lengths], 1).long()
    return Segmented(values.movedim(ragged - 1, 0), 0, spans.shape[0], Spans(), spans, "input")


def pool_segments(at: Segmented, reduce: Reduce, fill_value: object) -> Request:
    x, dim = at.x, at.dim
    as_choice("reduce", reduce, _REDUCES)
    if reduce == "mean":
        check_averaged(x, SUMMABLE)
    check_dtype("input", x, ORDERED)
    shape = shape_of("input", x)
    dims = (*range(dim), *range(dim + 1, len(shape)), dim)
    window = Window((Axis(shape[dim], at.number, shape[dim]),), "indexed")
    order = memory_order(x, shape, dims)
    op: BagSum | BagExtreme
    if reduce in ("sum", "mean"):
        op = BagSum(window, at.segments, order, is_mean=reduce == "mean")
    else:
        reducer = MAX if reduce == "max" else MIN
        op = BagExtreme(window, at.segments, order, reducer, fill=reducer.empty(x.dtype))
    if fill_value is not None:
        op = replace(op, fill=as_value("fill_value", fill_value, op.dtypes(x.dtype)[0]))
    return pool_bags(op, x, at.places, dims, at.name)
