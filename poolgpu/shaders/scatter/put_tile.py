"""The backward of max, min and median in small windows: each cell checks those that cover it."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._threads import columns_across
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Recipe, Variant, named
from poolgpu.shaders.tiles.blocks import cannot_tile, tile_columns, tile_launch

_MAX_TERMS = 49


def _cannot(problem: Problem) -> str | None:
    if problem.terms > _MAX_TERMS:
        return f"more than {_MAX_TERMS} windows cover a cell"
    return cannot_tile(problem)


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    is_one = all(problem.axes[at].out == 1 for at in problem.pooled)
    return "there is one window" if is_one else None


def _build(problem: Problem, context: Context) -> Recipe:
    tuning = context.tuning
    if problem.channels > 1:
        columns = columns_across(problem, tuning.tile_channels)
    else:
        # With many terms, a full block would overfill a GPU's registers.
        columns = tile_columns(problem, context, is_heavy=problem.terms >= 16)
    yield tile_launch(problem, context, columns, tuning.tile_middle, problem.terms)


VARIANT = Variant("put-tile", _build, _cannot, _loses, named("put"), is_baked=True)
