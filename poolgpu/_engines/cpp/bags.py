"""What the kernels of boxes and of segments share: their arguments."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from poolgpu._engines.cpp.layout import MOST_COPIED, Form
from poolgpu._engines.cpp.library import Function
from poolgpu._ops.bags.ops import BagExtreme, BagOp
from poolgpu._ops.op import Results


class Forms(NamedTuple):
    cells: Form
    pooled: Form
    winners: Form
    places: Form


def over_bags(
    op: BagOp,
    pool: Function,
    forms: Forms,
    mend: Callable[[Tensor, Tensor, Tensor], None] | None = None,
) -> Callable[..., Results]:
    """`mend(y, x, places)` corrects doubtful results."""
    cells, pooled, winners, places = forms
    keeps_winners = isinstance(op, BagExtreme) and op.keeps_winners

    def forward(x: Tensor, given: Tensor) -> Results:
        x, given, y = cells.dense(x, MOST_COPIED), places.dense(given), pooled.new()
        won = winners.new() if keeps_winners else None
        kept = 0 if won is None else won.data_ptr()
        if pool(x.data_ptr(), given.data_ptr(), y.data_ptr(), kept) and mend:
            mend(y, x, given)
        return y if won is None else (y, won)

    def backward(y: Tensor, given: Tensor, won: Tensor | None = None, *others: None) -> Tensor:
        y, given, out = pooled.dense(y), places.dense(given), cells.new()
        kept = 0 if won is None else (won := winners.dense(won)).data_ptr()
        pool(y.data_ptr(), given.data_ptr(), kept, out.data_ptr())
        return out

    return backward if op.transposed else forward
