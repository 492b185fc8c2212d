"""2x2 windows with stride 2, the commonest pooling of all."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import (
    Launch,
    Planner,
    Variant,
    associative,
    least_group,
    row_threads,
    word_group,
)


def _cannot(problem: Problem) -> str | None:
    shapes = [(axis.kind, axis.kernel, axis.stride, axis.dilation) for axis in problem.axes]
    if shapes != [("sliding", 2, 2, 1)] * 2 or problem.axes[0].transposed:
        return "the window is not 2x2 with stride 2 in contiguous planes"
    if any(axis.begin or axis.divisor_axis or 2 * axis.out > axis.size for axis in problem.axes):
        return "a window crosses the edge"
    if any(problem.axes[1].size * source.format.bits % 128 for source in problem.sources):
        return "a row is no whole number of vec4s"
    return None


def _build(problem: Problem, planner: Planner) -> None:
    group = max(planner.tuning.tile_columns // 2, word_group(problem.sources), least_group(problem))
    threads, work = row_threads(problem, group), group * (problem.cells + 1)
    planner.dispatch(problem, Launch("tiles/k2s2.wgsl", threads, work, group, load_bits=128))


VARIANT = Variant("k2s2-vec4", associative, _build, _cannot, is_baked=True)
