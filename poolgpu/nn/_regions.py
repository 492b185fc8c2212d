"""Modules that pool over boxes, with torchvision's constructors and attributes."""

from collections.abc import Sequence

from torch import Tensor

from poolgpu import functional as F
from poolgpu._checks.values import Ints
from poolgpu.nn._base import Pool


class _OverBoxes(Pool):
    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Tensor:
        return self._function(input, rois, *[getattr(self, name) for name in self._positional[1:]])


class RoIAlign(_OverBoxes, function=F.roi_align):
    """
    Args:
        rois: The function's `boxes`.

    >>> import poolgpu, torch
    >>> x, boxes = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 4, 4]])
    >>> poolgpu.nn.RoIAlign(2, 1.0, -1, aligned=True)(x, boxes).flatten()
    tensor([ 2.5000,  4.5000, 10.5000, 12.5000])
    """

    def __init__(
        self, output_size: Ints, spatial_scale: float, sampling_ratio: int, aligned: bool = False
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio, aligned)


class RoIPool(_OverBoxes, function=F.roi_pool):
    """
    Args:
        rois: The function's `boxes`.

    >>> import poolgpu, torch
    >>> x, boxes = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 3]])
    >>> poolgpu.nn.RoIPool(2, 1.0)(x, boxes).flatten()
    tensor([ 5.,  7., 13., 15.])
    """

    def __init__(self, output_size: Ints, spatial_scale: float) -> None:
        super().__init__(output_size, spatial_scale)
