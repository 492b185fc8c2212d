"""The hypothesis strategy. It alone needs hypothesis, which it imports on first use."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from poolgpu.testing._arrays import FLOATS, INTEGERS, copied, plainly_strided
from poolgpu.testing._call import Call
from poolgpu.testing._dialects import understand
from poolgpu.testing._draw import dtypes_of, random_recipe
from poolgpu.testing._draw.base import Knobs
from poolgpu.testing._functions import FUNCTIONS, IN_TORCH, SLIDING, STATISTICS, public_function
from poolgpu.testing._inputs import make_operands
from poolgpu.testing._problem import Problem
from poolgpu.testing._recipe import Indices, Layout
from poolgpu.testing._reducers import reducer_of

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_LAYOUTS: tuple[Layout, ...] = ("contiguous",) * 3 + ("channels_last", "sliced", "permuted")


def calls(
    functions: str | Iterable[str] | None = None,
    *,
    dtypes: torch.dtype | Iterable[torch.dtype] | None = None,
    options: bool = True,
    device: torch.device | str | None = None,
) -> "SearchStrategy[Call]":
    """A hypothesis strategy of valid calls to functions of `poolgpu.functional`.

    A call has the function's `name`, `args` with the input first, and `kwargs`. It prints as code
    that runs after `import poolgpu, torch`. Its tensors are small, and full of ties, NaN,
    infinities and extreme magnitudes.

    Args:
        functions: The names of the functions. None is all of them.
        dtypes: The input's dtypes. Each function is given those that it takes. None is all.
        options: False keeps to calls that `torch.nn.functional` takes too on a CPU, and so to
            contiguous tensors.
        device: Where the tensors are. None is the CPU. If it has no float64, none is drawn.

    >>> from hypothesis import given, settings
    >>> from poolgpu.testing import check
    >>> @settings(max_examples=5)
    ... @given(calls(["avg_pool1d"], dtypes=[torch.float32], options=False))
    ... def test_average(call):
    ...     check(torch.nn.functional.avg_pool1d, call)
    >>> test_average()
    """
    try:
        from hypothesis import strategies
    except ImportError as error:
        raise ImportError(
            "poolgpu.testing.calls needs hypothesis: pip install hypothesis"
        ) from error

    place = torch.device("cpu" if device is None else device)
    lacking = () if _holds_float64(place) else ("float64",)
    each_function = _knobs(functions, dtypes, options, lacking)

    @strategies.composite
    def pooling_calls(draw: Callable[[Any], Any]) -> Call:
        rng = draw(strategies.randoms(use_true_random=False))
        knobs = rng.choice(each_function)
        # One call in four is large enough to pass the end of a vector or of a tile. Adaptive and
        # global windows stay small, since a plain sum of many cells would miss the error bound.
        if rng.randint(0, 3) == 3:
            longest = 40 if knobs.families[0] in SLIDING + STATISTICS else knobs.size[1]
            knobs = replace(knobs, channels=(1, 35), size=(1, longest), kernel=(1, 7), work=60_000)
        return _random_call(rng, knobs, place, lacking)

    return pooling_calls()


def _holds_float64(device: torch.device) -> bool:
    torch.zeros((), device=device)  # A device that is missing fails here, with torch's message.
    try:
        torch.ones((), dtype=torch.float64, device=device).add_(1)
    except (TypeError, RuntimeError):
        return False
    return True


def _random_call(rng: Random, knobs: Knobs, device: torch.device, lacking: Sequence[str]) -> Call:
    for_torch = not knobs.options
    while True:
        recipe = random_recipe(rng, knobs)
        problem = understand(recipe.function, recipe.shape, recipe.arguments)
        given = [*recipe.arguments.values()]
        given += [each for value in given if isinstance(value, list) for each in value]
        suits_device = all(getattr(each, "dtype", None) not in lacking for each in given)
        if suits_device and (not for_torch or _is_safe_in_torch(problem)):
            break
    if for_torch and "indices" in recipe.arguments:
        recipe.arguments["indices"] = Indices(repeats=False)
    kind, seed = rng.choice(reducer_of(problem.reducer).values), rng.randint(0, 2**16)
    x, kwargs = make_operands(np.random.default_rng(seed), recipe, problem, kind)
    if for_torch:
        kwargs = {key: plainly_strided(value) for key, value in kwargs.items()}
    kwargs = {key: copied(value, device) for key, value in kwargs.items()}
    return Call(recipe.function, (copied(x, device),), kwargs)


def _is_safe_in_torch(problem: Problem) -> bool:
    """False where torch's result is undefined.

    Its threads race where unpooling's indices must repeat, and it gives a window with no cell an
    index outside the window, to which backward then writes.
    """
    if problem.reducer == "unpool":
        return math.prod(problem.sizes) <= math.prod(problem.outs)
    return all((line.taps >= 0).any(axis=-1).all() for line in problem.lines)


def _knobs(
    functions: str | Iterable[str] | None,
    dtypes: torch.dtype | Iterable[torch.dtype] | None,
    options: bool,
    lacking: Sequence[str],
) -> list[Knobs]:
    """The `Knobs` of each function that `calls` may draw. The device is `lacking` some dtypes."""
    given = _listed(dtypes, [getattr(torch, name) for name in FLOATS + INTEGERS])
    if not all(isinstance(each, torch.dtype) for each in given):
        raise TypeError(f"dtypes={dtypes!r}: expected torch dtypes, such as [torch.float32]")
    wanted = [str(each).removeprefix("torch.") for each in given]
    wanted = [dtype for dtype in wanted if dtype not in lacking]
    public = [name for name, function in FUNCTIONS.items() if function.spelling != "onnx"]
    found, small = [], Knobs(layouts=_LAYOUTS, channels=(1, 4), work=20_000)
    small = small if options else replace(small, layouts=("contiguous",), options=())
    for name in _listed(functions, public):
        family = public_function(name).family
        taken = dtypes_of(family) if options else _dtypes_in_torch(name)
        if usable := [dtype for dtype in wanted if dtype in taken]:
            # The many integer types are much alike, so each float is drawn more often.
            weighted = tuple(dtype for dtype in usable for _ in range(4 if dtype in FLOATS else 1))
            found.append(replace(small, families=(family,), functions=(name,), dtypes=weighted))
        elif functions is not None:
            owner = "poolgpu.functional" if options else "torch.nn.functional"
            reason = f"takes none of the dtypes {wanted}" if taken else "does not exist"
            raise ValueError(f"{owner}.{name} {reason}")
    if not found:
        raise ValueError(f"no call suits functions={functions!r} and dtypes={dtypes!r}")
    return found


def _listed(value: object, default: list[Any]) -> list[Any]:
    """An argument that is one item or several, as a list."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return default if value is None else [value]


def _dtypes_in_torch(name: str) -> tuple[str, ...]:
    """The dtypes that both poolgpu and torch's CPU kernels take."""
    function = FUNCTIONS[name]
    if function.spelling != "torch" or function.family not in IN_TORCH:
        return ()
    return ("float32", "float64") if name in ("avg_pool3d", "lp_pool3d") else FLOATS
