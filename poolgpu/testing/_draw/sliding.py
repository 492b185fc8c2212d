"""Calls with sliding windows in each spelling, and their unpooling."""

import math
import random
from collections.abc import Sequence

import numpy as np

from poolgpu.testing._arrays import FLOATS, Ints
from poolgpu.testing._draw.base import POWERS, Draw
from poolgpu.testing._recipe import Given, Indices
from poolgpu.testing._reducers.order import BLENDS, PICKS

_MODES = ("constant", "reflect", "replicate", "circular", "symmetric", "zeros")
_PICKING = ("max", "min", "median", "quantile", "mode")
_Padding = str | tuple[int | tuple[int, int], ...]
_QUANTILES = (0.5, 0, 1, 0.25, 0.75, 0.1, 0.9, 0.3, 1 / 3, 0.999)


def sliding(draw: Draw) -> Ints:
    if draw.spelling == "any_rank" and draw.option("whole", rarity=3):
        whole = draw.sizes()
        shape = _shape(draw, whole, has_int_kernel=True)
        _add_reducer_arguments(draw, shape, math.prod(whole))
        return shape
    kernel = draw.each(draw.knobs.kernel)
    low, high = draw.knobs.stride
    tiled = low <= min(kernel) and max(kernel) <= high and draw.chance(25)
    stride = kernel if tiled else draw.each(draw.knobs.stride)
    dilated = draw.option("dilation") or (draw.family == "max" and draw.chance(25))
    dilation = draw.each(draw.knobs.dilation) if dilated else (1,) * draw.rank
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    padding = _padding(draw, kernel, spans)
    ceil_mode, exact_fit = draw.chance(35), draw.spelling != "onnx" and draw.option("exact_fit")

    sizes = list(draw.sizes())
    for axis, tight in enumerate(_least_sizes(padding, spans)):
        # Under `ceil_mode` a window may be longer than its input. torch's 3d average refuses that.
        short = ceil_mode * (stride[axis] - 1)
        is_torchs = not draw.knobs.options and draw.rank == 3 and draw.family != "max"
        sizes[axis] = max(sizes[axis], kernel[axis] if is_torchs else tight - short)
        sizes[axis] += (tight - sizes[axis]) % stride[axis] * exact_fit
    if draw.spelling == "onnx":
        _spell_for_onnx(draw, kernel, stride, dilation, padding, ceil_mode)
        return draw.shape(sizes)

    kernel_name = _spell_window(draw, kernel, stride, padding)
    dilations = dilated and draw.spell(dilation)
    optional = {"dilation": dilations, "ceil_mode": ceil_mode, "exact_fit": exact_fit}
    draw.arguments |= {name: value for name, value in optional.items() if value}
    shape = _shape(draw, sizes, isinstance(draw.arguments[kernel_name], int))
    taps = _add_footprint(draw, kernel, kernel_name)
    _add_padding_mode(draw)
    _add_reducer_arguments(draw, shape, taps)
    return shape


def blur(draw: Draw) -> Ints:
    kernel, stride = draw.each(draw.knobs.kernel), draw.each(draw.knobs.stride)
    for name, values, default in (("kernel_size", kernel, 3), ("stride", stride, 2)):
        if (spelt := draw.spell(values)) != default:
            draw.arguments[name] = spelt
    if draw.chance(40):
        draw.arguments["padding"] = _padding(draw, kernel, kernel)
    if draw.option("padding_mode"):
        draw.arguments["padding_mode"] = draw.rng.choice((None, *_MODES))
    sizes = [max(size, k) for size, k in zip(draw.sizes(), kernel, strict=True)]
    return _shape(draw, sizes, isinstance(draw.arguments.get("kernel_size", 3), int))


