"""Random invalid calls: a valid one with one rule broken."""

import math
from dataclasses import replace

from poolgpu.testing._arrays import FLOATS
from poolgpu.testing._dialects import understand
from poolgpu.testing._draw import dtypes_of
from poolgpu.testing._functions import FUNCTIONS, GLOBAL
from poolgpu.testing._recipe import Given, Indices, Mask, Weight

_KERNELS = ("kernel_size", "kernelSize", "kernelSizes", "kernel_shape")
_PADDINGS = ("padding", "paddings", "pads")
_NEED_FLOATS = ("padding_value", "fill_value", "weight")


def spoiled(call, rng):
    """`call` with one flaw. Its `flaw` is a pattern for the argument that the error must name."""
    problem = understand(call.function, call.shape, call.arguments)
    if "indices" in call.arguments:
        # Its stand-in is filled from the window, so the window has to stay valid.
        flaws = [("[Ii]nd(ex|ices)", {"indices": Indices("float32")})]
        if all(call.shape):
            flaws.append(("[Ii]nd(ex|ices)", {"indices": Indices(stray=True)}))
    else:
        if "footprint" in call.arguments:
            # With the kernel alone, a flaw in it cannot be blamed on the footprint.
            given = {k: v for k, v in call.arguments.items() if k not in (*_KERNELS, "footprint")}
            call = replace(call, arguments=given | {"kernel_size": problem.kernel})
        flaws = list(_flaws(call, problem))
    index = rng.randint(0, len(flaws))
    arguments = {k: v for k, v in call.arguments.items() if k != "_random_samples"}
    if index == len(flaws):
        takes_integers = "int32" in dtypes_of(FUNCTIONS[call.function].family)
        dtype = "complex64" if takes_integers else rng.choice(("complex64", "int32"))
        arguments = {k: v for k, v in arguments.items() if k not in _NEED_FLOATS}
        return replace(call, arguments=arguments, dtype=dtype, flaw=dtype)
    pattern, changes = flaws[index]
    arguments = {k: v for k, v in (arguments | changes).items() if v is not None}
    return replace(call, arguments=arguments, flaw=pattern)


def _flaws(call, problem):
    """Pairs of the name to blame and the arguments to set; `None` removes one."""
    function = FUNCTIONS[call.function]
    family, is_onnx = function.family, function.spelling == "onnx"
    yield from _reducer_flaws(call, problem)
    if function.rank is None and not (is_onnx or family.startswith("roi_")):
        for value in (len(call.shape), (0, 0), 1.0):
            yield "dim", {"dim": value}
    if family not in ("fractional", "blur", "roi_align", "roi_pool") and not is_onnx:
        yield "mask", {"mask": Mask((*call.shape[:-1], call.shape[-1] + 2))}
        yield "mask", {"mask": Mask((2, *call.shape))}
        for dtype, stray in ("float32", -math.inf), ("float16", 0.5), ("float64", math.nan):
            yield "mask == 0", {"mask": Mask(call.shape[-1:], dtype, stray)}

    if problem.reducer in ("avg", "sum") and not is_onnx:
        yield from _weight_flaws(call)
    if family in GLOBAL and not is_onnx:
        yield "fill_value", {"fill_value": "zero"}

    if family in ("roi_align", "roi_pool"):
        yield from _box_flaws(call)
    elif family == "segment":
        yield from _segment_flaws(call, problem)
    elif family.startswith("adaptive"):
        for value in (-1, (2,) * (function.rank + 1), 2.0):
            yield "output_size", {"output_size": value}
    elif family not in GLOBAL:
        yield from _window_flaws(call, problem)


def _weight_flaws(call):
    yield "weight", {"weight": Weight((*call.shape[:-1], call.shape[-1] + 2))}
    yield "weight", {"weight": Weight((2, *call.shape))}
    yield "weight", {"weight": Mask(call.shape[-1:], "int64")}
    if call.dtype not in FLOATS:
        yield "weight", {"weight": Weight(())}


def _reducer_flaws(call, problem):
    if problem.reducer in ("lp", "gem"):
        name = "norm_type" if "norm_type" in call.arguments else "p"
        yield rf"\b{name}\b", {name: 0}
    elif problem.reducer in ("var", "std"):
        yield "correction", {"correction": "unbiased"}
    elif problem.reducer == "quantile":
        for value in (-0.1, 1.5, math.nan, (0.25, 0.75)):
            yield r"\bq\b", {"q": value}
        for value in ("cubic", *["linear", "midpoint"] * (call.dtype not in FLOATS)):
            yield "interpolation", {"interpolation": value}


