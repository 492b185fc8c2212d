"""Pooling over sliding windows, in the spelling of Furnace, the F# tensor library.

`FurnaceOptions` adds each spelling of the window's sizes, and the keywords, to each signature.
"""

from typing import Unpack

from torch import Tensor

from poolgpu._arguments import reducers
from poolgpu._arguments.furnace import FurnaceOptions, furnace_windows
from poolgpu._arguments.request import Request
from poolgpu._ops.order import MAX, Numbering
from poolgpu._publish.functions import at_each_rank, publish

_INT32_INDICES = Numbering(bits=32)
_WITH_INDICES = """The largest cell of each window over {axes}, and its int32 index.

>>> {name}(x, kernelSize={kernel})[1].flatten()
tensor([1, 4], dtype=torch.int32)
"""


def _avgpool(
    rank: int | None,
    input: Tensor,
    *,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    weight: Tensor | None = None,
    **options: Unpack[FurnaceOptions],
) -> Request:
    """The mean of each window over {axes}.

    >>> {name}(x, kernelSize={kernel}).flatten()
    tensor([2.5000, 6.5000])
    """
    at = furnace_windows(input, rank, options, weight)
    return reducers.average(at, count_include_pad, divisor_override)


avgpool = publish(_avgpool, "avgpool")
avgpool1d, avgpool2d, avgpool3d = at_each_rank(_avgpool, "avgpool{}d", without=["dim"])


def _lppool(
    rank: int | None,
    input: Tensor,
    p: float,
    *,
    absolute: bool = False,
    **options: Unpack[FurnaceOptions],
) -> Request:
    """`sum(x ** p) ** (1 / p)` of each window over {axes}.

    >>> {name}(x, 2, kernelSize={kernel}).flatten()
    tensor([ 5.4772, 13.1909])
    """
    return reducers.norm(furnace_windows(input, rank, options), "p", p, absolute)


lppool = publish(_lppool, "lppool")
lppool1d, lppool2d, lppool3d = at_each_rank(_lppool, "lppool{}d", without=["dim"])


def _maxpool(
    rank: int | None,
    input: Tensor,
    *,
    return_indices: bool = False,
    **options: Unpack[FurnaceOptions],
) -> Request:
    """The largest cell of each window over {axes}. Its indices are int32.

    >>> {name}(x, kernelSize={kernel}).flatten()
    tensor([4., 8.])
    """
    at = furnace_windows(input, rank, options)
    return reducers.order_statistic(at, MAX, return_indices, _INT32_INDICES)


maxpool = publish(_maxpool, "maxpool")
maxpool1d, maxpool2d, maxpool3d = at_each_rank(_maxpool, "maxpool{}d", without=["dim"])
maxpool1di, maxpool2di, maxpool3di = at_each_rank(
    _maxpool, "maxpool{}di", _WITH_INDICES, without=["dim", "return_indices"]
)
