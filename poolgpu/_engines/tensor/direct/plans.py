"""Finds the quickest chain of steps for a block.

A CPU's vectors run along `inner`. Where that is short, a plan may *regroup*: it transposes some of
`outer` into `inner`, or all of `inner` out, and the result back. Where windows are large, it may
take their axes in turn.
"""

import functools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.costs import BOUND_OP, LANES, PASS, SCALAR
from poolgpu._engines.tensor.direct.steps import Block, Kind, Run, Step, steps_for
from poolgpu._engines.tensor.tensors import transposed

Matrices = tuple[int, int, int]
"""How many there are, and their height and width."""

_FEWEST_CHANNELS = 64
"""From here on, a longer `inner` gains too little to pay for a transpose."""


@functools.lru_cache(maxsize=512)
def plan_for(kind: Kind, block: Block, may_regroup: bool = True) -> Step | None:
    return costs.quickest(_plans(kind, block, may_regroup))


def _plans(kind: Kind, block: Block, may_regroup: bool) -> Iterator[Step]:
    least = math.inf
    for step in steps_for(kind, block):
        least = min(least, step.nanoseconds)
        yield step
    if least < costs.QUICK:
        return
    for at in range(1, len(block.axes)):
        yield from _split(kind, block, at, may_regroup)
    if may_regroup and block.inner < _FEWEST_CHANNELS and block.outer > 1:
        yield from _regrouped(kind, block)
    if may_regroup and 1 < block.inner < LANES:
        planes = block._replace(outer=block.outer * block.inner, inner=1)
        if plan := costs.quickest(steps_for(kind, planes)):
            yield as_planes(kind, block, plan)


def _split(kind: Kind, block: Block, at: int, may_regroup: bool) -> Iterator[Step]:
    """The axes before `at`, and the others.

    Among equal cells the first wins only if the later axes go first. Otherwise they go last, when
    the data is smallest, since they have the shortest `inner`.
    """
    outer, axes, inner, _ = block
    is_ordered = kind in ("max", "argmax")
    rows = math.prod([axis.size if is_ordered else axis.out for axis in axes[:at]])
    columns = math.prod([axis.out if is_ordered else axis.size for axis in axes[at:]])
    head = block._replace(axes=axes[:at], inner=columns * inner)
    tail = block._replace(outer=outer * rows, axes=axes[at:])
    blocks = (tail, head) if is_ordered or kind == "spread" else (head, tail)
    first, second = (plan_for(kind, each, may_regroup) for each in blocks)
    if first is None or second is None:
        return
    time = first.nanoseconds + second.nanoseconds

    def build() -> Run:
        before, after = first.build(), second.build()
        if kind != "argmax":
            return lambda x: after(before(x))
        pitch, width = math.prod([axis.size for axis in axes[at:]]), head.inner
        found, chosen = head.cells // outer, head.windows // outer

        def run(x: Tensor) -> tuple[Tensor, Tensor]:
            values, in_rows = before(x)
            values, rows = after(values)
            rows = rows.as_strided((outer, chosen // width, width), (chosen, width, 1))
            places = torch.arange(width, device=x.device).add(rows, alpha=width).view(outer, chosen)
            indices = in_rows.as_strided((outer, found), (found, 1)).gather(1, places)
            return values, indices.add_(rows.view(outer, chosen).to(indices.dtype), alpha=pitch)

        return run

    joining = (1.5 * SCALAR + 8 * PASS) * block.windows + 6 * BOUND_OP
    yield Step(time + joining * (kind == "argmax"), build)


def _regrouped(kind: Kind, block: Block) -> Iterator[Step]:
    outer, _, inner, _ = block

    def waste(count: int) -> float:
        """Of the short rows and the last vector, and of a transpose that is serial or narrow."""
        lanes = count * inner
        return (1 + lanes % LANES) / lanes + (count == outer) / 32 + (count < LANES) / 8

    small = [n for n in range(1, math.isqrt(outer) + 1) if outer % n == 0]
    counts = sorted({*small, *[outer // n for n in small]} - {1})
    count = min(counts, key=lambda count: max(waste(count), 1 / _FEWEST_CHANNELS))
    groups = outer // count
    if plan := plan_for(kind, block._replace(outer=groups, inner=count * inner), False):
        given, made = (n // outer for n in _read_and_made(kind, block))
        yield _between_transposes(kind, (groups, count, given), plan, (groups, made, count))


def as_planes(kind: Kind, block: Block, plan: Step) -> Step:
    """The block by a `plan` that takes each of its channels as a plane."""
    outer, _, inner, _ = block
    given, made = (n // (outer * inner) for n in _read_and_made(kind, block))
    return _between_transposes(kind, (outer, given, inner), plan, (outer, inner, made))


def _read_and_made(kind: Kind, block: Block) -> tuple[int, int]:
    return (block.windows, block.cells) if kind == "spread" else (block.cells, block.windows)


def _between_transposes(kind: Kind, there: Matrices, plan: Step, back: Matrices) -> Step:
    def build() -> Run:
        pool = plan.build()

        def run(x: Tensor, *others: Tensor) -> Tensor | tuple[Tensor, Tensor]:
            y = pool(transposed(x, *there), *others)
            if kind != "argmax":
                return transposed(y, *back)
            return transposed(y[0], *back), transposed(y[1].int(), *back)

        return run

    returning = _transposing(*back) * (3 if kind == "argmax" else 1)
    return Step(_transposing(*there) + plan.nanoseconds + returning, build)


def _transposing(groups: int, height: int, width: int) -> float:
    """The time of `transposed`, which gives each matrix one thread."""
    narrow = min(height, width)
    is_even = narrow % LANES == 0 or narrow > _FEWEST_CHANNELS
    each = SCALAR if narrow < LANES else PASS * (1.5 if is_even else 3)
    return each * height * width * max(groups, 2) + 2 * BOUND_OP
