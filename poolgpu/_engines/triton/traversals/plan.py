"""Chooses the kernels that reduce some windows, or their transpose."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from poolgpu._engines.triton import axes
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.traversals import footprints, gather, scan
from poolgpu._engines.triton.traversals.passes import MOST_UNROLLED, Pass, same_axis, tap_strides
from poolgpu._ops.geometry.window import Axis, Window, ceil_div, whole_axis
from poolgpu._ops.tensors import new_result, rounded, working_dtype

_BUSY = 1 << 17
"""About the threads that keep a large GPU busy."""


@dataclass(frozen=True)
class _Step:
    window: Window
    run: Callable[[Pass], None] = gather.gather
    is_ordered: bool = True
    """Whether its sources are combined in their order."""
    parts: int = 1
    is_numbered: bool = True
    """Whether its taps are those of the call's window."""


def overlap(window: Window, axis: Axis) -> int:
    """The most steps that lead from one cell along `axis`, or that lead to it."""
    return 1 if window.placement == "adaptive" else axes.steps_of(window, axis, True)


def _is_long(window: Window, axis: Axis, transposed: bool) -> bool:
    """Whether a scan takes fewer loads than a gather. A blur's weights allow none."""
    is_many = overlap(window, axis) > 4 and (transposed or axis.out > 4)
    return is_many and axis.kernel > 8 and window.is_box


def is_one_gather(window: Window, transposed: bool, most: int = MOST_UNROLLED) -> bool:
    """For a window with trimmed axes, and a reducer of which so many sources may be unrolled."""
    if window.footprint is not None:
        return window.taps <= (MOST_UNROLLED if footprints.refusal(window) else most)
    if any(_is_long(window, axis, transposed) for axis in window.axes):
        return False
    return math.prod([overlap(window, axis) for axis in window.axes]) <= most


def with_trimmed_axes(window: Window) -> Window:
    """Adaptive windows stay so even where they tile the input, so that all sizes share a kernel."""
    trimmed = window.trimmed()
    return trimmed if trimmed.is_whole() else window._replace(axes=trimmed.axes)


def refusal(window: Window) -> str | None:
    window = with_trimmed_axes(window)
    if window.footprint is not None:
        return None if window.taps <= MOST_UNROLLED else footprints.refusal(window)
    if not is_one_gather(window, True) and (
        max(window.kernel) > scan.LONGEST or window.cells >= 2**30
    ):
        return "the windows overlap, and have over 2**22 cells along an axis or 2**30 in all"
    return None


def named(window: Window, **operands: Tensor | None) -> dict[str, Tensor]:
    """The operands that are there, with `mask` and `exponent` expanded to the first's planes."""
    tensors = {name: x for name, x in operands.items() if x is not None}
    planes = next(iter(tensors.values())).shape[: -len(window.axes)]
    shapes = {"mask": (*planes, *window.sizes), "exponent": planes}
    return {name: x.expand(shapes[name]) if name in shapes else x for name, x in tensors.items()}


def paddings_for(window: Window, x: Tensor) -> dict[str, Number]:
    """What constant padding holds for the tensor `x`."""
    return {"x": Given(float(rounded(window.padding_value, x.dtype)), working_dtype(x.dtype))}


def reduce(
    reducer: Reducer,
    window: Window,
    operands: Mapping[str, Tensor],
    results: Sequence[Tensor],
    transposed: bool = False,
    in_one_pass: bool = False,
) -> None:
    """Fills the `results`. The reducer reads the `operands`, which `named` gives, by their names.

    Under constant padding, the operand `x` is padded with the window's value, and others with 0.
    """
    tensors = {**operands, **{f"result{at}": result for at, result in enumerate(results)}}
    window, tensors = _flattened(with_trimmed_axes(window), tensors)
    is_padded = window.padding_mode == "constant" and "x" in tensors and not transposed
    paddings = paddings_for(window, tensors["x"]) if is_padded else {}
    whole = Pass(reducer, window, transposed, tensors, paddings, tap_strides(window))
    if in_one_pass or is_one_gather(window, transposed, whole.most_unrolled):
        steps = _gathers(whole)
    elif window.footprint is not None:
        padded = window.over_padded() if _has_images(whole) else window
        steps = [_Step(padded, footprints.footprint), *_folds(whole, range(len(window.axes)))]
    else:
        steps = _axis_by_axis(whole)
    if not all(step.is_ordered for step in steps):
        whole = whole._replace(reducer=reducer.unordered())
    _run(whole, steps, [])


def fold(reducer: Reducer, window: Window, padded: Tensor, result: Tensor) -> None:
    """Adds each place of `padded` to the cell of `result` that it repeats."""
    whole = Pass(reducer, window, True, {"result0": result}, {}, tap_strides(window))
    _run(whole, _folds(whole, range(len(window.axes))), [padded])


