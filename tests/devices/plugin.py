"""`--device`: runs the tests of `SUITES` with poolgpu's calls on that device.

Those tests are written for CPU tensors. Each call's tensors go to the device with their strides,
and its results and gradients come back with theirs. A call with a float64 tensor stays on the host
if the device cannot hold one.
"""

from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from poolgpu._engines.triton import driver
from poolgpu._ops.tensors import bits
from poolgpu._platform import devices
from poolgpu.testing._arrays import copied
from tests.devices import faults, stand_in

STAND_INS = {"cuda-stand-in": faults.Cuda, "mps-stand-in": faults.Mps}

_TESTS = Path(__file__).parents[1]
ONLY_THERE = _TESTS / "devices" / "there"
"""Tests that make their own tensors on the `device`."""
_TRITON = _TESTS / "engines" / "triton" / "test_traversals.py"
SUITES = [
    ONLY_THERE,
    _TESTS / "properties",
    *[_TESTS / "functional" / f"test_{name}.py" for name in ("cases", "overflow", "statistics")],
    _TESTS / "functional" / "regions" / "test_values.py",
]


def open_device(name):
    """The torch device for `--device`."""
    if name not in STAND_INS:
        try:
            return torch.ones(1, device=name).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise pytest.UsageError(f"--device {name}: {str(error).splitlines()[0]}") from None
    stand_in.install(STAND_INS[name]())
    # poolgpu takes the stand-in for the device that it plays.
    played = name.removesuffix("-stand-in")
    for row in devices.TRUSTED.values():
        row |= {stand_in.NAME: row[played]} if played in row else {}
    devices.WITH_FLOAT64 |= {stand_in.NAME} if played in devices.WITH_FLOAT64 else set()
    return torch.device(stand_in.NAME, 0)


def is_left_out(path, device):
    if device is None:
        return path == ONLY_THERE
    is_stand_in = device.type == stand_in.NAME
    is_run = {
        ONLY_THERE / "test_stand_in.py": is_stand_in,
        ONLY_THERE / "test_routing.py": is_stand_in and isinstance(stand_in.playing, faults.Cuda),
        ONLY_THERE / "test_cuda.py": device.type == "cuda",
    }
    suites = [*SUITES, _TRITON] if has_triton(device) else SUITES
    is_near = any(path.is_relative_to(each) or each.is_relative_to(path) for each in suites)
    return not is_run.get(path, is_near)


def has_triton(device):
    return device.type in driver.DEVICE_TYPES and driver.is_installed()


class _Moved(torch.autograd.Function):
    @staticmethod
    def forward(x, device):
        return copied(x, device)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.source, ctx.target = inputs[0].device, inputs[1]
        if not output.is_floating_point():
            ctx.mark_non_differentiable(output)

    @staticmethod
    def backward(ctx, grad):
        return _Moved.apply(grad, ctx.source), None

    @staticmethod
    def jvp(ctx, tangent, _):
        return _Moved.apply(tangent, ctx.target)

    @staticmethod
    def vmap(info, dims, x, device):
        return _Moved.apply(x, device), dims[0]


class CallsOn(TorchFunctionMode):
    """Moves each call of poolgpu on CPU tensors to `device`, and counts them."""

    def __init__(self, device):
        super().__init__()
        self.device, self.calls = device, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = args, kwargs or {}
        if not (
            str(getattr(function, "__module__", "")).startswith("poolgpu.") and self._fits(given)
        ):
            return function(*args, **given[1])
        moved = tree_map_only(torch.Tensor, lambda x: _Moved.apply(x, self.device), given)
        results = function(*moved[0], **moved[1])
        self.calls += 1
        assert all(each.device == self.device for each in tree_leaves(results))
        for before, after in zip(tree_leaves(given), tree_leaves(moved), strict=True):
            if torch.is_tensor(before) and torch.func.debug_unwrap(before) is before:
                kept = torch.equal(bits(before.detach().resolve_neg()), bits(copied(after, "cpu")))
                assert kept, "the call changed an argument"
        return tree_map_only(torch.Tensor, lambda y: _Moved.apply(y, torch.device("cpu")), results)

    def _fits(self, given):
        tensors = [each for each in tree_leaves(given) if hasattr(each, "__torch_function__")]
        return all(
            type(x) in (torch.Tensor, torch.nn.Parameter)
            and x.is_cpu
            and x.layout is torch.strided
            and not (x.is_nested or x.is_complex())
            and (x.dtype != torch.float64 or devices.has_float64(self.device))
            for x in tensors
        )
