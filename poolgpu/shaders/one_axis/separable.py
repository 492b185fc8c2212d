"""Pools an axis at a time. Max takes the first axis last, which keeps its rule for ties."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import split_axes
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Recipe, Variant


def _cannot(problem: Problem) -> str | None:
    return None if len(problem.pooled) > 1 else "it is for two axes or more"


def _starts_across(problem: Problem, tuning: Tuning) -> bool:
    """Whether to pool the first axis first: if it shrinks, the later stages have less to read."""
    first = problem.axes[problem.pooled[0]]
    commutes = not problem.reducer.picks_cell and not problem.is_padded
    slides = first.kind == "sliding" and first.out > 1
    shrink = first.stride if slides else first.size // first.out
    is_loop = first.terms <= tuning.loop_overlap * shrink
    return commutes and not first.transposed and shrink > 1 and is_loop


def _build(problem: Problem, context: Context) -> Recipe:
    early = problem.pooled[:1] if _starts_across(problem, context.tuning) else problem.pooled[1:]
    yield from split_axes(problem, context, early)


VARIANT = Variant("separable", _build, _cannot, takes_weights=True)
