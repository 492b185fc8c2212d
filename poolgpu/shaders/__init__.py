"""The shader variants. This package is private.

A variant is `name.py`, which says when it applies and how it is dispatched, beside `name.wgsl`.
"""

from poolgpu.shaders import (
    broadcast,
    gather,
    indices,
    invert,
    k2s2,
    line,
    median_radix,
    median_tile,
    put_runs,
    put_serial,
    put_tile,
    reduction,
    scan,
    separable,
    tile,
    window_nd,
)

__all__: list[str] = []

# The planner takes the first that has no objection.
VARIANTS = tuple(
    module.VARIANT
    for module in (
        k2s2,
        broadcast,
        line,
        tile,
        scan,
        reduction,
        separable,
        median_tile,
        median_radix,
        put_tile,
        put_runs,
        window_nd,
        put_serial,
        indices,
        invert,
        gather,
    )
)
