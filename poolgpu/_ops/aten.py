"""What the tensor-op engine needs to call torch's own pooling ops as torch does."""

from collections.abc import Sequence

from torch import Tensor

from poolgpu._ops.geometry.window import Axis

Geometry = tuple[list[int], list[int], list[int]]
"""The kernel, the stride and the padding, each with a value for every axis."""


def geometry(axes: Sequence[Axis]) -> Geometry:
    return [a.kernel for a in axes], [a.stride for a in axes], [a.begin for a in axes]


def before_root(sums: Tensor) -> Tensor:
    """`sums` unchanged, but so that a root of them has a gradient of 0 where they are 0."""
    return sums.sign() * sums.abs().relu()
