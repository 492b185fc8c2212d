"""Any windows that overlap little, in one general shader: global, adaptive and pyramid pooling.

`box` gives each window a thread. `cooperative`, for a GPU, gives it a team, whose loads coalesce.
"""

import functools
import math

from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._code_size import is_heavy
from poolgpu.shaders._problem import PassAxis, Problem, plain_axis
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._threads import CHUNK, MAX_CHAIN, word_group
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant
from poolgpu.shaders.general.common import RANK, cannot_generalize, generalized, reason_to_unroll

_LONG_ROW = 2 * CHUNK
"""A window's row of so many cells is read as a stream."""
_SPREAD = 8
"""Under channels_last, the threads that lie side by side in a pixel before a team's next member."""


def _cannot(problem: Problem) -> str | None:
    if problem.is_transposed or any(a.divisor_axis and a.divides_source for a in problem.axes):
        return "it is not for a backward"
    if problem.cells >= 1 << 31:
        return "its taps cannot be numbered"
    return cannot_generalize(problem)


def _loses_in_teams(problem: Problem, tuning: Tuning) -> str | None:
    reason, axis = reason_to_unroll(problem), problem.axes[0]
    if reason is None or len(problem.axes) > 1:
        return reason
    if axis.terms * axis.out > tuning.loop_overlap * axis.size:
        return "the windows overlap enough for a scan"
    return "the windows are short" if axis.terms < tuning.team_terms else None


def _numbered(problem: Problem) -> Problem:
    """`merge` orders cells by their taps, so those are counted even where no winner is kept."""
    if problem.arithmetic.winners:
        return problem
    pitches = pitches_of([axis.kernel for axis in problem.axes])
    axes = (a._replace(index_stride=pitch) for a, pitch in zip(problem.axes, pitches, strict=True))
    return problem._replace(axes=tuple(axes))


def _in_parts(problem: Problem, context: Context, parts: int) -> tuple[Problem, Problem]:
    """A stage that leaves each window's parts side by side, and one that combines them."""
    windows, channels = problem.axes[:RANK], problem.axes[RANK:]
    last = windows[-1].out * parts
    axes = tuple(axis._replace(divisor_axis=None) for axis in problem.axes)
    widened = problem.with_axis(RANK - 1, windows[-1]._replace(out=last))
    stage, carry = first_stage(widened, context)
    later = [plain_axis(axis.out) for axis in windows[:-1]]
    later.append(PassAxis(last, windows[-1].out, parts, parts, 1, 0, 0, last))
    pairs = zip(later, windows, strict=True)
    later = [axis._replace(divisor_axis=own.divisor_axis) for axis, own in pairs]
    return stage._replace(axes=axes), problem._replace(axes=(*later, *channels), sources=(carry,))


def _build(problem: Problem, context: Context, has_teams: bool = False) -> Recipe:
    """`general/box.wgsl` explains slots, items and teams."""
    problem, tuning = _numbered(generalized(problem)), context.tuning
    *upper, last = windows = problem.axes[:RANK]
    is_across = len(problem.axes) > RANK
    is_light = not is_heavy(problem, context.limits.has_cheap_f64)
    words = 1 if is_across else word_group(problem.sources)
    if is_across:
        slots = min(tuning.across if is_light else 2, 1 << (problem.axes[-1].size - 1).bit_length())
    else:
        slots = min(tuning.box_slots, CHUNK // words) if is_light else 1
    may_stream = not (is_across or has_teams)
    streams = may_stream and (last.terms >= _LONG_ROW or problem.outer < slots)
    rows = math.prod(axis.terms for axis in upper)
    items = rows * ceil_div(last.terms + words - 1, words)

    planes = 1 if is_across or streams else slots
    columns = ceil_div(problem.axes[-1].size, slots) if is_across else 1
    spread = team = 1
    if has_teams:
        spread = min(_SPREAD, 1 << (columns - 1).bit_length())
        team = 1 << (ceil_div(items, tuning.team_turns) - 1).bit_length()
        team = min(team, tuning.workgroup // spread)
    # A thread adds up each row, and then its rows. Neither chain may be too long.
    turn = CHUNK // words if streams else team
    parts = max(
        ceil_div(items, turn * tuning.box_turns),
        ceil_div(min(rows, ceil_div(items, team)), MAX_CHAIN),
    )
    stage, rest = _in_parts(problem, context, parts) if parts > 1 else (problem, None)
    blocks = ceil_div(columns, spread)
    threads = ceil_div(problem.outer, planes) * math.prod(axis.out for axis in windows)
    # The last turn of each row of a stream may take in cells beyond it.
    cells = ceil_div(items, parts * team) * words + streams * 2 * (ceil_div(rows, parts) + 1)
    yield Launch(
        stage,
        "general/box.wgsl",
        threads * parts * blocks * team * spread,
        thread_work=(1 if streams else slots) * (cells + team.bit_length() + 1),
        streams=may_stream,
        is_general=True,
        stores_singly=True,
        uniforms={
            "outer": problem.outer,
            "planes": planes,
            "plane_rows": math.prod(axis.reads for axis in upper),
            "longest": turn * MAX_CHAIN,
            "streams": streams,
            "parts": parts,
            "part_items": ceil_div(items, parts),
            "team": team,
            "spread": spread,
            "blocks": blocks,
        },
        baked={
            "slots": slots,
            "words": words,
            "chunk": CHUNK if may_stream else 0,
            "has_barriers": has_teams,
        },
    )
    if rest:
        yield from _build(rest, context, has_teams)


VARIANT = Variant("box", _build, _cannot, lambda p, _: reason_to_unroll(p), is_general=True)
COOPERATIVE = VARIANT._replace(
    name="cooperative",
    build=functools.partial(_build, has_teams=True),
    loses=_loses_in_teams,
    is_for_gpus=True,
)
