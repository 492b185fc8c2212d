"""The time that a run may take, shown as a progress bar."""

import sys
import time

from tqdm import tqdm


class OutOfTimeError(Exception):
    """The present stage must end with what it has."""


class Budget:
    def __init__(self, minutes: float) -> None:
        self._start, self._seconds, self._share = time.monotonic(), 60 * minutes, 1.0
        shown = "{desc:<28}{bar} {elapsed} of at most " + tqdm.format_interval(self._seconds)
        self._bar = tqdm(total=1, bar_format=shown, disable=None, leave=False)

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def stage(self, share: float) -> None:
        """What follows must end when this share of the whole time has passed."""
        self._share = share

    def spend(self, what: str) -> None:
        """Comes before each measurement, and raises if there is no time for it."""
        used = (time.monotonic() - self._start) / self._seconds
        if used >= self._share:
            raise OutOfTimeError
        self._bar.n = used
        self._bar.set_description_str(what)

    def say(self, line: str) -> None:
        tqdm.write(line, sys.stderr)
