"""The backward of max, min and median in windows that lie far apart, in one general shader."""

import math

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._threads import MAX_CHAIN
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, named
from poolgpu.shaders.general.common import cannot_generalize, generalized, reason_to_unroll


def _cannot(problem: Problem) -> str | None:
    if problem.terms > MAX_CHAIN:
        return f"more than {MAX_CHAIN} windows cover a cell"
    return cannot_generalize(problem)


def _build(problem: Problem, context: Context) -> Recipe:
    yield Launch(
        generalized(problem),
        "scatter/put_sparse.wgsl",
        math.prod(problem.source_shape),
        thread_work=problem.terms + 2,
        load_bits=32,
        is_general=True,
        stores_singly=True,
        clears=problem.targets,
    )


VARIANT = Variant(
    "put-sparse", _build, _cannot, lambda p, _: reason_to_unroll(p), named("put"), is_general=True
)
