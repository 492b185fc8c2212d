"""Lp norms and the weighted sums that are their derivatives."""

import math

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.norms.arithmetic import (
    ROOM,
    Arithmetic,
    arithmetic_for,
    least_magnitude,
    tries_float32,
)
from poolgpu._engines.tensor.norms.powers import Exponent, Scaled, product, raised, root, summed
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.sums import count, divisor_of
from poolgpu._engines.tensor.tensors import Ranges, both, cached_table, keep, new_results, part
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import State, extreme_fold
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.runs import covers_all
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._ops.fused_norms import KeptNorm, WeightedLogs
from poolgpu._ops.norms import MAX_POWER, Norm, Power, Weighted, log_ratios


def norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> list[Tensor]:
    window, (result,) = op.window, new_results(op, x)
    wide = arithmetic_for(op, exponent, [(x, op.power)])
    sweep = sweep_for(window, x, wide.cell_bytes)

    def sums(sweep: Sweep, chunk: Chunk, how: Arithmetic) -> Scaled:
        def terms(patch: Patch) -> tuple[Scaled, Tensor | None]:
            u = scratch.converted(patch.cells(x, window.padding_value), how.dtype)
            return _raised(op.power, u, p, how), patch.kept(mask)

        p = how.p(chunk.planes)
        return summed(sweep, chunk, terms, p, how.scaled)

    def roots(sums: Scaled, chunk: Chunk) -> Tensor:
        p = sums.exponent
        if isinstance(p, Tensor) or p > 2:  # Other roots take float64's logarithms.
            sums = sums._replace(factor=scratch.converted(sums.factor, wide.dtype))
        y = root(_divided(sums, op, mask, chunk), wide.by_logs)
        if (isinstance(p, Tensor) or p <= 0) and (mask is not None or window.may_be_empty()):
            return keep(y, count(window, mask, chunk, torch.float32, x.device) > 0)
        return y

    if not tries_float32(x, wide.exponent):
        for chunk in sweep.chunks(x):
            y = roots(sums(sweep, chunk, wide), chunk)
            if op.floor is not None:
                y = _with_small_powers(op, y, wide, sweep, chunk, x, mask)
            chunk.of(result).copy_(y)
        return [result]
    narrow = wide._replace(dtype=torch.float32)
    # The roots may be taken in float64, which matters where windows are as many as cells.
    quick = sweep_for(window, x, 8 if 2 * result.numel() > x.numel() else 4)
    for chunk in quick.chunks(x):
        total = sums(quick, chunk, narrow)
        chunk.of(result).copy_(roots(total, chunk))
        if (is_lost := _lost(op, total, quick, chunk, x)) is not None:
            # Only these windows change, so that no result depends on a cell outside its window.
            for each in sweep.cut(*chunk):
                exact, held = roots(sums(sweep, each, wide), each), each.of(result)
                held.copy_(torch.where(each.inside(chunk, is_lost), exact, held))
    return [result]


def kept_norm(op: KeptNorm, x: Tensor, *others: Tensor | None) -> list[Tensor]:
    (y,) = norm(op.precise, x, *others)
    return [y.to(x.dtype, copy=True), y]


def _with_small_powers(
    op: Norm, y: Tensor, how: Arithmetic, sweep: Sweep, chunk: Chunk, x: Tensor, mask: Tensor | None
) -> Tensor:
    """The means `y`, made again where `p` is so near 0 that every power lies near 1.

    The digits that matter are then those of each power less 1.
    """
    p, limit = how.p(chunk.planes), 1 / math.log(torch.finfo(how.dtype).max)
    if not isinstance(p, Tensor):
        if abs(p) >= limit:
            return y
        p = y.new_full((), p)
    is_small = p.abs() < limit
    if strategy_of(x).reads_values and not is_small.any():
        return y
    p = p.masked_fill(p.abs() < 1 / MAX_POWER, 1 / MAX_POWER)

    def terms(patch: Patch) -> tuple[Scaled, Tensor | None]:
        u = scratch.converted(patch.cells(x), how.dtype).clamp(min=op.floor)
        return Scaled(u.log_().mul_(p).expm1_(), None, p), patch.kept(mask)

    means = _divided(summed(sweep, chunk, terms, p, False), op, mask, chunk).factor
    means = means.log1p().div_(p).exp_()
    if mask is not None:
        means = keep(means, count(op.window, mask, chunk, torch.float32, x.device) > 0)
    return torch.where(is_small, means, y)


def _lost(op: Norm, total: Scaled, sweep: Sweep, chunk: Chunk, x: Tensor) -> Tensor | None:
    """The windows whose sum float32 cannot be trusted with. None if there is none."""
    sums = torch.abs(total.factor, out=scratch.out(total.factor))
    p, least = total.exponent, 2.0 ** -ROOM[torch.float32]
    low, high = map(float, torch.aminmax(sums))
    if low >= least and high <= 1 / least:
        return None
    if high <= 1 / least and sweep.is_whole and op.window.padding_mode is None:
        # Windows of zeros are common, and are exact unless a power underflows or terms cancel.
        cells = part(x, *chunk.planes, *sweep.entries)
        is_unsigned = op.absolute or op.floor is not None or p % 2 == 0 or cells.amin() >= 0
        if is_unsigned and not op.floor and (least_magnitude(cells) or 1) >= (2 * least) ** (1 / p):
            return None
    return ~((sums >= least) & (sums <= 1 / least))


