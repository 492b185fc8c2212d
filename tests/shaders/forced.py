"""Random calls that run on one chosen variant, and sets of them that cover all that it takes."""

import contextlib
import random
from dataclasses import replace
from typing import NamedTuple

import torch

import poolgpu
from poolgpu._engines.webgpu.device import get_device
from poolgpu._ops.records import BY_NAME
from poolgpu._ops.reducer import Reducer
from poolgpu.shaders import VARIANTS
from poolgpu.shaders._code_size import code_weight
from poolgpu.shaders._problem import FORMATS, Arithmetic
from tests.oracle import FLOATS, INTEGERS, OPTIONS, Call, Knobs, Mask, check, operands, random_call
from tests.oracle.generate import ASSOCIATIVE, FAMILIES, GLOBAL
from tests.shaders.support import ADAPTERS, preferring
from tests.watch import all_compiling, limited, watching

_ANY = Knobs(dtypes=(*FLOATS, "int64") * 4 + INTEGERS, size=(4, 24))
_SMOOTH = ("var", "std", "logsumexp", "soft")
_SMALL = replace(_ANY, families=(*ASSOCIATIVE, *_SMOOTH, "blur"), kernel=(1, 4), stride=(1, 3))
_CHOOSING = replace(_ANY, families=("max", "min", "median", "adaptive_max", "fractional"))
_MEDIAN = replace(_ANY, families=("median", "quantile", "mode"), kernel=(1, 4))
_SUMMING = ("global_avg", "global_lp", "gem", "adaptive_avg", "avg", "sum", "lp")

KNOBS = {
    "k2s2-vec4": replace(
        _SMALL,
        ranks=(2,),
        kernel=(2, 2),
        stride=(2, 2),
        size=(16, 16),
        layouts=("contiguous", "sliced"),
        options=("mask", "absolute"),
    ),
    "box": replace(_ANY, families=(*FAMILIES, *GLOBAL), kernel=(1, 12)),
    "broadcast": replace(_ANY, families=(*_SUMMING, *_SMOOTH), dtypes=FLOATS),
    "cooperative": replace(
        _ANY,
        families=(*FAMILIES, *GLOBAL),
        ranks=(1, 1, 2),
        kernel=(20, 200),
        size=(30, 900),
        work=10**6,
    ),
    "line-x4": replace(_SMALL, ranks=(1,), size=(4, 90)),
    "channels-last": replace(_SMALL, layouts=("channels_last",), channels=(2, 19)),
    "tile": replace(_SMALL, ranks=(2, 2, 3)),
    "scan": replace(_SMALL, ranks=(1, 1, 2), kernel=(6, 90), size=(20, 300), work=10**6),
    "doubling": replace(
        _SMALL, ranks=(1,), kernel=(2, 700), stride=(1, 1), size=(20, 1500), work=10**6
    ),
    "reduction": replace(_ANY, kernel=(1, 12)),
    "separable": replace(_ANY, ranks=(2, 3)),
    "footprint": replace(_SMALL, kernel=(1, 9), option_percent=45),
    "median-tile": replace(_MEDIAN, ranks=(1, 2), kernel=(1, 8)),
    "median-radix": replace(_MEDIAN, kernel=(1, 12)),
    "sorted-tiles": replace(_MEDIAN, kernel=(1, 12), stride=(1, 2)),
    "put-tile": replace(_CHOOSING, dtypes=FLOATS, kernel=(1, 4)),
    "put-runs": replace(_CHOOSING, dtypes=FLOATS, kernel=(1, 12)),
    "put-sparse": replace(_CHOOSING, dtypes=FLOATS, kernel=(1, 12)),
    "put-serial": replace(_MEDIAN, dtypes=FLOATS),
    "window-nd": _ANY,
    "invert": replace(_ANY, families=("unpool",)),
    "indices": _CHOOSING,
    "gather": replace(_ANY, families=("unpool",)),
    "fill": replace(_SMALL, options=("mask", "fill_value", "min_count"), option_percent=60),
    "copy": replace(_SMALL, ranks=(1, 2), options=()),
}
"""For each variant, calls that it often takes."""

