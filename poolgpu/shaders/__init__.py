"""The shader variants and their planner. This package is private, and README.md explains it."""

from poolgpu.shaders.footprints import footprint
from poolgpu.shaders.general import box, broadcast, window_nd
from poolgpu.shaders.indexed import moves
from poolgpu.shaders.one_axis import doubling, reduction, scan, separable
from poolgpu.shaders.scatter import put_runs, put_serial, put_sparse, put_tile
from poolgpu.shaders.sorting import median_radix, median_tile, sorted_tiles
from poolgpu.shaders.tiles import tile

__all__: list[str] = []

# The planner takes the first that has no objection.
VARIANTS = (
    box.COOPERATIVE,
    box.VARIANT,
    broadcast.VARIANT,
    put_sparse.VARIANT,
    tile.K2S2,
    tile.LINE,
    tile.CHANNELS_LAST,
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
    *moves.VARIANTS,
)
