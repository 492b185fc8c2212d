"""ONNX's operators that pool over boxes."""

from collections.abc import Sequence
from typing import Literal, get_args

from poolgpu._arguments.bags import as_integers
from poolgpu._arguments.boxes import (
    as_samples,
    check_2d,
    check_images,
    check_table,
    corners_of,
    pool_bins,
    with_images,
)
from poolgpu._arguments.request import Request
from poolgpu._checks.operands import shape_of
from poolgpu._checks.values import as_finite, bad_value, per_axis
from poolgpu._ops.bags.boxes import SampledBins, WholeBins
from poolgpu._publish.functions import public
from poolgpu.onnx._arrays import Data, as_tensor, like
from poolgpu.onnx._attributes import as_word, axis_values

Shift = Literal["half_pixel", "output_half_pixel"]
Mode = Literal["avg", "max"]
_SHIFTS, _MODES = get_args(Shift), get_args(Mode)

_DOC = """
Args:
    x: A tensor or a numpy array. The result is of the same kind.
    spatial_scale: What the coordinates are multiplied by, to count in the cells of `x`.

Shape:
    `x` is `(batch, channels, H, W)`. The output has the channels and the bins of each box.
"""


@public(_DOC)
def roi_align(
    x: Data,
    rois: Data,
    batch_indices: Data,
    *,
    coordinate_transformation_mode: Shift = "half_pixel",
    mode: Mode = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Request:
    """ONNX's RoiAlign, with the defaults that it has from opset 16.

    Args:
        rois: A row of `(x1, y1, x2, y2)` for each box.
        batch_indices: The image of each box.
        coordinate_transformation_mode: "half_pixel" moves the boxes by -0.5 cells.
            "output_half_pixel" does not, and makes each side at least one cell long.
        mode: "avg" averages a bin's samples. "max" takes the greatest of their bilinear terms,
            each of which is one cell times its weight.
        output_height: The bins down a box.
        output_width: The bins across a box.
        sampling_ratio: The samples along each side of a bin. 0 means about one for each cell.

    >>> x = torch.arange(16.0).view(1, 1, 4, 4)
    >>> {name}(x, torch.tensor([[0.0, 0, 4, 4]]), torch.tensor([0]), output_width=2)
    tensor([[[[6.5000, 8.5000]]]])
    """
    tensor, corners = as_tensor("x", x), as_tensor("rois", rois)
    check_2d("x", tensor)
    check_images("x", tensor)
    check_table("rois", corners, tensor, corners_of(2))
    images = as_integers("batch_indices", as_tensor("batch_indices", batch_indices), tensor)
    if shape_of("batch_indices", images)[0] != (count := shape_of("rois", corners)[0]):
        raise bad_value("batch_indices", batch_indices, f"must have {count} entries, as rois has")
    shift = as_word("coordinate_transformation_mode", coordinate_transformation_mode, _SHIFTS)
    is_max = as_word("mode", mode, _MODES) == "max"
    size = (
        *per_axis("output_height", output_height, 1, 1),
        *per_axis("output_width", output_width, 1, 1),
    )
    bins = SampledBins(
        as_finite("spatial_scale", spatial_scale),
        ("rois", "batch_indices"),
        as_samples(sampling_ratio),
        aligned=shift == "half_pixel",
        is_average=not is_max,
    )
    boxes = with_images(corners, images[:, None])
    return like(x, pool_bins(tensor, boxes, bins, "output_height, output_width", size, is_max))


@public(_DOC)
def max_roi_pool(
    x: Data, rois: Data, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Request:
    """ONNX's MaxRoiPool, which is `roi_pool`.

    Args:
        rois: A row of `(image, x1, y1, x2, y2)` for each box.
        pooled_shape: The bins down a box, and across it.

    >>> x = torch.arange(16.0).view(1, 1, 4, 4)
    >>> {name}(x, torch.tensor([[0.0, 0, 0, 3, 3]]), pooled_shape=[1, 2])
    tensor([[[[13., 15.]]]])
    """
    tensor, boxes = as_tensor("x", x), as_tensor("rois", rois)
    check_2d("x", tensor)
    check_images("x", tensor)
    check_table("rois", boxes, tensor, ("image", *corners_of(2)))
    size = axis_values("pooled_shape", pooled_shape, 2, 1)
    bins = WholeBins(as_finite("spatial_scale", spatial_scale), ("rois", "rois"))
    return like(x, pool_bins(tensor, boxes, bins, "pooled_shape", size, is_max=True))
