"""The source of the function that is being traced."""

import contextlib
import re
import threading
from collections import ChainMap
from collections.abc import Iterator

_VARIABLE = re.compile(r"\bv\d+\b")


class Listing:
    """Lines of Triton. An expression is computed once, and only if something uses it."""

    def __init__(self) -> None:
        self.lines: list[tuple[str, str | None]] = []
        """Each line, with the variable that it defines if it does nothing else."""
        self.functions: list[str] = []
        """The source of the functions that the lines call."""
        self._known: ChainMap[str, str] = ChainMap()
        self._count = 0

    def new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def add(self, statement: str, defines: str | None = None) -> None:
        self.lines.append(("    " * len(self._known.maps) + statement, defines))

    def name_of(self, expression: str) -> str:
        if expression not in self._known:
            self._known[expression] = name = self.new_name()
            self.add(f"{name} = {expression}", name)
        return self._known[expression]

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(header)
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Drops the lines that are added meanwhile."""
        lines, functions = len(self.lines), len(self.functions)
        with self.block(""):
            yield
        del self.lines[lines:], self.functions[functions:]

    def body(self) -> str:
        kept, used = [], set()
        for line, defines in reversed(self.lines):
            if defines is None or defines in used:
                kept.append(line)
                used.update(_VARIABLE.findall(line))
        return "\n".join(reversed(kept))


_thread = threading.local()


def current() -> Listing:
    return _thread.listing


@contextlib.contextmanager
def new_listing() -> Iterator[Listing]:
    outer, _thread.listing = getattr(_thread, "listing", None), Listing()
    try:
        yield _thread.listing
    finally:
        _thread.listing = outer
