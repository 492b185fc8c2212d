"""Modules that pool whole axes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu import functional
from poolgpu._torch_private import is_scripting
from poolgpu.functional._arguments import Ints, as_flag
from poolgpu.functional._reduce import as_finite_power
from poolgpu.functional._script import unscriptable
from poolgpu.nn._base import Masked, public, refuse_scripted_mask


class _Global(Masked):
    __constants__: Sequence[str] = ("dim", "keepdim")

    def __init__(
        self, *, dim: Ints | None = None, keepdim: bool = True, mask: Tensor | None = None
    ) -> None:
        super().__init__()
        self.dim = dim
        self.keepdim = keepdim
        self._store(mask)

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._pool(input, mask)
        refuse_scripted_mask(mask)
        return self._function(input, dim=self.dim, keepdim=self.keepdim)

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(input, dim=self.dim, keepdim=self.keepdim, **self._keywords(mask))

    def extra_repr(self) -> str:
        return ", ".join(self._shown([*self.__constants__, *self._changed()]))


@public
class GlobalAvgPool(_Global):
    """`poolgpu.functional.global_avg_pool` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> GlobalAvgPool()(x).shape
    torch.Size([1, 3, 1, 1])
    """

    _function = staticmethod(functional.global_avg_pool)


@public
class GlobalMaxPool(_Global):
    """`poolgpu.functional.global_max_pool` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> GlobalMaxPool()(x).shape
    torch.Size([1, 3, 1, 1])
    """

    _function = staticmethod(functional.global_max_pool)


@public
class GlobalLpPool(_Global):
    """`poolgpu.functional.global_lp_pool` as a module.

    >>> import torch
    >>> x = torch.rand(1, 3, 4, 4)
    >>> GlobalLpPool(p=3)(x).shape
    torch.Size([1, 3, 1, 1])
    """

    _function = staticmethod(functional.global_lp_pool)
    __constants__ = ("p", "dim", "keepdim")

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

    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        if not is_scripting():
            return self._pool(input, mask)
        refuse_scripted_mask(mask)
        return self._function(input, self.p, dim=self.dim, keepdim=self.keepdim)

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input, self.p, dim=self.dim, keepdim=self.keepdim, **self._keywords(mask)
        )


@public
class GeM(torch.nn.Module):
    """`poolgpu.functional.gem_pool` as a module.

    If `learnable`, `p` is a parameter: of shape (1,) from a number, or a copy of a tensor with one
    value per channel. Otherwise a number stays a plain attribute, and a tensor becomes a buffer.

    >>> import torch
    >>> pool = GeM(p=3.0)
    >>> pool(torch.rand(1, 3, 4, 4)).sum().backward()
    >>> pool.p.grad.shape
    torch.Size([1])
    """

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
        return functional.gem_pool(input, self.p, self.eps, dim=self.dim, keepdim=self.keepdim)

    def __prepare_scriptable__(self) -> "GeM":
        raise unscriptable("poolgpu.nn.GeM")

    def extra_repr(self) -> str:
        p = f"<shape {tuple(self.p.shape)}>" if isinstance(self.p, Tensor) else self.p
        learnable = isinstance(self.p, torch.nn.Parameter)
        return (
            f"p={p}, eps={self.eps}, learnable={learnable}, dim={self.dim}, keepdim={self.keepdim}"
        )
