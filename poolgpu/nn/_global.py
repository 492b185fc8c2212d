"""Modules that pool whole axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from poolgpu import functional as F
from poolgpu._arguments.reducers import as_finite_power
from poolgpu._checks.values import Ints, as_flag
from poolgpu.nn._base import Masked, Pool

__all__ = ["GeM", "GlobalAvgPool", "GlobalLpPool", "GlobalMaxPool"]
__all__ += ["GlobalMinPool", "GlobalSumPool"]


class _Global(Masked):
    _printed: Sequence[str] = ("dim", "keepdim")

    def __init__(
        self, *, dim: Ints | None = None, keepdim: bool = True, mask: Tensor | None = None
    ) -> None:
        super().__init__()
        self.dim = dim
        self.keepdim = keepdim
        self._store(mask)

    def extra_repr(self) -> str:
        return ", ".join(self._shown([*self._printed, *self._changed()]))


class GlobalAvgPool(_Global, function=F.global_avg_pool): ...


class GlobalSumPool(_Global, function=F.global_sum_pool): ...


class _GlobalExtreme(_Global):
    _printed = ("dim", "keepdim", "return_indices")
    return_indices: bool = False  # For a module that was pickled without it.

    def __init__(
        self,
        *,
        dim: Ints | None = None,
        keepdim: bool = True,
        mask: Tensor | None = None,
        return_indices: bool = False,
    ) -> None:
        super().__init__(dim=dim, keepdim=keepdim, mask=mask)
        self.return_indices = return_indices


class GlobalMaxPool(_GlobalExtreme, function=F.global_max_pool): ...


class GlobalMinPool(_GlobalExtreme, function=F.global_min_pool): ...


class GlobalLpPool(_Global, function=F.global_lp_pool):
    _printed = ("p", "dim", "keepdim")

    def __init__(
        self,
        p: float = 2,
        *,
        dim: Ints | None = None,
        keepdim: bool = True,
        mask: Tensor | None = None,
    ) -> None:
        super().__init__(dim=dim, keepdim=keepdim, mask=mask)
        self.p = p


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

    __constants__ = ("eps", "dim", "keepdim")

    if TYPE_CHECKING:  # TorchScript would take `p` for a union, which a parameter cannot be.
        p: float | Tensor
    dim: Ints | None = None
    keepdim: bool = True

    def __init__(
        self,
        p: float | Tensor = 3.0,
        eps: float = 1e-6,
        learnable: bool = True,
        *,
        dim: Ints | None = None,
        keepdim: bool = True,
    ) -> None:
        super().__init__()
        for value in p.flatten().tolist() if isinstance(p, Tensor) and not p.is_meta else []:
            as_finite_power("p", value)
        if not isinstance(p, Tensor):
            power = as_finite_power("p", p)
            self.p = (
                torch.nn.Parameter(torch.full((1,), power))
                if as_flag("learnable", learnable)
                else p
            )
        elif as_flag("learnable", learnable):
            self.p = torch.nn.Parameter(p.detach().clone() if p.is_floating_point() else p.float())
        else:
            self.register_buffer("p", p.detach().clone())
        self.eps = eps
        self.dim = dim
        self.keepdim = keepdim

    def forward(self, input: Tensor) -> Tensor:
        return F.gem_pool(input, self.p, self.eps, dim=self.dim, keepdim=self.keepdim)

    def extra_repr(self) -> str:
        p = f"<shape {tuple(self.p.shape)}>" if isinstance(self.p, Tensor) else self.p
        learnable = isinstance(self.p, torch.nn.Parameter)
        return (
            f"p={p}, eps={self.eps}, learnable={learnable}, dim={self.dim}, keepdim={self.keepdim}"
        )
