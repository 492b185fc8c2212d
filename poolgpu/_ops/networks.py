"""Sorting networks."""

import functools

MAX_TAPS = 49
"""Above this, a kernel with a sorting network takes too long to compile."""


@functools.lru_cache(maxsize=256)
def selection_network(count: int, ranks: range) -> list[tuple[int, int]]:
    """The exchanges of Batcher's merge sort that these `ranks` of `count` values depend on."""
    exchanges = []
    for run in (1 << level for level in range((count - 1).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        exchanges.append((low, low + gap))
    needed, kept = set(ranks), []
    for pair in reversed(exchanges):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return kept[::-1]