def _run(whole: Pass, steps: list[_Step], states: list[Tensor]) -> None:
    like = whole.tensors["result0"]
    for step in steps:
        tensors = {**whole.tensors, **{f"state{at}": x for at, x in enumerate(states)}}
        each = whole._replace(window=step.window)
        if not step.is_numbered:
            each = each._replace(tap_strides=(0,) * len(step.window.axes))
        if step is not steps[-1]:
            sizes = each.targets[0] * step.parts, *each.targets[1:]
            states = [new_result(like, step.window, sizes, kind) for kind in whole.reducer.stored]
            tensors |= {f"next{at}": x for at, x in enumerate(states)}
        step.run(each._replace(tensors=tensors))


def _flattened(window: Window, tensors: dict[str, Tensor]) -> tuple[Window, dict[str, Tensor]]:
    """A whole plane as one axis, if that is a view of each tensor."""
    rank = len(window.axes)
    if not window.is_whole():
        return window, tensors

    def flat(x: Tensor) -> Tensor:
        view = x.view(*x.shape[:-rank], -1)  # It gives a dimension of 1 any stride.
        return view.as_strided(view.shape, (*x.stride()[:-rank], view.stride(-1)))

    try:
        views = {name: x if name == "exponent" else flat(x) for name, x in tensors.items()}
    except RuntimeError:
        return window, tensors
    return window._replace(axes=(whole_axis(window.cells),)), views


def _gathers(each: Pass) -> list[_Step]:
    """Few targets with very many sources go in parts, which a second kernel joins."""
    window, team = each.window, gather.team_of(each)
    sources = math.prod(gather.steps_of(each))
    threads = math.prod(each.frame().planes) * math.prod(each.targets) * team
    parts = max(min(_BUSY // threads, sources // (32 * team)), ceil_div(sources, 2**15 * team))
    if sources < 2**15 or parts < 2 or window.footprint is not None:
        return [_Step(window, is_ordered=team == 1)]
    first, *others = each.targets
    joined = Axis(first * parts, first, parts, parts), *map(same_axis, others)
    joining = Window(joined, "adaptive", channels_last=window.channels_last)
    if each.transposed:  # A cell is covered by the windows that are its parts.
        joining = joining._replace(axes=(Axis(first, first * parts, 1), *joined[1:]))
    return [
        _Step(window, partial(gather.gather, parts=parts), False, parts),
        _Step(joining, partial(gather.gather, team=16), False, is_numbered=False),
    ]


def _has_images(each: Pass) -> bool:
    return each.transposed and each.window.padding_mode in axes.REPEATING


def _padding_alone(axis: Axis) -> Axis:
    return Axis(axis.size, axis.begin + axis.size + axis.end, 1, 1, 1, axis.begin, axis.end)


def _folds(whole: Pass, padded: Sequence[int]) -> list[_Step]:
    """The steps that take the `padded` axes of a transpose back to their cells."""
    window, steps = whole.window._replace(footprint=None, is_binomial=False), []
    if not (padded and _has_images(whole)):
        return []
    # A corner is replicated as often as the padding's area, too often for one thread.
    groups = [[at] for at in padded] if window.padding_mode == "replicate" else [list(padded)]
    for group in groups:
        own = [_padding_alone(axis) for axis in window.axes]
        own = [
            axis
            if at in group
            else same_axis(axis.out if at in padded and at > group[0] else axis.size)
            for at, axis in enumerate(own)
        ]
        steps.append(_Step(window._replace(axes=tuple(own))))
    return steps


def _axis_by_axis(whole: Pass) -> list[_Step]:
    """Forward it begins with the last axis, so that of two ties the row-major first one wins."""
    window, transposed = whole.window, whole.transposed
    active = [at for at, axis in enumerate(window.axes) if not whole.is_left_alone(axis)]
    now = [same_axis(axis.out if transposed else axis.size) for axis in window.axes]
    if window.padding_mode == "constant" and not transposed:
        # The first pass pads all axes, since a state of padding is not one cell's.
        now = [_padding_alone(axis) for axis in window.axes]
    steps: list[_Step] = []
    padded = []
    for at in active if transposed else reversed(active):
        is_long = _is_long(window, window.axes[at], transposed)
        is_padded = is_long and _has_images(whole)
        padded += [at] * is_padded
        is_padded |= window.padding_mode == "constant" and bool(steps) and not transposed
        source = window.over_padded() if is_padded else window
        now[at] = source.axes[at]
        each = whole._replace(window=source._replace(axes=tuple(now)))
        if is_long:
            is_ordered = not scan.is_in_chunks(each, at)
            steps.append(_Step(each.window, partial(scan.scan, axis=at), is_ordered))
        else:
            steps += _gathers(each)
        now = list(map(same_axis, each.targets))
    return [*steps, *_folds(whole, padded)]
