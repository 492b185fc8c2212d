"""`DTensor`, in two processes that meet through a file."""

import datetime
import os
import sys
import traceback

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import onnx
from tests.dispatch.families import FAMILIES, MASK, SAMPLES, sample
from tests.processes import python
from tests.watch import FULL

POWERS = torch.tensor([2.0, 3.0])
ONNX = {"kernel_shape": [2, 2], "strides": [2, 2]}


def unpool(x):
    return P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)


def onnx_unpool(x):
    return onnx.max_unpool(*onnx.max_pool(x, **ONNX, return_indices=True), x.shape, **ONNX)


def masked_segments(x, mask):
    index = torch.arange(x.shape[2]) % 2
    own = {"mask": mask, "fill_value": 0, "return_indices": True}
    return P.segment_pool(x, "median", index=index, dim=2, **own)


# Each is a function of tensors, and those that follow the input.
CALLS = {name: (family.ours,) for name, family in FAMILIES.items()} | {
    "indices": (lambda x: P.max_pool2d(x, 3, 2, 1, return_indices=True),),
    "furnace indices": (lambda x: P.maxpool2di(x, 2),),
    "adaptive indices": (lambda x: P.adaptive_max_pool2d(x, 2, return_indices=True),),
    "onnx indices": (lambda x: onnx.max_pool(x, **ONNX, return_indices=True, storage_order=1),),
    "onnx unpool": (onnx_unpool,),
    "pool and unpool": (unpool,),
    "1d": (lambda x: P.avg_pool1d(x[..., 0], 3),),
    "3d, with no batch": (lambda x: P.max_pool3d(x, 2, 1),),
    "global": (lambda x: P.global_avg_pool(x, keepdim=False),),
    "over the batch": (lambda x: P.global_lp_pool(x, dim=0),),
    "mask": (lambda x, mask: P.avg_pool2d(x, 2, mask=mask), MASK),
    "mask of a plane": (lambda x, mask: P.max_pool2d(x, 2, mask=mask), MASK[0]),
    "global mask": (lambda x, mask: P.global_avg_pool(x, dim=(1, 3), mask=mask), MASK),
    "weight": (lambda x, weight: P.avg_pool2d(x, 2, weight=weight), MASK * sample().abs()),
    "masked segments": (masked_segments, MASK),
    "samples": (lambda x, u: P.fractional_max_pool2d(x, 2, 3, _random_samples=u), SAMPLES),
    "one power": (P.gem_pool, POWERS[:1]),
    "a power for each channel": (P.gem_pool, POWERS),
}
REPLICATED = "over the batch", "onnx unpool", "masked segments"


def step(pool, x, *others):
    """The results, and the gradients of the input and of a power."""
    x = x.detach().requires_grad_()
    others = [each.detach().requires_grad_(pool is P.gem_pool) for each in others]
    results = pool(x, *others)
    results = results if isinstance(results, tuple) else (results,)
    leaves = [each for each in (x, *others) if each.requires_grad]
    return [*results, *torch.autograd.grad(results[0].sin().sum(), leaves)]


def whole(tensors):
    return [each.full_tensor() if hasattr(each, "full_tensor") else each for each in tensors]


def check_every_call(mesh, place):
    from torch.distributed.tensor import Replicate, Shard

    for at, (name, (pool, *others)) in enumerate(CALLS.items()):
        expected = step(pool, sample(), *others)
        turn = [Shard(1), Shard(2), Replicate()]
        for placement in Shard(0), *(turn if FULL or others else [turn[at % 3]]):
            x = place(sample(), placement)
            spread = [[place(each, p) for each in others] for p in (Replicate(), Shard(0))]
            for given in [others, *spread] if others else [()]:
                try:
                    got = step(pool, x, *given)
                    assert_close(whole(got), expected)
                    assert got[0].device_mesh == mesh
                    if placement == Shard(0) and name not in REPLICATED:
                        assert got[0].placements == x.placements
                except Exception as error:
                    error.add_note(f"{name}, on {placement} with {given}")
                    raise


def check_no_traffic(mesh, place):
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor.debug import CommDebugMode

    for placement in Shard(0), Shard(1):
        x = place(sample(), placement).requires_grad_()
        for name in "max", "avg_masked", "lp", "adaptive_avg", "pool and unpool", "global":
            with CommDebugMode() as traffic:
                y = CALLS[name][0](x)
                (gradient,) = torch.autograd.grad(y, x, y.detach())
            assert traffic.get_total_counts() == 0
            assert y.placements == gradient.placements == x.placements


