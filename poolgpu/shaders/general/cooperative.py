"""The box's shader on a GPU: a team of threads shares each window, so that its loads coalesce."""

import functools

from poolgpu.shaders._general import fixed_window
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Variant, associative
from poolgpu.shaders.general import box


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    reason, axis = fixed_window(problem), problem.axes[0]
    if reason is None or len(problem.axes) > 1:
        return reason
    if axis.terms * axis.out > tuning.loop_overlap * axis.size:
        return "the windows overlap enough for a scan"
    return "the windows are short" if axis.terms < tuning.team_terms else None


VARIANT = Variant(
    "cooperative",
    associative,
    functools.partial(box.build, has_teams=True),
    box.cannot,
    _loses,
    is_general=True,
    is_for_gpus=True,
)
