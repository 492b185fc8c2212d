"""The backward of a median in large windows, whose winners follow no order."""

import math

from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import widened
from poolgpu.shaders._variant import MAX_TURNS, Launch, Planner, Variant, only


def _cannot(problem: Problem) -> str | None:
    if not problem.lines[0].transposed:
        return "nothing is pooled"
    is_sliding = all(line.kind == "sliding" for line in problem.lines)
    return None if is_sliding else "the windows do not slide"


def _build(problem: Problem, planner: Planner) -> None:
    line, planes = problem.lines[0], problem.outer * problem.channels
    # Neighbours walk the windows between them twice, so each owns a window's length at least.
    segments = ceil_div(planner.tuning.min_threads, planes)
    length = min(line.size, max(line.span, ceil_div(line.size, segments)))
    segments = ceil_div(line.size, length)
    beside = math.prod(problem.source_shape[2:]) // problem.channels
    windows = min(line.out, ceil_div(length + line.span, line.stride)) * beside
    uniforms = {"channels": problem.channels, "segments": segments, "length": length}
    with widened(problem, planner) as problem:
        for first in range(0, windows, MAX_TURNS):
            planner.dispatch(
                problem,
                Launch(
                    "put_serial.wgsl",
                    planes * segments,
                    thread_work=3 * min(windows - first, MAX_TURNS),
                    load_bits=32,
                    clears=() if first else problem.targets,
                    uniforms={**uniforms, "beside": beside, "first": first, "turns": MAX_TURNS},
                ),
            )


VARIANT = Variant("put-serial", only("put"), _build, _cannot)
