"""Reduces the sliding windows of one axis, at a cost that grows with the logarithm of their length.

A *state* is a tuple of tensors of one shape, which hold partial results. Terms are combined in an
order that depends on the window alone, so that a result has the same bits in any chunk and with any
number of threads.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._ops.geometry.window import ceil_div, overlap
from poolgpu._platform.devices import trusts

State = tuple[Tensor, ...]

_SIMD_TERMS = 32
"""Up to here, MPS's `amax` and `amin` are right for int64."""
_FEW_TERMS = 8
"""Up to here, a CPU combines terms one after another."""
SERIAL_TERMS = 1 << 14
"""torch never shares a reduction of so few terms among threads."""
_STRIDED_COST = 4
"""The time of an op on a CPU whose innermost dimension is strided, over that of a dense one."""


class Fold(NamedTuple):
    """An associative and commutative reducer of states."""

    pair: Callable[[State, State, State | None], State]
    """Combines two states. If it is given a third, it writes to that, which may be the first."""
    collapse: Callable[[State, int], State] | None
    """Reduces one dimension away. Without it, every device combines pairs, as a CPU does."""
    identity: tuple[float, ...]
    is_idempotent: bool = False
    """Whether a term may count twice. Then the order of the terms changes no bit either."""
    is_plain: bool = False
    """Whether the tensors of a state do not affect each other, so that each can go alone."""


def plain_fold(
    combine: Callable[..., Tensor], fold: Callable[[Tensor, int], Tensor], *identity: float
) -> Fold:
    """The `Fold` that reduces each tensor of a state by itself."""

    def pair(a: State, b: State, out: State | None) -> State:
        first = combine(a[0], b[0], out=out[0] if out else scratch.out(a[0]))
        return (first,) if len(a) == 1 else (first, *pair(a[1:], b[1:], out and out[1:]))

    return Fold(pair, lambda state, dim: (fold(state[0], dim),), identity, is_plain=True)


@functools.cache
def extreme_fold(*identity: float, is_least: bool = False) -> Fold:
    """The `Fold` of the greatest value, or of the least."""
    combine, fold = (torch.minimum, torch.amin) if is_least else (torch.maximum, torch.amax)
    return plain_fold(combine, fold, *identity)._replace(is_idempotent=True)


SUMS = [plain_fold(torch.add, lambda x, dim: x.sum(dim, dtype=x.dtype), *[0] * n) for n in range(5)]
"""The `Fold`s that add up states of so many tensors, each in its own dtype."""


def _in_pairs(x: Tensor, fold: Fold) -> bool:
    return strategy_of(x).fan_in == 2 or fold.collapse is None


def written(state: State, out: State | None) -> State:
    """`state`, copied into `out` if that is given."""
    return state if out is None else tuple(map(Tensor.copy_, out, state))


def sliced(state: State, dim: int, entries: range, origin: int = 0) -> State:
    """A view of these `entries` of a state whose first along `dim` is the one at `origin`."""
    return tuple([x.narrow(dim, entries.start - origin, len(entries)) for x in state])