FORWARD_ONLY = {"k2s2-vec4": 2, "cooperative": (8, 16), "box": (8, 16)}
"""The variants that take no transpose, each with a kernel that it takes on an 8x16 plane.

Only a tangent, which the oracle lacks, brings them the `weighted` reducer. That has its own test.
"""

_MOST_CANDIDATES = 5000

_FLAGS = ("ceil_mode", "count_include_pad", "divisor_override", "return_indices", "storage_order")


def train(function, x, arguments, has_gradient=True):
    """Run the function and, if it has one, its backward."""
    x = x.detach().requires_grad_(x.is_floating_point() and has_gradient)
    result = function(x, **arguments)
    y = result[0] if isinstance(result, tuple) else result
    if y.requires_grad:
        y.backward(torch.ones_like(y))


VARIANT_NAMES = (*KNOBS, "bags")
"""With the variant of boxes and segments, whose calls no `Knobs` here draw."""


class Forced(NamedTuple):
    """A call, with a variant preferred and the adapter posing as one of `ADAPTERS`."""

    variant: str
    adapter: str
    call: Call

    @contextlib.contextmanager
    def watched(self, dry=False):
        with limited(**ADAPTERS[self.adapter]), preferring(self.variant), watching(dry=dry) as runs:
            yield runs

    def check(self, seed=0, gradient=True):
        """Hold the call to the oracle, and give its runs."""
        try:
            with self.watched() as runs, all_compiling():
                check(self.call, seed, gradient=gradient and self.trains, function=self._function)
        except Exception as error:
            error.__notes__ = [f"{self!r}.check({seed}, {gradient})"]
            raise
        return runs

    def planned(self):
        """The runs that it would make, forward and backward. Nothing is compiled."""
        x, arguments = operands(self.call)
        with self.watched(dry=True) as runs:
            train(self._function, x, arguments, self.trains)
        return runs

    def problems(self):
        """Those that the variant would take."""
        limits = get_device().limits._replace(**ADAPTERS[self.adapter])
        if self.call.dtype == "float64" and not (limits.f64 and limits.int64):
            return []
        choices = [choice for _, ran in self.planned() for choice in ran.choices]
        taken = [choice.problem for choice in choices if choice.taken == self.variant]
        return [problem for problem in taken if problem.pooled or self.variant in ("copy", "fill")]

    def is_light(self):
        """Whether its shaders compile quickly, by the code that one cell takes."""
        return all(code_weight(problem, has_cheap_f64=False) <= 4 for problem in self.problems())

    @property
    def trains(self):
        return self.variant != "copy"  # Only a `DeviceTensor` needs it, and that has no gradient.

    def _function(self, x, **arguments):
        if self.trains:
            return self.call.target()(x, **arguments)
        result = self.call.target()(poolgpu.to_device(x), **arguments)
        is_pair = isinstance(result, tuple)
        return tuple(part.to_torch() for part in result) if is_pair else result.to_torch()


