"""Fits the `Speed` by which `auto` chooses an engine.

Routing compares its estimate for the shaders with one for tensor ops, which is not tuned to this
host. So the rates are fitted to give the measured *ratio* of the two engines' times.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from poolgpu._cli.timing import Contender
from poolgpu._cli.tune.budget import Budget
from poolgpu._cli.tune.probes import ROUTED, Case
from poolgpu._dispatch.routing import weighed_together
from poolgpu._engines.registry import SHADERS, TENSOR_OPS
from poolgpu._engines.webgpu import costs
from poolgpu._engines.webgpu.costs import Speed
from poolgpu._engines.webgpu.device import get_device
from poolgpu._ops.op import Op

_SHRINKS = (64, 8, 1)
"""Each call is timed on the search's number of cells, divided by each of these."""
_LONG_SECONDS = 0.02
"""A call that takes longer is not timed on more cells."""
_CONTENTION = 4 / 3
"""How much slower a software adapter is in a program, where torch's threads share its cores."""
_LEAST_GAIN = 1.01


class Sample(NamedTuple):
    """One call on both engines."""

    ratio: float
    """The shaders' measured time over that of tensor ops."""
    estimate: Callable[[Speed], float]
    """That ratio as routing estimates it. It is linear in the rates."""


def measured(speed: Speed, cells: int, budget: Budget) -> tuple[Speed | None, float]:
    """New rates and their gain over `speed` on other shapes, or else None and 1."""
    fitted = fit(list(_samples(cells, "search", budget)))
    others = list(_samples(cells, "confirm", budget))
    gain = _cost(speed, others) / _cost(fitted, others)
    return (fitted, gain) if gain >= _LEAST_GAIN else (None, 1.0)


def fit(samples: Sequence[Sample]) -> Speed:
    """Least squares of the relative error, with no rate below 0."""
    units = np.eye(len(Speed._fields))
    terms = np.array([[s.estimate(Speed(*unit)) / s.ratio for unit in units] for s in samples])
    scales, ones = terms.max(0), np.ones(len(samples))
    fits = (
        np.linalg.lstsq(terms / scales * free, ones, rcond=None)[0].clip(0) / scales
        for free in itertools.product((0, 1), repeat=len(units))
    )
    best = min(fits, key=lambda rates: np.square(terms @ rates - ones).sum())
    return Speed(*(float(f"{rate:.3g}") for rate in best))


def _cost(speed: Speed, samples: Sequence[Sample]) -> float:
    """The time of the engines that `speed` chooses, over that of tensor ops alone."""
    return statistics.geometric_mean(s.ratio if s.estimate(speed) < 1 else 1 for s in samples)


def _samples(cells: int, purpose: str, budget: Budget) -> Iterator[Sample]:
    handicap = _CONTENTION if get_device().limits.software else 1
    for probe in ROUTED:
        for shrink in _SHRINKS:
            budget.spend("routing")
            case = Case(probe, probe.shape(cells // shrink, purpose))
            op, operands, _ = case.record(SHADERS.run)
            shaders, tensors = (
                statistics.median(Contender(partial(run, op, *operands)).turn())
                for run in (SHADERS.run, TENSOR_OPS.run)
            )
            yield Sample(handicap * shaders / tensors, _estimate(op, operands[0]))
            if max(shaders, tensors) > _LONG_SECONDS:
                break


def _estimate(op: Op, x: Tensor) -> Callable[[Speed], float]:
    call = weighed_together(op, x.dtype), tuple(x.shape[: -len(op.window.axes)]), x.dtype
    in_tensor_ops = TENSOR_OPS.estimate(*call, math.inf).nanoseconds
    return lambda speed: costs.nanoseconds(*call, speed) / in_tensor_ops
