"""Max and min, with or without torch's indices, and the backward that reads those."""

import functools
import math

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.costs import BOUND_OP, PASS, SCALAR
from poolgpu._engines.tensor.direct.batches import Call, as_matrix, converting, flat, in_samples
from poolgpu._engines.tensor.direct.plans import plan_for
from poolgpu._engines.tensor.direct.steps import Block, Kind, Run, Step, kernel_step
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import Native
from poolgpu._engines.tensor.native.extremes import winners_from_indices
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.tensors import bits
from poolgpu._ops.terms import adding_dtype
from poolgpu._platform.pages import on_huge_pages

_ADD_AT_INDICES = torch.ops.aten.adaptive_max_pool2d_backward.grad_input
"""Of torch's backward kernels, this one alone takes any indices, whatever windows they are from."""


def kernel(reducer: Reducer, index_dtype: torch.dtype | None, call: Call) -> Native | None:
    """It gives indices too, if they have a dtype."""

    kind: Kind = "argmax" if index_dtype else "max"

    def step_for(block: Block) -> Step | None:
        if call.is_whole:
            step = None if reducer.prefers_least else kernel_step(kind, block)
            is_slow = call.dtype.itemsize < 4 and kind == "max" and block.inner == 1
            return None if is_slow or 8 * block.windows > base.MOST_BYTES else step
        if reducer.prefers_least:
            step = plan_for(kind, block)
            step = step and _negated(step, block)
        else:
            step = plan_for(kind, block) if index_dtype else largest(block)
        return step and converting(step, block, call.dtype, call.wide)

    indices = [(call.windows, index_dtype)] if index_dtype else []
    return call.batched(step_for, [call.cells], [(call.windows, call.dtype), *indices])


def with_winners(op: OrderStatistic, indexed: Native, call: Call) -> Native | None:
    """The results of `op`, from a kernel that gives int64 indices."""
    if 8 * (call.block.windows + math.prod(call.window.sizes)) > base.MOST_BYTES / 2:
        return None
    as_winners = winners_from_indices(op.window)

    def run(x: Tensor, *others: None) -> tuple[Tensor, Tensor]:
        values, indices = indexed.run(x)
        return values, as_winners(indices)

    return Native(run, indexed.nanoseconds + 2 * SCALAR * call.block.windows + 12 * BOUND_OP)


def _negated(step: Step, block: Block) -> Step:
    def build() -> Run:
        pool = step.build()

        def run(x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
            y = pool(-x)
            return y.neg_() if isinstance(y, Tensor) else (y[0].neg_(), y[1])

        return run

    return Step(step.nanoseconds + PASS * (block.cells + block.windows) + 2 * BOUND_OP, build)


def largest(block: Block) -> Step | None:
    """The values alone. A loose max is exact unless it meets a NaN or a negative zero."""
    exact, loose = plan_for("max", block), plan_for("loose max", block)
    if exact is None or loose is None:
        return exact
    time = loose.nanoseconds + PASS / 2 * (block.cells + block.windows) + 4 * BOUND_OP

    def build() -> Run:
        pool, exactly = loose.build(), functools.cache(exact.build)

        def run(x: Tensor) -> Tensor:
            y = pool(x)
            least = flat(y).amin().item()
            if least > 0:
                return y
            words = bits(flat(x))
            if least <= 0 and words.amin().item() != torch.iinfo(words.dtype).min:
                return y
            return y if flat(y).abs().amin().item() > 0 else exactly()(x)

        return run

    return costs.quickest([exact, Step(time, build)])


def backward(call: Call) -> Native:
    """Adds each window's value to the cell at its index."""
    block, dtype, inner = call.block, call.dtype, call.block.inner
    wide = adding_dtype(call.window, dtype)
    is_sparse = wide != dtype and block.cells > 16 * block.windows
    cut = call if wide == dtype else call.chunked

    def images(x: Tensor, count: int) -> Tensor:
        length = x.numel() // (count * inner)
        if inner == 1:
            return x.as_strided((count, 1, length), (length, length, 1))
        pixels = length * inner
        return x.as_strided((count, inner, 1, length), (pixels, 1, pixels, inner))

    def by_kernel(count: int, y: Tensor, indices: Tensor, out: Tensor) -> None:
        sums = out if wide == dtype else torch.empty_like(out, dtype=wide)
        target, y = images(sums, count), y if wide == dtype else y.to(wide)
        _ADD_AT_INDICES(images(y, count), target, images(indices.long(), count), grad_input=target)
        if sums is not out:
            out.copy_(sums)

    def at_few_cells(count: int, y: Tensor, indices: Tensor, out: Tensor) -> None:
        """Of the wide sums, only those of winning cells are ever written."""
        places, rows = (
            in_samples(indices, count, inner),
            as_matrix(out, count, out.numel() // count),
        )
        sums = rows.new_empty(rows.shape, dtype=wide).scatter_(1, places, 0)
        sums.scatter_add_(1, places, as_matrix(y, *places.shape).to(wide))
        bits(rows.zero_()).scatter_(1, places, bits(sums.gather(1, places).to(dtype)))

    def run(y: Tensor, indices: Tensor) -> Tensor:
        out = on_huge_pages(call.cells.new(y))
        for chunk in cut.chunks(call.windows.dense(y), call.windows.dense(indices), out):
            (at_few_cells if is_sparse else by_kernel)(*chunk)
        return out

    time = 1.5 * SCALAR * block.windows + PASS / 2 * block.cells + 4 * BOUND_OP * len(cut.spans)
    if wide != dtype:
        time += 3 * BOUND_OP + PASS * 1.5 * min(block.cells + block.windows, 17 * block.windows)
    return Native(run, time)
