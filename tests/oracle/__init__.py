"""What every pooling call must give, worked out without poolgpu.

    call = Call("max_pool2d", (2, 3, 9, 8), {"kernel_size": 3, "padding": "same"}, "float16")
    check(call, seed=0)

    rng = random.Random(0)
    for seed in range(100):
        check(random_call(rng, Knobs(families=("avg",), ranks=(2,), kernel=(5, 9))), seed)

| module | job |
|---|---|
| `call` | `Call`, the plain value that describes one call |
| `generate`, `spoil` | random calls, valid and not |
| `dialects` | a call's meaning, as a `Problem` |
| `windows` | the cells of each window, as tables |
| `reference` | values, indices and gradients in numpy, with error bounds |
| `torch64` | the same from torch in float64, where torch has the call |
| `inputs` | tensors with awkward values and layouts |
| `compare`, `run` | `check`, which runs a call and compares |
"""

from tests.oracle.call import Call, Exponent, Indices, Mask, Samples
from tests.oracle.generate import (
    FAMILIES,
    FLOATS,
    INTEGERS,
    OPTIONS,
    SPELLINGS,
    Knobs,
    random_call,
    reshaped,
)
from tests.oracle.inputs import LAYOUTS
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
    "Indices",
    "Knobs",
    "Mask",
    "Samples",
    "check",
    "check_given",
    "operands",
    "random_call",
    "reshaped",
    "spoiled",
]
