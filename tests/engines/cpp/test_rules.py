"""What holds for every engine holds on the short road to a C++ kernel too."""

import math
import mmap
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._arguments.segment_reducers import Reduce
from poolgpu._ops.op import unpacked
from tests.dispatch.families import sample, value_and_gradient
from tests.engines.cpp.support import SMALL_TASKS, on_kernels, twice
from tests.watch import FULL

SHAPE = 4, 8, 9, 10
SAMPLES = torch.rand(4, 8, 2, generator=torch.Generator().manual_seed(0))
INDICES = torch.randint(18 * 20, SHAPE, generator=torch.Generator().manual_seed(0))
BOXES = torch.tensor([[0, 0.5, 1, 7, 6.5], [3, 2, 2, 12, 5], [0, 1, 0, 4, 4]])
INDEX = torch.arange(288) * 7 % 11
POOLS = {
    "max": lambda x: P.max_pool2d(x, 3, 2, 1),
    "average": lambda x: P.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    "adaptive average": lambda x: P.adaptive_avg_pool2d(x, (2, 3)),
    "Lp": lambda x: P.lp_pool2d(x, 2.3, 3, 2, absolute=True),
    "fractional": lambda x: P.fractional_max_pool2d(x, 3, 4, _random_samples=SAMPLES),
    "unpooling": lambda x: P.max_unpool2d(x, INDICES, 2),
    "roi_align": lambda x: P.roi_align(x, BOXES, 3),
    "roi_pool": lambda x: P.roi_pool(x, BOXES, 3),
    "segment mean": lambda x: P.segment_pool(x.reshape(288, 10), "mean", index=INDEX, size=11),
    "segment max": lambda x: P.segment_pool(x.reshape(288, 10), "max", index=INDEX, size=11),
    "deviation": lambda x: P.std_pool(x, dim=(2, 3)),
    "logsumexp": lambda x: P.logsumexp_pool(x, dim=2),
}
each_pool = pytest.mark.parametrize("name", POOLS)
LAYOUTS = pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)


@each_pool
@LAYOUTS
def test_no_bit_depends_on_the_threads_or_on_an_earlier_call(name, layout):
    x, before, found = sample(SHAPE).to(memory_format=layout), torch.get_num_threads(), []
    try:
        with on_kernels(*SMALL_TASKS) as runs:
            for threads in 1, 2, 3, 7:
                torch.set_num_threads(threads)
                found.append(value_and_gradient(POOLS[name], x))
    finally:
        torch.set_num_threads(before)
    assert runs.total() >= 6
    for each in found[1:]:
        assert all(map(torch.equal, each, found[0]))
        assert [y.stride() for y in each] == [y.stride() for y in found[0]]


@each_pool
def test_a_second_derivative_and_a_batch_of_gradients(name):
    x = sample(SHAPE).requires_grad_()

    def derivatives():
        y = twice(POOLS[name])(x)
        grads = torch.stack([y, -y]).detach()
        batch = torch.autograd.grad(y, x, grads, retain_graph=True, is_grads_batched=True)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return batch, torch.autograd.grad(slope.square().sum(), x)

    with on_kernels() as runs:
        found = derivatives()
    with poolgpu.backend("torch"):
        assert_close(found, derivatives(), rtol=1e-4, atol=1e-4)
    assert runs


@each_pool
def test_a_result_may_be_written_to_before_backward(name):
    x = sample(SHAPE).requires_grad_()
    with on_kernels():
        wanted = torch.autograd.grad(POOLS[name](x).relu().sum(), x)
        y = twice(POOLS[name])(given := x * 1)
        if name not in ("Lp", "deviation", "logsumexp"):  # Those keep their input.
            given.zero_()
        assert y._base is None
        assert_close(torch.autograd.grad(y.relu_().sum(), x), wanted)


@pytest.mark.parametrize("name", ["max", "average", "Lp", "deviation", "logsumexp"])
@pytest.mark.parametrize("value", [3e38, 1e-30, -0.0, math.inf, math.nan])
def test_a_rare_value_changes_no_bit_of_another_window(name, value):
    x = sample(SHAPE)
    with on_kernels():
        before = POOLS[name](x)
        x[0, 0] = value
        assert torch.equal(POOLS[name](x).flatten(0, 1)[1:], before.flatten(0, 1)[1:])


def test_bad_places_are_refused_and_the_next_call_works():
    x, rows = sample(SHAPE), sample((288, 10))
    calls = [
        ("indices", lambda at: P.max_unpool2d(x, at, 2), INDICES, [-1, 360, 1 << 62]),
        ("boxes", lambda at: P.roi_align(x, at, 3), BOXES, [-1, 0.5, 4, math.nan]),
        ("boxes", lambda at: P.roi_pool(x, at, 3), BOXES, [4, math.inf]),
        ("index", lambda at: P.segment_pool(rows, "mean", index=at, size=11), INDEX, [-1, 11]),
        ("lengths", lambda at: P.segment_pool(rows, "max", lengths=at), INDEX.bincount(), [-1, 99]),
    ]
    with on_kernels():
        for name, pool, places, values in calls:
            wanted = twice(pool)(places)
            for value in values:
                wrong = places.clone()
                wrong.view(-1)[0] = value
                with pytest.raises(poolgpu.ArgumentError, match=name):
                    pool(wrong)
                assert torch.equal(pool(places), wanted)


