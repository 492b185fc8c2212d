"""The rank that a quantile picks among so many cells, tabulated on the host in float64."""

import functools
import math

import numpy as np

from poolgpu._ops.ranks import MIDDLE, Rank
from poolgpu.shaders._problem import FORMATS, Array, Operand, Problem
from poolgpu.shaders._variant import Context


def common_count(problem: Problem) -> int | None:
    """The number of cells in each window, or None if the windows may differ in that."""
    if any(source.name == "mask" for source in problem.sources):
        return None
    counts = [[len(axis.taps(o)) for o in (0, axis.out - 1)] for axis in problem.axes]
    if all(min(ends) == axis.kernel for ends, axis in zip(counts, problem.axes, strict=True)):
        return problem.taps
    is_one = problem.footprint is None and all(axis.out == 1 for axis in problem.axes)
    return math.prod(first for first, _ in counts) if is_one else None


def ranks_for(problem: Problem, context: Context) -> tuple[tuple[Operand, ...], dict[str, int]]:
    """The extras and the uniforms that `rank_of` in `reducers/sorted.wgsl` reads, if any."""
    rank, real = problem.arithmetic.rank, problem.arithmetic.real
    if rank is None or rank == MIDDLE:
        return (), {}  # A mode has no rank, and shaders compute a median's.
    common = common_count(problem)
    counts = range(problem.taps + 1) if common is None else range(common, common + 1)
    array = Array(FORMATS["int32"], 1, len(counts) * (1 + rank.blends * real.bits // 32))
    table = context.scratch("ranks", array, functools.partial(_table, rank, counts, real.name))
    return (table,), {"fewest": counts.start}


@functools.lru_cache(maxsize=8)
def _table(rank: Rank, counts: range, real: str) -> np.ndarray:
    """For each count: the rank and, if it blends, the words of the next cell's weight."""
    ranks, weights = rank.among(
        np.arange(counts.start, counts.stop, dtype=np.float64), FORMATS[real].bits
    )
    columns = ranks.astype(np.int32)[:, None], weights.astype(real)[:, None].view(np.int32)
    return np.hstack(columns[: 1 + rank.blends])
