"""The generator of `poolgpu.testing.calls` with all its knobs, giving calls as plain data."""

from hypothesis import settings
from hypothesis import strategies as st

from tests.oracle import Knobs, check, random_call, spoiled
from tests.watch import FULL

seeds = st.integers(0, 2**32 - 1)
"""For `check`, which makes the tensors from one."""
_randoms = st.randoms(use_true_random=False)


@st.composite
def calls(draw, **knobs):
    """Valid calls; the keywords are those of `Knobs`."""
    return random_call(draw(_randoms), Knobs(**knobs))


def torch_calls(*families, **knobs):
    """Calls that `torch.nn.functional` takes as they are."""
    return calls(families=families, spellings=("torch",), options=(), **knobs)


@st.composite
def bad_calls(draw, **knobs):
    """Calls that break one rule."""
    return spoiled(draw(calls(**knobs)), draw(_randoms))


fewer = settings(max_examples=round(settings().max_examples * (1 if FULL else 0.4)))
"""For a property that uses `check_several`, and so checks several inputs in each example."""


def check_several(backend, data, strategy, kinds=(None, None, None), **options):
    """Checks an input for each of the `kinds` of values, of which None is any.

    A new call costs the shaders a compile, so they get one call for all, and tensor ops one each.
    """
    call = None
    for values in kinds:
        if call is None or backend != "webgpu":
            call = data.draw(strategy)
        check(call, data.draw(seeds), values=values, **options)
