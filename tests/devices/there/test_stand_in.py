"""What only a stand-in can see: kernels, waits and memory. And that it sees the faults it plays."""

import contextlib
import functools

import pytest
import torch

from poolgpu import functional as P
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.strategy import ACCELERATOR
from poolgpu._platform import devices
from tests.devices import faults, stand_in
from tests.devices.there import test_results as rules
from tests.dispatch.families import FAMILIES, sample
from tests.engines.tensor.support import budgets, changed
from tests.engines.tensor.test_memory import same
from tests.oracle import Call, Indices, check

IS_CUDA = isinstance(stand_in.playing, faults.Cuda)


def step(pool, x):
    """What the device does for a call and its backward."""
    x = x.to(stand_in.NAME).requires_grad_()
    with stand_in.watching() as log:
        y = pool(x)
        torch.autograd.grad(y, x, y.detach())
    return log


@pytest.mark.parametrize("name", FAMILIES)
def test_the_host_waits_only_to_check_indices(name):
    assert len(step(FAMILIES[name].ours, sample()).waits) == name.startswith("unpool")


SMALL_WINDOWS = [
    (lambda x: P.max_pool2d(x, 3, 2, 1), "max_pool2d_with_indices"),
    (lambda x: P.max_pool2d(x, 3, 2, 1, 2, ceil_mode=True), "max_pool2d_with_indices"),
    (lambda x: P.max_pool2d(x, 2, return_indices=True)[0], "max_pool2d_with_indices"),
    (lambda x: P.max_pool1d(x.flatten(2), 3, 2, 1), "max_pool2d_with_indices"),
    (lambda x: P.adaptive_max_pool2d(x, 4), "max_pool2d_with_indices"),
    (lambda x: P.avg_pool2d(x, 2), "avg_pool2d"),
    (lambda x: P.avg_pool2d(x, 3, 2, 0, True, False), "avg_pool2d"),
    (lambda x: P.avg_pool2d(x, 3, 2, 0, True, divisor_override=5), "avg_pool2d"),
    (lambda x: P.avg_pool1d(x.flatten(2), 3, 1), "avg_pool2d"),
    (lambda x: P.adaptive_avg_pool2d(x, 4), "avg_pool2d"),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(("pool", "kernel"), SMALL_WINDOWS)
def test_a_small_window_takes_torchs_kernels_on_cuda_alone(pool, kernel, layout, dtype):
    kernels = step(pool, sample((2, 4, 12, 12), dtype).to(memory_format=layout)).kernels
    pooling = {name for name in kernels if "pool" in name}
    assert pooling == ({kernel, f"{kernel}_backward"} if IS_CUDA else set())
    assert len(kernels) <= (8 if IS_CUDA else 100)


def test_a_small_max_at_symbolic_sizes_is_one_kernel_each_way_on_cuda():
    pool, kernel = SMALL_WINDOWS[0]
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._C.DisableTorchFunction():
        step(compiled, sample((2, 3, 7, 8)))
        with torch.compiler.set_stance("fail_on_recompile"):
            log = step(compiled, sample((4, 5, 12, 13)))
    assert (log.kernels == [kernel, f"{kernel}_backward"]) is IS_CUDA


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: P.max_pool2d(x, 255, 1, 127),
        lambda x: P.avg_pool2d(x, 255, 1, 127),
        lambda x: P.avg_pool2d(x, 255, 2, 127, count_include_pad=False),
    ],
)
def test_a_large_window_takes_few_kernels(pool):
    assert len(step(pool, sample((1, 2, 300, 300))).kernels) <= (120 if IS_CUDA else 200)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "adaptive_avg_pool"])
@pytest.mark.parametrize(
    "shape", [(9, 4, 6, 6), (1, 2, 20, 4), (1, 9, 8, 8), (7, 2, 4, 4, 4)], ids=str
)
def test_no_kernel_is_given_more_than_it_can_count(shape, name, layout):
    limits = (faults.Cuda, "most_cells", 500), (faults.Cuda, "grid", 12)
    arguments = {"output_size": 3} if "adaptive" in name else {"kernel_size": 2}
    with changed(*limits, (base, "LAUNCH_CELLS", 500), (base, "GRID", 12)):
        check(Call(f"{name}{len(shape) - 2}d", shape, arguments, layout=layout))


_BATCH, _PLANE = (16, 4, 32, 32), (1, 1, 256, 256)
HUGE = {
    "wide max": (same(P.max_pool2d, 31), _BATCH),
    "wide max, a plane": (same(P.max_pool2d, 31), _PLANE),
    "small max": (lambda x: P.max_pool2d(x, 3, 2, 1), _BATCH),
    "global max": (P.global_max_pool, _PLANE),
    "masked avg": (same(P.avg_pool2d, 9, padding_mode="reflect"), _PLANE),
    "Lp": (lambda x: P.lp_pool2d(x, 2, 3, 2), _BATCH),
    "median": (same(P.median_pool2d, 5), _PLANE),
    "std": (lambda x: P.std_pool(x, 2), _BATCH),
    "unpool": (lambda x: P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2), _BATCH),
    "segments": (
        lambda x: P.segment_pool(x, "max", index=torch.arange(512, device=x.device) // 2),
        (512, 128),
    ),
}


