"""The memory format that torch or torchvision gives to the result of each pooling call.

A result is either contiguous or has its channels innermost. The tests hold the rules for the CPU
to torch itself. Those for other devices are read from torch's source.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from poolgpu._checks.operands import is_channels_last
from poolgpu._dispatch.autograd import differentiated
from poolgpu._ops.tensors import result_strides
from poolgpu._platform.originals import TORCH_FUNCTIONS
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import is_tracing
from poolgpu._publish.functions import rank_in

_SAME_RULE = (
    *("avg_pool1d", "avg_pool2d", "max_pool2d"),
    *("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"),
)
"""The kernels that choose the format as poolgpu does."""
_ANYWHERE = (*_SAME_RULE, "max_pool1d", "max_pool3d")
_KEEP_CHANNELS_LAST = {
    "cpu": (*_ANYWHERE, "max_unpool2d"),
    "cuda": _ANYWHERE,
    "mps": (*_ANYWHERE, "max_unpool2d", "max_unpool3d", "avg_pool3d"),
    "xpu": (*_ANYWHERE, "max_unpool2d", "max_unpool3d"),
}
"""The kernels that keep channels_last on each device. Any other device counts as a CPU."""
_LP_USES_MAX = "max_pool1d" in TORCH_FUNCTIONS["lp_pool1d"].__code__.co_names
"""Whether torch pools an infinite power by max. torch 2.11 does not."""


def formatter(name: str) -> Callable[[Tensor, Any, tuple, dict], Any]:
    """A function that gives poolgpu's results of a call of `name` the format of torch's.

    It takes the call's input, its results and its arguments.
    """
    rank, kernel = rank_in(name) or 2, name.removesuffix("_with_indices")
    has_same_rule = kernel in _SAME_RULE

    def wants_channels_last(x: Tensor, y: Tensor, has_indices: bool, p: Any) -> bool:
        device = "cpu" if x.is_cpu or x.device.type not in _KEEP_CHANNELS_LAST else x.device.type
        has_winners, outs = rank == 1 and (has_indices or _trains(x)), _sizes(y)
        if kernel == "adaptive_avg_pool3d" and outs[-3:] == [1, 1, 1]:
            return is_channels_last(x, _sizes(x), 3)  # torch takes a mean, and restrides it.
        if kernel == "max_unpool1d":
            return _sizes(x)[-2] == 1 and _keeps(
                "max_unpool2d", x.unsqueeze(-1), 2, device, has_winners
            )
        if not kernel.startswith("lp_"):
            return _keeps(kernel, x, rank, device, has_winners)
        # torch pools between elementwise ops, which make contiguous whatever can count as that.
        power = p if isinstance(p, float) and _LP_USES_MAX else 1.0
        fits_both_formats = outs[-rank - 1] == 1 or outs[-rank:] == [1] * rank
        if x.is_contiguous() or (fits_both_formats and power != math.inf):
            return False
        pooling = "max" if abs(power) == math.inf else "avg"
        return _keeps(f"{pooling}_pool{rank}d", _after_elementwise(x), rank, device, has_winners)

    def needs_no_work(x: Tensor, results: Any) -> bool:
        """A quick test for the usual calls."""
        if x.is_contiguous() and x.stride(-rank - 1) > 1:
            return True
        is_alike = has_same_rule or (kernel == "lp_pool2d" and not results.is_contiguous())
        return is_alike and is_channels_last(x, x.shape, rank)

    def formatted(x: Tensor, results: Any, args: tuple, kwargs: dict) -> Any:
        if x.is_quantized or not isinstance(results, (Tensor, tuple)):
            return results
        if not exporting() and needs_no_work(x, results):  # The ops of an export keep no format.
            return results
        if isinstance(results, tuple):
            last = wants_channels_last(x, results[0], True, None)
            return _laid_out(results[0], rank, last), _laid_out(results[1], rank, last)
        p = args[1] if len(args) > 1 else kwargs.get("norm_type")
        return _laid_out(results, rank, wants_channels_last(x, results, False, p))

    return formatted


def in_torchs_format(y: Tensor, x: Tensor, rank: int) -> Tensor:
    """The same for a sliding average or norm `y` of `x`, in a form that TorchScript compiles."""
    if rank < 3 and x.dim() == rank + 2:
        images = x.unsqueeze(2) if rank == 1 else x
        if torch.ops.aten.is_strides_like_format(images, torch.channels_last):
            return y.movedim(1, -1).contiguous().movedim(-1, 1)
    return y.contiguous()


def _is_recording() -> bool:
    return is_compiling() or is_tracing()


def _sizes(x: Tensor) -> list[int]:
    """The shape as numbers. `torch.jit.trace` gives each size as a tensor."""
    return [operator.index(size) for size in x.shape] if is_tracing() else list(x.shape)


def _trains(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled() if is_compiling() else differentiated(x)


def _after_elementwise(x: Tensor) -> Tensor:
    """A tensor with the strides that an elementwise op gives to `x`, which is not contiguous."""
    if _is_recording():
        return x
    if x.dim() == 4:
        strides = _strides(x.shape, 2, True)
        if x.stride() == strides:
            return x
        if x.movedim(1, -1).is_contiguous():
            return torch.empty_strided(x.shape, strides, device="meta")
    return torch.empty_like(x, device="meta")


def _keeps(kernel: str, x: Tensor, rank: int, device: str, finds_indices: bool) -> bool:
    """Whether torch's `kernel` puts the channels of its result innermost."""
    if kernel not in _KEEP_CHANNELS_LAST[device]:
        return False
    if kernel == "max_pool1d" and device == "cpu" and not finds_indices:
        return False  # That call has a kernel of its own.
    if kernel == "max_pool3d" and x.dim() == 4 and device != "mps":
        return not x.is_contiguous() and x.movedim(0, -1).is_contiguous()
    return is_channels_last(x, _sizes(x), rank)


@functools.lru_cache(maxsize=512)
def _strides(shape: Sequence[int], rank: int, channels_last: bool) -> tuple[int, ...]:
    return tuple(result_strides(shape, rank, channels_last))


def _laid_out(y: Tensor, rank: int, channels_last: bool) -> Tensor:
    """`y`, or a copy of it, in that format."""
    if type(y) is Tensor and not _is_recording():
        # Even the stride of an axis of one cell counts, since the next op picks its format by it.
        strides = _strides(y.shape, rank, channels_last)
        return y if y.stride() == strides else y.new_empty_strided(y.shape, strides).copy_(y)
    # Every recorder and tensor subclass takes these ops.
    if not channels_last:
        return y.contiguous()
    if y.stride(-rank - 1) == 1:
        return y
    return y.movedim(-rank - 1, -1).contiguous().movedim(-1, -rank - 1)
