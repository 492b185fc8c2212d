"""A quantile or the mode of a window whose cells one thread can hold."""

import numpy as np

from poolgpu._ops.networks import MAX_TAPS, selection_network
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Context, Recipe, Variant, sorts
from poolgpu.shaders.sorting.rank_table import ranks_for
from poolgpu.shaders.tiles.blocks import cannot_tile, tile_launch

_FEW_TAPS = 25


def _cannot(problem: Problem) -> str | None:
    if problem.arithmetic.values.bits > 32:
        return "the keys have 64 bits"
    if problem.taps > MAX_TAPS:
        return f"the window has more than {MAX_TAPS} cells"
    return cannot_tile(problem)


def _build(problem: Problem, context: Context) -> Recipe:
    rank, taps = problem.arithmetic.rank, problem.taps
    wanted = range(taps)
    if rank is not None:
        first = int(rank.among(np.float64(taps))[0])
        wanted = wanted[first : first + 1 + rank.blends]
    # Beside the network, the shader counts the cells and finds those that hold the picked keys.
    compares = len(selection_network(taps, wanted)) + 3 * taps
    columns = max(1, context.tuning.tile_columns // (4 if taps <= _FEW_TAPS else 8))
    ranks, fewest = ranks_for(problem, context)
    # A GPU's registers do not hold the large windows of all the results that share a word.
    stores_singly = columns == 1 and taps > _FEW_TAPS
    tile = tile_launch(problem, context, columns, 1, compares, stores_singly)
    yield tile._replace(
        template="sorting/median_tile.wgsl",
        extras=ranks,
        uniforms={**fewest, **tile.uniforms},
        baked={**tile.baked, "taps": taps, "wanted": wanted},
    )


VARIANT = Variant(
    "median-tile", _build, _cannot, serves=sorts, is_baked=True, takes_footprints=True
)
