"""Random invalid calls: a valid one with one rule broken."""

from dataclasses import replace

from tests.oracle.call import Indices, Mask
from tests.oracle.dialects import understand

_KERNELS = ("kernel_size", "kernelSize", "kernelSizes", "kernel_shape")
_PADDINGS = ("padding", "paddings", "pads")


def spoiled(call, rng):
    """`call` with one flaw. Its `flaw` is a pattern for the argument that the error must name."""
    problem = understand(call.function, call.shape, call.arguments)
    if "indices" in call.arguments:
        # Its stand-in is filled from the window, so the window has to stay valid.
        flaws = [("[Ii]nd(ex|ices)", {"indices": Indices("float32")})]
        if all(call.shape):
            flaws.append(("[Ii]nd(ex|ices)", {"indices": Indices(stray=True)}))
    else:
        flaws = list(_flaws(call, problem))
    index = rng.randint(0, len(flaws))
    arguments = {k: v for k, v in call.arguments.items() if k != "_random_samples"}
    if index == len(flaws):
        return replace(call, arguments=arguments, dtype="complex64", flaw="complex64")
    pattern, changes = flaws[index]
    arguments = {k: v for k, v in (arguments | changes).items() if v is not None}
    return replace(call, arguments=arguments, flaw=pattern)


def _flaws(call, problem):
    """Pairs of the name to blame and the arguments to set; `None` removes one."""
    function, arguments, rank = call.function, call.arguments, len(problem.axes)
    onnx = function.startswith("onnx.")
    if problem.reducer in ("lp", "gem"):
        name = "norm_type" if "norm_type" in arguments else "p"
        yield rf"\b{name}\b", {name: 0}
    if "adaptive" in function:
        for value in (-1, (2,) * (rank + 1), 2.0):
            yield "output_size", {"output_size": value}
        return
    kernel_name = next((name for name in _KERNELS if name in arguments), None)
    if kernel_name is None:
        if not onnx:
            for value in (len(call.shape), (1, 1), 1.0):
                yield "dim", {"dim": value}
        return

    for value in (0, -1, 2.0, True):
        yield kernel_name, {kernel_name: (*problem.kernel[:-1], value)}
    if not function.endswith("pool") or onnx:
        yield kernel_name, {kernel_name: (2,) * (rank + 1)}
    if "fractional" in function:
        yield "output_size", {"output_size": max(problem.sizes) + 1, "output_ratio": None}
        yield "output_size", {"output_size": None, "output_ratio": None}
        return

    stride = "strides" if onnx or "strides" in arguments else "stride"
    dilation = "dilations" if onnx else "dilation"
    for value in (0, -1, 1.5):
        yield stride, {stride: (1,) * (rank - 1) + (value,)}
        yield dilation, {dilation: (value,) + (1,) * (rank - 1)}
    unpadded = dict.fromkeys((*_PADDINGS, "auto_pad", "ceil_mode", "exact_fit", dilation))
    longer = tuple(size + 1 for size in problem.sizes)
    yield f"{kernel_name}|window", unpadded | {kernel_name: longer}
    if onnx:
        yield "pads", unpadded | {"pads": [-1] + [0] * (2 * rank - 1)}
        yield "pads", unpadded | {"pads": [0] * (2 * rank + 1)}
        yield "pads", {"pads": [1] * 2 * rank, "auto_pad": "SAME_UPPER"}
        yield "auto_pad", unpadded | {"auto_pad": "SAME"}
        return

    over_half = tuple(k // 2 + 1 for k in problem.kernel)
    whole = tuple((0, k) for k in problem.kernel)
    for value in (-1, over_half, whole, "full", (0,) * (rank + 2), 0.5):
        yield "padding", unpadded | {"padding": value}
    yield "padding_mode", {"padding_mode": "mirror"}
    yield "mask", {"mask": Mask((*call.shape[:-1], call.shape[-1] + 1))}
    yield "mask", {"mask": Mask((2, *call.shape))}
    if min(problem.sizes) > 1:
        uneven = {kernel_name: tuple(size - 1 for size in problem.sizes), stride: (2,) * rank}
        yield "exact_fit", unpadded | uneven | {"exact_fit": True}
    if "_" not in function and kernel_name != "kernelSizes":
        yield "kernelSizes", {"kernelSizes": problem.kernel}
    if problem.reducer == "avg" and not function.endswith("1d"):
        yield "divisor_override", {"divisor_override": 0}
