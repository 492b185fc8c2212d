"""The statistics of segments, and the indices of their winners."""

from typing import Any

import torch
from torch import Tensor

from poolgpu._export import bags, order
from poolgpu._export.windows import number
from poolgpu._ops.bags.composite import Composite
from poolgpu._ops.bags.ops import BagExtreme, BagSum
from poolgpu._ops.bags.order import SegmentOrder, between
from poolgpu._ops.op import Op, Results
from poolgpu._ops.order import MODE
from poolgpu._platform.recorders import beside, for_float64


def _run(op: Op, *operands: Any) -> Any:
    x, places = operands
    if isinstance(op, BagExtreme):
        return bags.extreme(op, x, places)
    assert isinstance(op, BagSum)
    return bags.spread(op, x, places) if op.transposed else bags.total(op, x, places)


def composed(op: Composite, x: Tensor, places: Tensor) -> Tensor:
    (y,) = op.compute(_run, x, places)
    return bags.in_order(y.to(op.dtypes(x.dtype)[0]), op.order)


def order_statistic(op: SegmentOrder, x: Tensor, places: Tensor) -> Results:
    """Sorts by value and then by segment, and numbers the *runs* of equal values in that order."""
    gathered = bags.Gathered(op, x, places)
    values, owners = order.as_keys(gathered.rows), gathered.entries.bags
    is_nan = values.detach() != values.detach()
    spots, count = torch.ones_like(owners).cumsum(0) - 1, torch.ones_like(owners).sum(0, True)
    ranked, by_value = values.detach().masked_fill(is_nan, 0).t().sort(1)
    # ONNX has no stable sort, so these keys all differ.
    by_owner = (owners[by_value] * count + spots).sort(1)[1]
    ranked, sources = ranked.gather(1, by_owner), by_value.gather(1, by_owner)
    before, sorted_owners = (spots - 1).clamp(min=0), owners[sources]
    is_new = (ranked != ranked[:, before]) | (sorted_owners != sorted_owners[:, before])
    runs = is_new.long().cumsum(1)
    zeros, none = torch.zeros_like(runs), number(0, runs)
    own_runs = zeros.scatter(1, sources, runs).t()

    def first(holds: Tensor) -> Tensor:
        """The first NaN, or else the first entry that `holds`, counted from 1."""
        scores = (count - spots)[:, None] * (holds | is_nan).long() + count * is_nan.long()
        best = gathered.scattered(scores, none, "amax")
        return torch.where(best > 0, count + 1 - (best - count * (best > count).long()), none)

    def at_rank(ranks: Tensor) -> Tensor:
        places = (lengths.cumsum(0) - lengths + beside(ranks.long(), x)).index_select(0, owners)
        return first(own_runs == runs.t().index_select(0, places))

    if op.reducer is MODE:
        sizes = zeros.scatter_add(1, runs, torch.ones_like(runs)).t().gather(0, own_runs)
        scores = sizes * count - own_runs
        best = gathered.scattered(scores, none, "amax").index_select(0, owners)
        return gathered.picked(values, first(scores == best))
    # ONNX Runtime would drop a factor that is 1 in float32, so `q` is halved.
    lengths, (q, interpolation) = gathered.lengths()[:, 0], op.rank
    place = (2 * (for_float64(lengths) - 1)).clamp(min=0).double()
    place = place * number(q / 2, place)
    if not op.rank.blends:
        near = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}[interpolation]
        return gathered.picked(values, at_rank(near(place)))
    lower, upper, fraction = at_rank(place.floor()), at_rank(place.ceil()), place - place.floor()
    fraction = fraction if interpolation == "linear" else fraction.ceil() / 2
    fraction = fraction if x.dtype == torch.float64 else fraction.float().clamp(max=1 - 2.0**-24)
    weight = beside(fraction, x)[:, None] * (lower != upper).to(values.dtype)
    y = between(gathered.at(values, lower), gathered.at(values, upper), weight)
    return gathered.result(order.from_keys(y, x))
