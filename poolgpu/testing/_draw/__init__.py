"""Random valid calls.

The generator may be hypothesis's, which shrinks towards fewer draws and draws nearer to 0. So those
must give the simplest call.
"""

import functools
import itertools
import math
from collections.abc import Callable
from random import Random

from poolgpu.testing._arrays import FLOATS, INTEGERS, Ints
from poolgpu.testing._dialects import understand
from poolgpu.testing._draw import non_sliding, sliding
from poolgpu.testing._draw.base import Draw, Knobs
from poolgpu.testing._functions import BOXES, FUNCTIONS, GLOBAL
from poolgpu.testing._recipe import Recipe
from poolgpu.testing._reducers import REDUCERS
from poolgpu.testing._windows import Refused

_DRAWS: dict[str, Callable[[Draw], Ints]] = {
    "blur": sliding.blur,
    "unpool": sliding.unpool,
    "adaptive_avg": non_sliding.adaptive,
    "adaptive_max": non_sliding.adaptive,
    "fractional": non_sliding.fractional,
    **dict.fromkeys(GLOBAL, non_sliding.global_pooling),
    **dict.fromkeys(BOXES, non_sliding.boxes),
    "segment": non_sliding.segments,
}
"""The families that `sliding.sliding` does not draw."""

_TAKE_INTEGERS = (
    *("adaptive_max", "fractional", "unpool", "segment"),
    *("global_max", "global_min", "global_sum"),
)


def random_recipe(rng: Random, knobs: Knobs) -> Recipe:
    """A valid call within `knobs`."""
    kinds = _kinds(knobs)
    if not kinds:
        raise ValueError(f"no function suits {knobs}")
    rank, (name, *aliases) = rng.choice(kinds)
    if aliases and rng.randint(0, 2) == 2:
        name = rng.choice(aliases)
    family = FUNCTIONS[name].family
    dtype = rng.choice([dtype for dtype in knobs.dtypes if dtype in dtypes_of(family)])
    layout = rng.choice(knobs.layouts)
    for attempt in range(500):
        # Later attempts draw from the low ends of the ranges, where calls are small.
        draw = Draw(rng, knobs, name, rank, dtype, 1 if knobs.least_work else 1 + attempt // 4)
        shape = _DRAWS.get(family, sliding.sliding)(draw)
        recipe = Recipe(name, shape, draw.arguments, dtype, layout)
        if suits(recipe, knobs):
            return recipe
    raise ValueError(f"no {name} call of rank {rank} fits in {knobs}")


def dtypes_of(family: str) -> tuple[str, ...]:
    if family in REDUCERS:
        return FLOATS + REDUCERS[family].integers
    return FLOATS + INTEGERS * (family in _TAKE_INTEGERS)


def suits(recipe: Recipe, knobs: Knobs) -> bool:
    """Whether the arguments suit the shape, and the call's size suits `knobs`."""
    try:
        problem = understand(recipe.function, recipe.shape, recipe.arguments)
    except Refused:
        return False
    return knobs.least_work <= max(problem.work, math.prod(recipe.shape)) <= knobs.work


@functools.lru_cache(maxsize=64)
def _kinds(knobs: Knobs) -> list[tuple[int, list[str]]]:
    """For each family, spelling and rank that exists: the rank, and the functions that have it.

    A family, spelling or rank that `knobs` repeats is drawn so much more often.
    """
    kinds = []
    for family, spelling in itertools.product(knobs.families, knobs.spellings):
        names = [name for name in knobs.functions if FUNCTIONS[name][:2] == (family, spelling)]
        for rank in knobs.ranks if set(knobs.dtypes) & set(dtypes_of(family)) else ():
            of_rank = [name for name in names if FUNCTIONS[name].rank in (rank, None)]
            if of_rank and (rank <= 3 or family not in BOXES):
                kinds.append((rank, of_rank))
    return kinds