def test_what_a_hook_gives_back_for_backward_is_not_trusted():
    def in_other_layout(saved):
        return saved.mT.contiguous().mT if saved.dim() > 1 else saved

    x = sample(SHAPE)
    with on_kernels():
        for pool in POOLS.values():
            wanted = value_and_gradient(twice(pool), x)
            with torch.autograd.graph.saved_tensors_hooks(lambda t: t, in_other_layout):
                assert_close(value_and_gradient(pool, x), wanted, rtol=0, atol=0)


def test_a_call_that_was_seen_on_the_cpu_is_not_taken_for_one_elsewhere(monkeypatch):
    x = sample(SHAPE)
    with on_kernels() as runs:
        twice(POOLS["max"])(x)
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        monkeypatch.setattr(poolgpu._publish.cache, "run", lambda request: "read anew")
        assert POOLS["max"](x) == "read anew"
    assert runs.total() == 2


def test_a_negative_zero_fills_an_empty_segment():
    x, lengths = sample((288, 10)), torch.tensor([288, 0])
    with on_kernels():
        for fill in 0.0, -0.0, 0.0:
            y = P.segment_pool(x, "max", lengths=lengths, fill_value=fill)
            assert y[1].signbit().tolist() == [str(fill) == "-0.0"] * 10


def test_a_max_keeps_a_byte_for_each_window():
    x, saved = sample((8, 4, 32, 32)).requires_grad_(), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with poolgpu.backend("auto"), hooks:
        y = P.max_pool2d(x, 3, 1, 1)
    assert [each.nbytes for each in saved] == [y.numel()]


def test_the_winners_of_another_engine_may_be_those_of_empty_windows():
    x, mask = sample(SHAPE), torch.arange(10) > 5

    def results():
        y, indices = unpacked(P.max_pool2d(x.requires_grad_(), 3, mask=mask, return_indices=True))
        return indices, torch.autograd.grad(y, x, torch.ones_like(y))

    with on_kernels() as runs:
        found = results()
    with poolgpu.backend("torch"):
        assert_close(found, results())
    assert runs == {"winners.cpp": 2} and found[0].min() == -1


def test_threads_call_at_once():
    x = sample((8, 16, 30, 30))

    def step(_):
        with poolgpu.backend("auto"):
            return value_and_gradient(POOLS["max"], x)

    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(step, range(24))
    assert all(all(map(torch.equal, each, first)) for each in others)


@pytest.mark.parametrize("side", [4, 24])
@pytest.mark.parametrize("trains", [False, True])
def test_random_samples_get_no_gradient(side, trains):
    x, samples = sample((4, 8, side, side)).requires_grad_(trains), SAMPLES.clone().requires_grad_()
    with poolgpu.backend("auto"):
        y = twice(P.fractional_max_pool2d)(x, 2, 2, _random_samples=samples)
    assert y.requires_grad == trains
    assert not trains or torch.autograd.grad(y.sum(), samples, allow_unused=True) == (None,)


@pytest.mark.skipif(not FULL, reason="it maps 10 GB")
def test_a_task_may_span_over_four_billion_cells():
    # Only the pages that are touched take memory.
    memory = mmap.mmap(-1, 2 * 1024 * 2200 * 2200, flags=mmap.MAP_PRIVATE)
    x = torch.frombuffer(memory, dtype=torch.bfloat16).view(1, 1024, 2200, 2200)
    wanted = torch.arange(1024).remainder(200).add(1).bfloat16().view(1, -1, 1, 1)
    x[..., -1:, -1:] = wanted
    with poolgpu.backend("auto"):
        assert torch.equal(P.fractional_max_pool2d(x, 2, 1), wanted)


def test_any_sampling_ratio_below_one_is_adaptive():
    with on_kernels() as runs:
        assert torch.equal(*[P.roi_align(sample(SHAPE), BOXES, 3, 1, n) for n in (0, -(2**70))])
    assert runs["boxes.cpp"] == 2


@pytest.mark.parametrize("reduce", get_args(Reduce))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_second_call_of_each_reducer_of_segments(reduce, dtype):
    x, options = sample((288, 10), dtype), {"q": 0.3} if reduce == "quantile" else {}

    def pool(x):
        return P.segment_pool(x, reduce, index=INDEX, size=11, **options)

    with on_kernels():
        first, second = value_and_gradient(pool, x), value_and_gradient(pool, x)
    assert_close(first, second, rtol=0, atol=0)


@LAYOUTS
@pytest.mark.parametrize("other", [torch.contiguous_format, torch.channels_last], ids=str)
def test_unpooling_reads_a_gradient_in_either_layout(layout, other):
    x = sample(SHAPE).to(memory_format=layout).requires_grad_()
    grad = sample((4, 8, 18, 20)).to(memory_format=other)
    with on_kernels() as runs:
        found = torch.autograd.grad(twice(POOLS["unpooling"])(x), x, grad)
    with poolgpu.backend("torch"):
        assert_close(found, torch.autograd.grad(POOLS["unpooling"](x), x, grad), rtol=0, atol=0)
    assert runs.total() == 3
