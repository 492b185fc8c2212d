"""The rules that a recorded model checks each time that it runs, as `guards.Rule`s.

TorchScript compiles the functions before `of_values`, so that scripts check the same rules.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from poolgpu._checks.values import refuse
from poolgpu._export import sums
from poolgpu._export.guards import Rule, mask_rule
from poolgpu._export.windows import Windows, counted, number, slides
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.composite import Owners, is_used
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.bags.segments import Index, Lengths, Offsets, Spans
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry import footprint as footprints
from poolgpu._ops.geometry.sliding import output_size
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Operands
from poolgpu._ops.unpooling import Unpool
from poolgpu._platform.recorders import is_fixed, is_for_onnx, live, wants_only_shapes


def _outside(x: Tensor, count: int) -> Tensor:
    """Where `x` is not at least 0 and less than `count`."""
    return ~((x >= 0) & (x < counted(count, x).to(x.dtype)))


def _not_binary(x: Tensor) -> Tensor:
    """Where `x` is neither 0 nor 1."""
    x = x if x.dtype == torch.float64 else x.float()
    return ~((x == 0) | (x == 1))


def of_mask(mask: Tensor) -> tuple[Tensor, str]:
    """Only a float mask needs it."""
    return _not_binary(mask), f"mask: {mask_rule()}"


def of_footprint(footprint: Tensor) -> list[tuple[Tensor, str]]:
    rules = [(footprint.float().sum() == 0, "footprint: needs at least one true cell")]
    if footprint.dtype != torch.bool:
        rules.append((_not_binary(footprint), f"footprint: {footprints.RULE}"))
    return rules


def of_indices(indices: Tensor, cells: int) -> tuple[Tensor, str]:
    rule = "indices: each must be at least 0 and less than the number of output cells"
    return _outside(indices.long(), cells), rule


def _least_power(x: Tensor) -> tuple[float, str]:
    """A norm raises a rounding error to the power `1 / p`. At this `p` that gives about 1e-3."""
    rule = "a recorded model needs abs(p) of at least 0.001, or of 1e-11 in float64"
    return 1e-11 if x.dtype == torch.float64 else 1e-3, rule


def of_power(p: Tensor, x: Tensor) -> tuple[Tensor, str]:
    least, rule = _least_power(x)
    return ~(sums.widened(p.detach()).abs() >= least), f"p: {rule}"


def check_power(p: float, x: Tensor) -> None:
    least, rule = _least_power(x)
    if abs(p) < least:
        refuse("p", p, rule)


def of_values(op: Op, operands: Operands) -> Iterator[Rule]:
    """The rules for what the operands hold."""
    if isinstance(op, MinCountMask | FillEmpty):
        return  # They follow an op that has checked the same operands.
    x, second = operands[:2]
    if isinstance(op, BagOp):
        yield from _of_places(op, x, second)
    elif isinstance(op, Unpool):
        yield of_indices(second, live(op.sizes[0]))
    elif second is not None and second.is_floating_point():
        yield of_mask(second)
    if isinstance(op, Norm):
        if (p := operands[2]) is not None:
            yield of_power(p, x)
        elif not wants_only_shapes():
            check_power(op.p, x)
    if isinstance(op.window.footprint, Tensor):
        yield from of_footprint(op.window.footprint)


def _of_places(op: BagOp, x: Tensor, places: Tensor) -> Iterator[Rule]:
    if isinstance(op.placement, Bins):
        rank = len(op.sizes) - 1
        yield from _of_boxes(op.placement, places, x.size(x.dim() - rank - 1), rank)
        return
    cells = x.size(x.dim() - 1)
    if isinstance(op.placement, Offsets):
        rule = "offsets: they must start at 0, never fall, and end at the size of the axis"
        yield op.placement.faults(places, op.window), rule
    elif isinstance(op.placement, Lengths):
        rule = "lengths: each must be at least 0, and they must add up to the size of the axis"
        yield _outside(places, cells + 1), rule
        yield places.sum() != counted(cells, places), rule
    elif isinstance(op.placement, Index):
        rule = "index: each cell must have one entry, which is at least 0 and less than size"
        is_outside = _outside(places, live(op.window.outs[0]))
        is_outside = is_outside & is_used(x) if isinstance(op, Owners) else is_outside
        yield is_outside, rule
        # An exporter may take two sizes for equal, so the entries are counted.
        yield (~is_outside).long().sum() != counted(cells, places), rule
    else:
        rule = "input: each item must lie within the cells of its values"
        yield _outside(torch.cat([places, places.cumsum(1)], 1), cells + 1), rule
        if isinstance(op, Owners):
            yield Spans.overlaps(places), f"input: {Spans.APART}"


def _of_boxes(bins: Bins, boxes: Tensor, batch: int, rank: int) -> Iterator[Rule]:
    rule = f"each box must have {2 * rank} coordinates"
    yield boxes.size(1) != 1 + 2 * rank, f"{bins.names[0]}: {rule}"
    boxes = boxes if boxes.dtype == torch.float64 else boxes.float()
    images, corners = boxes[:, 0], boxes[:, 1:]
    if corners.dtype == torch.float64:  # Only these can overflow when they are scaled in float64.
        corners = corners * number(bins.scale, corners)
        corners = corners[:, rank:] - corners[:, :rank]
    yield ~(corners.abs() < math.inf), f"{bins.names[0]}: each coordinate must be finite"
    rule = "each image number must be whole, at least 0 and less than the input's batch size"
    yield _outside(images, batch) | (images != images.floor()), f"{bins.names[1]}: {rule}"


def of_traced_sizes(w: Windows, x: Tensor, mask: Tensor | None) -> Iterator[Rule]:
    """What a trace must check of sizes. `torch.export` has its own way to keep such rules."""
    for a in w.axes if slides(w) else ():
        # With a stride more, the older ONNX exporter has no negative size to divide.
        more = output_size(
            a.size + a.stride, a.span, a.stride, a.begin, a.end, w.kind, w.mode != ""
        )
        yield more < 2, "kernel_size: the window leaves no output"
        for step in a.kernel, a.stride, a.dilation:
            yield step < 1, "kernel_size, stride and dilation: must be at least 1"
        yield (a.begin < 0) | (a.end < 0), "padding: must be at least 0"
    if mask is not None and is_for_onnx():  # There `expand` would widen the input too.
        yield from of_broadcast("mask", mask, x)


def of_broadcast(name: str, value: Tensor, x: Tensor) -> Iterator[Rule]:
    for own, size in zip(value.shape, x.shape[x.dim() - value.dim() :], strict=True):
        yield (own != 1) & (own != size), f"{name}: must broadcast to the input's shape"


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
