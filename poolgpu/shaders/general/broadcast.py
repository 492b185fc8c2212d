"""The transpose of windows that lie far apart, in one general shader: the backward of `box`."""

import math

from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.reducer import Reducer
from poolgpu.shaders._code_size import is_heavy
from poolgpu.shaders._problem import Problem, plain_axis
from poolgpu.shaders._threads import MAX_TURNS, columns_across
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, needs_one_axis
from poolgpu.shaders.general.common import (
    cannot_generalize,
    generalized,
    has_channels,
    reason_to_unroll,
)

_MAX_TERMS = 64
_MAX_STORES = 128
"""The most groups of cells that one thread fills."""


def _serves(reducer: Reducer) -> bool:
    return reducer.is_associative and not reducer.picks_cell


def _cannot(problem: Problem) -> str | None:
    if not problem.is_transposed:
        return "it is for a backward"
    if problem.terms > _MAX_TERMS:
        return f"more than {_MAX_TERMS} windows cover a cell"
    return cannot_generalize(problem)


def lie_far_apart(problem: Problem, tuning: Tuning) -> bool:
    """Whether a broadcast beats a tile along the first axis, which is transposed."""
    axis = problem.axes[0]
    return axis.stride >= axis.terms * tuning.far_rows


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    is_far = not needs_one_axis(problem) and lie_far_apart(problem, tuning)
    return None if is_far else reason_to_unroll(problem)


def _group(problem: Problem, context: Context) -> int:
    """The neighbouring cells that a thread fills at a time."""
    tuning = context.tuning
    if is_heavy(problem, context.limits.has_cheap_f64):
        return 4
    if has_channels(problem):
        return columns_across(problem, tuning.across * (1 if problem.sides else 2))
    return max(4, tuning.broadcast // 2)


def _build(problem: Problem, context: Context) -> Recipe:
    tuning, group = context.tuning, _group(problem, context)
    is_global = len(problem.axes) == 1 and problem.axes[0].is_whole
    if is_global:  # A thread then walks down the planes.
        problem = problem._replace(outer=1, axes=(plain_axis(problem.outer), *problem.axes))
    problem = generalized(problem)
    *upper, walked, last = problem.axes
    groups = ceil_div(last.size, group)
    blocks = ceil_div(groups, tuning.min_steps) if is_global else groups
    repeats = ceil_div(groups, blocks)

    across = problem.outer * math.prod(axis.size for axis in upper) * blocks
    turn_work = group * (problem.terms + repeats)
    longest = min(_MAX_STORES // repeats, MAX_TURNS // turn_work)
    shortest = ceil_div(tuning.min_steps, repeats)
    segments = min(ceil_div(tuning.min_threads, across), ceil_div(walked.size, shortest))
    turns = min(ceil_div(walked.size, segments), longest)
    segments = ceil_div(walked.size, turns)
    yield Launch(
        problem,
        "general/broadcast.wgsl",
        across * segments,
        thread_work=turns * turn_work,
        group=group,
        is_general=True,
        uniforms={
            "is_global": is_global,
            "blocks": blocks,
            "repeats": repeats,
            "segments": segments,
            "turns": turns,
        },
    )


VARIANT = Variant("broadcast", _build, _cannot, _loses, _serves, is_general=True)