def check_odd_inputs(mesh, place):
    from torch.distributed.tensor import DTensor, Partial, Shard

    last = sample((3, 3, 4, 4)).contiguous(memory_format=torch.channels_last)
    for name in "pool and unpool", "onnx unpool", "avg", "gem", "global", "over the batch":
        (pool,) = CALLS[name]
        # Uneven shards, of which one may be empty.
        for x in sample((1, 1, 4, 4)), last:
            for placement in Shard(0), Shard(1):
                assert_close(whole(step(pool, place(x, placement))), step(pool, x))
        halves = DTensor.from_local(sample() / 2, mesh, [Partial()])
        assert_close(pool(halves).full_tensor(), pool(sample()))


def check_random_windows(mesh, place):
    from torch.distributed.tensor import Replicate

    x = sample((2, 8, 19, 19))
    torch.manual_seed(0)
    expected = P.fractional_max_pool2d(x, 2, 7)
    torch.manual_seed(dist.get_rank())
    assert_close(P.fractional_max_pool2d(place(x, Replicate()), 2, 7).to_local(), expected)


def check_second_derivative(mesh, place):
    from torch.distributed.tensor import DTensor, Shard

    def curvature(pool, x):
        y = pool(x.requires_grad_())
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    def without_poolgpu(x):
        return DTensor.from_local(x.to_local().sin(), mesh, x.placements)

    pool, x = FAMILIES["lp"].ours, place(sample(), Shard(0))
    try:
        curvature(without_poolgpu, x)
    except RuntimeError:  # On torch 2.11 no second derivative passes through a shard.
        assert torch.__version__ < "2.13"
        with pytest.raises(RuntimeError, match="not have been used in the graph"):
            curvature(pool, x)
    else:
        assert_close(whole(curvature(pool, x)), list(curvature(pool, sample())))


def check_compiled(mesh, place):
    from torch.distributed.tensor import Shard

    for pool in unpool, FAMILIES["avg_masked"].ours, FAMILIES["fractional"].ours:
        compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
        assert_close(whole(step(compiled, place(sample(), Shard(0)))), step(pool, sample()))


def check_float_masks(mesh, place):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    def pool(x, mask):
        return P.avg_pool2d(x, 2, mask=mask)

    x, good = place(sample(), Shard(0)), (sample()[:, :1] > 0).float()
    bad = good.clone()
    bad[-1, 0, -1, -1] = 0.5  # Only the last rank holds it, and yet all must refuse.
    ways = [lambda mask, p=p: place(mask, p) for p in (Shard(0), Shard(1), Replicate())]
    ways += [lambda mask: mask, lambda mask: DTensor.from_local(mask / 2, mesh, [Partial()])]
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
    for run, spread in [*((pool, way) for way in ways), (compiled, ways[0])]:
        assert_close(run(x, spread(good)).full_tensor(), pool(sample(), good))
        with pytest.raises(poolgpu.ArgumentError, match=r"mask holds 0\.5"):
            run(x, spread(bad))


def run_rank(rank, store):
    from torch.distributed.tensor import distribute_tensor, init_device_mesh

    patience = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", patience, world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))

    def place(x, placement):
        return distribute_tensor(x, mesh, [placement], src_data_rank=None)

    # Sharding ends before an engine is chosen. The checks after this loop run in shaders.
    for backend in "torch", *["webgpu", "auto"] * FULL:
        with poolgpu.backend(backend):
            check_every_call(mesh, place)
            check_odd_inputs(mesh, place)
    for check in check_no_traffic, check_random_windows, check_second_derivative, check_compiled:
        check(mesh, place)
    check_float_masks(mesh, place)
    dist.destroy_process_group()


def run_both(store):
    import torch.distributed.tensor.debug  # noqa: F401 (once for both)

    if not (child := os.fork()):
        try:
            run_rank(1, store)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    run_rank(0, store)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and names the loopback interface")
def test_a_dtensor_gives_what_the_whole_tensor_gives(tmp_path):
    code = f"import {__name__} as m; m.run_both({str(tmp_path / 'store')!r})"
    python(code, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
