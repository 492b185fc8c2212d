"""Long windows along one axis, at a cost that does not follow their length (van Herk's method).

The axis is cut into blocks as long as the kernel. A window is then a suffix of one block and a
prefix of the next, so two scans give all of a block's windows, and nothing is subtracted.
"""

import math
from itertools import accumulate

from poolgpu._engines.triton.axes import Reach, Sliding, reached, sliding_line
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import THREADS, Divider, Tiles, divider, power_of_two
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.traversals.passes import Pass
from poolgpu._ops.geometry.window import ceil_div

LONGEST = 2**22
"""A block goes in chunks of one tile, and their totals must fit in a tile too."""
_REGISTERS = 36
"""The most that one block may take, if a thread is to hold it."""
_CODE = 160
"""A thread's cells times their reducer's cost, which bounds the time to compile."""


def scanned(
    tiles: Tiles,
    reducer: Reducer,
    lines: tuple,
    axis: int,
    phases: Divider,
    tap_stride: Number,
    transposed: bool,
) -> None:
    """Dilated windows fall into `phases` that share no cell."""
    site, shape, along = tiles.site(), tiles.shape, 1 - tiles.axis
    line: Sliding = lines[axis]
    kernel, length, row = line.kernel, shape[along], tl.arange(shape, along)
    block, phase = phases.split(site.cells[axis])
    others = [each.walk(cell)(0) for each, cell in zip(lines, site.cells, strict=True)]

    def position(tap: Number) -> Number:
        return (block * kernel + tap) * line.dilation + phase

    def fetch(tap: Number, is_needed: Number) -> State:
        reach = line.source(position(tap))
        reach = reach._replace(is_real=reach.is_real & is_needed)
        source = reached(site, [*others[:axis], reach, *others[axis + 1 :]])
        return reducer.moved(reducer.fetch(source, not transposed), tap * tap_stride)

    def own(at: Number) -> State:
        return fetch(at, at < kernel)

    def following(at: Number) -> State:
        return fetch(at + (kernel - 1), tl.is_index(at - 1, kernel - 1))

    def emit(at: Number, suffix: State, prefix: State) -> None:
        reaches = list(map(Reach, site.cells))
        reach = line.target(position(at))
        reaches[axis] = reach._replace(is_real=reach.is_real & (at < kernel))
        state = reducer.moved(reducer.combine(suffix, prefix), -at * tap_stride)
        reducer.emit(state, reached(site, reaches), transposed)

    def scan(state: State, reverse: bool = False) -> State:
        return tl.scan(state, shape, along, reducer.combine, reverse)

    if length == 1:  # A thread has its block to itself.
        suffixes = list(
            accumulate(map(own, reversed(range(kernel))), lambda b, a: reducer.combine(a, b))
        )
        prefixes = [
            reducer.identity(),
            *accumulate(map(following, range(1, kernel)), reducer.combine),
        ]
        for at, pair in enumerate(zip(reversed(suffixes), prefixes, strict=True)):
            emit(at, *pair)
        return
    if kernel <= length:
        before, after = own(row), following(row)
        emit(row, scan(before, reverse=True), scan(after))
        return

    def total(state: State) -> State:
        return tl.reduce(state, shape, along, reducer.merge)

    def note(chunk: Number, totals: State) -> State:
        return tl.either(row == chunk, total(own(chunk * length + row)), totals)

    def make(chunk: Number, earlier: State) -> State:
        at, later = chunk * length + row, total(tl.either(row > chunk, totals, empty))
        before, after = own(at), following(at)
        suffix = reducer.combine(scan(before, reverse=True), later)
        emit(at, suffix, reducer.combine(earlier, scan(after)))
        return reducer.combine(earlier, total(after))

    chunks, empty = ceil_div(kernel, length), reducer.identity()
    totals = tl.loop(chunks, empty, note, 1)
    tl.loop(chunks, empty, make)


def _tile(each: Pass, axis: int) -> tuple[int, int, int, bool]:
    """Its length, its blocks, its warps, and whether blocks lie side by side in memory."""
    is_across = axis < len(each.window.axes) - 1 or each.frame().is_across
    words = len(each.reducer.empty) * each.reducer.dtype.itemsize // 4
    # With fewer than 2, AMD's 64 threads to a warp would outnumber a tile's cells. Triton's
    # reversed scan is known to err on such a tile.
    most = max(_CODE // each.reducer.cost, 2)
    held = min(max((16 if is_across else 8) // power_of_two(words), 2), power_of_two(most + 1) // 2)
    fewest, kernel = 8 if is_across else 1, each.window.kernel[axis]
    if is_across and kernel <= min(_REGISTERS // max(words, each.loads), most):
        return 1, THREADS, 4, True
    length = power_of_two(kernel)
    if length * fewest > 2 * THREADS * held:
        held, fewest = max(held // 2, 2), 1
        length = max(power_of_two(math.isqrt(kernel - 1) + 1), 32 if is_across else 256)
    warps = min(max(length * fewest // (32 * held), 4), 16)
    return length, max(32 * warps * held // length, 1), warps, is_across


def is_in_chunks(each: Pass, axis: int) -> bool:
    return 1 < _tile(each, axis)[0] < each.window.kernel[axis]


def scan(each: Pass, axis: int) -> None:
    own, lines = each.window.axes[axis], list(each.lines())
    lines[axis] = sliding_line(each.window, own, each.transposed)
    starts = own.size if each.transposed else (own.out - 1) * own.stride + 1
    phases, extents = min(own.dilation, starts), list(each.targets)
    extents[axis] = ceil_div(starts, own.kernel * own.dilation) * phases
    length, blocks, warps, is_across = _tile(each, axis)
    each.frame().launch(
        scanned,
        extents,
        each.reducer,
        tuple(lines),
        axis,
        Divider(1) if own.dilation == 1 else divider(phases),
        each.tap_strides[axis],
        each.transposed,
        shape=(length, blocks) if is_across else (blocks, length),
        axis=int(is_across),
        warps=warps,
    )
