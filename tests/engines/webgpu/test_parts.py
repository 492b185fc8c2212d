"""On an adapter that stages its transfers, a batch travels in parts."""

import pytest

import poolgpu
from poolgpu._engines.webgpu import transfer
from poolgpu._engines.webgpu.device import get_device
from tests.oracle import Call, Mask, check, operands
from tests.watch import watching

WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}


@pytest.fixture(autouse=True)
def _in_parts(monkeypatch):
    monkeypatch.setattr(get_device(), "shares_memory", False)
    monkeypatch.setattr(transfer, "PART_BYTES", 512)


@pytest.mark.parametrize(
    "call",
    [
        Call("max_pool2d", (7, 3, 9, 9), WINDOW),
        Call("max_pool2d", (5, 3, 9, 9), WINDOW | {"return_indices": True}, layout="channels_last"),
        Call("avg_pool2d", (1, 11, 9, 9), WINDOW | {"mask": Mask((9, 9), "bool")}, "float16"),
        Call("global_lp_pool", (6, 2, 9, 9), {}),
    ],
    ids=lambda call: call.function,
)
def test_parts_give_the_whole_result_within_the_workspace(call):
    check(call)

    x, arguments = operands(call)
    plan, pool = poolgpu.explain(call.target(), x, **arguments), get_device().pool
    pool.reset_peak()
    before = pool.in_use_bytes
    with watching() as runs:
        output = call.target()(x, **arguments)
    outputs = output if isinstance(output, tuple) else (output,)
    assert min(problem.outer for problem, _ in runs) < x.shape[0] * x.shape[1] // 3
    moved = x.nbytes + sum(tensor.nbytes for tensor in outputs)
    assert pool.peak_bytes - before - moved <= plan.workspace_bytes
