"""Straight-line code over a reducer's functions."""

import functools
from collections.abc import Sequence


class Program:
    """Calls of a reducer's functions, each made once however often it is asked for."""

    def __init__(self) -> None:
        self._names: dict[tuple[object, ...], str] = {}
        self._statements: list[str] = []

    def call(self, function: str, *arguments: object) -> str:
        """The name of the call's result."""
        key = (function, *arguments)
        if key not in self._names:
            self._names[key] = f"v{len(self._names)}"
            self.add(f"let {self._names[key]} = {function}({', '.join(map(str, arguments))});")
        return self._names[key]

    def add(self, statement: str) -> None:
        self._statements.append(statement)

    def __str__(self) -> str:
        return "\n".join(self._statements)

    def moved(self, state: str, taps: int) -> str:
        """`state`, so many `taps` further into its window."""
        return self.call("at_tap", state, taps) if taps else state

    def prefix(self, states: Sequence[str]) -> str:
        """Combines from the left, so that longer prefixes reuse this one."""
        if not states:
            return self.call("identity")
        return functools.reduce(lambda a, b: self.call("combine", a, b), states)

    def suffix(self, states: Sequence[str]) -> str:
        """Combines from the right, so that longer suffixes reuse this one."""
        return functools.reduce(lambda b, a: self.call("combine", a, b), reversed(states))

    def window(self, states: Sequence[str], first: int) -> str:
        """Combines `states`, the first of which is number `first` along its axis.

        The window is cut at a multiple of its length, as van Herk does, so that its neighbours
        share both halves.
        """
        cut = -first % len(states) if states else 0
        if cut == 0:
            return self.suffix(states) if states else self.call("identity")
        return self.call("combine", self.suffix(states[:cut]), self.prefix(states[cut:]))


def divisor_at(end: str, places: str, axes: int) -> str:
    """WGSL for the divisor of the source or the target (`end`) at the array `places`."""
    return " * ".join(f"{end}_divisor{a}({places}[{a}])" for a in range(axes))


def tree(array: str, start: int, stop: int) -> str:
    """WGSL that combines part of `array` by halves, which keeps a sum's error small."""
    if stop - start == 1:
        return f"{array}[{start}]"
    middle = (start + stop) // 2
    return f"combine({tree(array, start, middle)}, {tree(array, middle, stop)})"
