"""The calls that `tune` times. Their windows lie on both sides of each hand-over point."""

import functools
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu import functional as P
from poolgpu._dispatch.call import diverted
from poolgpu._ops.op import Op, Operands, Results, Run, packed, unpacked

STRETCHES = {"search": 1.0, "confirm": 0.6, "report": 1.4}
"""For each purpose, a factor on a probe's pooled sides, so that no two purposes share a shape."""


class Probe(NamedTuple):
    """A pooling call, for inputs of any size."""

    group: str
    name: str
    function: Callable[[Tensor], Tensor]
    item: tuple[int, ...]
    """The shape of one item of the batch."""
    channels_last: bool = False
    dtype: torch.dtype = torch.float32

    def shape(self, cells: int, purpose: str) -> tuple[int, ...]:
        """About so many cells, on sides that are multiples of 4, as most are in networks."""
        channels, *sides = self.item
        shrink = min(1, cells / math.prod(self.item)) ** (1 / len(sides))
        sides = [4 * math.ceil(side * shrink * STRETCHES[purpose] / 4) for side in sides]
        return max(1, round(cells / channels / math.prod(sides))), channels, *sides


class RecordedOp(NamedTuple):
    op: Op
    operands: Operands
    results: tuple[Tensor, ...]


class Case(NamedTuple):
    """One op of a probe, on one shape."""

    probe: Probe
    shape: tuple[int, ...]
    trains: bool = False
    place: int = 0
    """Its place among the ops of the forward and then, if it trains, the backward."""

    def __str__(self) -> str:
        phase = "backward of " if self.trains and self.place else ""
        return f"{phase}{self.probe.name} on {'x'.join(map(str, self.shape))}"

    def record(self, run: Run) -> RecordedOp:
        """The op, with its operands and its results as `run` computes them."""
        return _record_all(self, run, "cpu")[self.place]


def _probe(group: str, name: str, *args: int, on: tuple[int, ...]) -> Probe:
    function = getattr(P, name)
    return Probe(group, f"{name}({', '.join(map(str, args))})", lambda x: function(x, *args), on)


