"""Pooling modules: a subclass of each of torch's, and those that torch lacks.

A module only stores its arguments, and reads them on each call. Where it takes a `mask`, that may
come with the constructor or with each call: `pool(x, mask=mask)`.
"""

from typing import TYPE_CHECKING

# ruff: noqa: F403 (each file lists its public modules in its own `__all__`)
from poolgpu.nn._adaptive import *
from poolgpu.nn._global import *
from poolgpu.nn._pooling import *
from poolgpu.nn._regions import *
from poolgpu.nn._statistics import *
from poolgpu.nn._unpool import *

# Type checkers follow the imports above, but would read a computed list as an empty one.
if not TYPE_CHECKING:
    del TYPE_CHECKING
    __all__ = [name for name in dir() if not name.startswith("_")]
