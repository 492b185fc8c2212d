"""torch's own pooling ops at any rank, for export and TorchScript.

TorchScript compiles these functions, so they keep to its subset of Python. They call aten, since
`override` replaces what `torch.nn.functional` holds. An input has one or two plane dimensions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Axis

Geometry = tuple[list[int], list[int], list[int]]
"""The kernel, the stride and the padding, each with a value for every axis."""


def geometry(axes: Sequence[Axis]) -> Geometry:
    return [a.kernel for a in axes], [a.stride for a in axes], [a.begin for a in axes]


def maximum(x: Tensor, rank: int, sizes: Geometry, dilation: list[int], ceil: bool) -> Tensor:
    if rank == 1:
        kernel, stride, padding = _as_row(sizes)
        row = x.unsqueeze(-2)
        return torch.max_pool2d(row, kernel, stride, padding, [1, dilation[0]], ceil).squeeze(-2)
    if rank == 2:
        return torch.max_pool2d(x, sizes[0], sizes[1], sizes[2], dilation, ceil)
    return torch.max_pool3d(x, sizes[0], sizes[1], sizes[2], dilation, ceil)


def maximum_with_indices(
    x: Tensor, rank: int, sizes: Geometry, dilation: list[int], ceil: bool
) -> tuple[Tensor, Tensor]:
    if rank == 1:
        kernel, stride, padding = _as_row(sizes)
        values, indices = torch.ops.aten.max_pool2d_with_indices(
            x.unsqueeze(-2), kernel, stride, padding, [1, dilation[0]], ceil
        )
        return values.squeeze(-2), indices.squeeze(-2)
    kernel, stride, padding = sizes
    if rank == 2:
        return torch.ops.aten.max_pool2d_with_indices(x, kernel, stride, padding, dilation, ceil)
    return torch.ops.aten.max_pool3d_with_indices(x, kernel, stride, padding, dilation, ceil)


def average(x: Tensor, rank: int, sizes: Geometry, ceil: bool, counts_padding: bool) -> Tensor:
    kernel, stride, padding = sizes
    if rank == 1:
        return torch.avg_pool1d(x, kernel, stride, padding, ceil, counts_padding)
    if rank == 2:
        return torch.ops.aten.avg_pool2d(x, kernel, stride, padding, ceil, counts_padding)
    return torch.ops.aten.avg_pool3d(x, kernel, stride, padding, ceil, counts_padding)


def adaptive_maximum(x: Tensor, outs: list[int]) -> tuple[Tensor, Tensor]:
    if len(outs) == 1:
        values, indices = torch.ops.aten.adaptive_max_pool2d(x.unsqueeze(-2), [1, outs[0]])
        return values.squeeze(-2), indices.squeeze(-2)
    if len(outs) == 2:
        return torch.ops.aten.adaptive_max_pool2d(x, outs)
    return torch.ops.aten.adaptive_max_pool3d(x, outs)


def adaptive_average(x: Tensor, outs: list[int]) -> Tensor:
    if len(outs) == 1:
        return torch.ops.aten.adaptive_avg_pool2d(x.unsqueeze(-2), [1, outs[0]]).squeeze(-2)
    if len(outs) == 2:
        return torch.ops.aten.adaptive_avg_pool2d(x, outs)
    return torch.ops.aten.adaptive_avg_pool3d(x, outs)


def before_root(sums: Tensor) -> Tensor:
    """`sums` unchanged, but so that a root of them has a gradient of 0 where they are 0."""
    return sums.sign() * sums.abs().relu()


def _as_row(sizes: Geometry) -> Geometry:
    """1d windows as 2d ones, since `max_pool1d` fixes a dynamic length."""
    return [1, sizes[0][0]], [1, sizes[1][0]], [0, sizes[2][0]]
