"""Calls whose windows do not slide: adaptive, fractional, global, and over boxes or segments."""

import itertools
import random
from collections.abc import Sequence

from poolgpu.testing._arrays import FLOATS, Ints
from poolgpu.testing._draw.base import POWERS, Draw
from poolgpu.testing._draw.sliding import add_statistic_arguments
from poolgpu.testing._recipe import Exponent, Given, Samples
from poolgpu.testing._reducers import REDUCERS

_REDUCES = (
    *("sum", "max", "min", "avg", "median", "quantile", "mode"),
    *("var", "std", "logsumexp", "soft"),
)


def adaptive(draw: Draw) -> Ints:
    sizes = draw.sizes()
    drawn = [draw.rng.randint(1, size + 3 if draw.chance(30) else size) for size in sizes]
    counts = [None if draw.rank > 1 and draw.chance(15) else count for count in drawn]
    draw.arguments["output_size"] = draw.spell([1] * draw.rank if draw.chance(10) else counts)
    if draw.family == "adaptive_max":
        draw.add_indices()
    shape = draw.shape(sizes)
    draw.add_mask(shape)
    if draw.family == "adaptive_avg":
        draw.add_weight(shape)
    return shape


def fractional(draw: Draw) -> Ints:
    kernel = draw.each(draw.knobs.kernel)
    # In 3d torch wants one cell to spare.
    spare = draw.rank - 2
    sizes = [max(size, k + spare) for size, k in zip(draw.sizes(), kernel, strict=True)]
    pairs = zip(sizes, kernel, strict=True)
    counts = [draw.rng.randint(1, size - k + 1 - spare) for size, k in pairs]
    draw.arguments |= {"kernel_size": draw.spell(kernel), "_random_samples": Samples()}
    if draw.chance(30):
        ratios = [(count + 0.5) / size for count, size in zip(counts, sizes, strict=True)]
        draw.arguments["output_ratio"] = tuple(ratios)
    else:
        draw.arguments["output_size"] = draw.spell(counts)
    draw.add_indices()
    return draw.shape(sizes)


def global_pooling(draw: Draw) -> Ints:
    shape = draw.shape(draw.sizes(), may_drop_batch=False)
    if draw.spelling == "onnx":
        if draw.family == "global_lp":
            draw.maybe("p", (1, 3, 4), 70)
        return shape
    dims: Sequence[int] = range(2, len(shape))
    if draw.chance(50):
        dims = [axis for axis in range(len(shape)) if shape[axis] and draw.chance(40)] or [1]
        draw.name_axes(draw.shuffled(dims) if draw.option("dim") else dims, len(shape))
    draw.maybe("keepdim", (False,))
    draw.add_mask(shape)
    draw.add_fill_value()
    if draw.family in ("global_avg", "global_sum"):
        draw.add_weight(shape)
    elif draw.family == "gem":
        shapes: list[Ints] = [(), (1,), *[shape[1:2]] * 2 * (1 not in dims)]
        draw.maybe("p", (1, 2.5, 6.0, *map(Exponent, shapes)), 90)
        draw.maybe("eps", (0.25, 1e-3), 30)
    elif draw.family == "global_lp":
        draw.maybe("p", POWERS, 90)
    elif draw.family in ("global_max", "global_min"):
        draw.add_indices()
    return shape


def boxes(draw: Draw) -> Ints:
    """Scaled corners are quarters, which float32 holds exactly, so no rounding moves a bin."""
    shape = draw.shape(draw.sizes(), may_drop_batch=False)
    scale = draw.rng.choice((1.0, 1.0, 0.5, 0.25, 2.0))
    count = draw.rng.choice((1, 2, 3, 5, 0)) if shape[0] else 0
    images = [draw.rng.randint(0, shape[0] - 1) for _ in range(count)]
    corners = []
    for _ in images:
        sides = [_side(draw, size) for size in shape[2:]][::-1]
        corners.append([side[end] / scale for end in (0, 1) for side in sides])
    dtype = draw.dtype if draw.dtype == "float64" or draw.chance(20) else "float32"

    def given(rows: list[list[float]], width: int) -> Given:
        return Given((len(rows), width), tuple(itertools.chain(*rows)), dtype)

    pairs = list(zip(images, corners, strict=True))
    if shape[0] and draw.chance(30):
        by_image = [[box for at, box in pairs if at == image] for image in range(shape[0])]
        draw.arguments["boxes"] = [given(rows, 2 * draw.rank) for rows in by_image]
    else:
        draw.arguments["boxes"] = given([[at, *box] for at, box in pairs], 1 + 2 * draw.rank)
    draw.arguments["output_size"] = draw.spell(draw.each((1, 7 if draw.rank < 3 else 3)))
    if scale != 1:
        draw.arguments["spatial_scale"] = scale
    if draw.family == "roi_align":
        draw.maybe("sampling_ratio", (1, 2, 3, 0))
        draw.maybe("aligned", (True,))
    return shape


def _side(draw: Draw, size: int) -> tuple[float, float]:
    """The ends of a box on one axis. Some reach outside the image, and a few are backwards."""
    margin = 4 * size * draw.chance(30)
    first = draw.rng.randint(-margin, 4 * size + margin // 2)
    length = -draw.rng.randint(1, 8) if draw.chance(5) else draw.rng.randint(0, 4 * size + margin)
    # No more than bfloat16 holds.
    return max(min(first, 255), -255) / 4, max(min(first + length, 255), -255) / 4


def segments(draw: Draw) -> Ints:
    arguments = draw.arguments
    takers = [name for name in _REDUCES if draw.dtype in (*FLOATS, *REDUCERS[name].integers)]
    reducer = draw.rng.choice(takers)
    arguments["reduce"] = reducer.replace("avg", "mean")
    (cells,), count = draw.sizes(), draw.within((1, 8))
    if draw.chance(4):
        cells, count = 0, count - 1
    rng = random.Random(draw.rng.randint(0, 999))
    shares = [rng.random() ** 3 for _ in range(count)]  # uneven, so that some segments are empty
    index = rng.choices(range(count), shares, k=cells) if cells else []
    dtype = draw.rng.choice(("int64", "int32"))
    if draw.chance(50):
        arguments["index"] = Given((cells,), tuple(index), dtype)
        if not cells or draw.chance(50):
            arguments["size"] = count
    elif draw.chance(40):
        offsets = itertools.accumulate(map(index.count, range(count)), initial=0)
        arguments["offsets"] = Given((count + 1,), tuple(offsets), dtype)
    else:
        arguments["lengths"] = Given((count,), tuple(map(index.count, range(count))), dtype)
    shape = draw.other_sizes()
    axis = draw.rng.randint(0, len(shape)) if draw.chance(40) else 0
    shape.insert(axis, cells)
    if axis:
        draw.name_axes([axis], len(shape))
    draw.add_fill_value()
    draw.add_mask(tuple(shape))
    if "mask" in arguments:  # The default would depend on the mask's values.
        arguments["size"] = count
    if reducer in ("max", "min", "median", "mode"):
        draw.add_indices()
    elif reducer in ("sum", "avg"):
        draw.add_weight(tuple(shape))
    add_statistic_arguments(draw, reducer)
    return tuple(shape)
