"""Runs a function of dense memory on a call's tensors, in chunks that suit a cache.

A *sample* is a plane, with all its channels if those are innermost. Samples lie one after another.
"""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.tensor.costs import BOUND_OP, PASS, SCALAR
from poolgpu._engines.tensor.direct.steps import Block, Step
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import Native, Operand
from poolgpu._engines.tensor.native.kernels import Form
from poolgpu._engines.tensor.strategy import HOST
from poolgpu._engines.tensor.tensors import cached_table
from poolgpu._ops.geometry.window import Window, whole_axis
from poolgpu._ops.op import unpacked
from poolgpu._ops.tensors import working_dtype
from poolgpu._platform.pages import on_huge_pages, reuse_freed_blocks


def call_of(window: Window, x: Operand, has_indices: bool) -> "Call | None":
    """None unless the windows are plain boxes, each of which holds a cell of floats."""
    window = window.trimmed() if window.placement == "adaptive" else window
    # No step would copy the cells of such windows, and the result would be the input itself.
    is_identity = (
        window.placement != "indexed" and window.cells == 1 and window.sizes == window.outs
    )
    if not (
        x.dtype.is_floating_point
        and all((*x.planes, *window.sizes, *window.outs))
        and window.is_box
        and window.padding_mode is None
        and len(window.axes) <= 3
        and not window.may_be_empty()
        and not is_identity
    ):
        return None
    return Call(window, x, has_indices)


