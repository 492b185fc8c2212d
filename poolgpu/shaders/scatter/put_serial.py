"""The backward of large windows whose winners follow no order: quantiles, modes and footprints."""

import math

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import widened
from poolgpu.shaders._variant import MAX_TURNS, Launch, Planner, Variant, named


def _cannot(problem: Problem) -> str | None:
    if not problem.axes[0].transposed:
        return "nothing is pooled"
    is_sliding = all(axis.kind == "sliding" for axis in problem.axes)
    return None if is_sliding else "the windows do not slide"


def _build(problem: Problem, planner: Planner) -> None:
    axis, planes = problem.axes[0], problem.outer * problem.channels
    # Two threads both read the windows at their border, so a segment is at least a window long.
    segments = ceil_div(planner.tuning.min_threads, planes)
    length = min(axis.size, max(axis.span, ceil_div(axis.size, segments)))
    segments = ceil_div(axis.size, length)
    inner_windows = math.prod(problem.source_shape[2:]) // problem.channels
    windows = min(axis.out, ceil_div(length + axis.span, axis.stride)) * inner_windows
    uniforms = {"channels": problem.channels, "segments": segments, "length": length}
    with widened(problem, planner) as problem:
        for first in range(0, windows, MAX_TURNS):
            planner.dispatch(
                problem,
                Launch(
                    "scatter/put_serial.wgsl",
                    planes * segments,
                    thread_work=3 * min(windows - first, MAX_TURNS),
                    load_bits=32,
                    clears=() if first else problem.targets,
                    uniforms={
                        **uniforms,
                        "inner_windows": inner_windows,
                        "first": first,
                        "turns": MAX_TURNS,
                    },
                ),
            )


VARIANT = Variant("put-serial", named("put"), _build, _cannot)
