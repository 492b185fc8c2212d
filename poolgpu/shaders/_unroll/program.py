"""Straight-line code over a reducer's functions."""

import functools
from collections.abc import Sequence
from typing import NamedTuple


class Step(NamedTuple):
    """`let name = function(*arguments)`."""

    name: str
    function: str
    arguments: tuple[object, ...]


class Program:
    """Calls of a reducer's functions, each made once however often it is asked for."""

    def __init__(self) -> None:
        self._names: dict[tuple[object, ...], str] = {}
        self._pending: list[Step] = []

    def call(self, function: str, *arguments: object) -> str:
        key = (function, *arguments)
        if key not in self._names:
            self._names[key] = f"v{len(self._names)}"
            self._pending.append(Step(self._names[key], function, arguments))
        return self._names[key]

    def moved(self, state: str, taps: int) -> str:
        return self.call("at_tap", state, taps) if taps else state

    def prefix(self, states: Sequence[str]) -> str:
        """Combines from the left, so that longer prefixes reuse this one."""
        if not states:
            return self.call("identity")
        return functools.reduce(lambda a, b: self.call("combine", a, b), states)

    def suffix(self, states: Sequence[str]) -> str:
        """Combines from the right, so that longer suffixes reuse this one."""
        if not states:
            return self.call("identity")
        return functools.reduce(lambda b, a: self.call("combine", a, b), reversed(states))

    def tree(self, states: Sequence[str]) -> str:
        """Combines by halves, which keeps a sum's error small."""
        if len(states) < 2:
            return self.prefix(states)
        half = len(states) // 2
        return self.call("combine", self.tree(states[:half]), self.tree(states[half:]))

    def window(self, states: Sequence[str], first: int) -> str:
        """Combines `states`, the first of which is number `first` along its line.

        The window is cut at a multiple of its length, as van Herk does, so that its neighbours
        share both halves.
        """
        cut = -first % len(states) if states else 0
        if cut == 0:
            return self.suffix(states)
        return self.call("combine", self.suffix(states[:cut]), self.prefix(states[cut:]))

    def take(self) -> list[Step]:
        """The steps since the last time."""
        steps, self._pending = self._pending, []
        return steps


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{at}" for at in range(count)]
