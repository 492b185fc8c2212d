# mypy: disable-error-code="misc"
"""Reads a twin's arguments, in the Python that TorchScript compiles. See `_script.py`.

It runs only as TorchScript, where `isinstance` can tell a list or a tuple by its entries' types.
"""

from types import NoneType
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.window import Axis
from poolgpu._torch.export import fractional
from poolgpu._torch.export.windows import Windows, number, sliding, span

# ruff: noqa: SIM114 (TorchScript narrows a type only in a branch of its own)


def is_given(value: Any) -> bool:
    """TorchScript takes `value is not None` to be true of anything that has the type `Any`."""
    return not isinstance(value, NoneType)


def either(first: Any, second: Any) -> Any:
    if is_given(first) and is_given(second):
        raise RuntimeError("two spellings of one argument were given; give only one")
    return first if is_given(first) else second


def entries(value: Any) -> list[Any]:
    """The entries of a list or a tuple, each of whose lengths is a type. Else `value` alone."""
    found: list[Any] = []
    # Passing through a list keeps the optimizer from folding a constant None, on which it fails.
    found.append(value)
    value = found.pop()
    if isinstance(value, list[int]):
        for size in value:
            found.append(size)
    elif isinstance(value, list[int | None]):
        for optional in value:
            found.append(optional)
    elif isinstance(value, list[float]):
        for ratio in value:
            found.append(ratio)
    elif isinstance(value, list[list[int]]):
        for listed in value:
            found.append(listed)
    elif isinstance(value, list[tuple[int, int]]):
        for pair in value:
            found.append(pair)
    elif isinstance(value, tuple[Any]):
        found.append(value[0])
    elif isinstance(value, tuple[Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, tuple[Any, Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, tuple[Any, Any, Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, tuple[Any, Any, Any, Any, Any]):
        for each in value:
            found.append(each)
    elif isinstance(value, list[Tensor]):  # The type of `[]`.
        for tensor in value:
            found.append(tensor)
    elif is_given(value):
        found.append(value)
    return found


def as_int(name: str, value: Any) -> int:
    if isinstance(value, int):
        return value
    if isinstance(value, Tensor):
        return int(value)
    raise RuntimeError(f"{name}: a script takes an int, a list of ints or a tuple of up to 5")


def ints(name: str, value: Any) -> list[int]:
    return [as_int(name, each) for each in entries(value)]


def as_float(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return float(value)
    if isinstance(value, Tensor):
        return float(value)
    raise RuntimeError(f"{name}: expected a real number")


def _each_axis(name: str, value: Any, rank: int) -> list[Any]:
    found = entries(value)
    if len(found) not in [1, rank]:
        raise RuntimeError(f"{name}: expected one value, or one for each of {rank} pooled axes")
    return found if len(found) == rank else found * rank


def per_axis(name: str, value: Any, rank: int, least: int) -> list[int]:
    sizes = [as_int(name, each) for each in _each_axis(name, value, rank)]
    if min(sizes) < least:
        raise RuntimeError(f"{name}: must be at least {least}")
    return sizes


def steps(kernel: Any, stride: Any, rank: int) -> tuple[list[int], list[int]]:
    kernels = per_axis("kernel_size", kernel, rank, 1)
    return kernels, kernels if len(entries(stride)) == 0 else per_axis("stride", stride, rank, 1)


def kept(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.to(torch.bool)


def _constant(value: Any, x: Tensor) -> Tensor:
    if isinstance(value, bool):
        return number(int(value), x)
    if isinstance(value, int):
        return number(value, x)
    return number(as_float("padding_value", value), x)


def _check_axis(a: Axis, mode: str, exact_fit: bool) -> None:
    if a.size < 1 or a.out < 1:
        raise RuntimeError(f"kernel_size: an axis of {a.size} cells leaves no output")
    if max(a.begin, a.end) >= span(a):
        raise RuntimeError("padding: must be less than the dilated kernel")
    if mode in ["reflect", "circular"] and max(a.begin, a.end) > a.size - int(mode == "reflect"):
        raise RuntimeError(f"padding: too much for {mode} padding of an axis of {a.size} cells")
    if exact_fit and (a.size + a.begin + a.end - span(a)) % a.stride != 0:
        raise RuntimeError(f"exact_fit: the windows do not tile an axis of {a.size} cells")


def _check_batch(x: Tensor, rank: int) -> None:
    if x.dim() - rank not in [1, 2]:
        raise RuntimeError(f"input: {rank}d pooling needs {rank + 2} or {rank + 1} dimensions")


def windows(
    x: Tensor,
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    padding_mode: str | None,
    padding_value: Any,
    exact_fit: bool,
) -> Windows:
    """Sliding windows. A `rank` of 0 leaves it to the kernel and the input."""
    if rank == 0:
        rank = x.dim() - 2 if isinstance(kernel, int) else len(entries(kernel))
    else:
        _check_batch(x, rank)
    kernels, strides = steps(kernel, stride, rank)
    dilations = per_axis("dilation", dilation, rank, 1)
    sizing, pads = "ceil" if ceil_mode else "floor", _each_axis("padding", 0, rank)
    if isinstance(padding, str):
        if padding not in ["same", "valid"]:
            raise RuntimeError("padding: the named paddings are 'same' and 'valid'")
        sizing = "same" if padding == "same" else sizing
    elif is_given(padding):
        pads = _each_axis("padding", padding, rank)
    mode = "" if padding_mode is None else padding_mode
    if mode not in ["", "constant", "reflect", "replicate", "circular"]:
        raise RuntimeError(f"padding_mode: there is no mode '{mode}'")

    axes: list[Axis] = []
    for i in range(rank):
        pair = per_axis("padding", pads[i], 2, 0)
        axes.append(
            Axis(x.size(i - rank), 0, kernels[i], strides[i], dilations[i], pair[0], pair[1])
        )
    w = sliding(axes, sizing, mode, _constant(padding_value, x) if mode == "constant" else None)
    for axis in w.axes:
        _check_axis(axis, mode, exact_fit)
    return w


def adaptive_windows(x: Tensor, rank: int, output_size: Any) -> Windows:
    axes: list[Axis] = []
    for i, given in enumerate(_each_axis("output_size", output_size, rank)):
        size = x.size(i - rank)
        out = as_int("output_size", given) if is_given(given) else size
        axes.append(Axis(size, out, size // max(out, 1) + 2, 1, 1, 0, 0))
    return Windows(axes, "adaptive", "", None, None)


def fractional_windows(
    x: Tensor, rank: int, kernel: Any, output_size: Any, output_ratio: Any, samples: Tensor | None
) -> Windows:
    _check_batch(x, rank)
    kernels, sizes = per_axis("kernel_size", kernel, rank, 1), x.shape[-rank:]
    if is_given(output_size):
        outs = per_axis("output_size", output_size, rank, 0)
    else:
        ratios = _each_axis("output_ratio", output_ratio, rank)
        outs = [int(sizes[i] * as_float("output_ratio", ratios[i])) for i in range(rank)]
    is_batch = x.dim() == rank + 2
    if samples is None:
        shape = [x.size(0) if is_batch else 1, x.size(-rank - 1), rank]
        dtype = x.dtype if x.is_floating_point() else torch.float32
        samples = torch.rand(shape, dtype=dtype, device=x.device)
    drawn = (samples[: x.size(0)] if is_batch else samples[0]).detach()
    drawn = drawn if drawn.dtype == torch.float64 else drawn.float()

    axes: list[Axis] = []
    starts: list[Tensor] = []
    for i, column in enumerate(fractional.columns(rank)):
        if outs[i] + kernels[i] - 1 > sizes[i]:
            raise RuntimeError(f"output_size: an axis of {sizes[i]} cells is too short for it")
        axes.append(Axis(sizes[i], outs[i], kernels[i], 1, 1, 0, 0))
        starts.append(fractional.starts(drawn[..., column, None], axes[i]))
    return Windows(axes, "listed", "", None, torch.cat(starts, -1))
