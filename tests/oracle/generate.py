"""Random valid calls, and the same calls on other shapes."""

from dataclasses import replace

from poolgpu.testing._dialects import understand
from poolgpu.testing._draw import random_recipe, suits
from poolgpu.testing._draw.base import Knobs, random_mask
from poolgpu.testing._functions import FAMILIES, GLOBAL, REGIONS, SLIDING, STATISTICS
from tests.oracle.call import Call

__all__ = [
    "ASSOCIATIVE",
    "FAMILIES",
    "GLOBAL",
    "REGIONS",
    "SLIDING",
    "STATISTICS",
    "random_call",
    "reshaped",
]

ASSOCIATIVE = tuple(family for family in SLIDING if family != "median")
_FIX_THE_SHAPE = {"output_size", "outputSize", "output_ratio", "lengths", "index"}


def random_call(rng, knobs=None):
    """A valid `Call` within `knobs`, drawn from `rng`, a `random.Random`."""
    return Call(**vars(random_recipe(rng, knobs or Knobs())))


def reshaped(call, rng, knobs=None):
    """The same function, arguments and dtype on an input of another shape and layout."""
    knobs = knobs or Knobs()
    pooled = understand(call.function, call.shape, call.arguments).axes
    fixed = _FIX_THE_SHAPE & set(call.arguments)
    arguments = call.arguments
    for _ in range(8):
        shape = list(call.shape)
        for axis, size in enumerate(shape):
            if axis in pooled and (not fixed or "adaptive" in call.function):
                shape[axis] = max(1, size + rng.randint(-2, 4))
            elif axis == 0 and axis not in pooled and not fixed:
                shape[axis] = max(1, rng.randint(*knobs.batch))
        if "mask" in arguments:
            arguments = arguments | {"mask": random_mask(rng, shape)}
        if weight := arguments.get("weight"):
            arguments = arguments | {"weight": weight._replace(shape=random_mask(rng, shape).shape)}
        other = replace(call, shape=tuple(shape), arguments=arguments)
        if suits(other, knobs):
            return replace(other, layout=rng.choice(knobs.layouts))
    return replace(call, layout=rng.choice(knobs.layouts))