def _window_flaws(call, problem):
    function, arguments, rank = FUNCTIONS[call.function], call.arguments, len(problem.axes)
    is_onnx, is_blur = function.spelling == "onnx", function.family == "blur"
    kernel_name = next((name for name in _KERNELS if name in arguments), "kernel_size")
    if kernel_name not in arguments and not is_blur:
        for name in ("stride", "padding", "dilation"):
            yield name, {name: 2}
        return

    for value in (0, -1, 2.0, True):
        yield kernel_name, {kernel_name: (*problem.kernel[:-1], value)}
    if function.rank or is_onnx or "dim" in arguments:
        yield kernel_name, {kernel_name: (2,) * (rank + 1)}
    if function.family == "fractional":
        yield "output_size", {"output_size": max(problem.sizes) + 1, "output_ratio": None}
        yield "output_size", {"output_size": None, "output_ratio": None}
        return

    stride = "strides" if is_onnx or "strides" in arguments else "stride"
    dilation = "dilations" if is_onnx else "dilation"
    unpadded = dict.fromkeys((*_PADDINGS, "auto_pad", "ceil_mode", "exact_fit", dilation))
    for value in (0, -1, 1.5):
        yield stride, {stride: (1,) * (rank - 1) + (value,)}
    if not is_onnx:
        yield "padding_mode", {"padding_mode": "mirror"}
        for value in (-1, "full", (0,) * (rank + 2), 0.5):
            yield "padding", unpadded | {"padding": value}
    if is_blur:
        return

    for value in (0, -1, 1.5):
        yield dilation, {dilation: (value,) + (1,) * (rank - 1)}
    longer = tuple(size + 1 for size in problem.sizes)
    yield f"{kernel_name}|window", unpadded | {kernel_name: longer}
    if is_onnx:
        yield "pads", unpadded | {"pads": [-1] + [0] * (2 * rank - 1)}
        yield "pads", unpadded | {"pads": [0] * (2 * rank + 1)}
        yield "pads", {"pads": [1] * 2 * rank, "auto_pad": "SAME_UPPER"}
        yield "auto_pad", unpadded | {"auto_pad": "SAME"}
        return

    over_half = tuple(k // 2 + 1 for k in problem.kernel)
    for value in (over_half, tuple((0, k) for k in problem.kernel)):
        yield "padding", unpadded | {"padding": value}
    if min(problem.sizes) > 1:
        uneven = {kernel_name: tuple(size - 1 for size in problem.sizes), stride: (2,) * rank}
        yield "exact_fit", unpadded | uneven | {"exact_fit": True}
    if function.spelling == "furnace" and kernel_name != "kernelSizes":
        yield "kernelSizes", {"kernelSizes": problem.kernel}
    if problem.reducer == "avg" and function.rank != 1:
        yield "divisor_override", {"divisor_override": 0}
    yield from _option_flaws(call, problem.kernel)


def _option_flaws(call, kernel):
    taps, wider = math.prod(kernel), (*kernel[:-1], kernel[-1] + 1)
    yield "footprint", {"footprint": Given(kernel, (0,) * taps)}
    for dtype, stray in ("float32", 0.5), ("uint8", 255), ("complex64", 1):
        yield "footprint", {"footprint": Given(kernel, (1,) * (taps - 1) + (stray,), dtype)}
    yield "footprint", {"footprint": Given(wider, (1,) * math.prod(wider))}
    for value in (-1, 1.5):
        yield "min_count", {"min_count": value}
    yield "fill_value", {"fill_value": "zero"}
    if call.dtype != "float64":
        yield "fill_value", {"fill_value": 1e39 if call.dtype in FLOATS else 0.5}
    yield "padding_value", {"padding_mode": "zeros", "padding_value": 1}


def _box_flaws(call):
    rank = len(call.shape) - 2
    corners = (0,) * rank + (1,) * rank
    for box in (
        (call.shape[0], *corners),
        (-1, *corners),
        (0, *corners[1:], math.nan),
        corners,
        (0, *corners, 1, 1),
    ):
        yield "boxes", {"boxes": Given((1, len(box)), box, "float32")}
    for value in (-1, (2,) * (rank + 1), 2.0):
        yield "output_size", {"output_size": value}


def _segment_flaws(call, problem):
    (cells,), neither = (
        problem.sizes,
        dict.fromkeys(("lengths", "index", "offsets", "size", "mask", "weight")),
    )

    def vector(*values):
        return Given((len(values),), values, "int64")

    yield "reduce", {"reduce": "prod"}
    yield "lengths|index", neither
    yield "lengths|index", {"lengths": vector(cells), "index": vector(*[0] * cells)}
    for lengths in (vector(cells + 1), vector(cells + 1, -1), Given((1,), (cells,), "float32")):
        yield "lengths", neither | {"lengths": lengths}
    for offsets in (vector(), vector(1, cells), vector(0, cells + 1), vector(0, -1, cells)):
        yield "offsets", neither | {"offsets": offsets}
    for name, value, takers in (
        ("return_indices", True, ("max", "min", "median", "mode")),
        ("weight", Weight(()), ("sum", "avg")),
        ("correction", 0, ("var", "std")),
        ("q", 0.5, ("quantile",)),
        ("interpolation", "lower", ("quantile",)),
    ):
        if problem.reducer not in takers:
            yield rf"\b{name}\b", {name: value}
    for index in (vector(*[0] * (cells + 1)), *[vector(*[n] * cells) for n in (-1, 2) if cells]):
        yield "index", neither | {"index": index, "size": 2}
