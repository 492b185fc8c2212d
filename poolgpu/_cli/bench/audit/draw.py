"""Draws the audit's calls. Each choice is even, and each size is log-uniform."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from poolgpu import functional as P
from poolgpu._cli.bench.workloads import calls, inputs, region_calls
from poolgpu._cli.bench.workloads.calls import Call
from poolgpu._cli.bench.workloads.inputs import Draw, Shape
from poolgpu._cli.bench.workloads.workload import Workload

CELLS = 10_000, 10_000_000
CHANNELS, BATCH, BOXES = (1, 512), (1, 64), (4, 512)
KERNELS = range(2, 8)


class _Frame(NamedTuple):
    """What is drawn for a call of any family."""

    shape: Shape
    kernel: int
    stride: int
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def side(self) -> int:
        return self.shape[-1]


def _log_uniform(random: Random, low: int, high: int) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _sliding(op: str, random: Random, at: _Frame) -> tuple[Call, Draw]:
    padding = random.choice([0, at.kernel // 2])
    return calls.sliding(op, at.rank, at.kernel, at.stride, padding), inputs.noise


def _lp(random: Random, at: _Frame) -> tuple[Call, Draw]:
    p = random.choice([1, 1.5, 2, 3])
    text = f"Lp {at.rank}d {at.kernel}/{at.stride}/0, p={p}"
    call = calls.drop_in(text, f"lp_pool{at.rank}d", p, at.kernel, at.stride)
    return call, inputs.noise if p == 2 else inputs.positive


def _adaptive(random: Random, at: _Frame) -> tuple[Call, Draw]:
    """To a few cells, as a head has it, or to windows of about the kernel's size."""
    op = random.choice(["avg", "max"])
    size = random.choice([random.randint(1, min(7, at.side)), at.side // at.kernel])
    text = f"adaptive {op} {at.rank}d to {size}"
    return calls.drop_in(text, f"adaptive_{op}_pool{at.rank}d", size), inputs.noise


def _fractional(random: Random, at: _Frame) -> tuple[Call, Draw]:
    name, size = f"fractional_max_pool{at.rank}d", max((at.side - at.kernel) // at.stride, 1)

    def draw(shape: Shape, generator: Generator) -> list[Tensor]:
        samples = torch.rand(*shape[:2], at.rank, generator=generator, dtype=at.dtype)
        return [*inputs.noise(shape, generator), samples]

    def bound(function: calls.Function) -> calls.Function:
        return lambda x, samples: function(x, at.kernel, size, _random_samples=samples)

    def reference(x: Tensor, samples: Tensor) -> Tensor:
        """poolgpu places the windows of both dtypes in float32."""
        return theirs(x.float(), samples.float()).double()

    theirs, text = bound(getattr(F, name)), f"fractional max {at.rank}d {at.kernel} to {size}"
    return Call(text, bound(getattr(P, name)), reference, theirs), draw


def _unpooling(random: Random, at: _Frame) -> tuple[Call, Draw]:
    """It undoes a max over the drawn shape."""
    name, sizes = f"max_unpool{at.rank}d", (at.kernel, at.stride, 0, at.shape[2:])

    def draw(shape: Shape, generator: Generator) -> list[Tensor]:
        (x,) = inputs.noise(shape, generator)
        return list(getattr(P, f"max_pool{at.rank}d")(x, *sizes[:2], return_indices=True))

    def bound(function: calls.Function) -> calls.Function:
        return lambda x, indices: function(x, indices, *sizes)

    def reference(x: Tensor, indices: Tensor) -> Tensor:
        """torch gives a gradient to each writer of a cell, where only the last should have it."""
        named, places = indices.flatten(2), torch.arange(math.prod(indices.shape[2:]))
        last = named.new_zeros(*at.shape[:2], at.side**at.rank)
        last.scatter_reduce_(2, named, places.expand_as(named), "amax")
        return theirs(x.where((last.gather(2, named) == places).view(x.shape), x.detach()), indices)

    theirs, text = bound(getattr(F, name)), f"unpool {at.rank}d {at.kernel}/{at.stride}/0"
    return Call(text, bound(getattr(P, name)), reference, theirs), draw


def _roi(random: Random, at: _Frame) -> tuple[Call, Draw]:
    count, samples = _log_uniform(random, *BOXES), random.choice([2, -1])
    if random.choice([True, False]):
        call, draw = region_calls.roi_align(at.kernel, samples), partial(inputs.boxes, count)
    else:
        call, draw = region_calls.roi_pool(at.kernel), partial(inputs.boxes, count, grain=1)
    (theirs,) = call.other_peers["torchvision"].values()
    return replace(call, text=f"{call.text}, {count} boxes", theirs=theirs), draw


_Family = tuple[Callable[[Random, _Frame], tuple[Call, Draw]], tuple[int, ...]]
FAMILIES: dict[str, _Family] = {
    "max": (partial(_sliding, "max"), (1, 2, 3)),
    "average": (partial(_sliding, "avg"), (1, 2, 3)),
    "Lp": (_lp, (1, 2, 3)),
    "adaptive": (_adaptive, (1, 2, 3)),
    "fractional": (_fractional, (2, 3)),
    "unpooling": (_unpooling, (1, 2, 3)),
    "RoI": (_roi, (2,)),
}
"""How each makes its call, and the ranks at which torch or torchvision has it."""


def drawn(family: str, random: Random) -> Workload:
    """A call whose axes are all longer than its kernel. torch may lack it in its dtype."""
    make, ranks = FAMILIES[family]
    rank, kernel, side = random.choice(ranks), random.choice(KERNELS), 0
    while side <= kernel:
        cells, batch, channels = (_log_uniform(random, *each) for each in (CELLS, BATCH, CHANNELS))
        side = round((cells / batch / channels) ** (1 / rank))
    stride, dtype = random.choice([1, 2, kernel]), random.choice([torch.float32, torch.bfloat16])
    at = _Frame((batch, channels, *[side] * rank), kernel, stride, dtype)
    (call, draw), is_last = make(random, at), random.choice([False, True])
    layout = torch.channels_last if is_last else torch.contiguous_format
    name = f"{call.text} on {'x'.join(map(str, at.shape))}"
    name += ", bfloat16" * (dtype == torch.bfloat16) + ", channels_last" * is_last
    return Workload(family, name, call, at.shape, dtype, layout, draw, batch=batch)
