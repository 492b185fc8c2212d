"""Modules that pool whole axes."""

import torch
from torch import Tensor

from poolgpu import functional as F
from poolgpu._checks.operands import has_values
from poolgpu._checks.reducers import as_finite_power
from poolgpu._checks.values import Ints, as_flag
from poolgpu.nn._base import Masked, Pool, Weighted


class GlobalAvgPool(Weighted, function=F.global_avg_pool): ...


class GlobalSumPool(Weighted, function=F.global_sum_pool): ...


class GlobalMaxPool(Masked, function=F.global_max_pool): ...


class GlobalMinPool(Masked, function=F.global_min_pool): ...


class GlobalLpPool(Masked, function=F.global_lp_pool): ...


class GeM(Pool, function=F.gem_pool):
    """
    Args:
        learnable: Make `p` a parameter: of shape `(1,)` from a number, or a copy of a tensor.
            Otherwise a number stays a plain attribute, and a tensor becomes a buffer.

    >>> import poolgpu, torch
    >>> pool = poolgpu.nn.GeM(p=3.0)
    >>> pool(torch.rand(1, 3, 4, 4)).sum().backward()
    >>> pool.p.grad.shape
    torch.Size([1])
    """

    __constants__ = ("eps", "dim", "keepdim", "fill_value")

    def __init__(
        self,
        p: float | Tensor = 3.0,
        eps: float = 1e-6,
        learnable: bool = True,
        *,
        dim: Ints | None = None,
        keepdim: bool = True,
        fill_value: float | None = None,
    ) -> None:
        super().__init__(eps=eps, dim=dim, keepdim=keepdim, fill_value=fill_value)
        is_learned = as_flag("learnable", learnable)
        if not isinstance(p, Tensor):
            power = as_finite_power("p", p)
            self.p = torch.nn.Parameter(torch.full((1,), power)) if is_learned else p
            return
        for value in p.flatten().tolist() if has_values(p) else []:
            as_finite_power("p", value)
        if is_learned:
            self.p = torch.nn.Parameter(p.detach().clone() if p.is_floating_point() else p.float())
        else:
            self.register_buffer("p", p.detach().clone())

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        return F.gem_pool(
            input,
            self.p,
            self.eps,
            dim=self.dim,
            keepdim=self.keepdim,
            mask=mask,
            fill_value=self.fill_value,
        )

    def extra_repr(self) -> str:
        p = f"<shape {tuple(self.p.shape)}>" if isinstance(self.p, Tensor) else self.p
        learnable = isinstance(self.p, torch.nn.Parameter)
        others = f"dim={self.dim}, keepdim={self.keepdim}"
        others += "" if self.fill_value is None else f", fill_value={self.fill_value}"
        return f"p={p}, eps={self.eps}, learnable={learnable}, {others}"
