"""What `torch.profiler` shows of a call."""

import contextlib
from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._dispatch import profiler
from tests.dispatch.families import FAMILIES, each_family, sample, value_and_gradient
from tests.watch import shaders_winning

each_backend = pytest.mark.parametrize(
    ("name", "engine"), [("webgpu", "webgpu"), ("torch", "torch"), ("auto", "torch")]
)


@contextlib.contextmanager
def profiled():
    """Gives a list, which afterwards holds our events."""
    events = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield events
    events += [event for event in profile.events() if event.name.startswith("poolgpu::")]


def around(event):
    return [event.cpu_parent.name, *around(event.cpu_parent)] if event.cpu_parent else []


def names(events):
    return Counter(event.name.removeprefix("poolgpu::") for event in events)


@each_backend
def test_each_call_has_its_functions_name_and_its_engines(name, engine):
    x = sample()
    with poolgpu.backend(name), profiled() as events:
        for _ in range(2):  # The second time, the op is recalled.
            P.max_pool2d(x, 2)
        poolgpu.nn.AdaptiveAvgPool2d(1)(torch.nn.Parameter(x))
        P.avgpool2d(input=x, kernelSize=2)
        poolgpu.onnx.global_max_pool(np.ones((1, 1, 4), np.float32))
    calls = {"max_pool2d": 2, "adaptive_avg_pool2d": 1, "avgpool2d": 1, "onnx.global_max_pool": 1}
    assert names(events) == calls | {f"{call}[{engine}]": n for call, n in calls.items()}


@each_backend
@each_family
def test_backward_is_named_after_its_forward_and_no_bit_changes(pool, name, engine):
    with poolgpu.backend(name):
        expected = value_and_gradient(pool, sample())
        with profiled() as events:
            got = value_and_gradient(pool, sample())
    assert_close(got, expected, rtol=0, atol=0)
    calls = events[0].name, f"{events[0].name}_backward"
    assert "pool" in calls[0].removeprefix("poolgpu")
    assert {event.name for event in events} == {*calls, *(f"{call}[{engine}]" for call in calls)}
    assert all(e.name.partition("[")[0] in around(e) for e in events if "[" in e.name)


def test_a_tiny_call_claims_no_other_ops_backward():
    x = sample().requires_grad_()
    with poolgpu.backend("auto"), profiled() as events:
        P.avg_pool2d(x.sin(), 2).cos().sum().backward()
    inside = {child.name for event in events for child in event.cpu_children}
    assert "AvgPool2DBackward0" in inside
    assert not inside & {"SinBackward0", "CosBackward0"}


def test_auto_shows_the_engine_that_it_chose():
    with poolgpu.backend("auto"), shaders_winning(), profiled() as events:
        P.median_pool2d(sample(), 3)
    assert names(events) == {"median_pool2d": 1, "median_pool2d[webgpu]": 1}


def test_the_op_lends_its_name_where_the_calls_is_unknown(backend):
    pool = FAMILIES["max"].ours
    compiled = torch.compile(lambda x: pool(x), backend="aot_eager", fullgraph=True)
    earlier = pool(sample().requires_grad_()).sum()
    with profiled() as events:
        earlier.backward()
        compiled(sample())
    assert {f"WinnerScatterAdd[{backend}]", f"OrderStatistic[{backend}]"} <= names(events).keys()


def test_a_refused_call_does_not_lend_its_name_to_the_next():
    with profiled() as events:
        with pytest.raises(poolgpu.ArgumentError):
            P.max_pool2d(sample(), 0)
        P.avg_pool2d(sample(), 2)
    assert names(events)["max_pool2d"] == names(events)["avg_pool2d"] == 1


@each_backend
def test_no_event_is_made_while_no_profiler_runs(name, engine, monkeypatch):
    made, x = [], sample().requires_grad_()
    with poolgpu.backend(name):
        with profiled():
            earlier = P.max_pool2d(x, 2)
        monkeypatch.setattr(profiler, "profiler_event", made.append)
        (earlier + P.max_pool2d(x, 2)).sum().backward()
    assert not made
