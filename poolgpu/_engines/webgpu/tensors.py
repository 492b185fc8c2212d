"""How tensors lie in the arrays that shaders read and write."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.webgpu.device import host
from poolgpu._ops.tensors import result_strides
from poolgpu.shaders._problem import FORMATS, Array, Format, Problem

Tensors = Mapping[str, Tensor]
"""A problem's operands, each under the name of its buffer."""

DTYPES: dict[str, torch.dtype] = {
    **{name: getattr(torch, name) for name in FORMATS if hasattr(torch, name)},
    # The host only stores partial results, so any dtype of their width holds them.
    **{"carry32": torch.int32, "carry64": torch.int64, "carry128": torch.complex128},
}


def format_of(dtype: torch.dtype) -> Format:
    if dtype is torch.complex128:
        return FORMATS["carry128"]
    return FORMATS[str(dtype).removeprefix("torch.")]


def halves_of(name: str, carry: Format) -> dict[str, Format]:
    """The operands that hold partial results on the host: two, if no dtype is wide enough."""
    if carry.bits <= 128:
        return {name: carry}
    return dict.fromkeys((name, f"{name}_high"), FORMATS["carry128"])


class Order(NamedTuple):
    """The memory format of a tensor whose last `rank` dimensions are pooled."""

    rank: int
    channels_last: bool = False

    def physical(self, tensor: Tensor) -> Tensor:
        """A view whose dimensions are in the order of this format, outermost first."""
        return tensor.movedim(-self.rank - 1, -1) if self.channels_last else tensor


FLAT = Order(0)


class Lowered(NamedTuple):
    """A problem, with the shape and the memory order of the tensors that it gives."""

    problem: Problem
    shape: tuple[int, ...]
    order: Order


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: tuple[int, ...], order: Order) -> tuple[int, ...]:
    return tuple(result_strides(shape, *order))


def new_results(lowered: Lowered, device: str = "cpu") -> list[Tensor]:
    """A dense tensor without values for each of the problem's targets."""
    problem, shape, order = lowered
    strides = dense_strides(shape, order)
    return [host.empty(shape, strides, DTYPES[t.format.name], device) for t in problem.targets]


def on_device_of(like: Tensor, results: list[Tensor]) -> list[Tensor]:
    return results if like.is_cpu else [result.to(like.device) for result in results]


class Layout(NamedTuple):
    """Where a tensor's cells lie in an array, whose rows may end in gaps."""

    dtype: torch.dtype
    strides: tuple[int, ...]
    has_gaps: bool

    def copier(self, tensor: Tensor, is_upload: bool) -> host.Copier:
        """What copies `tensor` into such an array, or else the array into `tensor`."""
        is_alike = self == (tensor.dtype, tensor.stride(), False)
        is_small = tensor.nbytes <= host.MEMMOVE_BYTES
        if is_alike and is_small and tensor.is_cpu and tensor.data_ptr() and not tensor.is_neg():
            return tensor

        def copy(memory: Tensor) -> Tensor:
            cells = memory.view(self.dtype).as_strided(tensor.shape, self.strides)
            return cells.copy_(tensor) if is_upload else tensor.copy_(cells)

        return copy


@functools.lru_cache(maxsize=1024)
def layout(shape: tuple[int, ...], order: Order, array: Array) -> Layout:
    dense = dense_strides(shape, order)
    strides = tuple(s if s < array.width else s // array.width * array.pitch for s in dense)
    return Layout(DTYPES[array.format.name], strides, array.pitch != array.width)
