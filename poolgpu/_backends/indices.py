"""The check on the indices that unpooling is given."""

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError


def check_indices(indices: Tensor, size: int) -> None:
    """Refuses an index that names none of `size` cells."""
    if indices.numel() == 0:
        return
    low, high = torch.aminmax(indices)
    for index in (int(high), int(low)):
        if not 0 <= index < size:
            raise ArgumentError(
                f"indices holds the invalid max index {index}: each must be at least 0 and less "
                f"than {size}, the number of output cells that it counts over"
            )
