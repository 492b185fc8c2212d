"""The backward of large windows whose winners follow no order: quantiles, modes and footprints."""

import math

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import widened
from poolgpu.shaders._threads import MAX_TURNS
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, named


def _cannot(problem: Problem) -> str | None:
    if not problem.axes[0].transposed:
        return "nothing is pooled"
    is_sliding = all(axis.kind == "sliding" for axis in problem.axes)
    return None if is_sliding else "the windows do not slide"


def _build(problem: Problem, context: Context) -> Recipe:
    axis, planes = problem.axes[0], problem.outer * problem.channels
    # Two threads both read the windows at their border, so a segment is at least a window long.
    segments = ceil_div(context.tuning.min_threads, planes)
    length = min(axis.size, max(axis.span, ceil_div(axis.size, segments)))
    segments = ceil_div(axis.size, length)
    inner = math.prod(problem.source_shape[2:]) // problem.channels
    windows = min(axis.out, ceil_div(length + axis.span, axis.stride)) * inner
    uniforms = {"channels": problem.channels, "segments": segments, "length": length}
    problem, rounding = widened(problem, context)
    for first in range(0, windows, MAX_TURNS):
        yield Launch(
            problem,
            "scatter/put_serial.wgsl",
            planes * segments,
            thread_work=3 * min(windows - first, MAX_TURNS),
            load_bits=32,
            clears=() if first else problem.targets,
            uniforms=uniforms | {"inner_windows": inner, "first": first, "turns": MAX_TURNS},
        )
    yield from rounding


VARIANT = Variant("put-serial", _build, _cannot, serves=named("put"))
