"""The backward of max and min in large windows: an axis at a time, at a constant cost a cell."""

import math

from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import split_lines, widened
from poolgpu.shaders._variant import MAX_TURNS, Launch, Planner, Variant, only


def _cannot(problem: Problem) -> str | None:
    return None if problem.winners_advance else "a median's winner can move back"


def _dispatch(problem: Problem, planner: Planner) -> None:
    line, tuning = problem.lines[0], planner.tuning
    across = math.prod(problem.target_shape) // line.size * line.step
    # Neighbours walk the windows between them twice, so each owns a window's length at least.
    shortest = max(line.span, ceil_div(tuning.run_windows * line.step * line.size, line.out))
    segments = max(ceil_div(tuning.min_threads, across), line.out // (MAX_TURNS // 4 * line.step))
    length = min(line.size, max(shortest, ceil_div(line.size, segments)))
    segments = ceil_div(line.size, length)
    if line.kind == "sliding":
        windows = ceil_div(length + line.span, line.stride)
    elif line.kind == "adaptive":
        windows = ceil_div(length * line.whole_out, line.whole_size) + 2
    else:
        windows = length + line.kernel + 1
    turns = ceil_div(min(windows, line.out), line.step)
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
                baked={"radix": max(1, line.radix), "is_sliced": turns > MAX_TURNS},
            ),
        )


def _build(problem: Problem, planner: Planner) -> None:
    with widened(problem, planner) as problem:
        # The forward pooled the first axis last, so it is the first to be undone.
        while len(problem.active) > 1:
            stage, problem = split_lines(problem, planner, problem.active[:1])
            _dispatch(stage.folded(), planner)
        _dispatch(problem.folded(), planner)


VARIANT = Variant("put-runs", only("put"), _build, _cannot)
