"""The rules that a recorded model checks each time that it runs, as `guards.Rule`s."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._export import sums
from poolgpu._export.guards import Rule, least_power, mask_rule, not_binary, outside, power_rule
from poolgpu._export.windows import Windows, counted, number, slides
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.bags.segments import Index, Lengths
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry import footprint as footprints
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Operands
from poolgpu._ops.unpooling import Unpool
from poolgpu._platform.recorders import is_fixed, is_for_onnx, live, wants_only_shapes


def of_values(op: Op, operands: Operands) -> Iterator[Rule]:
    """The rules for what the operands hold."""
    if isinstance(
        op, MinCountMask | FillEmpty
    ):  # They follow an op that has checked the same operands.
        return
    x, second = operands[:2]
    if isinstance(op, BagOp):
        yield from _of_places(op, x, second)
    elif isinstance(op, Unpool):
        rule = "indices: each must be at least 0 and less than the number of output cells"
        yield outside(second.long(), live(op.sizes[0])), rule
    elif second is not None and second.is_floating_point():
        yield not_binary(second), f"mask: {mask_rule()}"
    if isinstance(op, Norm):
        if (p := operands[2]) is not None:
            yield ~(sums.widened(p.detach()).abs() >= least_power(x)), power_rule()
        elif abs(op.p) < least_power(x) and not wants_only_shapes():
            raise ArgumentError(f"{power_rule()}, not {op.p:g}")
    if isinstance(footprint := op.window.footprint, Tensor):
        yield footprint.float().sum() == 0, "footprint: needs at least one true cell"
        if footprint.dtype != torch.bool:
            yield not_binary(footprint), f"footprint: {footprints.RULE}"


def _of_places(op: BagOp, x: Tensor, places: Tensor) -> Iterator[Rule]:
    if isinstance(op.placement, Bins):
        yield from _of_boxes(op.placement, places, x.size(x.dim() - 3))
        return
    cells = x.size(x.dim() - 1)
    if isinstance(op.placement, Lengths):
        rule = "lengths: each must be at least 0, and they must add up to the size of the axis"
        yield outside(places, cells + 1), rule
        yield places.sum() != counted(cells, places), rule
    elif isinstance(op.placement, Index):
        rule = "index: each cell must have one entry, which is at least 0 and less than size"
        yield (is_outside := outside(places, live(op.sizes[0]))), rule
        # An exporter may take two sizes for equal, so the entries are counted.
        yield (~is_outside).long().sum() != counted(cells, places), rule
    else:
        rule = "input: each item must lie within the cells of its values"
        yield outside(torch.cat([places, places.cumsum(1)], 1), cells + 1), rule


def _of_boxes(bins: Bins, boxes: Tensor, batch: int) -> Iterator[Rule]:
    yield boxes.size(1) != 5, f"{bins.names[0]}: each box must have four coordinates"
    boxes = boxes if boxes.dtype == torch.float64 else boxes.float()
    images, corners = boxes[:, 0], boxes[:, 1:]
    if corners.dtype == torch.float64:  # Only these can overflow when they are scaled in float64.
        corners = corners * number(bins.scale, corners)
        corners = corners[:, 2:] - corners[:, :2]
    yield ~(corners.abs() < math.inf), f"{bins.names[0]}: each coordinate must be finite"
    rule = "each image number must be whole, at least 0 and less than the input's batch size"
    yield outside(images, batch) | (images != images.floor()), f"{bins.names[1]}: {rule}"


def of_traced_sizes(w: Windows, x: Tensor, mask: Tensor | None) -> Iterator[Rule]:
    """What a trace must check of sizes. `torch.export` has its own way to keep such rules."""
    for a in w.axes if slides(w) else ():
        yield a.out < 1, "kernel_size: the window leaves no output"
        for step in a.kernel, a.stride, a.dilation:
            yield step < 1, "kernel_size, stride and dilation: must be at least 1"
        yield (a.begin < 0) | (a.end < 0), "padding: must be at least 0"
    if mask is not None and is_for_onnx():  # There `expand` would widen the input too.
        for own, size in zip(mask.shape, x.shape[x.dim() - mask.dim() :], strict=True):
            yield (own != 1) & (own != size), "mask: must broadcast to the input's shape"


def of_exact_fit(window: Window, x: Tensor) -> Iterator[Rule]:
    """ONNX export drops the conditions that `torch.export` puts on sizes, so all tools need it."""
    if window.sizing == "global":
        return
    for a, size in zip(window.axes, x.shape[-len(window.axes) :], strict=True):
        # Dynamo passes a symbolic size off as an int.
        if is_fixed(size + live(a.span + a.stride)) and not torch.compiler.is_dynamo_compiling():
            continue
        cells, span, stride = (counted(each, x) for each in (size, live(a.span), live(a.stride)))
        if window.sizing == "same":  # It pads up to a whole window, unless cells are left over.
            is_left_over = (cells - 1) % stride >= span
        else:
            is_left_over = (cells + live(a.begin + a.end) - span).abs() % stride != 0
        yield is_left_over, "exact_fit: the windows do not tile the input"
