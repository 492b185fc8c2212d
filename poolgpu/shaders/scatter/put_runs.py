"""The backward of max and min in large windows: an axis at a time, at a constant cost a cell."""

import math

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import PassAxis, Problem
from poolgpu.shaders._stages import split_axes, widened
from poolgpu.shaders._threads import MAX_CHAIN, MAX_TURNS
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, named


def _cannot(problem: Problem) -> str | None:
    return None if problem.winners_advance else "a winner can move back"


def _covering(axis: PassAxis, length: int) -> int:
    """The most windows that reach into `length` cells."""
    if axis.kind == "sliding":
        windows = ceil_div(length + axis.span, axis.stride)
    elif axis.kind == "adaptive":
        windows = ceil_div(length * axis.whole_out, axis.whole_size) + 2
    else:
        windows = length + axis.kernel + 1
    return min(windows, axis.out)


def _in_teams(problem: Problem, context: Context) -> Launch | None:
    """On a GPU, threads that each walked their own part of a row would not coalesce."""
    axis, tuning = problem.axes[0], context.tuning
    if context.limits.software or len(problem.axes) > 1 or axis.dilation > 1:
        return None
    wanted = ceil_div(tuning.workgroup * tuning.team_turns * axis.size, axis.out)
    segments = max(1, axis.size // max(axis.span, wanted))
    length = ceil_div(axis.size, segments)
    segments, windows = ceil_div(axis.size, length), _covering(axis, length)
    team = min(tuning.workgroup, 1 << (windows - 1).bit_length())
    turns = ceil_div(windows, team)
    if turns > MAX_CHAIN:
        return None
    return Launch(
        problem,
        "scatter/put_runs_team.wgsl",
        problem.outer * segments * team,
        thread_work=2 * turns + 1,
        load_bits=32,
        stores_singly=True,
        clears=problem.targets,
        uniforms={"team": team, "segments": segments, "length": length, "turns": turns},
        baked={"has_barriers": True},
    )


def _one_axis(problem: Problem, context: Context) -> Recipe:
    if launch := _in_teams(problem, context):
        yield launch
        return
    axis, tuning = problem.axes[0], context.tuning
    across = math.prod(problem.target_shape) // axis.size * axis.step
    # Two threads both read the windows at their border, so a segment is at least a window long.
    shortest = max(axis.span, ceil_div(tuning.run_windows * axis.step * axis.size, axis.out))
    segments = max(ceil_div(tuning.min_threads, across), axis.out // (MAX_TURNS // 4 * axis.step))
    length = min(axis.size, max(shortest, ceil_div(axis.size, segments)))
    segments = ceil_div(axis.size, length)
    turns = ceil_div(_covering(axis, length), axis.step)
    for skipped in range(0, turns, MAX_TURNS):
        yield Launch(
            problem,
            "scatter/put_runs.wgsl",
            across * segments,
            thread_work=2 * (min(turns - skipped, MAX_TURNS) + 1),
            load_bits=32,
            clears=() if skipped else problem.targets,
            uniforms={
                "segments": segments,
                "length": length,
                "skipped": skipped,
                "turns": MAX_TURNS,
            },
            baked={"index_stride": max(1, axis.index_stride), "is_sliced": turns > MAX_TURNS},
        )


def _build(problem: Problem, context: Context) -> Recipe:
    problem, rounding = widened(problem, context)
    # The forward pooled the first axis last, so it is the first to be undone.
    while len(problem.pooled) > 1:
        stage, problem = split_axes(problem, context, problem.pooled[:1])
        yield from _one_axis(stage.folded(), context)
    yield from _one_axis(problem.folded(), context)
    yield from rounding


VARIANT = Variant("put-runs", _build, _cannot, serves=named("put"))
