"""The shader variants. This package is private.

A variant is `name.py`, which says when it applies and how it is dispatched, beside `name.wgsl`.
"""

from poolgpu.shaders.footprints import footprint
from poolgpu.shaders.general import box, broadcast, cooperative, window_nd
from poolgpu.shaders.indexed import invert, moves
from poolgpu.shaders.one_axis import doubling, reduction, scan, separable
from poolgpu.shaders.scatter import put_runs, put_serial, put_sparse, put_tile
from poolgpu.shaders.sorting import median_radix, median_tile, sorted_tiles
from poolgpu.shaders.tiles import channels_last, k2s2, line, tile

__all__: list[str] = []

# The planner takes the first that has no objection.
VARIANTS = (
    cooperative.VARIANT,
    box.VARIANT,
    broadcast.VARIANT,
    put_sparse.VARIANT,
    k2s2.VARIANT,
    line.VARIANT,
    channels_last.VARIANT,
    tile.VARIANT,
    doubling.VARIANT,
    scan.VARIANT,
    reduction.VARIANT,
    separable.VARIANT,
    footprint.VARIANT,
    median_tile.VARIANT,
    median_radix.VARIANT,
    sorted_tiles.VARIANT,
    put_tile.VARIANT,
    put_runs.VARIANT,
    put_serial.VARIANT,
    window_nd.VARIANT,
    invert.VARIANT,
    *moves.VARIANTS,
)
