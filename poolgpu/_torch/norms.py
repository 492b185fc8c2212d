"""Lp norms and the weighted sums that are their derivatives."""

import torch
from torch import Tensor

from poolgpu._core.norms import Norm, Power, Weighted, per_cell
from poolgpu._core.padding import pad
from poolgpu._core.tensors import working_dtype
from poolgpu._torch.powers import Exponent, Scaled, add_up_scaled, product, raised, root
from poolgpu._torch.runs import windows_of_cells
from poolgpu._torch.sums import counts, divide, unpad
from poolgpu._torch.tensors import has_float64, kept_cells

_WIDE_ENOUGH = 5
"""float64 holds any float32 to a power up to this, with room for one more factor."""


def norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> Tensor:
    window = op.window
    kept, plain = kept_cells(mask, window, x.device), window.over_padded()
    dtype, scaled = _arithmetic(x, exponent, [op.p])
    u = pad(x, window, window.padding_value).to(dtype)
    u = u if op.floor is None else u.clamp(min=op.floor)
    p = op.p if exponent is None else per_cell(exponent, window, u)
    sums = add_up_scaled(raised(u.abs() if op.absolute else u, p, scaled).where(kept), plain)
    y = root(sums._replace(factor=divide(sums.factor, op.divisor, plain, kept)))
    if exponent is None and op.p > 0:
        return y
    return y.masked_fill_(counts("real", plain, kept, y) == 0, 0)


def weighted(
    op: Weighted,
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    exponent: Tensor | None,
    a: Tensor | None,
) -> Tensor:
    window = op.window
    kept, plain = kept_cells(mask, window, x.device), window.over_padded()
    powers = [power.slope * op.p + power.shift for power in (op.of_input, op.of_output)]
    dtype, scaled = _arithmetic(x, exponent, powers)
    x, y, a = x.to(dtype), y.to(dtype), None if a is None else a.to(dtype)
    p = op.p if exponent is None else per_cell(exponent, window, x)
    of_input, input_counts = _apply(op.of_input, pad(x, window), p, scaled)
    of_output, output_counts = _apply(op.of_output, y, p, scaled)
    of_output = of_output._replace(factor=divide(of_output.factor, op.divisor, plain, kept))
    if kept is not None:
        input_counts = input_counts & kept

    if op.transposed:
        sums = add_up_scaled(of_output.times(a).where(output_counts), plain, transposed=True)
        for runs in windows_of_cells(plain.trimmed(), x.device):
            input_counts = input_counts & (runs.length > 0)
        return unpad(torch.where(input_counts, product(of_input, sums), 0), window)

    if window.padding_mode == "constant":
        input_counts = input_counts & pad(x.new_ones(window.sizes).bool(), window, False)
    terms = of_input.times(None if a is None else pad(a, window)).where(input_counts)
    return torch.where(output_counts, product(add_up_scaled(terms, plain), of_output), 0)


def _arithmetic(
    x: Tensor, exponent: Tensor | None, powers: list[float]
) -> tuple[torch.dtype, bool]:
    """The dtype to work in, and whether powers need a scale in it. A wider dtype costs less."""
    if x.dtype == torch.float64 or not has_float64(x.device):
        return working_dtype(x.dtype), True
    return torch.float64, exponent is not None or max(map(abs, powers)) > _WIDE_ENOUGH


def _apply(power: Power, u: Tensor, p: Exponent, scaled: bool) -> tuple[Scaled, Tensor]:
    """The map at `u`, and where it counts: elsewhere it is 0 even against an infinity or a NaN."""
    exponent = power.slope * p + power.shift
    dropped = torch.zeros_like(u, dtype=torch.bool)
    if power.floor is not None:
        dropped = u < power.floor if power.gated else dropped
        u = u.clamp(min=power.floor)
    value = raised(u if power.sign == "plain" else u.abs(), exponent, scaled)
    if power.sign == "odd":
        value = value.times(u.sign())
    if power.logs:
        value = value.times(u.abs().log() ** power.logs)
    dropped |= (u == 0) & ((exponent < 0) | (power.gated or power.logs > 0))
    return value, ~dropped
