"""The generator of `poolgpu.testing.calls` with all its knobs, giving calls as plain data."""

from hypothesis import settings
from hypothesis import strategies as st

from poolgpu.testing._strategies import HypothesisChooser
from tests.oracle import Knobs, random_call, spoiled
from tests.watch import FULL

seeds = st.integers(0, 2**32 - 1)
"""For `check`, which makes the tensors from one."""

_EXAMPLES = settings().max_examples
slow_to_compile = settings(max_examples=_EXAMPLES if FULL or _EXAMPLES > 20 else min(_EXAMPLES, 8))
"""For a property whose every call needs long shaders of its own. By default it draws fewer calls,
and so should check each on several inputs, which compiles nothing more."""


@st.composite
def calls(draw, **knobs):
    """Valid calls; the keywords are those of `Knobs`."""
    return random_call(HypothesisChooser(draw), Knobs(**knobs))


def torch_calls(*families, **knobs):
    """Calls that `torch.nn.functional` takes as they are."""
    return calls(families=families, spellings=("torch",), options=(), **knobs)


@st.composite
def bad_calls(draw, **knobs):
    """Calls that break one rule."""
    return spoiled(draw(calls(**knobs)), HypothesisChooser(draw))