def unpool(draw: Draw) -> Ints:
    kernel, stride = draw.each(draw.knobs.kernel), draw.each(draw.knobs.stride)
    padding = tuple(draw.rng.randint(0, (k - 1) // 2) for k in kernel)
    sizes = [-(-size // step) for size, step in zip(draw.sizes(), stride, strict=True)]
    dtype = "int32" if draw.spelling == "furnace" and draw.chance(70) else "int64"
    draw.arguments["indices"] = Indices(dtype, repeats=draw.chance(50))
    shape = draw.shape(sizes)
    if draw.spelling == "onnx":
        _spell_for_onnx(draw, kernel, stride, (1,), padding, False)
        return shape
    _spell_window(draw, kernel, stride, padding)
    if draw.chance(50):
        geometry = zip(sizes, kernel, stride, padding, strict=True)
        outs = [(n - 1) * s + k - 2 * p + draw.rng.randint(0, s - 1) for n, k, s, p in geometry]
        lead = shape[:2] if len(shape) == draw.rank + 2 and draw.chance(50) else ()
        draw.arguments["output_size" if draw.spelling == "torch" else "outputSize"] = (*lead, *outs)
    return shape


def _shape(draw: Draw, sizes: Sequence[int], has_int_kernel: bool) -> Ints:
    """An input whose pooled axes have these sizes, with `dim` set if the call needs it."""
    if draw.function.rank:
        return draw.shape(sizes)
    if draw.option("dim"):
        shape = draw.other_sizes()
        order = draw.shuffled(range(len(shape) + draw.rank))
        axes = order[: draw.rank] if draw.chance(40) else sorted(order[: draw.rank])
        draw.name_axes(axes, len(order))
        for axis, size in sorted(zip(axes, sizes, strict=True)):
            shape.insert(axis, size)
        return tuple(shape)
    if draw.spelling == "furnace":
        return draw.shape(sizes, may_drop_batch=not has_int_kernel)
    if not has_int_kernel:
        return (*draw.other_sizes(), *sizes)
    is_series = draw.rank == 1 and draw.knobs.batch[0] and not draw.chance(85)
    return tuple(sizes) if is_series else draw.shape(sizes, may_drop_batch=False)


def _padding(draw: Draw, kernel: Ints, spans: Sequence[int]) -> _Padding:
    rng, options = draw.rng, draw.knobs.options
    torch_has_none = draw.family == "lp" and draw.spelling == "torch" and not options
    if torch_has_none or not draw.chance(80):
        return (0,) * draw.rank
    if draw.option("same"):
        return rng.choice(("same", "same", "same", "valid"))
    if draw.spelling != "onnx" and draw.option("causal", rarity=2):
        return "causal"
    if draw.spelling == "onnx" and draw.option("wide_pads"):
        most = [rng.choice((span, 2 * span + 1, span + 20)) for span in spans]
        return tuple((rng.randint(0, n), rng.randint(0, n)) for n in most)
    pairs = draw.option("pairs")
    halves = [n // 2 for n in (spans if "dilation" in options else kernel)]
    if not pairs and draw.chance(40):
        return tuple(halves)
    return tuple(
        (rng.randint(0, span - 1), rng.randint(0, span - 1))
        if pairs and not draw.chance(20)
        else rng.randint(0, half)
        for span, half in zip(spans, halves, strict=True)
    )


def _least_sizes(padding: _Padding, spans: list[int]) -> list[int]:
    """For each axis, the size that one window fills with its padding. `"same"` suits any size."""
    if isinstance(padding, str):
        return {"same": [], "valid": spans, "causal": [1] * len(spans)}[padding]
    pads = [2 * pad if isinstance(pad, int) else sum(pad) for pad in padding]
    return [span - pad for span, pad in zip(spans, pads, strict=True)]


def _spell_window(draw: Draw, kernel: Ints, stride: Ints, padding: _Padding) -> str:
    """Set the kernel, stride and padding, and give the name that the kernel has."""
    names = ["kernel_size", "stride", "padding"]
    if draw.spelling == "furnace":
        names = [
            draw.rng.choice(("kernelSize", "kernelSizes", "kernel_size")),
            draw.rng.choice(("stride", "strides")),
            draw.rng.choice(("padding",) if isinstance(padding, str) else ("padding", "paddings")),
        ]
    given = (True, stride != kernel or draw.chance(20), padding != (0,) * draw.rank)
    for name, value, wanted in zip(names, (kernel, stride, padding), given, strict=True):
        if wanted:
            whole = name.endswith("s") or isinstance(value, str)
            draw.arguments[name] = value if whole else draw.spell(value)
    if draw.name == "lp_pool1d":
        draw.arguments["kernel_size"] = kernel[0]
    return names[0]


def _spell_for_onnx(
    draw: Draw, kernel: Ints, stride: Ints, dilation: Ints, padding: _Padding, ceil_mode: bool
) -> None:
    arguments = draw.arguments
    arguments["kernel_shape"] = list(kernel)
    for name, values in (("strides", stride), ("dilations", dilation)):
        if max(values) > 1:
            arguments[name] = list(values)
    if padding == "valid":
        arguments["auto_pad"] = "VALID"
    elif padding == "same":
        arguments["auto_pad"] = draw.rng.choice(("SAME_UPPER", "SAME_LOWER"))
    elif any(padding):
        pairs = [(pad, pad) if isinstance(pad, int) else pad for pad in padding]
        arguments["pads"] = [pair[side] for side in (0, 1) for pair in pairs]
    if ceil_mode:
        arguments["ceil_mode"] = 1
    if draw.family == "avg":
        draw.maybe("count_include_pad", (1,))
    elif draw.family == "lp":
        draw.maybe("p", (1, 3, 4), 70)
    elif draw.family == "max":
        draw.maybe("return_indices", (True,), 70)
        draw.maybe("storage_order", (1,))


def _add_footprint(draw: Draw, kernel: Ints, kernel_name: str) -> int:
    """Gives the number of taps that count."""
    if not draw.option("footprint"):
        return math.prod(kernel)
    density = draw.rng.choice((1, None, None, 0.8, 0.5, 0.5, 0.2))
    if density is None:  # An ellipsoid, whose rows are each one run of taps.
        radii = [(2 * at + 1) / k - 1 for at, k in zip(np.indices(kernel), kernel, strict=True)]
        squares = np.square(radii).sum(axis=0)
        taps = (squares <= max(1, squares.min())).ravel().tolist()
    else:
        rng = random.Random(draw.rng.randint(0, 999))
        taps = [rng.random() < density for _ in range(math.prod(kernel))]
        taps[rng.randrange(len(taps))] = True
    draw.arguments["footprint"] = Given(kernel, tuple(map(int, taps)))
    if draw.spelling != "torch" and not draw.chance(30):
        del draw.arguments[kernel_name]
    return sum(taps)


def _add_padding_mode(draw: Draw) -> None:
    if not draw.option("padding_mode"):
        return
    mode = draw.arguments["padding_mode"] = draw.rng.choice(_MODES)
    if mode == "constant":
        values: Sequence[float] = (1, 0) if draw.dtype == "bool" else (1, 100)
        if draw.dtype in FLOATS:
            takes_infinity = draw.family in (*_PICKING, "logsumexp", "soft")
            values = (1, 0.1, -2.5, *[-math.inf, math.inf] * takes_infinity)
        draw.maybe("padding_value", values, 70)


def _add_reducer_arguments(draw: Draw, shape: Ints, taps: int) -> None:
    family, arguments = draw.family, draw.arguments
    draw.add_mask(shape)
    if family in ("avg", "sum"):
        draw.add_weight(shape)
    if draw.option("min_count"):
        arguments["min_count"] = draw.rng.randint(1, taps if draw.chance(50) else taps // 2 + 1)
    draw.add_fill_value()
    if family == "avg":
        draw.maybe("count_include_pad", (False, False, True))
        if draw.function.rank != 1:
            draw.maybe("divisor_override", (1, 3, 7, -2), 15)
    elif family == "lp":
        arguments["p" if draw.spelling == "furnace" else "norm_type"] = draw.rng.choice(POWERS)
        if draw.option("absolute"):
            arguments["absolute"] = True
    elif family in ("max", "min") or (family in ("median", "mode") and draw.spelling == "any_rank"):
        draw.add_indices()
    add_statistic_arguments(draw, family)


def add_statistic_arguments(draw: Draw, reducer: str) -> None:
    if reducer in ("var", "std"):
        draw.maybe("correction", (0, 0, 1, 2, 0.5))
    elif reducer == "quantile":
        draw.arguments["q"] = draw.rng.choice(_QUANTILES)
        if draw.dtype in FLOATS:
            draw.maybe("interpolation", (*BLENDS, *PICKS), 70)
        else:
            draw.arguments["interpolation"] = draw.rng.choice(tuple(PICKS))
