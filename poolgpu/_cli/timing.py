"""Times several functions in turns, so that a machine's drift slows them all alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

SECONDS_EACH = 0.25
"""About how long one function is timed for."""
ROUNDS = (9, 41)
"""The fewest and the most rounds."""
SHORTEST_RUN = 0.003
"""A quicker function is called several times in a run, as a lone call would time a cold core."""


@dataclass(eq=False)
class Contender:
    """A function that has been called once, so that it has compiled what it needs."""

    function: Callable[[], object]
    spins: bool = False
    """Whether it leaves threads spinning, which would take cores from the next in turn."""
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    def run(self, calls: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            self.function()
        seconds = (time.perf_counter() - start) / calls
        if self.spins:
            _wait_until_idle()
        return seconds


def race(contenders: Sequence[Contender]) -> None:
    """Fills each contender's `samples`.

    The first two set the number of rounds. One that cannot afford them all runs in evenly spaced
    rounds. One that takes over twice its allowance in a single call has that as its only sample.
    """
    _wait_until_idle()
    costs = [contender.run() for contender in contenders]
    fewest, most = ROUNDS
    rounds = min(most, max(fewest, int(SECONDS_EACH / max(costs[:2]))))
    schedule = []
    for contender, cost in zip(contenders, costs, strict=True):
        if cost > 2 * SECONDS_EACH:
            contender.samples.append(cost)
            continue
        runs = min(rounds, max(3, round(SECONDS_EACH / cost)))
        turns = {(2 * i + 1) * rounds // (2 * runs) for i in range(runs)}
        schedule.append((contender, turns, max(1, int(SHORTEST_RUN / cost))))
    for turn in range(rounds):
        for contender, turns, calls in schedule:
            if turn in turns:
                contender.samples.append(contender.run(calls))


def _wait_until_idle() -> None:
    """Waits for torch's OpenMP threads to sleep, which no setting can force once it is imported."""
    nap = 0.005  # Other threads' CPU time is only counted on the kernel's ticks.
    for _ in range(50):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 5:
            return
