"""The generator of `poolgpu.testing.calls` with all its knobs, giving calls as plain data."""

from hypothesis import strategies as st

from poolgpu.testing._strategies import HypothesisChooser
from tests.oracle import Knobs, random_call, spoiled

seeds = st.integers(0, 2**32 - 1)
"""For `check`, which makes the tensors from one."""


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
