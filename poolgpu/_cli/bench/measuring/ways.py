"""A peer at its best: of its ways to do a job, the fastest one whose result is right."""

import math
import time
from typing import Any

from torch import Tensor

from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.results import Time
from poolgpu._cli.bench.workloads.problem import Step, Ways
from poolgpu._cli.timing import Contender

_ONE_CALL = 1.0
"""A way whose first call takes more seconds is judged by that call alone."""


def fastest(
    ways: Ways, wanted: list[Tensor], part: tuple[Any, ...] = (...,)
) -> tuple[Contender | str, Time]:
    """The fastest way and a record of the choice or, if none works, the first one's reason."""
    trials: dict[str, Time] = {}
    best, record, least = None, Time(), math.inf
    for name, prepare in ways.items():
        try:
            step = prepare()
            seconds = _checked_call(step, wanted, part)
            if len(ways) > 1 and seconds < _ONE_CALL:
                seconds = min(Contender(step).turn())
        except Exception as error:  # Each library has its own exceptions, and none may end the run.
            trials[name] = Time(missing=check.reason(error))
            continue
        trials[name] = Time(seconds=seconds)
        if seconds < least:
            best, record["way"], least = Contender(step), name, seconds
    if best is None:
        return next(iter(trials.values()))["missing"], record
    if len(ways) > 1:
        record["ways"] = trials
    return best, record


def _checked_call(step: Step, wanted: list[Tensor], part: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    results = step()
    seconds = time.perf_counter() - start
    check.verify(results, wanted, peer=True, part=part)
    return seconds