_MASKED = {"kernel_size": (17, 1), "stride": 1, "mask": Mask((40, 30))}
_REFLECTED = {"kernel_size": 4, "stride": 2, "padding": 1, "padding_mode": "reflect"}
_OVERLAPPING = {"kernel_size": 9, "stride": 4}
ONCE_WRONG = (
    # Direct3D's FXC: wrong numbers, no cell in any window, and an error.
    Forced("scan", "hardware", Call("avg_pool2d", (1, 2, 40, 30), _MASKED, "float16")),
    Forced("window-nd", "hardware", Call("max_pool2d", (1, 2, 6, 7), {"kernel_size": 2}, "int32")),
    Forced("median-tile", "hardware", Call("median_pool2d", (1, 2, 9, 16), {"kernel_size": 2})),
    # The same compiler: no gradient where two windows chose one cell.
    Forced("put-sparse", "hardware", Call("max_pool1d", (2, 4, 17), _OVERLAPPING)),
    # SwiftShader: the last term of a loop that tests only at its end, and a compile that took all
    # memory.
    Forced("box", "software", Call("avg_pool2d", (1, 3, 6, 16), {"kernel_size": 5, "padding": 2})),
    Forced("tile", "hardware", Call("max_pool3d", (1, 2, 6, 6, 20), _REFLECTED, "float16")),
)
"""Calls that some driver's compiler got wrong. Every sweep has them."""


def draw(rng, variant, knobs=None):
    return Forced(variant, rng.choice(list(ADAPTERS)), random_call(rng, knobs or KNOBS[variant]))


def served_shaders(name):
    """The files in `shaders/reducers` that the oracle's calls can bring to that variant."""
    if name == "copy":
        return {name}  # No op has this reducer.
    (variant,) = (variant for variant in VARIANTS if variant.name == name)
    shaders = {
        Arithmetic(reducer, FORMATS[values]).shader
        for reducer in BY_NAME.values()
        if isinstance(reducer, Reducer) and variant.serves(reducer)
        for values in ("float32", "int32")
    } - {"variance_tangent"}  # The oracle has no forward mode.
    if name in FORWARD_ONLY:
        shaders -= {"weighted", "variance_gradient"}
    if name == "broadcast":
        # It takes only transposes. Integers have no gradient, and these have another's.
        shaders -= {"integer_sum", "count", "norm", "variance"}
    return shaders


def _reducers(forced):
    return {problem.arithmetic.shader for problem in forced.problems()}


def _features(forced):
    call, found = forced.call, set()
    options = {name for name in (*OPTIONS, *_FLAGS) if name in call.arguments}
    options |= {call.arguments.get("padding_mode"), call.layout == "channels_last"}
    for problem in forced.problems():
        arithmetic = problem.arithmetic
        backward = problem.is_transposed
        traits = (
            problem.reducer.name,
            arithmetic.winners,
            call.dtype,
            forced.adapter,
            ("back", backward),
        )
        found |= {(arithmetic.shader, trait) for trait in traits}
        found |= {("option", option) for option in options}
        found |= {("axis", problem.axes[at].kind) for at in problem.pooled}
        # A pass across rows loads its cells in other ways than one along them.
        form = (arithmetic.values.bits, len(problem.axes) > 1)
        found |= {("operand", o.name, form) for o in problem.sources + problem.sides}
    return found


def _cover(pool, wanted):
    """A few calls of the `pool`, each given with its traits, which have all that are `wanted`."""
    chosen, wanted = [], set(wanted)
    while wanted:
        forced, has = max(pool, key=lambda pair: len(pair[1] & wanted))
        assert has & wanted, f"no call that was drawn has {wanted}"
        chosen.append(forced)
        wanted -= has
    return chosen


def brief(variant, seed=0, reducers=None):
    """Calls that have each of these `reducers`, or else each that the variant serves."""
    rng, pool = random.Random(f"{variant} {seed}"), []
    wanted = reducers or served_shaders(variant)
    missing = set(wanted)
    while missing and len(pool) < _MOST_CANDIDATES:
        forced = draw(rng, variant)
        pool.append((forced, _reducers(forced)))
        missing -= pool[-1][1]
    return _cover(pool, wanted)


def thorough(variant, seed=0):
    """Calls that have each option, and each reducer with each dtype, direction and adapter."""
    rng = random.Random(f"{variant} {seed}")
    drawn = [draw(rng, variant) for _ in range(600)]
    pool = [(forced, _features(forced)) for forced in drawn]
    return _cover(pool, set().union(*(has for _, has in pool)))
