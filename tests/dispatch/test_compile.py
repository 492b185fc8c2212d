"""torch.compile, with no graph break."""

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from tests.dispatch.families import (
    FAMILIES,
    INDICES,
    SHAPE,
    each_family,
    sample,
    value_and_gradient,
)
from tests.watch import FULL


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


@each_family
def test_each_family(pool):
    assert_close(value_and_gradient(compiled(pool), sample()), value_and_gradient(pool, sample()))


def pool_and_unpool(x):
    values, indices = P.max_pool2d(x, 2, return_indices=True)
    return P.max_unpool2d(values, indices, 2, output_size=x.shape[-2:])


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: P.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: P.avg_pool2d(x, 3, 2, "same", mask=x > -1),
        lambda x: P.lp_pool2d(x, 2.0, 2),
        lambda x: P.adaptive_avg_pool2d(x, (2, 3)),
        lambda x: P.adaptive_max_pool2d(x, (2, 3)),
        lambda x: P.avg_pool2d(x, x.shape[2:]),
        P.global_max_pool,
        P.gem_pool,
        pool_and_unpool,
    ],
    ids=["max", "same", "lp", "adaptive", "adaptive_max", "kernel", "global", "gem", "unpool"],
)
def test_a_new_size_compiles_nothing(pool):
    """Only a window that outgrows its winners' dtype does, as the graph holds that dtype."""
    dynamic = compiled(lambda x: pool(x), dynamic=True)
    value_and_gradient(dynamic, sample((2, 3, 9, 8)))
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in sample((4, 3, 12, 11)), sample((5, 2, 10, 25)):
            assert_close(value_and_gradient(dynamic, x), value_and_gradient(pool, x))


def test_a_window_that_outgrows_its_winners():
    dynamic = compiled(P.global_max_pool, dynamic=True)
    for x in sample((2, 3, 9, 8)), sample((2, 3, 20, 19)):
        assert_close(value_and_gradient(dynamic, x), value_and_gradient(P.global_max_pool, x))


def test_arguments_that_change_between_calls():
    def pool(x, p, kernel, value):
        return P.lp_pool2d(x, p, kernel, padding=1, padding_mode="constant", padding_value=value)

    dynamic = compiled(pool)
    for arguments in [(2.0, 2, 0.5), (4.0, 3, 1.5), (6.0, 2, 2.5)]:
        assert_close(dynamic(sample(), *arguments), pool(sample(), *arguments))


def between_elementwise_ops(x, p):
    x = P.avg_pool2d(pool_and_unpool(x * 2).relu(), 3, 1, 1)
    return P.gem_pool(x + 1, p).sum()


def only_pooling(x, p):
    """Inductor checks the strides of each result, and has no C++ to compile."""
    return P.avg_pool2d(P.max_pool2d(x, 2, 1), 3, 1, 1)


@pytest.mark.parametrize("network", [only_pooling, *[between_elementwise_ops] * FULL])
def test_inductor(network):
    def step(function):
        x = sample().contiguous(memory_format=torch.channels_last).requires_grad_()
        p = torch.tensor([2.0, 3.0], requires_grad=True)
        y = function(x, p)
        return y, torch.autograd.grad(y, (x, p), torch.ones_like(y), allow_unused=True)

    # These spare the C++ compiler's probes and headers, which take longer than the kernels.
    options = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    assert_close(step(compiled(network, "inductor", options=options)), step(network))


def test_transforms_inside_a_compiled_function():
    per_sample = torch.func.vmap(torch.func.grad(lambda x: FAMILIES["max"].ours(x).square().sum()))
    batch = sample((3, *SHAPE))
    assert_close(compiled(per_sample)(batch), per_sample(batch))


def test_autocast_inside_and_outside():
    pool, x = compiled(lambda x: P.avg_pool3d(x, 2)), sample((1, 1, 2, 2, 2), torch.bfloat16)
    with torch.autocast("cpu"):
        assert pool(x).dtype == torch.float32
    assert pool(x).dtype == torch.bfloat16


def test_indices_are_still_checked():
    unpool = compiled(lambda x, indices: P.max_unpool2d(x, indices, 2))
    with pytest.raises(poolgpu.ArgumentError, match="index 80"):
        unpool(sample(), INDICES + 1)


def test_an_eager_backward_inside_compiled_code(backend):
    graphs = []

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    pool, x = FAMILIES["max"].ours, sample().requires_grad_()
    y = pool(x)
    torch.compile(lambda y, grad: y.backward(grad), backend=record)(y, sample(y.shape, seed=1))
    assert_close(x.grad, value_and_gradient(pool, x)[1])
    assert not graphs, "the compiler went into the backend"


def by_compiled_autograd(loss):
    """Runs backward, and says how many graphs that took."""
    graphs = []

    def compile_whole(graph):
        graphs.append(graph)
        return compiled(graph)

    with torch._dynamo.compiled_autograd._enable(compile_whole, dynamic=False):
        loss.backward()
    return len(graphs)


@pytest.mark.parametrize(("name", "every"), [("torch", 1), ("webgpu", 9), ("auto", 4)])
def test_compiled_autograd_takes_each_familys_backward(name, every):
    families = list(FAMILIES.values())[:: 1 if FULL else every]

    @poolgpu.backend(name)
    def step():
        x, p = sample().requires_grad_(), torch.tensor([2.0, 3.0], requires_grad=True)
        results = [P.gem_pool(x, p), *(family.ours(x) for family in families)]
        return torch.cat([y.flatten() for y in results]).square().sum(), (x, p)

    loss, leaves = step()
    assert by_compiled_autograd(loss) == 1
    assert_close([leaf.grad for leaf in leaves], torch.autograd.grad(*step()))


@pytest.mark.parametrize("compiles_forward", [False, True])
def test_compiled_autograd_at_new_sizes(compiles_forward):
    def pool(x):
        return P.max_pool2d(x, 3, 2, "same")

    forward = compiled(pool) if compiles_forward else pool
    for shape in (2, 3, 9, 8), (4, 3, 12, 11), *[(3, 2, 7, 14)] * FULL:
        x = sample(shape).requires_grad_()
        by_compiled_autograd(forward(x).sum())
        assert_close(x.grad, torch.autograd.grad(pool(x).sum(), x)[0])
