"""The backward of max and min in large windows: an axis at a time, at a constant cost a cell."""

import math

from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import split_axes, widened
from poolgpu.shaders._variant import MAX_TURNS, Launch, Planner, Variant, named


def _cannot(problem: Problem) -> str | None:
    return None if problem.winners_advance else "a winner can move back"


def _dispatch(problem: Problem, planner: Planner) -> None:
    axis, tuning = problem.axes[0], planner.tuning
    across = math.prod(problem.target_shape) // axis.size * axis.step
    # Two threads both read the windows at their border, so a segment is at least a window long.
    shortest = max(axis.span, ceil_div(tuning.run_windows * axis.step * axis.size, axis.out))
    segments = max(ceil_div(tuning.min_threads, across), axis.out // (MAX_TURNS // 4 * axis.step))
    length = min(axis.size, max(shortest, ceil_div(axis.size, segments)))
    segments = ceil_div(axis.size, length)
    if axis.kind == "sliding":
        windows = ceil_div(length + axis.span, axis.stride)
    elif axis.kind == "adaptive":
        windows = ceil_div(length * axis.whole_out, axis.whole_size) + 2
    else:
        windows = length + axis.kernel + 1
    turns = ceil_div(min(windows, axis.out), axis.step)
    for skipped in range(0, turns, MAX_TURNS):
        planner.dispatch(
            problem,
            Launch(
                "put_runs.wgsl",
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
            ),
        )


def _build(problem: Problem, planner: Planner) -> None:
    with widened(problem, planner) as problem:
        # The forward pooled the first axis last, so it is the first to be undone.
        while len(problem.pooled) > 1:
            stage, problem = split_axes(problem, planner, problem.pooled[:1])
            _dispatch(stage.folded(), planner)
        _dispatch(problem.folded(), planner)


VARIANT = Variant("put-runs", named("put"), _build, _cannot)
