"""Pools an axis at a time. Max takes the first axis last, which keeps its rule for ties."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import split_axes
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Planner, Variant, associative

_MIN_SHRINK = 2
_BANDED_OVERLAP = 15
"""With less overlap the first stage is a tile, which bands slow as much as they speed the scan."""


def _cannot(problem: Problem) -> str | None:
    return None if len(problem.pooled) > 1 else "it is for two axes or more"


def _starts_across(problem: Problem, tuning: Tuning) -> bool:
    """Whether to pool the first axis first: that wastes no load, and leaves less for the others."""
    first = problem.axes[problem.pooled[0]]
    commutes = not problem.reducer.picks_cell and not problem.is_padded
    slides = first.kind == "sliding" and first.out > 1
    shrink = first.stride if slides else first.size // first.out
    is_loop = first.terms <= tuning.loop_overlap * shrink
    return commutes and not first.transposed and shrink >= _MIN_SHRINK and is_loop


def _build(problem: Problem, planner: Planner) -> None:
    early = problem.pooled[:1] if _starts_across(problem, planner.tuning) else problem.pooled[1:]
    first = problem.axes[0]
    # A scan down an image takes few columns, so it would touch a new page with every row.
    is_scanned = (
        early == [1] and len(problem.axes) == 2 and first.terms > _BANDED_OVERLAP * first.stride
    )
    for stage in split_axes(problem, planner, early, planner.tuning.band if is_scanned else 0):
        planner.solve(stage)


VARIANT = Variant("separable", associative, _build, _cannot, takes_weights=True)
