"""What the `triton` backend takes, what it compiles, and what it leaves the process."""

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.registry import ENGINES
from poolgpu._engines.triton import driver
from poolgpu._engines.triton.launch import recording
from poolgpu._engines.triton.traversals import scan
from tests.dispatch.families import FAMILIES, sample
from tests.engines.triton.interpreter import on_triton, watched
from tests.engines.triton.samples import SAMPLES, launches_of
from tests.processes import in_new_process
from tests.watch import FULL

LEFT_TO_TENSOR_OPS = {"unpool": "unpooling", "fractional": "fractional pooling", "mode": "the mode"}


@pytest.mark.parametrize("name", FAMILIES)
def test_it_has_kernels_for_all_but_a_few_families_and_names_those(name):
    reason = next((text for start, text in LEFT_TO_TENSOR_OPS.items() if start in name), None)
    x = sample().requires_grad_()
    with poolgpu.backend("triton"), recording() as launches:
        if reason:
            with pytest.raises(poolgpu.DeviceError, match=f"Triton has no kernel for {reason}"):
                FAMILIES[name].ours(x)
            return
        y = FAMILIES[name].ours(x)
        forward = len(launches)
        y.backward(y.detach())
    assert 0 < forward < len(launches)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: P.max_pool1d(torch.zeros(1, 4, dtype=torch.int32), 2), "for torch.int32"),
        (lambda: P.max_pool1d(torch.empty(1, 2**23), scan.LONGEST + 1, 1), r"over 2\*\*22 cells"),
        (
            lambda: P.sum_pool(torch.ones(9), None, 1, "same", footprint=_COMB, dilation=9999),
            "reaches far past the input",
        ),
    ],
)
def test_it_says_why_it_leaves_a_call(call, reason):
    with poolgpu.backend("triton"), pytest.raises(poolgpu.DeviceError, match=reason):
        call()


_LAYOUTS = "contiguous", "channels_last"
_COMB = torch.arange(199) % 2 == 0


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        (name, layout)
        for at, name in enumerate(SAMPLES)
        for layout in (_LAYOUTS if FULL else [_LAYOUTS[at % 2]])
    ],
)
def test_a_new_batch_or_image_size_compiles_nothing(name, layout):
    (_, channels, *sides), pool = SAMPLES[name]
    sizes = (2, 0), (1, 3), (3, 8)
    shapes = [(batch, channels, *[side + more for side in sides]) for batch, more in sizes]
    first, *others = [
        {(each.source, each.warps) for each in launches_of(pool, shape, torch.float32, layout)}
        for shape in shapes
    ]
    assert all(other <= first for other in others)


@pytest.mark.parametrize("kernel", [3, 15])
def test_a_max_keeps_one_byte_for_each_window(kernel):
    x, saved = torch.empty(1, 2, 30, 30, requires_grad=True), []
    hooks = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None)
    with poolgpu.backend("triton"), recording(), hooks:
        y = P.max_pool2d(x, kernel, 1)
    assert sum(each.nbytes for each in saved) == y.numel()


@pytest.mark.parametrize("pool", [P.max_pool1d, P.avg_pool1d])
@pytest.mark.parametrize("kernel", [3, 21])
def test_the_last_items_of_over_2_to_the_31(kernel, pool):
    """Only the last program runs. Memory that is never touched costs nothing."""
    from triton.runtime.interpreter import interpreter_builder

    x = torch.empty(2**17 + 1, 2**14 + 1, dtype=torch.float16)
    x[-4:].normal_()
    with poolgpu.backend("triton"), recording() as launches:
        y = pool(x, kernel, 1, kernel // 2)
    ((source, programs, warps, arguments),), place = launches, interpreter_builder.set_grid_idx
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpreter_builder, "set_grid_dim", lambda *_: None)
        patch.setattr(interpreter_builder, "grid_dim", (programs, 1, 1), raising=False)
        patch.setattr(interpreter_builder, "set_grid_idx", lambda *_: place(programs - 1, 0, 0))
        with watched():
            driver.run(source, 1, warps, arguments, x.device)
    with poolgpu.backend("torch"):
        torch.testing.assert_close(y[-1, -1:], pool(x[-1:], kernel, 1, kernel // 2)[0, -1:])


def test_explain_lists_the_kernels_and_runs_none():
    x = torch.empty(16, 1, 352, 352, device="meta")
    with on_triton() as launches:
        plan = poolgpu.explain(P.avg_pool2d, x, 31, 1, 15)
    assert plan.backend == "triton" and str(plan).count("scanned, ") == 2 and not launches


def test_a_compiled_graph_runs_its_kernels_forward_and_backward():
    def pool(x):
        return P.max_pool2d(x, 3, 2, 1)

    x = sample().requires_grad_()
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    with on_triton() as launches:
        (gradient,) = torch.autograd.grad(compiled(x).sum(), x)
    assert torch.equal(gradient, torch.autograd.grad(torch.max_pool2d(x, 3, 2, 1).sum(), x)[0])
    assert len(launches) == 2


@in_new_process()
def test_triton_is_imported_only_by_a_launch_and_its_own_interpreter_needs_no_help():
    import sys

    x = torch.randn(1, 2, 12, 12, requires_grad=True)
    with poolgpu.backend("auto"):
        P.max_pool2d(x, 9, 1, 4).sum().backward()
    assert "triton" not in sys.modules
    with poolgpu.backend("triton"):
        (gradient,) = torch.autograd.grad(P.max_pool2d(x, 9, 1, 4).sum(), x)
    assert torch.equal(gradient, x.grad)


def test_a_plan_for_a_zero_does_not_serve_its_negative():
    x = torch.full((1, 1, 1), -1.0)
    for zero in 0.0, -0.0:
        padded = {"padding": "same", "padding_mode": "constant", "padding_value": zero}
        with on_triton():
            results = [P.max_pool(x, 3, **padded), P.max_pool(x, 1, mask=x > 0, fill_value=zero)]
            results += [P.median_pool(x, kernel, **padded) for kernel in (3, 51)]
        assert [str(y.item()) for y in results] == [str(zero)] * 4


def test_a_gradient_of_zeros_that_has_no_memory():
    x = sample().requires_grad_()
    with on_triton():
        P.avg_pool2d(x, 3, 1).sgn().sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("name", ["divisor_override", "min_count"])
def test_a_gpus_routing_takes_an_argument_that_the_compiler_has_made_symbolic(name, monkeypatch):
    def pool(x, number):
        return P.avg_pool2d(x, 3, 1, 1, **{name: number})

    monkeypatch.setitem(ENGINES, "cpu", ENGINES["cuda"])
    torch.compiler.reset()
    compiled, x = torch.compile(pool, backend="aot_eager", fullgraph=True), sample()
    with poolgpu.backend("auto"):
        for number in 5, 7:
            torch.testing.assert_close(compiled(x, number), pool(x, number))
