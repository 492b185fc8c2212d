"""What is done with the cells of a window, as frozen, hashable values."""

from typing import Literal, NamedTuple

Pick = Literal["max", "min", "median", "absmax", "absmin"]
"""Which cell wins. `absmax` and `absmin` give its absolute value, and 0 for an empty window."""

Divisor = Literal["padded", "real", "overhang"] | int
"""What a window's sum is divided by.

- an int: that number, so 1 is a plain sum;
- `padded`: its cells, padding included;
- `real`: its cells without plain padding and without those that a mask drops. Padding that has a
  mode is real;
- `overhang`: `padded` over the kernel's cells, which is how torch's Lp scales a partial window.

A window with nothing to divide by gives 0.
"""


class Numbering(NamedTuple):
    """How winners are reported as indices. The default is torch's: int64, row-major in a plane."""

    bits: Literal[32, 64] = 64
    column_major: bool = False
    whole_tensor: bool = False


class Norm(NamedTuple):
    """`(sum(x ** p) / divisor) ** (1 / p)` for a finite `p` other than 0.

    `x` is first raised to at least `floor`, and made `abs(x)` if `absolute`.
    """

    p: float
    absolute: bool = False
    divisor: Divisor = 1
    floor: float | None = None


class Power(NamedTuple):
    """The map `u ** (slope * p + shift) * log(abs(u)) ** logs`, a factor of a norm's derivatives.

    `sign` says what a negative `u` gives: `plain` is `torch.pow`, `even` takes `abs(u)`, and `odd`
    takes `abs(u)` and restores the sign. `u` is first raised to at least `floor`.

    At `u == 0` the map is 0, except that an ungated `u ** 0` that is not `odd` and has no
    logarithm is 1. A `gated` map is also 0 wherever `u` was below `floor`.
    """

    slope: int
    shift: int
    sign: Literal["plain", "even", "odd"] = "plain"
    logs: int = 0
    floor: float | None = None
    gated: bool = False


class Weights(NamedTuple):
    """The linear map `a -> of_output(y) * sum(a * of_input(x)) / divisor`.

    Every derivative of a `Norm`, and of this map itself, is a sum of such maps and their
    transposes.
    """

    p: float
    of_input: Power
    of_output: Power
    divisor: Divisor = 1
