"""Small windows, forward and transposed, as unrolled blocks of results.

The four variants share `tile.wgsl`. `k2s2-vec4` loads 128 bits at a time for the commonest window,
`line-x4` is for one axis, `channels-last` for innermost channels, and `tile` for the rest.
"""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._threads import columns_across, word_group
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Recipe, Variant
from poolgpu.shaders.general.broadcast import lie_far_apart
from poolgpu.shaders.tiles.blocks import cannot_tile, tile_columns, tile_launch


def _cannot(problem: Problem) -> str | None:
    return "it is for two axes or more" if len(problem.axes) == 1 else cannot_tile(problem)


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    first, *middles, _ = problem.axes
    if problem.footprint is not None:
        return None
    if len(middles) > 1 and all(axis.terms > 2 and axis.stride == 1 for axis in middles):
        return "a block of pixels would be mostly halo"
    if first.writes == 1:
        return "there is one window along the first axis"
    if first.terms > tuning.tile_overlap * first.forward.stride:
        return "the windows overlap enough for a scan"
    is_long = first.forward.stride >= tuning.long_stride
    if is_long and first.terms <= tuning.loop_overlap * first.stride:
        return "the windows share too little to repay so long a turn"
    if first.transposed and first.dilation == 1 and lie_far_apart(problem, tuning):
        return "the windows lie far enough apart for a broadcast"
    if len(problem.pooled) > 1 and problem.terms > tuning.tile_terms:
        return "a pass for each axis is faster"
    return None


def _build(problem: Problem, context: Context) -> Recipe:
    columns = tile_columns(problem, context)
    yield tile_launch(problem, context, columns, context.tuning.tile_middle)


def _cannot_channels_last(problem: Problem) -> str | None:
    if problem.channels == 1 or len(problem.axes) == 1:
        return "the channels are not innermost"
    return cannot_tile(problem)


def _build_channels_last(problem: Problem, context: Context) -> Recipe:
    columns = columns_across(problem, context.tuning.tile_channels)
    yield tile_launch(problem, context, columns, context.tuning.tile_middle)


def _cannot_k2s2(problem: Problem) -> str | None:
    shapes = [(axis.kind, axis.kernel, axis.stride, axis.dilation) for axis in problem.axes]
    if shapes != [("sliding", 2, 2, 1)] * 2 or problem.axes[0].transposed:
        return "the window is not 2x2 with stride 2 in contiguous planes"
    if any(axis.begin or axis.divisor_axis or 2 * axis.out > axis.size for axis in problem.axes):
        return "a window crosses the edge"
    if any(problem.axes[1].size * source.format.bits % 128 for source in problem.sources):
        return "a row is no whole number of vec4s"
    return cannot_tile(problem)


def _build_k2s2(problem: Problem, context: Context) -> Recipe:
    columns = max(tile_columns(problem, context), 2 * word_group(problem.sources))
    yield tile_launch(problem, context, columns, 1)._replace(load_bits=128)


def _cannot_line(problem: Problem) -> str | None:
    return "it is for one axis" if len(problem.axes) > 1 else cannot_tile(problem)


def _line_loses(problem: Problem, tuning: Tuning) -> str | None:
    (axis,) = problem.axes
    if axis.out == 1 and not axis.is_plain:
        return "there is one window"
    if axis.terms > tuning.line_overlap * axis.forward.stride:
        return "the windows overlap enough for a scan"
    return None


def _build_line(problem: Problem, context: Context) -> Recipe:
    columns = context.tuning.line_results * min(problem.axes[0].forward.stride, 2)
    yield tile_launch(problem, context, columns, 1)


VARIANT = Variant(
    "tile",
    _build,
    _cannot,
    _loses,
    is_baked=True,
    takes_footprints=True,
    takes_weights=True,
)
CHANNELS_LAST = VARIANT._replace(
    name="channels-last", build=_build_channels_last, cannot=_cannot_channels_last
)
K2S2 = Variant("k2s2-vec4", _build_k2s2, _cannot_k2s2, is_baked=True)
LINE = VARIANT._replace(name="line-x4", build=_build_line, cannot=_cannot_line, loses=_line_loses)
