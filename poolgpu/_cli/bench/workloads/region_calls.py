"""The calls of the `regions` group, each as poolgpu and its peers spell it."""

from typing import Literal

import torch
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