class Call:
    """The tensors of one call, and its chunks."""

    def __init__(self, window: Window, x: Operand, has_indices: bool) -> None:
        self.window, self.planes, self.is_dense = window, x.planes, x.is_dense
        self.dtype, self.wide = x.dtype, working_dtype(x.dtype)
        self.cells, self.windows = (Form(window, x.planes, n) for n in (window.sizes, window.outs))
        inner = x.planes[-1] if window.channels_last else 1
        outer = math.prod(x.planes) // inner
        axes = (whole_axis(window.cells),) if window.is_whole() else window.axes
        self.block = block = Block(outer, axes, inner, window.placement == "adaptive")
        # A plan holds up to five tensors of so many cells for each sample. An index takes two.
        per_window = 10 if has_indices else 2
        sample = (3 * block.cells + per_window * block.windows) // (5 * outer) + 1
        self.has_room = (
            self.wide.itemsize * max(2.5 * sample, block.cells * (not x.is_dense))
            <= base.MOST_BYTES
        )
        """Whether a plan's copies keep within the engine's bound on memory."""
        self.is_whole, self.chunked = False, self
        """Whether it comes from `whole`, and the call as it was before that."""
        self.spans = [range(outer)]
        """The samples of each chunk."""
        # It does not follow the number of threads, since a chunk's plan decides a sum's order.
        cells = x.strategy.tile_bytes // 4
        if outer * sample > 2 * cells:
            # Threads share samples, and a round number of those regroups into whole vectors.
            room = max(cells // sample, min(16, 2 * cells // sample), 1)
            count = room // 128 * 128 or room // 16 * 16 or room // 2 * 2 or 1
            self.spans = [range(at, min(at + count, outer)) for at in range(0, outer, count)]

    def whole(self) -> "Call":
        """The call as one chunk, for a lone kernel which copies nothing."""
        call = copy.copy(self)
        call.is_whole, call.spans = True, [range(self.block.outer)]
        call.has_room = self.is_dense or self.has_room
        return call

    def forms(self, block: Block) -> tuple[Form, Form]:
        """Those of the cells and the windows of one chunk."""
        window = self.window
        planes = (block.outer, block.inner) if window.channels_last else (block.outer,)
        return Form(window, planes, window.sizes), Form(window, planes, window.outs)

    def chunks(self, *tensors: Tensor) -> list[Any]:
        """For each chunk: its number of samples, and its part of each dense tensor."""
        outer = self.block.outer
        if len(self.spans) == 1:
            return [(outer, *tensors)]
        return [(len(span), *[_samples(x, span, outer) for x in tensors]) for span in self.spans]

    @property
    def index_dtype(self) -> torch.dtype:
        """What backward keeps. Chunks are copied into place anyway, and narrow ones quicker."""
        if len(self.spans) == 1:
            return torch.int64
        return torch.int16 if math.prod(self.window.sizes) <= 1 << 15 else torch.int32

    def batched(
        self,
        step_for: Callable[[Block], Step | None],
        operands: Sequence[Form],
        results: Sequence[tuple[Form, torch.dtype]],
        needs_room: bool = True,
    ) -> Native | None:
        """Runs each chunk's step on tensors of these forms. It ignores any further operands."""
        block, spans, copied = self.block, self.spans, self.block.cells * (not self.is_dense)
        if needs_room and not self.has_room:
            return None
        steps = {n: step_for(block._replace(outer=n)) for n in {len(span) for span in spans}}
        builds = {n: functools.cache(step.build) for n, step in steps.items() if step}
        if len(builds) < len(steps):
            return None
        reuse_freed_blocks()

        def at_once(*tensors: Any) -> Any:
            made = builds[block.outer]()(*map(Form.dense, operands, tensors))
            if len(results) == 1:
                return _shaped(made, *results[0])
            return _shaped(made[0], *results[0]), _shaped(made[1], *results[1])

        def in_chunks(*tensors: Any) -> Any:
            given = list(map(Form.dense, operands, tensors))
            wholes = [on_huge_pages(form.new(given[0], dtype)) for form, dtype in results]
            for count, *parts in self.chunks(*given, *wholes):
                made = unpacked(builds[count]()(*parts[: len(given)]))
                for target, y in zip(parts[len(given) :], made, strict=True):
                    target.copy_(flat(y))
            return tuple(wholes) if len(results) > 1 else wholes[0]

        time = sum([step.nanoseconds for span in spans if (step := steps[len(span)])])
        time += SCALAR * copied + BOUND_OP
        if len(spans) == 1:
            return Native(at_once, time)
        copies = sum([math.prod(form.shape) for form, _ in results])
        return Native(in_chunks, time + PASS * copies + 2 * BOUND_OP * len(spans))


def converting(step: Step, block: Block, dtype: torch.dtype, wide: torch.dtype) -> Step:
    """`step` on a `wide` copy of its first operand. `batched` rounds the result."""
    if dtype == wide:
        return step

    def build() -> Callable[..., Any]:
        pool = step.build()
        return lambda x, *others: pool(x.to(wide), *others)

    return Step(step.nanoseconds + PASS * (block.cells + block.windows) + 2 * BOUND_OP, build)


def flat(x: Tensor) -> Tensor:
    """A dense tensor's cells, in the order of memory."""
    return x.as_strided((x.numel(),), (1,))


def as_matrix(x: Tensor, rows: int, columns: int) -> Tensor:
    return x.as_strided((rows, columns), (columns, 1))


def in_samples(indices: Tensor, count: int, inner: int) -> Tensor:
    """Indices within planes as places within `count` samples, with a row for each of those."""
    length = indices.numel() // count
    if inner == 1:
        return as_matrix(indices, count, length).long()
    # An op that broadcasts along few channels cannot use vectors, so those are repeated.
    run = inner * _divisor(length // inner, 1024 // inner)
    places = torch.add(
        _channels(inner, run), as_matrix(indices, count * length // run, run), alpha=inner
    )
    return places.view(count, length)


@functools.lru_cache(maxsize=512)
def _divisor(number: int, most: int) -> int:
    return next((n for n in range(min(number, most), 1, -1) if number % n == 0), 1)


@cached_table
def _channels(inner: int, length: int) -> Tensor:
    return torch.arange(length, device=HOST) % inner


def _samples(x: Tensor, span: range, total: int) -> Tensor:
    length = x.numel() // total
    return x.as_strided((len(span) * length,), (1,), x.storage_offset() + span.start * length)


def _shaped(y: Tensor, form: Form, dtype: torch.dtype) -> Tensor:
    """New dense memory as a result. That must be no view, which could not be written to."""
    y = y if y.dtype == dtype else y.to(dtype)
    return y.detach().as_strided_(form.shape, form.strides)
