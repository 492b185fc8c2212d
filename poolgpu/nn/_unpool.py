"""Unpooling modules, which take torch's arguments and no others."""

import torch
from torch import Tensor

from poolgpu import functional as F
from poolgpu.nn._base import Pool


class _Unpool(Pool):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: list[int] | None = None
    ) -> Tensor:
        return self._function(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class MaxUnpool1d(_Unpool, torch.nn.MaxUnpool1d, function=F.max_unpool1d): ...


class MaxUnpool2d(_Unpool, torch.nn.MaxUnpool2d, function=F.max_unpool2d): ...


class MaxUnpool3d(_Unpool, torch.nn.MaxUnpool3d, function=F.max_unpool3d): ...
