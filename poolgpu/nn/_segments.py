"""The module that pools segments."""

from typing import Any, SupportsIndex

from torch import Tensor

from poolgpu import functional as F
from poolgpu._arguments.segment_reducers import Reduce
from poolgpu._ops.ranks import Interpolation
from poolgpu.nn._base import Pool


class SegmentPool(Pool, function=F.segment_pool):
    """
    Args:
        size: The number of segments for `index`, unless a call gives another. None means its
            largest entry plus 1.

    >>> import poolgpu, torch
    >>> x, batch = torch.tensor([1.0, 4, 3, 2, 8]), torch.tensor([0, 0, 0, 2, 2])
    >>> poolgpu.nn.SegmentPool("median", fill_value=0)(x, index=batch, size=4)
    tensor([3., 0., 2., 0.])
    """

    def __init__(
        self,
        reduce: Reduce,
        *,
        size: SupportsIndex | None = None,
        dim: SupportsIndex = 0,
        fill_value: float | None = None,
        return_indices: bool = False,
        correction: float = 1,
        q: float | None = None,
        interpolation: Interpolation = "linear",
    ) -> None:
        super().__init__(reduce, size=size, dim=dim, fill_value=fill_value)
        self._store(return_indices=return_indices, correction=correction)
        self._store(q=q, interpolation=interpolation)

    def forward(
        self,
        input: Tensor,
        lengths: Tensor | None = None,
        index: Tensor | None = None,
        offsets: Tensor | None = None,
        size: SupportsIndex | None = None,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> Any:
        keywords = {name: getattr(self, name) for name in self._arguments}
        keywords["size"] = self.size if size is None else size
        places = {"lengths": lengths, "index": index, "offsets": offsets}
        return self._function(input, mask=mask, weight=weight, **places, **keywords)

    def extra_repr(self) -> str:
        changed = [n for n in self._arguments[1:] if getattr(self, n) != getattr(type(self), n)]
        return ", ".join(self._shown(["reduce", *changed]))
