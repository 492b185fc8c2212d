"""`min_count` and `fill_value`."""

import torch
from torch import Tensor

from poolgpu._export.order import as_keys, from_keys
from poolgpu._export.sums import totals
from poolgpu._export.windows import Windows, counted, presence


def has_min_count(like: Tensor, w: Windows, mask: Tensor | None, least: int) -> Tensor:
    """Whether `least` or more of each window's cells are real."""
    return totals(presence(counted(0, like), w, mask, False), w) >= counted(least, like)


def filled(y: Tensor, is_full: Tensor, value: Tensor) -> Tensor:
    """`y` where it `is_full`, and elsewhere `value`, which has its dtype."""
    return from_keys(torch.where(is_full, as_keys(y), as_keys(value)), y)
