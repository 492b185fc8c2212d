"""Pooling over boxes, with torchvision's signatures."""

from collections.abc import Sequence

from torch import Tensor

from poolgpu._arguments.boxes import as_samples, pool_bins, torchvision_boxes
from poolgpu._arguments.request import Request
from poolgpu._checks.values import Ints, as_flag, per_axis
from poolgpu._ops.bags.boxes import SampledBins, WholeBins
from poolgpu._publish.functions import public

Boxes = Tensor | Sequence[Tensor]

_DOC = """
Args:
    boxes: A `(K, 5)` tensor of `(image, x1, y1, x2, y2)`, or a list with an `(L, 4)` tensor of
        `(x1, y1, x2, y2)` for each image. It gets no gradient. The last axis comes first, so a box
        is `(image, x1, x2)` in a signal, and `(image, x1, y1, z1, x2, y2, z2)` in a volume.
    output_size: The bins along a box's sides: an int, or one for each axis in the input's order.
    spatial_scale: What the coordinates are multiplied by, to count in the input's cells.
    sampling_ratio: The samples along each side of a bin. If it is not positive, there is about one
        for each cell.
    aligned: Move the boxes by -0.5 cells, so that cell `i` covers the coordinates from `i` to
        `i + 1`. If false, a side is also at least one cell long.

Shape:
    The input is `(batch, channels, *sizes)` with 1, 2 or 3 sizes, and the output
    `(K, channels, *output_size)`.
"""


@public(_DOC)
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Request:
    """Cuts each box into bins, and averages bilinear samples in each, as torchvision's does.

    Samples are linear in a signal, and trilinear in a volume. One that is more than a cell outside
    the image adds 0, but counts.

    >>> x = torch.arange(16.0).view(1, 1, 4, 4)
    >>> {name}(x, torch.tensor([[0.0, 0, 0, 4, 4]]), 2, aligned=True).flatten()
    tensor([ 2.5000,  4.5000, 10.5000, 12.5000])
    """
    table, scale = torchvision_boxes(input, boxes, spatial_scale)
    size = per_axis("output_size", output_size, input.dim() - 2, 1)
    samples, is_aligned = as_samples(sampling_ratio), as_flag("aligned", aligned)
    bins = SampledBins(scale, sampling_ratio=samples, aligned=is_aligned)
    return pool_bins(input, table, bins, "output_size", size, is_max=False)


@public(_DOC)
def roi_pool(input: Tensor, boxes: Boxes, output_size: Ints, spatial_scale: float = 1.0) -> Request:
    """Cuts each box into bins of whole cells, and takes each one's maximum, as torchvision's does.

    The corners are rounded, and lie inside the box. A bin outside the image gives 0.

    >>> x = torch.arange(16.0).view(1, 1, 4, 4)
    >>> {name}(x, torch.tensor([[0.0, 0, 0, 3, 3]]), 2).flatten()
    tensor([ 5.,  7., 13., 15.])
    """
    table, scale = torchvision_boxes(input, boxes, spatial_scale)
    size = per_axis("output_size", output_size, input.dim() - 2, 1)
    return pool_bins(input, table, WholeBins(scale), "output_size", size, is_max=True)
