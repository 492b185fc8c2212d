"""The `torch` backend: the primitives in torch ops, on the tensor's own device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._backends.interface import Backend, winner_dtype
from poolgpu._backends.torch_ops import norms, picks, sums, tensors
from poolgpu._backends.torch_ops.winners import decode, encode, put
from poolgpu._reducers import Divisor, Norm, Numbering, Pick, Weights
from poolgpu._window import Window


def _result(
    work: Callable[[], Tensor],
    like: Tensor,
    window: Window,
    sizes: tuple[int, ...],
    dtype: torch.dtype,
    empty: float = 0,
) -> Tensor:
    """What `work` gives for `like`'s planes. It is spared a call with no cell or no window."""
    shape = (*like.shape[: -len(sizes)], *sizes)
    result = tensors.blank(like, shape, len(sizes), window.channels_last, dtype)
    if result.numel() and like.numel():
        return result.copy_(work())
    tensors.bits(result).copy_(tensors.constant(empty, result))
    return result


def _on(x: Tensor, mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.bool().to(x.device)


class TorchBackend:
    """See `Backend` for what each method gives."""

    def select(
        self,
        x: Tensor,
        window: Window,
        pick: Pick,
        mask: Tensor | None,
        starts: Tensor | None,
        keep_winners: bool,
    ) -> tuple[Tensor, Tensor | None]:
        if x.numel() and all(window.outs):
            found, places = picks.select(x, window, pick, _on(x, mask), starts)
        empty = picks.empty_value(pick, x.dtype)
        values = _result(lambda: found, x, window, window.outs, x.dtype, empty)
        if not keep_winners:
            return values, None
        dtype = winner_dtype(window)
        none = -1 if dtype.is_signed else 0xFF
        return values, _result(
            lambda: encode(places, window, starts), x, window, window.outs, dtype, none
        )

    def take(self, x: Tensor, winners: Tensor, window: Window, starts: Tensor | None) -> Tensor:
        def work() -> Tensor:
            cells, rank = decode(winners, window, starts), len(window.axes)
            return tensors.read(x.flatten(-rank), cells.flatten(-rank)).reshape(cells.shape)

        return _result(work, x, window, window.outs, x.dtype)

    def put(
        self, y: Tensor, winners: Tensor, window: Window, pick: Pick, starts: Tensor | None
    ) -> Tensor:
        return _result(lambda: put(y, winners, window, starts), y, window, window.sizes, y.dtype)

    def indices(
        self, winners: Tensor, window: Window, numbering: Numbering, starts: Tensor | None
    ) -> Tensor:
        def work() -> Tensor:
            cells = decode(winners, window, starts, numbering.column_major)
            if not numbering.whole_tensor:
                return cells
            rank = len(window.axes)
            planes = winners.shape[:-rank]
            plane = torch.arange(math.prod(planes), device=cells.device).view(*planes, *[1] * rank)
            return torch.where(cells < 0, -1, cells + plane * math.prod(window.sizes))

        dtype = torch.int32 if numbering.bits == 32 else torch.int64
        return _result(work, winners, window, window.outs, dtype)

    def total(self, x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
        return _result(
            lambda: sums.total(x, window, divisor, _on(x, mask)), x, window, window.outs, x.dtype
        )

    def spread(self, y: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
        return _result(
            lambda: sums.spread(y, window, divisor, _on(y, mask)), y, window, window.sizes, y.dtype
        )

    def norm(
        self,
        x: Tensor,
        window: Window,
        norm: Norm,
        mask: Tensor | None,
        exponent: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        def work() -> Tensor:
            return norms.norm(x, window, norm, _on(x, mask), exponent)

        return _result(work, x, window, window.outs, dtype)

    def weighted(
        self,
        a: Tensor | None,
        x: Tensor,
        y: Tensor,
        window: Window,
        weights: Weights,
        mask: Tensor | None,
        exponent: Tensor | None,
        transposed: bool,
        dtype: torch.dtype,
    ) -> Tensor:
        def work() -> Tensor:
            return norms.weighted(a, x, y, window, weights, _on(x, mask), exponent, transposed)

        if transposed:
            return _result(work, y, window, window.sizes, dtype)
        return _result(work, x, window, window.outs, dtype)

    def invert(self, index: Tensor, size: int, channels_last: bool) -> Tensor:
        # Entries that name nothing go to a spare cell after each plane.
        cells = torch.where((index >= 0) & (index < size), index.long(), size)
        places = torch.arange(index.shape[-1], dtype=torch.int32, device=index.device)
        last = places.new_full((*index.shape[:-1], size + 1), -1)
        last.scatter_reduce_(-1, cells, places.expand(index.shape), "amax")
        return tensors.result(last[..., :size], 1, channels_last, torch.int32)

    def gather(self, x: Tensor, index: Tensor, channels_last: bool) -> Tensor:
        found = tensors.read(x, index.to(x.device, torch.int64))
        return tensors.result(found, 1, channels_last, x.dtype)


BACKEND: Backend = TorchBackend()
