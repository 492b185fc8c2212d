# mypy: disable-error-code="valid-type, attr-defined, arg-type, type-arg, misc"
"""What TorchScript compiles in place of a public function, so that its result needs no poolgpu.

Such a stand-in is called a twin. It takes its function's arguments, less the options beyond torch.
TorchScript parses the annotations as text, so they cannot be shortened with an alias.

A twin runs only as TorchScript, where `BroadcastingList1` turns an int or a tuple into a list. Each
such list defaults to None. With an int as its default, a call with an unknown keyword would fail on
an assertion inside torch, and not with a clear error.
"""

from collections.abc import Callable
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._torch.aten import Geometry, average, before_root, maximum, maximum_with_indices
from poolgpu._torch_private import (
    CAN_SCRIPT,
    BroadcastingList1,
    boolean_dispatch,
    boolean_dispatched,
    register_builtin,
)

# ruff: noqa: UP045 (TorchScript reads a broadcasting list only inside `Optional`)

Twin = Callable[..., Any]

# torch's own pooling functions, saved at import, since `override` may replace them later.
TORCH_FUNCTIONS: dict[str, Twin] = {
    name: function for name, function in vars(F).items() if "pool" in name and name[0] != "_"
}


def _either(first: list[int] | None, second: list[int] | None) -> list[int] | None:
    if first is not None and second is not None:
        raise RuntimeError("two spellings of one argument were given; give only one")
    return first if first is not None else second


def _sizes(
    kernel: list[int] | None, stride: list[int] | None, padding: list[int] | None, rank: int
) -> Geometry:
    if kernel is None:
        raise RuntimeError("give one of kernelSize, kernelSizes, kernel_size")
    steps = kernel if stride is None or len(stride) == 0 else stride
    sizes = [kernel, steps, [0] if padding is None else padding]
    full = [size * rank if len(size) == 1 else size for size in sizes]
    return full[0], full[1], full[2]


def _dilation(dilation: list[int] | None, rank: int) -> list[int]:
    given = [1] if dilation is None else dilation
    return given * rank if len(given) == 1 else given


def _twins_of_rank(rank: int) -> dict[str, Twin]:
    """TorchScript cannot close over an int, so each twin takes `rank` as a last default."""
    max_unpool = TORCH_FUNCTIONS[f"max_unpool{rank}d"]

    def max_values(
        input: Tensor,
        kernel_size: BroadcastingList1[int],
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        dilation: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        return_indices: bool = False,
        rank: int = rank,
    ) -> Tensor:
        sizes = _sizes(kernel_size, stride, padding, rank)
        return maximum(input, rank, sizes, _dilation(dilation, rank), ceil_mode)

    def max_pair(
        input: Tensor,
        kernel_size: BroadcastingList1[int],
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        dilation: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        return_indices: bool = False,
        rank: int = rank,
    ) -> tuple[Tensor, Tensor]:
        sizes = _sizes(kernel_size, stride, padding, rank)
        return maximum_with_indices(input, rank, sizes, _dilation(dilation, rank), ceil_mode)

    def avgpool(
        input: Tensor,
        kernelSize: Optional[BroadcastingList1[int]] = None,
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        kernelSizes: Optional[BroadcastingList1[int]] = None,
        strides: Optional[BroadcastingList1[int]] = None,
        paddings: Optional[BroadcastingList1[int]] = None,
        kernel_size: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        rank: int = rank,
    ) -> Tensor:
        kernel = _either(_either(kernelSize, kernel_size), kernelSizes)
        k, s, p = _sizes(kernel, _either(stride, strides), _either(padding, paddings), rank)
        return average(input, rank, (k, s, p), ceil_mode, count_include_pad, divisor_override)

    def maxpool(
        input: Tensor,
        kernelSize: Optional[BroadcastingList1[int]] = None,
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        kernelSizes: Optional[BroadcastingList1[int]] = None,
        strides: Optional[BroadcastingList1[int]] = None,
        paddings: Optional[BroadcastingList1[int]] = None,
        kernel_size: Optional[BroadcastingList1[int]] = None,
        dilation: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        rank: int = rank,
    ) -> Tensor:
        kernel = _either(_either(kernelSize, kernel_size), kernelSizes)
        k, s, p = _sizes(kernel, _either(stride, strides), _either(padding, paddings), rank)
        return max_values(input, k, s, p, dilation, ceil_mode)

    def maxpooli(
        input: Tensor,
        kernelSize: Optional[BroadcastingList1[int]] = None,
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        kernelSizes: Optional[BroadcastingList1[int]] = None,
        strides: Optional[BroadcastingList1[int]] = None,
        paddings: Optional[BroadcastingList1[int]] = None,
        kernel_size: Optional[BroadcastingList1[int]] = None,
        dilation: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        rank: int = rank,
    ) -> tuple[Tensor, Tensor]:
        kernel = _either(_either(kernelSize, kernel_size), kernelSizes)
        k, s, p = _sizes(kernel, _either(stride, strides), _either(padding, paddings), rank)
        values, indices = max_pair(input, k, s, p, dilation, ceil_mode)
        return values, indices.int()

    def lppool(
        input: Tensor,
        p: int | float,
        kernelSize: Optional[BroadcastingList1[int]] = None,
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        kernelSizes: Optional[BroadcastingList1[int]] = None,
        strides: Optional[BroadcastingList1[int]] = None,
        paddings: Optional[BroadcastingList1[int]] = None,
        kernel_size: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        rank: int = rank,
    ) -> Tensor:
        kernel = _either(_either(kernelSize, kernel_size), kernelSizes)
        k, s, pads = _sizes(kernel, _either(stride, strides), _either(padding, paddings), rank)
        power = float(p) if isinstance(p, int) else p
        if power == float("inf") or power == -float("inf"):
            sign = 1.0 if power > 0 else -1.0
            return maximum(input.abs() * sign, rank, (k, s, pads), [1] * rank, ceil_mode) * sign
        cells = 1
        for size in k:
            cells *= size
        mean = average(input.pow(power), rank, (k, s, pads), ceil_mode, True, None)
        return before_root(mean * cells).pow(1.0 / power)

    def maxunpool(
        input: Tensor,
        indices: Tensor,
        kernelSize: Optional[BroadcastingList1[int]] = None,
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        kernelSizes: Optional[BroadcastingList1[int]] = None,
        strides: Optional[BroadcastingList1[int]] = None,
        paddings: Optional[BroadcastingList1[int]] = None,
        outputSize: list[int] | None = None,
        kernel_size: Optional[BroadcastingList1[int]] = None,
        rank: int = rank,
    ) -> Tensor:
        kernel = _either(_either(kernelSize, kernel_size), kernelSizes)
        k, s, p = _sizes(kernel, _either(stride, strides), _either(padding, paddings), rank)
        size = None if outputSize is None else outputSize[-rank:]
        return max_unpool(input, indices.long(), k, s, p, size)

    def sum_pool(
        input: Tensor,
        kernel_size: BroadcastingList1[int],
        stride: Optional[BroadcastingList1[int]] = None,
        padding: Optional[BroadcastingList1[int]] = None,
        ceil_mode: bool = False,
        rank: int = rank,
    ) -> Tensor:
        return average(input, rank, _sizes(kernel_size, stride, padding, rank), ceil_mode, True, 1)

    return {
        f"max_pool{rank}d": boolean_dispatch(
            "return_indices", 6, False, max_pair, max_values, None, None
        ),
        f"max_pool{rank}d_with_indices": max_pair,
        f"avgpool{rank}d": avgpool,
        f"maxpool{rank}d": maxpool,
        f"maxpool{rank}di": maxpooli,
        f"lppool{rank}d": lppool,
        f"maxunpool{rank}d": maxunpool,
        f"sum_pool{rank}d": sum_pool,
    }


