"""Pooling functions, in torch's spelling and in Furnace's. Each one's `help()` is complete."""

from typing import TYPE_CHECKING

# ruff: noqa: F403 (each file lists its public functions in its own `__all__`)
from poolgpu.functional._adaptive import *
from poolgpu.functional._blur import *
from poolgpu.functional._fractional import *
from poolgpu.functional._furnace import *
from poolgpu.functional._global import *
from poolgpu.functional._pooling import *
from poolgpu.functional._regions import *
from poolgpu.functional._segments import *
from poolgpu.functional._statistics import *
from poolgpu.functional._unpool import *

# Type checkers follow the imports above, but would read a computed list as an empty one.
if not TYPE_CHECKING:
    del TYPE_CHECKING
    __all__ = [name for name in dir() if not name.startswith("_")]
