"""What only a real CUDA device can show: graphs and waits."""

import pytest
import torch

from poolgpu import functional as P

pytestmark = pytest.mark.usefixtures("backend")


def captured(pool, x):
    """A graph of a call and its backward, and the tensors that it writes."""
    x.requires_grad_()

    def step():
        y = pool(x)
        return y, torch.autograd.grad(y, x, torch.ones_like(y))[0]

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        results = step()
    return graph, results, step


def _calls(device):
    boxes = torch.tensor([[0, 1, 2, 20, 30], [1, 5, 5, 9, 31.5]], device=device)
    index = torch.arange(32, device=device) % 5
    indices = torch.arange(32 * 32, device=device).view(32, 32).expand(2, 8, 32, 32)
    return {
        "max": lambda x: P.max_pool2d(x, 13, 1, 6),
        "average": lambda x: P.avg_pool2d(x, 3, 2, 1),
        "median": lambda x: P.median_pool2d(x, 11, 1, 5),
        "mode": lambda x: P.mode_pool(x, footprint=torch.eye(9)),
        "footprint": lambda x: P.max_pool(x, footprint=1 - torch.eye(9)),
        "roi_align": lambda x: P.roi_align(x, boxes, 3),
        "roi_pool": lambda x: P.roi_pool(x, boxes, 3),
        "segments": lambda x: P.segment_pool(x, "mean", index=index, size=6, dim=2),
        "std of segments": lambda x: P.segment_pool(
            x, "std", index=index, size=5, dim=2, mask=x < 2
        ),
        "mode of segments": lambda x: P.segment_pool(x, "mode", index=index, size=5, dim=2),
        "quantile of segments": lambda x: P.segment_pool(
            x, "quantile", q=0.3, index=index, size=5, dim=2
        ),
        "unpool": lambda x: P.max_unpool2d(x, indices, 2),
    }


NAMES = list(_calls("meta"))


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_replays_a_call_on_new_values(name, device):
    x = torch.randn(2, 8, 32, 32, device=device)
    graph, results, step = captured(_calls(device)[name], x)
    x.detach().normal_()
    graph.replay()
    torch.testing.assert_close(results, step(), rtol=0, atol=0)


@pytest.mark.parametrize("name", NAMES)
def test_reduce_overhead(name, device):
    torch.compiler.reset()
    pool = _calls(device)[name]
    compiled = torch.compile(pool, mode="reduce-overhead")
    with torch._C.DisableTorchFunction():
        for _ in range(4):
            x = torch.randn(2, 8, 32, 32, device=device)
            torch.testing.assert_close(compiled(x), pool(x))


@pytest.mark.parametrize("name", NAMES[:5])
def test_the_host_never_waits(name, device):
    pool, x = _calls(device)[name], torch.randn(2, 8, 32, 32, device=device, requires_grad=True)
    pool(x).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        pool(x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert x.grad.isfinite().all()
