"""The reducers that only move elements or indices, and so have one variant each."""

import math

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, launch_each, named
from poolgpu.shaders.general.common import is_placed_simply, reason_to_unroll


def _build(problem: Problem, context: Context) -> Recipe:
    reads = len(problem.sources + problem.sides) + len(problem.tables) * len(problem.axes)
    name = problem.reducer.name
    is_general = name == "indices" and is_placed_simply(problem) and not reason_to_unroll(problem)
    yield launch_each(problem, f"indexed/{name}.wgsl", reads)._replace(is_general=is_general)


def _build_invert(problem: Problem, context: Context) -> Recipe:
    """Finds each cell's last writer, which makes unpooling a gather."""
    for is_first, shape in ((True, problem.target_shape), (False, problem.source_shape)):
        yield Launch(
            problem,
            "indexed/invert.wgsl",
            math.prod(shape),
            thread_work=2,
            group=2,
            uniforms={"is_first": is_first, "columns": shape[-1]},
            baked={"atomics": ("y",)},
        )


VARIANTS = (
    Variant("invert", _build_invert, serves=named("invert")),
    *(Variant(name, _build, serves=named(name)) for name in ("indices", "gather", "copy", "fill")),
)