def _dims(x: Tensor, dim: list[int] | None) -> list[int]:
    dims = list(range(2, x.dim())) if dim is None else [each % x.dim() for each in dim]
    if len(dims) == 0:
        raise RuntimeError("global pooling needs at least one axis to pool")
    return sorted(dims)


def _global_avg(
    input: Tensor, dim: Optional[BroadcastingList1[int]] = None, keepdim: bool = True
) -> Tensor:
    return input.mean(_dims(input, dim), keepdim)


def _global_max(
    input: Tensor, dim: Optional[BroadcastingList1[int]] = None, keepdim: bool = True
) -> Tensor:
    # Last axis first, so that the first of equal cells gets the gradient, which `amax` would share.
    for each in _dims(input, dim)[::-1]:
        input = input.max(each, keepdim)[0]
    return input


def _global_lp(
    input: Tensor,
    p: int | float = 2,
    dim: Optional[BroadcastingList1[int]] = None,
    keepdim: bool = True,
) -> Tensor:
    power = float(p) if isinstance(p, int) else p
    return torch.linalg.vector_norm(input, power, _dims(input, dim), keepdim)


TWINS: dict[str, Twin] = {
    **TORCH_FUNCTIONS,
    **_twins_of_rank(1),
    **_twins_of_rank(2),
    **_twins_of_rank(3),
    "global_avg_pool": _global_avg,
    "global_max_pool": _global_max,
    "global_lp_pool": _global_lp,
}


def unscriptable(what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} cannot be scripted: a scripted model runs without poolgpu, and torch has no op "
        "for this call. Use torch.compile instead"
    )


def make_scriptable(function: Any) -> None:
    """Have TorchScript compile the twin wherever it meets `function`, or say that it has none."""
    has_twins = CAN_SCRIPT and function.__module__ == "poolgpu.functional"
    twin = TWINS.get(function.__name__) if has_twins else None

    def prepare() -> Twin:
        if not CAN_SCRIPT:
            raise NotImplementedError(f"poolgpu has no TorchScript on torch {torch.__version__}")
        if twin is None:
            raise unscriptable(f"{function.__module__}.{function.__name__}")
        return twin

    if twin is not None and not hasattr(twin, "__code__"):
        register_builtin(function, f"aten::{twin.__name__}")
    elif twin is not None and twin in boolean_dispatched:
        # Its return type depends on `return_indices`, which TorchScript resolves by this table.
        boolean_dispatched[function] = boolean_dispatched[twin]
    else:
        function.__prepare_scriptable__ = prepare
