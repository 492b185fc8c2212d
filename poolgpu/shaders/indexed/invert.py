"""Finds each cell's last writer, which makes unpooling a gather."""

import math

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Launch, Planner, Variant, named


def _build(problem: Problem, planner: Planner) -> None:
    for is_first, shape in ((True, problem.target_shape), (False, problem.source_shape)):
        planner.dispatch(
            problem,
            Launch(
                "indexed/invert.wgsl",
                math.prod(shape),
                thread_work=2,
                group=2,
                uniforms={"is_first": is_first, "columns": shape[-1]},
                baked={"atomics": ("y",)},
            ),
        )


VARIANT = Variant("invert", named("invert"), _build)