def _segment_means(x: Tensor) -> Tensor:
    rows = x.view(-1, x.shape[1])
    return P.segment_pool(rows, "mean", lengths=torch.full((len(rows) // 16,), 16))


_small, _large, _reduce, _layout, _statistics = (
    partial(_probe, group) for group in ("small", "large", "reduce", "layout", "statistics")
)
_COMMON = [
    _small("max_pool2d", 3, 2, 1, on=(32, 96, 96)),
    _large("avg_pool2d", 27, 1, 13, on=(1, 400, 400)),
    _small("avg_pool2d", 3, 1, 1, on=(32, 64, 64)),
    _reduce("adaptive_avg_pool2d", 5, on=(128, 44, 44)),
    _statistics("median_pool2d", 3, 1, 1, on=(3, 320, 320)),
    _large("max_pool2d", 9, 1, 4, on=(1, 720, 720)),
    _large("max_pool1d", 999, 1, 499, on=(1, 300_000)),
    _statistics("std_pool", 15, 1, 7, on=(1, 300, 300)),
]
PROBES = [
    *_COMMON,
    _reduce("adaptive_avg_pool2d", 1, on=(256, 12, 12)),
    _layout("max_pool2d", 3, 2, 1, on=(48, 72, 72))._replace(channels_last=True),
    _small("max_pool1d", 3, 2, 1, on=(64, 1600)),
    _small("max_pool2d", 2, 2, on=(32, 128, 128)),
    _reduce("adaptive_max_pool2d", 1, on=(32, 72, 72)),
    _large("avg_pool3d", 5, 1, 2, on=(1, 64, 64, 64)),
    _small("max_pool3d", 3, 1, 1, on=(2, 64, 64, 64)),
    _layout("avg_pool2d", 3, 1, 1, on=(128, 40, 40))._replace(channels_last=True),
    _large("max_pool2d", 11, 1, 5, on=(128, 28, 28)),
    _small("lp_pool2d", 2, 3, 2, on=(32, 64, 64)),
    Probe("regions", "segment_pool('mean')", _segment_means, (96, 32, 32)),
    _large("avg_pool1d", 13, 1, on=(128, 480)),
    _small("avg_pool2d", 4, 4, on=(32, 128, 128)),
    _large("max_pool2d", 5, 1, 2, on=(32, 80, 80)),
    _layout("max_pool2d", 3, 2, 1, on=(32, 96, 96))._replace(dtype=torch.float16),
    _small("max_pool2d", 3, 1, 1, on=(16, 160, 160)),
    _large("avg_pool2d", 7, 1, 3, on=(8, 120, 120)),
    _large("avg_pool1d", 41, 1, on=(128, 480)),
    _layout("avg_pool2d", 7, 7, on=(64, 56, 56))._replace(channels_last=True),
    _large("max_pool2d", 5, 5, on=(16, 160, 160)),
    _large("avg_pool2d", 16, 16, on=(3, 480, 480)),
    _large("avg_pool2d", 12, 3, 4, on=(4, 240, 240)),
]
"""What the search times. The groups alternate, so that a short run sees them all."""

ROUTED = [
    *_COMMON,
    _statistics("median_pool2d", 5, 1, 2, on=(3, 320, 320)),
    _statistics("median_pool2d", 11, 1, 5, on=(1, 320, 320)),
]
"""What both engines are timed on: from calls that only move bytes to ones that only sort."""


def cases(cells: int, purpose: str) -> list[Case]:
    """Each op that a probe runs, for inference or for training, once."""
    found = []
    for probe in PROBES:
        by_op: dict[Op, Case] = {}
        for trains in (False, True):
            first = Case(probe, probe.shape(cells, purpose), trains)
            for place, recorded in enumerate(record_on_meta(first)):
                by_op.setdefault(recorded.op, first._replace(place=place))
        found.append(list(by_op.values()))
    # A short run should not spend itself on the ops of a few probes, nor on forwards alone.
    rotated = [each[at % len(each) :] + each[: at % len(each)] for at, each in enumerate(found)]
    return [case for row in itertools.zip_longest(*rotated) for case in row if case]


@functools.cache
def record_on_meta(case: Case) -> list[RecordedOp]:
    """All the ops of the case's call, on meta tensors, with nothing computed."""
    return _record_all(case, lambda op, *given: packed(op.new_results(given[0])), "meta")


def _record_all(case: Case, run: Run, device: str) -> list[RecordedOp]:
    ops: list[RecordedOp] = []

    def recording(op: Op, *operands: Tensor | None) -> Results:
        results = run(op, *operands)
        ops.append(RecordedOp(op, operands, unpacked(results)))
        return results

    probe = case.probe
    layout = torch.channels_last if probe.channels_last else torch.contiguous_format
    x = torch.empty(case.shape, dtype=probe.dtype, device=device, memory_format=layout)
    with diverted(recording, case.trains):
        probe.function(_noise_like(x))
    if case.trains and (x.is_meta or case.place >= len(ops)):
        op, operands, results = ops[-1]
        needs = [at == 0 for at in range(len(operands))]
        op.backward(recording, op.saves(operands, results), needs, _noise_like(results[0]))
    return ops


def _noise_like(x: Tensor) -> Tensor:
    """Drawing random numbers is slow, so all inputs are views of the same values."""
    if x.is_meta:
        return x
    return _noise(x.numel().bit_length(), x.dtype).as_strided(x.shape, x.stride())


@functools.cache
def _noise(bits: int, dtype: torch.dtype) -> Tensor:
    return torch.rand(1 << bits, generator=torch.Generator().manual_seed(0)).sub_(0.5).to(dtype)
