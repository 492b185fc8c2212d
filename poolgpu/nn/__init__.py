"""Pooling modules: a subclass of each of torch's, and those that torch lacks.

A module only stores its arguments, and reads them on each call. Where it takes a `mask`, that may
come with the constructor or with each call: `pool(x, mask=mask)`.
"""

from poolgpu._publish.functions import gather as _gather
from poolgpu.nn import (  # noqa: F401
    _adaptive,
    _global,
    _pooling,
    _regions,
    _segments,
    _statistics,
    _unpool,
)

__all__ = _gather(globals())  # Editors and type checkers find the names in `__init__.pyi`.
