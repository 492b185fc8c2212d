"""What the tensor-op engine does on CUDA and MPS, run on CPU tensors that claim not to be."""

import pytest
import torch

from poolgpu import functional as P
from poolgpu._torch import engine
from tests.ops.families import FAMILIES, each_family, sample, value_and_gradient
from tests.oracle import OPTIONS
from tests.torch.support import ACCELERATOR, DTYPES, changed, check_random_calls, engine_ops
from tests.torch.test_engine import each_kind

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

ATOMIC_ON_CUDA = {
    *("scatter_add", "scatter_add_", "scatter", "scatter_", "index_add", "index_add_", "put_"),
    *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "max_pool3d_with_indices_backward", "max_unpool2d", "cumsum"),
}


@pytest.fixture(autouse=True)
def _as_on_an_accelerator():
    with changed(*ACCELERATOR):
        yield


def step(pool, x):
    with engine_ops() as mode:
        value_and_gradient(pool, x)
    return mode


@each_kind
def test_results(knobs):
    check_random_calls(200, dtypes=DTYPES, **knobs)


def test_nothing_is_read_on_the_host_or_added_atomically(monkeypatch):
    monkeypatch.setattr(engine, "bounds", lambda indices: (0, 0))
    options = tuple(name for name in OPTIONS if name != "footprint")  # That is sent from the host.
    with engine_ops() as mode:
        check_random_calls(400, dtypes=DTYPES, options=options, work=3000)
    names = set(mode.names())
    assert {"index_put_", "amax", "sort", "avg_pool2d_backward"} <= names
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}
    # A sort's search adds integers, which is exact in any order, and scatters permutations.
    assert not (names - {"cumsum", "scatter_"} | mode.on_floats) & ATOMIC_ON_CUDA


def test_unpooling_reads_its_indices_once(monkeypatch):
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda x: reads.append(x) or tolist(x), raising=False
    )
    assert "_local_scalar_dense" not in step(FAMILIES["unpool"].ours, sample()).names()
    assert len(reads) == 1


@each_family
def test_it_stays_on_the_inputs_device(pool, monkeypatch):
    """Replays the calls on meta tensors, which cannot be read."""
    calls, run = [], engine.run
    with monkeypatch.context() as patch:
        patch.setattr(engine, "run", lambda *call: calls.append(call) or run(*call))
        value_and_gradient(pool, sample())
    monkeypatch.setattr(engine, "bounds", lambda indices: (0, 0))
    on_meta = [[x.detach().to("meta") if torch.is_tensor(x) else x for x in call] for call in calls]
    with engine_ops() as mode:
        for call in on_meta:
            engine.run(*call)
    assert mode.devices == {"meta"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("pool", "kernel"),
    [
        (lambda x: P.max_pool2d(x, 3, 2, 1), "max_pool2d_with_indices"),
        (lambda x: P.max_pool2d(x, 3, 2, 1, 2, ceil_mode=True), "max_pool2d_with_indices"),
        (lambda x: P.max_pool2d(x, 2, return_indices=True)[0], "max_pool2d_with_indices"),
        (lambda x: P.max_pool1d(x.flatten(2), 3, 2, 1), "max_pool2d_with_indices"),
        (lambda x: P.adaptive_max_pool2d(x, 4), "max_pool2d_with_indices"),
        (lambda x: P.avg_pool2d(x, 2), "avg_pool2d"),
        (lambda x: P.avg_pool2d(x, 3, 2, 1, True, False), "avg_pool2d"),
        (lambda x: P.avg_pool2d(x, 3, 2, 1, True, divisor_override=5), "avg_pool2d"),
        (lambda x: P.avg_pool1d(x.flatten(2), 3, 1, 1), "avg_pool2d"),
        (lambda x: P.adaptive_avg_pool2d(x, 4), "avg_pool2d"),
    ],
)
def test_a_small_window_takes_torchs_kernel_each_way(pool, kernel, layout, dtype):
    kernels = step(pool, sample((2, 4, 12, 12), dtype).to(memory_format=layout)).kernels()
    others = [name for name in kernels if name in ("_to_copy", "copy_", "mul", "mul_")]
    assert [name for name in kernels if name not in others] == [kernel, f"{kernel}_backward"]
    assert len(others) <= 4


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: P.max_pool2d(x, 255, 1, 127),
        lambda x: P.avg_pool2d(x, 255, 1, 127),
        lambda x: P.avg_pool2d(x, 255, 2, 127, count_include_pad=False),
    ],
)
def test_a_large_window_takes_few_kernels(pool):
    assert len(step(pool, sample((1, 2, 300, 300))).kernels()) <= 80


def test_a_compiled_step_agrees():
    torch.compiler.reset()

    def pool(x):
        return P.max_pool2d(x, 3, 2, 1)

    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    for side in (7, 10):
        x = sample((2, 3, side, side + 1))
        torch.testing.assert_close(value_and_gradient(compiled, x), value_and_gradient(pool, x))
