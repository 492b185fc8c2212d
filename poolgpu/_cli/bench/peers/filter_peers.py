"""OpenCV, scipy.ndimage and pandas as peers. They are optional, and imported only when needed.

Their filters keep the image's size, so a call with less padding takes a view of the middle.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from poolgpu._cli.bench.optional import imported
from poolgpu._cli.bench.workloads.calls import Call, Filter
from poolgpu._cli.bench.workloads.workload import Step, Ways

_Apply = Callable[[np.ndarray, np.ndarray], None]
"""Filters a stack of images into another."""
_Library = Callable[[Filter], _Apply]
_DTYPES = (torch.float32, torch.float64, torch.bool)
_SEPARABLE = ("max", "min", "avg")
_ROLLING = ("rolling quantile", "rolling std")


def _ways(
    library: _Library, has: Callable[[Filter], bool], call: Call, inputs: list[Tensor]
) -> Ways:
    """Many filters use one thread, but all release the GIL, so threads can share the work."""
    window, x = call.filter, inputs[0]
    if not (window and has(window) and x.is_contiguous() and x.dtype in _DTYPES):
        return {}
    if len(inputs) > 1:  # The cells that a mask drops become NaN, which pandas skips.
        x = x.where(inputs[1], torch.nan)
    images = (x.view(torch.uint8) if x.dtype == torch.bool else x).flatten(0, -window.rank - 1)
    source, margin = images.numpy(), window.kernel // 2 - window.padding
    middle = (slice(None), *(slice(margin, side - margin) for side in source.shape[1:]))

    def prepare(share: Callable[[_Apply], _Apply]) -> Step:
        apply = library(window)
        apply = share(apply if window.count_include_pad else _without_padding(apply, source[:1]))

        def step() -> list[Tensor]:
            apply(source, result := np.empty_like(source))
            return [torch.from_numpy(result[middle]).unflatten(0, x.shape[: -window.rank])]

        return step

    shares = {"called from one thread": lambda apply: apply}
    is_separable = window.op in _SEPARABLE and window.footprint is None
    if (count := min(torch.get_num_threads(), len(source))) > 1:
        shares[f"images shared among {count} threads"] = partial(_by_image, count)
    elif (count := min(torch.get_num_threads(), source.shape[1])) > 1 and not is_separable:
        shares[f"strips shared among {count} threads"] = partial(_by_strip, count, window)
    return {name: partial(prepare, share) for name, share in shares.items()}


def _without_padding(average: _Apply, like: np.ndarray) -> _Apply:
    """Divides an average by the share of each window that lies inside the image."""
    average(np.ones_like(like), inside := np.empty_like(like))

    def apply(images: np.ndarray, out: np.ndarray) -> None:
        average(images, out)
        out /= inside

    return apply


def _by_image(count: int, apply: _Apply) -> _Apply:
    def shared(images: np.ndarray, out: np.ndarray) -> None:
        list(_threads(count).map(apply, np.array_split(images, count), np.array_split(out, count)))

    return shared


def _by_strip(count: int, window: Filter, apply: _Apply) -> _Apply:
    """Gives each thread a strip of the image, with the rows beside it that its windows reach."""
    reach = window.kernel - 1 if window.op in _ROLLING else window.kernel // 2

    def shared(images: np.ndarray, out: np.ndarray) -> None:
        def fill(number: int) -> None:
            start, stop = (images.shape[1] * each // count for each in (number, number + 1))
            first = max(start - reach, 0)
            strip = images[:, first : stop + reach]
            apply(strip, result := np.empty_like(strip))
            out[:, start:stop] = result[:, start - first : stop - first]

        list(_threads(count).map(fill, range(count)))

    return shared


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
    function = {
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
    frame = imported("pandas").DataFrame

    def apply(series: np.ndarray, out: np.ndarray) -> None:
        rolling = frame(series.T, copy=False).rolling(window.kernel, min_periods=1)
        found = rolling.std(ddof=0) if window.op == "rolling std" else rolling.quantile(window.q)
        out[:] = found.to_numpy().T

    return apply


def _is_in_opencv(window: Filter) -> bool:
    """It has no quantile, and its larger medians take only bytes."""
    is_small_median = window.op == "median" and window.kernel <= 5
    return window.rank < 3 and (window.op in _SEPARABLE or is_small_median)


opencv = partial(_ways, _opencv, _is_in_opencv)
scipy = partial(_ways, _scipy, lambda window: window.op not in _ROLLING)
pandas = partial(_ways, _pandas, lambda window: window.op in _ROLLING)
