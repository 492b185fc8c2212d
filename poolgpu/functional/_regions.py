"""Pooling over boxes, with torchvision's signatures."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._arguments.bags import memory_order, pool_bags
from poolgpu._checks.limits import check_below, check_stretch, is_known
from poolgpu._checks.operands import check_device, check_dtype, check_filled, shape_of
from poolgpu._checks.values import (
    SEQUENCES,
    Ints,
    as_finite,
    as_flag,
    as_int,
    bad_type,
    bad_value,
    per_axis,
)
from poolgpu._ops.bags.boxes import Bins, SampledBins, WholeBins
from poolgpu._ops.bags.ops import BagExtreme, BagSum
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX
from poolgpu._ops.reducer import FLOATS, ORDERED
from poolgpu._platform import vision
from poolgpu._platform.recorders import beside, exporting, for_float64
from poolgpu._publish.functions import public

__all__ = ["roi_align", "roi_pool"]

Boxes = Tensor | Sequence[Tensor]
COORDINATE_DTYPES = tuple(dtype for dtype in ORDERED if dtype != torch.bool)
_SAMPLES_LIMIT = 2**15
_BINS_LIMIT = 2**20
"""A bin costs far more to place than to pool, so a side may not have many more than its cells."""

_DOC = """
Args:
    boxes: A `(K, 5)` tensor of `(image, x1, y1, x2, y2)`, or a list with an `(L, 4)` tensor of
        `(x1, y1, x2, y2)` for each image. It gets no gradient.
    output_size: The bins along a box's height and width: an int, or a pair.
    spatial_scale: What the coordinates are multiplied by, to count in the input's cells.
    sampling_ratio: The samples along each side of a bin. If it is not positive, there is about one
        for each cell.
    aligned: Move the boxes by -0.5 cells, so that cell `i` covers the coordinates from `i` to
        `i + 1`. If false, a side is also at least one cell long.

Shape:
    The input is `(batch, channels, H, W)`, and the output `(K, channels, *output_size)`.
"""


def check_images(name: str, x: Any) -> Sequence[int]:
    """The shape of `x`, which must be a batch of images."""
    shape = shape_of(name, x)
    if len(shape) != 4:
        raise bad_value(name, x, "needs 4 dimensions: batch, channels, height and width")
    check_dtype(name, x, FLOATS)
    check_filled(name, x, shape[2:], "a pooled axis cannot be empty")
    return shape


def check_table(name: str, table: Any, x: Tensor, columns: Sequence[str]) -> None:
    """Refuses anything but a matrix of real numbers with these `columns`, beside `x`."""
    shape = shape_of(name, table)
    if len(shape) != 2 or shape[1] != len(columns):
        rule = f"must have a row of {len(columns)} values for each box: ({', '.join(columns)})"
        raise bad_value(name, table, rule)
    check_dtype(name, table, COORDINATE_DTYPES)
    check_device(name, table, x)


CORNERS = ("x1", "y1", "x2", "y2")


def numbered(corners: Tensor, images: Tensor) -> Tensor:
    """Boxes from their two parts, in a dtype that holds the image numbers."""
    corners = corners if corners.dtype == torch.float64 else corners.float()
    return torch.cat([images.to(corners.dtype), corners], 1)


def _as_table(boxes: Any, x: Tensor) -> Tensor:
    if isinstance(boxes, Tensor):
        check_table("boxes", boxes, x, ("image", *CORNERS))
        return boxes
    if not isinstance(boxes, SEQUENCES):
        raise bad_type("boxes", boxes, "expected a tensor, or a list with a tensor for each image")
    tables = []
    for image, corners in enumerate(boxes):
        check_table(f"boxes[{image}]", corners, x, CORNERS)
        tables.append(numbered(corners, torch.full_like(corners[:, :1], image, dtype=torch.int32)))
    return torch.cat(tables) if tables else torch.zeros(0, 5, device=x.device)


def _scaled(table: Tensor, spatial_scale: Any) -> tuple[Tensor, float]:
    """The boxes, and the scale that is yet to be applied to them."""
    if isinstance(spatial_scale, Tensor) and spatial_scale.numel() == 1 and exporting():
        # A trace gives a ratio of sizes as a tensor, which must follow the input.
        table = for_float64(table)
        scale = beside(spatial_scale.reshape(()), table)
        return numbered(table[:, 1:].double() * scale, table[:, :1]), 1.0
    return table, as_finite("spatial_scale", spatial_scale)


def as_samples(value: Any) -> int:
    samples = as_int("sampling_ratio", value)
    check_below("sampling_ratio", value, "the number of samples", samples, _SAMPLES_LIMIT)
    return samples


def pool_bins(
    x: Tensor, boxes: Tensor, bins: Bins, name: str, size: Sequence[int], is_max: bool
) -> Tensor:
    """The average or the maximum of the `size` bins of each box. `name` is the caller's for it."""
    shape = shape_of("input", x)
    outs = (shape_of("boxes", boxes)[0], *size)
    axes = [Axis(shape[dim], out, 1) for dim, out in zip((0, 2, 3), outs, strict=True)]
    for side in axes[1:]:
        if is_known(side.out >= _BINS_LIMIT) and is_known(side.out > 4 * side.size):
            what = f"along an axis of just {side.size} cells, the number of bins"
            check_below(name, size, what, side.out, _BINS_LIMIT)
    check_stretch(name, size, axes[1:], outs[0])
    window, dims = Window(tuple(axes), "indexed"), (1, 0, 2, 3)
    order = memory_order(x, shape, dims)
    op = BagExtreme(window, bins, order, MAX) if is_max else BagSum(window, bins, order)
    return pool_bags(op, x, boxes, dims, bins.names[0])


@public(_DOC)
def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cuts each box into bins, and averages bilinear samples in each, as torchvision's does.

    A sample more than a cell outside the image adds 0, but counts.

    >>> x = torch.arange(16.0).view(1, 1, 4, 4)
    >>> {name}(x, torch.tensor([[0.0, 0, 0, 4, 4]]), 2, aligned=True).flatten()
    tensor([ 2.5000,  4.5000, 10.5000, 12.5000])
    """
    if isinstance(input, Tensor) and input.is_quantized and vision.find("roi_align"):
        arguments = output_size, spatial_scale, sampling_ratio, aligned
        return vision.find("roi_align")(input, boxes, *arguments)
    check_images("input", input)
    table, scale = _scaled(_as_table(boxes, input), spatial_scale)
    size = per_axis("output_size", output_size, 2, 1)
    bins = SampledBins(
        scale,
        sampling_ratio=as_samples(sampling_ratio),
        aligned=as_flag("aligned", aligned),
    )
    return pool_bins(input, table, bins, "output_size", size, is_max=False)


@public(_DOC)
def roi_pool(input: Tensor, boxes: Boxes, output_size: Ints, spatial_scale: float = 1.0) -> Tensor:
    """Cuts each box into bins of whole cells, and takes each one's maximum, as torchvision's does.

    The corners are rounded, and lie inside the box. A bin outside the image gives 0.

    >>> x = torch.arange(16.0).view(1, 1, 4, 4)
    >>> {name}(x, torch.tensor([[0.0, 0, 0, 3, 3]]), 2).flatten()
    tensor([ 5.,  7., 13., 15.])
    """
    check_images("input", input)
    table, scale = _scaled(_as_table(boxes, input), spatial_scale)
    size = per_axis("output_size", output_size, 2, 1)
    return pool_bins(input, table, WholeBins(scale), "output_size", size, is_max=True)
