"""Runs kernels in Triton's interpreter, and looks for the faults that it would let pass.

The interpreter runs one program at a time, so it shows no race, and it reads any address. Inside
`watched`, a launch fails if it leaves its tensors, stores a cell twice, or reads what it stores.
New tensors are full of NaN, and a reduction takes its states in a shuffled order.
"""

import contextlib
import dataclasses
import functools
import math
from unittest import mock

import numpy as np
import torch
from torch.utils import deterministic

import poolgpu
from poolgpu._engines.registry import TENSOR_OPS, TRITON
from poolgpu._engines.triton import driver
from poolgpu._engines.triton.engine import lack
from poolgpu._engines.triton.frame import Frame


@dataclasses.dataclass
class Launched:
    name: str
    loads: int = 0
    """The cells that it loaded."""


def _bytes_of(x):
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + (last + 1) * x.itemsize * bool(x.numel())


@contextlib.contextmanager
def watched():
    """Gives a list that gets a `Launched` for each kernel."""
    from triton import knobs
    from triton.runtime import interpreter

    launches, run, memory = [], driver.run, interpreter._interpreter
    state = {}

    def touched(addresses, mask, kind):
        addresses = np.broadcast_to(addresses, np.broadcast_shapes(addresses.shape, mask.shape))
        live = addresses[np.broadcast_to(mask, addresses.shape).astype(bool)]
        inside = np.zeros(live.shape, bool)
        for low, high in state["bounds"]:
            inside |= (live >= low) & (live < high)
        assert inside.all(), f"{launches[-1].name} {kind} outside its tensors"
        state[kind].append(live)
        return live.size

    class Memory:
        def __getattr__(self, name):
            return getattr(memory, name)

        def load(self, addresses, mask, *rest):
            launches[-1].loads += touched(addresses, mask, "loads")
            return memory.load(addresses, mask, *rest)

        def store(self, addresses, values, mask):
            touched(addresses, mask, "stores")
            return memory.store(addresses, values, mask)

    def checked(source, programs, warps, arguments, device):
        none = np.zeros(0, np.uint64)
        bounds = [_bytes_of(x) for x in arguments if torch.is_tensor(x)]
        state.update(bounds=bounds, loads=[none], stores=[none])
        launches.append(Launched(source.name))
        run(source, programs, warps, arguments, device)
        stores, loads = np.concatenate(state["stores"]), np.concatenate(state["loads"])
        assert len(np.unique(stores)) == len(stores), f"{source.name} stores a cell twice"
        assert not np.isin(loads, stores).any(), f"{source.name} reads what it stores"

    def listed(source, *rest):
        launches.append(Launched(source.name))
        run(source, *rest)

    if not knobs.runtime.interpret:  # Under `--device`, the kernels run there.
        with mock.patch.object(driver, "run", listed), _new_tensors_full_of_nan():
            yield launches
        return
    _speed_up(interpreter)
    with (
        mock.patch.object(Frame, "launch", _in_few_programs),
        mock.patch.object(driver, "run", checked),
        mock.patch.object(interpreter, "_interpreter", Memory()),
        _new_tensors_full_of_nan(),
    ):
        yield launches


def _in_few_programs(frame, kernel, extents, *arguments, launch=Frame.launch, **tile):
    """A program takes as long whatever its tile. Items are independent, so it can take more."""
    tile = launch.__kwdefaults__ | tile
    shape, count = list(tile["shape"]), frame.tiles(extents, tile["shape"]).count.value
    while count > 3 * shape[tile["axis"]] and math.prod(shape) * frame.vector < 2**17:
        shape[tile["axis"]] *= 2
    launch(frame, kernel, extents, *arguments, **tile | {"shape": tuple(shape)})


@contextlib.contextmanager
def on_triton():
    """The `triton` backend, `watched`, for a test that is written for all of poolgpu's functions.

    Tensor ops run what has no kernel. `test_engine.py` pins what that is.
    """
    run = TRITON.run

    def either(op, *operands):
        return (TENSOR_OPS.run if lack(op, operands[0]) else run)(op, *operands)

    with poolgpu.backend("triton"), mock.patch.object(TRITON, "run", either), watched() as launches:
        yield launches


@contextlib.contextmanager
def _new_tensors_full_of_nan():
    assert deterministic.fill_uninitialized_memory
    before = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # The public one loads Inductor.
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before)


@functools.cache
def _speed_up(interpreter):
    """Its scans and reductions call a kernel's `combine` for each cell. These call it on tiles."""

    def combined(ops, like, a, b):
        tiles = [ops.to_tensor(x, own.dtype) for x, own in zip(a + b, like * 2, strict=True)]
        result = ops.combine_fn.fn(*tiles)
        fields = result if isinstance(result, tuple) else (result,)
        return [np.broadcast_to(each.handle.data, a[0].shape) for each in fields]

    def rows_of(ops, tiles):
        return [np.moveaxis(each.handle.data, ops.axis, 0) for each in tiles]

    def tiles_of(ops, rows, like):
        pairs = zip(rows, like, strict=True)
        return [ops.to_tensor(np.moveaxis(x, 0, ops.axis).copy(), own.dtype) for x, own in pairs]

    def scan(ops, tiles):
        rows, gap = rows_of(ops, tiles), 1
        while gap < len(rows[0]):
            joined = combined(ops, tiles, [np.roll(x, gap, 0) for x in rows], rows)
            rows = [np.concatenate([x[:gap], y[gap:]]) for x, y in zip(rows, joined, strict=True)]
            gap *= 2
        return tiles_of(ops, rows, tiles)

    def reduce(ops, tiles):
        if ops.axis is None or not ops.keep_dims:
            return slow_reduce(ops, tiles)
        rows = rows_of(ops, tiles)
        order = np.random.default_rng(0).permutation(len(rows[0]))
        rows = [x[order] for x in rows]
        while half := len(rows[0]) // 2:
            rows = combined(ops, tiles, [x[:half] for x in rows], [x[half:] for x in rows])
        return tiles_of(ops, rows, tiles)

    slow_reduce = interpreter.ReduceOps.generic_reduce
    interpreter.ScanOps.generic_scan, interpreter.ReduceOps.generic_reduce = scan, reduce
    # A compiled kernel does not check its integers for overflow either.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    # It rewrites assignments of bare numbers, of which a traced kernel has none.
    rewrite = interpreter.FunctionRewriter.rewrite_ast
    interpreter.FunctionRewriter.rewrite_ast = lambda own: (
        own.fn if own.fn.__module__ == driver.__name__ else rewrite(own)
    )
