"""OpenCV, scipy.ndimage and pandas as peers. They are optional, and imported only when needed.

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

from poolgpu._cli.bench.optional import imported
from poolgpu._cli.bench.workloads.calls import Filter
from poolgpu._cli.bench.workloads.problem import Step, Ways

_Apply = Callable[[np.ndarray, np.ndarray], None]
"""Filters a stack of images into another."""


def peers(window: Filter, x: Tensor, mask: Tensor | None = None) -> dict[str, Ways]:
    """The libraries that have this filter. Only pandas can skip cells, which it gets as NaN."""
    if mask is not None:
        return {"pandas": _ways(_pandas, window, x.where(mask, torch.nan))}
    # OpenCV has no quantile, and its larger medians take only bytes.
    in_opencv = window.op in ("max", "min", "avg") or (window.op == "median" and window.kernel <= 5)
    found = {"OpenCV": _ways(_opencv, window, x)} if in_opencv and window.rank < 3 else {}
    return found | {"scipy": _ways(_scipy, window, x)}


def _ways(library: Callable[[Filter], _Apply], window: Filter, x: Tensor) -> Ways:
    """Many filters use one thread, but all release the GIL, so threads can share the images."""
    images = x.flatten(0, -window.rank - 1)

    def prepare(shares: int, strips: int = 1) -> Step:
        apply = library(window) if strips == 1 else _in_strips(library(window), window, strips)
        step = _step(apply, window, images, shares)
        return lambda: [step().unflatten(0, x.shape[: -window.rank])]

    ways: Ways = {"called from one thread": partial(prepare, 1)}
    if (shares := min(torch.get_num_threads(), len(images))) > 1:
        ways[f"images shared among {shares} threads"] = partial(prepare, shares)
    elif (strips := min(torch.get_num_threads(), images.shape[1])) > 1 and not window.is_separable:
        ways[f"strips shared among {strips} threads"] = partial(prepare, 1, strips)
    return ways


def _in_strips(apply: _Apply, window: Filter, count: int) -> _Apply:
    """Gives each thread a strip of the image, with the rows beside it that its windows reach."""
    reach = window.kernel - 1 if window.op == "rolling quantile" else window.kernel // 2

    def apply_in_strips(images: np.ndarray, out: np.ndarray) -> None:
        def fill(number: int) -> None:
            start, stop = (images.shape[1] * each // count for each in (number, number + 1))
            first = max(start - reach, 0)
            strip = images[:, first : stop + reach]
            apply(strip, result := np.empty_like(strip))
            out[:, start:stop] = result[:, start - first : stop - first]

        list(_threads(count).map(fill, range(count)))

    return apply_in_strips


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
    if window.footprint is not None:
        box *= window.footprint.numpy()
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
    # A repeated edge changes neither a max nor a min, over a box or over a disk.
    function: Any = {
        "max": partial(ndimage.maximum_filter, mode="nearest"),
        "min": partial(ndimage.minimum_filter, mode="nearest"),
        "avg": partial(ndimage.uniform_filter, mode="constant"),
        "median": ndimage.median_filter,
        "quantile": partial(ndimage.percentile_filter, percentile=100 * window.q),
    }[window.op]
    if window.footprint is not None:
        footprint = window.footprint.numpy()[None]
        return lambda images, out: function(images, footprint=footprint, output=out)
    size = (1, *[window.kernel] * window.rank)
    return lambda images, out: function(images, size=size, output=out)


def _pandas(window: Filter) -> _Apply:
    pandas = imported("pandas")

    def apply(series: np.ndarray, out: np.ndarray) -> None:
        rolling = pandas.DataFrame(series.T, copy=False).rolling(window.kernel, min_periods=1)
        out[:] = rolling.quantile(window.q).to_numpy().T

    return apply
