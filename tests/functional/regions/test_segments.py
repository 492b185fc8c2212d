"""What the oracle's random segments do not reach: long ones, stray indices, jagged tensors."""

import math
import pickle

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError, nn
from poolgpu import functional as P
from poolgpu._engines.tensor.strategy import CPU
from poolgpu.testing import reference
from tests.functional.regions.support import INDEX, LENGTHS, images, value_and_gradient, verify
from tests.watch import FULL

SMOOTH = ["var", "std", "logsumexp", "soft"]
PICKING = ["max", "min", "median", "mode"]
KEPT = torch.tensor([1, 1, 0, 1, 1, 0, 1, 1, 1], dtype=torch.bool)
STRAY = INDEX.masked_scatter(~KEPT, torch.tensor([-1, 255]))


def arguments(reduce):
    if reduce == "weighted":
        return {"reduce": "mean", "weight": torch.arange(9.0)[:, None]}
    own = {"q": 0.3} if reduce == "quantile" else {"return_indices": reduce in PICKING}
    return {"reduce": reduce, **own}


def values(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.fixture(params=["torch", "webgpu", "triton"] if FULL else ["torch"])
def engine(request):
    """The oracle's random calls reach each engine by default."""
    with poolgpu.backend(request.param):
        yield


each_statistic = pytest.mark.parametrize("reduce", [*SMOOTH, "median", "quantile", "mode"])
each_kind = pytest.mark.parametrize("reduce", ["weighted", "max", "std", "soft", "quantile"])


@each_statistic
def test_long_segments_beside_short_and_odd_ones(reduce, engine):
    lengths = torch.tensor([600, 1, 0, 257, 3, 300, 260])
    x = 1000 + images(shape=(int(lengths.sum()), 2))
    x[700, 0], x[900, 1], x[-260:, 0], x[-260:, 1] = math.nan, math.inf, -math.inf, 7
    index = torch.repeat_interleave(lengths)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    verify("segment_pool", x[order], index=index[order], **arguments(reduce))


@pytest.mark.parametrize("reduce", ["std", "quantile", "mode"])
def test_segments_that_take_several_chunks(reduce, monkeypatch):
    monkeypatch.setattr(CPU, "thread_bytes", 256)
    index = torch.repeat_interleave(torch.tensor([0, 0, 150, 3, 0, 20, 9, 9, 0])).flip(0)
    x = (images(shape=(2, len(index), 3)) * 3).round()
    verify("segment_pool", x, index=index, size=9, dim=1, **arguments(reduce))


@each_statistic
def test_mostly_empty_segments(reduce):
    verify("segment_pool", images(shape=(9, 2)), index=INDEX * 6000, **arguments(reduce))


@pytest.mark.parametrize("reduce", ["sum", "weighted", "max", "std", "median"])
def test_the_index_of_a_masked_cell_may_be_anything(reduce, engine):
    x = images(shape=(9, 3)).masked_fill(~KEPT[:, None], math.nan)
    for mask in KEPT[:, None], KEPT[:, None] & (x < 1):
        verify("segment_pool", x, index=STRAY, mask=mask, **arguments(reduce))
    assert len(values(P.segment_pool(x, index=STRAY, mask=mask, **arguments(reduce)))) == 4
    assert len(values(P.segment_pool(x, index=STRAY, mask=x > 9, **arguments(reduce)))) == 0


@pytest.mark.parametrize("reduce", ["weighted", "median"])
@pytest.mark.parametrize("size", [0, 3])
def test_the_index_of_a_cell_that_one_channel_keeps_is_checked(reduce, size):
    mask = torch.tensor([True, False]).expand(9, 2)
    with pytest.raises(ArgumentError, match=f"index holds .*size={size}"):
        P.segment_pool(torch.ones(9, 2), index=INDEX, size=size, mask=mask, **arguments(reduce))


def test_bad_offsets_are_named():
    with pytest.raises(ArgumentError, match=r"offsets holds 2 at position 2: .* end at 9"):
        P.segment_pool(torch.ones(9), "sum", offsets=torch.tensor([0, 5, 2, 9]))


def jagged(x, offsets, lengths=None):
    offsets, lengths = (each and torch.tensor(each) for each in (offsets, lengths))
    return torch.nested.nested_tensor_from_jagged(x, offsets, lengths)


@pytest.mark.parametrize("reduce", ["sum", "min", "std", "median"])
@pytest.mark.parametrize("items", [([0, 4, 4, 9],), ([1, 4, 4, 8], [2, 0, 3])])
def test_jagged_tensors(reduce, items, engine):
    x = jagged(images(shape=(9, 3)), *items)
    for mask in None, x > -0.5:
        got, expected = (
            pool(x, mask=mask, **arguments(reduce))
            for pool in (P.segment_pool, lambda x, **own: reference("segment_pool", x, **own))
        )
        assert_close(got, expected, check_dtype=False, equal_nan=True)


def test_items_that_overlap_are_refused():
    with pytest.raises(ArgumentError, match="input has items that overlap"):
        P.segment_pool(jagged(torch.ones(9, 3), [0, 2, 9], [3, 4]), "var")


@each_kind
def test_first_and_second_derivatives_in_both_modes(reduce, engine):
    def pool(x):
        own = {"index": STRAY, "mask": KEPT[:, None], "fill_value": 0} | arguments(reduce)
        return values(P.segment_pool(x, **own)).nan_to_num()

    x = images(torch.float64, (9, 2)).requires_grad_()
    modes = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(pool, x, check_forward_ad=True, **modes)
    assert gradgradcheck(lambda x: pool(x).square(), x, check_fwd_over_rev=True, **modes)


@pytest.mark.parametrize("reduce", SMOOTH)
def test_higher_derivatives_are_accurate_far_from_0(reduce):
    def derivatives(x):
        def pool(x):
            return P.segment_pool(x, reduce, lengths=torch.tensor([300, 20]))

        t = images(x.dtype, (321, 2))[1:]
        gradient = torch.func.grad(lambda x: pool(x).sum())
        return [torch.func.jvp(each, (x,), (t,))[1].double() for each in (pool, gradient)]

    x = 1e5 + images(shape=(320, 2))
    for got, expected in zip(derivatives(x), derivatives(x.double()), strict=True):
        assert (got - expected).abs().max() <= 1e-3 * expected.abs().max()


@each_kind
def test_vmap_over_the_input_the_index_and_the_mask(reduce):
    def pool(x, index, mask):
        return P.segment_pool(x, index=index, size=5, mask=mask, **arguments(reduce))

    batches = images(shape=(2, 9, 3)), torch.stack([INDEX, 3 - INDEX]), images(shape=(2, 9, 1)) < 1
    for each in pool, torch.func.grad(lambda *all: values(pool(*all)).nan_to_num().square().sum()):
        for dims in (0, None, None), (None, 0, None), (None, None, 0):
            given = [b if d == 0 else b[0] for b, d in zip(batches, dims, strict=True)]
            second = [b[int(d == 0)] for b, d in zip(batches, dims, strict=True)]
            got = torch.utils._pytree.tree_map(lambda y: y[1], torch.vmap(each, dims)(*given))
            assert_close(got, each(*second), equal_nan=True)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"] if FULL else ["aot_eager"])
def test_one_graph_serves_every_size(compiler):
    def step(x, index, offsets):
        median, at = P.segment_pool(x, "median", index=index, size=4, return_indices=True)
        std = P.segment_pool(x, "std", index=index, size=4, mask=x < 1)
        others = [P.segment_pool(x, "quantile", q=0.3, offsets=offsets)] if FULL else []
        others += [P.segment_pool(x, "mean", offsets=offsets, weight=x.exp())] if FULL else []
        return torch.cat([median + at, std, *others]).nan_to_num()

    torch.compiler.reset()
    compiled = torch.compile(step, backend=compiler, fullgraph=True, dynamic=True)
    for at, offsets in enumerate([[0, 4, 4, 9], [0, 1, 5, 6, 6, 11]]):
        x, places = images(shape=(offsets[-1], 3 + at * 4)), torch.tensor(offsets)
        index = torch.arange(len(x)) % 3
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            got = value_and_gradient(lambda x, i=index, o=places: compiled(x, i, o), x)
        assert_close(got, value_and_gradient(lambda x, i=index, o=places: step(x, i, o), x))


@each_kind
def test_a_device_tensor_and_a_plan(reduce):
    x, own = images(shape=(9, 3)), {"index": INDEX} | arguments(reduce)
    for mask in None, x < 1:
        expected = values(P.segment_pool(x, mask=mask, **own))
        there = mask if mask is None else poolgpu.to_device(mask)
        got = values(P.segment_pool(poolgpu.to_device(x), mask=there, **own))
        assert_close(got.to_torch(), expected, equal_nan=True)
        for name in "auto", "webgpu", "triton":
            with poolgpu.backend(name):
                plan = poolgpu.explain(P.segment_pool, x.to("meta"), mask=mask, **own)
            assert plan.output_shape == expected.shape


def test_the_module_stores_the_options_and_a_call_may_give_another_size():
    x, pool = images(shape=(9, 3)), nn.SegmentPool("quantile", size=6, q=0.25, fill_value=0)
    assert repr(pool) == "SegmentPool(reduce='quantile', size=6, fill_value=0, q=0.25)"
    expected = P.segment_pool(x, "quantile", index=INDEX, size=6, q=0.25, fill_value=0)
    assert_close(pickle.loads(pickle.dumps(pool))(x, index=INDEX), expected)
    assert_close(pool(x, index=INDEX, size=4), expected[:4])
    own = {"lengths": LENGTHS, "mask": x < 1, "weight": x.exp()}
    assert_close(nn.SegmentPool("mean")(x, **own), P.segment_pool(x, "mean", **own))
