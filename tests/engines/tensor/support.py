"""Ways to send small CPU tensors down the paths of large ones."""

import contextlib
import math
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from poolgpu._dispatch import routing
from poolgpu._engines.cpp import engine as cpp
from poolgpu._engines.registry import TENSOR_OPS
from poolgpu._engines.tensor import engine, kernels, scratch, tensors
from poolgpu._engines.tensor.direct import plans
from poolgpu._engines.tensor.norms import arithmetic, powers
from poolgpu._engines.tensor.sorting import network
from poolgpu._engines.tensor.strategy import CPU
from poolgpu._engines.tensor.traversal import folds, sweep
from poolgpu._platform import devices
from poolgpu._publish import cache
from tests.oracle import FLOATS, INTEGERS, Knobs, check, random_call

DTYPES = ("float32",) * 6 + FLOATS * 2 + INTEGERS


def check_random_calls(count, **knobs):
    """Two calls in three have a backward pass, without which max takes another way."""
    rng = random.Random(0)
    for seed in range(count):
        check(random_call(rng, Knobs(**knobs)), seed, gradient=seed % 3 > 0)


def _forget():
    sweep._cached.cache_clear()
    kernels._for_layout.cache_clear()
    engine._shortcut.cache_clear()
    cpp._kernel.cache_clear()
    cpp._shortcut.cache_clear()
    routing._fastest.cache_clear()
    routing._is_any_faster.cache_clear()
    plans.plan_for.cache_clear()
    cache._calls.clear()
    tensors._tables.clear()
    devices.trusts.cache_clear()


@contextlib.contextmanager
def changed(*changes):
    """Sets each `(owner, name, value)`, with no plan remembered from before or kept after."""
    with pytest.MonkeyPatch.context() as patch:
        for change in changes:
            patch.setattr(*change)
        _forget()
        try:
            yield
        finally:
            _forget()


def budgets(strategy, nbytes):
    """The changes that give each of a strategy's limits on memory that value."""
    return [(strategy, f"{name}_bytes", nbytes) for name in ("thread", "tile", "chunk", "table")]


NO_CPP = cpp, "FEW_CELLS", math.inf
NO_KERNELS = ((kernels, "chosen", lambda op, operands: None),)
SMALL_CHUNKS = (
    (CPU, "thread_bytes", 1024),
    (CPU, "tile_bytes", 1024),
    (CPU, "chunk_bytes", 2048),
    (CPU, "table_bytes", 16384),
)
AS_IF_LARGE = (
    (tensors, "FEW_CELLS", 0),
    (scratch, "LEAST_BYTES", 1),
    (powers, "FEW_CELLS", 0),
    (folds, "SERIAL_TERMS", 16),
    (network, "_WINDOWS_PER_TAP", 0),
    (arithmetic, "MANY_CELLS", 0),
)


class Ops(TorchDispatchMode):
    """Lists the ops that the engine runs, and counts the cells that they write."""

    def __init__(self):
        super().__init__()
        self.ops, self.devices, self.cells = [], set(), 0
        self.on_floats = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.ops.append(op)
        for x in filter(torch.is_tensor, torch.utils._pytree.tree_leaves(result)):
            # A footprint is lifted on its way from the host.
            if op is not torch.ops.aten.lift_fresh.default:
                self.devices.add(x.device.type)
            if x.is_floating_point():
                self.on_floats.add(op.overloadpacket.__name__)
            self.cells += 0 if op.is_view else x.numel()
        return result

    def names(self):
        return [op.overloadpacket.__name__ for op in self.ops]

    def kernels(self):
        """The names of those that touch data: neither a view nor an allocation."""
        names = [op.overloadpacket.__name__ for op in self.ops if not op.is_view]
        return [
            name
            for name in names
            if "empty" not in name and name not in ("_unsafe_view", "as_strided_")
        ]


@contextlib.contextmanager
def engine_ops():
    """Around a whole call, a dispatch mode would see only poolgpu's one custom op."""
    mode, run = Ops(), TENSOR_OPS.run

    def watched(op, *operands):
        with mode:
            return run(op, *operands)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TENSOR_OPS, "run", watched)
        yield mode
