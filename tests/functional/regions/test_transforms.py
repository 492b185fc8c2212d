"""Derivatives, `vmap`, autocast and the compiler."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from poolgpu import ArgumentError
from poolgpu import functional as P
from tests.functional.regions.support import (
    BOXES,
    CALLS,
    INDEX,
    images,
    pool_of,
    value_and_gradient,
)
from tests.watch import FULL

each_case = pytest.mark.parametrize("case", CALLS)


@each_case
def test_first_and_second_derivatives_in_both_modes(case, backend):
    x, pool = images(torch.float64).requires_grad_(), pool_of(case)
    if backend == "triton" and case.startswith("roi") and not FULL:  # Its interpreter is slow.
        x = images(torch.float64, (1, 2, 2, 3)).requires_grad_()
        pool = partial(getattr(P, case), boxes=BOXES[1:2] / 4, output_size=1)
    modes = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(pool, x, check_forward_ad=True, **modes)
    assert gradgradcheck(lambda x: pool(x).square(), x, check_fwd_over_rev=True, **modes)


def test_boxes_get_no_gradient():
    assert not P.roi_align(images(), BOXES.clone().requires_grad_(), 2).requires_grad


@each_case
def test_vmap_over_the_input(case, backend):
    xs, gradient = (
        images(shape=(2, 3, 3, 7, 9)),
        torch.func.grad(lambda x: pool_of(case)(x).square().sum()),
    )
    for each in pool_of(case), gradient:
        assert_close(torch.vmap(each, 1)(xs), torch.stack([each(x) for x in xs.unbind(1)]))


@pytest.mark.parametrize(
    ("pool", "places"),
    [
        (lambda x, boxes: P.roi_align(x, boxes, 2), torch.stack([BOXES, BOXES.flip(0)])),
        (lambda x, boxes: P.roi_pool(x, boxes, 2), torch.stack([BOXES, BOXES.flip(0)])),
        (
            lambda x, i: P.segment_pool(x, "sum", index=i, size=4, dim=3),
            torch.stack([INDEX, 3 - INDEX]),
        ),
    ],
)
def test_vmap_over_the_places(pool, places, backend):
    x, gradient = images(), torch.func.grad(lambda x, each: pool(x, each).square().sum())
    for each in pool, gradient:
        expected = torch.stack([each(x, own) for own in places])
        assert_close(torch.vmap(each, (None, 0))(x, places), expected)


@each_case
def test_vmap_over_no_samples(case, backend):
    xs, gradient = images()[None][:0], torch.func.grad(lambda x: pool_of(case)(x).sum())
    assert torch.vmap(pool_of(case))(xs).shape == (0, *pool_of(case)(images()).shape)
    assert torch.vmap(gradient)(xs).shape == xs.shape


def test_vmap_over_the_index_needs_the_size():
    with pytest.raises(ArgumentError, match="size=None: must be given"):
        torch.vmap(lambda i: P.segment_pool(INDEX, "sum", index=i))(INDEX[None])


@each_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(case, dtype, backend):
    with torch.autocast("cpu", torch.bfloat16):
        y = pool_of(case)(images(dtype))
    assert_close(y, pool_of(case)(images(dtype)), rtol=0, atol=0)


def step(x, boxes, index):
    aligned = P.roi_align(x, [boxes[:2, 1:], boxes[2:, 1:]], 2, 0.5, 2) + P.roi_pool(x, boxes, 2)
    means = P.segment_pool(aligned, "mean", index=index, size=4)
    return means + P.segment_pool(aligned, "max", index=index, size=4, fill_value=0)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"] if FULL else ["aot_eager"])
def test_one_graph_serves_every_size(compiler):
    torch.compiler.reset()
    compiled = torch.compile(step, backend=compiler, fullgraph=True, dynamic=True)
    for at, (shape, count) in enumerate([((2, 3, 7, 9), 8), ((3, 3, 10, 6), 9)]):
        x, places = images(shape=shape), (BOXES.repeat(3, 1)[:count].clone(), INDEX[:count].clone())
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            got = value_and_gradient(lambda x, places=places: compiled(x, *places), x)
        assert_close(got, value_and_gradient(lambda x, places=places: step(x, *places), x))
    with pytest.raises(ArgumentError, match="index holds 4"):
        compiled(x.requires_grad_(), places[0], places[1] + 1)


def test_the_numbers_of_boxes_and_segments_may_depend_on_data():
    def step(x, boxes):
        kept = boxes[boxes[:, 1] >= 0]
        index = kept[:, 0].long()
        return P.segment_pool(P.roi_align(x, kept, 2), "max", index=index, size=int(x.max()))

    torch.compiler.reset()
    compiled, x = torch.compile(step, backend="aot_eager", fullgraph=True), images() * 2
    for boxes in BOXES, BOXES.abs():
        got, expected = (
            value_and_gradient(lambda x, f=f, b=boxes: f(x, b), x) for f in (compiled, step)
        )
        assert_close(got, expected)


def test_a_jagged_tensor_compiles():
    torch.compiler.reset()
    x = torch.nested.nested_tensor(list(images(shape=(9, 3)).split([4, 5])), layout=torch.jagged)
    compiled = torch.compile(
        lambda x: P.segment_pool(x, "max"), backend="aot_eager", fullgraph=True
    )
    assert_close(compiled(x), P.segment_pool(x, "max"))
