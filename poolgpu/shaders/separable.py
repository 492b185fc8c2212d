"""Pools an axis at a time. Max takes the first axis last, which keeps its rule for ties."""

from poolgpu.shaders._problem import Problem
from poolgpu.shaders._stages import split_lines
from poolgpu.shaders._variant import LOOP_OVERLAP, Planner, Variant, associative

_MIN_SHRINK = 2
_BANDED_OVERLAP = 15
"""With less overlap the first stage is a tile, which loses by bands what the second gains."""


def _cannot(problem: Problem) -> str | None:
    return None if len(problem.active) > 1 else "it is for two axes or more"


def _starts_across(problem: Problem) -> bool:
    """A pass across rows wastes no load, so a sum that shrinks there should shrink there first."""
    first = problem.lines[problem.active[0]]
    commutes = not problem.reducer.picks_cell and not problem.is_padded
    slides = first.kind == "sliding" and first.out > 1
    shrink = first.stride if slides else first.size // first.out
    is_loop = first.terms <= LOOP_OVERLAP * shrink
    return commutes and not first.transposed and shrink >= _MIN_SHRINK and is_loop


def _build(problem: Problem, planner: Planner) -> None:
    early = problem.active[:1] if _starts_across(problem) else problem.active[1:]
    first = problem.lines[0]
    # A scan down an image takes few columns, so it would touch a new page with every row.
    is_scanned = (
        early == [1] and len(problem.lines) == 2 and first.terms > _BANDED_OVERLAP * first.stride
    )
    for stage in split_lines(problem, planner, early, planner.tuning.band if is_scanned else 0):
        planner.solve(stage)


VARIANT = Variant("separable", associative, _build, _cannot)
