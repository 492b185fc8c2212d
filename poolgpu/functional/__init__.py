"""Pooling functions, in torch's spelling and in Furnace's. Each one's `help()` is complete."""

from poolgpu._publish.functions import gather as _gather
from poolgpu.functional import (  # noqa: F401
    _adaptive,
    _blur,
    _fractional,
    _furnace,
    _global,
    _pooling,
    _regions,
    _segments,
    _statistics,
    _unpool,
)

__all__ = _gather(globals())  # Editors and type checkers find the names in `__init__.pyi`.
