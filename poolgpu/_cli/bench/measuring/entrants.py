"""Who enters a race: each of poolgpu's calls that is right, and each peer at its best."""

import math
import time
from collections.abc import Callable, Mapping

from torch import OutOfMemoryError, Tensor

from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.results import NOT_SERVED, Time
from poolgpu._cli.bench.workloads.calls import Index
from poolgpu._cli.bench.workloads.workload import Step, Ways
from poolgpu._cli.timing import Contender, Setting, race
from poolgpu._errors import ArgumentError, DeviceError

Entrant = Contender | str
"""What will be timed, or the reason why not."""

_ONE_CALL = 1.0
"""A way whose first call takes more seconds is judged by that call alone."""


def checked(
    step: Step, setting: Setting, verify: Callable[[], None], may_refuse: bool = False
) -> Entrant:
    """One of poolgpu's steps, unless `verify` fails under the step's setting."""
    try:
        with setting():
            verify()
    except (check.WrongResultError, ArgumentError, DeviceError, OutOfMemoryError) as error:
        return NOT_SERVED * (may_refuse and isinstance(error, DeviceError)) + check.reason(error)
    return Contender(step, setting)


def fastest(ways: Ways, wanted: list[Tensor], part: Index = (...,)) -> tuple[Entrant, Time]:
    """A peer's fastest right way and a record of the choice, or else the first way's reason."""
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


def _checked_call(step: Step, wanted: list[Tensor], part: Index) -> float:
    start = time.perf_counter()
    results = step()
    seconds = time.perf_counter() - start
    check.verify(results, wanted, peer=True, part=part)
    return seconds


def timed(
    field: Mapping[str, Entrant], fewest: int = 1, most: int | None = None
) -> dict[str, Time]:
    """Races the entrants, and gives each one's record."""
    race([each for each in field.values() if isinstance(each, Contender)], fewest, most)
    return {name: _record(entrant) for name, entrant in field.items()}


def _record(entrant: Entrant) -> Time:
    if isinstance(entrant, str):
        return Time(missing=entrant)
    record = Time(seconds=entrant.seconds, runs=len(entrant.samples))
    return record | Time(noise=entrant.noise) if record["runs"] > 1 else record
