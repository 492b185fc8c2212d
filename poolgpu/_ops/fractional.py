"""Fractional max pooling, whose windows have one size and start where random samples say."""

from typing import Any

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Axis
from poolgpu._ops.op import Op, OpCall, Operands, Run
from poolgpu._ops.order import MAX, Numbering, OrderStatistic


class Fractional(Op):
    """It runs as a max over listed windows. `samples` has the shape `(*planes, axes)`."""

    numbering: Numbering | None = None
    is_drawn: bool = False
    """Whether the samples are sure to lie in [0, 1). A user's may not."""

    operands = ("x", "samples")
    reducer = MAX

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        x, samples = operands
        starts = [axis_starts(samples, at, axis) for at, axis in enumerate(self.window.axes)]
        op = OrderStatistic(self.window, MAX, self.numbering)
        return op.prepare(run, (x, None, torch.cat(starts, -1)), is_differentiated)

    def aten_names(self) -> tuple[str, ...]:
        return (self.window.aten_name("max"),)


def of_axis(samples: Tensor, axis: int, rank: int) -> Tensor:
    """One axis's samples, as (*planes, 1). torch orders them (W, H) in 2d, (D, H, W) in 3d."""
    return samples[..., 1 - axis if rank == 2 else axis, None]


def offsets(sample: Tensor, counts: Tensor, step: Tensor) -> Tensor:
    """How far the windows of these `counts` start from the first. Exports share this rule."""
    # A sample outside [0, 1), or NaN, must still give starts that lie within the axis.
    sample = sample.nan_to_num(0.0).clamp(-(1 << 30), 1 << 30)
    return ((counts + sample) * step).long() - (sample * step).long()


def axis_starts(samples: Tensor, at: int, axis: Axis) -> Tensor:
    """Where each plane's windows start on the `axis` that is number `at`, as int32."""
    sample, last = of_axis(samples, at, samples.shape[-1]), axis.size - axis.kernel
    final = torch.full_like(sample, last, dtype=torch.int32)
    if axis.out <= 1:
        return final[..., : axis.out]
    counts = torch.arange(axis.out - 1, dtype=sample.dtype, device=sample.device)
    step: Any = last / (axis.out - 1)
    return torch.cat([offsets(sample, counts, step).clamp(0, last).int(), final], -1)
