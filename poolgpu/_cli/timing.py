"""Times several functions in turns, so that a machine's drift slows them all alike.

A turn must not depend on whose turn came before. torch's threads spin after a call, and would take
cores from the next function. A call in shaders stops those threads, and when torch starts them
again they may share one core for a while. So each turn waits for an idle process, and warms up.
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

Setting = Callable[[], AbstractContextManager[object]]
"""Makes the context that a function runs in, such as a backend. Entering it is not timed."""

SECONDS_EACH = 0.5
"""About how long one function's turns take together."""
ROUNDS = (3, 9)
"""The fewest and the most turns that a function gets."""
BRIEF = 5
"""The most turns in a brief race."""
WARM_UP, TIMED = 0.02, 0.015
"""How long a turn calls its function before the calls count, and how long after."""
LONG_CALL = 0.2
"""A call that takes longer is a whole turn, since a cold start adds little to it."""


@dataclass(eq=False)
class Contender:
    """A function that has been called once, so that it has compiled what it needs."""

    function: Callable[[], object]
    setting: Setting = contextlib.nullcontext
    samples: list[float] = field(default_factory=list)
    """The median call of each turn."""

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def noise(self) -> float:
        """Half the samples' interquartile range, as a share of their median."""
        low, middle, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / 2 / middle

    def turn(self) -> list[float]:
        """The seconds of each call that counts."""
        wait_until_idle()
        with self.setting():
            warm_up = self._calls(WARM_UP)
            return warm_up[:1] if warm_up[0] > LONG_CALL else self._calls(TIMED)

    def _calls(self, seconds: float) -> list[float]:
        """Calls the function in a tight loop for so long, and at least once."""
        function, clock = self.function, time.perf_counter
        durations = []
        end = clock() + seconds
        while True:
            start = clock()
            function()
            stop = clock()
            durations.append(stop - start)
            if stop >= end:
                return durations


def race(contenders: Sequence[Contender], fewest: int = 1, most: int | None = None) -> None:
    """Fills each contender's `samples`, with at least `fewest` turns however slow it is.

    A slow function runs in fewer rounds, evenly spaced, and in one alone if a single call exceeds
    `SECONDS_EACH`. Every other round goes in reverse.
    """
    least, most = max(fewest, ROUNDS[0]), max(fewest, min(most or ROUNDS[1], ROUNDS[1]))
    schedule = []
    for contender in contenders:
        contender.samples.append(statistics.median(contender.turn()))
        one_turn = sum(max(part, contender.seconds) for part in (WARM_UP, TIMED))
        affordable = round(SECONDS_EACH / one_turn)
        turns = fewest if contender.seconds > SECONDS_EACH else min(most, max(least, affordable))
        schedule.append((contender, {i * (most - 1) // (turns - 1) for i in range(1, turns)}))
    for number in range(1, most):
        schedule.reverse()
        for contender, rounds in schedule:
            if number in rounds:
                contender.samples.append(statistics.median(contender.turn()))


def wait_until_idle() -> None:
    """Waits for spinning threads to sleep, which no setting can force once torch is imported."""
    nap = 0.005  # Other threads' CPU time is only counted on the kernel's ticks.
    for _ in range(50):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 5:
            return
