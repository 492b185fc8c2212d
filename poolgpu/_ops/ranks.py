"""Which of a window's sorted cells a quantile takes."""

from typing import Any, Literal, NamedTuple

from poolgpu._ops.records import record

Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]


@record
class Rank(NamedTuple):
    """The place `q * (n - 1)` among `n` sorted cells, and what to do where that is not whole."""

    q: float
    interpolation: Interpolation

    @property
    def blends(self) -> bool:
        """Whether a result may lie between two cells."""
        return self.interpolation in ("linear", "midpoint")

    def among(self, counts: Any, bits: int = 64) -> tuple[Any, Any]:
        """The rank of the cell to take, and how far to go from it toward the next one.

        `counts` is a float64 array or tensor, and so are the results. No cells give a rank of 0.
        In a float of so many `bits`, the lower cell keeps some weight, as an infinity needs.
        """
        place = (counts - 1).clip(min=0) * self.q
        if self.interpolation == "nearest":
            return place.round(), 0 * place
        lower = place // 1
        fraction = place - lower
        if self.interpolation == "linear":
            return lower, fraction.clip(max=1 - 2.0**-24) if bits == 32 else fraction
        is_between = -(-fraction // 1)
        if self.interpolation == "midpoint":
            return lower, is_between / 2
        return lower + is_between if self.interpolation == "higher" else lower, 0 * place


MIDDLE = Rank(0.5, "lower")
"""The median's."""
