"""Batcher's odd-even merges of lists of keys, which lie in registers.

The code asks for whole merges. Tracing drops the comparisons that no rank needs.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.sorting.picks import absent_key, nan_key

T = TypeVar("T")
Keys = list[Number]
Place = tuple[int, ...]


def _merged(a: Keys, b: Keys) -> Keys:
    if not (a and b):
        return a or b
    if len(a) == len(b) == 1:
        return [tl.minimum(*a, *b), tl.maximum(*a, *b)]
    (first, *even), odd = _merged(a[::2], b[::2]), _merged(a[1::2], b[1::2])
    pairs = [_merged(odd[at : at + 1], even[at : at + 1]) for at in range(max(len(odd), len(even)))]
    return [first, *itertools.chain(*pairs)]


def merged(a: Keys, b: Keys) -> Keys:
    return [*tl.apart(lambda: _merged(a, b))] if a and b and len(a + b) > 8 else _merged(a, b)


def shared(
    windows: Sequence[Collection[Place]], parts: dict[Place, T], join: Callable[[T, T], T], none: T
) -> list[tuple[T, T]]:
    """For each window, the join of the `parts` that it shares with a neighbour, and of the rest."""

    @functools.cache
    def joined(*places: Place) -> T:
        """Row by row, since other windows have the same rows."""
        if len(places) <= 1:
            return parts[places[0]] if places else none
        rows = [list(row) for _, row in itertools.groupby(places, lambda place: place[0])]
        half = len(places) // 2 if len(rows) == 1 else sum(map(len, rows[: len(rows) // 2]))
        return join(joined(*places[:half]), joined(*places[half:]))

    def split(windows: list[set[Place]], before: T) -> list[tuple[T, T]]:
        common, half = set.intersection(*windows), len(windows) // 2
        own, rests = joined(*sorted(common)), [each - common for each in windows]
        if len(windows) == 1:
            return [(before, own)]
        before = join(before, own)
        return split(rests[:half], before) + split(rests[half:], before)

    return split(list(map(set, windows)), none)


def at_rank(a: Keys, b: Keys, rank: Number, ranks: range) -> Keys:
    """What a merge would put at `rank`, one of `ranks`, and after it. A NaN takes both places."""
    a, b = (a, b) if a else (b, a)
    nan, absent = nan_key(a[0].dtype), absent_key(a[0].dtype)
    # Only the few keys of `a` up to that rank can be it. They are shifted to the front.
    near = ([nan] * len(b) + a + [absent] * (len(b) + 1))[ranks.start : ranks.stop + len(b) + 1]
    for bit in reversed(range((len(ranks) - 1).bit_length())):
        is_set, moved = (rank - ranks.start) & (1 << bit) != 0, near[1 << bit :]
        near[: len(moved)] = tl.either(is_set, moved, near[: len(moved)])
    # Of all ways to take so many keys from the fronts of both, the right one ends with the least.
    ends = [[*map(tl.maximum, near[at:], b[::-1]), near[at + len(b)]] for at in (0, 1)]
    has_nan = functools.reduce(tl.minimum, a[:1] + b[:1]) == nan
    return [tl.where(has_nan, nan, functools.reduce(tl.minimum, each)) for each in ends]
