"""Which of torch's kernels keep our rules, on which device and from which release of torch.

Everywhere else, and on any device that is not named here, our own tensor ops run. They use only
elementwise ops, reductions, sorts, gathers, and scatters in which the order of writes does not
matter.

The rows for "cuda", which is also what ROCm's devices are called, come from torch's source. "mps"
has none, for these reasons:

- its max loses NaN, and the backward of that ignores the indices, or aborts on channels_last;
- its average lets a large cell's rounding error reach other windows;
- its adaptive kernels are wrong unless the sizes divide, and missing in 3d;
- its greatest or least of some dozens of int64 cells may be 0, and it cannot add up 2**32 cells;
- each op that adds at an index does so atomically, in no fixed order.
"""

import functools
from typing import Any

import torch

_ANY = "2.11"
TRUSTED: dict[str, dict[str, str]] = {
    # Forward, at any rank, sliding or adaptive.
    "max_pool": {"cpu": _ANY, "cuda": _ANY},
    "avg_pool": {"cpu": _ANY, "cuda": _ANY},
    # CUDA's gives a window of -inf too low an index. So does a CPU's in 3d.
    "max_pool2d, channels_last indices": {"cpu": _ANY},
    # Only a CPU has a kernel for rows that makes no indices, and a max of rows by a sparse
    # product. That one, like `scatter_reduce`, needs its results checked on the host.
    "max_pool1d": {"cpu": _ANY},
    "unordered amax": {"cpu": _ANY},
    # These add half types in float32. A CPU's do not, or copy the input to do so.
    "avg_pool3d, half types": {"cuda": _ANY},
    "mean, half types": {"cuda": _ANY},
    "sum, huge": {"cpu": _ANY, "cuda": _ANY},
    "amax, int64": {"cpu": _ANY, "cuda": _ANY},
    "max_pool2d_backward": {"cuda": _ANY},
    "avg_pool2d_backward": {"cpu": _ANY, "cuda": _ANY},
    # Until about 2.13, CUDA's kernel forgets the padding and sends gradients to the wrong cells.
    "avg_pool2d_backward, padded channels_last": {"cpu": _ANY, "cuda": "2.15"},
    # These add floats in a fixed order only on the devices named.
    "avg_pool_backward, 3d or adaptive": {"cpu": _ANY},
    "embedding_bag": {"cpu": _ANY, "cuda": _ANY},
    "segment_reduce": {"cpu": _ANY},
    "scatter_add": {"cpu": _ANY},
    "index_put, accumulating": {"cuda": _ANY},
    # Only a CPU writes the values of a row in turn, so that the last writer of a cell wins.
    "scatter, in order": {"cpu": _ANY},
    # Order does not matter to this one, but not every device has it for integers.
    "scatter_reduce, integers": {"cpu": _ANY, "cuda": _ANY},
}
WITH_FLOAT64 = {"cpu", "cuda", "meta"}


@functools.cache
def trusts(kernel: str, device: torch.device) -> bool:
    first = TRUSTED[kernel].get(device.type)
    return first is not None and torch.__version__ >= first


def sent(table: Any, device: torch.device) -> torch.Tensor:
    """An array of the host's on `device`. From pinned memory, CUDA copies it without a wait, and a
    CUDA graph can hold the copy.
    """
    tensor = torch.as_tensor(table, device="cpu")
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def is_captured(x: torch.Tensor) -> bool:
    """Whether ops on `x` now go into a CUDA graph, so that the host cannot read its values."""
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def has_float64(device: torch.device) -> bool:
    if device.type == "xpu":
        return torch.xpu.get_device_properties(device).has_fp64
    return device.type in WITH_FLOAT64
