"""An extreme argument on a tiny input is cheap and right, or else refused at once."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError
from poolgpu import functional as P
from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.traversal import passes
from poolgpu.testing import check
from poolgpu.testing._call import Call
from tests.engines.tensor.support import SMALL_CHUNKS, changed, engine_ops
from tests.engines.tensor.test_memory import peak_bytes
from tests.watch import FULL


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def meta(*shape):
    return torch.empty(shape, device="meta")


def both_ways(pool, x):
    x = x.clone().requires_grad_()
    y = pool(x)
    return y.detach(), torch.autograd.grad(y, x, y.detach())[0]


def full(kernel):
    """The most padding that a kernel may have."""
    return (kernel - 1, kernel - 1)


REFUSED = {
    "blur, zeros": (lambda: P.blur_pool(meta(1, 1, 8, 8), 10_001, padding_mode=None), 29),
    "blur, a stride": (lambda: P.blur_pool(meta(8), 301, 10**8, padding_mode=None), 29),
    "blur, replicate": (lambda: P.blur_pool(meta(8), 10**8, padding_mode="replicate"), 22),
    "blur, a long signal": (lambda: P.blur_pool(meta(10**6), 2**14), 14),
    "constant": (lambda: P.max_pool(meta(8), 10**7, 1, "same", padding_mode="constant"), 22),
    "dilated": (
        lambda: P.sum_pool(meta(8), 3, 1, "same", dilation=10**7, padding_mode="circular"),
        22,
    ),
    "many planes": (
        lambda: P.median_pool2d(meta(8, 8, 2, 2), 1001, 1, 500, padding_mode="reflect"),
        22,
    ),
    "a large output": (
        lambda: P.avg_pool(meta(8), 10**7, 1, [full(10**7)], padding_mode="symmetric"),
        22,
    ),
    "stretched": (lambda: P.adaptive_max_pool2d(meta(1, 1000, 7), (1, 10**6)), 25),
    "stretched twice": (lambda: P.adaptive_avg_pool3d(meta(1, 2, 2, 99), (999, 999, 1)), 25),
    "stretched by padding": (
        lambda: P.sum_pool(meta(999, 2), (999, 10**5), 1, [0, full(10**5)]),
        25,
    ),
}


@pytest.mark.parametrize(("call", "power"), REFUSED.values(), ids=REFUSED)
def test_a_cost_far_beyond_the_tensors_is_refused(call, power):
    with pytest.raises(ArgumentError, match=rf"^(\w+_size|padding)=.* below 2\*\*{power}"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: P.avg_pool2d(meta(256, 2048, 1, 1), 31, 1, 15, padding_mode="replicate"),
        lambda: P.max_pool2d(meta(256, 2048, 7, 7), 127, 1, 63, padding_mode="reflect"),
        lambda: P.avg_pool2d(meta(64, 3, 64, 64), 513, 1, 256, padding_mode="replicate"),
        lambda: P.avg_pool2d(meta(64, 3, 1000, 1000), 4001, 1, 2000, padding_mode="reflect"),
        lambda: P.max_pool3d(meta(8, 64, 16, 16, 16), 63, 1, 31, padding_mode="replicate"),
        lambda: P.avg_pool1d(meta(4096, 1, 30), 10_000, 1, "causal", padding_mode="replicate"),
        lambda: P.max_pool2d(meta(64, 64, 8, 8), 10**8 + 1, 1, "same"),
        lambda: P.blur_pool(meta(256, 512, 1, 1), 7),
        lambda: P.blur_pool(meta(64, 3, 512, 512), 1001),
        lambda: P.blur_pool(meta(8, 2, 10**6), 10_001),
        lambda: P.adaptive_avg_pool2d(meta(64, 512, 1, 10**5), 1024),
        lambda: P.adaptive_max_pool2d(meta(64, 512, 128, 1000), (1, 16_000)),
    ],
)
def test_a_large_argument_with_a_use_is_taken(call):
    assert call().is_meta


def test_the_limits_tie_a_compiled_graph_to_no_size():
    graphs = []

    def pool(x):
        y = P.avg_pool2d(x, 5, 1, "same", padding_mode="reflect")
        return P.adaptive_max_pool2d(y, (100, 3))

    def compiler(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(pool, backend=compiler, dynamic=True, fullgraph=True)
    for shape in (2, 3, 9, 11), (5, 4, 40, 30), (2, 2, 200, 190):
        assert compiled(meta(*shape)).shape == (*shape[:2], 100, 3)
    assert len(graphs) == 1
    with pytest.raises(Exception, match="stretches one axis"):
        torch.compile(P.adaptive_max_pool2d, backend=compiler, dynamic=True)(
            meta(2, 999, 7), (1, 10**6)
        )


@pytest.mark.parametrize("mode", [None, "reflect", "circular"])
def test_a_long_blur_of_a_small_map(mode, backend):
    x, kernels, strides = randn(3, 4).double(), (301, 520), (1, 2)
    expected = x
    for dim, (kernel, stride) in enumerate(zip(kernels, strides, strict=True)):
        weights = [math.comb(kernel - 1, tap) / 2 ** (kernel - 1) for tap in range(kernel)]
        name = {None: "constant", "circular": "wrap"}.get(mode, mode)
        pads = [((kernel + stride - 2) // 2,) * 2, (0, 0)]
        padded = torch.from_numpy(np.pad(np.eye(x.shape[dim]), pads, name))
        matrix = padded.unfold(0, kernel, stride) @ torch.tensor(weights, dtype=x.dtype)
        expected = (matrix @ expected).T
    y, gradient = both_ways(lambda x: P.blur_pool(x, kernels, strides, padding_mode=mode), x)
    assert_close(y, expected)
    assert_close((gradient * x).sum(), y.square().sum())


def test_a_long_blur_rounds_a_half_type_once(backend):
    x = randn(40).bfloat16()
    assert torch.equal(P.blur_pool(x, 600), P.blur_pool(x.float(), 600).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_long_blur_takes_a_device_tensor(dtype):
    x = randn(40).to(dtype)
    assert_close(P.blur_pool(poolgpu.to_device(x), 600).to_torch(), P.blur_pool(x, 600))


CALLS = {
    "a kernel that dwarfs its input": ((1, 2, 7), {"kernel_size": 100, "stride": 1}),
    "and a stride": ((1, 2, 70), {"kernel_size": 900, "stride": 7}),
    "far-apart windows": ((1, 2, 70), {"kernel_size": 2000, "stride": 51}),
    "dilated": ((1, 2, 70), {"kernel_size": 130, "stride": 4, "dilation": 3}),
    "two axes": ((1, 2, 3, 5), {"kernel_size": (2, 90), "stride": 1}),
}


@pytest.mark.parametrize(
    "name", ["avg_pool", "max_pool", *["var_pool", "soft_pool", "median_pool"] * FULL]
)
@pytest.mark.parametrize(("shape", "arguments"), CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("changes", [(), SMALL_CHUNKS], ids=["whole", "tiles"])
def test_windows_that_lie_mostly_in_plain_padding(name, shape, arguments, changes):
    x, dilation = randn(*shape).round(), arguments.get("dilation", 1)
    kernels = np.broadcast_to(arguments["kernel_size"], len(shape) - 2).tolist()
    padding = [full((kernel - 1) * dilation + 1) for kernel in kernels]
    arguments = arguments | {"padding": padding, "mask": x != 1}
    with poolgpu.backend("torch"), changed(*changes, (passes, "_SMALL_PLANE", 0)):
        check(getattr(P, name), Call(name, (x,), arguments))


def test_long_fractional_windows():
    x, samples = randn(2, 3, 6, 100).round(), randn(2, 3, 2).sigmoid()
    arguments = {"output_size": (2, 45), "return_indices": True, "_random_samples": samples}
    with poolgpu.backend("torch"):
        got = P.fractional_max_pool2d(x, (3, 50), **arguments)
    assert_close(got, torch.nn.functional.fractional_max_pool2d(x, (3, 50), **arguments))


@pytest.mark.parametrize(
    ("pool", "shape"),
    [
        (lambda x: P.avg_pool(x, 10**5, 100, [full(10**5)]), (2000,)),
        (lambda x: P.max_pool(x, 10**5, 100, [full(10**5)]), (2000,)),
        (lambda x: P.fractional_max_pool2d(x, (1, 1000), (1, 1000)), (1, 1, 2000)),
        (lambda x: P.blur_pool(x, (600, 600), padding_mode=None), (4, 4)),
        (lambda x: P.blur_pool(x, (63, 63, 63), padding_mode=None), (4, 4, 4)),
    ],
    ids=["avg", "max", "fractional", "long blur", "blur"],
)
def test_a_huge_kernel_takes_little_memory(pool, shape):
    with poolgpu.backend("torch"), changed((scratch, "LEAST_BYTES", math.inf)):
        assert peak_bytes(lambda: both_ways(pool, randn(*shape))) < 400_000


def test_the_backward_of_a_far_dilated_max_takes_few_ops():
    with poolgpu.backend("torch"), engine_ops() as mode:
        both_ways(lambda x: P.max_pool(x, 2, 1, [(10**5, 10**5)], dilation=10**5), randn(8))
    assert len(mode.ops) < 500


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_device_tensors_mean_of_segments_keeps_the_smallest_numbers(dtype):
    x, lengths = torch.full((64,), 2.0**-125, dtype=dtype), torch.tensor([64])
    mean = P.segment_pool(poolgpu.to_device(x), "mean", lengths=lengths)
    assert mean.to_torch().tolist() == [2.0**-125]


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "median_pool"])
def test_a_footprint_of_countless_runs_is_refused(name, backend):
    checkerboard = (torch.arange(601)[:, None] + torch.arange(601)) % 2
    with pytest.raises(ArgumentError, match="footprint has 180,600 runs"):
        getattr(P, name)(torch.ones(1, 1, 8, 8), None, 1, "same", footprint=checkerboard)
