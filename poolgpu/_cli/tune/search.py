"""Moves one knob at a time, and keeps a change only if it wins again on other shapes.

A first round tries each value on a few of the cases that it affects, which finds the large gains
soon. Each further round tries twice as many. A *ratio* is a new time over an old one.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from statistics import geometric_mean

from poolgpu._cli.bench.measuring.check import WrongResultError, reason
from poolgpu._cli.tune import stopwatch
from poolgpu._cli.tune.budget import Budget, OutOfTimeError
from poolgpu._cli.tune.probes import Case
from poolgpu._engines.webgpu.profile import Table
from poolgpu._errors import DeviceError
from poolgpu.shaders._tuning import CHOICES

_FIRST_SAMPLE = 4
_NOISE = 1.04
"""A smaller difference in time counts as none."""
_CLEAR_WIN, _CLEAR_CASES = 0.85, 8
"""A change with this ratio or less, on so many other shapes, is not timed on the rest."""


class Search:
    """`run` improves `table` on the `cases`, and confirms each change on the `others`."""

    def __init__(
        self, table: Table, cases: Sequence[Case], others: Sequence[Case], budget: Budget
    ) -> None:
        self.table = table
        self.is_finished = False
        self._cases, self._others, self._budget = cases, others, budget
        self._ratios: dict[object, float] = {}
        self._barred: set[tuple[str, int]] = set()

    def run(self) -> None:
        sample = _FIRST_SAMPLE
        with contextlib.suppress(OutOfTimeError):
            while not self.is_finished:
                before = self.table
                for knob in CHOICES:
                    self._move(knob, sample)
                self.is_finished = self.table == before and sample >= len(self._cases)
                sample *= 2

    def _move(self, knob: str, sample: int) -> None:
        for value in self._promising(knob, sample):
            if ratios := self._confirmed(knob, value):
                self._budget.say(
                    f"{knob}: {dict(self.table)[knob]} -> {value}, "
                    f"{1 / geometric_mean(ratios):.2f}x on {len(ratios)} of the other shapes"
                )
                self.table = self._with(knob, value)
                return

    def _promising(self, knob: str, sample: int) -> list[int]:
        """The values that win on a sample, best first. Each direction stops when it gets slower."""
        present, gains = dict(self.table)[knob], {}
        above = [value for value in CHOICES[knob] if value > present]
        below = [value for value in reversed(CHOICES[knob]) if value < present]
        for direction in (above, below):
            least = 1.0
            for value in direction:
                affected = self._affected(self._cases, self._with(knob, value))
                if not affected:
                    continue
                ratios = [self._ratio(case, knob, value) for case in affected[:sample]]
                mean = geometric_mean(ratios)
                if _wins(ratios):
                    gains[value] = -math.log(mean) * len(affected)
                if mean > least * _NOISE:
                    break
                least = min(least, mean)
        return sorted(gains, key=gains.__getitem__, reverse=True)

    def _confirmed(self, knob: str, value: int) -> list[float]:
        """The ratios on other shapes if the value wins there too, and otherwise none."""
        ratios: list[float] = []
        for case in self._affected(self._others, self._with(knob, value)):
            ratios.append(self._ratio(case, knob, value))
            if len(ratios) >= _CLEAR_CASES:
                if not _wins(ratios):
                    return []
                if geometric_mean(ratios) <= _CLEAR_WIN:
                    break
        return ratios if ratios and _wins(ratios) else []

    def _with(self, knob: str, value: int) -> Table:
        return tuple((dict(self.table) | {knob: value}).items())

    def _affected(self, cases: Sequence[Case], table: Table) -> list[Case]:
        passes = stopwatch.passes
        return [case for case in cases if passes(case, table) != passes(case, self.table)]

    def _ratio(self, case: Case, knob: str, value: int) -> float:
        """Infinite for a value that has ever failed."""
        if (knob, value) in self._barred:
            return math.inf
        tables = self.table, self._with(knob, value)
        key = case, *map(functools.partial(stopwatch.passes, case), tables)
        if key not in self._ratios:
            self._budget.spend(f"{knob} = {value}")
            try:
                self._ratios[key] = stopwatch.ratio(case, *tables)
            except (WrongResultError, DeviceError) as error:
                self._budget.say(f"{knob} = {value} is ruled out: {reason(error)}")
                self._barred.add((knob, value))
                return math.inf
        return self._ratios[key]


def _wins(ratios: Sequence[float]) -> bool:
    """No case may lose more than the noise or, if that is more, half of the mean gain."""
    mean = geometric_mean(ratios)
    return mean * _NOISE < 1 and max(ratios) <= max(_NOISE, mean**-0.5)
