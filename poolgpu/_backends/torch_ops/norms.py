"""Lp norms and the weighted sums that are their derivatives."""

import torch
from torch import Tensor

from poolgpu._backends.torch_ops import padding
from poolgpu._backends.torch_ops.powers import (
    Exponent,
    Scaled,
    add_up_scaled,
    product,
    raised,
    root,
)
from poolgpu._backends.torch_ops.runs import windows_of_cells
from poolgpu._backends.torch_ops.sums import counts, divide
from poolgpu._backends.torch_ops.tensors import along, has_float64, working_dtype
from poolgpu._reducers import Norm, Power, Weights
from poolgpu._window import Window

_WIDE_ENOUGH = 5
"""float64 holds any float32 to a power up to this, with room for one more factor."""


def norm(
    x: Tensor, window: Window, norm: Norm, mask: Tensor | None, exponent: Tensor | None
) -> Tensor:
    kept, plain = padding.kept_cells(mask, window), padding.plain(window)
    dtype, scaled = _arithmetic(x, exponent, [norm.p])
    u = padding.pad(x, window, window.padding_value).to(dtype)
    u = u if norm.floor is None else u.clamp(min=norm.floor)
    terms = raised(u.abs() if norm.absolute else u, _p(norm.p, exponent, u, window), scaled)
    sums = add_up_scaled(terms.where(kept), plain)
    y = root(sums._replace(factor=divide(sums.factor, norm.divisor, plain, kept)))
    if exponent is None and norm.p > 0:
        return y
    return y.masked_fill_(counts("real", plain, kept, y) == 0, 0)


def weighted(
    a: Tensor | None,
    x: Tensor,
    y: Tensor,
    window: Window,
    weights: Weights,
    mask: Tensor | None,
    exponent: Tensor | None,
    transposed: bool,
) -> Tensor:
    kept, plain = padding.kept_cells(mask, window), padding.plain(window)
    maps = (weights.of_input, weights.of_output)
    powers = [power.slope * weights.p + power.shift for power in maps]
    dtype, scaled = _arithmetic(x, exponent, powers)
    x, y, a = x.to(dtype), y.to(dtype), None if a is None else a.to(dtype)
    p = _p(weights.p, exponent, x, window)
    of_input, input_counts = _apply(weights.of_input, padding.pad(x, window, 0), p, scaled)
    of_output, output_counts = _apply(weights.of_output, y, p, scaled)
    of_output = of_output._replace(factor=divide(of_output.factor, weights.divisor, plain, kept))
    if kept is not None:
        input_counts = input_counts & kept

    if transposed:
        sums = add_up_scaled(of_output.times(a).where(output_counts), plain, transposed=True)
        for runs in windows_of_cells(plain.trimmed(), x.device):
            input_counts = input_counts & (runs.length > 0)
        return padding.fold(torch.where(input_counts, product(of_input, sums), 0), window)

    if window.padding_mode == "constant":
        input_counts = input_counts & padding.pad(x.new_ones(window.sizes).bool(), window, False)
    terms = of_input.times(None if a is None else padding.pad(a, window, 0)).where(input_counts)
    return torch.where(output_counts, product(add_up_scaled(terms, plain), of_output), 0)


def _arithmetic(
    x: Tensor, exponent: Tensor | None, powers: list[float]
) -> tuple[torch.dtype, bool]:
    """The dtype to work in, and whether powers need a scale in it. A wider dtype costs less."""
    if x.dtype == torch.float64 or not has_float64(x.device):
        return working_dtype(x.dtype), True
    return torch.float64, exponent is not None or max(map(abs, powers)) > _WIDE_ENOUGH


def _p(p: float, exponent: Tensor | None, like: Tensor, window: Window) -> Exponent:
    if exponent is None:
        return p
    return along(exponent.to(like.device, like.dtype), -len(window.axes) - 1)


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
