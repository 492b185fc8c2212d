"""What the suite adds to `poolgpu.testing`, to hold poolgpu itself to every rule that it has.

    call = Call("max_pool2d", (2, 3, 9, 8), {"kernel_size": 3, "padding": "same"}, "float16")
    check(call, seed=0)

    rng = random.Random(0)
    for seed in range(100):
        check(random_call(rng, Knobs(families=("avg",), ranks=(2,), kernel=(5, 9))), seed)

| module | job |
|---|---|
| `call` | `Call`, the plain value that describes one call |
| `generate`, `spoil` | random calls, valid and not |
| `run` | `check`, which also holds a call to its bits, its memory format and its refusals |
| `torch64` | the expected numbers from torch in float64, where torch has the call |
| `peers` | the same statistics from scipy, pandas and torch |
"""

from poolgpu.testing._arrays import FLOATS, INTEGERS
from poolgpu.testing._dialects import understand
from poolgpu.testing._draw.base import OPTIONS, Knobs
from poolgpu.testing._functions import FAMILIES, SPELLINGS
from poolgpu.testing._inputs import LAYOUTS
from poolgpu.testing._recipe import Exponent, Given, Indices, Mask, Samples, Weight
from poolgpu.testing._windows import Refused
from tests.oracle.call import Call
from tests.oracle.generate import random_call, reshaped
from tests.oracle.run import check, check_given, operands
from tests.oracle.spoil import spoiled

__all__ = [
    "FAMILIES",
    "FLOATS",
    "INTEGERS",
    "LAYOUTS",
    "OPTIONS",
    "SPELLINGS",
    "Call",
    "Exponent",
    "Given",
    "Indices",
    "Knobs",
    "Mask",
    "Refused",
    "Samples",
    "Weight",
    "check",
    "check_given",
    "operands",
    "random_call",
    "reshaped",
    "spoiled",
    "understand",
]