def weighted(
    op: Weighted,
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    exponent: Tensor | None,
    a: Tensor | None,
) -> list[Tensor]:
    window, (result,) = op.window, new_results(op, x)
    how = arithmetic_for(op, exponent, [(x, op.of_input), (y, op.of_output), (a, Power(0, 1))])
    sweep = sweep_for(window, x, 2 * how.cell_bytes, op.transposed)

    def wide(values: Tensor) -> Tensor:
        return scratch.converted(values, how.dtype)

    def of_cells(patch: Patch) -> tuple[Scaled, Tensor | None]:
        value, counts = _apply(op.of_input, wide(patch.cells(x)), patch.planes, how)
        if window.padding_mode == "constant" and not op.transposed:
            counts = both(counts, patch.cells(x.new_ones((), dtype=torch.bool).expand(x.shape)))
        return value, both(counts, patch.kept(mask))

    def of_windows(patch: Patch) -> tuple[Scaled, Tensor | None]:
        value, counts = _apply(op.of_output, wide(patch.of(y)), patch.planes, how)
        return _divided(value, op, mask, Chunk(patch.planes, patch.real)), counts

    inner, outer = (of_windows, of_cells) if op.transposed else (of_cells, of_windows)
    of_terms = op.of_output if op.transposed else op.of_input

    def terms(patch: Patch) -> tuple[Scaled, Tensor | None]:
        value, counts = inner(patch)
        if a is not None:
            value = value.times(wide(patch.of(a) if op.transposed else patch.cells(a)))
        return value, counts

    for chunk in sweep.chunks(x):
        planes, outs = chunk
        power = of_terms.slope * how.p(planes) + of_terms.shift
        sums = summed(sweep, chunk, terms, power, how.scaled)
        value, counts = outer(Patch(window, planes, outs, outs))
        if op.transposed and not covers_all(sweep.window):
            counts = both(counts, _covered(sweep, outs, x.device))
        values = product(value, sums) if op.transposed else product(sums, value)
        chunk.of(result).copy_(keep(values, counts))
    return [result]


def weighted_logs(
    op: WeightedLogs, x: Tensor, y: Tensor, mask: Tensor | None, exponent: Tensor, a: None
) -> list[Tensor]:
    logs = log_ratios(x, torch.where(y == 0, 1, y), mask, op.of_input.floor)
    return weighted(op, x, y, mask, exponent, logs)


@cached_table
def _covered(sweep: Sweep, cells: Ranges, device: torch.device) -> Tensor:
    """Which of these `cells` of a transposed `sweep` lie in a window, or are repeated in one."""

    def load(patch: Patch) -> State:
        ones = torch.ones(1, *map(len, patch.real), dtype=torch.uint8, device=device)
        return (patch.padded(ones, 0, torch.uint8),)

    return sweep.reduce(Chunk((range(1),), cells), load, extreme_fold(0))[0][0] > 0


def _divided(value: Scaled, op: Norm | Weighted, mask: Tensor | None, chunk: Chunk) -> Scaled:
    factor = value.factor
    if op.divisor == 1 or not factor.numel():
        return value
    return value._replace(factor=factor / divisor_of(op.divisor, op.window, mask, chunk, factor))


def _raised(power: Power, u: Tensor, exponent: Exponent, how: Arithmetic) -> Scaled:
    u = u if power.floor is None else u.clamp(min=power.floor)
    # An even power needs no `abs`, and an odd one keeps the sign by itself.
    is_plain = not isinstance(exponent, Tensor) and exponent % 2 == (power.sign == "odd")
    if power.sign == "plain" or (is_plain and not how.scaled):
        return raised(u, exponent, how.scaled, how.by_logs)
    value = raised(u.abs(), exponent, how.scaled, how.by_logs)
    return value.times(u.sign()) if power.sign == "odd" else value


def _apply(
    power: Power, u: Tensor, planes: Ranges, how: Arithmetic
) -> tuple[Scaled, Tensor | None]:
    """`power` of `u`, and where it counts: elsewhere it is 0 even against an infinity or a NaN."""
    exponent = power.slope * how.p(planes) + power.shift
    value, counts = _raised(power, u, exponent, how), None
    if power.floor is not None:
        counts = ~(u < power.floor) if power.gated else None
        if power.logs or not power.floor:
            u = u.clamp(min=power.floor)
    if power.logs:
        value = value.times(u.abs().log() ** power.logs)
    if not power.floor and (power.gated or power.logs):
        counts = both(counts, u != 0)
    elif not power.floor and (isinstance(exponent, Tensor) or exponent < 0):
        counts = both(counts, (u != 0) | (exponent >= 0))
    return value, counts
