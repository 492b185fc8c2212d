"""Checks the boxes of RoI pooling, in torchvision's spelling and in ONNX's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._arguments.bags import REALS, memory_order, pool_bags
from poolgpu._arguments.request import Request
from poolgpu._checks.limits import check_below, check_stretch, is_known
from poolgpu._checks.operands import check_device, check_dtype, check_filled, shape_of
from poolgpu._checks.values import SEQUENCES, as_finite, as_int, bad_type, bad_value
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.ops import BagExtreme, BagSum
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX
from poolgpu._ops.reducer import FLOATS
from poolgpu._platform.recorders import beside, exporting, for_float64

_SAMPLES_LIMIT = 2**15
_BINS_LIMIT = 2**20
"""A bin costs far more to place than to pool, so a side may not have many more than its cells."""


def corners_of(rank: int) -> list[str]:
    """The names of a box's coordinates."""
    return [axis + end for end in "12" for axis in "xyz"[:rank]]


def check_2d(name: str, x: Tensor) -> None:
    """The rule of torchvision and of ONNX."""
    if len(shape_of(name, x)) != 4:
        raise bad_value(name, x, "needs 4 dimensions: batch, channels, height and width")


def check_images(name: str, x: Tensor) -> None:
    shape = shape_of(name, x)
    if not 3 <= len(shape) <= 5:
        raise bad_value(name, x, "needs 3 to 5 dimensions: batch, channels, and 1 to 3 axes")
    check_dtype(name, x, FLOATS)
    check_filled(name, x, shape[2:])


def check_table(name: str, table: Tensor, x: Tensor, columns: Sequence[str]) -> None:
    """Refuses anything but a matrix of real numbers with these `columns`, on the device of `x`."""
    shape = shape_of(name, table)
    if len(shape) != 2 or shape[1] != len(columns):
        rule = f"must have a row of {len(columns)} values for each box: ({', '.join(columns)})"
        raise bad_value(name, table, f"{rule}, as the input has {x.dim()} dimensions")
    check_dtype(name, table, REALS)
    check_device(name, table, x)


def with_images(corners: Tensor, images: Tensor) -> Tensor:
    """Boxes from their two parts, in a dtype that holds the image numbers."""
    corners = corners if corners.dtype == torch.float64 else corners.float()
    return torch.cat([images.to(corners.dtype), corners], 1)


def _as_table(boxes: object, x: Tensor) -> Tensor:
    names = corners_of(x.dim() - 2)
    if isinstance(boxes, Tensor):
        check_table("boxes", boxes, x, ("image", *names))
        return boxes
    if not isinstance(boxes, SEQUENCES):
        raise bad_type("boxes", boxes, "expected a tensor, or a list with a tensor for each image")
    tables = []
    for image, corners in enumerate(boxes):
        check_table(f"boxes[{image}]", corners, x, names)
        images = torch.full_like(corners[:, :1], image, dtype=torch.int32)
        tables.append(with_images(corners, images))
    return torch.cat(tables) if tables else torch.zeros(0, 1 + len(names), device=x.device)


def torchvision_boxes(x: Tensor, boxes: object, spatial_scale: object) -> tuple[Tensor, float]:
    """The boxes as one table, and the scale that is yet to be applied to them."""
    check_images("input", x)
    table = _as_table(boxes, x)
    if isinstance(spatial_scale, Tensor) and spatial_scale.numel() == 1 and exporting():
        # A trace gives a ratio of sizes as a tensor, which must follow the input.
        table = for_float64(table)
        scale = beside(spatial_scale.reshape(()), table)
        return with_images(table[:, 1:].double() * scale, table[:, :1]), 1.0
    return table, as_finite("spatial_scale", spatial_scale)


def as_samples(value: object) -> int:
    samples = as_int("sampling_ratio", value)
    check_below("sampling_ratio", value, "the number of samples", samples, _SAMPLES_LIMIT)
    return samples


def pool_bins(
    x: Tensor, boxes: Tensor, bins: Bins, name: str, size: Sequence[int], is_max: bool
) -> Request:
    """The average or the maximum of each box's `size` bins. The caller calls that size `name`."""
    shape = shape_of("input", x)
    outs = (shape_of("boxes", boxes)[0], *size)
    dims = 1, 0, *range(2, len(shape))
    axes = [Axis(shape[dim], out, 1) for dim, out in zip(dims[1:], outs, strict=True)]
    for side in axes[1:]:
        if is_known(side.out >= _BINS_LIMIT) and is_known(side.out > 4 * side.size):
            what = f"along an axis of just {side.size} cells, the number of bins"
            check_below(name, size, what, side.out, _BINS_LIMIT)
    check_stretch(name, size, axes[1:], outs[0])
    window, order = Window(tuple(axes), "indexed"), memory_order(x, shape, dims)
    op = BagExtreme(window, bins, order, MAX) if is_max else BagSum(window, bins, order)
    return pool_bags(op, x, boxes, dims, bins.names[0])
