"""The registered op, and when a call goes through it."""

import json

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import poolgpu
from poolgpu import functional as P
from tests.dispatch.families import FAMILIES, each_family, sample, value_and_gradient
from tests.watch import FULL


class Recorder(TorchDispatchMode):
    """Keeps the custom op's first call for each class of `Op`."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "poolgpu":
            self.calls.setdefault(json.loads(args[-2])[0], (op, args))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("engine", "memory_format"),
    [
        ("webgpu", torch.contiguous_format),
        ("torch", torch.channels_last),
        *[("webgpu", torch.channels_last), ("torch", torch.contiguous_format)] * FULL,
    ],
)
def test_opcheck(engine, memory_format):
    x = sample().contiguous(memory_format=memory_format)
    with poolgpu.backend(engine), Recorder() as recorder:
        for family in ("max", "avg_masked", "lp", "unpool", "quantile", "var", "lp_min_count"):
            value_and_gradient(FAMILIES[family].ours, x)
        torch.func.jvp(lambda x: P.max_pool2d(x, 2, return_indices=True), (x,), (x,))
    assert len(recorder.calls) >= 14, list(recorder.calls)
    for name, (op, args) in recorder.calls.items():
        args = [
            arg.detach().requires_grad_(arg.is_floating_point()) if torch.is_tensor(arg) else arg
            for arg in args
        ]
        assert set(torch.library.opcheck(op, tuple(args)).values()) == {"SUCCESS"}, name


def profiled_names(pool):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        value_and_gradient(pool, sample())
    return {event.name for event in profile.events()}


def arithmetic(names):
    words = ("pool", "unfold", "conv", "im2col", "gather", "scatter", "pow", "sort", "amax")
    return [name for name in names if name.startswith("aten::") and any(w in name for w in words)]


@each_family
def test_the_shaders_leave_no_pooling_to_torch(pool):
    with poolgpu.backend("webgpu"):
        assert arithmetic(profiled_names(pool)) == []


@each_family
def test_the_profile_shows_the_torch_backend_at_work(pool):
    with poolgpu.backend("torch"):
        names = profiled_names(pool)
    assert arithmetic(names) or "aten::add" in names
    assert "poolgpu::pool" not in names, "plain calls skip the custom op"
