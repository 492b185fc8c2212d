"""Sends small calls to the C++ kernels, and sees that they arrive."""

import contextlib
import math
from collections import Counter

import poolgpu
from poolgpu._dispatch import routing
from poolgpu._engines.cpp import engine, library, tiles, walks
from tests.engines.tensor.support import changed

SMALL_TASKS = (
    (tiles, "HELD", 16),
    (tiles, "FEWEST_READ", 16),
    (walks, "TASK", 16),
    (walks, "LEAST_TASK", 4),
    (library, "_SERIAL", 0),
)


@contextlib.contextmanager
def on_kernels(*changes):
    """Gives a count of the runs of each source file that a kernel has finished."""
    runs, bound = Counter(), library.bound

    def counting(source, *args, **macros):
        function = bound(source, *args, **macros)

        def call(*addresses):
            status = function(*addresses)
            runs[source] += 1
            return status

        return call

    always = (engine, "FEW_CELLS", 0), (routing, "FEW_CELLS", math.inf)
    with changed(*always, (library, "bound", counting), *changes), poolgpu.backend("auto"):
        yield runs


def twice(function):
    """A call that was seen before takes a shorter road, on the tensors as they are given."""
    return lambda *args, **kwargs: (function(*args, **kwargs), function(*args, **kwargs))[1]
