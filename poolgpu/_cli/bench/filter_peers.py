"""OpenCV and scipy.ndimage as peers. They are optional, so nothing is imported until needed.

Their filters keep the image's size, so a call with less padding takes a view of the middle.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu._cli.bench.calls import Filter
from poolgpu._cli.bench.check import Step
from poolgpu._cli.bench.ways import Ways, imported

_Apply = Callable[[np.ndarray, np.ndarray], None]
"""Filters a stack of images into another."""


def opencv(window: Filter, x: Tensor) -> Ways:
    return _ways(_opencv, window, x)


def scipy(window: Filter, x: Tensor) -> Ways:
    return _ways(_scipy, window, x)


def _ways(library: Callable[[Filter], _Apply], window: Filter, x: Tensor) -> Ways:
    """Many filters use one thread, but all release the GIL, so threads can share the images."""
    images = x.flatten(0, -window.rank - 1)

    def prepare(shares: int) -> Step:
        step = _step(library(window), window, images, shares)
        return lambda: [step().unflatten(0, x.shape[: -window.rank])]

    ways: Ways = {"called from one thread": partial(prepare, 1)}
    if (shares := min(torch.get_num_threads(), len(images))) > 1:
        ways[f"images shared among {shares} threads"] = partial(prepare, shares)
    return ways


def _step(apply: _Apply, window: Filter, images: Tensor, shares: int) -> Callable[[], Tensor]:
    source = (images.view(torch.uint8) if images.dtype == torch.bool else images).numpy()
    margin = window.kernel // 2 - window.padding
    middle = (slice(None), *(slice(margin, side - margin) for side in source.shape[1:]))
    real_share = None
    if not window.count_include_pad:
        real_share = np.empty_like(source[:1])
        apply(np.ones_like(real_share), real_share)

    def fill(part: np.ndarray, out: np.ndarray) -> None:
        apply(part, out)
        if real_share is not None:
            out /= real_share

    def step() -> Tensor:
        result = np.empty_like(source)
        if shares == 1:
            fill(source, result)
        else:
            parts = (np.array_split(array, shares) for array in (source, result))
            list(_threads(shares).map(fill, *parts))
        return torch.from_numpy(result[middle])

    return step


@functools.cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def _opencv(window: Filter) -> _Apply:
    cv2 = imported("cv2", "opencv-python-headless")
    cv2.setNumThreads(torch.get_num_threads())
    width, height = window.kernel, window.kernel if window.rank == 2 else 1
    box = np.ones((height, width), np.uint8)
    # By default, `dilate` and `erode` ignore cells outside the image.
    function = {
        "max": partial(cv2.dilate, kernel=box),
        "min": partial(cv2.erode, kernel=box),
        "avg": partial(cv2.blur, ksize=(width, height), borderType=cv2.BORDER_CONSTANT),
        "median": partial(cv2.medianBlur, ksize=width),
    }[window.op]

    def apply(images: np.ndarray, out: np.ndarray) -> None:
        if window.rank == 1:  # The signals are the rows of one image.
            images, out = images[None], out[None]
        for image, result in zip(images, out, strict=True):
            function(image, dst=result)

    return apply


def _scipy(window: Filter) -> _Apply:
    ndimage = imported("scipy.ndimage")
    # A repeated edge changes neither a max nor a min.
    function: Any = {
        "max": partial(ndimage.maximum_filter, mode="nearest"),
        "min": partial(ndimage.minimum_filter, mode="nearest"),
        "avg": partial(ndimage.uniform_filter, mode="constant"),
        "median": ndimage.median_filter,
    }[window.op]
    size = (1, *[window.kernel] * window.rank)
    return lambda images, out: function(images, size, output=out)
