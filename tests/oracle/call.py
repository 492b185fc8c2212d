"""One call of poolgpu as plain data. Its `repr` is the Python that makes it again."""

import importlib
from dataclasses import dataclass

from poolgpu.testing._recipe import Recipe


@dataclass(frozen=True)
class Call(Recipe):
    """A `Recipe` that knows its function.

    One with a `flaw` must raise an `ArgumentError` whose message matches that pattern.
    """

    flaw: str | None = None

    def target(self):
        """The public function of poolgpu that the call names."""
        module, _, name = self.function.rpartition(".")
        return getattr(importlib.import_module(f"poolgpu.{module or 'functional'}"), name)