def _huge_step(pool, x):
    """The limits shrink to an eighth of the input. At 2**31 cells they are that or less."""
    with changed(*budgets(ACCELERATOR, x.nbytes // 8), (base, "LAUNCH_CELLS", x.numel() // 8)):
        return step(pool, x)


@pytest.mark.parametrize(("pool", "shape"), HUGE.values(), ids=HUGE)
def test_a_huge_call_takes_a_few_times_its_input(pool, shape):
    x = torch.randn(shape)
    assert _huge_step(pool, x).peak <= 5 * x.nbytes  # With the result, winners and gradient.


@pytest.mark.parametrize(
    ("pool", "most"),
    [
        (lambda x: P.max_pool2d(x, 3, 1, 1), 8),
        (lambda x: P.lp_pool2d(x, 2, 3, 1), 12),
        (lambda x: P.quantile_pool(x, 0.3, 3, 1, 1), 24),
    ],
    ids=["max", "Lp", "quantile"],
)
def test_the_bytes_for_each_cell_of_a_huge_call_in_a_half_type(pool, most):
    x = torch.randn(4, 4, 32, 32).half()
    assert _huge_step(pool, x).peak <= most * x.numel()


def test_a_huge_sum_is_one_kernel_only_on_cuda():
    kernels = _huge_step(P.global_sum_pool, torch.randn(_BATCH)).kernels
    assert (kernels.count("sum") == 1) is IS_CUDA


def _checking(name, shape, arguments, layout="contiguous", **options):
    return functools.partial(check, Call(name, shape, arguments, layout=layout), **options)


_PADDED, _ADAPTIVE = {"kernel_size": 3, "stride": 2, "padding": 1}, {"output_size": 3}
_MAX, _AVERAGE = (("max_pool2d", (2, 3, 6, 6), _PADDED), ("avg_pool2d", (2, 3, 6, 6), _PADDED))
_UNPOOL = "max_unpool1d", (1, 2, 3), {"indices": Indices(), "kernel_size": 2}
_VOLUME, _MAX_KERNELS = (1, 7, 7, 7), ["max_pool", "max_pool2d_backward"]

# Each has the kernels to trust, a check, and the words of its failure.
CUDA_FAULTS = [
    (
        ["avg_pool_backward, 3d or adaptive"],
        _checking("avg_pool3d", _VOLUME, _PADDED),
        "avg_pool3d",
    ),
    (["scatter_add"], _checking("max_pool3d", _VOLUME, _PADDED), "scatter_add"),
]
if torch.__version__ < "2.15":
    _padded = _checking(*_AVERAGE, "channels_last", values="normal")
    CUDA_FAULTS.append((["avg_pool2d_backward, padded channels_last"], _padded, "gradient: "))
MPS_FAULTS = [
    (_MAX_KERNELS, _checking(*_MAX, values="specials", gradient=False), "output: "),
    (_MAX_KERNELS, _checking(*_MAX, values="normal"), "gradient: "),
    (_MAX_KERNELS, _checking(*_MAX, "channels_last"), "aborts"),
    (["max_pool"], _checking("adaptive_max_pool3d", _VOLUME, _ADAPTIVE), "not implemented"),
    (["avg_pool"], rules.test_a_large_cell_spoils_no_other_window, "assert"),
    (["avg_pool"], _checking("adaptive_avg_pool2d", (1, 7, 7), _ADAPTIVE), "sizes that divide"),
    (["amax, int64"], _checking("global_min_pool", (2, 3, 50), {}, values="positive"), None),
    (["index_put, accumulating"], _checking(*_MAX), "index_put_"),
    (["scatter_reduce, integers"], _checking(*_UNPOOL), "not supported"),
]


@pytest.mark.parametrize(("kernels", "run", "words"), CUDA_FAULTS if IS_CUDA else MPS_FAULTS)
def test_trusting_a_faulty_kernel_fails(kernels, run, words):
    run()
    trusted = devices.TRUSTED | {kernel: {stand_in.NAME: "2"} for kernel in kernels}
    with changed((devices, "TRUSTED", trusted)), pytest.raises(Exception, match=words):
        run()


def test_a_stand_in_lacks_what_its_device_lacks(device):
    x = torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    assert torch.empty_like(x).isnan().all()
    for lacking in x.double, lambda: x.take(x.long()):
        with (
            contextlib.nullcontext() if IS_CUDA else pytest.raises((TypeError, NotImplementedError))
        ):
            lacking()
