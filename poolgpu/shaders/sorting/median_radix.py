"""A quantile of a window of any size, by counting digits. No window is copied."""

import math

from poolgpu._ops.geometry.tiles import lines_of
from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import FORMATS, Array, Problem
from poolgpu.shaders._stages import without_operands
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, launch_each, sorts
from poolgpu.shaders.sorting import sorted_tiles
from poolgpu.shaders.sorting.rank_table import ranks_for

_TALLY_FIELDS = 22
"""The integers in a *tally*, which is the search for one cell. `tally.wgsl` lists them."""
_SLICE = 1024
"""The cells of a window that one thread counts."""


def _tallies(problem: Problem) -> int:
    return math.prod(problem.target_shape) * (1 + problem.arithmetic.blends)


def _cannot(problem: Problem) -> str | None:
    return "it finds a cell by its rank" if problem.arithmetic.rank is None else None


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    rounds = problem.arithmetic.values.bits // 4 + 1
    loads = _tallies(problem) * rounds * (2 * problem.terms + 4 * _TALLY_FIELDS)
    sorting = problem.outer * sorted_tiles.loads(lines_of(problem.axes), problem.arithmetic.rank)
    return "a sort takes fewer loads" if sorting < loads else None


def _build(problem: Problem, context: Context) -> Recipe:
    windows, bits = _tallies(problem), problem.arithmetic.values.bits
    ranks, fewest = ranks_for(problem, context)
    tally = context.scratch("tally", Array(FORMATS["int32"], windows, _TALLY_FIELDS))
    shared = {"tally_fields": _TALLY_FIELDS, "atomics": ("tally",)}
    general = {**shared, "kinds": tuple(axis.kind for axis in problem.axes)}
    for shift in range(bits - 4, -8, -4):
        known, is_first = -1 << (shift + 4), shift == bits - 4
        yield Launch(
            problem,
            "sorting/median_radix.wgsl",
            windows * ceil_div(problem.terms, _SLICE),
            thread_work=min(problem.terms, _SLICE) + _TALLY_FIELDS,
            load_bits=32,
            extras=(tally,),
            clears=(tally,) if is_first else (),
            uniforms={
                "windows": windows,
                "slice": _SLICE,
                "shift": shift,
                "known_low": known,
                "known_high": known >> 32,
            },
            baked=general,
        )
        if shift >= 0:
            yield Launch(
                without_operands(problem),
                "sorting/median_radix_digit.wgsl",
                windows,
                thread_work=3 * _TALLY_FIELDS,
                extras=(tally, *ranks),
                uniforms={"shift": shift, "is_first": is_first, **fewest},
                baked=shared,
            )
    last = launch_each(problem, "sorting/picked.wgsl", reads=6)
    extras, baked = (tally, *ranks), {**general, "descends": False}
    yield last._replace(extras=extras, uniforms=fewest, baked=baked)


VARIANT = Variant("median-radix", _build, _cannot, _loses, sorts)
