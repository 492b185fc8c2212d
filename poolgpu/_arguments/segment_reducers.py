"""Checks the reducer of `segment_pool` and its keywords, and makes the `Request` that runs it."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor

from poolgpu._arguments.bags import each, memory_order, pool_bags
from poolgpu._arguments.options import is_default
from poolgpu._arguments.reducers import as_rank, check_averaged
from poolgpu._arguments.request import Request
from poolgpu._arguments.segments import (
    Segmented,
    by_owners,
    counted_from,
    in_format,
    segmented,
    with_formatted_gradient,
    with_valid_index,
)
from poolgpu._arguments.weights import as_weight, masked_for_backward, weighted
from poolgpu._checks.operands import check_dtype, shape_of
from poolgpu._checks.values import as_choice, as_finite, as_value, bad_value
from poolgpu._dispatch import sharded
from poolgpu._dispatch.call import call
from poolgpu._ops.bags import smooth
from poolgpu._ops.bags.composite import Composite
from poolgpu._ops.bags.ops import BagSum
from poolgpu._ops.bags.order import SegmentBlend, SegmentExtreme, SegmentOrder
from poolgpu._ops.bags.segments import Spans
from poolgpu._ops.empties import FillEmpty
from poolgpu._ops.geometry.window import Window, cell_by_cell
from poolgpu._ops.order import MAX, MEDIAN, MIN, MODE, QUANTILE
from poolgpu._ops.reducer import ORDERED, SUMMABLE
from poolgpu._ops.smooth import LOGSUMEXP, SOFT, STD, VAR
from poolgpu._platform.recorders import is_fixed

Reduce = Literal[
    "sum", "mean", "max", "min", "var", "std", "logsumexp", "soft", "median", "quantile", "mode"
]
_REDUCES = get_args(Reduce)
_OPS: dict[str, Any] = {
    "max": (SegmentExtreme, MAX),
    "min": (SegmentExtreme, MIN),
    "var": (smooth.SegmentVariance, VAR),
    "std": (smooth.SegmentVariance, STD),
    "logsumexp": (smooth.SegmentLogSumExp, LOGSUMEXP),
    "soft": (smooth.SegmentSoft, SOFT),
    "median": (SegmentOrder, MEDIAN),
    "quantile": (SegmentOrder, QUANTILE),
    "mode": (SegmentOrder, MODE),
}
_KEYWORDS = {
    "weight": (None, ("sum", "mean")),
    "return_indices": (False, ("max", "min", "median", "mode")),
    "correction": (1, ("var", "std")),
    "q": (None, ("quantile",)),
    "interpolation": ("linear", ("quantile",)),
}
"""The default of each keyword that only some reducers take, and those reducers."""


def pool_segments(x: Tensor, reduce: Reduce, **own: Any) -> Request:
    """It takes every keyword of `segment_pool`."""
    tensors = [x, *own.values()]
    if (mesh := sharded.mesh_of(tensors)) is not None:
        from torch.distributed.tensor import DTensor

        # A segment may hold any cell, so each rank computes the whole result.
        own = {name: sharded.whole(value) for name, value in own.items()}
        request = pool_segments(sharded.whole(x), reduce, **own)
        return request.then(each(lambda y: DTensor.from_local(y, mesh)))
    given = {name: own[name] for name in ("lengths", "index", "offsets")}
    at = segmented(x, given, own["size"], own["dim"], own["mask"], own["weight"])
    as_choice("reduce", reduce, _REDUCES)
    for name, (default, takers) in _KEYWORDS.items():
        value = own[name]
        is_given = not (value == default if isinstance(value, str) else is_default(value, default))
        if is_given and reduce not in takers:
            raise bad_value(name, value, f"is only for reduce in {takers}, not for {reduce!r}")
    kind, fields = _op(at.x, reduce, own)
    if own["fill_value"] is not None:
        dtype = torch.int64 if kind is BagSum and not at.x.is_floating_point() else at.x.dtype
        fields["fill"] = as_value("fill_value", own["fill_value"], dtype)
    if at.weight is not None:
        weight = as_weight(at.weight, at.x, at.kept)
        if not (is_fixed(at.number) and at.number == 0):
            return _weighted(with_valid_index(at), weight, reduce, fields.get("fill"))

    is_jagged = isinstance(at.segments, Spans)
    if at.kept is None and not (is_jagged and issubclass(kind, Composite)):
        request = _request(at, kind, fields)
        if at.name == "index" and own["size"] is None:  # The op depends on the index's values.
            request = request._replace(again=None)
    else:
        flat, restore = by_owners(at)
        request = _request(flat, kind, fields).then(restore)
    if not (is_jagged and own["return_indices"]):
        return request
    starts = at.places[:, 0].reshape(-1, *[1] * (at.x.dim() - 1))
    return request.then(lambda pair: (pair[0], counted_from(starts, pair[1])))


def _op(x: Tensor, reduce: Reduce, own: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class of the op, and its fields that do not depend on the segments."""
    if reduce == "mean":
        check_averaged(x, SUMMABLE)
    if reduce in ("sum", "mean"):
        check_dtype("input", x, ORDERED)
        return BagSum, {"is_mean": reduce == "mean"}
    kind, reducer = _OPS[reduce]
    check_dtype("input", x, reducer.dtypes)
    fields = {"reducer": reducer, "fill": reducer.empty(x.dtype)}
    if reduce in ("var", "std"):
        fields["correction"] = as_finite("correction", own["correction"])
    elif reduce == "quantile":
        fields["rank"] = rank = as_rank(own["q"], own["interpolation"], x)
        kind = SegmentBlend if rank.blends else kind
    elif own["return_indices"]:
        fields["with_indices"] = True
    return kind, fields


def _request(at: Segmented, kind: Any, fields: dict[str, Any]) -> Request:
    x, dim, shape = at.x, at.dim, shape_of("input", at.x)
    dims = (*range(dim), *range(dim + 1, len(shape)), dim)
    op = kind(at.window(), at.segments, memory_order(x, shape, dims), **fields)
    return pool_bags(op, x, at.places, dims, at.name)


def _weighted(at: Segmented, weight: Tensor, reduce: Reduce, fill: float | None) -> Request:
    x, dim = at.x, at.dim
    # If `vmap` maps over the segments alone, the weights must show that the host can read no sum.
    weight = weight * at.places.new_ones((), dtype=weight.dtype)

    def total(terms: Tensor, padding: float) -> Tensor:
        sizes = [x.shape[d] if d == dim else terms.shape[d] for d in range(x.dim())]
        op, operands, (restore,), *_ = _request(at._replace(x=terms.expand(sizes)), BagSum, {})
        return restore(call(op, *operands))

    def each_cell(z: Tensor) -> Window:
        return cell_by_cell((shape_of("input", z)[-1],), False)

    is_full = None
    if reduce == "sum" and fill is not None:
        is_full = total((weight != 0).float(), 0) > 0
    cells = masked_for_backward(with_formatted_gradient(x), weight, at.kept, each_cell(x))
    y, is_full = weighted(cells, weight, total, None if reduce == "mean" else 1, 0, is_full)
    op = FillEmpty(each_cell(y), 0 if fill is None else fill)
    return Request(op, (y, is_full)).then(lambda y: in_format(y, x))
