"""A float mask and a numeric footprint hold only 0 and 1, however the call is made."""

import math

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from poolgpu import ArgumentError, nn, to_device
from poolgpu import functional as P
from poolgpu._dispatch import masks
from poolgpu.testing import reference

X = torch.tensor([[[1.0, 3, 100]]])
GOOD, ADDITIVE = torch.tensor([1.0, 1, -0.0]), torch.tensor([0, 0, -math.inf])
REFUSAL = r"mask holds -inf: .*`mask == 0`.*`weight=`.*`mask != 0`"
HOOK = np.array([[1, 1, 0], [0, 1, 0]])
IMAGE = torch.arange(20.0).view(4, 5).sin()
FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


def mean(x, mask):
    return P.global_avg_pool(x, mask=mask)


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.overloadpacket.__name__)
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    "pool",
    [
        mean,
        lambda x, mask: P.adaptive_avg_pool1d(x, 1, mask=mask),
        lambda x, mask: P.avg_pool(x.mT, 3, dim=1, mask=mask[:, None], min_count=2),
        lambda x, mask: nn.AvgPool1d(3)(x, mask),
        lambda x, mask: nn.AvgPool1d(3, mask=mask)(x),
        lambda x, mask: mean(x, mask.expand(1, 1, 3).requires_grad_()),
        lambda x, mask: mean(to_device(x), to_device(mask)).to_torch(),
        lambda x, mask: mean(to_device(x), mask).to_torch(),
        lambda x, mask: mean(x, to_device(mask)).to_torch(),
        torch.func.functionalize(mean),
        lambda x, mask: torch.func.jvp(mean, (x, mask), (x, mask))[0],
        lambda x, mask: make_fx(mean)(x, GOOD)(x, mask),
    ],
)
def test_an_additive_mask_is_refused_with_a_hint(pool, backend):
    assert pool(X, GOOD).item() == 2
    with pytest.raises(ArgumentError, match=REFUSAL):
        pool(X, ADDITIVE)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_only_0_and_1_pass(dtype):
    info = torch.finfo(dtype)
    nearest = 1 + info.eps, 1 - info.eps / 2, info.tiny * info.eps
    for value in (*nearest, 0.5, -1, 2, info.min, info.max, math.inf, math.nan):
        with pytest.raises(ArgumentError, match="must hold only 0 and 1"):
            mean(X, torch.tensor([1, value, 0], dtype=dtype))


def test_vmap_checks_the_whole_batch(backend):
    pool, batch = torch.vmap(torch.vmap(mean, (None, 0)), (None, 1)), GOOD.repeat(2, 2, 1)
    assert pool(X, batch).flatten().tolist() == [2] * 4
    batch[1, 1] = ADDITIVE
    with pytest.raises(ArgumentError, match=REFUSAL):
        pool(X, batch)


def test_a_mask_without_values_is_not_checked():
    assert mean(X.to("meta"), ADDITIVE.to("meta")).shape == (1, 1, 1)
    with FakeTensorMode() as mode:
        assert mean(mode.from_tensor(X), mode.from_tensor(ADDITIVE)).shape == (1, 1, 1)


@pytest.mark.parametrize("pool", [mean, torch.vmap(mean)], ids=["plain", "vmap"])
def test_a_compiled_call_checks_each_mask(pool):
    torch.compiler.reset()
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    assert compiled(X[None], GOOD[None]).item() == 2
    with pytest.raises(ArgumentError, match=REFUSAL):
        compiled(X[None], ADDITIVE[None])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_in_a_cuda_graph_or_compiled_the_device_checks(is_compiled, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: not is_compiled)
    with Ops() as seen:
        masks._check(GOOD, is_compiled)
    assert not {"_local_scalar_dense", "nonzero"} & set(seen.names)
    with pytest.raises((IndexError, RuntimeError), match=r"(?i)out of"):
        masks._check(ADDITIVE, is_compiled)


def test_an_integer_mask_is_not_read_and_an_expanded_one_only_once(monkeypatch):
    sizes, addcmul = [], torch.addcmul
    monkeypatch.setattr(
        torch,
        "addcmul",
        lambda x, *rest, **more: sizes.append(x.numel()) or addcmul(x, *rest, **more),
    )
    x, resident = X.expand(4, 5, 3), to_device(GOOD)
    for mask in torch.tensor([7, -1, 0]), GOOD.bool(), GOOD.expand_as(x):
        assert mean(x, mask).eq(2).all()
    for _ in range(2):
        mean(to_device(x), resident)
    assert sizes == [3, 3]


@pytest.mark.parametrize("dtype", ["uint8", "int64", ">u2", "float16", "float64", "longdouble"])
def test_a_footprint_may_be_an_array_of_numbers(dtype, backend):
    expected = P.sum_pool(IMAGE, None, 1, footprint=HOOK == 1)
    assert_close(P.sum_pool(IMAGE, None, 1, footprint=HOOK.astype(dtype)), expected)
    assert_close(nn.SumPool(None, 1, footprint=HOOK.astype(dtype))(IMAGE), expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint32, *FLOATS], ids=str)
def test_a_footprint_may_be_a_tensor_of_numbers(dtype):
    footprint = torch.tensor(HOOK, dtype=dtype, requires_grad=dtype.is_floating_point)
    expected = P.max_pool(IMAGE, None, 1, footprint=HOOK == 1)
    assert_close(P.max_pool(IMAGE, None, 1, footprint=footprint), expected)
    assert_close(nn.MaxPool(None, 1, footprint=footprint)(IMAGE), expected)
    assert_close(reference("max_pool", IMAGE, None, 1, footprint=footprint).float(), expected)


@pytest.mark.parametrize("value", [255, -1, 0.5, math.nan])
@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_a_footprint_of_weights_is_refused(kind, value):
    footprint = kind(np.where(HOOK, value, 0))
    for call in (nn.MaxPool, lambda footprint: P.max_pool(IMAGE, footprint=footprint)):
        with pytest.raises(ArgumentError, match=f"footprint holds {value}: .*`footprint != 0`"):
            call(footprint=footprint)


def test_a_compiled_call_checks_each_footprint():
    torch.compiler.reset()

    def pool(footprint):
        return P.sum_pool(IMAGE, None, 1, footprint=footprint)

    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
    for footprint in HOOK, torch.tensor(HOOK, dtype=torch.float32, requires_grad=True):
        assert_close(compiled(footprint), pool(HOOK == 1))
        with pytest.raises(ArgumentError, match="footprint holds 2"):
            compiled(footprint * 2)


def test_the_reference_refuses_them_too():
    with pytest.raises(ValueError, match="a float mask must hold only 0 and 1"):
        reference("global_avg_pool", X, mask=ADDITIVE)
    with pytest.raises(ValueError, match="a footprint must hold only 0 and 1"):
        reference("max_pool", IMAGE, footprint=HOOK * 2)
