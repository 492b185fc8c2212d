"""Hypothesis strategies. They draw through the oracle's generator, so the two cannot drift."""

from hypothesis import strategies as st

from tests.oracle import Knobs, random_call, spoiled

seeds = st.integers(0, 2**32 - 1)
"""For `check`, which makes the tensors from one."""


class _Chooser:
    """The two methods of `random.Random` that the generator uses, on hypothesis's choices."""

    def __init__(self, draw):
        self.draw = draw

    def randint(self, low, high):
        return self.draw(st.integers(low, high))

    def choice(self, options):
        return options[self.randint(0, len(options) - 1)]


@st.composite
def calls(draw, **knobs):
    """Valid calls; the keywords are those of `Knobs`."""
    return random_call(_Chooser(draw), Knobs(**knobs))


def torch_calls(*families, **knobs):
    """Calls that `torch.nn.functional` takes as they are."""
    return calls(families=families, spellings=("torch",), options=(), **knobs)


@st.composite
def bad_calls(draw, **knobs):
    """Calls that break one rule."""
    return spoiled(draw(calls(**knobs)), _Chooser(draw))
