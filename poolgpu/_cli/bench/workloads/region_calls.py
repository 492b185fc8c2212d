"""The calls over boxes and segments, each as poolgpu and its peers spell it."""

import math
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu import functional as P
from poolgpu._cli.bench.optional import imported
from poolgpu._cli.bench.workloads import inputs, references
from poolgpu._cli.bench.workloads.calls import SUM_NOISE, Call


def _on_boxes(text: str, name: str, *args: object, noise: float = SUM_NOISE) -> Call:
    """The function of that name in poolgpu, the references and torchvision."""
    ours, reference = getattr(P, name), getattr(references, name)

    def theirs(x: Tensor, boxes: Tensor) -> Tensor:
        return getattr(imported("torchvision.ops"), name)(x, boxes, *args)

    return Call(
        text,
        lambda x, boxes: ours(x, boxes, *args),
        lambda x, boxes: reference(x, boxes, *args),
        other_peers={"torchvision": {f"ops.{name}": theirs}},
        noise=noise,
        repeat=inputs.repeated_boxes,
    )


def roi_align(size: int, samples: int = -1, aligned: bool = False) -> Call:
    sampling = f"{samples} samples a side" if samples > 0 else "adaptive"
    text = f"roi_align to {size}, {sampling}" + ", aligned" * aligned
    # A sample's place, some hundred cells from the origin, is rounded to float32.
    return _on_boxes(text, "roi_align", size, 1.0, samples, aligned, noise=3e-4)


def roi_align_3d(size: int, samples: int) -> Call:
    """The boxes must lie inside their volumes, in order, and each volume must have as many."""
    side = size * samples

    def sampled(x: Tensor, boxes: Tensor, groups: int = 1) -> Tensor:
        """A CPU gives each volume one thread, so `groups` of channels may count as volumes."""
        lows, highs = boxes[:, None, 1:].chunk(2, 2)
        steps = (torch.arange(side, dtype=x.dtype, device=x.device)[:, None] + 0.5) / side
        places = (lows + steps * (highs - lows)) * 2 / (x.new_tensor(x.shape[:1:-1]) - 1) - 1
        xs, ys, zs = places.unbind(2)
        axes = torch.broadcast_tensors(xs[:, None, None], ys[:, None, :, None], zs[..., None, None])
        groups = math.gcd(groups, x.shape[1])
        grid = torch.stack(axes, 4).view(len(x), 1, -1, side, side, 3)
        grid = grid.expand(-1, groups, -1, -1, -1, -1).flatten(0, 1)
        y = F.grid_sample(x.unflatten(1, (groups, -1)).flatten(0, 1), grid, align_corners=True)
        y = F.avg_pool3d(y, samples).reshape(*x.shape[:2], -1, size, size, size)
        return y.transpose(1, 2).flatten(0, 1)

    return Call(
        f"roi_align in 3d to {size}, {samples} samples a side",
        lambda x, boxes: P.roi_align(x, boxes, size, 1.0, samples),
        reference=sampled,
        theirs=sampled,
        rewrites={f"channels in {n} groups": partial(sampled, groups=n) for n in (2, 8)},
        noise=3e-4,
        repeat=inputs.repeated_boxes,
    )


def roi_pool(size: int) -> Call:
    return _on_boxes(f"roi_pool to {size}", "roi_pool", size)


def segments(reduce: Literal["mean", "max"], is_sorted: bool) -> Call:
    """A mean or a max by `lengths`, or by an unsorted `index`. Each peer gets the one it needs."""

    def ours(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
        if is_sorted:
            return P.segment_pool(x, reduce, lengths=lengths)
        return P.segment_pool(x, reduce, index=index, size=len(lengths))

    def segment_reduce(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
        cells = x if is_sorted else x.index_select(0, index.argsort())
        return torch.segment_reduce(cells, reduce, lengths=lengths, unsafe=True)

    def scattered(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
        name, index = "amax" if reduce == "max" else reduce, index[:, None].expand_as(x)
        out = x.new_zeros(len(lengths), x.shape[1])
        return out.scatter_reduce_(0, index, x, name, include_self=False)

    def accumulated(x: Tensor, lengths: Tensor, index: Tensor) -> Tensor:
        shape, index = (len(lengths), x.shape[1]), index[:, None].expand_as(x)
        if reduce == "max":
            return x.new_full(shape, -torch.inf).scatter_reduce_(0, index, x, "amax")
        return x.new_zeros(shape).scatter_reduce_(0, index, x, "sum") / lengths[:, None]

    return Call(
        f"segment {reduce} by {'lengths' if is_sorted else 'index'}",
        ours,
        reference=segment_reduce,
        other_peers={
            "segment_reduce": {"unsafe=True": segment_reduce},
            "scatter_reduce": {"include_self=False": scattered, "from the identity": accumulated},
        },
        repeat=inputs.repeated_segments,
    )
