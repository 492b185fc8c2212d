"""Calls that reach every kernel, with each reducer. `tools/triton_chips.py` compiles them.

Each is run forward and backward with its launches recorded, so its size costs nothing.
"""

import torch

import poolgpu
import poolgpu.functional as P
from poolgpu._engines.triton.launch import recording


def launches_of(pool, shape, dtype, layout):
    """`layout` is "contiguous", "channels_last", or that from an "unaligned" address."""
    order = [0, *range(2, len(shape)), 1] if layout != "contiguous" else range(len(shape))
    cells = torch.empty(1 + torch.Size(shape).numel(), dtype=dtype)
    cells = cells[1:] if layout == "unaligned" else cells[:-1]
    x = cells.view([shape[dim] for dim in order]).movedim(list(range(len(shape))), list(order))
    with poolgpu.backend("triton"), recording() as launches:
        pool(x)
        y = pool(x.requires_grad_())
        y = y[0] if isinstance(y, tuple) else y
        if y.requires_grad:
            y.backward(torch.empty_like(y))
    return launches


def disk(diameter):
    steps = torch.arange(diameter) - diameter // 2
    return steps[:, None] ** 2 + steps**2 <= (diameter // 2) ** 2


def tangent_of(pool):
    """Its backward takes a second derivative."""
    return lambda x: torch.func.jvp(pool, (x,), (x,))[1]


def kept(x):
    return torch.ones(x.shape[0], 1, *x.shape[2:], dtype=torch.bool)


def boxes(x):
    return torch.zeros(50 * len(x), 2 * x.dim() - 3)


def segments(x, reduce, is_sorted):
    index = torch.arange(x.shape[2]) % 40
    places = {"lengths": index.bincount()} if is_sorted else {"index": index}
    return P.segment_pool(x, reduce, dim=2, **places)


def items(x, reduce):
    values = x[0].T
    offsets = torch.arange(0, len(values), 5)
    return P.segment_pool(torch.nested.nested_tensor_from_jagged(values, offsets), reduce)


def onnx_max(x, samples):
    corners, images = boxes(x)[:, 1:], boxes(x)[:, 0].int()
    return poolgpu.onnx.roi_align(x, corners, images, mode="max", sampling_ratio=samples)


FEATURES, SCANS = (2, 256, 24, 40), (1, 256, 6, 8, 10)
IMAGES, ROWS, VOLUMES = (2, 16, 64, 72), (2, 16, 9000), (2, 16, 12, 20, 24)

SAMPLES = {
    "max 3/2": (IMAGES, lambda x: P.max_pool2d(x, 3, 2, 1, return_indices=True)),
    "masked min 7": (IMAGES, lambda x: P.min_pool2d(x, 7, 1, 3, mask=kept(x), fill_value=0)),
    "max 3x3x3": (VOLUMES, lambda x: P.max_pool3d(x, 3, 1, 1)),
    "max 13": (IMAGES, lambda x: P.max_pool2d(x, 13, 1, 6, padding_mode="reflect")),
    "max 1921": (ROWS, lambda x: P.max_pool1d(x, 1921, 1, 960)),
    "max over a disk": (IMAGES, lambda x: P.max_pool(x, None, 1, "same", footprint=disk(31))),
    "global max": (IMAGES, P.global_max_pool),
    "adaptive max": (IMAGES, lambda x: P.adaptive_max_pool2d(x, 7)),
    "average 3": (IMAGES, lambda x: P.avg_pool2d(x, 3, 1, 1, count_include_pad=False)),
    "masked average 31": (IMAGES, lambda x: P.avg_pool2d(x, 31, 1, 15, mask=kept(x))),
    "average 7x7x7": (VOLUMES, lambda x: P.avg_pool3d(x, 7, 1, 3)),
    "average over a disk": (IMAGES, lambda x: P.avg_pool(x, None, 2, "same", footprint=disk(15))),
    "global average": ((1, 16, 512, 512), P.global_avg_pool),
    "adaptive average": (IMAGES, lambda x: P.adaptive_avg_pool2d(x, 6)),
    "masked variance 3": (IMAGES, lambda x: P.var_pool(x, (3, 3), 1, 1, mask=kept(x))),
    "deviation 31": (IMAGES, lambda x: P.std_pool(x, (31, 31), 1, 15)),
    "logsumexp 31": (IMAGES, lambda x: P.logsumexp_pool(x, (31, 31), 1, 15)),
    "soft 2": (IMAGES, lambda x: P.soft_pool(x, (2, 2))),
    "tangent of a deviation": (IMAGES, tangent_of(lambda x: P.std_pool(x, (13, 3), 1))),
    "tangent of soft": (IMAGES, tangent_of(lambda x: P.soft_pool(x, (3, 3), 2))),
    "l2 3/2": (IMAGES, lambda x: P.lp_pool(x, 2, (3, 3), 2, 1)),
    "l2.5 13": (IMAGES, lambda x: P.lp_pool2d(x, 2.5, 13, 1)),
    "masked gem": (IMAGES, lambda x: P.gem_pool(x, 3, mask=kept(x))),
    "learnt gem": (IMAGES, lambda x: P.gem_pool(x, torch.tensor([3.0], requires_grad=True))),
    "median 5": (IMAGES, lambda x: P.median_pool2d(x, 5, 1, 2)),
    "median 7": (IMAGES, lambda x: P.median_pool2d(x, 7, 1, 3)),
    "masked quartile 3": (IMAGES, lambda x: P.quantile_pool(x, 0.25, (3, 3), 1, 1, mask=kept(x))),
    "median 5x5x5": (VOLUMES, lambda x: P.median_pool3d(x, 5, 1, 2)),
    "median over a disk": (IMAGES, lambda x: P.median_pool(x, None, 1, "same", footprint=disk(15))),
    "masked quantile 1001": (ROWS, lambda x: P.quantile_pool(x, 0.9, 1001, 1, 500, mask=kept(x))),
    "global quantile": (IMAGES, lambda x: P.quantile_pool(x, 0.9)),
    "blur": (IMAGES, P.blur_pool),
    "long blur": (IMAGES, lambda x: P.blur_pool(x, 63, 1)),
    "roi_align": (FEATURES, lambda x: P.roi_align(x, boxes(x), 7)),
    "roi_align, many samples and bins": (FEATURES, lambda x: P.roi_align(x, boxes(x), 28, 1, 9)),
    "roi_align, few channels": ((2, 3, 64, 72), lambda x: P.roi_align(x, boxes(x), 7, 1, 2, True)),
    "roi_pool": (FEATURES, lambda x: P.roi_pool(x, boxes(x), 7)),
    "roi_pool, many bins": (FEATURES, lambda x: P.roi_pool(x, boxes(x), 28)),
    "roi_align in 1d": ((2, 256, 900), lambda x: P.roi_align(x, boxes(x), 7)),
    "roi_pool in 1d": (ROWS, lambda x: P.roi_pool(x, boxes(x), 7)),
    "roi_align in 3d": (SCANS, lambda x: P.roi_align(x, boxes(x), 7, 1, 2)),
    "roi_align in 3d, many of both": (SCANS, lambda x: P.roi_align(x, boxes(x), 17, 1, 9)),
    "roi_pool in 3d, many bins": (SCANS, lambda x: P.roi_pool(x, boxes(x), 17)),
    "roi_pool in 3d": (SCANS, lambda x: P.roi_pool(x, boxes(x), 7)),
    "ONNX's max of samples": (IMAGES, lambda x: onnx_max(x, 2)),
    "ONNX's max of many samples": (IMAGES, lambda x: onnx_max(x, 9)),
    "mean by index": (ROWS, lambda x: segments(x, "mean", False)),
    "max by lengths": (ROWS, lambda x: segments(x, "max", True)),
    "min by index, few channels": ((2, 2, 9000), lambda x: segments(x, "min", False)),
    "mean of items": (ROWS, lambda x: items(x, "mean")),
    "std by index": (ROWS, lambda x: segments(x, "std", False)),
    "soft by lengths": (ROWS, lambda x: segments(x, "soft", True)),
    "mean of integers": (ROWS, lambda x: segments(x.long(), "mean", True)),
    "max of integers": (ROWS, lambda x: segments(x.to(torch.uint8), "max", False)),
}
"""The shape of each call's input, and the call."""
