"""What a kernel is written in. Each function adds lines to the kernel that is being traced.

Those that can, work on Python numbers too, and then add none.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch

from poolgpu._engines.triton.codegen.listing import current, new_listing
from poolgpu._engines.triton.codegen.values import (
    Number,
    Shape,
    Value,
    applied,
    cast,
    common_dtype,
    common_shape,
    computed,
    literal,
    spelled,
)
from poolgpu._ops.tensors import bits_of

State = tuple[Number, ...]
Combine = Callable[[State, State], State]


class Pointer(NamedTuple):
    """What a kernel gets for a tensor."""

    name: str
    dtype: torch.dtype

    def view(self, dtype: torch.dtype) -> "Pointer":
        """The same memory as another dtype of that size."""
        if dtype == self.dtype:
            return self
        return Pointer(f"{self.name}.to(tl.pointer_type({spelled(dtype)}))", dtype)


def program_id() -> Value:
    """Grids have one side, since CUDA limits the others to 65,535."""
    return computed("tl.program_id(0)", torch.int32, ())


def _sided(text: Callable[[int], str]) -> str:
    """`text(1)`, or for a Triton that wants a tile's sides in reverse, `text(-1)`.

    Here neighbouring threads lie along the last side. Triton 3.6 lays them along the first.
    """
    return text(1) if text(1) == text(-1) else f"({text(-1)} if MIRRORED else {text(1)})"


def _spread(value: object, shape: Shape) -> str:
    return _sided(lambda step: f"tl.broadcast_to({value}, {shape[::step]})")


def arange(shape: Shape, axis: int) -> Number:
    """Counts along one `axis` of a tile of that `shape`, whose sides are powers of two."""
    if shape[axis] == 1:
        return 0
    index = [":" if at == axis else "None" for at in range(len(shape))]
    own = tuple([side if at == axis else 1 for at, side in enumerate(shape)])
    text = _sided(lambda step: f"tl.arange(0, {shape[axis]})[{', '.join(index[::step])}]")
    return computed(text, torch.int32, own)


def broadcast(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    return computed(_spread(value, shape), value.dtype, shape)


# Elementwise


def _are_known(*numbers: Number) -> bool:
    return not any(isinstance(each, Value) for each in numbers)


def where(condition: Number, a: Number, b: Number) -> Number:
    if _are_known(condition):
        return a if condition else b
    dtype = common_dtype(a, b)
    text = f"tl.where({condition}, {cast(a, dtype)}, {cast(b, dtype)})"
    return computed(text, dtype, common_shape(condition, a, b))


def either(condition: Number, a: Sequence[Number], b: Sequence[Number]) -> State:
    """`where`, for each field of two states."""
    return tuple([where(condition, *pair) for pair in zip(a, b, strict=True)])


def not_(condition: Number) -> Number:
    return not condition if _are_known(condition) else applied("~{}", condition)


def _extreme(name: str, a: Number, b: Number) -> Value:
    nan = ", propagate_nan=tl.PropagateNan.ALL" if common_dtype(a, b).is_floating_point else ""
    return applied(f"tl.{name}({{}}, {{}}{nan})", a, b)


def minimum(a: Number, b: Number) -> Number:
    """NaN wins, here and in `maximum`."""
    return min(a, b) if _are_known(a, b) else _extreme("minimum", a, b)


def maximum(a: Number, b: Number) -> Number:
    return max(a, b) if _are_known(a, b) else _extreme("maximum", a, b)


def clamp(value: Number, low: Number, high: Number) -> Number:
    return minimum(maximum(value, low), high)


def is_index(index: Number, size: Number) -> Number:
    """`0 <= index < size`, in one comparison."""
    if _are_known(index):
        return index >= 0 and index < size
    kind = torch.uint64 if common_dtype(index, size).itemsize == 8 else torch.uint32
    return index.to(kind) < cast(size, kind)


def is_finite(value: Value) -> Value:
    return abs(value) < np.inf


def call(function: str, *operands: Number) -> Value:
    """One of Triton's elementwise functions, such as `floor`, `sqrt`, `exp2`, `log2` or `umulhi`.

    On a GPU their float32 forms are approximate, and may take a denormal for 0.
    """
    return applied(f"tl.{function}({', '.join(['{}'] * len(operands))})", *operands)


def quotient(a: Number, b: Number) -> Value:
    """`a / b`, correctly rounded."""
    return call("div_rn", a, b) if common_dtype(a, b) == torch.float32 else a / b


# Memory. The interpreter's conversions of bfloat16 are wrong, so there it goes by its bits.


def _address(pointer: Pointer, offset: Number, shape: Shape) -> str:
    """A shift is added last, and so becomes part of the instruction."""
    name_of = current().name_of
    if isinstance(offset, Value) and offset.shift:
        return name_of(f"{_address(pointer, offset.unshifted(), shape)} + {offset.shift}")
    address = name_of(f"{pointer.name} + {offset}")
    is_spread = common_shape(offset) == shape
    return address if is_spread else name_of(_spread(address, shape))


def load(pointer: Pointer, offset: Number, mask: Number = True, other: float = 0) -> Value:
    """`other` where `mask` is false. Half types come as float32.

    Equal loads are made once, so a kernel must not read what it writes.
    """
    if pointer.dtype == torch.bfloat16:
        halves = load(pointer.view(torch.int16), offset, mask, bits_of(other, torch.bfloat16))
        return (halves.to(torch.int32) << 16).view(torch.float32)
    if pointer.dtype == torch.bool:
        return load(pointer.view(torch.int8), offset, mask) != 0
    shape = common_shape(offset, mask)
    guard = "" if mask is True else f", {cast(mask, torch.bool)}, {literal(other)}"
    value = computed(f"tl.load({_address(pointer, offset, shape)}{guard})", pointer.dtype, shape)
    return value.to(torch.float32) if pointer.dtype == torch.float16 else value


def store(pointer: Pointer, offset: Number, value: Number, mask: Number = True) -> None:
    """Rounds `value` to the pointer's dtype."""
    if pointer.dtype == torch.bfloat16:
        value = cast(value, torch.float32)
        bits = value.view(torch.int32)
        halves = where(value != value, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        own = value.to(torch.bfloat16).view(torch.int16)
        halves = applied("{} if INTERPRETED else {}", halves.to(torch.int16), own)
        return store(pointer.view(torch.int16), offset, halves, mask)
    if pointer.dtype == torch.bool:
        return store(pointer.view(torch.int8), offset, value, mask)
    address = _address(pointer, offset, common_shape(offset, value, mask))
    guard = "" if mask is True else f", {cast(mask, torch.bool)}"
    current().add(f"tl.store({address}, {cast(value, pointer.dtype)}{guard})")


# Control flow. Its bounds and conditions are scalars, the same for the whole program.


def _repeated(
    header: Callable[[State], str], state: State, body: Callable[[State], State]
) -> State:
    """A loop's variables keep one shape, so `body` is tried until none of them grows."""
    listing, shapes = current(), None

    def variables() -> State:
        return tuple([Value(listing.new_name(), each.dtype, each.shape) for each in state])

    while shapes != (shapes := [each.shape for each in state]):
        with listing.trial():
            grown = [common_shape(*pair) for pair in zip(state, body(variables()), strict=True)]
        state = tuple(map(broadcast, state, grown))
    carried = variables()
    for variable, value in zip(carried, state, strict=True):
        listing.add(f"{variable} = {value}")
    with listing.block(header(carried)):
        pairs = zip(carried, body(carried), strict=True)
        results = [broadcast(cast(new, old.dtype), old.shape) for old, new in pairs]
        names, values = (", ".join(map(str, each)) for each in (carried, results))
        listing.add(f"{names} = {values}" if carried else "pass")
    return carried


def loop(
    stop: Number, state: State, body: Callable[[Value, State], State], start: Number = 0
) -> State:
    """`for i in range(start, stop): state = body(i, state)`. The fields of `state` are `Value`s."""
    # Not by `range`, on which the interpreter of Triton 3.6 fails with numpy 2.4.
    first = cast(start, common_dtype(start, stop))
    end = cast(stop, first.dtype)
    return _repeated(
        lambda now: f"while {now[0].base} < {end}:",
        (first, *state),
        lambda now: (now[0] + 1, *body(now[0], now[1:])),
    )[1:]


def when(condition: Number, state: State, body: Callable[[State], State]) -> State:
    """`body(state) if condition else state`"""
    header = f"if {cast(condition, torch.bool)}:"
    return _repeated(lambda _: header, state, body)


def apart(body: Callable[[], Sequence[Value]]) -> State:
    """`body()`, as a stage of its own. It runs no slower, and a long kernel compiles much faster.

    For each load, Triton lists what each operation feeds and is fed by, but not past a branch's
    results. This branch is always taken, which only the later stages of the compiler can tell.
    """
    listing = current()

    def assign(texts: Sequence[object]) -> None:
        for result, text in zip(results, texts, strict=True):
            listing.add(f"{result} = {text}", result.base)
        listing.add("pass")

    with listing.block("if tl.program_id(0) >= 0:"):
        values = body()
        results = tuple([Value(listing.new_name(), each.dtype, each.shape) for each in values])
        assign(values)
    with listing.block("else:"):
        assign([broadcast(cast(0, each.dtype), each.shape) for each in results])
    return results


def only_if(condition: Number) -> AbstractContextManager[None]:
    """A block of stores. What it computes cannot be used after it."""
    return current().block(f"if {condition}:")


# Across a tile. `combine` may use nothing but its two arguments.


def _across(
    operation: str, state: State, shape: Shape, axis: int, combine: Combine, option: str
) -> list[str]:
    listing, tiles = current(), [broadcast(each, shape) for each in state]
    side = _sided(lambda step: str(range(len(shape))[::step][axis]))
    with new_listing() as inner:
        a, b = ([Value(f"{x}{at}", v.dtype) for at, v in enumerate(tiles)] for x in "ab")
        inner.add(f"return {', '.join(map(str, combine(tuple(a), tuple(b))))}")
    if inner.lines[0][0].strip() in ("v1 = a0 + b0", "v1 = b0 + a0") and len(inner.lines) == 2:
        shortcut = {"reduce": "sum", "associative_scan": "cumsum"}[operation]
        return [listing.name_of(f"tl.{shortcut}({tiles[0]}, {side}, {option})")]
    function, names = f"combine{len(listing.functions)}", [listing.new_name() for _ in tiles]
    parameters = ", ".join(each.base for each in (*a, *b))
    listing.functions.append(f"@triton.jit\ndef {function}({parameters}):\n{inner.body()}\n")
    operands = f"({', '.join(map(str, tiles))})"
    listing.add(f"{', '.join(names)} = tl.{operation}({operands}, {side}, {function}, {option})")
    return names


def reduce(state: State, shape: Shape, axis: int, combine: Combine) -> State:
    """Joins the states along one `axis` of a tile, in any order. That axis is left with size 1."""
    if shape[axis] == 1:
        return state
    names = _across("reduce", state, shape, axis, combine, "keep_dims=True")
    left = (*shape[:axis], 1, *shape[axis + 1 :])
    return tuple([Value(name, old.dtype, left) for name, old in zip(names, state, strict=True)])


def scan(state: State, shape: Shape, axis: int, combine: Combine, reverse: bool = False) -> State:
    """Each prefix along `axis`, or each suffix. `combine` gets the earlier state first."""
    ordered = (lambda a, b: combine(b, a)) if reverse else combine
    names = _across("associative_scan", state, shape, axis, ordered, f"reverse={reverse}")
    return tuple([Value(name, old.dtype, shape) for name, old in zip(names, state, strict=True)])


def over_tile(function: str, value: Number) -> Number:
    """The `max`, `min` or `sum` of a whole tile of integers, as a scalar."""
    if not common_shape(value):
        return value
    return computed(f"tl.{function}({value})", value.dtype, ())
