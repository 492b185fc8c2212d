"""The time that a run may take, shown as a progress bar."""

import sys
import time

from tqdm import tqdm


class OutOfTimeError(Exception):
    """The present stage must end with what it has."""


class Budget:
    def __init__(self, minutes: float) -> None:
        self._start, self._seconds = time.monotonic(), 60 * minutes
        self.share = 1.0
        """The present stage must end when this share of the whole time has passed."""
        shown = "{desc:<28}{bar} {elapsed} of at most " + tqdm.format_interval(self._seconds)
        self._bar = tqdm(total=1, bar_format=shown, disable=None, leave=False)

    def close(self) -> None:
        self._bar.close()

    def spend(self, what: str) -> None:
        """Comes before each measurement, and raises if there is no time for it."""
        used = (time.monotonic() - self._start) / self._seconds
        if used >= self.share:
            raise OutOfTimeError
        self._bar.n = used
        self._bar.set_description_str(what)

    def say(self, line: str) -> None:
        tqdm.write(line, sys.stderr)
