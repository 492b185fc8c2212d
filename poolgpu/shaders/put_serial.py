"""The backward of a median in large windows, whose winners follow no order."""

import math

from poolgpu._problem import Problem
from poolgpu.shaders._stages import widened
from poolgpu.shaders._variant import MAX_TURNS, Launch, Planner, Variant


def _cannot(problem: Problem) -> str | None:
    is_sliding = all(line.kind == "sliding" for line in problem.lines)
    return None if is_sliding else "the windows do not slide"


def _build(problem: Problem, planner: Planner) -> None:
    windows = math.prod(problem.source_shape[1:]) // problem.channels
    with widened(problem, planner) as problem:
        for first in range(0, windows, MAX_TURNS):
            end = min(windows, first + MAX_TURNS)
            planner.dispatch(
                problem,
                Launch(
                    "put_serial.wgsl",
                    problem.outer * problem.channels,
                    load_bits=32,
                    clears=() if first else problem.targets,
                    uniforms={"channels": problem.channels, "first": first, "end": end},
                ),
            )


VARIANT = Variant("put-serial", ("put",), _build, _cannot)