class Taps(NamedTuple):
    """Tap `j` of window `o`, of `out` windows, is entry `first + o * stride + j * dilation`."""

    out: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    first: int = 0

    def tap(self, x: Tensor, dim: int, number: int) -> Tensor:
        """A view of that tap of every window."""
        shape, strides = list(x.shape), list(x.stride())
        offset = x.storage_offset() + (self.first + number * self.dilation) * strides[dim]
        shape[dim], strides[dim] = self.out, strides[dim] * self.stride
        return x.as_strided(shape, strides, offset)

    def reach(self) -> range:
        """From the first window's first tap to the last one's last."""
        length = (self.out - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return range(self.first, self.first + length)

    def met(self, size: int, number: int) -> range:
        """The windows whose tap of that `number` is one of `size` entries."""
        first = self.first + number * self.dilation
        ends = range(ceil_div(-first, self.stride), ceil_div(size - first, self.stride))
        return overlap(ends, range(self.out))

    def only(self, outs: range) -> "Taps":
        """The taps of just these windows."""
        first = self.first + outs.start * self.stride
        return Taps(len(outs), self.kernel, self.stride, self.dilation, first)

    def unfolded(self, x: Tensor, dim: int) -> Tensor:
        """A view of every window, with its taps in one more dimension, the first."""
        shape, strides, step = list(x.shape), list(x.stride()), x.stride(dim)
        shape[dim], strides[dim] = self.out, step * self.stride
        offset = x.storage_offset() + self.first * step
        return x.as_strided([self.kernel, *shape], [step * self.dilation, *strides], offset)


def tap_of(x: Tensor, lines: Sequence[Taps], numbers: Sequence[int]) -> Tensor:
    """A view of one tap of every window, over as many last dimensions as there are `lines`."""
    for dim, (line, number) in enumerate(zip(lines, numbers, strict=True), -len(lines)):
        x = line.tap(x, dim, number)
    return x


def slide(state: State, fold: Fold, dim: int, taps: Taps, out: State | None = None) -> State:
    """Reduces each window along the negative `dim`, from the results of shorter windows.

    If `out` is given, it may hold the result.
    """
    count, kernel, stride, dilation, first = taps
    x, fan_in = state[0], strategy_of(state[0]).fan_in
    if _in_pairs(x, fold):
        parts = cost(kernel, stride, dilation, x.stride(dim) == 1, fold.is_idempotent)[1]
    elif kernel <= max(fan_in, 2 * stride):
        parts = 1
    else:
        parts = min(range(fan_in, fan_in // 2, -1), key=lambda parts: kernel % parts)
    if parts == 1 or count == 1:
        return _direct(state, fold, dim, taps, out)
    short, apart = _shorter(kernel, parts, fold.is_idempotent)
    step = math.gcd(stride, apart * dilation)
    needed = ((count - 1) * stride + (parts - 1) * apart * dilation) // step + 1
    shorts = slide(state, fold, dim, Taps(needed, short, step, dilation, first))
    joined = Taps(count, parts, stride // step, apart * dilation // step)
    total = _direct(shorts, fold, dim, joined, out)
    if (rest := kernel - parts * short) <= 0:
        return total
    last = Taps(count, rest, stride, dilation, first + parts * short * dilation)
    return fold.pair(total, _direct(state, fold, dim, last), total)


def inner_taps(taps: Taps, size: int) -> range:
    """The `whole_taps`, if `slide_clipped` is worth it."""
    if not 2 <= taps.kernel <= min(2 + 2 * taps.stride, _FEW_TERMS):
        return range(0)
    return whole_taps(taps, size)


def whole_taps(taps: Taps, size: int) -> range:
    """The taps that are one of `size` entries in every window."""
    last = taps.first + (taps.out - 1) * taps.stride
    inside = range(ceil_div(-taps.first, taps.dilation), ceil_div(size - last, taps.dilation))
    return overlap(inside, range(taps.kernel))


def slide_clipped(state: State, fold: Fold, dim: int, taps: Taps, out: State | None) -> State:
    """As `slide`, with no padded copy: a tap that is off the axis in a window is left out there."""
    size = state[0].shape[dim]
    inner = inner_taps(taps, size)
    first = taps.first + inner.start * taps.dilation
    total = _direct(state, fold, dim, taps._replace(kernel=len(inner), first=first), out)
    # With one inner tap, `total` is a view of the state, and the next tap must write elsewhere.
    target = total if len(inner) > 1 else out or tuple(map(scratch.like, total))
    for number in range(taps.kernel):
        if number not in inner and (outs := taps.met(size, number)):
            terms = tuple([taps.only(outs).tap(x, dim, number) for x in state])
            fold.pair(sliced(total, dim, outs), terms, sliced(target, dim, outs))
            if total is not target:
                for rest in filter(None, (range(outs.start), range(outs.stop, taps.out))):
                    written(sliced(total, dim, rest), sliced(target, dim, rest))
            total = target
    return total


def _shorter(kernel: int, parts: int, is_idempotent: bool) -> tuple[int, int]:
    """The length of `parts` windows that make up most or all of one, and how far apart they are."""
    if is_idempotent and parts == 2:
        return ceil_div(kernel, 2), kernel // 2
    return kernel // parts, kernel // parts


@functools.lru_cache(maxsize=1024)
def cost(
    kernel: int, stride: int, dilation: int, is_innermost: bool, is_idempotent: bool
) -> tuple[float, int]:
    """The fewest passes that a CPU can make over the axis, and a window's parts for that."""
    one = (_STRIDED_COST if is_innermost and stride > 1 else 1) / stride
    if kernel <= 2 or _FEW_TERMS < kernel <= 2 * stride:
        return min((kernel - 1) * one, 2), 1
    ways = [((kernel - 1) * one, 1)] if kernel <= _FEW_TERMS else []
    for parts in (2,) if is_idempotent else (2, 3):
        short, apart = _shorter(kernel, parts, is_idempotent)
        step = math.gcd(stride, apart * dilation)
        ops = parts - 1 + max(kernel - parts * short, 0)
        ways.append(
            (cost(short, step, dilation, is_innermost, is_idempotent)[0] + ops * one, parts)
        )
    return min(ways)


def _direct(state: State, fold: Fold, dim: int, taps: Taps, out: State | None = None) -> State:
    """Reduces each window from its own taps."""
    if taps.kernel > (_FEW_TERMS if _in_pairs(state[0], fold) else 2):
        return collapse(tuple([taps.unfolded(x, dim) for x in state]), fold, -state[0].dim() - 1)
    total = tuple([taps.tap(x, dim, 0) for x in state])
    for number in range(1, taps.kernel):
        total = out = fold.pair(total, tuple([taps.tap(x, dim, number) for x in state]), out)
    return total


def collapse(state: State, fold: Fold, dim: int) -> State:
    """Reduces the negative `dim` away."""
    x = state[0]
    size = x.shape[dim]
    if size == 1:
        return tuple([x.squeeze(dim) for x in state])
    if fold.is_plain and len(state) > 1:
        return tuple([collapse((x,), fold, dim)[0] for x in state])
    if fold.collapse and not _in_pairs(x, fold):
        may_err = fold.is_idempotent and x.dtype == torch.int64 and size > _SIMD_TERMS
        if not may_err or trusts("amax, int64", x.device):
            return fold.collapse(state, dim)
        return _in_parts(state, fold, dim, Taps(size // _SIMD_TERMS, _SIMD_TERMS, _SIMD_TERMS))
    # A CPU's reductions serve where they are quick, and round alike with any number of threads.
    is_long = fold.collapse is not None and len(state) == 1 and size > _FEW_TERMS
    is_row = is_long and x.stride(dim) == 1
    if fold.collapse and is_row and size <= SERIAL_TERMS:
        return fold.collapse(state, dim)
    if is_long and not is_row and (across := _across_rows(x, fold, dim)) is not None:
        return (across,)
    if is_row:
        parts = Taps(size // SERIAL_TERMS, SERIAL_TERMS, SERIAL_TERMS)
    else:
        parts = Taps(1, size) if size <= _FEW_TERMS else Taps(size // 2, 2, 1, size // 2)
    return _in_parts(state, fold, dim, parts)


def _in_parts(state: State, fold: Fold, dim: int, parts: Taps) -> State:
    """`collapse`, by way of the results of `parts` and of the cells that these leave."""
    size, done = state[0].shape[dim], parts.out * parts.kernel
    total = collapse(_direct(state, fold, dim, parts), fold, dim)
    if done == size:
        return total
    rest = sliced(state, dim, range(done, size))
    return fold.pair(total, collapse(rest, fold, dim), total)


def _across_rows(x: Tensor, fold: Fold, dim: int) -> Tensor | None:
    """`fold.collapse`, in the order of memory, if the rows that it adds up suit it."""
    order = sorted(range(x.dim()), key=x.stride().__getitem__, reverse=True)
    at, columns = order.index(dim + x.dim()), 1
    for each in reversed(order[at + 1 :]):
        if x.shape[each] > 1 and x.stride(each) != columns:
            break
        columns *= x.shape[each]
    if columns < 4 * _FEW_TERMS or not is_steady(columns) or fold.collapse is None:
        return None
    (total,) = fold.collapse((x.permute(order),), at)
    kept = order[:at] + order[at + 1 :]
    return total.permute(sorted(range(len(kept)), key=kept.__getitem__))


def is_steady(columns: int) -> bool:
    """Whether a CPU's sum of rows of so many columns has the same bits at any number of threads.

    Threads may share the columns, 32 at a time, and a last share of 4 to 7 is added up another way.
    """
    return columns > 1 and (columns < 32 or not 4 <= columns % 32 < 8)
