"""Fractional max pooling: by torch's kernel, or by picking from the max at every cell."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.base import DeclinedError, Shortcut
from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.costs import BOUND_OP, PASS, SCALAR
from poolgpu._engines.tensor.direct.batches import Call, converting
from poolgpu._engines.tensor.direct.extremes import largest
from poolgpu._engines.tensor.direct.plans import as_planes, plan_for
from poolgpu._engines.tensor.direct.steps import Block, Step
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import Native
from poolgpu._engines.tensor.native.kernels import Form
from poolgpu._ops.fractional import Fractional, axis_starts
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.tensors import result_strides
from poolgpu._platform.originals import TORCH_FUNCTIONS


def checking(op: Fractional, shortcut: Shortcut | None) -> Shortcut | None:
    """torch's kernel places the windows as we do only for samples in [0, 1)."""
    if shortcut is None or op.is_drawn:
        return shortcut

    def forward(x: Tensor, samples: Tensor) -> Any:
        least, most = torch.aminmax(samples)
        if not (least.item() >= 0 and most.item() < 1):
            raise DeclinedError
        return shortcut.forward(x, samples.detach().contiguous())

    return shortcut._replace(forward=forward)


def by_torch(window: Window) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """It takes a contiguous batch, and samples of the same dtype."""
    pool = TORCH_FUNCTIONS[f"fractional_max_pool{len(window.axes)}d_with_indices"]
    options = window.kernel, window.outs, None, True
    return lambda x, samples: pool(x, *options, samples)


def kernel(index_dtype: torch.dtype | None, call: Call) -> Native | None:
    """It takes the input and the samples, and gives indices too if they have a dtype."""

    def step_for(block: Block) -> Step | None:
        if call.is_whole:
            is_lone = (
                block.inner == 1
                and call.dtype == call.wide
                and 8 * block.windows <= base.MOST_BYTES
            )
            return _one_by_one(call.window, block, bool(index_dtype)) if is_lone else None
        steps = [
            _one_by_one(call.window, block, bool(index_dtype)),
            _picked(block, bool(index_dtype)) if call.has_room else None,
        ]
        step = costs.quickest(steps)
        return step and converting(step, block, call.dtype, call.wide)

    samples = Form(call.window._replace(channels_last=False), call.planes, [len(call.block.axes)])
    indices = [(call.windows, index_dtype)] if index_dtype else []
    # The general method would hold a whole plane too, so a huge image is no reason to decline.
    results = [(call.windows, call.dtype), *indices]
    return call.batched(step_for, [call.cells, samples], results, needs_room=False)


def _one_by_one(window: Window, block: Block, has_indices: bool) -> Step:
    planes = block.outer * block.inner
    shape = 1, planes, *window.sizes
    strides, pool = result_strides(shape, 0, False), by_torch(window)

    def run(x: Tensor, samples: Tensor) -> Any:
        found = pool(x.as_strided(shape, strides), samples.view(1, planes, -1))
        return found if has_indices else found[0]

    time = costs.of_kernel("max", window._replace(channels_last=False), (planes,)) + 3 * BOUND_OP
    step = Step(time, lambda: run)
    return as_planes("argmax" if has_indices else "max", block, step) if block.inner > 1 else step


def _picked(block: Block, has_indices: bool) -> Step | None:
    outer, axes, inner, _ = block
    everywhere = block._replace(
        axes=tuple([Axis(a.size, a.size - a.kernel + 1, a.kernel) for a in axes])
    )
    plan = plan_for("argmax", everywhere) if has_indices else largest(everywhere)
    if plan is None:
        return None
    rank, length = len(axes), everywhere.windows // outer
    pitches = result_strides([*[axis.out for axis in everywhere.axes], inner], 0, False)

    def build() -> Callable[[Tensor, Tensor], Any]:
        pool = plan.build()

        def run(x: Tensor, samples: Tensor) -> Any:
            places = torch.arange(inner, device=x.device)
            for at, axis in enumerate(axes):
                starts = axis_starts(samples.view(outer, inner, rank), at, axis).mT.contiguous()
                shape = outer, *[1] * at, axis.out, *[1] * (rank - at - 1), inner
                places = places.add(starts.view(shape), alpha=pitches[at])
            places, found = places.view(outer, -1), pool(x)
            picks = [
                each.as_strided((outer, length), (length, 1)).gather(1, places)
                for each in (found if has_indices else [found])
            ]
            return tuple(picks) if has_indices else picks[0]

        return run

    starts = 12 * PASS * outer * inner * sum([axis.out for axis in axes]) + 18 * BOUND_OP * rank
    picking = (SCALAR * (2 + has_indices) + 2 * PASS) * block.windows
    return Step(plan.nanoseconds + starts + picking, build)
